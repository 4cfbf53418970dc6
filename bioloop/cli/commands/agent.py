"""bioloop agent train, and bioloop agent play"""

import os
import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from bioloop.cli.output import JsonOption, console, finish, leave_after
from bioloop.cli.page import AddressOption, DashboardOption, exhibited, page_address
from bioloop.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

    from bioloop.agent.match import PongMatch
    from bioloop.games.pong.settings import PongSettings

command = typer.Typer(
    help="Train Pong's pixel agent, or play a match. No culture is involved.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

SeedOption = Annotated[
    int | None, Option(metavar="N", min=0, max=2**53, help="Drawn afresh if not given.")
]
_PLAYERS = "partial, consistent, random, person, agent (the shipped one) or an agent's folder"
_CULTURES = ("culture", "sim", "cl1", "tcp", "serial")
_USUAL_GAMES, _GAMES_AT_ONCE, _PROGRESS_S = 100, 256, 2


@command.callback()
def _one_thread() -> None:
    # The matrices are small: more threads only spin, and change the order of sums.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@command.command()
def train(
    minutes: Annotated[
        float | None, Option(metavar="M", help="Stop after this long; 3 if there is no limit.")
    ] = None,
    steps: Annotated[
        int | None, Option(metavar="N", help="Stop after this many, which is repeatable.")
    ] = None,
    seed: SeedOption = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="A new folder for the agent.")] = None,
    recipe: Annotated[
        str | None, Option(metavar="best|paper", help="Ours, the default, or the paper's.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Such as hidden=[200,100] or pong.ball_px=2."),
    ] = None,
    resume: Annotated[
        Path | None, Option(metavar="DIR", help="Train that agent for M minutes or N steps more.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train an agent from pixels by REINFORCE. Ctrl-C saves it. See docs/pong.md."""
    from bioloop.overrides import apply

    def show_progress(now: dict[str, Any]) -> None:
        console().print(f"{now['done']:4.0%}  {_training_text(now)}", soft_wrap=True)

    settings = apply({}, assignments or []) | ({"recipe": recipe.lower()} if recipe else {})
    limits: dict[str, Any] = {"minutes": minutes, "steps": steps}
    with console().status("Training", refresh_per_second=4):
        from bioloop.agent import train as training

        result = training.train(
            out, seed=seed, settings=settings, resume=resume, progress=show_progress, **limits
        )
    folder = shlex.quote(result["directory"])
    lines = [
        f"Seed {result['seed']}, after {result['wall_s']:.0f} s: {_training_text(result)}",
        f"Its curve: {result['directory']}/curve.png",
        f"To score it: bioloop agent play partial {folder}",
    ]
    finish(result, as_json, lambda shown: shown.print("\n".join(lines), soft_wrap=True))
    leave_after(result["stop_reason"], f"saved; to go on: bioloop agent train --resume {folder}")


@command.command()
def play(
    left: Annotated[str, Argument(metavar="LEFT", help=f"{_PLAYERS}; or wall or practice.")],
    right: Annotated[str, Argument(metavar="RIGHT", help=f"{_PLAYERS}.")],
    games: Annotated[
        int | None, Option(metavar="N", help="To 21 points. 100 if not given, or 1 on the page.")
    ] = None,
    seed: SeedOption = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Such as pong.ball_px=2.")
    ] = None,
    gif: Annotated[
        Path | None, Option(metavar="FILE", help="A new GIF of the first game's first 40 s.")
    ] = None,
    dashboard: DashboardOption = None,
    address: AddressOption = None,
    as_json: JsonOption = False,
) -> None:
    """Play games between any two players, and give the scores with 95% intervals.

    With a person, or --dashboard, they are played in real time on a live page. A culture plays
    in a session instead: bioloop run pong --set pong.opponent=PLAYER
    """
    import secrets
    from functools import partial

    from bioloop.agent.gif import FRAME_TICKS, film
    from bioloop.agent.match import PongMatch, match_settings
    from bioloop.games.pong.table import find_player
    from bioloop.overrides import apply
    from bioloop.storage import write_atomically

    _refuse_a_culture(left, right)
    settings = match_settings(apply({}, assignments or []))
    players = find_player(left, "LEFT"), find_player(right, "RIGHT")
    address = page_address(dashboard, address, usual="person" in players)
    if address is None and "person" in players:
        raise InputError("a person plays on the live page; leave out --no-dashboard")
    if address is not None and gif:
        raise InputError("--gif cannot film a match on the live page; leave one out")
    if games is None:
        games = _USUAL_GAMES if address is None else 1
    if gif and (gif.exists() or not os.access(gif.parent, os.W_OK) or not gif.parent.is_dir()):
        raise InputError(f"--gif {gif} must be a new file in a folder that you may write in")
    seed = secrets.randbelow(2**32) if seed is None else seed
    make_match = partial(PongMatch, *players, games, seed, settings, at_once=_GAMES_AT_ONCE)
    with console().status("Setting up the match"):
        match = make_match()
    _mention_other_physics(match, (left, right), settings)
    if address is None:
        scores = _play_out(match)
    else:
        scores = exhibited([left, right], games, seed, settings, address)
    if gif:
        with console().status("Drawing the GIF"):
            write_atomically(gif, film(make_match(step_ticks=FRAME_TICKS)))
    result = {"players": [left, right], "seed": seed, **scores, "gif": gif}
    finish(result, as_json, lambda shown: _show_match(result, shown))


def _refuse_a_culture(left: str, right: str) -> None:
    """A culture is only ever stimulated by a session, which has the checks and the record."""
    from bioloop.games.pong.settings import NAMED, player_name
    from bioloop.storage import MAX_ID_LENGTH, culture_folder

    for name, other in ((right, left), (left, right)):
        if player_name(name) in (*NAMED, "agent") or os.path.isdir(name):
            continue
        could_be_id = 0 < len(name.strip()) <= MAX_ID_LENGTH and name.isprintable()
        if name.lower().partition(":")[0] in _CULTURES or (
            could_be_id and culture_folder(name).exists()
        ):
            opponent = shlex.quote(f"pong.opponent={other}")
            raise InputError(
                "a culture plays in a session, on the right paddle: "
                f"bioloop run pong --array SPEC --culture ID --set {opponent}"
            )


def _mention_other_physics(
    match: "PongMatch", names: tuple[str, str], settings: "PongSettings"
) -> None:
    from bioloop.agent.match import NOT_PHYSICS

    here = settings.model_dump(exclude=set(NOT_PHYSICS))
    for side, seat in match.table.seats.items():
        there = seat.agent.origin.get("recipe", {}).get("pong", {})
        if other := [f"pong.{k}={there[k]}" for k in here if there.get(k, here[k]) != here[k]]:
            text = f"Note: {names[side]} was trained with {', '.join(other)}, unlike this match."
            console().print(text, soft_wrap=True)


def _play_out(match: "PongMatch") -> dict[str, Any]:
    shown_s = time.monotonic()
    with console().status("Playing", refresh_per_second=4):
        while not match.done:
            match.step()
            if time.monotonic() - shown_s > _PROGRESS_S:
                shown_s = time.monotonic()
                console().print(f"{len(match.scores):,} of {match.games:,} games")
    return match.result()


def _training_text(now: dict[str, Any]) -> str:
    scores = [
        f"{lately['mean_points']:.1f} against {name}"
        for name, lately in now["lately"].items()
        if lately["games"]
    ]
    pace = f"{now['steps']:,} steps ({now['steps_per_s']:,.0f} a second)"
    return pace + (f"; points a game: {', '.join(scores)}" if scores else "")


def _show_match(result: dict[str, Any], shown: "Console") -> None:
    from rich.table import Table

    def text(value: float | None, interval: list[float] | None, style: str) -> str:
        if value is None:
            return "-"
        ends = " to ".join(format(end, style) for end in interval or ())
        return format(value, style) + (f" ({ends})" if ends else "")

    table = Table("Side", "Player", "Wins", "Share won", "Points a game", "Balls hit", box=None)
    table.columns[1].overflow = "fold"
    for side, name in enumerate(result["players"]):
        wins = result["wins"][side]
        share = wins / result["games"] if result["games"] else None
        table.add_row(
            ("left", "right")[side],
            name,
            str(wins),
            text(share, result["win_share_interval"][side], ".0%"),
            text(result["mean_points"][side], result["mean_points_interval"][side], ".1f"),
            text(result["hit_rate"][side], None, ".0%"),
        )
    shown.print(table)
    shown.print(f"Games: {result['games']:,}. Seed: {result['seed']}. Intervals are 95%.")
    if result["stalled"]:
        shown.print(f"Given up after ten minutes of play without a point: {result['stalled']}")
