"""All that a browser may ask for. There is no request that raises a limit."""

import json
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from bioloop.games.guest import PHYSICS
from bioloop.settings import Settings

MAX_NOTE_CHARACTERS = 2000
# NWB cannot hold a NUL, and a terminal obeys control characters.
_PLAIN_AND_NOT_BLANK = r"^[\P{Cc}\t]*[^\s\p{Cc}][\P{Cc}\t]*$"
Share = Annotated[float, Field(ge=0, le=1)]


class Plain(Settings):
    kind: Literal["stop", "pause", "resume"]
    detail: Literal[""] = ""


class Note(Settings):
    kind: Literal["note"]
    detail: str = Field(max_length=MAX_NOTE_CHARACTERS, pattern=_PLAIN_AND_NOT_BLANK)


class Strength(Settings):
    kind: Literal["strength"]
    detail: float = Field(ge=0.1, le=1)


class Paddle(Settings):
    kind: Literal["paddle"]
    detail: Share | Literal["stay", "released"]


class Physics(Settings):
    kind: Literal["physics"]
    detail: dict[Literal[PHYSICS], float]  # type: ignore[valid-type]


class Seek(Settings):
    kind: Literal["seek"]
    detail: float = Field(ge=0)


class Viewing(Settings):
    """`drawn` answers each message. `network` says whether that view is open."""

    kind: Literal["drawn", "network"]
    detail: bool = True


Command = Plain | Note | Strength | Paddle | Physics
Request = Command | Seek | Viewing
_REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="kind")])


def read_request(text: str | bytes) -> Request:
    """Raises `ValueError`."""
    return _REQUEST.validate_json(text, strict=True)


def as_order(command: Command) -> tuple[str, str]:
    detail = command.detail
    return command.kind, detail if isinstance(detail, str) else json.dumps(detail)
