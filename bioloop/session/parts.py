"""Builds the game, networks and loop of one session. A run and its replay share this."""

from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from bioloop.calibration.pretrain import pretrain
from bioloop.calibration.twin import fit_twin
from bioloop.calibration.twin_data import probes_in
from bioloop.errors import InputError
from bioloop.feedback.outcome import Feedback
from bioloop.games.game import Game
from bioloop.games.match import Match
from bioloop.games.pong.env import pong_game
from bioloop.learning.checkpoint import Checkpoint
from bioloop.loop.health import Baseline, HealthMonitor
from bioloop.loop.pacer import Pacer
from bioloop.loop.tick import Coach, Loop
from bioloop.policy.features import window_ticks
from bioloop.policy.networks import Networks, Shape, seeded
from bioloop.policy.player import Player, Ranges
from bioloop.session.footing import Footing
from bioloop.session.observer import Observer
from bioloop.session.plan import Plan
from bioloop.session.settings import SessionSettings


class Seeds(NamedTuple):
    weights: int
    pretraining: int
    learner: int
    policy: int
    game: int
    feedback: int

    @classmethod
    def spawned(cls, seed: int, earlier_ticks: int) -> "Seeds":
        """`earlier_ticks` keeps a resumed session from meeting the balls that it trained on."""
        entropy = np.random.SeedSequence([seed, earlier_ticks])
        return cls(*entropy.generate_state(len(cls._fields)).tolist())


class Parts:
    def __init__(self, settings: SessionSettings, plan: Plan, seeds: Seeds) -> None:
        self.settings, self.plan, self.seeds = settings, plan, seeds
        self.game = _game(settings)
        wiring = plan.wiring
        sizes = len(wiring.encoding), len(wiring.readout), self.game.actions
        shape = Shape(self.game.scalars, *self.game.frame_shape, *sizes)
        self.networks = Networks(settings.ppo, shape, seeds.weights)
        self.ranges = Ranges.of(wiring, plan.min_frequency_hz, plan.max_frequency_hz)

    def first_checkpoint(
        self, footing: Footing, observer: Observer
    ) -> tuple[Checkpoint, dict[str, Any]]:
        """The weights to start from, and for the record, where they came from."""
        settings, wiring = self.settings, self.plan.wiring
        if earlier := footing.weights_from:
            origin = earlier.manifest["pretraining"] | {"from": str(earlier.directory.absolute())}
            return Checkpoint.load(earlier.directory, self.networks), origin
        if settings.pretrain.method == "off" or not settings.trainable or not footing.provenance:
            return Checkpoint(self.networks), {"method": "off"}
        step_us = self.plan.period_us * window_ticks(settings.ppo, self.plan.period_us)
        runs = [run for record in footing.probed if (run := probes_in(record, wiring, step_us))]
        given = sum((run.pulses.sum(0) for run in runs), np.zeros(len(wiring.encoding)))
        if unprobed := [site for site, n in zip(wiring.encoding, given, strict=True) if not n]:
            raise InputError(
                f"no calibration record has probed the encoding electrodes {unprobed}, so there is "
                "no twin to pretrain through; calibrate again, or set pretrain.method=off"
            )
        observer.preparing("Fitting the twin", 0)
        with seeded(self.seeds.pretraining):
            twin, score = fit_twin(runs, wiring, step_us)
        observer.preparing("Fitting the twin", 1)
        mean_counts = pretrain(
            self.networks,
            twin,
            self.ranges,
            self.game,
            settings.pretrain,
            self.seeds.pretraining,
            observer.preparing,
        )
        fitted_to = [str(record.directory) for record in footing.probed]
        origin = {"method": settings.pretrain.method, "twin": asdict(score), "fitted_to": fitted_to}
        return Checkpoint(self.networks, mean_counts=mean_counts), origin

    def take_seats(self, mean_counts: list[float] | None) -> None:
        """The slow part of starting, done before the array's clock matters."""
        plan, seeds = self.plan, self.seeds
        frozen = self.settings.frozen
        self.player = Player(self.networks, self.ranges, plan.period_us, seeds.policy, frozen)
        self.player.features.mean = None if mean_counts is None else np.array(mean_counts)
        self.match = Match(self.game.make_env(plan.period_us), seeds.game)

    def loop(self, pacer: Pacer, baseline: Baseline, coach: Coach | None, version: int) -> Loop:
        wiring, array = self.plan.wiring, pacer.array
        steps_us = array.info.capabilities.time_step_us, round(1e6 / array.limits.pulse_rate_hz)
        feedback = Feedback(self.settings.feedback, wiring, *steps_us, self.seeds.feedback)
        health = HealthMonitor(baseline, wiring.readout)
        return Loop(pacer, wiring, self.match, self.player, feedback, health, coach, version)


def _game(settings: SessionSettings) -> Game:
    ppo = settings.ppo
    return pong_game(settings.pong, ppo.encoder_cnn_downsample if ppo.encoder_use_cnn else 0)
