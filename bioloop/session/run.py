"""`bioloop.run`: one session, from its settings to its summary."""

import os
import secrets
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bioloop.errors import InputError
from bioloop.games.game import Game
from bioloop.learning.learner import Learner
from bioloop.loop.console import ATTENDING
from bioloop.overrides import merge
from bioloop.policy.config import PPOConfig
from bioloop.record.manifest import check_unused
from bioloop.record.session import load_session
from bioloop.rig.stop import raise_signal_for, stopping_before
from bioloop.session.cultures import Confirm, take_up
from bioloop.session.footing import Footing, find_footing
from bioloop.session.game_choice import checked_game
from bioloop.session.observer import Observer
from bioloop.session.own import NONE, OwnParts
from bioloop.session.request import Request, resolve
from bioloop.session.settings import SessionSettings
from bioloop.session.summary import Summary

if TYPE_CHECKING:
    from bioloop.feedback.rules import Rule
    from bioloop.games.gym_games import MakeEnv
    from bioloop.policy.fixed import Decode, Encode

PathLike = str | os.PathLike[str]


def run(
    session: PathLike = "pong",
    *,
    array: str | None = None,
    culture: str | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    fast: bool = False,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    ppo: PPOConfig | None = None,
    resume: PathLike | None = None,
    frozen: bool = False,
    control: str | None = None,
    yes: bool | Confirm = False,
    observer: Observer | None = None,
    game: "MakeEnv | None" = None,
    encoder: "Encode | None" = None,
    decoder: "Decode | None" = None,
    feedback: "Rule | None" = None,
) -> Summary:
    """Play a preset or a session file. The options are those of `bioloop run`.

    `settings` takes dotted keys or nested tables, and `ppo` replaces the whole `[ppo]` table.
    `game`, `encoder`, `decoder` and `feedback` take your own code; see docs/extending.md.
    Bad input raises `InputError` before the first pulse. A session that ends early returns its
    summary, with the cause in `stop_reason`. A signal is raised again once the record is closed,
    so that Ctrl-C also ends the calling script.
    """
    named = {"array": array, "culture": culture, "minutes": minutes, "seed": seed}
    overrides = merge({"ppo": ppo.model_dump()} if ppo else {}, settings or {})
    own = OwnParts(game, encoder, decoder, feedback)
    request = make_request(session, overrides, resume, frozen, own, control=control, **named)
    with stopping_before("play"):
        summary = run_request(
            request, fast, Path(out) if out else None, yes, observer or Observer()
        )
    raise_signal_for(summary.stop_reason)
    return summary


def make_request(
    session: PathLike,
    overrides: Mapping[str, Any],
    resume: PathLike | None,
    frozen: bool,
    own: OwnParts = NONE,
    **named: object,
) -> Request:
    """The options that have a name of their own win over `overrides`."""
    given = {key: value for key, value in named.items() if value is not None}
    overrides = merge(overrides, given | ({"frozen": True} if frozen else {}))
    return resolve(session, overrides, load_session(resume) if resume else None, own)


def run_request(
    request: Request, fast: bool, out: Path | None, yes: bool | Confirm, observer: Observer
) -> Summary:
    """Raises `Stop` if calibration or the drift check is cut short."""
    settings = request.settings
    if out:
        check_unused(out)
    require_playable(settings, attended=bool(ATTENDING.get()) and not fast)
    seed = secrets.randbelow(2**32) if settings.seed is None else settings.seed
    with ExitStack() as undo:
        learner = Learner(lockstep=fast) if settings.learns else None
        if learner:
            undo.callback(learner.close)
        game = checked_game(request)
        dish = undo.enter_context(
            take_up(
                settings.array,
                settings.culture,
                fast=fast,
                options=settings.driver,
                limits=settings.limits,
                yes=yes,
            )
        )
        footing = find_footing(dish, request, seed, observer, partial(vet_weights, request, game))
        observer.preparing("Loading the networks", 0)
        # Only now torch, so that a refusal comes quickly.
        from bioloop.session.play import play

        return play(dish, request, game, footing, seed, learner, out, observer)


def require_playable(settings: SessionSettings, attended: bool) -> None:
    """`attended` means in real time, with the live page."""
    if settings.pong.opponent == "person" and not attended:
        raise InputError("pong.opponent is person, which needs the live page and real time")
    if settings.learns and settings.ppo.device == "cuda":
        _require_gpu()


def vet_weights(request: Request, game: Game, footing: Footing) -> None:
    """Raises `InputError` if the weights that the session would start from do not fit it."""
    if footing.weights_from or request.starts_from:
        from bioloop.session.parts import Parts, Seeds

        parts = Parts(request.settings, request.own, game, footing.plan, Seeds.spawned(0, 0))
        parts.load_earlier_weights(footing, request.starts_from)


def _require_gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        raise InputError("ppo.device is cuda, and torch finds no GPU; allowed here: auto, cpu")
