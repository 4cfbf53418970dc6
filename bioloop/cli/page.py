"""The live page's options, and the views that a command shows while it works."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from bioloop.cli.output import console
from bioloop.errors import InputError

if TYPE_CHECKING:
    from bioloop.games.pong.settings import PongSettings
    from bioloop.session.cultures import Confirm
    from bioloop.session.observer import Observer

OPENING = "Opening the array"
DashboardOption = Annotated[
    bool | None,
    Option("--dashboard/--no-dashboard", help="Serve the live page, or not.", show_default=False),
]
AddressOption = Annotated[
    str | None,
    Option(
        "--dashboard-address",
        metavar="HOST:PORT",
        help="For the live page; 127.0.0.1:8765 unless given, or any free port if that is busy.",
    ),
]


def page_address(dashboard: bool | None, address: str | None, usual: bool) -> str | None:
    """Where to serve the page, if at all. `usual` decides when neither option is given."""
    if address is not None and dashboard is False:
        raise InputError("--dashboard-address has no effect with --no-dashboard; leave one out")
    if address is None and (usual if dashboard is None else dashboard):
        return ""
    return address


def announce(url: str) -> None:
    console().print(f"Live page: {url}", soft_wrap=True)


@contextmanager
def watching(
    dashboard: bool | None, address: str | None, usual: bool, first_stage: str, yes: bool = False
) -> Iterator[tuple["Observer", "bool | Confirm"]]:
    """The terminal view, with the page if it is wanted; and how a live array is confirmed."""
    from bioloop.cli.viewer import TerminalView

    address = page_address(dashboard, address, usual)
    with ExitStack() as undo:
        view: Observer
        view = terminal = undo.enter_context(TerminalView())
        if address is not None:
            from bioloop.dashboard.page import Page

            view = page = undo.enter_context(Page(address, beside=terminal))
            announce(page.url)
        if console().is_terminal:
            terminal.preparing(first_stage, 0)
        yield view, yes or (sys.stdin.isatty() and terminal.ask)


def exhibited(
    players: Sequence[str], games: int, seed: int | None, settings: "PongSettings", address: str
) -> dict[str, Any]:
    """A match on the page, in real time. Returns its result."""
    from bioloop.agent.match import PongMatch
    from bioloop.dashboard.exhibit import STEP_TICKS, Exhibit
    from bioloop.dashboard.link import Link

    match = PongMatch(players[0], players[1], games, seed, settings, STEP_TICKS)
    with closing(Link(address)) as link:
        announce(link.url)
        return Exhibit(match, players, link).play()
