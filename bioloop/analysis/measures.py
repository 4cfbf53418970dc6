"""The activity measures. Simulated and real spikes are scored by this one function."""

from dataclasses import dataclass, field, fields

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bioloop.analysis.avalanches import avalanche_sizes, size_exponent
from bioloop.analysis.blocks import blocks
from bioloop.analysis.bursts import Coactivity, simultaneous_share
from bioloop.analysis.recording import in_time_order
from bioloop.errors import InputError

ACTIVE_ABOVE_HZ = 0.1
BUSIEST_SHARE = 0.15
MAX_DURATION_S = 100 * 86_400
MAX_ELECTRODE_NUMBER = 1 << 20
MAX_ACTIVE_ELECTRODES = 4096


@dataclass(frozen=True)
class Activity:
    """A measure is None where the spikes do not define it, such as the STTC of one electrode."""

    spikes: int
    duration_s: float
    active_electrodes: int
    active_rate_hz: float | None
    median_rate_hz: float | None
    log_rate_sd: float | None
    """Standard deviation of log10 rate. Like the two above, over active electrodes."""
    bursts_per_min: float
    burst_length_ms: float | None
    """The median, from a burst's first 50 ms bin to its last."""
    burst_interval_cv: float | None
    burstiness: float | None
    """0 for even firing, 1 if all spikes lie in the busiest 15% of seconds (Wagenaar 2005)."""
    mean_sttc: float | None
    synchrony: float | None
    """Mean correlation between active electrodes, of firing or not in 50 ms bins."""
    synchrony_p: float
    """At most the chance that independent electrodes would fire together this much."""
    simultaneous_share: float
    """Of active electrodes' spikes, those on half of them within 0.1 ms: electrical pickup."""
    avalanches: int
    mean_avalanche_size: float | None
    largest_avalanche: int
    avalanche_exponent: float | None
    rates_hz: NDArray[np.float64] = field(repr=False, compare=False)
    """By electrode number, up to the highest that fired."""
    sttc: NDArray[np.float64] = field(repr=False, compare=False)
    """Between active electrodes, in order of their numbers."""
    bursts_s: NDArray[np.float64] = field(repr=False, compare=False)
    """Start and end of each network burst, one a row."""
    avalanche_sizes: NDArray[np.int64] = field(repr=False, compare=False)

    def summary(self) -> dict[str, int | float | None]:
        """The measures that are single numbers."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.compare}


def measure(times_s: ArrayLike, electrodes: ArrayLike, duration_s: float) -> Activity:
    """Score spikes given in any order, with times from 0 to `duration_s`."""
    times, numbers = _sorted_spikes(times_s, electrodes, duration_s)
    rates_hz, active_times, trains = _active_spikes(times, numbers, duration_s)
    active_hz = rates_hz[rates_hz > ACTIVE_ABOVE_HZ]
    count = len(active_hz)

    together = Coactivity(active_times, trains, count, duration_s)
    bursts_s = together.bursts_s()
    intervals_s = np.diff(bursts_s[:, 0])
    sttc = np.eye(count)
    if count > 1:
        from bioloop.analysis.sttc import sttc_matrix  # Brings numba, which is slow to load.

        sttc = sttc_matrix(active_times, trains, count, float(duration_s))
    sizes = avalanche_sizes(active_times)
    return Activity(
        spikes=len(times),
        duration_s=float(duration_s),
        active_electrodes=count,
        active_rate_hz=float(active_hz.mean()) if count else None,
        median_rate_hz=float(np.median(active_hz)) if count else None,
        log_rate_sd=float(np.log10(active_hz).std()) if count > 1 else None,
        bursts_per_min=float(60 * len(bursts_s) / duration_s),
        burst_length_ms=round(1e3 * float(np.median(np.diff(bursts_s))), 3)
        if len(bursts_s)
        else None,
        burst_interval_cv=float(intervals_s.std() / intervals_s.mean())
        if len(intervals_s) > 1
        else None,
        burstiness=_burstiness(times, duration_s),
        mean_sttc=float(sttc[np.triu_indices(count, 1)].mean()) if count > 1 else None,
        synchrony=together.correlation(),
        synchrony_p=together.p_value(),
        simultaneous_share=simultaneous_share(active_times, count),
        avalanches=len(sizes),
        mean_avalanche_size=float(sizes.mean()) if len(sizes) else None,
        largest_avalanche=int(sizes.max(initial=0)),
        avalanche_exponent=size_exponent(sizes),
        rates_hz=rates_hz,
        sttc=sttc,
        bursts_s=bursts_s,
        avalanche_sizes=sizes,
    )


def coactivity(times_s: ArrayLike, electrodes: ArrayLike, duration_s: float) -> Coactivity:
    """The part of `measure` that gives synchrony."""
    times, numbers = _sorted_spikes(times_s, electrodes, duration_s)
    rates_hz, active_times, trains = _active_spikes(times, numbers, duration_s)
    return Coactivity(active_times, trains, int((rates_hz > ACTIVE_ABOVE_HZ).sum()), duration_s)


def _active_spikes(
    times_s: NDArray[np.float64], numbers: NDArray[np.int32], duration_s: float
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.int32]]:
    """Each electrode's rate; and the active ones' spikes, with those numbered from 0."""
    counts = np.zeros(numbers.max(initial=-1) + 1, np.int64)
    for block in blocks(len(numbers)):
        counts += np.bincount(numbers[block], minlength=len(counts))
    rates_hz = counts / duration_s
    active = rates_hz > ACTIVE_ABOVE_HZ
    if (count := active.sum()) > MAX_ACTIVE_ELECTRODES:
        raise InputError(f"{count} electrodes are active; allowed: up to {MAX_ACTIVE_ELECTRODES}")
    if counts[~active].any():
        kept = active[numbers]
        times_s, numbers = times_s[kept], numbers[kept]
    return rates_hz, times_s, (np.cumsum(active, dtype=np.int32) - 1)[numbers]


def _sorted_spikes(
    times_s: ArrayLike, electrodes: ArrayLike, duration_s: float
) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    times, numbers = np.ascontiguousarray(times_s, np.float64), np.asarray(electrodes)
    if not 0 < duration_s <= MAX_DURATION_S:
        raise InputError(
            f"the duration is {duration_s:g} s; allowed: above 0, up to 100 days. "
            "Are the times in seconds?"
        )
    if times.ndim != 1 or times.shape != numbers.shape:
        raise InputError(f"got {times.size} spike times but {numbers.size} electrode numbers")
    if len(times):
        if not 0 <= times.min() <= times.max() <= duration_s:
            raise InputError(
                f"spike times run from {times.min():g} to {times.max():g} s, "
                f"outside the recording's 0 to {duration_s:g} s"
            )
        whole = numbers.dtype.kind in "iu"
        if not (whole and 0 <= numbers.min() <= numbers.max() <= MAX_ELECTRODE_NUMBER):
            raise InputError(f"electrodes must be integers from 0 to {MAX_ELECTRODE_NUMBER}")
    return in_time_order(times, numbers.astype(np.int32, copy=False))


def _burstiness(times_s: NDArray[np.float64], duration_s: float) -> float | None:
    seconds = int(np.ceil(duration_s))
    busiest = round(BUSIEST_SHARE * seconds)
    if not len(times_s) or not busiest:
        return None
    counts = np.diff(np.searchsorted(times_s, np.arange(seconds)), append=len(times_s))
    share = np.sort(counts)[-busiest:].sum() / len(times_s)
    return float((share - BUSIEST_SHARE) / (1 - BUSIEST_SHARE))
