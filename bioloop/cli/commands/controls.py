"""bioloop controls"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bioloop.cli.output import FastOption, JsonOption, YesOption, finish, leave_after
from bioloop.cli.page import OPENING, AddressOption, DashboardOption, watching


def command(
    directories: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="A session; or several, a folder of them, a sweep."),
    ],
    minutes: Annotated[
        float | None,
        Option(metavar="M", help="Of blocks, after 1.8 of probes; 12 if not given, 0 for none."),
    ] = None,
    arms: Annotated[
        str | None, Option(metavar="A,B", help="Only these, such as shuffled,withheld.")
    ] = None,
    block_s: Annotated[
        float | None, Option(metavar="S", help="Seconds in a block; 12 if not given.")
    ] = None,
    measure: Annotated[
        str | None, Option(metavar="NAME", help="hit_rate, mean_score or reward_per_min.")
    ] = None,
    stored: Annotated[
        bool, Option("--stored", help="Stimulate nothing; answer from earlier runs.")
    ] = False,
    array: Annotated[
        str | None, Option(metavar="SPEC", help="If the culture's array has a new address.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Drawn afresh if not given.")] = None,
    fast: FastOption = False,
    yes: YesOption = False,
    dashboard: DashboardOption = None,
    address: AddressOption = None,
    as_json: JsonOption = False,
) -> None:
    """Who is learning? Test a session's culture against controls, or answer for a group.

    One session's folder stimulates its culture. A group is answered from stored results; with
    --fast, simulated dishes that have no id and no results yet are tested first.
    """
    from bioloop.rig.stop import Stop
    from bioloop.studies.controls.command import answer_after_running, is_one_session
    from bioloop.studies.controls.display import show_answers
    from bioloop.studies.controls.experiment import Options

    stimulates = not stored and is_one_session(directories)
    first = OPENING if stimulates else "Reading the sessions"
    try:
        with watching(dashboard, address, stimulates and not fast, first, yes) as (view, confirmed):
            options = Options(
                minutes=Options.minutes if minutes is None else minutes,
                block_s=Options.block_s if block_s is None else block_s,
                arms=None if arms is None else arms.split(","),
                array=array,
                seed=seed,
                fast=fast,
                yes=confirmed,
                observer=view,
            )
            done = answer_after_running(directories, options, measure, stored)
    except Stop as stop:
        return leave_after(stop.reason, str(stop))
    finish(done.summary(), as_json, lambda shown: show_answers(done.groups, done.left_out, shown))
    return leave_after(done.stop_reason, done.stop_detail)
