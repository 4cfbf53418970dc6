"""bioloop calibrate"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bioloop.cli.output import JsonOption, console, finish, leave_after
from bioloop.cli.page import AddressOption, DashboardOption, watching
from bioloop.errors import InputError

if TYPE_CHECKING:
    from bioloop.calibration.prober import Progress

CHANGED_EXIT = 3


def command(
    array: Annotated[str, typer.Option(metavar="SPEC", help="Such as sim:mature:1 or cl1.")],
    culture: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Whose profile to keep. A live array needs one."),
    ] = None,
    drift: Annotated[
        bool,
        typer.Option(
            "--drift", help="Only compare with the last calibration (30 s). Exit 3 if changed."
        ),
    ] = False,
    fast: Annotated[bool, typer.Option("--fast", help="Virtual time, for simulations.")] = False,
    seed: Annotated[int, typer.Option(help="For the order of the probes.")] = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder for the record.")
    ] = None,
    settings_file: Annotated[
        Path | None,
        typer.Option("--settings", metavar="FILE.toml", help="As in calibration/settings.toml."),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="calibration.KEY, driver.KEY, limits.KEY"),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Stimulate a live array unasked.")] = False,
    dashboard: DashboardOption = None,
    address: AddressOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find out how a culture responds, and choose its electrodes. Takes 3 to 4 minutes.

    In real time it serves the live page, and prints its address.
    """
    from bioloop.calibration.display import ask, show_calibration, show_drift
    from bioloop.calibration.report import REPORT
    from bioloop.overrides import apply
    from bioloop.rig.stop import Stop
    from bioloop.session.cultures import calibrate, check_culture

    from_file = {}
    if settings_file:
        from bioloop.toml_file import read_toml

        from_file = read_toml(settings_file)
    options: dict[str, Any] = {
        "fast": fast,
        "yes": yes or (sys.stdin.isatty() and ask),
        "seed": seed,
        "out": out,
        "settings": apply(from_file, assignments or []),
    }
    try:
        if not drift:
            with _showing(dashboard, address, fast) as progress:
                found = calibrate(array, culture, progress=progress, **options)
            result = found.summary() | {"report": found.record / REPORT}
            finish(result, as_json, lambda shown: show_calibration(found, shown))
            found.require_wiring()
        elif culture is None:
            raise InputError("--drift needs --culture ID, to find the calibration to compare with")
        else:
            with _showing(dashboard, address, fast) as progress:
                check = check_culture(array, culture, progress=progress, **options)
            finish(check.summary(), as_json, lambda shown: show_drift(check, shown))
            check.raise_if_cut_short()
            raise typer.Exit(0 if check.passed else CHANGED_EXIT)
    except Stop as stop:
        leave_after(stop.reason, str(stop))


@contextmanager
def _showing(dashboard: bool | None, address: str | None, fast: bool) -> Iterator["Progress"]:
    from bioloop.calibration.display import STAGE_NAMES, showing_progress

    with (
        watching(dashboard, address, usual=not fast, terminal=False) as page,
        showing_progress(console()) as on_terminal,
    ):

        def progress(stage: str, done_s: float, total_s: float) -> None:
            on_terminal(stage, done_s, total_s)
            page.preparing(STAGE_NAMES[stage], done_s / total_s)

        console().print("Opening the array")
        yield progress
