"""`bioloop.controls`: run the controls after a session, and answer for a culture or a group."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bioloop.errors import InputError
from bioloop.record.manifest import MANIFEST
from bioloop.record.session import Session
from bioloop.rig.stop import raise_signal_for, stopping_before
from bioloop.session.cultures import Confirm
from bioloop.session.observer import Observer
from bioloop.session.own import OwnParts
from bioloop.studies.controls.answers import answer
from bioloop.studies.controls.arms import BLOCK_S, MINUTES
from bioloop.studies.controls.experiment import Options, run_controls
from bioloop.studies.controls.findings import Answers, Finding, tables_of
from bioloop.studies.controls.stored import Run, load_runs
from bioloop.studies.gathering import members_of, sessions_in
from bioloop.studies.scores import MEASURES, Measure

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Controls:
    groups: list[Answers]
    """One for each treatment among the sessions."""
    left_out: list[str]
    culture_minutes: float
    """Spent by this call."""
    stop_reason: str
    stop_detail: str

    def __getitem__(self, name: str) -> Finding:
        """A finding by its name, if all the sessions had one treatment."""
        (group,) = self.groups
        return group[name]

    def summary(self) -> dict[str, Any]:
        """What `bioloop controls --json` prints."""
        keys = "left_out", "culture_minutes", "stop_reason", "stop_detail"
        return tables_of(self.groups) | {key: getattr(self, key) for key in keys}


def controls(
    directories: PathLike | Iterable[PathLike],
    *,
    minutes: float = MINUTES,
    block_s: float = BLOCK_S,
    arms: Sequence[str] | None = None,
    measure: str | None = None,
    stored: bool = False,
    array: str | None = None,
    seed: int | None = None,
    fast: bool = False,
    yes: bool | Confirm = False,
    observer: Observer | None = None,
    **own_parts: Any,
) -> Controls:
    """The options are those of `bioloop controls`.

    A session that ran with its own `game`, `encoder` or `decoder` needs them again. After an
    early stop, the answers rest on what was played, and `stop_reason` has the cause. A signal is
    raised again once the results are stored.
    """
    given = [directories] if isinstance(directories, str | os.PathLike) else directories
    watching = observer or Observer()
    options = Options(
        minutes, block_s, arms, array, seed, fast, yes, watching, OwnParts(**own_parts)
    )
    with stopping_before("the controls"):
        done = answer_after_running([Path(each) for each in given], options, measure, stored)
    raise_signal_for(done.stop_reason)
    return done


def answer_after_running(
    directories: Sequence[Path], options: Options, measure: str | None, stored: bool
) -> Controls:
    """Only one session's own folder, given alone, can lead to pulses on a live culture."""
    chosen: dict[str | None, Measure | None] = {None: None, **{name: name for name in MEASURES}}
    if measure not in chosen:
        raise InputError(f"measure is {measure!r}; allowed: {', '.join(MEASURES)}")
    if not directories:
        raise InputError("the controls need at least one session")
    folders = [directory.expanduser() for directory in directories]
    sessions, left_out = sessions_in(folders)
    alone = is_one_session(folders)
    if options.array and (stored or not alone):
        raise InputError("array has no effect unless the controls of one session are to be run")
    due = [s for s in sessions if not stored and (alone or (options.fast and _can_catch_up(s)))]
    for session in due:
        options.design(session)
    runs: list[Run] = []
    for session in due:
        runs.append(run_controls(Session(session.directory), options))
        if runs[-1].stop_reason != "completed":
            break
    ending = (runs[-1].stop_reason, runs[-1].stop_detail) if runs else ("completed", "")
    groups = answer(members_of(sessions, options.observer.preparing), chosen[measure])
    return Controls(groups, left_out, round(sum(run.minutes for run in runs), 4), *ending)


def is_one_session(directories: Sequence[Path]) -> bool:
    return len(directories) == 1 and (directories[0].expanduser() / MANIFEST).exists()


def _can_catch_up(session: Session) -> bool:
    """A simulated dish with no id is kept as each session left it, so it is never too late."""
    manifest = session.manifest
    kept = manifest["array"]["name"].startswith("sim:") and not manifest["culture"]
    return kept and session.stop_reason == "completed" and not load_runs(session.directory)
