"""The manual says what the product does."""

import re
import subprocess
import sys

import pytest
from support import ROOT

PAGES = sorted(
    page
    for pattern in ("*.md", "docs/*.md", "runbooks/*.md", "firmware_protocol/*.md")
    for page in ROOT.glob(pattern)
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_settings_page_is_current():
    written = subprocess.run(
        [sys.executable, ROOT / "docs/write_settings.py"], capture_output=True, check=True
    )
    assert written.stdout.decode() == (ROOT / "docs/settings.md").read_text(), (
        "run: python docs/write_settings.py > docs/settings.md"
    )


def test_the_rehearsal_and_stop_runbooks_work_as_written(tmp_path):
    (tmp_path / "runbooks").symlink_to(ROOT / "runbooks")
    commands = blocks("runbooks/rehearsal.md", "sh") + blocks("runbooks/emergency-stop.md", "sh")
    script = f'set -e\nbioloop() {{ "{sys.executable}" -m bioloop "$@"; }}\n' + "".join(commands)
    finished = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("Session completed") == 2
    assert "The replay matches the record" in finished.stdout
    assert (tmp_path / "out/rehearsal.png").exists()
