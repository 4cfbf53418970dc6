"""`bioloop day` as a process: killed, stopped, and in a lab's own CI."""

import json
import os
import re
import shutil
import subprocess
import time

import pytest
from day_plans import CALIBRATE, play, rest, write_plan
from support import ROOT
from warm_cli import warm_cli

import bioloop
from bioloop.record.dose import DoseLedger


def started(*arguments, **environment):
    command = [warm_cli() / "bioloop", *map(str, arguments), "--json"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | environment, text=True, **streams)


def ended(process, status):
    printed, said = process.communicate(timeout=600)
    assert process.returncode == status, said
    return printed and json.loads(printed)


def test_a_day_that_is_killed_gives_no_minute_twice(tmp_path):
    controls = 'do = "controls"\nminutes = 0.2\nblock_s = 2\narms = ["zero"]'
    plan = write_plan(tmp_path, CALIBRATE, play(4), controls, array="sim:mature:1")
    ended(started("day", plan, "--fast", SIGNAL_AT="SIGKILL 02-play 1000"), 137)
    (killed,) = tmp_path.glob("home/days/*/02-play")
    assert bioloop.load_session(killed).stop_reason == "unfinished"
    # A power cut can take more of a record than a kill does.
    for table in killed.glob("*.arrow"):
        table.write_bytes(b"")

    ended(started("day", plan, "--fast", SIGNAL_AT="SIGKILL probes 600"), 137)
    day = ended(started("day", plan, "--fast"), 0)
    assert day["stop_reason"] == "completed" and day["resumed"]
    first, second = day["steps"][1]["records"]
    remainder = bioloop.load_session(second)
    assert first == str(killed) == remainder.manifest["pretraining"]["from"]
    # The ledger is at most a minute ahead of the 1,000 ticks that were given.
    assert 2400 - 1000 - 600 <= remainder.ticks.num_rows <= 2400 - 1000
    assert len(day["steps"][0]["records"]) == len(day["steps"][2]["records"]) == 1
    assert "too few of its minutes" in day["steps"][2]["text"]
    assert DoseLedger("A").minutes_used() <= 55 / 60 + 4 + 2.02


def test_stop_ends_a_rest_and_with_it_the_day(tmp_path):
    plan = write_plan(tmp_path, rest(60), CALIBRATE, array="sim:mature:1")
    day = started("day", plan, "--no-dashboard")
    assert any(line.startswith("Resting until") for line in day.stderr)
    for other in (["day", plan, "--new"], ["calibrate", "--array=sim:mature:1", "--culture=A"]):
        ended(started(*other, "--fast"), 2)

    stopped = ended(started("stop"), 0)
    assert len(stopped["stopped"]) == 1 and not stopped["stuck"]
    summary = ended(day, 143)
    assert summary["stop_reason"] == "terminated" and summary["culture_minutes"] == 0
    time.sleep(0.6)
    assert 0 < bioloop.day(plan, out=summary["directory"], preview=True).steps[0].minutes < 60


def test_days_in_virtual_time_rest_the_culture_as_the_limit_needs(tmp_path):
    dish = {"array": "sim:mature:1", "top": "limits.daily_minutes = 1.5\n"}
    assert bioloop.day(write_plan(tmp_path, CALIBRATE, **dish), fast=True).completed
    second = bioloop.day(write_plan(tmp_path, play(1), rest(600), **dish), fast=True)
    assert second.completed and "first rests 24." in second.notes[0]
    ledger = DoseLedger("A")
    assert ledger.minutes_used() == pytest.approx(1, abs=0.02)
    assert (ledger.now_s() - os.path.getmtime(tmp_path)) / 3600 == pytest.approx(34, abs=0.3)


def test_the_example_of_a_labs_ci_passes_a_good_file_and_fails_an_unsafe_one(tmp_path):
    lab = shutil.copytree(ROOT / "examples/lab-ci", tmp_path / "lab")
    (command,) = re.findall(r"run: (.*rehearse.*)", (lab / "workflow.yml").read_text())
    session = lab / "sessions/pong.toml"
    brief = "minutes = 1.5\nfrozen = true\npretrain = { steps = 100, games = 64 }"
    session.write_text(re.sub(r"minutes = \d+", brief, session.read_text(), count=1))
    environment = os.environ | {"PATH": f"{warm_cli()}:{os.environ['PATH']}"}

    def ci():
        return subprocess.run(
            command, shell=True, cwd=lab, env=environment, capture_output=True, text=True
        )

    good = ci()
    assert good.returncode == 0 and "sessions/pong.toml: passed" in good.stdout, good.stderr
    assert not (tmp_path / "home").exists()
    session.write_text(session.read_text() + "\n[stimulation]\nphase_us = 900\n")
    unsafe = ci()
    assert unsafe.returncode == 1 and "sessions/pong.toml: FAILED" in unsafe.stdout
    assert "stimulation.max_amplitude_ua" in unsafe.stderr
