"""Makes the session's game, and refuses what does not fit it, all before the first pulse."""

from pathlib import Path
from typing import Any

from bioloop.errors import InputError
from bioloop.games.afterimage import with_afterimage
from bioloop.games.doom.env import doom_game
from bioloop.games.game import Game
from bioloop.games.gym_games import gym_game
from bioloop.games.pong.env import pong_game
from bioloop.session.idle import CNN_SETTINGS
from bioloop.session.own import OwnParts
from bioloop.session.request import Request
from bioloop.session.settings import SessionSettings

_MIN_FRAME_SIDE = 4


def make_game(settings: SessionSettings, own: OwnParts, record: Path | None = None) -> Game:
    """`record` is a session that has its own copy of Pong's opponent."""
    ppo = settings.ppo
    downsample = ppo.encoder_cnn_downsample if ppo.encoder_use_cnn else 0
    if settings.game == "pong":
        game = pong_game(settings.pong, downsample, record)
    elif settings.game == "doom":
        game = doom_game(settings.doom, downsample)
    else:
        game = gym_game(settings.gym, downsample, own.game)
    if any(game.frame_shape) and ppo.encoder_cnn_afterimage:
        return with_afterimage(game, ppo.encoder_cnn_afterimage)
    return game


def sizes_of(game: Game) -> dict[str, Any]:
    return {"scalars": game.scalars, "frame": list(game.frame_shape), "actions": game.actions}


def checked_game(request: Request) -> Game:
    settings, earlier = request.settings, request.resumed
    goes_on = earlier and earlier.manifest["settings"]["pong"]["opponent"] == settings.pong.opponent
    game = make_game(settings, request.own, earlier.directory if earlier and goes_on else None)
    _check_observations(request, game)
    _check_fixed_parts(settings, game)
    if game.events is not None:
        if "hit" not in game.events and settings.feedback.answers("hit_miss"):
            raise InputError("feedback.trigger is hit_miss, and this game has no hits or misses")
        known = (*game.events, "episode_end")
        for name in settings.feedback.events if settings.feedback.answers("event") else ():
            if name not in known:
                raise InputError(f"feedback.events names {name}; this game's: {', '.join(known)}")
    for earlier in filter(None, (request.resumed, request.starts_from)):
        for name, size in earlier.manifest["game_sizes"].items():
            if size != sizes_of(game)[name]:
                raise InputError(
                    f"the checkpoint in {earlier.directory} does not fit this game: {name} is "
                    f"{size} there and {sizes_of(game)[name]} here"
                )
    return game


def _check_observations(request: Request, game: Game) -> None:
    settings, ppo = request.settings, request.settings.ppo
    if not any(game.frame_shape):
        request.refuse("in a game that shows no image", *CNN_SETTINGS)
        if not (game.scalars and ppo.encoder_use_scalars):
            raise InputError(
                "the encoder would see nothing: the game's image needs ppo.encoder_use_cnn, and "
                "its numbers need ppo.encoder_use_scalars"
            )
    elif min(game.frame_shape) < _MIN_FRAME_SIDE:
        raise InputError(
            f"ppo.encoder_cnn_downsample of {ppo.encoder_cnn_downsample} leaves a frame of "
            f"{game.frame_shape}; allowed: sides from {_MIN_FRAME_SIDE}"
        )
    if not game.scalars and settings.pretrain.method == "teacher":
        request.refuse("without a teacher, which cannot read an image", "pretrain")


def _check_fixed_parts(settings: SessionSettings, game: Game) -> None:
    fixed = settings.fixed
    for code, weights in (("place", fixed.place_weights), ("rate", fixed.rate_weights)):
        if code in fixed.encoder and len(weights) > game.scalars:
            raise InputError(
                f"fixed.{code}_weights has {len(weights)} numbers; allowed: up to the game's "
                f"{game.scalars} scalars"
            )
    for action in (*fixed.region_actions, fixed.tie_action or 0):
        if not 0 <= action < game.actions:
            raise InputError(
                f"fixed.region_actions or fixed.tie_action holds {action}; allowed: 0 to "
                f"{game.actions - 1}"
            )
