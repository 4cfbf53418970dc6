"""Stands in for doom-neuron's bridge: its UDP protocol, with our gate, slot grid and blanking."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from bioloop.device import doom_health, usage
from bioloop.device.doom_wire import (
    ENCODING,
    PHASE_US,
    READOUT,
    Event,
    Feedback,
    Message,
    Ports,
    Stimulation,
)
from bioloop.errors import InputError
from bioloop.rig.array import Array
from bioloop.rig.clock import Interrupted
from bioloop.rig.health import HealthMonitor
from bioloop.rig.limits import MAX_LEASE_US, electrode_capacity_nc
from bioloop.rig.pulse_plan import PulsePlanner
from bioloop.rig.signals import Command, Pulse, Purpose, Reply, Status, biphasic
from bioloop.rig.slots import Binner, SlotGrid
from bioloop.rig.stop import Stop

# The end of each slot is not counted: it is the time in which the next slot's pulses are sent.
WORK_US = 4_000
# The trainer waits 5 s. It would take a later reply as the answer to its next frame.
ANSWER_WITHIN_S = 2.5
MAX_COMPLAINTS = 10


@dataclass(frozen=True)
class BridgeSettings:
    slot_ms: float = 25.0
    """One pulse per electrode and slot, so 25 ms allows up to 40 Hz."""
    blank_ms: float = 4.0
    """Not counted at the start of every slot, used or not."""
    window_slots: int = 3
    """Slots counted for one reply. Three keep up with the trainer's 10 steps a second."""
    feedback_slots: int = 4
    """A command waits this many slots for feedback to end, and then cuts it."""
    quiet_ms: float = 220.0
    """All pulses end this long after the trainer's last datagram."""
    unread: Sequence[int] = ()
    """Left out of the counts: the electrodes that calibration calls ringing or noisy."""

    def __post_init__(self) -> None:
        unread = self.unread
        if not (isinstance(unread, list | tuple) and all(type(number) is int for number in unread)):
            raise InputError(f"unread is {unread!r}; allowed: a list of electrodes, such as [13]")
        if set(unread) >= set(READOUT):
            raise InputError("unread leaves no electrode to count")
        step_ms = self.slot_ms * (self.feedback_slots + self.window_slots + 1)
        if not (self.slot_ms >= 5 and self.blank_ms >= 1 and self.window_slots >= 1):
            raise InputError(
                "the bridge needs slot_ms from 5, blank_ms from 1, window_slots from 1"
            )
        if self.feedback_slots < 0:
            raise InputError(f"feedback_slots is {self.feedback_slots}; allowed: from 0")
        if not step_ms <= self.quiet_ms <= MAX_LEASE_US / 1000:
            raise InputError(
                f"quiet_ms is {self.quiet_ms:g}; allowed: from {step_ms:g} (feedback_slots, "
                f"window_slots and one more) to {MAX_LEASE_US / 1000:g}"
            )


@dataclass
class BridgeSummary:
    simulated: bool
    stop_reason: str = "interrupted"
    steps: int = 0
    """Commands answered with counts."""
    scaled_steps: int = 0
    """Of those, the ones whose counts were scaled up from fewer slots than a whole window."""
    unanswered_steps: int = 0
    refused_datagrams: int = 0
    bad_slots: int = 0
    """Slots that were skipped, late or lost. None is counted as silence."""
    episodes: int = 0
    sensory_pulses: int = 0
    feedback_pulses: int = 0
    feedback_pulses_cut: int = 0
    """Asked for, but cut by a command, newer feedback or the trainer going quiet."""


@dataclass
class _Burst:
    planner: PulsePlanner
    feedback: Feedback
    left: int


@dataclass
class _Step:
    counts: NDArray[np.int64] = field(default_factory=lambda: np.zeros(len(READOUT), np.int64))
    slots: int = 0
    waited_slots: int = 0
    asked_s: float = field(default_factory=time.monotonic)


def serve_doom_bridge(
    array: Array,
    address: str,
    interrupted: Interrupted,
    settings: BridgeSettings | None = None,
    say: Callable[[str], None] = usage.say,
) -> BridgeSummary:
    """Serve until interrupted, the trainer ends or a safety rule acts. Leaves `array` stopped."""
    with closing(Ports(address)) as ports:
        bridge = _Bridge(array, ports, settings or BridgeSettings(), say)
        try:
            if not array.info.simulated:
                bridge.watch_health(interrupted)
            say(f"Listening on {address}")
            bridge.run(interrupted)
        except Stop as stop:
            say(f"Stopped: {stop}")
            bridge.summary.stop_reason = stop.reason
        finally:
            bridge.end_lease()
            bridge.account(array.stop())
        return bridge.summary


