"""Calibration, the twin and pretraining, as a session uses them."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from sessions import BRIEF, quick_run
from support import bioloop_json

import bioloop
from bioloop.calibration import teacher
from bioloop.calibration.pretrain import Student, pretrain
from bioloop.calibration.pretrain_settings import PretrainSettings
from bioloop.calibration.twin import fit_twin
from bioloop.calibration.twin_data import Probes
from bioloop.games.game import Game
from bioloop.games.pong.env import pong_game
from bioloop.policy.networks import Networks, Shape, seeded
from bioloop.policy.player import Ranges
from bioloop.rig.wiring import Wiring
from bioloop.session.request import resolve

WIRING = Wiring((8, 9), (1, 2, 3), (5,), (1, 1), (2.5, 2.5), 2.5, 120, 25_000, 4_000, 25_000)
GAINS = np.array([[0.9, 0, 0.3], [0, 0.8, 0]])


def planted_probes(gains):
    rng = np.random.default_rng(0)
    pulses, amplitudes_ua = rng.integers(0, 5, (900, 2)), rng.choice([1, 2.5], (900, 2))
    counts = rng.poisson(0.2 + (pulses * (amplitudes_ua > 2)) @ gains)
    counts += rng.poisson(12, counts.shape) * (rng.random((900, 1)) < 0.05)
    return Probes(pulses * 1.0, amplitudes_ua, counts * 1.0, np.ones(900, bool))


def test_the_twin_recovers_planted_responses_through_bursts_and_invents_none():
    twin, score = fit_twin([planted_probes(GAINS)], WIRING, 100_000)
    drive = twin.drive(4 * torch.eye(2), torch.full((2, 2), 2.5), torch.full((2, 2, 2), 2.0))
    assert twin.expected(drive, 0 * drive).numpy() == pytest.approx(0.2 + 4 * GAINS, abs=0.6)
    assert twin.residuals.max() > 12
    assert score.held_out_r2_between_bursts > 0.3
    deaf = fit_twin([planted_probes(0 * GAINS)], WIRING, 100_000)[1]
    assert deaf.held_out_r2_between_bursts < 0.02


def test_another_game_can_be_learned_through_a_twin_from_reward():
    def batch(games, *_):
        return gym.make_vec("CartPole-v1", games)

    game, ranges = Game("cartpole", 4, (0, 0), 2, None, batch), Ranges.of(WIRING, 4, 40)
    config = bioloop.PPOConfig(encoder_use_cnn=False, hidden_size=32)
    networks = Networks(config, Shape(4, 0, 0, 2, 3, 2))
    twin = fit_twin([planted_probes(GAINS)], WIRING, 100_000)[0]

    def falls():
        games, student, fallen = batch(64), Student(networks, twin, ranges, 64), 0
        seen = games.reset(seed=0)[0]
        for _ in range(200):
            actions = student.act(torch.from_numpy(seen))[0].argmax(1).numpy()
            seen, _, fell, *_ = games.step(actions)
            fallen += fell.sum()
        return fallen

    with seeded(0):
        before = falls()
        settings = PretrainSettings(method="reward", steps=800, games=64)
        pretrain(networks, twin, ranges, game, settings, 0, lambda *_: None)
        assert falls() < before / 3


def test_the_shipped_teacher_hits_98_percent():
    settings = resolve("pong", {}).settings
    game = pong_game(settings.pong, 0)
    player = teacher.find_teacher(game, 100_000, settings.ppo.gamma, lambda _: pytest.fail("none"))
    games, tally = game.make_batch(64, 100_000, False), np.zeros(2)
    seen = games.reset(seed=7)[0]
    for _ in range(1000):
        seen, *_, info = games.step(player(torch.from_numpy(seen)).argmax(1).numpy())
        tally += info["hit"].sum(), info["miss"].sum()
    assert tally[0] / tally.sum() >= 0.98


def test_a_teacher_for_other_physics_is_trained_once(monkeypatch):
    monkeypatch.setattr(teacher, "ROLLOUTS", 2)
    game, calls = pong_game(resolve("pong", {"pong.ball_px": 8}).settings.pong, 0), []
    first, second = (teacher.find_teacher(game, 100_000, 0.5, calls.append) for _ in range(2))
    assert calls == [0.5, 1]
    assert torch.equal(first(torch.ones(1, 6)), second(torch.ones(1, 6)))


@pytest.mark.parametrize("tick_hz", [10, 100])
def test_a_new_dish_plays_well_at_once(tick_hz):
    summary, _ = quick_run(2, {"tick_hz": tick_hz}, base={})
    assert summary.hit_rate > 0.75
    assert summary.pretraining["method"] == "teacher"
    assert summary.pretraining["twin"]["held_out_r2_between_bursts"] > 0.1


def test_play_needs_the_cultures_spikes_in_their_order():
    assert quick_run(6, {"ppo.decoder_ablation_mode": "shuffled"}, base=BRIEF)[0].hit_rate < 0.4


def test_a_named_culture_is_checked_refitted_limited_and_can_lend_its_weights():
    first, played = quick_run(1, base=BRIEF, culture="Dish 7")
    second, record = quick_run(1, base={}, culture="dish 7")
    assert record.manifest["calibration"] == played.manifest["calibration"]
    assert record.manifest["drift_check"]["record"] in second.pretraining["fitted_to"]
    assert str(first.directory) in second.pretraining["fitted_to"]
    assert second.hit_rate > 0.6
    history = bioloop_json("cultures", "Dish 7")["history"]
    assert [entry["kind"] for entry in history].count("session") == 2
    with pytest.raises(bioloop.InputError, match="daily limit"):
        quick_run(89, base={}, culture="Dish 7", fast=False)

    control, lent = quick_run(3, base={}, array="sim:empty:1", control="Dish 7")
    assert (lent.manifest["control"], control.pretraining["from"]) == (
        "Dish 7",
        str(second.directory),
    )
    assert lent.manifest["wiring"] == record.manifest["wiring"]
    assert control.hit_rate < 0.4


def test_a_named_dish_that_does_not_respond_is_refused():
    with pytest.raises(bioloop.InputError, match="not usable"):
        quick_run(array="sim:unresponsive:1", culture="deaf")
