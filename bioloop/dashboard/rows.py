"""Columns in time order, cut by time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Columns = dict[str, NDArray[Any]]


class Rows:
    def __init__(self, **types: Any) -> None:
        """Each column's type. There is always a `time_s`."""
        self._columns = {
            name: np.zeros(0, kind) for name, kind in (types | {"time_s": float}).items()
        }

    def add(self, **columns: Any) -> None:
        if not len(columns["time_s"]):
            return
        joined = {
            name: np.concatenate([old, np.asarray(columns[name], old.dtype)])
            for name, old in self._columns.items()
        }
        # What a lost reply held comes after later rows.
        if (np.diff(joined["time_s"][max(0, len(self._columns["time_s"]) - 1) :]) < 0).any():
            order = joined["time_s"].argsort(kind="stable")
            joined = {name: column[order] for name, column in joined.items()}
        self._columns = joined

    def between(self, start_s: float, end_s: float) -> Columns:
        """Both ends are included."""
        times_s = self._columns["time_s"]
        part = slice(times_s.searchsorted(start_s), times_s.searchsorted(end_s, "right"))
        return {name: column[part] for name, column in self._columns.items()}

    def until(self, end_s: float) -> Columns:
        return self.between(-np.inf, end_s)

    def remove_until(self, end_s: float) -> Columns:
        removed = self.until(end_s)
        count = len(removed["time_s"])
        self._columns = {name: column[count:] for name, column in self._columns.items()}
        return removed
