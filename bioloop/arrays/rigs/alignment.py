"""The recording's sample clock, as the host can know it."""

from collections import deque

from bioloop.rig.clock import Clock

# The two clocks are taken to run apart by no more than this.
DRIFT = 200e-6
# Pulses aim this far past their time, so that an error in the estimate does not make them early.
GUARD_US = 250
_REMEMBERED_DELAYS = 256


class AlignedClock:
    """`now_us` is the time at which a pulse would start, if it were sent now and met no delay.

    Data can only arrive late, so the freshest block gives the offset between the clocks, less
    the shortest time from the sample to the host. Marks give the rest: a mark's sample, less the
    stream's time when its command left, is that path and the command's together.
    """

    def __init__(self, host: Clock) -> None:
        self.host = host
        self._offset_us = 0.0
        self._observed_us = host.now_us()
        self._delays_us: deque[int] = deque(maxlen=_REMEMBERED_DELAYS)
        self._ahead_us = self._latest_us = 0

    def stream_us(self, host_us: int | None = None) -> int:
        """The newest sample that could have arrived by now, or by that time of the host's."""
        return (self.host.now_us() if host_us is None else host_us) + round(self._offset_us)

    def now_us(self) -> int:
        self._latest_us = max(self._latest_us, self.stream_us() + self._ahead_us)
        return self._latest_us

    def observe_data(self, until_us: int) -> None:
        host_us = self.host.now_us()
        drifted_us = self._offset_us - DRIFT * (host_us - self._observed_us)
        self._offset_us, self._observed_us = max(until_us - host_us, drifted_us), host_us

    def observe_mark(self, sent_stream_us: int, mark_us: int) -> None:
        self._delays_us.append(mark_us - sent_stream_us)
        self._ahead_us = min(self._delays_us) - GUARD_US
