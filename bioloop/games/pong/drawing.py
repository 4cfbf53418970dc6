"""The engine's games as numbers, grey frames, colour frames and plain data."""

import math
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from bioloop.games.pong.engine import (
    BALL,
    HEIGHT,
    INSET,
    LEFT,
    LOST,
    OURS,
    PADDLE,
    PADDLE_WIDTH,
    THEIR_PADDLE,
    THEIRS,
    VX,
    VY,
    WALL,
    WIDTH,
    WON,
    Engine,
    Floats,
    Ints,
    X,
    Y,
)  # fmt: skip

OBSERVED = 6
_FIELD_RGB = np.array([0, 60, 140])
_TEXT_DOWNSAMPLE = 8
_BLOCKS = np.array(list(" ▀▄█"))


def frame_shape(rules: Floats, downsample: int) -> tuple[int, int]:
    if not downsample:
        return 0, 0
    return math.ceil(rules[HEIGHT] / downsample), math.ceil(rules[WIDTH] / downsample)


def observe(engine: Engine, downsample: int, games: int | None = None) -> NDArray[np.float32]:
    """Ball x, y, vx, vy, our y and their y; then the pixels, unless `downsample` is 0."""
    rows, columns = frame_shape(engine.rules, downsample)
    observations = np.zeros((games or len(engine.state), OBSERVED + rows * columns), np.float32)
    _observe(engine.state, engine.rules, engine.drivers, downsample, columns, observations)
    return observations


def render(engine: Engine, mode: str | None) -> Any:
    """The first game, as `rgb_array` or `ansi`."""
    if mode == "ansi":
        lit = _frame(engine, _TEXT_DOWNSAMPLE) > 0.1
        lit = np.pad(lit, ((0, len(lit) % 2), (0, 0)))
        return "\n".join("".join(row) for row in _BLOCKS[lit[::2] + 2 * lit[1::2]].repeat(2, 1))
    if mode == "rgb_array":
        return (_FIELD_RGB + _frame(engine, 1)[..., None] * (255 - _FIELD_RGB)).astype(np.uint8)
    return None


def scene(engine: Engine) -> dict[str, Any]:
    """The first game, fit for JSON. Shapes are centre x, centre y, width and height, in pixels."""
    s, rules = engine.state[0].tolist(), engine.rules.tolist()
    left = [rules[INSET], s[THEIRS], rules[PADDLE_WIDTH], rules[THEIR_PADDLE]]
    return {
        "field": [rules[WIDTH], rules[HEIGHT]],
        "ball": [s[X], s[Y], rules[BALL], rules[BALL]],
        "left": left if engine.drivers[0, LEFT] < WALL else None,
        "right": [rules[WIDTH] - rules[INSET], s[OURS], rules[PADDLE_WIDTH], rules[PADDLE]],
        "score": [int(s[LOST]), int(s[WON])],
    }


def _frame(engine: Engine, downsample: int) -> NDArray[np.float32]:
    pixels = observe(engine, downsample, games=1)[0, OBSERVED:]
    return pixels.reshape(frame_shape(engine.rules, downsample))


@njit(cache=True)
def _paint(
    pixels: NDArray[np.float32], columns: int, x: float, y: float, width: float, height: float
) -> None:
    """Each pixel takes the share of it that the shape covers, so small shapes never blink."""
    left, right, top, bottom = x - width / 2, x + width / 2, y - height / 2, y + height / 2
    for row in range(max(0, int(top)), min(len(pixels) // columns, math.ceil(bottom))):
        for column in range(max(0, int(left)), min(columns, math.ceil(right))):
            across = min(right, column + 1) - max(left, column)
            down = min(bottom, row + 1) - max(top, row)
            pixels[row * columns + column] = max(pixels[row * columns + column], across * down)


@njit(cache=True)
def _observe(
    state: Floats,
    rules: Floats,
    drivers: Ints,
    downsample: int,
    columns: int,
    out: NDArray[np.float32],
) -> None:
    for game in range(len(out)):
        s, seen = state[game], out[game]
        seen[X] = 2 * s[X] / rules[WIDTH] - 1
        seen[VX], seen[VY] = s[VX], s[VY]
        for column in (Y, OURS, THEIRS):
            seen[column] = 2 * s[column] / rules[HEIGHT] - 1
        if downsample:
            scale, pixels = 1 / downsample, seen[OBSERVED:]
            ball, width = rules[BALL] * scale, rules[PADDLE_WIDTH] * scale
            _paint(pixels, columns, s[X] * scale, s[Y] * scale, ball, ball)
            x, height = (rules[WIDTH] - rules[INSET]) * scale, rules[PADDLE] * scale
            _paint(pixels, columns, x, s[OURS] * scale, width, height)
            if drivers[game, LEFT] < WALL:
                x, height = rules[INSET] * scale, rules[THEIR_PADDLE] * scale
                _paint(pixels, columns, x, s[THEIRS] * scale, width, height)
