"""bioloop analyze"""

from pathlib import Path
from typing import Annotated

import typer

from bioloop.cli.output import JsonOption, console, finish
from bioloop.errors import InputError


def command(
    path: Annotated[
        Path,
        typer.Argument(metavar="FILE|DIR", help="A recording, a session, or a folder of either."),
    ],
    picture: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Draw the raster, array map and burst profile."),
    ] = None,
    blank_ms: Annotated[
        float, typer.Option(help="Spikes this soon after a recorded pulse count as artifacts.")
    ] = 10.0,
    as_json: JsonOption = False,
) -> None:
    """Measure a recording's activity, and say whether the culture is usable.

    Reads bioloop sessions, NWB, CL1, MCS and spike-time HDF5, MEA-NAP files, Axion spike lists,
    and tables of time and electrode (CSV or .xlsx).
    """
    from rich.text import Text

    pictures = []
    with console().status(Text(f"Analyzing {path.name}")) as status:
        from bioloop.analysis.analyze import analyze
        from bioloop.analysis.display import show
        from bioloop.analysis.readers import is_read_by_arrow
        from bioloop.worker import do_without_pandas

        if is_read_by_arrow(path):
            do_without_pandas()
        if picture:
            from bioloop.analysis.picture import draw, require_drawable

            require_drawable(picture)
        analysis = analyze(
            path, blank_ms, lambda file: status.update(Text(f"Analyzing {file.name}"))
        )
        if picture:
            status.update("Drawing")
            pictures = draw(analysis.wells, picture)

    finish({**analysis.summary(), "pictures": pictures}, as_json, lambda out: show(analysis, out))
    for written in pictures:
        console().print(f"Picture: {written}", soft_wrap=True)
    if analysis.failures:
        raise InputError("\n".join(["not analyzed:", *analysis.failures.values()]))
