"""Our simulated culture as a cl-sdk data source, for any program written for a CL1.

CL_SDK_DATA_SOURCE=bioloop.arrays.cl1_source:CultureSource python your_program.py
"""

import os
import signal
import threading
import time
from bisect import bisect_left

from cl.sim import (
    DataSourceBatch,
    DataSourceSpike,
    DataSourceStim,
    SimulatorDataSource,
    SimulatorDataSourceMetadata,
)

from bioloop.arrays import simulated
from bioloop.arrays.cl1_api import FRAME_US
from bioloop.arrays.registry import DriverRequest
from bioloop.rig.signals import Pulse, Purpose


class CultureSource(SimulatorDataSource):  # type: ignore[misc]
    """Gives spike times and channels, artifacts included. Raw samples and waveforms are zero."""

    def __init__(self, culture: str = "sim:mature", **settings: object) -> None:
        """`culture` is `sim:KIND[:SEED]`, and `settings` are that driver's options."""
        # cl-sdk makes one source in the program and another in its subprocess, which gets 15 s.
        # Growing the culture here lets the first one report bad input and compile the kernel.
        self._tissue = simulated.open_driver(DriverRequest(culture, options=settings)).tissue
        self._pulses: list[Pulse] = []

    @property
    def metadata(self) -> SimulatorDataSourceMetadata:
        return SimulatorDataSourceMetadata(seekable=False)

    def open(self) -> None:
        threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()

    def on_stim(self, stim: DataSourceStim) -> None:
        # In real time a pulse can be handed over after its time, and the past cannot be changed.
        time_us = max(stim.timestamp * FRAME_US, self._tissue.now_us)
        first_us, second_us = [*stim.phase_durations_us, 0][:2]
        # The currents have been through float32.
        first_ua, second_ua = (round(ua, 6) for ua in [*stim.phase_currents_uA, 0.0][:2])
        self._pulses.append(
            Pulse(time_us, stim.channel, first_ua, first_us, second_ua, second_us, Purpose.SENSORY)
        )

    def read(self, from_timestamp: int, frame_count: int) -> DataSourceBatch:
        until_us = (from_timestamp + frame_count) * FRAME_US
        self._pulses.sort()
        due = bisect_left(self._pulses, (until_us,))
        times_us, electrodes = self._tissue.advance(until_us, self._pulses[:due])
        del self._pulses[:due]
        frames = (times_us // FRAME_US).tolist()
        return DataSourceBatch(
            spikes=[
                DataSourceSpike(frame, channel, channel_mean_sample=0.0)
                for frame, channel in zip(frames, electrodes.tolist(), strict=True)
            ]
        )


def _end_with_parent(parent: int) -> None:
    """cl-sdk's subprocess would wait for ever for a program that was killed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
