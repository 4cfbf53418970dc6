"""Users' games and rules that do what the built-in ones never would."""

import os
import signal
import time

import gymnasium as gym
import numpy as np
import pytest
from sessions import BRIEF, UNTRAINED, quick_run

import bioloop


def game_with(events, on_step=lambda steps: None):
    class Game(gym.Env):
        observation_space, action_space = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(2)
        steps = 0

        def reset(self, *, seed=None, options=None):
            return np.zeros(2, np.float32), {}

        def step(self, action):
            self.steps += 1
            on_step(self.steps)
            return np.zeros(2, np.float32), 1.0, False, False, {"events": events}

    return Game


def play(game, settings=None, minutes=0.1, **options):
    return quick_run(minutes, settings, UNTRAINED, session="gym", game=game, **options)


def test_a_hit_on_every_step_stays_within_the_dose_that_was_planned():
    summary, _ = play(game_with(["hit"]), {"feedback.trigger": "hit_miss"}, minutes=1)
    assert (summary.stop_reason, summary.refused_ticks) == ("completed", 0)
    assert 60 < summary.hits <= 90


@pytest.mark.parametrize("events", ["hit", [3]])
def test_events_that_are_not_a_list_of_text_stop_the_session_with_its_record_whole(events):
    summary, record = play(game_with(events))
    assert (summary.stop_reason, "a list of text" in summary.stop_detail) == ("fault", True)
    assert record.pulses.num_rows == summary.pulses > 0


def test_an_event_is_answered_however_its_name_is_spelled():
    settings = {"feedback.trigger": "event", "feedback.events.level-up.pulses": 2}
    assert play(game_with(["Level-Up"]), settings)[1].events_of("feedback").num_rows > 5


def test_a_rule_may_return_one_burst_and_an_encoder_may_switch_a_site_off():
    own = {"feedback": lambda _: bioloop.Burst(pulses=2), "encoder": lambda *_: (0, 0)}
    summary, record = quick_run(0.1, base=BRIEF, session="gym", game=game_with([]), **own)
    assert summary.completed
    assert set(record.pulses["purpose"].to_pylist()) == {"feedback"}


def test_a_second_signal_ends_a_game_that_hangs(tmp_path):
    def hang(steps):
        for _ in range(20 * (steps == 5)):
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.6)

    with pytest.raises(KeyboardInterrupt):
        play(game_with([], hang), out=tmp_path / "s")
    assert bioloop.load_session(tmp_path / "s").stop_reason == "interrupted"
    assert bioloop.load_session(tmp_path / "s").ticks.num_rows == 4
