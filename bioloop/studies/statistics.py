"""Intervals, comparisons and group sizes. Every value that comes in stands for one culture."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import sqrt
from statistics import fmean, stdev

from scipy import special

ALPHA, POWER = 0.05, 0.8
MAX_CULTURES = 10_000
# A small pilot often understates the spread, so a second size allows for this upper bound of it.
SPREAD_CONFIDENCE = 0.8


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% t interval, which needs two cultures that differ."""

    cultures: int
    mean: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Comparison:
    paired: bool
    cultures: int
    """Pairs, or the size of the smaller group."""
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    effect: float | None = None
    """The difference that the next two sizes are for."""
    cultures_needed: int | None = None
    cultures_needed_cautious: int | None = None


def estimate(values: Iterable[float]) -> Estimate:
    found = list(values)
    if len(found) < 2:
        return Estimate(len(found), *found)
    if len(set(found)) == 1:
        return Estimate(len(found), found[0])
    mean = fmean(found)
    margin = critical_t(len(found) - 1) * stdev(found) / sqrt(len(found))
    return Estimate(len(found), mean, mean - margin, mean + margin)


def compare(
    ours: Mapping[str, float], theirs: Mapping[str, float], effect: float | None = None
) -> Comparison:
    """Ours less theirs, by culture: paired if two or more are shared, and otherwise Welch's test.

    Group sizes are for `effect`, or without it for the difference that was seen.
    """
    shared = sorted(ours.keys() & theirs.keys())
    unshared = [[side[key] for key in sorted(side.keys() - set(shared))] for side in (ours, theirs)]
    paired = len(shared) >= 2 or (bool(shared) and not all(unshared))
    samples = [[ours[key] - theirs[key] for key in shared]] if paired else unshared
    count = min(map(len, samples))
    if not count:
        return Comparison(paired, 0)
    difference = fmean(samples[0]) - (0 if paired else fmean(samples[1]))
    if count < 2:
        return Comparison(paired, count, difference)
    errors = [stdev(sample) ** 2 / len(sample) for sample in samples]
    if not any(errors):
        return Comparison(paired, count, difference)
    freedom = sum(errors) ** 2 / sum(
        error**2 / (len(sample) - 1) for error, sample in zip(errors, samples, strict=True)
    )
    margin = critical_t(freedom) * sqrt(sum(errors))
    p = float(2 * special.stdtr(freedom, -abs(difference) / sqrt(sum(errors))))
    spread = sqrt(fmean(stdev(sample) ** 2 for sample in samples))
    widest = spread * sqrt(freedom / special.chdtri(freedom, SPREAD_CONFIDENCE))
    effect = effect or abs(difference)
    sizes = [cultures_needed(effect / sd, paired) for sd in (spread, widest)]
    return Comparison(
        paired, count, difference, difference - margin, difference + margin, p, effect, *sizes
    )


def cultures_needed(effect_in_sds: float, paired: bool) -> int | None:
    """Pairs, or cultures in each group, for a two-sided t-test. None past MAX_CULTURES."""
    groups = 1 if paired else 2
    for count in range(2, MAX_CULTURES + 1):
        freedom, shift = groups * (count - 1), effect_in_sds * sqrt(count / groups)
        # The noncentral t is NaN far out in its tail, where the power is 1.
        if not special.nctdtr(freedom, shift, critical_t(freedom)) > 1 - POWER:
            return count
    return None


def critical_t(freedom: float) -> float:
    return float(special.stdtrit(freedom, 1 - ALPHA / 2))
