"""The arrays that make up a culture. Voltages are in units of the firing threshold."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Indices = NDArray[np.int32]
Mask = NDArray[np.bool_]
Times = NDArray[np.int64]

STEP_US = 1000
DELAY_SLOTS = 16
REFERENCE_UA = 2.5
REFERENCE_PHASE_US = 120
"""Evoked responses are fitted at this pulse, the strongest of the default sensory range."""


class Physiology(NamedTuple):
    """Numbers that hold for the whole dish."""

    slow_excitation: float
    """The slow (NMDA) current's charge, as a multiple of the fast one's."""
    slow_inhibition: float
    """The same for inhibition (GABA-B)."""
    adaptation: float
    """What a cell's own spike takes from its slow current."""
    release: float
    """The share of ready vesicles that a spike uses."""
    refill_ms: float
    depletion: float
    """The share of the reserve that a spike uses. Running low on it ends a burst."""
    recovery_ms: float
    kicks_per_step: float
    plateau_hz: float
    """How often some hub cell fires a train by itself, which may start a burst."""
    plateau: float
    """The slow current that drives such a train."""
    priming_ms: float
    """A hub must have been quiet for about this long, so steady pulses hold bursts off."""
    hub_strength: float
    """A hub's synapses strengthen by this much for each unit of its slow current."""
    restlessness: float
    """The standard deviation of the logarithm of `plateau_hz`, which wanders over seconds."""
    strong_weight: float
    """A synapse of this weight can just fire its target alone. Learning stops there."""
    learning_rate: float
    artifact_tail_us: float
    saturation_us: float
    drift: float


class Network(NamedTuple):
    """Cells and their wiring. Synapse arrays have one row per presynaptic cell."""

    inhibitory: Mask
    is_hub: Mask
    hubs: Indices
    targets: Indices
    arrivals: NDArray[np.uint32]
    """Where in the ring of future inputs each synapse writes, counted from the present slot."""
    grown_weights: Floats
    kicks: Floats
    """Equally likely sizes of a spontaneous synaptic event."""
    first_input: Indices
    inputs: Indices
    """Plastic synapses as (row, column), grouped by target cell from `first_input`."""


class Contacts(NamedTuple):
    """How electrodes and cells reach each other. Tables have one row per electrode."""

    first_listener: Indices
    listeners: Indices
    """The electrodes that hear each cell, grouped by cell from `first_listener`."""
    clarity: Floats
    """The chance that a listener detects a spike."""
    nearest_cells: Indices
    noise_hz: Doubles
    """False detections, summed over this electrode and all before it."""
    axons: Indices
    """The cells whose axons pass the electrode."""
    threshold_ua: Floats
    reliability: Floats
    """The chance that a rested axon's cell fires after a pulse well above its threshold."""
    latency_us: Indices
    neighbours: Indices
    pickup: Floats
    """How much of the electrode's stimulus artifact each neighbour sees."""
    drift_waves: Doubles
    """Radians per second and phase, for each of the waves whose sum is the drift."""


class State(NamedTuple):
    """Everything that changes."""

    counters: Times
    random: NDArray[np.uint64]
    excitement: Doubles
    """One number: the wandering part of the plateau rate, in standard deviations."""
    voltage: Floats
    fast_current: Floats
    slow_current: Floats
    ring: Floats
    """Input on its way, flattened from [delay slot, excitatory or inhibitory, cell]."""
    crossed: NDArray[np.uint8]
    alive: Mask
    last_spike_us: Times
    ready: Floats
    reserve: Floats
    salience: Floats
    """How much a cell's last spike counts for plasticity: little, if it closely followed one."""
    last_scaled_us: Times
    weights: Floats
    last_pulse_us: Times
    last_heard_us: Times
    fatigue_hz: Floats
    stress_nc: Doubles
    injury: Doubles
    contact: Doubles
    site_gain: Doubles
    queue: Times
    """A binary heap of (time, event) rows."""
