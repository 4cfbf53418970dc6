"""The compiled simulation: 1 ms steps of the cells, merged in time order with µs events.

Each thing happens at its own time and draws its random numbers then, so no result depends on
where a call ends. All compiled code is in this file because numba's cache notices a change only
in the file of the function that it holds.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from bioloop.culture.parts import (
    DELAY_SLOTS,
    REFERENCE_PHASE_US,
    REFERENCE_UA,
    STEP_US,
    Contacts,
    Doubles,
    Indices,
    Network,
    Physiology,
    State,
    Times,
)

NEXT_STEP, QUEUED, NEXT_NOISE_US = range(3)  # State.counters
# Separate random streams: pulses cannot then touch a culture that ignores them.
CELLS, RECORDING, STIMULUS = range(3)
DIRECT_SPIKE, DETECTION, ARTIFACT = range(3)  # An event is 4 * (cell or electrode) + its type.
FINISHED, OUTPUT_FULL, QUEUE_FULL = range(3)
PULSE_FIELDS = 7  # Pulses arrive flattened, each in the order of `Pulse`.

MEMBRANE_MS, FAST_MS, SLOW_MS = 20.0, 4.0, 100.0
REFRACTORY_US, DETECTOR_DEAD_US = 3000, 1000
EXCITEMENT_S = 6.0
CHRONAXIE_US, JITTER_US = 200.0, 300.0
FOLLOWING_HZ, FATIGUE_S = 20.0, 1.0
# The gate's 1,000 nC in any minute can raise the stress to 1,582 nC at most.
STRESS_S, TOLERATED_NC, TOLERATED_PHASE_NC, LETHAL_NC = 60.0, 1600.0, 4.0, 500.0
PAIRING_US, SALIENCE_S, DRIVEN_CURRENT, FORGETTING_S = 15_000, 0.5, 0.002, 1800.0

_Function = TypeVar("_Function", bound=Callable[..., object])


def _compiled(function: _Function) -> _Function:
    # Nothing here allocates, and reference counting would take longer than the work.
    options: Any = {"cache": True, "_nrt": False, "forceinline": True, "error_model": "numpy"}
    return cast(_Function, numba.njit(**options)(function))


@_compiled
def _uniform(state: State, stream: int) -> float:
    """SplitMix64, whose whole state is one stored number."""
    bits = state.random[stream] + np.uint64(0x9E3779B97F4A7C15)
    state.random[stream] = bits
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@_compiled
def _schedule(state: State, time_us: int, subject: int, event_type: int) -> None:
    queue, row = state.queue, state.counters[QUEUED]
    state.counters[QUEUED] += 1
    while row and queue[(row - 1) >> 1, 0] > time_us:
        parent = (row - 1) >> 1
        queue[row, 0], queue[row, 1] = queue[parent, 0], queue[parent, 1]
        row = parent
    queue[row, 0], queue[row, 1] = time_us, 4 * subject + event_type


@_compiled
def _take_event(state: State) -> tuple[int, int]:
    state.counters[QUEUED] -= 1
    queue, last, row = state.queue, state.counters[QUEUED], 0
    event = queue[0, 1]
    while 2 * row + 1 < last:
        child = 2 * row + 1
        child += queue[child + 1, 0] < queue[child, 0]
        if queue[child, 0] >= queue[last, 0]:
            break
        queue[row, 0], queue[row, 1] = queue[child, 0], queue[child, 1]
        row = child
    queue[row, 0], queue[row, 1] = queue[last, 0], queue[last, 1]
    return event >> 2, event & 3


@_compiled
def _learn(body: Physiology, network: Network, state: State, cell: int, time_us: int) -> None:
    """Spike timing at the cell's own synapses, then its homeostasis. Nothing else is consulted."""
    rested_s = (time_us - state.last_spike_us[cell]) / 1e6
    # A spike says little if the cell has just fired or is being driven anyway, as in a burst.
    driven = max(state.slow_current[cell], 0) / DRIVEN_CURRENT
    state.salience[cell] = -math.expm1(-rested_s / SALIENCE_S) / (1 + driven * driven)
    unscaled_s = (time_us - state.last_scaled_us[cell]) / 1e6
    if state.salience[cell] < 0.01 and unscaled_s < 1:
        return
    state.last_scaled_us[cell] = time_us
    step = body.learning_rate * body.strong_weight * state.salience[cell]
    for synapse, target in enumerate(network.targets[cell]):
        lag_us = time_us - state.last_spike_us[target]
        if lag_us < 4 * PAIRING_US and not network.inhibitory[target]:
            loss = step * state.salience[target] * math.exp(-abs(lag_us) / PAIRING_US)
            state.weights[cell, synapse] = max(state.weights[cell, synapse] - loss, 0)

    inputs = network.inputs[network.first_input[cell] : network.first_input[cell + 1]]
    forgotten = -math.expm1(-unscaled_s / FORGETTING_S)
    total = grown_total = 1e-12
    for source, synapse in inputs:
        weight, grown = state.weights[source, synapse], network.grown_weights[source, synapse]
        weight += forgotten * (grown - weight)
        lag_us = time_us - state.last_spike_us[source]
        if 0 < lag_us < 4 * PAIRING_US:
            gain = step * state.salience[source] * math.exp(-lag_us / PAIRING_US)
            weight = min(weight + gain, max(grown, body.strong_weight))
        state.weights[source, synapse] = weight
        total, grown_total = total + weight, grown_total + grown
    for source, synapse in inputs:
        state.weights[source, synapse] *= grown_total / total


