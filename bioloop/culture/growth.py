"""Grows a dish of one kind from a seed. Kinds of one age share the dish that a seed gives."""

from typing import NamedTuple

import numpy as np

from bioloop.culture.electrodes import Faults, draw_faults, lay_array
from bioloop.culture.parts import DELAY_SLOTS, STEP_US, Contacts, Network, Physiology, State
from bioloop.culture.settings import CultureSettings
from bioloop.culture.traits import MATURE, YOUNG, draw_traits
from bioloop.culture.wiring import Plating, grow_network
from bioloop.rig.geometry import Geometry

KICKS_HZ = 20.0
LEARNING_RATE = 0.04
ARTIFACT_TAIL_US, SATURATION_US = (2000, 3400), (50_000, 100_000)
DRIFT_PER_WAVE = 0.08
LONG_AGO_US = -(10**12)


class Dish(NamedTuple):
    body: Physiology
    network: Network
    contacts: Contacts
    state: State
    faults: Faults


def grow(kind: str, seed: int, geometry: Geometry, settings: CultureSettings) -> Dish:
    """The dish at rest, before it has fired."""
    of_traits, of_cells, of_array, of_activity = np.random.default_rng(seed).spawn(4)
    traits = draw_traits(YOUNG if kind == "young" else MATURE, of_traits)
    faults = draw_faults(geometry, of_array)
    tail_us, saturation_us = of_array.uniform(*ARTIFACT_TAIL_US), of_array.uniform(*SATURATION_US)
    plating = Plating(np.array(geometry.positions_um, np.float64), settings.cells, of_cells)
    network = grow_network(plating, traits, of_cells)
    contacts = lay_array(geometry, faults, plating, network, traits, of_array)
    cells, electrodes = 0 if kind == "empty" else plating.count, geometry.count
    if kind == "blocked":
        network.grown_weights[:] = 0
    if kind == "empty":
        contacts = contacts._replace(nearest_cells=np.empty((electrodes, 0), np.int32))
    if kind in ("unresponsive", "empty"):
        contacts = contacts._replace(axons=np.empty((electrodes, 0), np.int32))
    body = Physiology(
        **{name: value for name, value in traits._asdict().items() if name in Physiology._fields},
        kicks_per_step=KICKS_HZ * cells * STEP_US / 1e6,
        strong_weight=traits.strong_weight,
        learning_rate=LEARNING_RATE if kind == "plastic" else 0.0,
        artifact_tail_us=tail_us * settings.artifact_tail_scale,
        saturation_us=saturation_us,
        drift=DRIFT_PER_WAVE * settings.drift,
    )
    state = State(
        counters=np.zeros(3, np.int64),
        random=of_activity.integers(2**64, size=3, dtype=np.uint64),
        excitement=of_activity.standard_normal(1),
        voltage=np.zeros(cells, np.float32),
        fast_current=np.zeros(cells, np.float32),
        slow_current=np.zeros(cells, np.float32),
        ring=np.zeros(DELAY_SLOTS * 2 * cells, np.float32),
        crossed=np.zeros(cells + -cells % 8, np.uint8),
        alive=np.ones(cells, np.bool_),
        last_spike_us=np.full(cells, LONG_AGO_US),
        ready=np.ones(cells, np.float32),
        reserve=np.ones(cells, np.float32),
        salience=np.zeros(cells, np.float32),
        last_scaled_us=np.full(cells, LONG_AGO_US),
        weights=network.grown_weights.copy(),
        last_pulse_us=np.full(electrodes, LONG_AGO_US),
        last_heard_us=np.full(electrodes, LONG_AGO_US),
        fatigue_hz=np.zeros(contacts.axons.shape, np.float32),
        stress_nc=np.zeros(electrodes),
        injury=np.zeros(electrodes),
        contact=np.ones(electrodes),
        site_gain=np.full(electrodes, settings.evoked_gain),
        queue=np.zeros((4096, 2), np.int64),
    )
    return Dish(body, network, contacts, state, faults)
