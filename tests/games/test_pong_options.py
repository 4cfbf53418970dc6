import json
import math

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test, parallel_seed_test

from bioloop.errors import InputError
from bioloop.games.pong import engine
from bioloop.games.pong.env import PongBatch, PongEnv, pong_game
from bioloop.games.pong.settings import PongSettings
from bioloop.games.pong.two_player import TwoPlayerPong
from bioloop.settings import parse

UP, DOWN, STAY = range(3)


def game(place=None, **settings):
    env = PongEnv(PongSettings(actions=3, **settings), step_us=10_000, render_mode="rgb_array")
    env.reset(seed=0, options={"place": place or {}})
    return env, env.engine.state[0]


def until_event(env, action=STAY):
    return next(events for _ in range(2000) if (events := env.step(action)[4]["events"]))[0]


def serves(**settings):
    games = PongBatch(2000, PongSettings(**settings))
    games.reset(seed=0)
    return games.engine.state.T


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"ball_px": 200}, "pong.ball_px"),
        ({"ball_px": 40, "height_px": 32}, "pong.ball_px"),
        ({"ball_speed": 0}, "pong.ball_speed"),
        ({"paddle_speed": 0}, "pong.paddle_speed"),
        ({"paddle_px": 193}, "pong.paddle_px"),
        ({"opponent_paddle_px": 193}, "pong.opponent_paddle_px"),
        ({"paddle_inset_px": 80}, "pong.paddle_inset_px"),
        ({"serve_angle_deg": 60, "serve_spread_deg": 30}, "pong.serve_spread_deg"),
        ({"opponent": "practice", "serve_x": 0}, "pong.serve_x"),
        ({"opponent": "wall", "opponent_start": 0}, "pong.opponent_start"),
        ({"ball_size": 3}, "pong.ball_size"),
    ],
)
def test_impossible_physics_is_refused_by_name_and_changes_nothing(settings, named):
    with pytest.raises(InputError, match=named):
        parse(PongSettings, settings, "pong")
    env, _ = game()
    before = env.scene(), env.table.settings
    with pytest.raises(InputError, match=named):
        env.change(speed_gain=1, **settings)
    assert (env.scene(), env.table.settings) == before


def test_physics_changes_in_the_middle_of_a_rally():
    env, state = game({"ball_x": 40, "ball_y": 48, "ball_vx": 1, "ball_vy": 0})
    env.change(ball_speed=3, ball_px=10, paddle_px=50, paddle_speed=2, width_px=320, height_px=96)
    env.step(DOWN)
    scene = json.loads(json.dumps(env.scene()))
    assert (scene["ball"], scene["right"]) == ([83, 24, 10, 10], [310, 50, 2, 50])
    assert env.render().shape == (96, 320, 3)
    assert until_event(env) == "hit" and state[engine.X] > 290


def test_a_frame_keeps_its_shape():
    for env in (PongEnv(downsample=4), PongEnv(pixels="whole")):
        with pytest.raises(InputError, match=r"pong\.height_px cannot change"):
            env.change(height_px=100)


@pytest.mark.parametrize(
    "place", [{"ball_y": 193}, {"left_score": 21}, {"ball_vx": 0}, {"right_y": math.nan}]
)
def test_an_impossible_start_is_refused_by_name(place):
    with pytest.raises(InputError, match=next(iter(place))):
        game(place)


def test_a_game_can_start_at_match_point():
    env, _ = game({"left_score": 20, "ball_x": 159.5, "ball_vx": 1, "ball_vy": 0})
    assert [env.step(STAY)[2] for _ in range(2)] == [False, True]
    assert env.scene()["score"] == [21, 0]


def test_a_wall_returns_every_ball():
    env, state = game({"ball_y": 20, "ball_vx": -1, "ball_vy": 0.1}, opponent="wall")
    assert env.scene()["left"] is None and (env.render()[:, :20, 0] == 0).all()
    for _ in range(100):
        assert env.step(STAY)[1] == 0
    assert (state[engine.VX], state[engine.VY]) == (1, 0.1)
    assert until_event(env) == "miss"


def test_a_missed_ball_can_play_on():
    place = {"ball_y": 20, "ball_vx": 4, "ball_vy": 0, "right_y": 150}
    env, state = game(place, after_miss="bounce")
    assert until_event(env) == "miss"
    assert state[[engine.X, engine.Y, engine.VX, engine.OURS]].tolist() == [159, 20, -1, 150]
    assert env.scene()["score"] == [1, 0]


def test_a_paddle_can_stay_put_between_points_and_games():
    env, state = game({"ball_y": 20, "ball_vx": 1, "ball_vy": 0}, reset_paddles=False)
    assert until_event(env, DOWN) == "miss"
    env.reset()
    assert state[engine.OURS] > 170
    env.reset(seed=0)
    assert state[engine.OURS] == 96


