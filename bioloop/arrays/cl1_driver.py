"""The CL1 driver: single pulses planned on the device's clock, and reads of any span.

It does not use `neurons.loop`, whose period is rounded to whole frames and which ends in an
error when one tick is late. Nor does it use bursts, which an interrupt does not free.
"""

import math
import time
from contextlib import ExitStack
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from bioloop.arrays.cl1_api import FRAME_US, NOTICE_US, first_frame_from, vendor_errors
from bioloop.arrays.cl1_pulses import PulseBook
from bioloop.arrays.cl1_recording import VendorRecording
from bioloop.errors import Fault
from bioloop.rig.clock import NAP_US, Interrupted, never
from bioloop.rig.driver import ArrayInfo, Driver
from bioloop.rig.limits import MAX_LEASE_US
from bioloop.rig.signals import NO_SPIKES, Command, Reply, Spikes, Status

# The device keeps about 5 s. The margin is for the time that the reading takes.
READABLE_US = 4_000_000
CHUNK_US = 500_000
# A pulse that had begun when the interrupt arrived is reported within this time.
SETTLE_US = 1_000
FROZEN_CLOCK_S = 2.0


class Cl1Driver(Driver):
    def __init__(
        self, info: ArrayInfo, cl: Any, neurons: Any, recording: VendorRecording | None
    ) -> None:
        """`neurons` is open and has been interrupted. `close` closes whatever is put in `held`."""
        self.info = info
        self.neurons = neurons
        self.recording = recording
        self.held = ExitStack()
        self._stim_design = cl.StimDesign
        self._all_channels = cl.ChannelSet(*info.geometry.usable)
        self._usable = frozenset(info.geometry.usable)
        self._book = PulseBook()
        self._spikes: list[tuple[int, int]] = []
        self._command = Command(0, 0, 0, 0)
        self._problem: tuple[Status, str] | None = None
        self._clock_us = 0
        self._clock_moved_s = time.monotonic()
        self._closed = False
        self._reply_from_us = self._read_us = self._settled_us()
        self._wait_until(self._read_us)

    def now_us(self) -> int:
        with vendor_errors("tell the time"):
            now_us = int(self.neurons.timestamp()) * FRAME_US
        if now_us < self._clock_us:
            raise Fault("the CL1's clock ran backwards, so the device has restarted")
        if now_us > self._clock_us:
            self._clock_us, self._clock_moved_s = now_us, time.monotonic()
        return now_us

    def send(self, command: Command) -> None:
        self._command = command
        if command.pulses:
            try:
                with vendor_errors("queue pulses"):
                    self._plan(command)
            except Fault:
                self._interrupt()
                raise

    def receive(self, interrupted: Interrupted) -> Reply | None:
        try:
            if not self._read_until(self._command.read_until_us, interrupted):
                return None
            if self.recording:
                self.recording.keep_up(self._read_us)
        except Fault:
            self._interrupt()
            raise
        return self._reply()

    def stop(self) -> Reply:
        if self._closed:
            return self._reply()
        self._interrupt()
        try:
            stopped_us = self.now_us()
            self._read_until(self._settled_us(), never)
            self._book.cancel(stopped_us)
        except Fault as fault:
            self._book.cancel(math.inf)
            self._problem = Status.LOST, str(fault)
        return self._reply()

    def close(self) -> None:
        self._closed = True
        with vendor_errors("close"):
            self.held.close()

    def _plan(self, command: Command) -> None:
        """One plan per time, as each must be newer than the last. A set would sync channels."""
        for time_us, group in groupby(command.pulses, attrgetter("time_us")):
            pulses = list(group)
            plan = self.neurons.create_stim_plan()
            for _, electrode, first_ua, first_us, second_ua, second_us, _ in pulses:
                # The API refuses numpy's numbers.
                design = int(first_us), float(first_ua), int(second_us), float(second_ua)
                plan.stim(int(electrode), self._stim_design(*design), lead_time_us=NOTICE_US)
            if time_us - NOTICE_US < self.now_us():
                # The device would run it at once, outside the blanking.
                self._problem = Status.LATE, "pulses reached the CL1 after their time; not sent"
                return
            plan.run(at_timestamp=first_frame_from(time_us - NOTICE_US))
            for pulse in pulses:
                self._book.expect(pulse)

    def _interrupt(self) -> None:
        with vendor_errors("stop stimulating"):
            self.neurons.interrupt(self._all_channels)

    def _settled_us(self) -> int:
        return self.now_us() + (0 if self.info.virtual_time else SETTLE_US)

    def _wait_until(self, time_us: int, interrupted: Interrupted = never) -> bool:
        """`read` would wait too, but can be neither interrupted nor given a time limit."""
        while not self.info.virtual_time and (left_us := time_us - self.now_us()) > 0:
            if interrupted():
                return False
            if time.monotonic() - self._clock_moved_s > FROZEN_CLOCK_S:
                # This process may itself have been frozen, and the simulator waits for it.
                stood_us = self._clock_us
                time.sleep(FROZEN_CLOCK_S / 4)
                if self.now_us() == stood_us:
                    raise Fault(f"the CL1 has given no data for {FROZEN_CLOCK_S:g} s")
            time.sleep(min(left_us, NAP_US) / 1e6)
        return True

    def _read_until(self, time_us: int, interrupted: Interrupted) -> bool:
        while self._read_us < time_us:
            until_us = min(time_us, self._read_us + CHUNK_US)
            if not self._wait_until(until_us, interrupted):
                return False
            oldest_us = self.now_us() - READABLE_US
            if self._read_us < oldest_us:
                self._skip_to(min(oldest_us + CHUNK_US, time_us))
            else:
                self._read(until_us)
                if self.recording and until_us < time_us:
                    self.recording.keep_up(until_us)
        return True

    def _skip_to(self, time_us: int) -> None:
        """The device has forgotten this span. That only costs nothing if nobody wanted it."""
        command = self._command
        if time_us > min(command.start_us, command.read_until_us) - MAX_LEASE_US:
            self._problem = Status.LOST, "the CL1 had already dropped the data that was asked for"
        self._spikes.clear()
        self._reply_from_us = self._read_us = time_us
        self._book.check_until(time_us)

    def _read(self, until_us: int) -> None:
        first, end = first_frame_from(self._read_us), first_frame_from(until_us)
        strays = []
        if end > first:
            with vendor_errors("read"):
                found = self.neurons.read(end - first, first, analysis=True)
            # A spike's `samples` is never touched: on a device that can block for 2 ms.
            self._spikes += [
                (spike.timestamp * FRAME_US, spike.channel)
                for spike in found.spikes
                if spike.channel in self._usable
            ]
            for stim in sorted(found.stims, key=attrgetter("timestamp", "channel")):
                strays.append(self._book.confirm(stim.timestamp * FRAME_US, stim.channel))
        self._read_us = until_us
        self._book.check_until(until_us)
        if any(strays):
            raise Fault(f"the CL1 {next(filter(None, strays))}")

    def _reply(self) -> Reply:
        delivered, unconfirmed, mistimed = self._book.take()
        status, reason = self._problem or (Status.LATE if mistimed else Status.OK, mistimed)
        spikes = NO_SPIKES
        if self._spikes:
            times_us, electrodes = zip(*sorted(self._spikes), strict=True)
            spikes = Spikes(np.array(times_us, np.int64), np.array(electrodes, np.int32))
        start_us, self._reply_from_us = self._reply_from_us, self._read_us
        self._spikes, self._problem = [], None
        sequence = self._command.sequence
        return Reply(
            sequence, status, start_us, self._read_us, spikes, delivered, unconfirmed, reason
        )
