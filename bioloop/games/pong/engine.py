"""Pong's physics, for any number of games at once. y grows downward; our paddle is on the right."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from bioloop.games.pong.settings import PongSettings

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Seeds = NDArray[np.uint64]

TICKS_PER_S = 100
LEFT, RIGHT = range(2)
UP, DOWN, STAY = range(3)
# What moves a paddle. With the last two, which only the left side can be, there is no paddle.
HELD, STEERED, PARTIAL, CONSISTENT, RANDOM, WALL, PRACTICE = range(7)
SCRIPTED = {
    "partial": PARTIAL,
    "consistent": CONSISTENT,
    "random": RANDOM,
    "wall": WALL,
    "practice": PRACTICE,
}

# Columns of a game's state.
X, Y, VX, VY, OURS, THEIRS, SPEED, FROM_X, FROM_Y, TICK, WON, LOST = range(12)
THEIR_TARGET, OUR_TARGET, STATE_SIZE = range(12, 15)
"""A `STEERED` paddle goes to its target and stops there. NaN keeps it still."""
# Columns of a step's outcome.
REWARD, HITS, MISSES, POINTS, THEIR_HITS, OVER = range(6)
# Entries of the rules, in the order of `rules_for`.
WIDTH, HEIGHT, BALL, PADDLE_WIDTH, INSET, PADDLE, THEIR_PADDLE = range(7)
SERVE_SPEED, GAIN, PADDLE_SPEED, THEIR_SPEED, HOLD_TICKS = range(7, 12)
GOAL, HIT_REWARD, SHAPING, PLAYS_ON = range(12, 16)
SERVE_X, SERVE_Y, TOWARD, AIMED, ANGLE, SPREAD, START, THEIR_START, RESETS = range(16, 25)

# By paddle segment: the steepest returns come from near the centre. A corner of the ball can
# reach segment ±4, which wraps round to the far side's 30°. Serves use the same seven angles.
_ANGLES = np.radians(np.array([0.0, 60, 45, 30, -30, -45, -60]))
_MOVES = np.array([-1.0, 1.0, 0.0])
_PRACTICE_X = 5


def rules_for(s: PongSettings) -> Floats:
    sizes = [s.width_px, s.height_px, s.ball_px, s.paddle_width_px, s.paddle_inset_px]
    sizes += [s.paddle_px, s.opponent_paddle_px or s.paddle_px]
    speeds = [s.ball_speed, s.speed_gain, s.paddle_speed]
    speeds += [s.opponent_paddle_speed or s.paddle_speed, s.opponent_ticks]
    scoring = [s.points_to_win, s.hit_reward, s.shaping_reward, s.after_miss == "bounce"]
    serve = [s.serve_x, s.serve_y, {"them": -1, "either": 0, "us": 1}[s.serve_toward]]
    serve += [s.serve_angle_deg is not None or s.serve_spread_deg > 0]
    serve += [math.radians(s.serve_angle_deg or 0), math.radians(s.serve_spread_deg)]
    paddles = [s.paddle_start, s.opponent_start, s.reset_paddles]
    return np.array([*sizes, *speeds, *scoring, *serve, *paddles], np.float64)


class Engine:
    """Every array may be edited between steps. A finished game stands still until restarted."""

    def __init__(self, settings: PongSettings, games: int) -> None:
        self.rules = rules_for(settings)
        self.state = np.zeros((games, STATE_SIZE))
        self.drivers = np.full((games, 2), HELD)
        """By game and side."""
        self.actions = np.full((games, 2), STAY)
        """By game and side: the caller's for a `HELD` paddle, and the engine's for the others."""
        self.outcome = np.zeros((games, OVER + 1))
        self.seeds = np.zeros(games, np.uint64)
        self.reset_paddles()

    def seed(self, rng: np.random.Generator) -> None:
        self.seeds[:] = rng.integers(0, 2**64, len(self.seeds), np.uint64)

    def reset_paddles(self) -> None:
        self.state[:, [OURS, THEIRS]] = self.rules[[START, THEIR_START]] * self.rules[HEIGHT]

    def restart(self, which: NDArray[np.intp]) -> None:
        _restart(self.state, self.seeds, self.rules, self.drivers, which)

    def advance(self, ticks: int) -> None:
        """Adds what happens to `outcome`."""
        arrays = self.state, self.seeds, self.rules, self.drivers, self.actions, self.outcome
        _advance(*arrays, ticks)


@njit(cache=True, inline="always")
def _draw_lot(seeds: Seeds, game: int, choices: int) -> int:
    """A 64-bit linear congruential step, so that a game's luck does not depend on its batch."""
    seeds[game] = seeds[game] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return int(seeds[game] >> np.uint64(33)) % choices


