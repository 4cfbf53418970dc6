"""Finds the sessions that a report is asked for, and which culture and condition each is."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bioloop.errors import InputError
from bioloop.record.manifest import MANIFEST
from bioloop.record.session import Progress, Session, opened, unwatched
from bioloop.storage import culture_folder
from bioloop.studies.groups import Findings, Member
from bioloop.studies.methods import dish_of, game_of, has_earlier_weights, replayed_source
from bioloop.studies.sweep_file import assignment, flattened
from bioloop.studies.sweep_index import INDEX, read_index

# Settings that tell sittings and dishes apart, not treatments.
_INCIDENTAL = {
    "array", "culture", "control", "seed", "minutes", "start_from", "drift_check", "calibration",
    "limits",
}  # fmt: skip
REPLAYED = "replayed feedback"
# What says most about who learned comes first in a condition's name.
_LEADING = (
    "game", "dish", "control dish", "condition", REPLAYED, "ppo.decoder_ablation_mode", "frozen",
)  # fmt: skip
_KEYS_IN_A_NAME = 3
_NEVER_PLAYED = "it stopped before its first tick"


@dataclass(frozen=True)
class Gathered:
    findings: Findings
    left_out: list[str]
    """Each with its reason."""


def gather(directories: Sequence[Path], progress: Progress = unwatched) -> Gathered:
    """A sweep's own conditions, or else one for each distinct set of settings."""
    if len(directories) == 1 and (directories[0] / INDEX).is_file():
        index = read_index(directories[0])
        return Gathered(index.findings(directories[0]), index.missing(directories[0]))
    sessions, left_out = sessions_in(directories)
    return Gathered(_by_settings(members_of(sessions, progress)), left_out)


def sessions_in(directories: Sequence[Path]) -> tuple[list[Session], list[str]]:
    """Each session once, and those left out with their reasons."""
    sessions: dict[str, Session] = {}
    left_out: list[str] = []
    for directory in directories:
        for session in _sessions_in(directory, left_out):
            identity = json.dumps(session.manifest)
            if identity in sessions:
                left_out.append(f"{session.directory}: it was given twice, or is a copy")
            elif not session.tick_count:
                left_out.append(f"{session.directory}: {_NEVER_PLAYED}")
            else:
                sessions[identity] = session
    if not sessions:
        raise InputError(f"there is nothing to report: {'; '.join(left_out)}")
    return list(sessions.values()), left_out


def _sessions_in(directory: Path, left_out: list[str]) -> list[Session]:
    if (directory / INDEX).is_file():
        return [Session(folder) for folder in read_index(directory).finished(directory)]
    if (directory / MANIFEST).exists() or not directory.is_dir():
        session = Session(directory)
        if (kind := session.manifest["kind"]) != "session":
            raise InputError(f"{directory} is the record of a {kind}, not of a session of play")
        return [session]
    folders = sorted(path.parent for path in directory.glob(f"[!.]*/{MANIFEST}"))
    records = {folder: opened(folder) for folder in folders}
    left_out += [f"{folder}: {_NEVER_PLAYED}" for folder in folders if not records[folder]]
    if sessions := [one for one in records.values() if one and one.manifest["kind"] == "session"]:
        return sessions
    raise InputError(f"{directory} is not a bioloop session or sweep, and holds no session")


def members_of(sessions: Sequence[Session], progress: Progress = unwatched) -> list[Member]:
    """Spellings of one id are one culture, and a simulated dish with no id is its seed."""
    members, cultures = list[Member](), dict[Path, str]()
    for session in sessions:
        progress("Reading the sessions", len(members) / len(sessions))
        name = session.manifest["culture"] or session.manifest["array"]["name"]
        identity = culture_folder(name) if session.manifest["culture"] else Path(name)
        members.append(Member.of(session, cultures.setdefault(identity, name)))
    return members


def by_treatment(members: Sequence[Member], apart_from: str = "") -> dict[str, list[Member]]:
    """Those with the same settings, under a name that says how they differ from the first."""
    treatments: dict[str, dict[str, Any]] = {}
    groups = defaultdict(list)
    for member in members:
        treatment = {k: v for k, v in _treatment(Session(member.directory)) if k != apart_from}
        key = json.dumps(treatment, sort_keys=True)
        treatments[key] = treatment
        groups[key].append(member)
    return dict(zip(_names(list(treatments.values())), groups.values(), strict=True))


def _by_settings(members: list[Member]) -> Findings:
    groups, firsts, against = by_treatment(members), dict[str, str](), {}
    for name, group in groups.items():
        first = firsts.setdefault(group[0].game, name)
        against[name] = None if first == name else first
    return Findings.of(groups, against)


def _treatment(session: Session) -> Iterator[tuple[str, Any]]:
    manifest = session.manifest
    settings, kind = manifest["settings"], re.match(r"sim:\w+", manifest["array"]["name"])
    kept = {key: value for key, value in settings.items() if key not in _INCIDENTAL}
    # Each replaying session may have a source of its own.
    kept["feedback"] = settings["feedback"] | {"replay_from": None}
    yield from flattened(kept | {"driver": settings["driver"] if kind else {}})
    yield REPLAYED, bool(replayed_source(manifest))
    yield from flattened({"own": manifest["own_parts"]})
    yield "game", game_of(settings)
    yield "dish", kind[0] if kind else dish_of(session)
    yield "control dish", bool(manifest["control"])
    yield "earlier weights", has_earlier_weights(manifest)


def _in_words(key: str, value: Any) -> str:
    """A key with a space in it is a phrase of ours, and no setting that one could type."""
    if " " in key and isinstance(value, bool):
        return f"{'with' if value else 'without'} {key}"
    return assignment(key, value)


def _names(treatments: list[dict[str, Any]]) -> list[str]:
    """The first is the reference; each other one is named by how it differs from that."""
    first, names = treatments[0], list[str]()
    for treatment in treatments:
        keys = dict.fromkeys([*_LEADING, *treatment, *first])
        changed = [key for key in keys if treatment.get(key) != first.get(key)]
        if "condition" in changed:
            # A preset's condition stands for the settings that it changes.
            changed = [key for key in changed if key in _LEADING]
        words = [_in_words(key, treatment.get(key)) for key in changed[:_KEYS_IN_A_NAME]]
        words += [f"and {len(changed) - len(words)} more"] * (len(changed) > len(words))
        marks = [first.get("condition"), REPLAYED * first.get(REPLAYED, False)]
        name = ", ".join(words or [f"{first['game']} on {first['dish']}", *filter(None, marks)])
        names.append(f"{name} ({len(names) + 1})" if name in names else name)
    return names
