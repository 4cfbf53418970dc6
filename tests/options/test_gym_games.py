from importlib.util import find_spec

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from support import require

import bioloop
from bioloop.games.gym_games import Adapted
from bioloop.games.match import Match
from bioloop.session.game_choice import checked_game
from bioloop.session.request import resolve


class Echo(gym.Env):
    action_space = spaces.MultiDiscrete([2, 3], start=[0, -1])
    observation_space = spaces.Dict(
        {"room": spaces.Discrete(3), "screen": spaces.Box(0, 255, (4, 6, 3), np.uint8)}
    )

    def step(self, action):
        screen = np.zeros((4, 6, 3), np.uint8)
        screen[3, 2] = 255
        return {"room": 1, "screen": screen}, 0, False, False, {"action": action.tolist()}


def test_mixed_observations_and_joint_actions_are_laid_flat():
    env = Adapted(Echo(), 2, "echo")
    assert (env.scalars, env.frame_shape, env.actions) == (3, (2, 3), 6)
    assert env.step(0)[0].tolist() == [0, 1, 0, 0, 0, 0, 0, 0.25, 0]
    assert [env.step(action)[4]["action"] for action in (0, 2, 4)] == [[0, -1], [0, 1], [1, 0]]


def test_a_reward_of_nan_is_a_fault():
    env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: np.nan)
    with pytest.raises(bioloop.Fault, match="NaN"):
        Match(env, 0).step(0)


def test_an_atari_frame_is_downsampled():
    require(find_spec("ale_py"), "needs the atari extra")
    game = checked_game(resolve("gym", {"gym.id": "ALE/Pong-v5", "ppo.encoder_cnn_downsample": 5}))
    assert (game.scalars, game.frame_shape, game.actions) == (0, (42, 32), 6)
    frame = game.make_env(0).reset(seed=0)[0]
    assert frame.shape == (42 * 32,) and 0 <= frame.min() < frame.max() <= 1


def test_an_afterimage_shows_where_the_ball_was():
    frames = []
    for strength in (0, 0.5):
        game = checked_game(resolve("pong-pixels", {"ppo.encoder_cnn_afterimage": strength}))
        env, batch = game.make_env(100_000), game.make_batch(1, 100_000, True)
        frames.append(np.array([env.reset(seed=3)[0], env.step(0)[0]]))
        np.testing.assert_array_equal(
            frames[-1], [batch.reset(seed=3)[0][0], batch.step([0])[0][0]]
        )
    plain, faded = frames
    np.testing.assert_array_equal(faded[1, 6:], plain[1, 6:] - 0.5 * plain[0, 6:])
    np.testing.assert_array_equal(faded[:, :6], plain[:, :6])


REFUSED = [
    ("gym", {"gym.id": "Pendulum-v1"}, "action space Box.*allowed: Discrete"),
    ("gym", {"gym.id": "CartPol-v1"}, "cannot make gym.id CartPol-v1.*CartPole"),
    ("gym", {"gym.options": {"wheels": 3}}, "wheels"),
    ("gym", {"ppo.encoder_cnn_channels": 8}, "no effect in a game that shows no image"),
    ("gym", {"ppo.encoder_use_scalars": False}, "would see nothing"),
    ("gym", {"fixed.encoder": "place"}, "up to the game's 4 scalars"),
    ("gym", {"pong.ball_px": 3}, "no effect while game is gym"),
    ("gym", {"feedback.trigger": "event"}, "without feedback.events"),
    ("gym", {"feedback.trigger": "hit_miss"}, "no hits or misses"),
    ("gym", {"game": "own"}, "pass game= to bioloop.run"),
    ("pong", {"feedback.trigger": "event", "feedback.events.goal.pulses": 3}, "hit, miss, point"),
    ("pong", {"feedback.positive.pulses": 3}, "no effect while feedback.trigger is hit_miss"),
    ("pong", {"feedback.episode_positive.pulses": 3}, "no effect while feedback.episodes"),
    ("pong", {"feedback.surprise_scaling": False}, "no effect"),
    ("pong", {"fixed.rate_range": [0, 1]}, "no effect while fixed.encoder is off"),
    ("pong", {"fixed.encoder": "rate", "pretrain.steps": 64}, "not pretrained"),
    ("pong", {"fixed.decoder": "regions", "ppo.decoder_use_mlp": True}, "no effect"),
    ("pong", {"fixed.decoder": "regions", "fixed.tie_action": 2}, "allowed: 0 to 1"),
    ("pong", {"fixed.decoder": "regions", "fixed.regions": [[1], [2]]}, "readout_electrodes"),
    ("pong", {"ppo.encoder_same_frame_repeats": 2}, "no effect"),
    ("pong", {"start_from": "nowhere"}, "not a bioloop session"),
]
BY_REWARD = {"feedback.trigger": "reward"}
REFUSED += [
    ("pong", BY_REWARD | {"limits.pulse_rate_hz": 50}, "negative.frequency_hz is 60"),
    ("pong", BY_REWARD | {"feedback.positive.amplitude_ua": 2.8}, "allowed: up to 2.5"),
    ("pong", BY_REWARD | {"feedback.positive.pulses": 300}, "allowed: up to 200"),
    ("pong", BY_REWARD | {"feedback.positive.electrodes": [9]}, "feedback_electrodes"),
    (
        "pong",
        BY_REWARD | {"stimulation.feedback_amplitude_ua": 3, "limits.dose_per_minute_nc": 750},
        "feedback_amplitude_ua is 3.*2200 pulses a minute",
    ),
]


@pytest.mark.parametrize(("preset", "settings", "message"), REFUSED, ids=str)
def test_what_cannot_work_is_named_before_any_pulse(preset, settings, message, private_home):
    with pytest.raises(bioloop.InputError, match=message):
        bioloop.run(preset, settings=settings, frozen=True)
    assert not (private_home / "sessions").exists()
