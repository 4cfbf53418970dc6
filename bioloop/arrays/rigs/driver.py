"""Joins a spike source and a stimulator into one array.

A thread takes in the recording and fires each pulse when it is due. Neither device has a queue
or a watchdog, so the queue is here, and it dies with this process.
"""

import math
import select
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict

from bioloop.arrays.rigs.alignment import AlignedClock
from bioloop.arrays.rigs.dispatch import Dispatcher
from bioloop.arrays.rigs.feed import Feed
from bioloop.arrays.rigs.parts import PATIENCE_S, Source, Stimulator
from bioloop.arrays.rigs.timing_trial import TimingTrial
from bioloop.errors import Fault
from bioloop.rig.clock import Interrupted, RealClock, wake_promptly
from bioloop.rig.driver import ArrayInfo, Driver
from bioloop.rig.signals import Command, Pulse, Reply, Status

# No pulse is sent while the recording is this much further behind than it should be.
STALLED_US = 100_000
LONGEST_WAIT_US = 50_000
# The longest that a stop request waits to be seen. Each look may hold up a pulse.
NAP_S = 0.02
# Python lets a busy thread keep others waiting for 5 ms, which would make pulses late.
SWITCH_INTERVAL_S = 0.0002


class RigDriver(Driver):
    def __init__(self, info: ArrayInfo, source: Source, stimulator: Stimulator) -> None:
        """Both are open and silent. `close` closes whatever is put in `held`."""
        self.info, self._stimulator, self.held = info, stimulator, ExitStack()
        self._clock = AlignedClock(RealClock())
        self._feed = Feed(source, self._clock)
        self._dispatcher = Dispatcher(stimulator, self._clock, info.capabilities.timing_us)
        self._measured = TimingTrial(self._feed, stimulator, self._clock).run(info.capabilities)
        self._command = Command(0, 0, 0, 0)
        self._objection = ""
        self._fault: Fault | None = None
        self._news = threading.Condition()
        self._wanted_us = math.inf
        self._reply_from_us = self._clock.now_us()
        self._bell, self._bell_push = map(self.held.enter_context, socket.socketpair())
        self.held.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        self._thread: threading.Thread | None = None
        self._start_thread()

    def now_us(self) -> int:
        with self._news:
            return self._clock.now_us()

    def send(self, command: Command) -> None:
        with self._news:
            self._raise_fault()
            self._command = command
            self._objection = self._stimulator.prepare(command.pulses) if command.pulses else ""
            if command.pulses and not self._objection:
                self._dispatcher.queue += command.pulses
                self._bell_push.send(b"!")

    def receive(self, interrupted: Interrupted) -> Reply | None:
        until_us = self._command.read_until_us
        while self._feed.complete_us < until_us:
            self._raise_fault()
            if interrupted():
                return None
            self._await(until_us)
        with self._news:
            self._raise_fault()
            return self._reply(until_us, until_us)

    def stop(self) -> Reply:
        """Never raises."""
        until_us = self._drain()
        with self._news:
            reply = self._reply(min(until_us, self._feed.complete_us), math.inf)
            if self._fault:
                return reply._replace(status=Status.LOST, reason=str(self._fault))
            return reply

    def arm(self, shapes: Sequence[Pulse]) -> None:
        self._drain()
        self._raise_fault()
        self._end_thread()
        try:
            self._stimulator.arm(shapes)
            self._feed.restart()
            TimingTrial(self._feed, self._stimulator, self._clock).settle()
        except (Fault, OSError) as error:
            self._fail(error)
        self._raise_fault()
        self._reply_from_us = self._clock.now_us()
        self._start_thread()

    def close(self) -> None:
        self._end_thread()
        self._fault = self._fault or Fault(f"array {self.info.name} is closed")
        self.held.close()

    def measurements(self) -> dict[str, int]:
        return asdict(self._measured)

    def _drain(self) -> int:
        """Send no more, and wait for the marks of what was sent. Returns the time of the stop."""
        dispatcher, deadline_s = self._dispatcher, time.monotonic() + PATIENCE_S
        with self._news:
            dispatcher.queue.clear()
            self._objection, until_us = "", self._clock.now_us()
        while not self._fault and time.monotonic() < deadline_s:
            if self._await(until_us, lambda: not dispatcher.waiting):
                break
        with self._news:
            dispatcher.give_up(math.inf)
        return until_us

    def _await(self, until_us: int, also: Callable[[], bool] = lambda: True) -> bool:
        """For a moment only."""
        with self._news:
            self._wanted_us = until_us
            done = self._news.wait_for(lambda: self._feed.complete_us >= until_us and also(), NAP_S)
            self._wanted_us = math.inf
            return done

    def _reply(self, until_us: int, pulses_until_us: float) -> Reply:
        feed, dispatcher, from_us = self._feed, self._dispatcher, self._reply_from_us
        if reason := feed.gaps.reason_in(min(from_us, until_us - 1), until_us):
            status = Status.LOST
        elif reason := self._objection:
            status = Status.REFUSED
        elif reason := dispatcher.doubt_about(from_us, until_us):
            status = Status.LATE
        else:
            status, reason, feed.notice = Status.OK, feed.notice, ""
        spikes, pulses = feed.take(until_us), dispatcher.take(pulses_until_us)
        self._objection, self._reply_from_us = "", max(from_us, until_us)
        window_us = from_us, self._reply_from_us
        return Reply(self._command.sequence, status, *window_us, spikes, *pulses, reason)

    def _raise_fault(self) -> None:
        if self._fault:
            raise self._fault

    def _start_thread(self) -> None:
        self._thread = threading.Thread(target=self._run, name="rig", daemon=True)
        self._thread.start()

    def _end_thread(self) -> None:
        thread, self._thread = self._thread, None
        if thread:
            self._bell_push.send(b"!")
            thread.join()

    def _run(self) -> None:
        wake_promptly()
        bell = self._bell.fileno()
        descriptors = [*self._feed.source.descriptors(), *self._stimulator.descriptors()]
        try:
            while self._thread:
                with self._news:
                    wait_us = self._step()
                if bell in select.select([bell, *descriptors], [], [], wait_us / 1e6)[0]:
                    self._bell.recv(4096)
        except Exception as error:  # Whatever ends this thread must reach the loop.
            with self._news:
                self._fail(error)

    def _step(self) -> float:
        """Returns how long there is nothing to do, unless something arrives."""
        feed, dispatcher = self._feed, self._dispatcher
        self._stimulator.listen()
        behind_us = self._clock.stream_us() - feed.until_us - self.info.capabilities.latency_us
        wait_us = dispatcher.fire_due(heard=behind_us < STALLED_US)
        if feed.pump():
            marks, feed.marks = feed.marks, []
            for mark in marks:
                dispatcher.confirm(*mark)
            dispatcher.expire(feed.complete_us)
            if feed.complete_us >= self._wanted_us:
                self._news.notify()
            return 0
        return min(wait_us, LONGEST_WAIT_US)

    def _fail(self, error: Exception) -> None:
        self._dispatcher.queue.clear()
        with suppress(Fault, OSError):
            self._stimulator.silence()
        cause = error if isinstance(error, Fault | OSError) else repr(error)
        self._fault = Fault(f"array {self.info.name}: {cause}")
