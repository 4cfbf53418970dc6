"""Builds the game, networks and loop of one session. A run and its replay share this."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bioloop.calibration.pretrain import pretrain
from bioloop.calibration.twin import fit_twin
from bioloop.calibration.twin_data import probes_in
from bioloop.errors import InputError
from bioloop.feedback.outcome import Feedback
from bioloop.feedback.replayed import ReplayedFeedback, Script
from bioloop.feedback.rules import Expectation, Rules
from bioloop.games.game import Game
from bioloop.games.guest import PHYSICS, hastens
from bioloop.games.match import Match
from bioloop.games.pong.env import PongEnv
from bioloop.games.pong.settings import PongSettings
from bioloop.learning.checkpoint import Checkpoint, load_for_other_electrodes
from bioloop.loop.pacer import Pacer
from bioloop.loop.tick import Coach, Loop
from bioloop.policy.features import window_ticks
from bioloop.policy.fixed import Layout, Regions, RulePlayer, coded
from bioloop.policy.networks import Networks, Shape, seeded
from bioloop.policy.player import Player, Ranges
from bioloop.record.session import Session, load_session
from bioloop.rig.geometry import Geometry
from bioloop.rig.health import Baseline, HealthMonitor
from bioloop.session.footing import Footing
from bioloop.session.observer import Observer
from bioloop.session.own import OwnParts
from bioloop.session.plan import Plan
from bioloop.session.replayed import load_script, save_script, script_of
from bioloop.session.request import require_same_architecture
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


def _is_slow(pong: PongSettings) -> bool:
    """Whether balls come no more often than on the usual field at twice the usual speed."""
    # A ball that gains speed with every hit is held back only by being missed.
    physics = pong.model_dump(include=set(PHYSICS))
    if pong.speed_gain and hastens(PongSettings(ball_speed=2), physics):
        return False
    return min(1 - pong.serve_x, 0.5) * pong.width_px / pong.ball_speed >= 40


class Parts:
    def __init__(
        self, settings: SessionSettings, own: OwnParts, game: Game, plan: Plan, seeds: Seeds
    ) -> None:
        self.settings, self.plan, self.seeds = settings, plan, seeds
        self.game, self._own = game, own
        self._script: Script | None = None
        wiring = plan.wiring
        sizes = len(wiring.encoding), len(wiring.readout), self.game.actions
        shape = Shape(self.game.scalars, *self.game.frame_shape, *sizes)
        self.networks = Networks(settings.network_config, shape, seeds.weights)
        self.ranges = Ranges.of(wiring, plan.min_frequency_hz, plan.max_frequency_hz)

    def load_earlier_weights(self, footing: Footing, starts_from: Session | None) -> Checkpoint:
        """Raises `InputError` if there are some, and they do not fit."""
        if footing.weights_from:
            require_same_architecture(footing.weights_from, self.settings)
            return Checkpoint.load(footing.weights_from.directory, self.networks)
        if starts_from:
            load = load_for_other_electrodes if self._pretrains(footing) else Checkpoint.load
            load(starts_from.directory, self.networks)
        return Checkpoint(self.networks)

    def first_checkpoint(
        self, footing: Footing, starts_from: Session | None, observer: Observer
    ) -> tuple[Checkpoint, dict[str, Any]]:
        """The weights to start from, and for the record, where they came from."""
        settings, wiring = self.settings, self.plan.wiring
        earlier = footing.weights_from or starts_from
        origin: dict[str, Any] = {"from": str(earlier.directory.absolute())} if earlier else {}
        checkpoint = self.load_earlier_weights(footing, starts_from)
        if footing.weights_from:
            return checkpoint, footing.weights_from.manifest["pretraining"] | origin
        if not self._pretrains(footing):
            if self._lacks_teacher:
                observer.notice(
                    "A teacher cannot read this game's image, so play starts untrained."
                )
            return checkpoint, origin | {"method": "off"}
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
            blank=not starts_from,
        )
        fitted_to = [str(record.directory) for record in footing.probed]
        origin |= {
            "method": settings.pretrain.method,
            "twin": asdict(score),
            "fitted_to": fitted_to,
        }
        return Checkpoint(self.networks, mean_counts=mean_counts), origin

    def attach_to(self, directory: Path) -> None:
        """Copy into a new record what the settings only name, so that it replays on its own."""
        if isinstance(env := self.match.env.unwrapped, PongEnv):
            env.keep_opponent(directory)
        if source := self.settings.feedback.replay_from:
            self._script = script_of(load_session(source), self.settings)
            save_script(self._script, directory)

    def attach_from(self, directory: Path) -> None:
        if self.settings.feedback.replay_from:
            self._script = load_script(directory)

    def take_seats(self, mean_counts: list[float] | None, geometry: Geometry) -> None:
        """The slow part of starting, done before the array's clock matters."""
        self.player = self._player(geometry)
        self.player.features.mean = None if mean_counts is None else np.array(mean_counts)
        self.match = Match(self.game.make_env(self.plan.period_us), self.seeds.game)

    def loop(self, pacer: Pacer, baseline: Baseline, coach: Coach | None, version: int) -> Loop:
        settings, wiring, array = self.settings, self.plan.wiring, pacer.array
        rules = None
        if settings.feedback.signals() or settings.feedback.answers("own"):
            expectation = Expectation(self.game.scalars, settings.ppo.gamma)
            top_ua = max(settings.feedback.tops_ua(wiring).values())
            rules = Rules(settings.feedback, expectation, top_ua, self._own.feedback)
        make_feedback: Callable[..., Feedback] = Feedback
        if settings.feedback.replay_from:
            assert self._script, "attach_to or attach_from comes first"
            make_feedback = partial(ReplayedFeedback, self._script, self.plan.period_us)
        feedback = make_feedback(
            settings.feedback,
            wiring,
            array.info.capabilities,
            round(1e6 / array.limits.pulse_rate_hz),
            self.seeds.feedback,
            rules,
            round(settings.episode_rest_s * 1e6),
            rare_events=settings.game == "pong" and _is_slow(settings.pong),
        )
        health = HealthMonitor(baseline, wiring.readout)
        return Loop(pacer, wiring, self.match, self.player, feedback, health, coach, version)

    @property
    def _lacks_teacher(self) -> bool:
        return self.settings.pretrain.method == "teacher" and not self.game.scalars

    def _pretrains(self, footing: Footing) -> bool:
        settings = self.settings
        wanted = settings.pretrain.method != "off" and settings.trainable and not settings.has_rule
        return wanted and bool(footing.provenance) and not self._lacks_teacher

    def _player(self, geometry: Geometry) -> Player:
        plan, wiring, fixed = self.plan, self.plan.wiring, self.settings.fixed
        seed, frozen = self.seeds.policy, self.settings.frozen
        if not self.settings.has_rule:
            return Player(self.networks, self.ranges, plan.period_us, seed, frozen)
        layout = Layout(
            wiring.encoding,
            wiring.readout,
            np.array(geometry.positions_um),
            plan.min_frequency_hz,
            plan.max_frequency_hz,
            np.array(wiring.min_amplitudes_ua),
            np.array(wiring.max_amplitudes_ua),
            self.game.actions,
            plan.period_us / 1e6,
        )
        encode = self._own.encoder if fixed.encoder in ("off", "own") else coded(fixed, layout)
        decode = Regions(fixed, layout) if fixed.decoder == "regions" else self._own.decoder
        return RulePlayer(self.networks, self.ranges, seed, frozen, layout, (encode, decode))