@njit(cache=True)
def _draw_between(seeds: Seeds, game: int, low: float, high: float) -> float:
    return float(low + (high - low) * _draw_lot(seeds, game, 2**31) / 2**31)


@njit(cache=True)
def _serve(s: Floats, seeds: Seeds, game: int, rules: Floats, opponent: int) -> None:
    speed = s[SPEED] = rules[SERVE_SPEED]
    if opponent == PRACTICE:
        s[X], s[Y] = _PRACTICE_X, _draw_between(seeds, game, 0.0, rules[HEIGHT])
        s[VX] = speed * _draw_between(seeds, game, 0.1, 0.6)
        s[VY] = speed * _draw_between(seeds, game, -1.0, 1.0)
    else:
        if rules[AIMED]:
            angle = rules[ANGLE] + _draw_between(seeds, game, -rules[SPREAD], rules[SPREAD])
        else:
            angle = _ANGLES[_draw_lot(seeds, game, 7)]
        toward = rules[TOWARD] if rules[TOWARD] else _MOVES[_draw_lot(seeds, game, 2)]
        s[X], s[Y] = rules[SERVE_X] * rules[WIDTH], rules[SERVE_Y] * rules[HEIGHT]
        s[VX], s[VY] = toward * speed * math.cos(angle), speed * math.sin(angle)
    s[FROM_X], s[FROM_Y] = s[X], s[Y]
    if rules[RESETS]:
        s[OURS], s[THEIRS] = rules[START] * rules[HEIGHT], rules[THEIR_START] * rules[HEIGHT]


@njit(cache=True)
def _restart(
    state: Floats, seeds: Seeds, rules: Floats, drivers: Ints, which: NDArray[np.intp]
) -> None:
    for game in which:
        s = state[game]
        s[TICK] = s[WON] = s[LOST] = 0
        _serve(s, seeds, game, rules, drivers[game, LEFT])


@njit(cache=True)
def _bounce(s: Floats, rules: Floats, depth: float, toward: float) -> bool:
    """Return the ball if it touches this paddle, or went right through it in its last move."""
    x, y, width = s[X], s[Y], rules[PADDLE_WIDTH]
    paddle_y, height = (s[OURS], rules[PADDLE]) if toward > 0 else (s[THEIRS], rules[THEIR_PADDLE])
    if not (depth < width or 0 < depth - rules[BALL] < width):
        moved = toward * (x - s[FROM_X])
        if depth > moved:
            return False
        back = depth / moved
        x, y = x - back * (x - s[FROM_X]), y - back * (y - s[FROM_Y])
    if abs(y - paddle_y) >= height / 2 + rules[BALL] / 2:
        return False
    segment = max(-4, min(4, int(np.rint(6 * (y - paddle_y) / height))))
    s[X], s[Y] = x, y
    s[VX] = -toward * s[SPEED] * math.cos(_ANGLES[segment])
    s[VY] = s[SPEED] * math.sin(_ANGLES[segment])
    s[SPEED] += rules[GAIN]
    return True


@njit(cache=True)
def arrival_y(s: Floats, rules: Floats) -> float:
    """Where the ball will reach our paddle; the middle while it is going away."""
    height = rules[HEIGHT]
    if s[VX] <= 0:
        return float(height / 2)
    face_x = rules[WIDTH] - rules[INSET] - rules[PADDLE_WIDTH] / 2
    distance = max(0.0, face_x - rules[BALL] / 2 - s[X])
    return float(height - abs((s[Y] + s[VY] * distance / s[VX]) % (2 * height) - height))


