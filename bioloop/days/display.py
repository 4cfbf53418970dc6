"""A day's outline and summary, for a person."""

import time

from rich.console import Console
from rich.table import Column, Table

from bioloop.days.summary import REPORT, DaySummary, Outline


def show_outline(outline: Outline, console: Console) -> None:
    mark = "SIMULATED" if outline.simulated else "LIVE"
    what = "A rehearsal" if outline.rehearsal else f"A day of culture {outline.culture}"
    console.print(f"{what} on the {mark} array {outline.array}", style="bold", soft_wrap=True)
    figures = (Column(name, justify="right") for name in ("Minutes", "On the culture", "Most nC"))
    table = Table("", "Step", "", *figures, box=None, pad_edge=False)
    for step in outline.steps:
        most = [f"{step.minutes:.1f}", f"{step.culture_minutes:.1f}", f"{step.charge_nc:,.0f}"]
        table.add_row(str(step.number), step.do, step.text, *(["done"] if step.done else most))
    console.print(table)
    if outline.planned_minutes:
        _show_totals(outline, console)
    for note in outline.notes:
        console.print(note, soft_wrap=True)


def _show_totals(outline: Outline, console: Console) -> None:
    hours, minutes = divmod(max(1, round(outline.planned_minutes)), 60)
    end = time.strftime("%a %H:%M", time.localtime(time.time() + 60 * outline.planned_minutes))
    until = " at the rig, and less in virtual time" if outline.virtual_time else f", until {end}"
    used, limit = outline.minutes_used_before, outline.daily_limit_minutes
    for line in (
        f"Length: about {f'{hours} h ' * bool(hours)}{minutes} min{until}",
        f"Dose: up to {outline.planned_culture_minutes:.1f} minutes on the culture, and at worst "
        f"{outline.planned_charge_nc:,.0f} nC on an electrode",
        f"Daily limit: {used:.1f} of {limit:g} minutes used in the last 24 hours; "
        f"{max(0, limit - used):.1f} left",
    ):
        console.print(line, soft_wrap=True)


def show_summary(summary: DaySummary, console: Console) -> None:
    what = "Rehearsal" if summary.rehearsal else "Day"
    ending = "completed" if summary.completed else f"ended early ({summary.stop_reason})"
    console.print(
        f"{what} {ending}: {summary.culture_minutes:.1f} minutes on the culture", style="bold"
    )
    table = Table.grid(padding=(0, 2))
    for step in summary.steps:
        unfinished = "cut short" if step.records else "not done"
        table.add_row(str(step.number), step.do, step.text if step.done else unfinished)
    console.print(table)
    console.print(f"Folder: {summary.directory}", soft_wrap=True)
    if (report := summary.directory / REPORT).exists():
        console.print(f"Report: {report}", soft_wrap=True)
    if not summary.completed and summary.stop_reason != "runaway":
        again = f" with --out {summary.directory}" if summary.rehearsal else ""
        console.print(f"To go on from here, give the same command again{again}.", soft_wrap=True)
