"""RHX's two data ports as batches. The waveform port is the clock, and shows each pulse."""

import struct
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from bioloop.arrays.rigs.parts import Batch, Events
from bioloop.errors import Fault

BLOCK_SAMPLES = 128
MARKER = -1
"""In a mark, in place of an electrode."""
_BLOCK_MAGIC, _SPIKE_MAGIC = 0x2EF07A08, 0x3AE2710F
_SPIKE = struct.Struct("<I5sIB")
_MAGNITUDE, _AT_COMPLIANCE = 0x00FF, 0x8000
_WRAP = 1 << 32

Count = TypeVar("Count", int, np.ndarray)


class Stream:
    """One run. Each frame has a word for each of `stimulated`, then the digital outputs."""

    def __init__(
        self, rate_hz: int, electrodes: Mapping[str, int], stimulated: Sequence[int], marker: int
    ) -> None:
        self._rate_hz = rate_hz
        self._electrodes = {name.upper().encode(): number for name, number in electrodes.items()}
        self._columns = [*stimulated, MARKER]
        self._masks = np.array([_MAGNITUDE] * len(stimulated) + [1 << marker - 1], np.uint16)
        frame = np.dtype([("sample", "<u4"), ("words", "<u2", (len(self._columns),))])
        self._block = np.dtype([("magic", "<u4"), ("frames", frame, (BLOCK_SAMPLES,))])
        self._waveforms, self._spikes = bytearray(), bytearray()
        self._was_on = np.zeros((1, len(self._columns)), np.bool_)
        self._next_sample = 0
        self._at_compliance: set[int] = set()

    def add(self, waveforms: bytes, spikes: bytes) -> Batch | None:
        """`spikes` must have been read after `waveforms`, and be all that there was."""
        self._waveforms += waveforms
        self._spikes += spikes
        if not (size := len(self._waveforms) // self._block.itemsize * self._block.itemsize):
            return None
        blocks = np.frombuffer(bytes(self._waveforms[:size]), self._block)
        del self._waveforms[:size]
        if (blocks["magic"] != _BLOCK_MAGIC).any():
            raise Fault("RHX's waveform data is not as it was set up; leave its TCP window alone")
        frames = blocks["frames"].reshape(-1)
        samples = self._unwrapped(frames["sample"].astype(np.int64))
        steps = np.diff(samples, prepend=self._next_sample - 1)
        if steps.min() < 1:
            raise Fault("RHX's clock ran backwards, so it was stopped and started again")
        self._next_sample = int(samples[-1]) + 1
        words = frames["words"]
        on = np.concatenate([self._was_on, words & self._masks > 0])
        self._was_on = on[-1:]
        marks = [
            (self._us(int(samples[row])), self._columns[column])
            for row, column in np.argwhere(on[1:] > on[:-1]).tolist()
        ]
        return Batch(
            self._us(self._next_sample),
            # RHX writes a block's spikes after the block.
            self._us(self._next_sample - BLOCK_SAMPLES),
            self._take_spikes(),
            marks,
            "RHX skipped samples" if steps.max() > 1 else "",
            self._compliance_notice(words) if words.max() >= _AT_COMPLIANCE else "",
        )

    def _take_spikes(self) -> Events:
        """Those flagged as likely artifacts too: calibration must see how long artifacts last."""
        size, spikes = len(self._spikes) // _SPIKE.size * _SPIKE.size, []
        for magic, name, sample, _ in _SPIKE.iter_unpack(bytes(self._spikes[:size])):
            if magic != _SPIKE_MAGIC or name not in self._electrodes:
                raise Fault("RHX's spike data is not as it was set up; leave its TCP window alone")
            spikes.append((self._us(self._unwrapped(sample)), self._electrodes[name]))
        del self._spikes[:size]
        return spikes

    def _compliance_notice(self, words: np.ndarray) -> str:
        columns = np.flatnonzero(words[:, :-1].max(0) >= _AT_COMPLIANCE)
        new = sorted({self._columns[column] for column in columns} - self._at_compliance)
        self._at_compliance.update(new)
        return f"electrodes {new} met RHX's voltage limit, and got less current" if new else ""

    def _unwrapped(self, sample: Count) -> Count:
        """The counter has 32 bits, which last 40 hours."""
        earliest = self._next_sample - _WRAP // 2
        unwrapped: Count = earliest + (sample - earliest) % _WRAP
        return unwrapped

    def _us(self, sample: int) -> int:
        return sample * 1_000_000 // self._rate_hz
