"""Real-time sessions in their own process, ended in every way; and faults inside the loop."""

import json
import os
import resource
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
from sessions import UNTRAINED, as_options, column, quick_run
from support import BIOLOOP, alive, bioloop_cli, bioloop_json

import bioloop
from bioloop.arrays import registry
from bioloop.arrays.in_process import InProcessDriver
from bioloop.games.match import Match
from bioloop.loop.pacer import Pacer
from bioloop.record.dose import DoseLedger
from bioloop.rig.array import Array
from bioloop.rig.gate import Gate, Refusal
from bioloop.rig.signals import NO_SPIKES, Spikes, Status
from bioloop.session.observer import Observer


class Running:
    def __init__(self, directory, *options):
        self.directory = directory
        command = [*BIOLOOP, "run", "pong", "--json", "--out", directory, *options]
        command += ["--array", "sim:mature:1", "--seed", "1"]
        self.process = subprocess.Popen(
            [*command, *as_options(UNTRAINED | {"tick_hz": 50})],
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def record(self):
        return bioloop.load_session(self.directory)

    def wait_for(self, condition):
        deadline_s = time.monotonic() + 180
        while not ((self.directory / "ticks.arrow").exists() and condition(self.record())):
            assert self.process.poll() is None and time.monotonic() < deadline_s
            time.sleep(0.1)
        self.children = psutil.Process(self.process.pid).children(recursive=True)

    def wait_for_ticks(self, more=25):
        so_far = self.record().ticks.num_rows if (self.directory / "ticks.arrow").exists() else 0
        self.wait_for(lambda record: record.ticks.num_rows >= so_far + more)

    def child(self, module):
        return next(child for child in self.children if module in child.cmdline())

    def finish(self):
        output = self.process.communicate(timeout=120)[0]
        deadline_s = time.monotonic() + 20
        while any(map(alive, self.children)):
            assert time.monotonic() < deadline_s, "a child process was left"
            time.sleep(0.05)
        return json.loads(output) if output else None


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*options):
        started.append(Running(tmp_path / "session", *options))
        started[-1].wait_for_ticks()
        return started[-1]

    yield start
    for running in started:
        running.process.kill()


def test_a_stall_a_dead_learner_and_ctrl_c_leave_a_record_that_replays(start):
    running = start("--set=ppo.steps_per_update=32", "--set=ppo.batch_size=32")
    running.wait_for(lambda record: column(record.ticks, "weights_version").max() >= 2)
    running.process.send_signal(signal.SIGSTOP)
    time.sleep(0.5)
    running.process.send_signal(signal.SIGCONT)
    running.child("bioloop.learning.process").kill()
    running.wait_for(lambda record: record.events_of("learner_failed").num_rows)
    running.wait_for_ticks()
    os.killpg(running.process.pid, signal.SIGINT)
    summary, record = running.finish(), running.record()
    assert (running.process.returncode, record.stop_reason) == (130, "interrupted")
    assert "last weights" in summary["learner_failure"]
    assert summary["ticks"] == record.ticks.num_rows == record.timing.num_rows

    skipped = column(record.ticks, "status") == "skipped"
    assert summary["late_ticks"] >= skipped.sum() >= 20
    pulse_times_s = column(record.pulses, "time_s")
    # Ctrl-C can land after the first pulse of a tick that never gets its row.
    skipped = np.append(skipped, False)
    assert not skipped[((pulse_times_s - 0.005 + 1e-7) * 50).astype(int)].any(), "no catching up"
    assert pulse_times_s.max() <= record.recorded_spans_s[0][1]
    assert bioloop.replay(running.directory).difference is None


def test_bioloop_stop_ends_a_session_that_nobody_else_may_join(start):
    running = start("--frozen", "--culture", "one")
    second = bioloop_cli("run", "pong", "--culture", "one", "--frozen")
    assert (second.returncode, "one controller" in second.stderr) == (2, True)
    assert bioloop_json("stop")["stopped"] == [running.process.pid]
    assert running.finish()["stop_reason"] == running.record().stop_reason == "terminated"
    assert running.process.returncode == 143
    assert all(dose.settled for dose in DoseLedger("one").doses.values())


def test_after_sigkill_the_record_opens_and_the_dose_is_on_the_books(start):
    running = start("--culture", "one")
    running.wait_for_ticks()
    seen, seen_at_s = running.record().ticks.num_rows, time.monotonic()
    time.sleep(1.5)
    running.process.kill()
    ran_for_s = time.monotonic() - seen_at_s
    running.finish()
    record = running.record()
    assert record.stop_reason == "unfinished" and record.manifest["origin_us"] > 0
    assert record.ticks.num_rows >= seen + 50 * (ran_for_s - 1)
    (booked,) = [dose for dose in DoseLedger("one").doses.values() if not dose.settled]
    assert booked.end_s - booked.start_s >= column(record.pulses, "time_s").max()
    assert bioloop.replay(running.directory).matches


