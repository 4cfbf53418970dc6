"""Plates cells on a dish and grows their synapses, in time linear in the number of cells."""

import numpy as np

from bioloop.culture.parts import DELAY_SLOTS, Doubles, Indices, Network
from bioloop.culture.traits import Traits

SPACING_UM = 57.0
MARGIN_UM = 200.0
DEFAULT_CELLS = range(1000, 20_001)
SYNAPSES_PER_CELL = 64
INHIBITORY_SHARE, HUB_SHARE = 0.2, 0.006
EXCITATORY_REACH_UM, INHIBITORY_REACH_UM = 750.0, 300.0
CONDUCTION_UM_PER_MS = 250.0
WEIGHT_SPREAD, INPUT_SPREAD = 0.7, 0.15


class Plating:
    """Cells on a jittered lattice, so that the cell at a place is found without a search.

    More cells than cover the array make a wider dish, and fewer make a sparser one.
    """

    def __init__(self, sites_um: Doubles, cells: int | None, random: np.random.Generator) -> None:
        low_um, high_um = sites_um.min(axis=0), sites_um.max(axis=0)
        size_um = high_um - low_um + 2 * MARGIN_UM
        covering = int(size_um.prod() / SPACING_UM**2)
        self.count = cells or min(max(covering, DEFAULT_CELLS[0]), DEFAULT_CELLS[-1])
        # Widen the shorter side first.
        area_um2 = self.count * SPACING_UM**2
        size_um = np.maximum(size_um, min(area_um2**0.5, area_um2 / size_um.max()))
        columns = np.clip(round((self.count * size_um[0] / size_um[1]) ** 0.5), 2, self.count // 2)
        self._shape = np.array([columns, -(-self.count // columns)])
        self._size_um = size_um
        self._corner_um = (low_um + high_um - size_um) / 2
        self.sparseness = float((size_um.prod() / area_um2) ** 0.5)
        rows, columns = np.divmod(np.arange(self.count), columns)
        lattice = np.stack([columns, rows], axis=1) + random.random((self.count, 2))
        self.positions_um: Doubles = self._corner_um + lattice / self._shape * size_um

    def cells_at(self, places_um: Doubles) -> Indices:
        """A place beyond the dish's edge is mirrored back into it."""
        share = 1 - np.abs((places_um - self._corner_um) / self._size_um % 2 - 1)
        tile = np.minimum((share * self._shape).astype(np.int32), self._shape - 1)
        cells = tile[..., 1] * self._shape[0] + tile[..., 0]
        return np.asarray(cells - (cells >= self.count) * self._shape[0], np.int32)

    def cells_around(
        self, origins_um: Doubles, reach_um: Doubles, count: int, random: np.random.Generator
    ) -> Indices:
        """`count` cells for each origin, with a chance that falls exponentially with distance."""
        shape = len(origins_um), count
        distance_um = random.gamma(2, 0.5, shape) * reach_um[:, None] * self.sparseness
        angle = random.uniform(0, 2 * np.pi, shape)
        offsets_um = np.stack([distance_um * np.cos(angle), distance_um * np.sin(angle)], axis=-1)
        return self.cells_at(origins_um[:, None] + offsets_um)

    def distance_um(self, origins_um: Doubles, cells: Indices) -> Doubles:
        offsets_um = self.positions_um[cells] - origins_um[:, None]
        return np.asarray(np.hypot(offsets_um[..., 0], offsets_um[..., 1]))


def group_by(keys: Indices, groups: int) -> tuple[Indices, Indices]:
    """Where each key's run starts, and the order that sorts the keys into those runs."""
    starts = np.concatenate([[0], np.cumsum(np.bincount(keys, minlength=groups))])
    return starts.astype(np.int32), np.argsort(keys, kind="stable").astype(np.int32)


def grow_network(plating: Plating, traits: Traits, random: np.random.Generator) -> Network:
    count, positions_um = plating.count, plating.positions_um
    order = random.permutation(count).astype(np.int32)
    inhibitory = np.zeros(count, np.bool_)
    inhibitory[order[: round(INHIBITORY_SHARE * count)]] = True
    hubs = order[-round(HUB_SHARE * count) :].copy()
    is_hub = np.isin(np.arange(count), hubs)

    reach_um = np.where(inhibitory, INHIBITORY_REACH_UM, EXCITATORY_REACH_UM)
    targets = plating.cells_around(positions_um, reach_um, SYNAPSES_PER_CELL, random)
    own = targets == np.arange(count)[:, None]
    targets[own] = (targets[own] + 1) % count
    travel_ms = plating.distance_um(positions_um, targets) / CONDUCTION_UM_PER_MS
    delays = np.minimum(1 + travel_ms.round().astype(np.int32), DELAY_SLOTS - 1)
    lanes = inhibitory[:, None] * count + targets

    # Each cell scales its inputs to a total of its own, as neurons do while they develop.
    weights = random.lognormal(0, WEIGHT_SPREAD, targets.shape)
    weights[hubs] = weights.mean() * random.uniform(0.5, 1.5, SYNAPSES_PER_CELL)
    totals = np.repeat([traits.excitation, traits.inhibition], count)
    totals *= random.lognormal(0, INPUT_SPREAD, 2 * count)
    weights *= totals[lanes] / np.bincount(lanes.ravel(), weights.ravel())[lanes]
    # Some cells also have one synapse that can fire its target alone: the late evoked spikes.
    strong = ~inhibitory & ~is_hub & (random.random(count) < traits.strong_share)
    weights[strong, 0] = traits.strong_weight * random.lognormal(0, 0.2, strong.sum())

    plastic = ~inhibitory[:, None] & ~inhibitory[targets]
    first_input, by_target = group_by(targets[plastic], count)
    return Network(
        inhibitory=inhibitory,
        is_hub=is_hub,
        hubs=hubs,
        targets=targets,
        arrivals=(delays * 2 * count + lanes).astype(np.uint32),
        grown_weights=weights.astype(np.float32),
        kicks=(-traits.kick * np.log((np.arange(2048) + 0.5) / 2048)).astype(np.float32),
        first_input=first_input,
        inputs=np.argwhere(plastic)[by_target].astype(np.int32),
    )
