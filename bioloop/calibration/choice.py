"""Chooses electrodes for the information that they carry from encoder to decoder."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from bioloop.calibration.trials import Floats, Trials
from bioloop.rig.geometry import Geometry

# A decoder cancels most of a burst, which reaches all electrodes at once. This much is left.
BURST_NOISE_SHARE = 0.1
NOISE_FLOOR = 0.005
# A feedback site may cost this share of the information by no longer being read.
FEEDBACK_COST_SHARE = 0.02
# An electrode as near to a candidate as this is likely to reach the same cells.
CROWDING_UM = 200.0


def slot_noise(stages: Sequence[Trials], blank_us: int) -> Floats:
    """The variance of each electrode's count in one slot, as a decoder will meet it."""
    calm = sum(stage.fired(blank_us)[stage.calm].sum(0) for stage in stages)
    every = sum(stage.counts(stage.known, blank_us) for stage in stages)
    slots = np.maximum(sum(stage.heard.sum(0) for stage in stages), 1)
    return np.asarray((calm + BURST_NOISE_SHARE * every) / slots + NOISE_FLOOR)


@dataclass(frozen=True)
class Channel:
    """The culture as a noisy linear channel from sites to electrodes."""

    links: Floats
    """Electrodes by electrodes: spikes that a pulse on the row evokes on the column."""
    noise: Floats

    def weights(self, sites: Sequence[int], unread: Collection[int] = ()) -> Floats:
        """For each site, the sum of electrodes that shows its pulses best."""
        links = self.links[list(sites)]
        links[:, [*sites, *unread]] = 0
        # Each site is on half of the time, and evoked spikes are as chancy as any.
        return np.asarray(links / (self.noise + links.sum(0) / 2))

    def bits(self, sites: Sequence[int], unread: Collection[int] = ()) -> float:
        """Carried in four slots by sites that switch on and off independently."""
        signal = self.weights(sites, unread) @ self.links[list(sites)].T
        return float(np.linalg.slogdet(np.eye(len(sites)) + signal)[1] / 2 / np.log(2))

    def best_sites(
        self, candidates: Sequence[int], count: int, avoided: Collection[int]
    ) -> list[int]:
        """Adds the site that gains most, net of the readout lost. Ties keep the given order."""

        def best_beside(others: list[int]) -> int:
            left = [site for site in candidates if site not in others]
            wanted = [site for site in left if site not in avoided] or left
            return max(wanted, key=lambda site: self.bits([*others, site]))

        chosen: list[int] = []
        for _ in range(min(count, len(candidates))):
            chosen.append(best_beside(chosen))
        # An early choice may be the very electrode that later ones would have answered on.
        for site in list(chosen):
            chosen.remove(site)
            chosen.append(best_beside(chosen))
        return chosen

    def feedback_sites(
        self, encoding: Sequence[int], candidates: Sequence[int], count: int
    ) -> list[int]:
        """The strongest of the sites that the decoder can spare, or failing that the cheapest."""
        bits = self.bits(encoding)

        def cost_then_weakness(site: int) -> tuple[float, float]:
            cost = max(bits - self.bits(encoding, [site]), FEEDBACK_COST_SHARE * bits)
            return cost, -self.links[site].sum()

        return sorted(candidates, key=cost_then_weakness)[:count]

    def readout(
        self, encoding: Sequence[int], candidates: Sequence[int], rates_hz: Floats, count: int
    ) -> list[int]:
        """Those that carry most, then the most active: they show the decoder a burst."""
        signal = (self.weights(encoding) * self.links[list(encoding)]).sum(0)
        return sorted(sorted(candidates, key=lambda each: (-signal[each], -rates_hz[each]))[:count])


def spread_out(geometry: Geometry, rates_hz: Floats, count: int) -> list[int]:
    """Sites worth probing on an array too large to probe whole: far apart, and near cells."""
    usable = np.array(geometry.usable)
    if len(usable) <= count:
        return list(geometry.usable)
    positions_um = np.array(geometry.positions_um)[usable]
    apart_um = np.linalg.norm(positions_um[:, None] - positions_um, axis=-1)
    near = np.exp(-apart_um / CROWDING_UM)
    life = 0.05 + near @ np.minimum(rates_hz[usable], 1) / near.sum(1)
    chosen = [int(life.argmax())]
    while len(chosen) < count:
        room = (apart_um[chosen].min(0) + 1e-3) * life
        room[chosen] = -1
        chosen.append(int(room.argmax()))
    return sorted(usable[chosen].tolist())
