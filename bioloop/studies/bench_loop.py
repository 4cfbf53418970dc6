"""Whole sessions with recording on: late ticks beside a bare timing loop, and memory."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from bioloop.errors import Fault
from bioloop.loop.priority import going_first
from bioloop.record.session import load_session
from bioloop.rig.clock import RealClock
from bioloop.rig.driver import DEFAULT_LEAD_US
from bioloop.session.observer import Observer
from bioloop.session.run import run
from bioloop.session.summary import Summary
from bioloop.storage import using_home

USUAL_MINUTES = 10
# Play need not be good to be timed. The CNN case asks for updates faster than they can be made.
_QUICK = {"pretrain.method": "off"}
CASES: dict[str, dict[str, Any]] = {
    "1 kHz, no CNN": {"tick_hz": 1000},
    "100 Hz, 16-channel CNN": {
        "tick_hz": 100,
        "ppo.encoder_use_cnn": True,
        "ppo.encoder_cnn_downsample": 2,
        "ppo.steps_per_update": 128,
        "ppo.batch_size": 64,
        "ppo.num_epochs": 4,
    },
}


def bare_late_ticks(tick_hz: float, ticks: int) -> int:
    """A loop that only waits, with the session's clock, priority and rule for what is late."""
    clock, period_us, late = RealClock(), round(1e6 / tick_hz), 0
    with going_first():
        for deadline_us in range(period_us, (ticks + 1) * period_us, period_us):
            clock.wait_until(deadline_us)
            late += clock.now_us() - deadline_us > min(period_us, DEFAULT_LEAD_US)
    return late


def lateness(case: str, seconds: float) -> dict[str, Any]:
    """The bare loop runs for half the ticks before the session, and half after."""
    tick_hz = CASES[case]["tick_hz"]
    ticks = round(seconds * tick_hz)
    bare = bare_late_ticks(tick_hz, ticks // 2)
    with _session(CASES[case], seconds / 60, fast=False) as summary:
        updates = load_session(summary.directory).events_of("update")["detail"].to_pylist()
    bare += bare_late_ticks(tick_hz, ticks - ticks // 2)
    return {
        "case": case,
        "ticks": summary.ticks,
        "late_ticks": summary.late_ticks,
        "bare_late_ticks": bare,
        "hand_overs": summary.updates,
        "learner_busy": round(sum(json.loads(u)["seconds"] for u in updates) / summary.wall_s, 2),
        "timing": summary.timing,
    }


class _MemoryWatch(Observer):
    def __init__(self) -> None:
        self.peak_mb: dict[int, float] = {}

    def playing(self, snapshot: dict[str, Any]) -> None:
        loop = psutil.Process()
        megabytes = sum(process.memory_info().rss for process in (loop, *loop.children())) / 1e6
        tenth = min(9, int(10 * snapshot["play_minutes"] / snapshot["minutes"]))
        self.peak_mb[tenth] = round(max(megabytes, self.peak_mb.get(tenth, 0)), 1)


def memory(minutes: float) -> dict[str, Any]:
    """Peak resident memory of the loop and its children in each tenth of a run, in virtual time."""
    watch = _MemoryWatch()
    with _session({}, minutes, fast=True, observer=watch) as summary:
        speed = round(60 * minutes / summary.wall_s, 1)
    return {"minutes": minutes, "peak_mb": list(watch.peak_mb.values()), "times_real_time": speed}


@contextmanager
def _session(settings: Mapping[str, Any], minutes: float, **options: Any) -> Iterator[Summary]:
    with tempfile.TemporaryDirectory() as folder, using_home(Path(folder)):
        out = Path(folder, "session")
        summary = run(minutes=minutes, seed=0, out=out, settings=_QUICK | dict(settings), **options)
        if not summary.completed or summary.learner_failure:
            cause = summary.stop_detail or summary.learner_failure
            raise Fault(f"the benchmark's session failed: {cause}")
        yield summary
