"""One well's spikes in the form that every reader gives, whatever the file held."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bioloop.errors import InputError

MAX_SPIKES = 200_000_000
NOMINAL_PITCH_UM = 200.0
"""For files that give the order of the electrodes but not their spacing."""


@dataclass(frozen=True, eq=False)
class Recording:
    """Times are sorted and run from 0 to `duration_s`, with pauses in recording cut out."""

    well: str | None
    """None for a single dish."""
    times_s: NDArray[np.float64]
    electrodes: NDArray[np.int32]
    """For each spike, an index into `labels`."""
    labels: tuple[str, ...]
    positions_um: NDArray[np.float64] | None
    """x and y for each label, one a row."""
    duration_s: float
    pulse_times_s: NDArray[np.float64]
    """Stimulation, where the file records it. `times_s` still holds the artifacts."""
    notes: tuple[str, ...]
    """What the reader had to assume or leave out."""


def assemble(
    times_s: ArrayLike,
    electrodes: ArrayLike,
    labels: Sequence[str],
    spans_s: ArrayLike | None,
    *,
    well: str | None = None,
    positions_um: ArrayLike | None = None,
    pulse_times_s: ArrayLike = (),
    notes: Sequence[str] = (),
) -> Recording:
    """`spans_s` are the (start, end) of what was recorded, on the file's clock, if it says."""
    times, numbers = np.asarray(times_s, np.float64), np.asarray(electrodes, np.int32)
    if not np.isfinite(times).all():
        raise InputError("some spike times are not finite numbers")
    if len(numbers) and not 0 <= numbers.min() <= numbers.max() < len(labels):
        raise InputError(f"some spikes are on none of its {len(labels)} electrodes")
    times, numbers = in_time_order(times, numbers)
    if spans_s is None:
        spans_s = first_to_last(times)
        notes = [*notes, "no recording window is stored, so the duration is first to last spike"]
    spans = _merged(spans_s)

    recorded_times, inside = _on_recorded_time(times, spans)
    if outside := len(times) - len(recorded_times):
        window = f"the recording window ({spans[0, 0]:g} to {spans[-1, 1]:g} s)"
        if outside > len(times) / 2:
            raise InputError(f"spikes run from {times[0]:g} to {times[-1]:g} s, outside {window}")
        notes = [*notes, f"{outside} spikes outside {window} are left out"]
        numbers = numbers[inside]
    pulses = np.sort(np.asarray(pulse_times_s, np.float64), kind="stable")
    pulses, _ = _on_recorded_time(pulses, spans)

    positions = None if positions_um is None else np.asarray(positions_um, np.float64)
    if positions is not None and not (
        positions.shape == (len(labels), 2) and np.isfinite(positions).all()
    ):
        positions = None
    duration_s = float(np.cumsum(np.diff(spans))[-1])
    return Recording(
        well, recorded_times, numbers, tuple(labels), positions, duration_s, pulses, tuple(notes)
    )


def pooled(trains: Sequence[ArrayLike]) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """Times and electrode numbers from one list of times for each electrode."""
    flat = [np.ravel(np.asarray(train, np.float64)) for train in trains]
    numbers = np.repeat(np.arange(len(flat), dtype=np.int32), [len(train) for train in flat])
    return np.concatenate([np.empty(0), *flat]), numbers


def in_time_order(
    times_s: NDArray[np.float64], electrodes: NDArray[np.int32]
) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    if np.all(times_s[1:] >= times_s[:-1]):
        return times_s, electrodes
    # The stable sort merges runs, so it is linear for files stored electrode by electrode.
    order = np.argsort(times_s, kind="stable")
    return times_s[order], electrodes[order]


def first_to_last(times_s: NDArray[np.float64]) -> tuple[float, float]:
    if not len(times_s) or times_s.min() == times_s.max():
        raise InputError(
            f"it holds {len(times_s)} spikes and no recording window, so its duration is unknown"
        )
    return float(times_s.min()), float(times_s.max())


def column_row_positions(labels: Sequence[str]) -> NDArray[np.float64] | None:
    """For labels of a column digit and then a row digit, as MCS and Axion write them."""
    if not all(re.fullmatch("[1-8]{2}", label) for label in labels):
        return None
    return np.array([[NOMINAL_PITCH_UM * (int(digit) - 1) for digit in label] for label in labels])


def require_spike_count(count: int) -> None:
    """Called before reading, since a small compressed file can declare any number."""
    if count > MAX_SPIKES:
        raise InputError(f"it holds {count:,} spikes; allowed: up to {MAX_SPIKES:,}")


def _merged(spans_s: ArrayLike) -> NDArray[np.float64]:
    spans = np.asarray(spans_s, np.float64).reshape(-1, 2)
    lengths = np.diff(spans)
    if not (np.isfinite(spans).all() and np.all(lengths >= 0) and lengths.sum() > 0):
        raise InputError(f"its recording window is empty or backwards: {spans[:3].tolist()} s")
    spans = spans[np.argsort(spans[:, 0])]
    starts, ends = spans[:, 0], np.maximum.accumulate(spans[:, 1])
    pauses = starts[1:] > ends[:-1]
    return np.column_stack([starts[np.r_[True, pauses]], ends[np.r_[pauses, True]]])


def _on_recorded_time(
    times_s: NDArray[np.float64], spans_s: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The sorted times within the spans, once those are laid end to end; and which they are."""
    inside = np.zeros(len(times_s), np.bool_)
    recorded_s, filled, elapsed_s = np.empty(len(times_s)), 0, 0.0
    for start_s, end_s in spans_s:
        first, last = times_s.searchsorted(start_s), times_s.searchsorted(end_s, "right")
        inside[first:last] = True
        piece = recorded_s[filled : filled + last - first]
        np.subtract(times_s[first:last], start_s, out=piece)
        piece += elapsed_s
        filled, elapsed_s = filled + len(piece), elapsed_s + (end_s - start_s)
    return recorded_s[:filled], inside
