"""A user's own game, encoder, decoder and feedback rule, given from Python."""

from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING

from bioloop.errors import InputError
from bioloop.session.settings import SessionSettings

if TYPE_CHECKING:
    from bioloop.feedback.rules import Rule
    from bioloop.games.gym_games import MakeEnv
    from bioloop.policy.fixed import Decode, Encode

# The setting that says "own" when the part is given.
_KEYS = {
    "game": "game",
    "encoder": "fixed.encoder",
    "decoder": "fixed.decoder",
    "feedback": "feedback.trigger",
}


@dataclass(frozen=True)
class OwnParts:
    """A record names these but holds no code, so a replay must be given them again."""

    game: "MakeEnv | None" = None
    encoder: "Encode | None" = None
    decoder: "Decode | None" = None
    feedback: "Rule | None" = None

    def __post_init__(self) -> None:
        for part in _KEYS:
            if not (getattr(self, part) is None or callable(getattr(self, part))):
                raise InputError(
                    f"{part}= takes a function or a class, not {getattr(self, part)!r}"
                )

    def names(self) -> dict[str, str]:
        given = {part: code for part in _KEYS if (code := getattr(self, part))}
        return {
            part: getattr(code, "__name__", type(code).__name__) for part, code in given.items()
        }

    def as_settings(self) -> dict[str, str]:
        return {_KEYS[part]: "own" for part in self.names()}

    def check(self, settings: SessionSettings) -> None:
        for part, key in _KEYS.items():
            value: object = reduce(getattr, key.split("."), settings)
            if value == "own" and part not in self.names():
                raise InputError(
                    f"{key} is own, which needs its code: pass {part}= to bioloop.run or "
                    "bioloop.replay in Python"
                )
            if value != "own" and part in self.names():
                raise InputError(f"{part}= has no effect while {key} is {value}")


NONE = OwnParts()
