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
        self._ahead_us = 0

    @property
    def metadata(self) -> SimulatorDataSourceMetadata:
        return SimulatorDataSourceMetadata(seekable=False)

    def open(self) -> None:
        threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()

    def on_stim(self, stim: DataSourceStim) -> None:
        time_us = stim.timestamp * FRAME_US
        first_us, second_us = [*stim.phase_durations_us, 0][:2]
        # The currents have been through float32.
        first_ua, second_ua = (round(ua, 6) for ua in [*stim.phase_currents_uA, 0.0][:2])
        self._pulses.append(
            Pulse(time_us, stim.channel, first_ua, first_us, second_ua, second_us, Purpose.SENSORY)
        )

    def read(self, from_timestamp: int, frame_count: int) -> DataSourceBatch:
        from_us, until_us = from_timestamp * FRAME_US, (from_timestamp + frame_count) * FRAME_US
        self._pulses.sort()
        count = bisect_left(self._pulses, (until_us,))
        due, self._pulses = self._pulses[:count], self._pulses[count:]
        if due and due[0].time_us < from_us:
            # In real time cl-sdk hands a pulse over after its time. Moving it would move its
            # artifacts out of the blanking, so the culture lives through that span again instead.
            self._ahead_us += from_us - due[0].time_us
        ahead_us = self._ahead_us
        times_us, electrodes = self._tissue.advance(
            until_us + ahead_us, [pulse._replace(time_us=pulse.time_us + ahead_us) for pulse in due]
        )
        return DataSourceBatch(
            spikes=[
                DataSourceSpike((time_us - ahead_us) // FRAME_US, channel, channel_mean_sample=0.0)
                for time_us, channel in zip(times_us.tolist(), electrodes.tolist(), strict=True)
                if time_us - ahead_us >= from_us
            ]
        )


def _end_with_parent(parent: int) -> None:
    """cl-sdk's subprocess would wait for ever for a program that was killed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
