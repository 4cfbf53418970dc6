"""Lays an array under the cells: what each electrode hears, excites and disturbs."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from bioloop.culture.parts import REFERENCE_UA, Contacts, Doubles, Indices, Network
from bioloop.culture.traits import Traits
from bioloop.culture.wiring import Plating, group_by
from bioloop.rig.geometry import Geometry

NEAREST_CELLS, ARTIFACT_NEIGHBOURS = 10, 32
WEAKER_TARGETS, HUB_AXONS, OTHER_AXONS = 3, 4, 40
AXON_REACH_UM = 700.0
MEDIAN_COUPLING, COUPLING_SPREAD = 0.26, 0.85
"""The chance that a site's best target fires at the reference pulse: log-normal over sites."""
MEDIAN_THRESHOLD_UA = 1.5
ARTIFACT_REACH_UM = 160.0
DRIFT_PERIODS_H = ((4, 12), (48, 168))


class Faults(NamedTuple):
    dead: tuple[int, ...]
    """Broken leads: they neither record nor stimulate."""
    noisy: tuple[int, ...]
    """They report false spikes at a steady rate, and no real ones."""


def draw_faults(geometry: Geometry, random: np.random.Generator) -> Faults:
    """1 to 4 dead and 1 to 3 noisy in every 59, and none on an array of a few electrodes."""
    usable = random.permutation(geometry.usable).tolist()
    dead, noisy = (round(random.uniform(0.6, most) * len(usable) / 59) for most in (4.4, 3.4))
    return Faults(tuple(sorted(usable[:dead])), tuple(sorted(usable[dead : dead + noisy])))


def _spread_evenly(count: int, random: np.random.Generator) -> Doubles:
    """Normal quantiles in random order, so that a dish's median and spread are the stated ones."""
    return random.permutation([NormalDist().inv_cdf((n + 0.5) / count) for n in range(count)])


def _nearest_cells(plating: Plating, sites_um: Doubles) -> Indices:
    nearest = [
        np.argsort(((plating.positions_um - site_um) ** 2).sum(axis=1))[:NEAREST_CELLS]
        for site_um in sites_um
    ]
    return np.array(nearest, np.int32)


def lay_array(
    geometry: Geometry,
    faults: Faults,
    plating: Plating,
    network: Network,
    traits: Traits,
    random: np.random.Generator,
) -> Contacts:
    count, sites_um = geometry.count, np.array(geometry.positions_um, np.float64)
    apart_um = np.linalg.norm(sites_um[:, None] - sites_um, axis=-1)
    working = np.zeros(count, np.bool_)
    working[[site for site in geometry.usable if site not in faults.dead]] = True

    sound = random.permutation(
        [site for site in np.flatnonzero(working) if site not in faults.noisy]
    )
    covered = sound[: max(1, round(traits.coverage * len(sound)))]
    heard = np.zeros(count)
    heard[covered] = 10 ** (traits.hearing_spread * _spread_evenly(len(covered), random))
    clarity = np.clip(traits.cells_heard * heard[:, None] - np.arange(NEAREST_CELLS), 0, 1)
    nearest_cells = _nearest_cells(plating, sites_um)
    listeners, ranks = np.nonzero(clarity)
    first_listener, by_cell = group_by(nearest_cells[listeners, ranks], plating.count)

    noise_hz = working * random.uniform(0.002, 0.02, count)
    noise_hz[list(faults.noisy)] = traits.noisy_hz * random.uniform(0.7, 1.4, len(faults.noisy))

    # A site's best target is a clearly heard cell at another electrode nearby. A few weaker ones
    # are heard further off, some are hubs, whose axons range widely, and the rest go unheard.
    audible = 50 * (clarity[:, 0] - np.eye(count))
    nearby = random.gumbel(size=(count, count)) - 2 * apart_um / AXON_REACH_UM
    best = np.argmax(nearby + audible, axis=1)[:, None]
    further = (
        random.gumbel(size=(count, count)) - apart_um / AXON_REACH_UM + np.minimum(audible, 10)
    )
    np.put_along_axis(further, best, -np.inf, axis=1)
    audience = np.hstack([best, np.argsort(-further, axis=1)[:, :WEAKER_TARGETS]])
    hubs = network.hubs
    near_hubs = np.argsort(plating.distance_um(sites_um, hubs[None]), axis=1)[:, :6]
    # Inhibitory axons branch densely, so twice their share pass an electrode.
    passing = plating.cells_around(sites_um, np.full(count, AXON_REACH_UM), 2 * OTHER_AXONS, random)
    inhibitory_first = np.argsort(~network.inhibitory[passing], axis=1, kind="stable")
    axons = np.hstack([
        nearest_cells[audience, 0],
        hubs[random.permuted(near_hubs, axis=1)[:, :HUB_AXONS]],
        np.take_along_axis(passing, inhibitory_first, axis=1)[:, :OTHER_AXONS],
    ])  # fmt: skip
    coupling = np.zeros(count)
    coupling[working] = np.exp(COUPLING_SPREAD * _spread_evenly(working.sum(), random))
    share = random.random(axons.shape) ** 2
    share[:, 0] = 1
    threshold_ua = MEDIAN_THRESHOLD_UA * random.lognormal(0, 0.3, axons.shape)
    threshold_ua[:, 0] = np.minimum(threshold_ua[:, 0], 0.75 * REFERENCE_UA)
    reliability = MEDIAN_COUPLING * coupling[:, None] * share
    reliability[:, 0] *= 1 + (threshold_ua[:, 0] / REFERENCE_UA) ** 6
    # 4 ms at 200 µm and 16 ms at 1,700 µm, along axons that are not straight.
    path_um = plating.distance_um(sites_um, axons) * random.uniform(0.9, 1.25, axons.shape)

    neighbours = np.argsort(apart_um - np.eye(count), axis=1, kind="stable")[
        :, :ARTIFACT_NEIGHBOURS
    ]
    pickup = 1 / (1 + (np.take_along_axis(apart_um, neighbours, 1) / ARTIFACT_REACH_UM) ** 3)
    pickup[:, 0] = 3
    periods_s = 3600 * random.uniform(*np.transpose(DRIFT_PERIODS_H), (count, 2))
    return Contacts(
        first_listener=first_listener,
        listeners=listeners[by_cell].astype(np.int32),
        clarity=clarity[listeners, ranks][by_cell].astype(np.float32),
        nearest_cells=nearest_cells,
        noise_hz=np.cumsum(noise_hz),
        axons=axons,
        threshold_ua=threshold_ua.astype(np.float32),
        reliability=np.minimum(reliability, 1).astype(np.float32),
        latency_us=np.minimum(2400 + 8 * path_um, 19_000).astype(np.int32),
        neighbours=neighbours.astype(np.int32),
        pickup=(pickup * working[neighbours] * working[:, None]).astype(np.float32),
        drift_waves=np.stack([2 * np.pi / periods_s, random.uniform(0, 2 * np.pi, (count, 2))], -1),
    )
