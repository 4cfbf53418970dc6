"""bioloop calibrate"""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from bioloop.cli.output import FastOption, JsonOption, YesOption, finish, leave_after
from bioloop.cli.page import OPENING, AddressOption, DashboardOption, watching
from bioloop.errors import InputError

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
    fast: FastOption = False,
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
    yes: YesOption = False,
    dashboard: DashboardOption = None,
    address: AddressOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find out how a culture responds, and choose its electrodes. Takes 3 to 4 minutes.

    In real time it serves the live page, and prints its address.
    """
    from bioloop.calibration.display import show_calibration, show_drift
    from bioloop.calibration.results import Calibration, DriftCheck
    from bioloop.overrides import apply
    from bioloop.rig.stop import Stop
    from bioloop.session.cultures import calibrate, check_culture

    from_file = {}
    if settings_file:
        from bioloop.toml_file import read_toml

        from_file = read_toml(settings_file)
    if drift and culture is None:
        raise InputError("--drift needs --culture ID, to find the calibration to compare with")
    settings = apply(from_file, assignments or [])
    try:
        with watching(dashboard, address, not fast, OPENING, yes) as (view, confirmed):
            options: dict[str, Any] = {"fast": fast, "seed": seed, "out": out, "settings": settings}
            options |= {"yes": confirmed, "progress": view.calibrating}
            if drift and culture is not None:
                found: Calibration | DriftCheck = check_culture(array, culture, **options)
            else:
                found = calibrate(array, culture, **options)
        if isinstance(found, DriftCheck):
            finish(found.summary(), as_json, partial(show_drift, found))
            found.raise_if_cut_short()
            raise typer.Exit(0 if found.passed else CHANGED_EXIT)
        result = found.summary() | {"report": found.report}
        finish(result, as_json, partial(show_calibration, found))
        found.require_wiring()
    except Stop as stop:
        leave_after(stop.reason, str(stop))
