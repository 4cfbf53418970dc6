"""bioloop replay"""

import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bioloop.cli.output import JsonOption, console, finish, leave_after
from bioloop.cli.page import AddressOption, DashboardOption, announce, page_address
from bioloop.errors import InputError

if TYPE_CHECKING:
    from bioloop.session.observer import Observer


def command(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A session's record.")],
    dashboard: DashboardOption = None,
    address: AddressOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a session again from its spikes, and check every action and pulse.

    Nothing is stimulated. Exits with 1 if the replay and the record differ. On a terminal and
    without --json, it also serves the record on the live page until Ctrl-C.
    """
    from bioloop.cli.viewer import TerminalView
    from bioloop.record.session import load_session
    from bioloop.rig.stop import Stop

    record = load_session(directory)  # A wrong folder is named before torch is loaded.
    attended = sys.stdin.isatty() and sys.stdout.isatty() and not as_json
    address, review = page_address(dashboard, address, usual=attended), None
    with ExitStack() as undo:
        terminal = TerminalView()
        if address is not None:
            from bioloop.dashboard.review import Review

            review = undo.enter_context(Review(record, address, beside=terminal))
            announce(review.url)
        try:
            with terminal:
                verdict, result = _checked(directory, review or terminal)
        except Stop as stop:
            return leave_after(stop.reason, str(stop))
        except InputError as error:
            # A calibration, or a session with its user's own code, can still be looked at.
            if not review:
                raise
            verdict, result = f"Not run again: {error}.", {"matches": None}
        finish(result, as_json, lambda shown: shown.print(verdict, soft_wrap=True))
        if review:
            sys.stdout.flush()
            console().print("The page stays up until Ctrl-C.")
            with suppress(KeyboardInterrupt):
                review.show_until_closed(verdict)
    raise typer.Exit({True: 0, False: 1, None: 2}[result["matches"]])


def _checked(directory: Path, observer: "Observer") -> tuple[str, dict[str, Any]]:
    observer.preparing("Loading the networks", 0)
    from bioloop.session.replay import replay

    found = replay(directory, observer)
    verdict = f"The replay matches the record: {found.ticks:,} ticks and {found.pulses:,} pulses."
    if not found.matches:
        verdict = f"The replay differs from the record at {found.difference}."
    return verdict, asdict(found) | {"matches": found.matches}
