"""Long arrays are worked through in blocks, so that what is made on the way stays in cache."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

BLOCK_SPIKES = 1 << 16


def blocks(count: int, overlap: int = 0) -> Iterator[slice]:
    """Over `count` items, each reaching `overlap` items into the next. There is always one."""
    for start in range(0, max(count, 1), BLOCK_SPIKES):
        yield slice(start, start + BLOCK_SPIKES + overlap)


def places_in(
    marks: NDArray[Any], times: NDArray[Any], side: Literal["left", "right"]
) -> NDArray[np.intp]:
    """`marks.searchsorted(times, side)`, but quicker, since the times are sorted too."""
    if not len(times):
        return np.empty(0, np.intp)
    first, last = marks.searchsorted(times[[0, -1]], side)
    passed_at = times.searchsorted(marks[first:last], "right" if side == "left" else "left")
    return np.repeat(np.arange(first, last + 1), np.diff(passed_at, prepend=0, append=len(times)))


def grouped(pieces: Iterable[Sequence[NDArray[Any]]]) -> Iterator[tuple[int, list[NDArray[Any]]]]:
    """Each piece is columns, led by one of electrodes or wells. Gives each of those its rows."""
    found = defaultdict(list)
    for keys, *columns in pieces:
        order = np.argsort(keys.astype(np.uint16), kind="stable")  # A radix sort, at 16 bits.
        for key, rows in enumerate(np.split(order, np.bincount(keys).cumsum()[:-1])):
            if len(rows):
                found[key].append([column[rows] for column in columns])
    for key in sorted(found):
        yield key, [np.concatenate(parts) for parts in zip(*found.pop(key), strict=True)]