class _Bridge:
    """One command to the array per slot. In virtual time, slots pass only during a step."""

    def __init__(
        self,
        array: Array,
        ports: Ports,
        settings: BridgeSettings,
        say: Callable[[str], None],
    ) -> None:
        self._array, self._ports, self._settings = array, ports, settings
        self._say, self._rounded = say, array.info.capabilities.rounded
        self.summary = BridgeSummary(array.info.simulated)
        self._grid = _grid_for(array, settings)
        self._binner = Binner(self._grid, READOUT, array.info.geometry.count)
        self._is_read = ~np.isin(READOUT, settings.unread)
        self._planner = PulsePlanner(self._grid, ENCODING, PHASE_US)
        self._stimulation: Stimulation | None = None
        self._bursts: dict[int, _Burst] = {}
        self._step: _Step | None = None
        self._lease_end_us = self._next_slot_us = self._sequence = 0
        self._finished = False
        self._health: HealthMonitor | None = None

    def watch_health(self, interrupted: Interrupted) -> None:
        self._say(f"Taking {doom_health.BASELINE_US / 1e6:g} s of the culture's baseline")
        if baseline := doom_health.listen(self._array, interrupted):
            self._health = HealthMonitor(baseline, np.compress(self._is_read, READOUT).tolist())

    def run(self, interrupted: Interrupted) -> None:
        self.account(self._array.stop())
        virtual = self._array.info.virtual_time
        while not (self._finished or interrupted()):
            for message in self._ports.poll(0.02 if virtual and not self._step else 0):
                try:
                    self._obey(message)
                except InputError as error:
                    self.summary.refused_datagrams += 1
                    if self.summary.refused_datagrams <= MAX_COMPLAINTS:
                        self._say(f"Refused: {error}")
            if not self._finished and (self._step or not virtual):
                self._run_slot(interrupted)

    def account(self, reply: Reply) -> None:
        feedback = sum(pulse.purpose == Purpose.FEEDBACK for pulse in reply.pulses)
        self.summary.feedback_pulses += feedback
        self.summary.sensory_pulses += len(reply.pulses) - feedback

    def end_lease(self) -> None:
        self._stimulation = None
        self._cut_bursts(list(self._bursts))
        self._answer()

    def _obey(self, message: Message | InputError) -> None:
        match message:
            case InputError():
                raise message
            case Stimulation(frequencies_hz, amplitudes_ua):
                rates_hz = list(map(self._checked_hz, ENCODING, frequencies_hz, amplitudes_ua))
                self.summary.unanswered_steps += self._step is not None
                self._stimulation, self._step = Stimulation(rates_hz, amplitudes_ua), _Step()
            case Feedback():
                self._start_bursts(message)
            case Event("episode_end"):
                self.summary.episodes += 1
            case Event("training_complete"):
                self._finished, self.summary.stop_reason = True, "training_complete"
        self._lease_end_us = self._array.now_us() + round(self._settings.quiet_ms * 1000)

    def _checked_hz(self, electrode: int, frequency_hz: float, amplitude_ua: float) -> float:
        """The rate to plan with: 0 when either figure is 0. Raises if the gate would refuse."""
        limit_hz = min(1e6 / self._grid.slot_us, self._array.limits.pulse_rate_hz)
        if not 0 <= frequency_hz <= limit_hz:
            raise InputError(
                f"electrode {electrode} was asked for {frequency_hz:g} Hz; limit {limit_hz:g} Hz"
            )
        if frequency_hz == 0 or amplitude_ua == 0:
            return 0.0
        pulse = biphasic(0, electrode, amplitude_ua, PHASE_US, Purpose.SENSORY)
        if refusal := self._array.gate.check_pulse(self._rounded(pulse)):
            raise InputError(f"electrode {electrode}: {refusal}")
        return frequency_hz

    def _start_bursts(self, feedback: Feedback) -> None:
        electrodes, frequency_hz, amplitude_ua, pulses = feedback
        rates_hz = [self._checked_hz(e, frequency_hz, amplitude_ua) for e in electrodes]
        stimulates = pulses and any(rates_hz)
        if stimulates and (read := sorted(set(electrodes) & set(READOUT))):
            raise InputError(f"feedback is not allowed on electrodes {read}, which are read")
        self._cut_bursts(electrodes)
        if stimulates:
            for electrode in electrodes:
                planner = PulsePlanner(self._grid, [electrode], PHASE_US)
                self._bursts[electrode] = _Burst(planner, feedback, pulses)

    def _cut_bursts(self, electrodes: Sequence[int]) -> None:
        for electrode in electrodes:
            if burst := self._bursts.pop(electrode, None):
                self.summary.feedback_pulses_cut += burst.left

    def _plan(self, start_us: int, end_us: int) -> list[Pulse]:
        """A slot holds feedback or sensory pulses, never both."""
        if self._stimulation and not self._bursts:
            return self._planner.plan(start_us, end_us, *self._stimulation)
        pulses = []
        for electrode, burst in list(self._bursts.items()):
            _, frequency_hz, amplitude_ua, _ = burst.feedback
            due = burst.planner.plan(
                start_us, end_us, [frequency_hz], [amplitude_ua], Purpose.FEEDBACK
            )
            pulses += due
            burst.left -= len(due)
            if not burst.left:
                del self._bursts[electrode]
        return pulses

    def _run_slot(self, interrupted: Interrupted) -> None:
        array, grid = self._array, self._grid
        earliest_us = array.now_us() + grid.slot_us - grid.count_until_us - WORK_US
        earliest_us = max(earliest_us, self._next_slot_us)
        start_us = earliest_us + -earliest_us % grid.slot_us
        if self._stimulation and self._sequence:
            self.summary.bad_slots += (start_us - self._next_slot_us) // grid.slot_us
        end_us = self._next_slot_us = start_us + grid.slot_us
        if start_us > self._lease_end_us:
            self.end_lease()
        if self._step and self._bursts:
            self._step.waited_slots += 1
            if self._step.waited_slots > self._settings.feedback_slots:
                self._cut_bursts(list(self._bursts))
        is_feedback = bool(self._bursts)
        pulses = self._plan(start_us, end_us)
        self._sequence += 1
        array.send(
            Command(self._sequence, start_us, end_us, start_us + grid.count_until_us, pulses)
        )
        reply = array.receive(interrupted)
        if reply is None:
            return
        self.account(reply)
        counts = self._binner.count(reply.spikes, start_us, end_us)
        if self._health and reply.status is not Status.LOST:
            self._health.add(counts[self._is_read], grid.slot_us)
        if reply.status is Status.REFUSED:
            self._say(f"Stopped by the safety gate: {reply.reason}")
            self._finished, self.summary.stop_reason = True, f"refused: {reply.reason}"
        elif reply.status is not Status.OK:
            self.summary.bad_slots += 1
        elif (step := self._step) and not is_feedback:
            step.counts += counts * self._is_read
            step.slots += 1
            if step.slots == self._settings.window_slots:
                self._answer()

    def _answer(self) -> None:
        """The protocol has no "unknown": part of a window is scaled, and none gets no reply."""
        step, self._step = self._step, None
        if step is None:
            return
        if not step.slots or time.monotonic() - step.asked_s > ANSWER_WITHIN_S:
            self.summary.unanswered_steps += 1
            return
        self._ports.send_counts((step.counts * self._settings.window_slots / step.slots).tolist())
        self.summary.steps += 1
        self.summary.scaled_steps += step.slots < self._settings.window_slots


