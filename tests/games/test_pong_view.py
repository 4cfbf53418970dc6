import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bioloop.games.pong import engine
from bioloop.games.pong.env import PongBatch, PongEnv
from bioloop.games.pong.settings import PongSettings

STAY = 2
BALL_COLUMNS, OUR_COLUMN = slice(10, 70), 75


def binarised(scene):
    """The paper's way: draw each shape a pixel too large, halve the frame, keep pure white."""
    margin, lit = 100, np.zeros((96, 80), np.int8)
    for x, y, across, down in filter(None, (scene["ball"], scene["left"], scene["right"])):
        frame = np.zeros((192 + 2 * margin, 160 + 2 * margin), bool)
        left, top = (margin + math.floor(edge + 0.5) for edge in (x - across / 2, y - down / 2))
        frame[top : top + int(down) + 1, left : left + int(across) + 1] = True
        frame = frame[margin:-margin, margin:-margin]
        lit |= frame[::2, ::2] & frame[1::2, ::2] & frame[::2, 1::2] & frame[1::2, 1::2]
    return lit


def inputs(pixels, place, steps, step_us=100_000, **settings):
    env = PongEnv(PongSettings(actions=3, **settings), step_us, pixels=pixels)
    env.reset(seed=0, options={"place": place})
    return np.array([env.step(STAY)[0] for _ in range(steps)])


def ball_seen(images):
    return (images[..., BALL_COLUMNS] > 0).any((1, 2))


@given(st.integers(0, 999), st.sampled_from([1, 2, 6, 9]), st.sampled_from(["partial", "wall"]))
def test_the_input_is_the_difference_of_halved_binarised_frames(seed, ball_px, opponent):
    env = PongEnv(PongSettings(ball_px=ball_px, opponent=opponent), pixels="paper")
    image, before = env.reset(seed=seed)[0], 0
    assert image.shape == (96, 80)
    for action in np.random.default_rng(seed).integers(0, 2, 25):
        now = binarised(env.scene())
        assert np.array_equal(image, now - before)
        image, before = env.step(action)[0], now


def test_a_slow_ball_is_lost_by_the_papers_input_and_kept_by_ours():
    place = {"ball_vx": 0.5, "ball_vy": 0}
    assert ball_seen(inputs("paper", place, 40, step_us=10_000)).mean() == 0.25
    assert ball_seen(inputs("whole", place, 40, step_us=10_000)).all()
    assert ball_seen(inputs("paper", place, 10)).all(), "frame skip is the paper's own cure"


def test_a_still_paddle_is_lost_by_the_papers_input_and_kept_by_ours():
    place = {"ball_vx": -1, "right_y": 60}
    assert not inputs("paper", place, 5)[..., OUR_COLUMN].any()
    for image in inputs("whole", place, 5):
        assert image[:, OUR_COLUMN].tolist() == [0] * 25 + [1] * 10 + [0] * 61


@pytest.mark.parametrize(
    ("ball_px", "place"),
    [(1, {"ball_vx": 0.5, "ball_vy": 0.3}), (2, {"ball_y": 192, "ball_vx": 0.5, "ball_vy": 0})],
)
def test_a_ball_that_blinks_in_the_papers_input_never_does_in_ours(ball_px, place):
    assert not ball_seen(inputs("paper", place, 10, ball_px=ball_px)).all()
    assert ball_seen(inputs("whole", place, 10, ball_px=ball_px)).all()


def test_our_input_is_the_papers_while_everything_moves():
    envs = [PongEnv(pixels=kind) for kind in ("paper", "whole")]
    assert np.array_equal(*(env.reset(seed=0)[0] for env in envs))
    for action in (0, 1, 1, 0, 1):
        assert np.array_equal(*(env.step(action)[0] for env in envs))


def test_sparse_batches_match_one_game_as_sizes_change():
    env, games = PongEnv(pixels="whole"), PongBatch(3, pixels="whole")
    env.reset(seed=1), games.reset(seed=1)
    for ball_px in (6, 60, 1, 1):
        for one in (env, games):
            one.change(ball_px=ball_px, paddle_px=3 * ball_px)
        cells, image = games.step([0, 1, 1])[0], env.step(0)[0].ravel()
        assert games.observation_space.contains(cells)
        lit = np.flatnonzero(image)
        assert sorted(cells[0][cells[0] != 0]) == sorted(image[lit] * (lit + 1))


def test_the_left_side_sees_itself_on_the_right():
    env = PongEnv()
    env.reset(seed=0, options={"place": {"ball_x": 30, "left_y": 20, "right_y": 170}})
    left = env.table.view("whole", engine.LEFT)
    mirrored = {"ball_x": 130, "left_y": 170, "right_y": 20}
    expected = PongEnv(pixels="whole").reset(seed=0, options={"place": mirrored})[0]
    assert np.array_equal(left.image(left.look()[0]), expected)
