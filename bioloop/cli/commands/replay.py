"""bioloop replay"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from bioloop.cli.output import JsonOption, finish, leave_after


def command(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A session's record.")],
    as_json: JsonOption = False,
) -> None:
    """Run a session again from its spikes, and check every action and pulse.

    Nothing is stimulated. Exits with 1 if the replay and the record differ.
    """
    from bioloop.cli.viewer import TerminalView
    from bioloop.loop.stop import Stop
    from bioloop.record.session import load_session

    load_session(directory)  # A wrong folder is named before torch is loaded.
    from bioloop.session.replay import replay

    try:
        with TerminalView() as view:
            found = replay(directory, view)
    except Stop as stop:
        return leave_after(stop.reason, str(stop))
    verdict = f"The replay matches the record: {found.ticks:,} ticks and {found.pulses:,} pulses."
    if not found.matches:
        verdict = f"The replay differs from the record at {found.difference}."
    result = asdict(found) | {"matches": found.matches}
    finish(result, as_json, lambda console: console.print(verdict, soft_wrap=True))
    raise typer.Exit(0 if found.matches else 1)
