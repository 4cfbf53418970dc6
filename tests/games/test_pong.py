import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from bioloop.games.pong import engine
from bioloop.games.pong.env import PongBatch, PongEnv
from bioloop.games.pong.settings import PongSettings

STAY = 2


def table(x, y, vx, vy=0.0, paddle_y=96, **settings):
    env = PongEnv(PongSettings(actions=3, **settings), step_us=10_000)
    env.reset(seed=0)
    state = env.engine.state[0]
    state[[engine.X, engine.FROM_X]], state[[engine.Y, engine.FROM_Y]] = x, y
    state[[engine.VX, engine.VY, engine.OURS]] = vx, vy, paddle_y
    return env, state


def next_event(env):
    for _ in range(1000):
        if events := env.step(STAY)[4]["events"]:
            return events[0]
    return None


def play(choose, steps):
    games, tally = PongBatch(128), np.zeros(2)
    observations = games.reset(seed=0)[0]
    for _ in range(steps):
        observations, *_, info = games.step(choose(observations))
        tally += info["hit"].sum(), info["miss"].sum()
    return tally[0] / tally.sum()


def test_gymnasiums_checker_passes():
    check_env(gym.make("bioloop/Pong-v0", render_mode="rgb_array").unwrapped)


def test_chance_and_following_the_ball_score_as_published():
    rng = np.random.default_rng(0)
    assert play(lambda seen: rng.integers(0, 2, len(seen)), 1500) == pytest.approx(0.17, abs=0.015)
    assert play(lambda seen: seen[:, 1] > seen[:, 4], 1500) == pytest.approx(0.85, abs=0.02)


@pytest.mark.parametrize(
    ("offset_px", "degrees"), [(0, 0), (3, 60), (-3, -60), (7, 45), (10, 30), (12.5, -30)]
)
def test_the_bounce_depends_on_where_the_paddle_is_hit(offset_px, degrees):
    env, state = table(140, 96 + offset_px, 1)
    assert next_event(env) == "hit"
    assert math.degrees(math.atan2(state[engine.VY], -state[engine.VX])) == pytest.approx(degrees)
    assert math.hypot(state[engine.VX], state[engine.VY]) == pytest.approx(1)
    assert state[engine.SPEED] == pytest.approx(1.1)


@given(st.floats(0.5, 120), st.floats(20, 140), st.floats(-15, 15), st.sampled_from([2, 6]))
def test_no_ball_passes_through_a_paddle(speed, x, offset_px, ball_px):
    env, _ = table(x, 96 + offset_px, speed, ball_px=ball_px)
    assert next_event(env) == ("hit" if abs(96 + offset_px - 96) < 10 + ball_px / 2 else "miss")


def test_a_fast_slanting_ball_is_judged_where_it_crosses():
    assert next_event(table(126, 76, 40, 40)[0]) == "hit"
    assert next_event(table(142, 56, 40, 40)[0]) == "miss"


def test_a_wall_reverses_the_ball_and_a_point_starts_a_serve():
    env, state = table(100, 0.5, 1, -1, paddle_y=180)
    env.step(STAY)
    assert (state[engine.Y], state[engine.VY]) == (0, 1)
    assert next_event(env) == "miss"
    assert (state[engine.OURS], state[engine.FROM_X], state[engine.LOST]) == (96, 80, 1)


@pytest.mark.parametrize("step_us", [1_000, 10_000, 40_000])
def test_the_game_runs_at_one_speed_under_any_tick(step_us):
    ends = []
    for env, length_us in ((PongEnv(), 100_000), (PongEnv(step_us=step_us), step_us)):
        env.reset(seed=3)
        ends.append([env.step(1)[0] for _ in range(6_000_000 // length_us)][-1])
    assert np.array_equal(*ends)


def test_a_game_in_a_batch_equals_the_single_game_and_ends_at_21():
    env, batch = PongEnv(downsample=4), PongBatch(3, downsample=4)
    env.reset(seed=1), batch.reset(seed=1)
    while not (single := env.step(0))[2]:
        assert np.array_equal(single[0], batch.step([0, 1, 1])[0][0])
    assert env.engine.state[0, [engine.WON, engine.LOST]].max() == 21


def test_shaping_rewards_moving_toward_the_ball_s_arrival():
    rewards = [table(80, 20, 1, -1, shaping_reward=1)[0].step(action)[1] for action in (0, 1)]
    assert rewards == pytest.approx([0.1, -0.1])