@_compiled
def _fire(
    body: Physiology, network: Network, contacts: Contacts, state: State, cell: int, time_us: int
) -> None:
    state.voltage[cell] = 0
    rested_us = time_us - state.last_spike_us[cell]
    if rested_us < REFRACTORY_US or not state.alive[cell]:
        return
    strength = np.float32(1)
    if not network.inhibitory[cell]:
        ready = 1 - (1 - state.ready[cell]) * math.exp(-1e-3 * rested_us / body.refill_ms)
        reserve = 1 - (1 - state.reserve[cell]) * math.exp(-1e-3 * rested_us / body.recovery_ms)
        state.ready[cell] = ready * (1 - body.release)
        state.reserve[cell] = reserve * (1 - body.depletion)
        strength = np.float32(ready * reserve)
        if network.is_hub[cell]:
            strength *= np.float32(1 + body.hub_strength * max(state.slow_current[cell], 0))
        if body.learning_rate:
            _learn(body, network, state, cell, time_us)
    state.last_spike_us[cell] = time_us
    state.slow_current[cell] -= body.adaptation
    ring, size = state.ring, np.uint64(len(state.ring))
    present = np.uint64(time_us // STEP_US % DELAY_SLOTS * 2 * len(state.voltage))
    arrivals, weights = network.arrivals[cell], state.weights[cell]
    for synapse in range(len(weights)):
        at = present + arrivals[synapse]
        ring[min(at, at - size)] += strength * weights[synapse]  # Unsigned, so this wraps.
    for index in range(contacts.first_listener[cell], contacts.first_listener[cell + 1]):
        electrode = contacts.listeners[index]
        if _uniform(state, RECORDING) < contacts.clarity[index] * state.contact[electrode]:
            _schedule(state, time_us, electrode, DETECTION)


@_compiled
def _integrate(body: Physiology, state: State, slot: int) -> None:
    """One step of every cell, without branches so that it compiles to vector instructions."""
    voltage, fast, slow = state.voltage, state.fast_current, state.slow_current
    count = len(voltage)
    excitation = state.ring[2 * slot * count : (2 * slot + 1) * count]
    inhibition = state.ring[(2 * slot + 1) * count : (2 * slot + 2) * count]
    keep_fast, keep_slow = np.float32(1 - 1 / FAST_MS), np.float32(1 - 1 / SLOW_MS)
    nmda = np.float32(body.slow_excitation * FAST_MS / SLOW_MS)
    gaba_b = np.float32(body.slow_inhibition * FAST_MS / SLOW_MS)
    floor = np.float32(1e-20)  # Keeps currents from decaying to denormals, which are slow.
    for cell in range(count):
        excited, inhibited = excitation[cell] + floor, inhibition[cell]
        fast[cell] = fast[cell] * keep_fast + (excited - inhibited)
        slow[cell] = slow[cell] * keep_slow + (nmda * excited - gaba_b * inhibited)
        excitation[cell] = inhibition[cell] = 0
    keep_voltage, reversal, crossed = np.float32(1 - 1 / MEMBRANE_MS), np.float32(-1), state.crossed
    for cell in range(count):
        level = max(voltage[cell] * keep_voltage + fast[cell] + slow[cell], reversal)
        voltage[cell] = level
        crossed[cell] = level >= np.float32(1)


@_compiled
def _drift(body: Physiology, contacts: Contacts, state: State, time_s: float) -> None:
    """Once a second. Contact is a function of time alone, so a rest can skip any of it."""
    waves = contacts.drift_waves
    for electrode in range(len(waves)):
        level = 0.0
        for wave in range(waves.shape[1]):
            level += math.sin(waves[electrode, wave, 0] * time_s + waves[electrode, wave, 1])
        state.contact[electrode] = math.exp(body.drift * level)
    keep = math.exp(-1 / EXCITEMENT_S)
    shock = (_uniform(state, CELLS) - 0.5) * math.sqrt(12 * (1 - keep**2))
    state.excitement[0] = keep * state.excitement[0] + shock


@_compiled
def _step(body: Physiology, network: Network, contacts: Contacts, state: State) -> None:
    step, count = state.counters[NEXT_STEP], len(state.voltage)
    state.counters[NEXT_STEP] += 1
    start_us = step * STEP_US
    if start_us % 1_000_000 == 0:
        _drift(body, contacts, state, start_us / 1e6)
    while state.counters[NEXT_NOISE_US] < start_us + STEP_US:
        total_hz = contacts.noise_hz[-1]
        electrode = np.searchsorted(contacts.noise_hz, _uniform(state, RECORDING) * total_hz)
        _schedule(state, state.counters[NEXT_NOISE_US], int(electrode), DETECTION)
        wait_s = -math.log(1 - _uniform(state, RECORDING)) / total_hz
        state.counters[NEXT_NOISE_US] += 1 + int(1e6 * wait_s)
    if not count:
        return
    sizes = len(network.kicks)
    for _ in range(int(body.kicks_per_step + _uniform(state, CELLS))):
        draw = _uniform(state, CELLS) * count
        state.voltage[int(draw)] += network.kicks[int((draw - int(draw)) * sizes)]
    mood = body.restlessness * (state.excitement[0] - body.restlessness / 2)
    if _uniform(state, CELLS) < body.plateau_hz * math.exp(mood) * STEP_US / 1e6:
        hub = network.hubs[int(_uniform(state, CELLS) * len(network.hubs))]
        quiet_ms = (start_us - state.last_spike_us[hub]) / 1000
        if _uniform(state, CELLS) > math.exp(-quiet_ms / body.priming_ms):
            state.slow_current[hub] += body.plateau
    _integrate(body, state, step % DELAY_SLOTS)
    eights = state.crossed.view(np.uint64)
    for eight in range(len(eights)):
        if eights[eight]:
            for cell in range(8 * eight, 8 * eight + 8):
                if state.crossed[cell]:
                    time_us = start_us + int(_uniform(state, CELLS) * STEP_US)
                    _fire(body, network, contacts, state, cell, time_us)


@_compiled
def _injure(contacts: Contacts, state: State, site: int, charge_nc: float, idle_s: float) -> None:
    """Charge beyond what tissue tolerates kills the cells around the electrode, nearest first."""
    stress_nc = state.stress_nc[site] * math.exp(-idle_s / STRESS_S) + charge_nc
    state.stress_nc[site] = min(stress_nc, TOLERATED_NC)
    excess_nc = max(stress_nc - TOLERATED_NC, 0) + max(charge_nc - TOLERATED_PHASE_NC, 0)
    if excess_nc:
        state.injury[site] += excess_nc / LETHAL_NC
        for rank in range(int(min(state.injury[site], contacts.nearest_cells.shape[1]))):
            state.alive[contacts.nearest_cells[site, rank]] = False


@_compiled
def _stimulate(body: Physiology, contacts: Contacts, state: State, pulse: Doubles) -> None:
    time_us, site = int(pulse[0]), int(pulse[1])
    # The negative phase does the exciting, whichever comes first.
    current_ua, phase_us = (-pulse[2], pulse[3]) if pulse[2] < pulse[4] else (-pulse[4], pulse[5])
    charge_nc = max(abs(pulse[2] * pulse[3]), abs(pulse[4] * pulse[5])) / 1000
    if not (charge_nc and contacts.pickup[site, 0]):
        return
    idle_s = (time_us - state.last_pulse_us[site]) / 1e6
    state.last_pulse_us[site] = time_us
    _injure(contacts, state, site, charge_nc, idle_s)

    size = charge_nc / (REFERENCE_UA * REFERENCE_PHASE_US / 1000)
    for rank in range(contacts.neighbours.shape[1]):
        seen = size * contacts.pickup[site, rank]
        if _uniform(state, STIMULUS) < seen:
            tail_us = body.artifact_tail_us * min(0.6 + seen, 1 if rank else 3)
            crossing_us = time_us + int(tail_us * _uniform(state, STIMULUS))
            _schedule(state, crossing_us, contacts.neighbours[site, rank], ARTIFACT)

    gain = state.site_gain[site] * state.contact[site] / (1 + state.injury[site])
    duration = (1 + CHRONAXIE_US / REFERENCE_PHASE_US) / (1 + CHRONAXIE_US / phase_us)
    drive_ua, unrecovered = max(current_ua * duration, 1e-3), math.exp(-idle_s / FATIGUE_S)
    for axon in range(contacts.axons.shape[1]):
        excited = 1 / (1 + (contacts.threshold_ua[site, axon] / drive_ua) ** 6)
        recent_hz = state.fatigue_hz[site, axon] * unrecovered
        state.fatigue_hz[site, axon] = recent_hz + excited / FATIGUE_S
        chance, draw = gain * contacts.reliability[site, axon] * excited, _uniform(state, STIMULUS)
        if draw < chance and (draw / chance) ** 4 * (1 + (recent_hz / FOLLOWING_HZ) ** 4) < 1:
            delay_us = contacts.latency_us[site, axon] + int(JITTER_US * _uniform(state, STIMULUS))
            _schedule(state, time_us + delay_us, contacts.axons[site, axon], DIRECT_SPIKE)


@_compiled
def count_valid(pulse_fields: Doubles, from_us: int, until_us: int, electrodes: int) -> int:
    """How many pulses come before the first that `run` must not be given."""
    for index in range(len(pulse_fields) // PULSE_FIELDS):
        pulse = pulse_fields[index * PULSE_FIELDS :]
        placed = from_us <= pulse[0] < until_us and 0 <= pulse[1] < electrodes
        finite = math.isfinite(pulse[2] * pulse[3] + pulse[4] * pulse[5])
        if not (placed and finite and min(pulse[3], pulse[5]) >= 0):
            return index
        from_us = int(pulse[0])
    return len(pulse_fields) // PULSE_FIELDS


@_compiled
def run(
    body: Physiology,
    network: Network,
    contacts: Contacts,
    state: State,
    pulse_fields: Doubles,
    until_us: int,
    times_us: Times,
    electrodes: Indices,
) -> tuple[int, int, int]:
    """Returns why it stopped, the spikes written and the pulse fields used; it can be resumed."""
    most_per_step = len(contacts.listeners) + STEP_US
    most_events = max(most_per_step, contacts.axons.shape[1] + contacts.neighbours.shape[1])
    written = used = 0
    while True:
        step_us = state.counters[NEXT_STEP] * STEP_US
        pulse_us = int(pulse_fields[used]) if used < len(pulse_fields) else until_us
        event_us = state.queue[0, 0] if state.counters[QUEUED] else until_us
        time_us = min(step_us, pulse_us, event_us)
        if time_us >= until_us:
            return FINISHED, written, used
        if written == len(times_us):
            return OUTPUT_FULL, written, used
        if state.counters[QUEUED] + most_events > len(state.queue):
            return QUEUE_FULL, written, used
        if time_us == step_us:
            _step(body, network, contacts, state)
        elif time_us == pulse_us:
            _stimulate(body, contacts, state, pulse_fields[used : used + PULSE_FIELDS])
            used += PULSE_FIELDS
        else:
            subject, event_type = _take_event(state)
            if event_type == DIRECT_SPIKE:
                _fire(body, network, contacts, state, subject, time_us)
                continue
            if event_type == DETECTION:
                if time_us - state.last_heard_us[subject] < DETECTOR_DEAD_US:
                    continue
                state.last_heard_us[subject] = time_us
                if time_us - state.last_pulse_us[subject] < body.saturation_us:
                    continue
            times_us[written], electrodes[written] = time_us, subject
            written += 1
