"""`bioloop.report`: a session or a group as one HTML page, with its tables as CSV."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bioloop.calibration.page import write_page
from bioloop.errors import InputError
from bioloop.record.session import Progress, Session, unwatched
from bioloop.record.tables import STAGES
from bioloop.studies import figures, rallies
from bioloop.studies.controls.answers import answer
from bioloop.studies.controls.findings import Answers, tables_of
from bioloop.studies.gathering import gather
from bioloop.studies.groups import Condition, Findings, Member, interval_text
from bioloop.studies.methods import counted, dish_of, methods, who_learned
from bioloop.studies.notes import notes_on
from bioloop.studies.responses import dose_by_electrode, evoked
from bioloop.studies.scores import NAMES, shown
from bioloop.studies.tables import as_csv, write_tables

PathLike = str | os.PathLike[str]
# Each takes about a second to draw, and adds a few hundred kB.
MAX_DETAILED = 4
_MARK = b'<meta name="generator" content="bioloop report">'
_DETAIL_TABLES = ("curves", "evoked", "timing", "dose")
_DETAIL_COLUMNS = {
    "ticks": ("time_s", "status"),
    "pulses": ("time_s", "electrode", "amplitude_ua", "phase_us", "purpose", "confirmed"),
}
_TROUBLE = ("learner_failed", "feedback_cut", "refused", "lost", "array_notice")


@dataclass(frozen=True)
class Report:
    path: Path
    tables: list[Path]
    findings: Findings
    left_out: list[str]
    controls: list[Answers]

    def summary(self) -> dict[str, Any]:
        """What `bioloop report --json` prints."""
        files = {"report": str(self.path), "tables": [str(path) for path in self.tables]}
        return files | {"left_out": self.left_out} | _results(self.findings, self.controls)


def _results(findings: Findings, controls: list[Answers]) -> dict[str, list[dict[str, Any]]]:
    by_period = {
        "rallies": [row for c in findings.conditions for row in rallies.session_rows(c)],
        "rally_changes": [row for c in findings.conditions for row in rallies.condition_rows(c)],
    }
    return findings.tables() | by_period | tables_of(controls)


def report(
    directories: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    progress: Progress = unwatched,
) -> Report:
    """Each directory is a session, a folder of sessions, or a sweep.

    The page goes to `out`: by default `report.html` in the one directory, or else here.
    """
    given = [directories] if isinstance(directories, str | os.PathLike) else directories
    folders = [Path(directory).expanduser() for directory in given]
    if not folders:
        raise InputError("a report needs at least one session")
    gathered = gather(folders, progress)
    findings = gathered.findings
    if not findings.conditions:
        raise InputError(f"no run of the sweep in {folders[0]} has finished")
    usual = (folders[0] if len(folders) == 1 else Path()) / "report.html"
    path = Path(out or usual).expanduser().absolute()
    _require_replaceable(path)

    members = [(c, member) for c in findings.conditions for member in c.members]
    firsts = [(condition, condition.members[0]) for condition in findings.conditions]
    chosen = members if len(members) <= MAX_DETAILED else firsts[:MAX_DETAILED]
    details = [_detail(*one, progress) for one in chosen]
    progress("Writing the report", 0)
    controls = [group for group in answer([member for _, member in members]) if group.controlled]
    tables = _results(findings, controls) | {
        name: [{"directory": str(d["member"].directory)} | row for d in details for row in d[name]]
        for name in _DETAIL_TABLES
    }
    by_game = defaultdict(list)
    for number, condition in enumerate(findings.conditions):
        by_game[condition.members[0].game].append((number, condition))
    try:
        written = write_tables(path.with_name(f"{path.stem}-tables"), tables)
        write_page(
            path,
            "studies/report.html",
            findings=findings,
            members=members,
            details=details,
            games={game: figures.group(one) for game, one in by_game.items() if len(members) > 1},
            accounts=[_account(condition) for condition in findings.conditions],
            controlled=[
                {"answers": group, "picture": group.arms and figures.arms(group.arms)}
                for group in controls
            ],
            tables=tables,
            rally_measures=rallies.RALLY_MEASURES,
            left_out=gathered.left_out,
            downloads={
                name: figures.data_url(as_csv(rows), "text/csv")
                for name, rows in tables.items()
                if rows
            },
            names=NAMES,
            **{use.__name__: use for use in (shown, counted, interval_text, figures.colour_of)},
        )
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}; name another with --out"
        ) from None
    return Report(path, written, findings, gathered.left_out, controls)


def _require_replaceable(path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the report's name must end in .html, and {path.name} does not")
    if path.exists() and not (path.is_file() and _MARK in path.read_bytes()):
        raise InputError(f"{path} exists and is not an earlier report; name another with --out")


def _account(condition: Condition) -> dict[str, Any]:
    """Sessions of one condition can still differ, such as in whether the learner ever ran."""
    readings = defaultdict(list)
    for member in condition.members:
        reading = who_learned(Session(member.directory))
        readings[reading.headline].append(reading)
    return {"readings": readings, "methods": methods(Session(condition.members[0].directory))}


def _detail(condition: Condition, member: Member, progress: Progress) -> dict[str, Any]:
    session = Session(member.directory, progress=progress).only(**_DETAIL_COLUMNS)
    manifest, scores = session.manifest, member.scores
    # The dose comes first, so that its working copies are gone when the spikes are read.
    wiring, dose, found = manifest["wiring"], dose_by_electrode(session), evoked(session)
    progress("Drawing", 0)
    timing = _timing(session)
    return {
        "condition": condition,
        "member": member,
        "manifest": manifest,
        "dish": dish_of(session),
        "days": len(session.recorded_spans_s),
        "notes": notes_on(session),
        "trouble": Counter(
            (event["kind"], event["detail"]) for event in session.events_of(*_TROUBLE).to_pylist()
        ),
        "unconfirmed": int((~session.pulses["confirmed"].to_numpy()).sum()),
        "curves": [
            {"measure": measure, "start_minute": start, "end_minute": end, "value": mean, "n": n}
            for measure in scores.series
            for start, end, mean, n in scores.curve(measure)
        ],
        "evoked": [
            {"site": site, "readout": readout, "spikes_per_pulse": gain}
            for site, gains in zip(wiring["encoding"], found.gains.tolist(), strict=True)
            for readout, gain in zip(wiring["readout"], gains, strict=True)
            if not np.isnan(gain)
        ],
        "timing": timing,
        "dose": dose,
        "pictures": {
            "learning": figures.learning(session, scores),
            "rasters": figures.rasters(session),
            "responses": found.rates_hz and figures.responses(found, wiring),
            "timing": timing and figures.timing(session),
            "dose": dose and figures.dose(dose, manifest["limits"]),
        },
    }


def _timing(session: Session) -> list[dict[str, Any]]:
    rows = []
    for stage in STAGES if session.timing.num_rows else ():
        figures_us = np.percentile(session.timing[f"{stage}_us"].to_numpy(), (50, 99, 100))
        named = zip(("median_us", "p99_us", "max_us"), figures_us.round(1).tolist(), strict=True)
        rows.append({"stage": stage, **dict(named)})
    return rows
