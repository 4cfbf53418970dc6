"""The entry point: gathers the commands, and turns errors into messages and exit codes."""

import atexit
import gc
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

import bioloop
from bioloop.cli import commands
from bioloop.errors import Fault, InputError


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"bioloop {bioloop.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Let neurons on a multi-electrode array play a game.

    Start with `bioloop run pong`, which uses a simulated culture.
    """


def main() -> None:
    # Collecting the libraries' objects on the way out would take half a second.
    atexit.register(gc.freeze)
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        command = import_module(f"{commands.__name__}.{module.name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=module.name)
        else:
            app.command(module.name)(command)
    try:
        app(prog_name="bioloop")
    except (InputError, Fault, OSError) as error:
        print(f"bioloop: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
