"""What the Pong studies share: training in stages, and scoring on a copy of the dish."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import bioloop
from bioloop.storage import using_home

FROM_SCRATCH = {"pretrain.method": "off"}
BALLS_PER_MINUTE = 17
"""Even the best play meets this many."""


@contextmanager
def scratch_home() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, using_home(Path(folder)):
        yield


def play(minutes: float, **options):
    summary = bioloop.run("pong", minutes=minutes, fast=True, **options)
    if not summary.completed:
        raise SystemExit(f"{summary.array}: {summary.stop_reason}: {summary.stop_detail}")
    return summary


def outcomes(summary) -> list[bool]:
    events = bioloop.load_session(summary.directory).events_of("hit", "miss")
    return [kind == "hit" for kind in events["kind"].to_pylist()]


def frozen_score(directory: Path, balls: int, seed: int) -> float:
    """With the weights fixed, on fresh balls. The session's own dish is left as it was."""
    summary = play(balls / BALLS_PER_MINUTE, resume=directory, frozen=True, seed=seed)
    scored = outcomes(summary)[:balls]
    shutil.rmtree(summary.directory)
    return sum(scored) / len(scored)


def in_stages(marks_minutes, seed: int, **options):
    """Train on, yielding the minutes of play so far and the last stage's summary at each mark."""
    done = 0
    for mark in marks_minutes:
        summary = play(mark - done, seed=seed, **options)
        if "resume" in options:
            shutil.rmtree(options["resume"])
        done, options = mark, {"resume": summary.directory}
        yield mark, summary


def save(path: Path, results) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=1))
