"""The paper's input: the frame halved and binarised, less the frame before.

Under 1% of it is not zero, so it is kept as cells: for each pixel that is +1 or -1, that sign
times (1 + the pixel's index, row by row). Zeros pad each game's list.
"""

import math
from typing import Literal

import numpy as np
from numba import njit
from numpy.typing import NDArray

from bioloop.games.pong.drawing import frame_shape
from bioloop.games.pong.engine import (
    BALL,
    INSET,
    LEFT,
    OURS,
    PADDLE,
    PADDLE_WIDTH,
    RIGHT,
    THEIR_PADDLE,
    THEIRS,
    WALL,
    WIDTH,
    Engine,
    Floats,
    Ints,
    X,
    Y,
)

Cells = NDArray[np.int32]
Input = Literal["paper", "whole"]
"""`paper` loses what stands still, and a ball too small for the halving. `whole` keeps both."""

HALVED = 2
_SHAPES = 3
_WAS, _IS, _STILL = 1, 2, 4


class View:
    """What one side sees. The left side's is mirrored, so every player is on the right."""

    def __init__(self, engine: Engine, kind: Input, side: int = RIGHT) -> None:
        self._engine, self._whole, self._mirrored = engine, kind == "whole", side == LEFT
        self.shape = frame_shape(engine.rules, HALVED)
        self.boxes = np.zeros((len(engine.state), _SHAPES, 4), np.int64)
        """The last frame: each shape's top, bottom, left and right."""
        self._canvas = np.zeros(self.shape, np.uint8)
        self.most_cells = 0
        self.make_room()

    def make_room(self) -> None:
        """Call when a size has changed. It never shrinks, since the last frame has the old size."""
        sizes = self._engine.rules[[BALL, PADDLE_WIDTH, PADDLE, THEIR_PADDLE]]
        ball, width, ours, theirs = (int(size + 1) // HALVED for size in sizes)
        self.most_cells = max(self.most_cells, 2 * (ball * ball + width * (ours + theirs)))

    def forget(self) -> None:
        self.boxes[:] = 0

    def look(self) -> Cells:
        """Each game's change since the last look."""
        engine, cells = self._engine, np.zeros((len(self.boxes), self.most_cells), np.int32)
        game = engine.state, engine.rules, engine.drivers
        _look(*game, self._mirrored, self._whole, self.boxes, self._canvas, cells)
        return cells

    def image(self, cells: Cells) -> NDArray[np.int8]:
        """One game's cells as rows and columns of -1, 0 and 1."""
        image = np.zeros(self.shape, np.int8)
        _spread(cells, image)
        return image


@njit(cache=True)
def _spread(cells: Cells, image: NDArray[np.int8]) -> None:
    pixels = image.reshape(-1)
    for cell in cells:
        if cell:
            pixels[abs(cell) - 1] = np.sign(cell)


@njit(cache=True)
def _span(centre: float, size: float, cells: int, whole: bool) -> tuple[int, int]:
    """A shape is drawn a pixel larger than its size, and only all-white 2 x 2 blocks survive."""
    first_px = math.floor(centre - size / 2 + 0.5)
    start, stop = (first_px + 1) // HALVED, (first_px + int(size) + 1) // HALVED
    if whole:
        start = min(max(start, 0), cells - 1)
        return start, max(min(stop, cells), start + 1)
    return max(start, 0), min(stop, cells)


@njit(cache=True)
def _look(
    state: Floats,
    rules: Floats,
    drivers: Ints,
    mirrored: bool,
    whole: bool,
    boxes: Ints,
    canvas: NDArray[np.uint8],
    out: Cells,
) -> None:
    rows, columns = canvas.shape
    both = np.empty((2 * _SHAPES, 4), np.int64)
    for game in range(len(state)):
        for shape in range(_SHAPES):
            x, y, width, height = state[game, X], state[game, Y], rules[BALL], rules[BALL]
            if shape == 1:
                x, y = rules[WIDTH] - rules[INSET], state[game, OURS]
                width, height = rules[PADDLE_WIDTH], rules[PADDLE]
            elif shape == 2:
                x, y = rules[INSET], state[game, THEIRS]
                width, height = rules[PADDLE_WIDTH], rules[THEIR_PADDLE]
            top, bottom = _span(y, height, rows, whole)
            left, right = _span(rules[WIDTH] - x if mirrored else x, width, columns, whole)
            if shape == 2 and drivers[game, LEFT] >= WALL:
                bottom = top
            still = whole
            for edge, now in enumerate((top, bottom, left, right)):
                still &= boxes[game, shape, edge] == now
                both[_SHAPES + shape, edge] = boxes[game, shape, edge]
                both[shape, edge] = boxes[game, shape, edge] = now
            for box, mark in ((shape, _STILL if still else _IS), (_SHAPES + shape, _WAS)):
                for column in range(both[box, 2], both[box, 3]):
                    for row in range(both[box, 0], both[box, 1]):
                        canvas[row, column] |= mark
        count = 0
        for box in range(2 * _SHAPES):
            for column in range(both[box, 2], both[box, 3]):
                for row in range(both[box, 0], both[box, 1]):
                    marks, canvas[row, column] = canvas[row, column], 0
                    if marks and marks != _WAS | _IS:
                        cell = 1 + row * columns + column
                        out[game, count] = -cell if marks == _WAS else cell
                        count += 1
