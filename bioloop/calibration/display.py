"""Calibrations, drift checks and profiles on a terminal."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from rich.console import Console
from rich.table import Table

from bioloop.calibration.electrodes import FAULTY
from bioloop.calibration.profile import Entry
from bioloop.calibration.results import Calibration, DriftCheck


def _listed(electrodes: Iterable[int]) -> str:
    return ", ".join(map(str, electrodes)) or "none"


def _printable(text: str) -> str:
    """A note's control characters are shown, never obeyed."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def _local(stamp: str) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M}"


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def show_calibration(found: Calibration, console: Console) -> None:
    if not (wiring := found.wiring):
        if found.stop_reason == "completed":
            console.print(f"Report: {found.report}", soft_wrap=True)
        return
    verdict = "Usable" if found.usable else "Not usable, and wired as a control"
    console.print(f"{verdict}{' (simulated)' * found.simulated}: {'; '.join(found.reasons)}.")
    table = _table("", "")
    for role in ("encoding", "feedback"):
        table.add_row(role.title(), _listed(getattr(wiring, role)))
    table.add_row(
        "Readout",
        f"{len(wiring.readout)} electrodes, counted from {wiring.blank_us / 1000:g} to "
        f"{wiring.count_until_us / 1000:g} ms of each {wiring.slot_us / 1000:g} ms slot",
    )
    for fault in FAULTY:
        if electrodes := found.electrodes_that_are(fault):
            table.add_row(fault.title(), _listed(electrodes))
    table.add_row("Took", f"{found.minutes:.1f} culture-minutes")
    console.print(table)
    console.print(f"Report: {found.report}", soft_wrap=True)


def show_drift(check: DriftCheck, console: Console) -> None:
    if check.stop_reason != "completed":
        return
    table = _table("Site", "Response, against the calibration", "")
    for site in check.sites:
        share = f"{site.ratio:z.0%} ± {site.error:.0%}"
        table.add_row(str(site.electrode), share, "changed" * site.changed)
    console.print(table)
    verdict = f"Changed: {'; '.join(check.reasons)}. Calibrate again."
    console.print(f"No change found at {len(check.sites)} sites." if check.passed else verdict)


def show_cultures(summaries: Sequence[dict[str, Any]], console: Console) -> None:
    if not summaries:
        console.print("No cultures yet. `bioloop calibrate --array SPEC --culture ID` adds one.")
        return
    table = _table("Culture", "Kind", "Calibrated", "Minutes in 24 h", "In all")
    for summary in summaries:
        calibration = summary["calibration"]
        table.add_row(
            summary["culture"],
            "simulated" if summary["simulated"] else "live",
            _local(calibration["started"]) + " (forced)" * (not calibration["usable"])
            if calibration
            else "no",
            f"{summary['minutes_last_24_h']:.1f}",
            f"{summary['minutes_in_all']:.1f}",
        )
    console.print(table)


def show_history(summary: dict[str, Any], history: Sequence[Entry], console: Console) -> None:
    if charge_nc := summary["charge_nc"]:
        most = max(charge_nc, key=charge_nc.get)
        console.print(
            f"Charge in all: {sum(charge_nc.values()) / 1000:.1f} µC, at most "
            f"{charge_nc[most] / 1000:.2f} µC on one electrode ({most})"
        )
    table = _table("When", "What", "Minutes", "")
    for entry in history:
        minutes = f"{entry.minutes:.1f}" if entry.record else ""
        kind = entry.kind.replace("_", " ")
        table.add_row(_local(entry.time), kind, minutes, _printable(entry.text))
    console.print("", table, sep="\n")
