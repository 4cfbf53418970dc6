import signal

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell starts background jobs with Ctrl-C ignored, and many tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """No test touches the user's cultures or sessions."""
    monkeypatch.setenv("BIOLOOP_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
