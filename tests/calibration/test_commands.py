import json
import subprocess
import sys
import time

import pytest
from support import BIOLOOP, ROOT, bioloop_cli, bioloop_json

from bioloop.calibration.profile import Profile
from bioloop.errors import InputError
from bioloop.record.session import load_session
from bioloop.running import stop_all
from bioloop.session.cultures import calibrate, take_up


def script(name, *arguments):
    command = [sys.executable, ROOT / "calibration" / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def test_a_new_culture_then_a_batch_that_recalibrates_it_and_refuses_another(tmp_path):
    note = "DIV 21 [bold]\x1b[2J"
    first = script("new_culture.py", "sim:mature:1", "a", "--note", note, "--fast", "--json")
    assert first.returncode == 0, first.stderr
    result = json.loads(first.stdout)
    assert result["usable"] and result["culture_minutes"] < 4
    with take_up("sim:mature:1", "a", fast=True) as dish:
        dish.allow(1)
        for site in result["wiring"]["encoding"][:3]:
            dish.array.driver.tissue.scale_site(site, 0)

    listed = tmp_path / "dishes.toml"
    dish = '[[dish]]\nculture = "{}"\narray = "sim:{}"\n'
    listed.write_text(dish.format("b", "empty") + dish.format("a", "mature:1"))
    settings = ROOT / "calibration/settings.toml"
    batch = script(
        "batch.py", listed, "--fast", "--settings", settings, "--set=calibration.search_s=60"
    )
    assert batch.returncode == 2 and "not usable" in batch.stderr
    assert "Traceback" not in batch.stderr
    assert batch.stdout.endswith("b: failed with exit code 2\na: calibrated\n")

    shown = bioloop_cli("cultures", "A", "--json")
    assert "[bold]\\x1b[2J" in shown.stderr
    history = json.loads(shown.stdout)["history"]
    assert [entry["kind"] for entry in history] == [
        "calibration",
        "note",
        "drift_check",
        "calibration",
    ]
    assert history[1]["text"] == note
    cultures = bioloop_json("cultures")["cultures"]
    assert [(each["culture"], bool(each["calibration"])) for each in cultures] == [
        ("a", True),
        ("b", False),
    ]


def test_a_calibration_in_real_time_can_be_stopped(tmp_path):
    command = [*BIOLOOP, "calibrate", "--array=sim:mature:1", "--culture=a", "--json"]
    command += ["--set=calibration.baseline_s=5", "--set=calibration.force=true"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        assert any("Surveying" in line for line in run.stderr)
        time.sleep(1)
        assert stop_all(patience_s=60) == {run.pid: True}
        result = json.loads(run.stdout.read())
    assert run.returncode == 143 and result["stop_reason"] == "terminated"
    assert load_session(result["directory"]).pulses.num_rows > 0
    assert Profile.load("a").calibration is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"culture": " "}, "printable"),
        ({"seed": -1}, "seed"),
        ({"out": ROOT}, "already exists"),
        ({"settings": {"force": True}}, "did you mean calibration.force"),
        ({"settings": {"calibration": {"encoding_sites": 1}}}, "from 2"),
        ({"settings": {"calibration": {"min_amplitude_ua": 2.8}}}, "up to max_amplitude_ua"),
        ({"settings": {"limits": {"amplitude_ua": 9}}}, "never raised"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_behind(private_home, arguments, message):
    with pytest.raises(InputError, match=message):
        calibrate("sim:mature", fast=True, **arguments)
    assert not (private_home / "sessions").exists() and not Profile.folders()
