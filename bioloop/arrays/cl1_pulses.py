"""Pairs what a CL1 reports, a time and a channel, with the pulses that it was sent."""

from collections import defaultdict, deque

from bioloop.rig.signals import Pulse

# A pulse this close to its time still has its artifact inside the blanking.
ON_TIME_US = 200
# The device delays a pulse while its channel is busy. After this long it is taken as lost.
GIVE_UP_US = 1_000_000


class PulseBook:
    """Every pulse sent ends up as delivered, as unconfirmed, or as cancelled ahead of its time."""

    def __init__(self) -> None:
        self._waiting: defaultdict[int, deque[Pulse]] = defaultdict(deque)
        self._cancelled: dict[tuple[int, int], Pulse] = {}
        self._delivered: list[Pulse] = []
        self._unconfirmed: list[Pulse] = []
        self._mistimed = ""
        self._checked_until_us = 0

    def expect(self, pulse: Pulse) -> None:
        self._waiting[pulse.electrode].append(pulse)

    def confirm(self, time_us: int, electrode: int) -> str:
        """Book a reported pulse at its reported time. Says why if it should not have happened."""
        waiting = self._waiting[electrode]
        if any(abs(pulse.time_us - time_us) <= ON_TIME_US for pulse in waiting):
            while waiting[0].time_us < time_us - ON_TIME_US:
                self._give_up(waiting.popleft())
        elif cancelled := self._cancelled.pop((time_us, electrode), None):
            self._delivered.append(cancelled)
            return f"delivered a pulse on electrode {electrode} after it was told to stop"
        elif waiting:
            off_us = time_us - waiting[0].time_us
            self._mistimed = f"a pulse on electrode {electrode} was {off_us} µs off its time"
        else:
            return f"reported a pulse on electrode {electrode} that bioloop did not send"
        self._delivered.append(waiting.popleft()._replace(time_us=time_us))
        return ""

    def check_until(self, time_us: int) -> None:
        """The device has reported all that it will for the time before `time_us`."""
        due_us = time_us - ON_TIME_US
        for waiting in self._waiting.values():
            for pulse in waiting:
                if pulse.time_us >= due_us:
                    break
                if pulse.time_us >= self._checked_until_us:
                    self._mistimed = f"a pulse on electrode {pulse.electrode} missed its time"
            while waiting and waiting[0].time_us < time_us - GIVE_UP_US:
                self._unconfirmed.append(waiting.popleft())
        self._checked_until_us = due_us
        if self._cancelled:
            self._cancelled = {key: p for key, p in self._cancelled.items() if key[0] >= time_us}

    def cancel(self, from_us: float) -> None:
        """The device was interrupted at `from_us`. Earlier pulses may or may not have gone out."""
        for waiting in self._waiting.values():
            for pulse in waiting:
                if pulse.time_us < from_us:
                    self._unconfirmed.append(pulse)
                else:
                    self._cancelled[pulse.time_us, pulse.electrode] = pulse
        self._waiting.clear()
        self._mistimed = ""  # The cancelled have missed their time on purpose.

    def take(self) -> tuple[list[Pulse], list[Pulse], str]:
        """Since the last call: the delivered, the unconfirmed, and any fault in their timing."""
        taken = self._delivered, self._unconfirmed, self._mistimed
        self._delivered, self._unconfirmed, self._mistimed = [], [], ""
        return taken

    def _give_up(self, pulse: Pulse) -> None:
        self._unconfirmed.append(pulse)
        if pulse.time_us >= self._checked_until_us:
            self._mistimed = f"a pulse on electrode {pulse.electrode} missed its time"