@njit(cache=True)
def _cross_goal(
    s: Floats, seeds: Seeds, game: int, rules: Floats, opponent: int, out: Floats
) -> None:
    won = s[X] < 0
    if won and opponent == WALL:
        s[X], s[VX] = 0, abs(s[VX])
        return
    s[WON if won else LOST] += 1
    out[POINTS if won else MISSES] += 1
    out[REWARD] += 1 if won else -1
    if rules[PLAYS_ON]:
        s[X], s[SPEED] = 0 if won else rules[WIDTH], rules[SERVE_SPEED]
        slowing = s[SPEED] / math.hypot(s[VX], s[VY])
        s[VX], s[VY] = (slowing if won else -slowing) * abs(s[VX]), slowing * s[VY]
    else:
        _serve(s, seeds, game, rules, opponent)


@njit(cache=True)
def _decide(s: Floats, seeds: Seeds, game: int, driver: int, side: int) -> int:
    paddle_y, approaching = (s[THEIRS], s[VX] < 0) if side == LEFT else (s[OURS], s[VX] > 0)
    if (driver == CONSISTENT or (driver == PARTIAL and approaching)) and s[Y] != paddle_y:
        return DOWN if s[Y] > paddle_y else UP
    return int(_draw_lot(seeds, game, 2))


@njit(cache=True)
def _advance(
    state: Floats,
    seeds: Seeds,
    rules: Floats,
    drivers: Ints,
    actions: Ints,
    outcome: Floats,
    ticks: int,
) -> None:
    width, height = rules[WIDTH], rules[HEIGHT]
    for game in range(len(state)):
        s, out, opponent = state[game], outcome[game], drivers[game, LEFT]
        if max(s[WON], s[LOST]) >= rules[GOAL]:
            out[OVER] = 1
            continue
        for _ in range(ticks):
            if s[TICK] == 0:
                for side in range(2):
                    if STEERED < drivers[game, side] < WALL:
                        actions[game, side] = _decide(s, seeds, game, drivers[game, side], side)
            s[TICK] = s[TICK] + 1 if s[TICK] < rules[HOLD_TICKS] - 1 else 0
            before = s[OURS]
            for side, paddle, speed in ((LEFT, THEIRS, THEIR_SPEED), (RIGHT, OURS, PADDLE_SPEED)):
                move = _MOVES[actions[game, side]] * rules[speed]
                if drivers[game, side] == STEERED:
                    gap = s[THEIR_TARGET + side] - s[paddle]
                    move = 0 if math.isnan(gap) else min(max(gap, -rules[speed]), rules[speed])
                s[paddle] = min(max(s[paddle] + move, 0), height)
            if rules[SHAPING]:
                target = arrival_y(s, rules)
                out[REWARD] += rules[SHAPING] * (abs(before - target) - abs(s[OURS] - target)) / 10
            toward, paddle_x = (-1.0, rules[INSET]) if s[VX] < 0 else (1.0, width - rules[INSET])
            # How far the ball's leading edge is past the face of the paddle ahead.
            depth = toward * (s[X] - paddle_x) + rules[BALL] / 2 + rules[PADDLE_WIDTH] / 2
            if depth > 0 and (toward > 0 or opponent < WALL) and _bounce(s, rules, depth, toward):
                out[HITS if toward > 0 else THEIR_HITS] += 1
                if toward > 0:
                    out[REWARD] += rules[HIT_REWARD]
            if s[X] < 0 or s[X] > width:
                _cross_goal(s, seeds, game, rules, opponent, out)
                if max(s[WON], s[LOST]) >= rules[GOAL]:
                    out[OVER] = 1
                    break
            s[FROM_X], s[FROM_Y] = s[X], s[Y]
            s[X] += s[VX]
            s[Y] += s[VY]
            if s[Y] < 0 or s[Y] > height:
                s[Y] = min(max(s[Y], 0), height)
                s[VY] = -s[VY]
