"""Pong's physics, for any number of games at once. y grows downward; our paddle is on the right."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from bioloop.games.pong.settings import PongSettings

Floats = NDArray[np.float64]

WIDTH, HEIGHT = 160, 192
PADDLE_WIDTH, THEIR_X, OUR_X = 2, 10, 150
TICKS_PER_S = 100
OPPONENT_TICKS = 10
"""The opponent holds each decision this long, so it overshoots."""

# Columns of a game's state.
X, Y, VX, VY, OURS, THEIRS, SPEED, FROM_X, FROM_Y, THEIR_MOVE, TICK, WON, LOST = range(13)
STATE_SIZE, OBSERVED = 13, 6
# Columns of a step's outcome.
REWARD, HITS, MISSES, POINTS, OVER = range(5)
# Entries of the rules.
BALL, PADDLE, SERVE_SPEED, GAIN, PADDLE_SPEED, TRACKS, GOAL, HIT_REWARD, SHAPING = range(9)

# By paddle segment: the steepest returns come from near the centre. A corner of the ball can
# reach segment ±4, which wraps round to the far side's 30°. Serves use the same seven angles.
_ANGLES = np.radians(np.array([0.0, 60, 45, 30, -30, -45, -60]))
_MOVES = np.array([-1.0, 1.0, 0.0])


class Engine:
    """`state` may be edited between steps."""

    def __init__(self, settings: PongSettings, games: int) -> None:
        s = settings
        tracks = s.opponent == "consistent"
        sizes = [s.ball_px, s.paddle_px, s.ball_speed, s.speed_gain, s.paddle_speed]
        self.rules = np.array([*sizes, tracks, s.points_to_win, s.hit_reward, s.shaping_reward])
        self.state = np.zeros((games, STATE_SIZE))
        self.outcome = np.zeros((games, 5))
        self._seeds = np.zeros(games, np.uint64)

    def seed(self, rng: np.random.Generator) -> None:
        self._seeds[:] = rng.integers(0, 2**64, len(self._seeds), np.uint64)

    def restart(self, which: NDArray[np.intp]) -> None:
        _restart(self.state, self._seeds, self.rules, which)

    def advance(self, actions: NDArray[np.int64], ticks: int) -> None:
        """Hold each game's action (0 up, 1 down, 2 stay) for `ticks`, and fill `outcome`."""
        _advance(self.state, self._seeds, self.rules, actions, ticks, self.outcome)

    def observe(self, downsample: int) -> NDArray[np.float32]:
        """Ball x, y, vx, vy, our y and their y; then the pixels, unless `downsample` is 0."""
        rows, columns = frame_shape(downsample) if downsample else (0, 0)
        observations = np.zeros((len(self.state), OBSERVED + rows * columns), np.float32)
        _observe(self.state, self.rules, downsample, columns, observations)
        return observations


