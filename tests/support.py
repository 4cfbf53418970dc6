"""Helpers shared by the tests."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
BIOLOOP = [sys.executable, "-m", "bioloop"]


def require(available, reason):
    """Skip for a user who lacks something optional. CI has everything, so there it fails."""
    if not available:
        if os.environ.get("CI"):
            pytest.fail(f"CI must not skip: {reason}")
        pytest.skip(reason)


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def bioloop_cli(*arguments, timeout_s=300):
    command = [*BIOLOOP, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=timeout_s, stdin=subprocess.DEVNULL
    )


def bioloop_json(*arguments):
    finished = bioloop_cli(*arguments, "--json")
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)
