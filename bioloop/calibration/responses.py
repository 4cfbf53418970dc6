"""Which electrodes answer which sites, how soon, and which sites set off network bursts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import gammainc

from bioloop.calibration.trials import Flags, Floats, Trials

LINK_P = 1e-3
# The chance that any site of a dish which ignores pulses is called responsive.
FALSE_RESPONSE_P = 0.01
TRIGGER_WITHIN_US, TRIGGER_P, TRIGGER_FACTOR = 75_000, 1e-3, 2
LATENCY_BIN_US = 500


@dataclass(frozen=True)
class Responses:
    """Rows are kinds of pulse, such as one for each site. Columns are electrodes."""

    chance: Floats
    """What a pulse adds to the chance that the electrode fires in its slot."""
    error: Floats
    p_value: Floats

    @property
    def links(self) -> Floats:
        """`chance` where it is more than luck, and 0 elsewhere."""
        return np.where(self.p_value < LINK_P, self.chance, 0)

    @property
    def certain(self) -> Flags:
        """The links that stand out even among so many pairs."""
        return np.asarray(self.p_value < FALSE_RESPONSE_P / self.p_value.size)

    def or_clearer(self, other: "Responses") -> "Responses":
        """Pair by pair. Looking twice doubles the chance of a fluke."""
        ours = self.p_value <= other.p_value
        return Responses(
            np.where(ours, self.chance, other.chance),
            np.where(ours, self.error, other.error),
            2 * np.minimum(self.p_value, other.p_value),
        )


def _at_least(seen: Floats, expected: Floats) -> Floats:
    """The Poisson chance of so many events or more."""
    return np.where(seen > expected, gammainc(np.maximum(seen, 1), expected), 1)


def _at_least_ua(trials: Trials, lowest_ua: Mapping[int, float]) -> Flags:
    """For each site, the slots in which it gave a pulse at least that strong."""
    floors_ua = np.array(list(lowest_ua.values())) - 1e-4
    return np.asarray(trials.amplitudes_ua[:, list(lowest_ua)] >= floors_ua)


def regress(stages: Sequence[Trials], pulses: Sequence[Flags], blank_us: int) -> Responses:
    """Least squares over calm slots. `pulses` holds slots by kinds of pulse, for each stage.

    Each stage has its own intercept, and each electrode is fitted only where it could be heard.
    """
    kinds = pulses[0].shape[1]
    intercepts = np.repeat(np.eye(len(stages)), [stage.calm.sum() for stage in stages], axis=0)
    given = np.concatenate([each[stage.calm] for stage, each in zip(stages, pulses, strict=True)])
    design = sparse.csr_array(np.hstack([given, intercepts]))
    fired = np.concatenate([stage.fired(blank_us)[stage.calm] for stage in stages])
    heard = np.concatenate([stage.heard[stage.calm] for stage in stages])
    together = (design.T @ sparse.csr_array(fired)).toarray()
    whole = (design.T @ design).toarray() + 1e-3 * np.eye(design.shape[1])
    chance = np.linalg.solve(whole, together)
    tries = np.repeat(whole.diagonal()[:, None], fired.shape[1], axis=1)
    for electrode in np.flatnonzero(~heard.all(0)):
        missed = design[np.flatnonzero(~heard[:, electrode])]
        rest = whole - (missed.T @ missed).toarray()
        chance[:, electrode] = np.linalg.solve(rest, together[:, electrode])
        tries[:, electrode] = rest.diagonal()
    chance, together, tries = chance[:kinds], together[:kinds], tries[:kinds]
    usual = (fired.sum(0) + 1) / (heard.sum(0) + 1)
    expected = np.maximum(together - chance * tries, usual * tries)
    seen = (together + 0.5) / (tries + 1)
    error = np.sqrt(seen * (1 - seen) / np.maximum(tries, 1))
    return Responses(chance, error, _at_least(together, expected))


def site_responses(
    stages: Sequence[Trials], lowest_ua: Mapping[int, float], blank_us: int
) -> Responses:
    return regress(stages, [_at_least_ua(stage, lowest_ua) for stage in stages], blank_us)


def burst_triggers(stages: Sequence[Trials], sites: Sequence[int]) -> tuple[Floats, Flags]:
    """By site: the chance that a burst follows a pulse, and whether that is beyond the usual."""
    followed, expected, tries = np.zeros((3, len(sites)))
    for stage in stages:
        ahead = -(-TRIGGER_WITHIN_US // stage.slot_us)
        total = np.cumsum(np.pad(stage.bursting, (2 * ahead + 1, ahead)))
        slots = np.arange(len(stage.bursting)) + 2 * ahead
        rested = (total[slots] == total[slots - 2 * ahead]) & stage.known
        soon = (total[slots + ahead] > total[slots])[rested]
        pulsed = stage.pulsed[rested][:, sites]
        followed += pulsed[soon].sum(0)
        tries += pulsed.sum(0)
        expected += pulsed.sum(0) * soon.sum() / max(1, len(soon))
    beyond = (_at_least(followed, expected) < TRIGGER_P) & (followed > TRIGGER_FACTOR * expected)
    return followed / np.maximum(tries, 1), beyond


def evoked_by_latency(trials: Trials, site: int, targets: Flags, blank_us: int) -> Floats:
    """Spikes on the targets after the site's pulses, less those in its other slots."""
    after, other = trials.pulsed[:, site] & trials.calm, ~trials.pulsed[:, site] & trials.calm
    scale = trials.heard[after].sum(0) / np.maximum(trials.heard[other].sum(0), 1)
    excess = trials.latency_counts(after, LATENCY_BIN_US) - scale[:, None] * trials.latency_counts(
        other, LATENCY_BIN_US
    )
    excess[:, : blank_us // LATENCY_BIN_US] = 0
    return np.asarray(excess[targets].sum(0))
