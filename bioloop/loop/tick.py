"""The tick loop: one for every game, policy and array."""

import json
from collections.abc import Callable
from time import perf_counter_ns
from typing import Protocol

import numpy as np

from bioloop.feedback.outcome import Feedback
from bioloop.games.match import Match, Outcome
from bioloop.loop.console import ORDER_KINDS
from bioloop.loop.health import HealthMonitor
from bioloop.loop.interventions import Interventions
from bioloop.loop.pacer import Pacer
from bioloop.loop.timing import Timing
from bioloop.policy.player import Player
from bioloop.record.tables import STAGES
from bioloop.rig.pulse_plan import PulsePlanner
from bioloop.rig.signals import Status
from bioloop.rig.slots import Binner
from bioloop.rig.wiring import Wiring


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
        self.timing = Timing(STAGES)
        self.player, self._health, self._coach = player, health, coach
        grid = wiring.grid(pacer.window_us[0])
        self._planner = PulsePlanner(grid, wiring.encoding, wiring.phase_us)
        self._binner = Binner(grid, wiring.readout, pacer.array.info.geometry.count)
        self._real_time = not pacer.array.info.virtual_time
        self.action, self.stimulus = 0, player.silence
        self.counts = np.zeros(len(wiring.readout), np.int64)
        """The last that were decoded."""
        self.interventions = Interventions(match, feedback, pacer.array.info.capabilities)
        pacer.powers |= self.interventions.powers
        pacer.obey()

    def tick(self, watch: Callable[["Loop"], None]) -> None:
        pacer, player, feedback, coach = self.pacer, self.player, self.feedback, self._coach
        tick, time_us, began_ns = pacer.tick, pacer.time_us, perf_counter_ns()
        if coach and (version := coach.hand_over()) is not None:
            self.weights_version = version

        # Frame to pulses. Feedback, while it lasts, goes out in their place.
        stimulus, pulses, answering = player.silence, [], feedback.running
        paused = pacer.paused
        if pacer.overdue() or paused:
            pass
        elif answering:
            pulses = feedback.pulses(*pacer.window_us)
        else:
            stimulus = player.encode(self.match.observation)
            pulses = self._planner.plan(
                *pacer.window_us, stimulus[0].tolist(), stimulus[1].tolist()
            )
        if self.interventions.strength < 1:
            pulses = self.interventions.weakened(pulses)
        self.stimulus, encoded_ns = stimulus, perf_counter_ns()
        pacer.send(pulses)
        sent_ns, response_us = perf_counter_ns(), pacer.array.now_us() - time_us

        # The array is at work, so this is the time for everything else.
        pacer.recorder.flush_if_due()
        if coach:
            coach.exchange(pacer.note)
        watch(self)
        if pacer.console:
            pacer.console.watch(self)
        idle_ns = perf_counter_ns()
        reply = pacer.receive()
        replied_ns, overdue_us = perf_counter_ns(), pacer.array.now_us() - pacer.time_us

        # Spikes to an action. Without usable counts, the last action is held.
        status, counts, decoded = reply.status, None, None
        waits = paused or status is Status.SKIPPED or bool(answering and feedback.pauses)
        if status is not Status.LOST:
            counts = self._binner.count(reply.spikes, time_us, pacer.time_us)
        if status is Status.OK and (answering or feedback.disturbs(time_us)):
            status = Status.FEEDBACK
        if status is Status.OK and counts is not None:
            self.counts, decoded = counts, player.decode(counts)
            # With several rounds to a frame, the game waits for the last.
            waits, self.action = decoded is None, self.action if decoded is None else decoded
        decoded_ns = perf_counter_ns()

        # The game moves, and what happens in it sets off feedback.
        if answering and status is not Status.SKIPPED:
            feedback.advance(pacer.period_us)
            if status is not Status.FEEDBACK:
                pacer.note("feedback_cut", f"{answering}: {status.name.lower()}")
        outcome = Outcome() if waits else self._step_game(tick)

        counted = None if counts is None else counts.tobytes()
        vectors = stimulus[0].tobytes(), stimulus[1].tobytes(), counted
        choice = self.action, outcome.reward, self.weights_version
        pacer.recorder.add_tick((tick, time_us, status, *vectors, *choice))
        if coach:
            coach.add(decoded, outcome.reward, outcome.episode_ended)
        pacer.check(reply)
        # Feedback artifacts fall outside the blanking, and would pass for signs of life.
        if counts is not None and not (paused or feedback.disturbs(time_us)):
            self._health.add(counts, pacer.period_us)
        read_ns = overdue_us * 1000 if self._real_time else replied_ns - idle_ns
        self._time(
            tick,
            (encoded_ns - began_ns, sent_ns - encoded_ns, idle_ns - sent_ns, read_ns),
            (decoded_ns - replied_ns, perf_counter_ns() - decoded_ns, response_us * 1000),
        )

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

    def _time(self, tick: int, outbound_ns: tuple[int, ...], inbound_ns: tuple[int, ...]) -> None:
        self.timing.add(outbound_ns + inbound_ns)
        if self._real_time:
            self.pacer.recorder.add_timing((tick, *outbound_ns, *inbound_ns))
