"""The tick loop: one for every game, policy and array."""

import json
from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bioloop.feedback.outcome import Feedback
from bioloop.games.match import Match, Outcome
from bioloop.loop.console import ORDER_KINDS
from bioloop.loop.interventions import Interventions
from bioloop.loop.pacer import Pacer
from bioloop.loop.timing import Stopwatch
from bioloop.policy.player import Player
from bioloop.rig.health import HealthMonitor
from bioloop.rig.pulse_plan import PulsePlanner
from bioloop.rig.signals import Pulse, Reply, Status
from bioloop.rig.slots import Binner
from bioloop.rig.wiring import Wiring

Counts = NDArray[np.int64]


class Coach(Protocol):
    """Where new weights come from: the learner, or in a replay the record."""

    def add(self, action: int | None, reward: float, episode_ended: bool) -> None: ...

    def exchange(self, note: Callable[[str, str], None]) -> None: ...

    def hand_over(self) -> int | None: ...


class Loop:
    """Make it once the pacer has started. With no coach, the weights stay as they are."""

    def __init__(
        self,
        pacer: Pacer,
        wiring: Wiring,
        match: Match,
        player: Player,
        feedback: Feedback,
        health: HealthMonitor,
        coach: Coach | None,
        weights_version: int,
    ) -> None:
        self.pacer, self.match, self.feedback = pacer, match, feedback
        self.weights_version = weights_version
        self.stopwatch = Stopwatch(pacer)
        self.player, self._health, self._coach = player, health, coach
        grid = wiring.grid(pacer.window_us[0])
        self._planner = PulsePlanner(grid, wiring.encoding, wiring.phase_us)
        self._binner = Binner(grid, wiring.readout, pacer.array.info.geometry.count)
        self.action, self.stimulus = 0, player.silence
        self.counts = np.zeros(len(wiring.readout), np.int64)
        """The last that were decoded."""
        self.interventions = Interventions(match, feedback, pacer.array.info.capabilities)
        pacer.powers |= self.interventions.powers
        pacer.obey()

    def tick(self, watch: Callable[["Loop"], None]) -> None:
        pacer, stopwatch = self.pacer, self.stopwatch
        # As they stand now: the reply moves the pacer on, and may bring a pause or end one.
        tick, start_us, paused = pacer.tick, pacer.time_us, pacer.paused
        stopwatch.start()

        # Frame to pulses.
        self._take_new_weights()
        pulses = self._planned_pulses()
        stopwatch.lap("encode")
        pacer.send(pulses)
        stopwatch.sent()

        # The array is at work, so this is the time for everything else.
        self._tell_the_others(watch)
        stopwatch.lap("output")
        reply = pacer.receive()
        stopwatch.replied()

        # Spikes to an action. Without usable counts, the last action is held.
        status, counts = self._counted(reply, start_us)
        decoded = self._decoded(counts) if status is Status.OK and counts is not None else None
        stopwatch.lap("decode")

        # The game moves, unless it must wait, and what happens in it sets off feedback.
        waits = paused or self._game_waits(status, decoded)
        self._advance_feedback(status)
        outcome = Outcome() if waits else self._step_game(tick)

        # The tick is on record before any rule can stop the session.
        self._record(tick, start_us, status, counts, outcome.reward)
        if self._coach:
            self._coach.add(decoded, outcome.reward, outcome.episode_ended)
        pacer.check(reply)
        # Feedback artifacts fall outside the blanking, and would pass for signs of life.
        if counts is not None and not (paused or self.feedback.disturbs(start_us)):
            self._health.add(counts, pacer.period_us)
        stopwatch.lap("game")
        stopwatch.keep(tick)

    def _take_new_weights(self) -> None:
        if self._coach and (version := self._coach.hand_over()) is not None:
            self.weights_version = version

    def _planned_pulses(self) -> list[Pulse]:
        """Feedback, while it lasts, goes out in place of the game."""
        pacer, self.stimulus = self.pacer, self.player.silence
        if pacer.overdue() or pacer.paused:
            return []
        if self.feedback.running:
            pulses = self.feedback.pulses(*pacer.window_us)
        else:
            self.stimulus = self.player.encode(self.match.observation)
            rates_hz, amplitudes_ua = self.stimulus
            pulses = self._planner.plan(*pacer.window_us, rates_hz.tolist(), amplitudes_ua.tolist())
        return self.interventions.weakened(pulses)

    def _tell_the_others(self, watch: Callable[["Loop"], None]) -> None:
        """The record's writer, the learner and the views. None is waited for in real time."""
        pacer = self.pacer
        pacer.recorder.flush_if_due()
        if self._coach:
            self._coach.exchange(pacer.note)
        watch(self)
        if pacer.console:
            pacer.console.watch(self)

    def _counted(self, reply: Reply, start_us: int) -> tuple[Status, Counts | None]:
        """A lost reply has no counts, which is not the same as no spikes."""
        if reply.status is Status.LOST:
            return Status.LOST, None
        counts = self._binner.count(reply.spikes, start_us, self.pacer.time_us)
        disturbed = self.feedback.running or self.feedback.disturbs(start_us)
        return Status.FEEDBACK if disturbed and reply.status is Status.OK else reply.status, counts

    def _decoded(self, counts: Counts) -> int | None:
        """None until the last of a frame's rounds."""
        self.counts, action = counts, self.player.decode(counts)
        if action is not None:
            self.action = action
        return action

    def _game_waits(self, status: Status, decoded: int | None) -> bool:
        if status is Status.OK:
            return decoded is None
        return status is Status.SKIPPED or bool(self.feedback.running and self.feedback.pauses)

    def _advance_feedback(self, status: Status) -> None:
        """A skipped tick's lease is offered again. One that failed in another way is cut."""
        if (train := self.feedback.running) and status is not Status.SKIPPED:
            self.feedback.advance(self.pacer.period_us)
            if status is not Status.FEEDBACK:
                self.pacer.note("feedback_cut", f"{train}: {status.name.lower()}")

    def _step_game(self, tick: int) -> Outcome:
        pacer, match = self.pacer, self.match
        outcome = match.step(self.action)
        for kind in outcome.events:
            score = json.dumps({"score": match.scores[-1]}) if kind == "episode_end" else ""
            # A user's game may name an event anything, and must not pass for the operator.
            recorded_as = f"game_{kind}" if kind in ORDER_KINDS else kind
            pacer.recorder.add_event(pacer.time_us, tick, recorded_as, score)
        self.feedback.react(outcome, match.observation, pacer.note)
        return outcome

    def _record(
        self, tick: int, start_us: int, status: Status, counts: Counts | None, reward: float
    ) -> None:
        rates_hz, amplitudes_ua = self.stimulus
        counted = None if counts is None else counts.tobytes()
        vectors = rates_hz.tobytes(), amplitudes_ua.tobytes(), counted
        choice = self.action, reward, self.weights_version
        self.pacer.recorder.add_tick((tick, start_us, status, *vectors, *choice))