def test_a_serve_from_the_far_side_takes_any_angle_in_its_spread():
    s = serves(serve_x=0, serve_y=0.25, serve_toward="us", serve_spread_deg=45, paddle_start=1)
    assert [set(s[column]) for column in (engine.X, engine.Y, engine.OURS)] == [{0}, {48}, {192}]
    degrees = np.degrees(np.arctan2(s[engine.VY], s[engine.VX]))
    assert np.percentile(degrees, [0, 25, 100]) == pytest.approx([-45, -22.5, 45], abs=2)


def test_hit_practice_serves_from_anywhere_and_pays_for_a_return():
    s = serves(opponent="practice")
    for column, ends in ((engine.Y, (0, 192)), (engine.VX, (0.1, 0.6)), (engine.VY, (-1, 1))):
        assert (s[column].min(), s[column].max()) == pytest.approx(ends, abs=np.ptp(ends) / 100)
    env, _ = game({"ball_x": 140, "ball_y": 96, "ball_vx": 1, "ball_vy": 0}, opponent="practice")
    assert [until_event(env), until_event(env)] == ["hit", "point"]


def test_a_person_takes_the_left_paddle_and_hands_it_back():
    place = {"ball_x": 140, "ball_y": 180, "ball_vx": -0.1, "ball_vy": 0}
    env, state = game(place, opponent_paddle_speed=2)

    def left_y_after(ticks):
        for _ in range(ticks):
            env.step(STAY)
        return state[engine.THEIRS]

    env.table.steer(engine.LEFT, 0)
    assert left_y_after(10) == 76
    env.table.steer(engine.LEFT, None)
    assert left_y_after(10) == 76
    env.table.steer(engine.LEFT, 80.5)
    assert left_y_after(10) == 80.5
    env.table.hand_back(engine.LEFT)
    assert left_y_after(30) == 140.5
    with pytest.raises(InputError, match="no left paddle"):
        game(opponent="wall")[0].table.steer(engine.LEFT, 0)


def test_a_person_or_an_agent_needs_no_new_teacher():
    def identity(opponent):
        return pong_game(PongSettings(opponent=opponent), 0).identity

    assert identity("Person") == identity("agent") == "pong {}" != identity("wall")
    with pytest.raises(InputError, match=r"pong\.opponent is 'partail'; allowed: partial"):
        identity("partail")


def test_an_agent_plays_the_same_game_under_any_tick():
    ends = []
    for step_us in (200_000, 100_000, 8_000):
        env = PongEnv(PongSettings(opponent="agent"), step_us)
        env.reset(seed=1)
        ends.append([env.step(UP)[0] for _ in range(12_000_000 // step_us)][-1].tolist())
    assert ends[0] == ends[1] == ends[2]


def test_an_agent_leaves_a_scripted_game_in_its_batch_alone():
    mixed, plain = (
        PongBatch(2, PongSettings(opponent=name, opponent_ticks=25))
        for name in ("agent", "partial")
    )
    mixed.engine.drivers[0, engine.LEFT] = engine.PARTIAL
    mixed.reset(seed=0), plain.reset(seed=0)
    same = np.all([mixed.step([UP, UP])[0] == plain.step([UP, UP])[0] for _ in range(50)], (0, 2))
    assert same.tolist() == [True, False]


def test_gymnasiums_checker_passes_with_pixels_and_an_agent():
    settings = PongSettings(opponent="agent", reset_paddles=False)
    check_env(PongEnv(settings, pixels="whole"), skip_render_check=True)


@pytest.mark.parametrize("pixels", [None, "paper"])
def test_pettingzoos_checkers_pass(pixels):
    parallel_api_test(TwoPlayerPong(pixels=pixels), num_cycles=1500)
    parallel_seed_test(lambda: TwoPlayerPong(pixels=pixels), num_cycles=200)


def test_two_players_get_the_same_game_from_either_side():
    def play(side, other, ball_vx):
        env, seen = TwoPlayerPong(PongSettings(hit_reward=0.5, points_to_win=1)), []
        env.reset(seed=0, options={"place": {"ball_vx": ball_vx, "ball_vy": 0}})
        while env.agents:
            observations, rewards, _, _, infos = env.step({side: len(seen) % 2, other: UP})
            assert env.observation_space(side).contains(observations[side])
            seen.append([*observations[side], rewards[side], rewards[other]])
        assert (infos[side]["events"], infos[other]["events"]) == (["point"], ["miss"])
        # The last observation is of a new serve, which goes to either side by lot.
        return np.array(seen[:-1]), np.sum(seen, 0)[-2:].tolist()

    left, right = play("left", "right", -1), play("right", "left", 1)
    assert left[0] == pytest.approx(right[0], abs=1e-6)
    assert left[1] == right[1] == [1.5, -1]
