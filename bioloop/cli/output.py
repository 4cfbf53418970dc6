"""What all commands share: common options, and where results and messages go."""

import json
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rich.console import Console

JsonOption = Annotated[
    bool, typer.Option("--json", help="Print one JSON object; all else goes to standard error.")
]

FastOption = Annotated[bool, typer.Option("--fast", help="Virtual time, for simulations.")]
YesOption = Annotated[bool, typer.Option("--yes", help="Stimulate a live array unasked.")]


@cache
def console(*, stderr: bool = True) -> "Console":
    """Markup is off, so ids, notes and file names are shown as typed."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def ask(question: str) -> bool:
    """On standard error, so that `--json` keeps standard output to itself."""
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = ""
    try:
        answer = sys.stdin.readline()
    finally:
        if not answer.endswith("\n"):  # Ctrl-C and Ctrl-D leave the cursor on the question's line.
            print(file=sys.stderr)
    return answer.strip().lower() in ("y", "yes")


def leave_after(stop_reason: str, detail: str) -> None:
    """Exit as a shell expects: 128 plus the number for a signal, and 1 for any other early stop."""
    from bioloop.rig.stop import signal_for

    if stop_reason != "completed":
        console().print(f"bioloop: {detail}", soft_wrap=True)
        number = signal_for(stop_reason)
        raise typer.Exit(128 + number if number else 1)


def finish(result: Mapping[str, object], as_json: bool, show: Callable[["Console"], None]) -> None:
    """Show the result to a person, and with `--json` also print it for a program."""
    show(console(stderr=as_json))
    if as_json:
        print(json.dumps(result, allow_nan=False, default=str))
