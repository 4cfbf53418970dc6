"""bioloop export"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from bioloop.cli.output import JsonOption, finish
from bioloop.cli.working import working


def command(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="The record of a session or calibration.")
    ],
    nwb: Annotated[Path, typer.Option(metavar="FILE", help="A new file, such as session.nwb.")],
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="species, days_in_vitro, sex, tissue, experimenter, lab or institution.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a record as NWB: electrodes, spikes, pulses, trials, the game and notes."""
    with working("Loading") as progress:
        from bioloop.overrides import apply
        from bioloop.studies.nwb import export_nwb

        done = export_nwb(directory, nwb, apply({}, assignments or []), progress)
    counts = (f"{key} {getattr(done, key):,}" for key in ("spikes", "pulses", "trials", "notes"))
    text = (
        f"Exported {'a simulated' if done.simulated else 'a live'} record "
        f"({done.stop_reason.replace('_', ' ')}): {', '.join(counts)}\nFile: {done.path}"
    )
    finish(asdict(done), as_json, lambda shown: shown.print(text, soft_wrap=True))
