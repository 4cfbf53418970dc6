import os
import signal
import subprocess
import sys

from support import ROOT

from bioloop.calibration.profile import Profile

DISHES = """
[[Dish]]
Culture = "Dish-1.a"
Array = "sim:mature:1"

[[Dish]]
Culture = "b"
Array = "sim:mature:2"
"""


def test_ctrl_c_ends_a_batch_and_lets_the_calibration_close_its_record(tmp_path):
    listed = tmp_path / "dishes.toml"
    listed.write_text(DISHES, "utf-16", newline="\r\n")
    command = [sys.executable, ROOT / "calibration/batch.py", listed, "--no-dashboard"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    batch = subprocess.Popen(command, text=True, process_group=0, **streams)
    assert any(line.startswith("Listening") for line in batch.stderr)
    os.killpg(batch.pid, signal.SIGINT)
    printed, said = batch.communicate(timeout=300)
    assert batch.returncode == 130 and "Traceback" not in said
    assert printed.endswith("Dish-1.a: stopped\nb: not reached\n")
    assert [entry.kind for entry in Profile.load("Dish-1.a").history()] == ["calibration"]
