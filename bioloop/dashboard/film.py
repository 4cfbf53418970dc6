"""A replay's frames, kept on disk and found by time."""

import os
import tempfile
import zlib
from array import array
from bisect import bisect_right
from typing import Any

import msgpack


class Film:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._times_s, self._offsets = array("d"), array("q", [0])

    def add(self, frame: dict[str, Any]) -> None:
        self._file.write(zlib.compress(msgpack.packb(frame), 1))
        self._times_s.append(frame["time_s"])
        self._offsets.append(self._file.tell())

    def at(self, time_s: float) -> dict[str, Any] | None:
        """The latest by then. None if the replay has not come that far."""
        count = bisect_right(self._times_s, time_s + 1e-9)
        if not count:
            return None
        if count == len(self._times_s):
            interval_s = self._times_s[-1] - self._times_s[max(0, count - 2)]
            if time_s > self._times_s[-1] + 2 * min(interval_s, 60) + 1:
                return None
        start, end = self._offsets[count - 1], self._offsets[count]
        stored = os.pread(self._file.fileno(), end - start, start)
        return dict(msgpack.unpackb(zlib.decompress(stored)))
