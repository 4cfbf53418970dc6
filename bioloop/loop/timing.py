"""How long each stage of a tick takes, summarised in constant memory."""

from collections.abc import Sequence
from time import perf_counter_ns

import numpy as np

from bioloop.loop.pacer import Pacer
from bioloop.record.tables import STAGES

# Buckets are 1/32 of an octave, about 2%, wide.
_PER_OCTAVE, _OCTAVES = 32, 44
_FOLD_ROWS = 128


class Stopwatch:
    """Times one tick after another. Only real time has its figures in the record."""

    def __init__(self, pacer: Pacer) -> None:
        self.timing = Timing(STAGES)
        self._pacer, self._real_time = pacer, not pacer.array.info.virtual_time
        self._stages_ns, self._lap_began_ns = dict.fromkeys(STAGES, 0), 0

    def start(self) -> None:
        self._lap_began_ns = perf_counter_ns()

    def lap(self, stage: str) -> None:
        now_ns = perf_counter_ns()
        self._stages_ns[stage], self._lap_began_ns = now_ns - self._lap_began_ns, now_ns

    def sent(self) -> None:
        self.lap("send")
        self._stages_ns["response"] = self._since_count_ended_ns()

    def replied(self) -> None:
        """In real time, the wait for the count to end is no part of reading it."""
        self.lap("read")
        if self._real_time:
            self._stages_ns["read"] = self._since_count_ended_ns()

    def keep(self, tick: int) -> None:
        stages_ns = tuple(self._stages_ns.values())
        self.timing.add(stages_ns)
        if self._real_time:
            self._pacer.recorder.add_timing((tick, *stages_ns))

    def _since_count_ended_ns(self) -> int:
        return 1000 * (self._pacer.array.now_us() - self._pacer.time_us)


class Timing:
    def __init__(self, stages: Sequence[str]) -> None:
        self._stages = stages
        self._rows: list[Sequence[int]] = []
        self._histogram = np.zeros((len(stages), _PER_OCTAVE * _OCTAVES), np.int64)
        self._max_ns = np.zeros(len(stages))

    def add(self, stages_ns: Sequence[int]) -> None:
        self._rows.append(stages_ns)
        if len(self._rows) >= _FOLD_ROWS:
            self._fold()

    def summary(self) -> dict[str, dict[str, float]]:
        """The median, 99th percentile and maximum of each stage, in µs."""
        self._fold()
        summary = {}
        for stage, counts, max_ns in zip(self._stages, self._histogram, self._max_ns, strict=True):
            if counts.any():
                buckets = counts.cumsum().searchsorted(counts.sum() * np.array([0.5, 0.99]))
                figures_ns = np.minimum(2 ** ((buckets + 0.5) / _PER_OCTAVE), max_ns)
                figures_us = (np.append(figures_ns, max_ns) / 1000).round(1).tolist()
                summary[stage] = dict(
                    zip(("median_us", "p99_us", "max_us"), figures_us, strict=True)
                )
        return summary

    def _fold(self) -> None:
        if self._rows:
            rows_ns = np.maximum(np.array(self._rows, np.float64), 1)
            self._rows.clear()
            buckets = np.minimum(np.log2(rows_ns) * _PER_OCTAVE, _PER_OCTAVE * _OCTAVES - 1)
            np.add.at(self._histogram, (np.arange(len(self._stages)), buckets.astype(np.intp)), 1)
            np.maximum(self._max_ns, rows_ns.max(0), out=self._max_ns)
