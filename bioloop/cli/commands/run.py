"""bioloop run"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bioloop.cli.output import FastOption, JsonOption, YesOption, finish, leave_after
from bioloop.cli.page import OPENING, AddressOption, DashboardOption, watching


def command(
    session: Annotated[
        str,
        typer.Argument(
            metavar="PRESET|FILE.toml", help="pong, pong-pixels, dishbrain, doom or gym."
        ),
    ],
    array: Annotated[
        str | None, Option(metavar="SPEC", help="Such as sim:mature:1, the default's kind, or cl1.")
    ] = None,
    culture: Annotated[
        str | None, Option(metavar="ID", help="Whose profile and daily limit to use.")
    ] = None,
    minutes: Annotated[float | None, Option(metavar="M", help="Of play, on the culture.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Drawn afresh if not given.")] = None,
    fast: FastOption = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="A new folder for the record.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting; repeatable.")
    ] = None,
    resume: Annotated[
        Path | None, Option(metavar="DIR", help="Go on from that session's weights and settings.")
    ] = None,
    frozen: Annotated[
        bool, Option("--frozen", help="No learning; take the most likely action.")
    ] = False,
    control: Annotated[
        str | None, Option(metavar="ID", help="Play with that culture's profile and weights.")
    ] = None,
    yes: YesOption = False,
    dashboard: DashboardOption = None,
    address: AddressOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let a culture play. Ctrl-C stops stimulation and closes the record.

    In real time it serves the live page, and prints its address.
    """
    from bioloop.cli.summary import show_summary
    from bioloop.overrides import apply
    from bioloop.rig.stop import Stop
    from bioloop.session.own import NONE
    from bioloop.session.run import make_request, run_request

    named = {"array": array, "culture": culture, "minutes": minutes, "seed": seed}
    overrides = apply({}, assignments or [])
    request = make_request(session, overrides, resume, frozen, NONE, control=control, **named)
    try:
        with watching(dashboard, address, not fast, OPENING, yes) as (view, confirmed):
            summary = run_request(request, fast, out, confirmed, view)
    except Stop as stop:
        return leave_after(stop.reason, str(stop))
    finish(asdict(summary), as_json, lambda shown: show_summary(summary, shown))
    return leave_after(summary.stop_reason, summary.stop_detail)