def frame_shape(downsample: int) -> tuple[int, int]:
    return -(-HEIGHT // downsample), -(-WIDTH // downsample)


@njit(cache=True)
def _draw_lot(seeds: NDArray[np.uint64], game: int, choices: int) -> int:
    """A 64-bit linear congruential step, so that a game's luck does not depend on its batch."""
    seeds[game] = seeds[game] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return int(seeds[game] >> np.uint64(33)) % choices


@njit(cache=True)
def _serve(s: Floats, seeds: NDArray[np.uint64], game: int, rules: Floats) -> None:
    angle = _ANGLES[_draw_lot(seeds, game, 7)]
    s[X] = s[FROM_X] = WIDTH / 2
    s[Y] = s[FROM_Y] = s[OURS] = s[THEIRS] = HEIGHT / 2
    s[SPEED] = rules[SERVE_SPEED]
    s[VX] = _MOVES[_draw_lot(seeds, game, 2)] * s[SPEED] * math.cos(angle)
    s[VY] = s[SPEED] * math.sin(angle)


@njit(cache=True)
def _restart(
    state: Floats, seeds: NDArray[np.uint64], rules: Floats, which: NDArray[np.intp]
) -> None:
    for game in which:
        state[game] = 0
        _serve(state[game], seeds, game, rules)


@njit(cache=True)
def _bounce(s: Floats, rules: Floats, paddle_x: float, paddle_y: float, toward: float) -> bool:
    """Return the ball if it touches this paddle, or went right through it in its last move."""
    half, x, y = rules[BALL] / 2, s[X], s[Y]
    # How far the ball's leading edge is past the paddle's face.
    depth = toward * (x - paddle_x) + half + PADDLE_WIDTH / 2
    if depth <= 0:
        return False
    if not (depth < PADDLE_WIDTH or 0 < depth - rules[BALL] < PADDLE_WIDTH):
        moved = toward * (x - s[FROM_X])
        if depth > moved:
            return False
        back = depth / moved
        x, y = x - back * (x - s[FROM_X]), y - back * (y - s[FROM_Y])
    if abs(y - paddle_y) >= rules[PADDLE] / 2 + half:
        return False
    segment = max(-4, min(4, int(np.rint(6 * (y - paddle_y) / rules[PADDLE]))))
    s[X], s[Y] = x, y
    s[VX] = -toward * s[SPEED] * math.cos(_ANGLES[segment])
    s[VY] = s[SPEED] * math.sin(_ANGLES[segment])
    s[SPEED] += rules[GAIN]
    return True


@njit(cache=True)
def arrival_y(s: Floats, rules: Floats) -> float:
    """Where the ball will reach our paddle; the middle while it is going away."""
    if s[VX] <= 0:
        return HEIGHT / 2
    distance = max(0.0, OUR_X - PADDLE_WIDTH / 2 - rules[BALL] / 2 - s[X])
    return float(HEIGHT - abs((s[Y] + s[VY] * distance / s[VX]) % (2 * HEIGHT) - HEIGHT))


@njit(cache=True)
def _advance(
    state: Floats,
    seeds: NDArray[np.uint64],
    rules: Floats,
    actions: NDArray[np.int64],
    ticks: int,
    outcome: Floats,
) -> None:
    for game in range(len(state)):
        s, out = state[game], outcome[game]
        out[:] = 0
        for _ in range(ticks):
            if s[TICK] == 0:
                follows = (s[VX] < 0 or rules[TRACKS] > 0) and s[Y] != s[THEIRS]
                s[THEIR_MOVE] = _MOVES[
                    int(s[Y] > s[THEIRS]) if follows else _draw_lot(seeds, game, 2)
                ]
            s[TICK] = s[TICK] + 1 if s[TICK] < OPPONENT_TICKS - 1 else 0
            before = s[OURS]
            s[OURS] = min(max(before + _MOVES[actions[game]] * rules[PADDLE_SPEED], 0), HEIGHT)
            s[THEIRS] = min(max(s[THEIRS] + s[THEIR_MOVE] * rules[PADDLE_SPEED], 0), HEIGHT)
            if rules[SHAPING]:
                target = arrival_y(s, rules)
                out[REWARD] += rules[SHAPING] * (abs(before - target) - abs(s[OURS] - target)) / 10
            if s[VX] < 0:
                _bounce(s, rules, THEIR_X, s[THEIRS], -1.0)
            elif _bounce(s, rules, OUR_X, s[OURS], 1.0):
                out[HITS] += 1
                out[REWARD] += rules[HIT_REWARD]
            if s[X] < 0 or s[X] > WIDTH:
                won = s[X] < 0
                s[WON if won else LOST] += 1
                out[POINTS if won else MISSES] += 1
                out[REWARD] += 1 if won else -1
                _serve(s, seeds, game, rules)
                if max(s[WON], s[LOST]) >= rules[GOAL]:
                    out[OVER] = 1
                    break
            s[FROM_X], s[FROM_Y] = s[X], s[Y]
            s[X] += s[VX]
            s[Y] += s[VY]
            if s[Y] < 0 or s[Y] > HEIGHT:
                s[Y] = min(max(s[Y], 0), HEIGHT)
                s[VY] = -s[VY]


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
    state: Floats, rules: Floats, downsample: int, columns: int, out: NDArray[np.float32]
) -> None:
    for game in range(len(state)):
        s, seen = state[game], out[game]
        seen[X] = 2 * s[X] / WIDTH - 1
        seen[VX], seen[VY] = s[VX], s[VY]
        for column in (Y, OURS, THEIRS):
            seen[column] = 2 * s[column] / HEIGHT - 1
        if downsample:
            scale, pixels = 1 / downsample, seen[OBSERVED:]
            ball, width, height = rules[BALL] * scale, PADDLE_WIDTH * scale, rules[PADDLE] * scale
            _paint(pixels, columns, s[X] * scale, s[Y] * scale, ball, ball)
            _paint(pixels, columns, OUR_X * scale, s[OURS] * scale, width, height)
            _paint(pixels, columns, THEIR_X * scale, s[THEIRS] * scale, width, height)
