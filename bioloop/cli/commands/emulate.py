"""bioloop emulate"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bioloop.cli.output import JsonOption, console, finish


def command(
    rig: Annotated[
        str, typer.Argument(metavar="intan|stimjim", help="RHX, or Open Ephys with a StimJim.")
    ],
    rig_file: Annotated[
        Path, Option(metavar="FILE.toml", help="Written when it is ready. Give it to --array.")
    ],
    kind: Annotated[str, Option(help="Of simulated culture, as in sim:KIND.")] = "mature",
    seed: Annotated[int, Option(min=0, max=10**18 - 1, help="Of the culture.")] = 0,
    electrodes: Annotated[
        tuple[int, int] | None,
        Option(metavar="A B", help="The StimJim's two. By default, the two that evoke most."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Stand in for a rig, in front of a simulated culture, until Ctrl-C."""
    from bioloop.running import StopRequest

    with StopRequest() as stop, console().status("Growing the culture") as status:
        from bioloop.emulators.emulation import emulate

        def ready() -> None:
            status.stop()
            advice = f"Ready. In another terminal: bioloop check --array {rig_file}"
            console().print(advice, soft_wrap=True)

        names = rig.strip().lower(), rig_file, kind.strip().lower()
        result = emulate(*names, seed, electrodes, ready, stop.requested)
    finish(
        result, as_json, lambda out: out.print(f"The culture was given {result['pulses']} pulses.")
    )
