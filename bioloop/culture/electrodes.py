"""Lays an array under the cells: what each electrode hears, excites and disturbs."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from bioloop.culture.parts import REFERENCE_UA, Contacts, Doubles, Floats, Indices, Mask, Network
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
SHORTEST_DRIFT_H, LONGEST_DRIFT_H = (4, 48), (12, 168)
"""The periods of each electrode's two waves."""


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
    nearest = np.empty((len(sites_um), NEAREST_CELLS), np.int32)
    x_um, y_um = plating.positions_um.T
    for site, (site_x_um, site_y_um) in enumerate(sites_um):
        squared = (x_um - site_x_um) ** 2 + (y_um - site_y_um) ** 2
        cells = np.argpartition(squared, NEAREST_CELLS)[:NEAREST_CELLS]
        nearest[site] = cells[np.argsort(squared[cells])]
    return nearest


def _clarity(working: Mask, faults: Faults, traits: Traits, random: np.random.Generator) -> Doubles:
    """The chance that each electrode detects a spike of each of its nearest cells."""
    sound = random.permutation(np.setdiff1d(np.flatnonzero(working), faults.noisy))
    covered = sound[: max(1, round(traits.coverage * len(sound)))]
    heard = np.zeros(len(working))
    heard[covered] = 10 ** (traits.hearing_spread * _spread_evenly(len(covered), random))
    return np.clip(traits.cells_heard * heard[:, None] - np.arange(NEAREST_CELLS), 0, 1)


def _heard_targets(apart_um: Doubles, clarity: Doubles, random: np.random.Generator) -> Indices:
    """Where each site's pulses are heard: best at a clear electrode nearby, then at a few others.

    The largest Gumbel draws are a sample weighted by the exponential of what is added to them.
    """
    audible = 50 * (clarity[:, 0] - np.eye(len(clarity)))
    nearby = random.gumbel(size=apart_um.shape) - 2 * apart_um / AXON_REACH_UM
    best = np.argmax(nearby + audible, axis=1)[:, None]
    others = random.gumbel(size=apart_um.shape) - apart_um / AXON_REACH_UM + np.minimum(audible, 10)
    np.put_along_axis(others, best, -np.inf, axis=1)
    return np.hstack([best, np.argsort(-others, axis=1)[:, :WEAKER_TARGETS]]).astype(np.int32)


def _passing_axons(
    sites_um: Doubles, plating: Plating, network: Network, random: np.random.Generator
) -> Indices:
    """Mostly unheard cells. Hubs' axons range widely, and inhibitory ones count double."""
    near_hubs = np.argsort(plating.distance_um(sites_um, network.hubs[None]), axis=1)[:, :6]
    reach_um = np.full(len(sites_um), AXON_REACH_UM)
    cells = plating.cells_around(sites_um, reach_um, 2 * OTHER_AXONS, random)
    inhibitory_first = np.argsort(~network.inhibitory[cells], axis=1, kind="stable")
    hubs = network.hubs[random.permuted(near_hubs, axis=1)[:, :HUB_AXONS]]
    return np.hstack([hubs, np.take_along_axis(cells, inhibitory_first[:, :OTHER_AXONS], axis=1)])


def _recruitment(
    working: Mask, axons: Indices, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Each axon's threshold and reliability. The first axon of a site is its best target's."""
    coupling = np.zeros(len(working))
    coupling[working] = np.exp(COUPLING_SPREAD * _spread_evenly(int(working.sum()), random))
    share = random.random(np.shape(axons)) ** 2
    threshold_ua = MEDIAN_THRESHOLD_UA * random.lognormal(0, 0.3, share.shape)
    threshold_ua[:, 0] = np.minimum(threshold_ua[:, 0], 0.75 * REFERENCE_UA)
    # This makes up for the pulses at the reference amplitude that miss the best one's threshold.
    share[:, 0] = 1 + (threshold_ua[:, 0] / REFERENCE_UA) ** 6
    reliability = np.minimum(MEDIAN_COUPLING * coupling[:, None] * share, 1)
    return threshold_ua.astype(np.float32), reliability.astype(np.float32)


def _artifact_pickup(apart_um: Doubles, working: Mask) -> tuple[Indices, Floats]:
    """A site's first neighbour is itself."""
    by_distance = np.argsort(apart_um - np.eye(len(working)), axis=1, kind="stable")
    neighbours = by_distance[:, :ARTIFACT_NEIGHBOURS].astype(np.int32)
    pickup = 1 / (1 + (np.take_along_axis(apart_um, neighbours, 1) / ARTIFACT_REACH_UM) ** 3)
    pickup[:, 0] = 3
    return neighbours, (pickup * working[neighbours] * working[:, None]).astype(np.float32)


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
    working = np.isin(np.arange(count), np.setdiff1d(geometry.usable, faults.dead))

    clarity = _clarity(working, faults, traits, random)
    nearest_cells = _nearest_cells(plating, sites_um)
    listeners, ranks = np.nonzero(clarity)
    first_listener, by_cell = group_by(nearest_cells[listeners, ranks], plating.count)
    noise_hz = working * random.uniform(0.002, 0.02, count)
    noise_hz[list(faults.noisy)] = traits.noisy_hz * random.uniform(0.7, 1.4, len(faults.noisy))

    heard_cells = nearest_cells[_heard_targets(apart_um, clarity, random), 0]
    axons = np.hstack([heard_cells, _passing_axons(sites_um, plating, network, random)])
    threshold_ua, reliability = _recruitment(working, axons, random)
    # 4 ms at 200 µm and 16 ms at 1,700 µm, along axons that are not straight.
    path_um = plating.distance_um(sites_um, axons) * random.uniform(0.9, 1.25, axons.shape)

    neighbours, pickup = _artifact_pickup(apart_um, working)
    periods_s = 3600 * random.uniform(SHORTEST_DRIFT_H, LONGEST_DRIFT_H, (count, 2))
    return Contacts(
        first_listener=first_listener,
        listeners=listeners[by_cell].astype(np.int32),
        clarity=clarity[listeners, ranks][by_cell].astype(np.float32),
        nearest_cells=nearest_cells,
        noise_hz=np.cumsum(noise_hz),
        axons=axons,
        threshold_ua=threshold_ua,
        reliability=reliability,
        latency_us=np.minimum(2400 + 8 * path_um, 19_000).astype(np.int32),
        neighbours=neighbours,
        pickup=pickup,
        drift_waves=np.stack([2 * np.pi / periods_s, random.uniform(0, 2 * np.pi, (count, 2))], -1),
    )
