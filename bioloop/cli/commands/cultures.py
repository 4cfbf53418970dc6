"""bioloop cultures"""

from typing import TYPE_CHECKING, Annotated

import typer

from bioloop.cli.output import JsonOption, console, finish
from bioloop.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console


def command(
    culture: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Show this one, with its history.")
    ] = None,
    note: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Add a dated note to its history.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the cultures, or show one's calibration, dose and history."""
    if culture is not None:
        _show_one(culture, note, as_json)
    elif note is None:
        _list_all(as_json)
    else:
        raise InputError("--note needs a culture: bioloop cultures ID --note TEXT")


def _list_all(as_json: bool) -> None:
    from bioloop.calibration.display import show_cultures
    from bioloop.calibration.profile import Profile

    summaries, failures = [], []
    with console().status("Reading the cultures"):
        for folder in Profile.folders():
            try:
                summaries.append(Profile.in_folder(folder).summary())
            except InputError as error:
                failures.append(str(error))
    result = {"cultures": summaries, "failures": failures}
    finish(result, as_json, lambda out: show_cultures(summaries, out))
    if failures:
        raise InputError("\n".join(["not listed:", *failures]))


def _show_one(culture: str, note: str | None, as_json: bool) -> None:
    from bioloop.calibration.display import show_calibration, show_cultures, show_history
    from bioloop.calibration.profile import Profile
    from bioloop.record.dose import DAY_S, DoseLedger

    profile = Profile.load(culture)
    if note is not None:
        profile.add_note(note)
    summary, history = profile.summary(), profile.history()
    # A record that was killed never reached the history, but the ledger was written ahead.
    ledger = DoseLedger(profile.culture_id)
    unfinished = [
        {"record": dose.record, "minutes": round((dose.end_s - dose.start_s) / 60, 2)}
        for dose in sorted(ledger.doses.values(), key=lambda dose: dose.start_s)
        if not dose.settled and dose.end_s > ledger.now_s() - DAY_S
    ]

    def show(out: "Console") -> None:
        show_cultures([summary], out)
        out.print()
        if profile.calibration:
            show_calibration(profile.calibration, out)
        show_history(summary, history, out)
        for each in unfinished:
            given = f"up to {each['minutes']:.1f} minutes in {each['record']}"
            out.print(f"Unfinished (cut off, or still running): {given}", soft_wrap=True)

    entries = [entry.model_dump() | {"record": entry.record} for entry in history]
    finish(summary | {"history": entries, "unfinished": unfinished}, as_json, show)
