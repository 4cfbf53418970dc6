"""Runs tests in the agent's environment, since cl-sdk needs a newer Python than the host has."""

import functools
import os
import subprocess
import sys
from pathlib import Path

from support import ROOT, require

AGENT_ENVIRONMENT = ROOT / ".venv-cl1"
AGENT_PYTHON = AGENT_ENVIRONMENT / "bin" / "python"


def agent_variables():
    """The variables for a process of AGENT_PYTHON, which finds bioloop in this checkout."""
    require(AGENT_PYTHON.exists(), "needs .venv-cl1, made from requirements-cl1.txt")
    return os.environ | {"PYTHONPATH": str(ROOT), "CL_SDK_VISUALISATION": "0"}


def with_cl_sdk(test):
    """Run this test again, by itself, under AGENT_PYTHON. Only there may it import `cl`."""
    if Path(sys.prefix).resolve() == AGENT_ENVIRONMENT.resolve():
        return test

    @functools.wraps(test)
    def delegated(**_):
        node = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
        finished = subprocess.run(
            [AGENT_PYTHON, "-m", "pytest", "--noconftest", "-q", "-p", "no:cacheprovider", node],
            cwd=ROOT,
            env=agent_variables(),
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert finished.returncode == 0, finished.stdout + finished.stderr

    return delegated