def _grid_for(array: Array, settings: BridgeSettings) -> SlotGrid:
    """Raises `InputError` if this array cannot serve the trainer."""
    geometry, capabilities = array.info.geometry, array.info.capabilities
    if missing := sorted({*ENCODING, *READOUT} - set(geometry.usable)):
        raise InputError(f"doom-neuron uses electrodes {missing}, which {array.info.name} lacks")
    electrode_capacity_nc(geometry)
    slot_us, blank_us = round(settings.slot_ms * 1000), round(settings.blank_ms * 1000)
    blank_us += capabilities.timing_us
    slot_us -= slot_us % capabilities.time_step_us
    pulses_per_s = len(ENCODING) * 1e6 / slot_us
    array.driver.check_session(slot_us, pulses_per_s)
    notice_us = capabilities.min_lead_us + array.driver.link_delay_us(slot_us, pulses_per_s)
    count_until_us = slot_us - WORK_US - max(notice_us, 1000)
    if 2 * (count_until_us - blank_us) < slot_us:
        raise InputError(
            f"only {blank_us / 1000:g} to {count_until_us / 1000:g} ms of each {slot_us / 1000:g} "
            "ms slot could be counted on this array, which is under half; lengthen slot_ms"
        )
    return SlotGrid(0, slot_us, blank_us, count_until_us)
