from pathlib import Path
from typing import Annotated

import typer

from bioloop.cli.output import JsonOption, finish


def command(
    folder: Annotated[
        Path | None, typer.Argument(help="Where to write them; by default BIOLOOP_HOME/keys.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Make the keys that a link needs off loopback."""
    from bioloop.protocol.keys import create_keys, default_folder

    paths = create_keys(folder or default_folder())
    advice = (
        f"Copy to the device, for `bioloop serve --keys FILE`: {paths['agent']}\n"
        f"Keep on this host, for `--set driver.keys=FILE`: {paths['host']}\n"
        "In BIOLOOP_HOME/keys either is found without that option. Both are secret."
    )
    result = {f"{role}_keys": path for role, path in paths.items()}
    finish(result, as_json, lambda console: console.print(advice, soft_wrap=True))
