"""Reads the feedback of an earlier session, to give it again as a control."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from bioloop.errors import InputError
from bioloop.feedback.replayed import Script
from bioloop.games.match import Outcome
from bioloop.overrides import normal_key
from bioloop.record.session import Session
from bioloop.session.settings import SessionSettings
from bioloop.settings import parse
from bioloop.storage import require_version, write_atomically

SCRIPT_FILE, FORMAT_VERSION = "replayed_feedback.json", 1


def script_of(source: Session, settings: SessionSettings) -> Script:
    """Raises `InputError` unless these settings would give the same feedback as `source` had."""
    key = f"feedback.replay_from names {source.directory}"
    if source.manifest.get("kind") != "session":
        raise InputError(f"{key}, which is not a session of play")
    theirs, ours = parse(SessionSettings, source.manifest["settings"]), settings.feedback
    if theirs.feedback.replay_from:
        raise InputError(f"{key}, which replayed {theirs.feedback.replay_from}; name that instead")
    differing = [
        f"feedback.{name}"
        for name, value in theirs.feedback
        if name != "replay_from" and value != getattr(ours, name)
    ]
    if differing or theirs.game != settings.game:
        raise InputError(f"{key}, which differs in {', '.join(differing) or 'its game'}")

    kinds = source.events["kind"].unique().to_pylist()
    answered = ["hit", "miss", "episode_end", *(k for k in kinds if normal_key(k) in ours.events)]
    happened, events = source.events_of(*answered), defaultdict(list)
    for tick, kind in zip(happened["tick"].to_pylist(), happened["kind"].to_pylist(), strict=True):
        events[tick].append(kind)
    rewards, period_us = source.ticks["reward"].to_numpy(), source.manifest["period_us"]
    rewarded = np.flatnonzero(rewards).tolist() if ours.signals() or ours.answers("own") else []
    outcomes = [
        (
            tick * period_us,
            Outcome(float(rewards[tick]), "episode_end" in events[tick], events[tick]),
        )
        for tick in sorted({*events, *rewarded})
        if tick < len(rewards)
    ]
    if not outcomes:
        raise InputError(f"{key}, in which nothing happened that feedback answers")
    return Script(len(rewards) * period_us, outcomes)


def save_script(script: Script, directory: Path) -> None:
    """The record keeps its own copy, so that it replays when the source is gone."""
    stored = {"format_version": FORMAT_VERSION, **script._asdict()}
    write_atomically(directory / SCRIPT_FILE, json.dumps(stored).encode())


def load_script(directory: Path) -> Script:
    stored = json.loads((directory / SCRIPT_FILE).read_bytes())
    require_version(stored["format_version"], FORMAT_VERSION, directory / SCRIPT_FILE)
    outcomes = [(at_us, Outcome(*outcome)) for at_us, outcome in stored["outcomes"]]
    return Script(stored["length_us"], outcomes)
