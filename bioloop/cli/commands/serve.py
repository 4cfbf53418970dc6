from pathlib import Path
from typing import Annotated

import typer

from bioloop.cli.output import JsonOption, console, finish
from bioloop.device.usage import DEFAULT_LISTEN, HELP
from bioloop.errors import InputError


def command(
    array: Annotated[str | None, typer.Option(metavar="SPEC", help=HELP["array"])] = None,
    listen: Annotated[str, typer.Option(metavar="ADDRESS", help=HELP["listen"])] = DEFAULT_LISTEN,
    fast: Annotated[bool, typer.Option("--fast", help=HELP["fast"])] = False,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help=HELP["set"])
    ] = None,
    keys: Annotated[Path | None, typer.Option(metavar="FILE", help=HELP["keys"])] = None,
    baud: Annotated[int | None, typer.Option(help=HELP["baud"])] = None,
    culture: Annotated[str | None, typer.Option(metavar="ID", help=HELP["culture"])] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help=HELP["out"])] = None,
    yes: Annotated[bool, typer.Option("--yes", help=HELP["yes"])] = False,
    bundle: Annotated[
        Path | None,
        typer.Option(metavar="FILE.pyz", help="Do not serve: pack the agent into one file."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run the device agent beside an array, until Ctrl-C."""
    if (array is None) == (bundle is None):
        raise InputError(
            "give either --array SPEC to serve, or --bundle FILE.pyz to pack the agent"
        )
    if bundle:
        from bioloop.device.bundle import write_bundle

        write_bundle(bundle)
        advice = f"Wrote {bundle}. Copy it to the device and run: python3 {bundle.name} --array cl1"
        finish({"bundle": bundle}, as_json, lambda out: out.print(advice, soft_wrap=True))
    elif array is not None:
        from bioloop.device.serving import ServeOptions, serve, show_summary

        options = ServeOptions(array, listen, fast, settings or (), keys, baud, culture, out, yes)
        show_summary(serve(options, lambda: console().status("")), as_json)