def test_a_full_disk_stops_the_session_and_says_so(start):
    running = start("--frozen")
    resource.prlimit(running.child("bioloop.record.writer").pid, resource.RLIMIT_FSIZE, (1, 1))
    summary, record = running.finish(), running.record()
    assert (running.process.returncode, record.stop_reason) == (1, "record_failed")
    assert "cannot write the record" in summary["stop_detail"]
    assert record.ticks.num_rows >= 25


@pytest.fixture
def in_play(monkeypatch):
    """Lets a test change each reply of the session proper, after its calibration."""

    def install(change):
        receive, observer = InProcessDriver.receive, Observer()
        observer.playing = lambda _: monkeypatch.setattr(
            InProcessDriver, "receive", lambda *given: change(receive(*given))
        )
        return observer

    return install


def test_an_exception_stops_stimulation_before_the_record_closes(monkeypatch, tmp_path):
    order, finish = [], Pacer.finish
    monkeypatch.setattr(Match, "step", lambda *_: 1 / 0)

    def finishing(pacer):
        finish(pacer)
        order.append((list(pacer.array.driver._queued), pacer.recorder.manifest["stop_reason"]))

    monkeypatch.setattr(Pacer, "finish", finishing)
    before = set(psutil.Process().children())
    with pytest.raises(ZeroDivisionError):
        quick_run(out=tmp_path / "session", frozen=False)
    assert order[-1] == ([], None)
    assert bioloop.load_session(tmp_path / "session").stop_reason == "error"
    assert set(psutil.Process().children()) <= before


def test_a_lost_reply_is_not_silence_and_a_long_outage_stops_the_session(in_play):
    def lose(reply):
        lost = 20 <= reply.sequence < 25 or reply.sequence >= 60
        return reply._replace(status=Status.LOST, spikes=NO_SPIKES) if lost else reply

    summary, record = quick_run(observer=in_play(lose))
    ticks = record.ticks.slice(19, 6).to_pylist()
    assert [(tick["status"], tick["counts"]) for tick in ticks[1:]] == [("lost", None)] * 5
    assert len({tick["action"] for tick in ticks}) == 1
    assert (summary.stop_reason, summary.lost_ticks) == ("link_lost", 106)


def test_a_tick_that_was_both_overdue_and_lost_replays(in_play, monkeypatch):
    def stall_and_lose(reply):
        ahead_us = 50_000 * (19 <= reply.sequence < 24)
        monkeypatch.setattr(Array, "now_us", lambda array: array.driver.now_us() + ahead_us)
        lost = 22 <= reply.sequence < 27
        return reply._replace(status=Status.LOST, spikes=NO_SPIKES) if lost else reply

    record = quick_run(0.1, observer=in_play(stall_and_lose))[1]
    monkeypatch.undo()
    assert record.events_of("overdue")["tick"].to_pylist() == [22, 23, 24]
    assert bioloop.replay(record.directory).difference is None


def test_repeated_refusals_stop_the_session(monkeypatch):
    observer = Observer()
    observer.playing = lambda _: monkeypatch.setattr(Gate, "admit", lambda *_: Refusal("a", "b"))
    summary, record = quick_run(observer=observer)
    assert (summary.stop_reason, summary.refused_ticks) == ("refused", 5)
    assert column(record.ticks, "status").tolist().count("refused") == 5
    assert column(record.pulses, "time_s").max() < 0.105


def test_runaway_firing_stops_stimulation(in_play):
    def seize(reply):
        times_us = np.arange(reply.start_us, reply.end_us, 100)
        electrodes = np.random.default_rng(0).integers(0, 64, len(times_us), np.int32)
        return reply._replace(spikes=Spikes(times_us, electrodes))

    summary = quick_run(observer=in_play(seize))[0]
    assert summary.stop_reason == "runaway"
    assert summary.play_minutes < 0.2


def test_a_culture_that_dies_stops_stimulation_although_artifacts_go_on(monkeypatch):
    dead = registry.open_driver(registry.DriverRequest("sim:empty:1", fast=True)).tissue
    receive, observer = InProcessDriver.receive, Observer()

    def swapped(driver, interrupted):
        if driver.tissue is not dead:
            dead.advance(driver.tissue.now_us, [])
            driver.tissue = dead
        return receive(driver, interrupted)

    observer.playing = lambda _: monkeypatch.setattr(InProcessDriver, "receive", swapped)
    summary = quick_run(2, observer=observer)[0]
    assert summary.stop_reason == "silence"
    assert summary.spikes > 1000
