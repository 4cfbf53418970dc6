"""bioloop day"""

import sys
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bioloop.cli.output import FastOption, JsonOption, YesOption, ask, console, finish, leave_after
from bioloop.cli.page import OPENING, AddressOption, DashboardOption, page_address, watching


def command(
    plan: Annotated[Path, typer.Argument(metavar="FILE.toml", help="The day's plan.")],
    array: Annotated[
        str | None,
        Option(metavar="SPEC", help="In place of the plan's. sim:mature makes it a rehearsal."),
    ] = None,
    fast: FastOption = False,
    preview: Annotated[
        bool, Option("--preview", help="Check the plan and show its length and dose; no pulses.")
    ] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The day's folder: a new one, or one to go on in.")
    ] = None,
    new: Annotated[
        bool, Option("--new", help="Start from the first step, although a day has begun.")
    ] = False,
    yes: YesOption = False,
    dashboard: DashboardOption = None,
    address: AddressOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a day's plan: check, calibrate, play, rest, controls, report and export.

    Any stop ends the day. After a stop or a crash, the same command goes on where it ended.
    """
    attended = page_address(dashboard, address, usual=not fast) is not None
    with ExitStack() as undo:
        with console().status("Checking every step of the plan"):
            from bioloop.days.display import show_outline, show_summary
            from bioloop.days.run import prepared

            day = undo.enter_context(prepared(plan, array, fast, out, new, attended))
        show_outline(day.outline(), console(stderr=as_json))
        if preview:
            fits = "The plan fits. Nothing was stimulated."
            return finish(asdict(day.summary("previewed")), as_json, lambda out: out.print(fits))
        day.confirm(yes or (sys.stdin.isatty() and ask))
        with watching(dashboard, address, not fast, OPENING) as (view, _):
            summary = day.run(view)
    finish(asdict(summary), as_json, lambda shown: show_summary(summary, shown))
    return leave_after(summary.stop_reason, summary.stop_detail)
