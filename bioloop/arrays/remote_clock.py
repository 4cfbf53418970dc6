"""The host's estimate of a device's clock."""

from bioloop.errors import Fault
from bioloop.rig.clock import Clock

# Twice the error of two ordinary quartz clocks together.
DRIFT = 200e-6
# Further than any drift or coarse device clock explains.
JUMP_US = 250_000


class DeviceClock:
    """Each exchange bounds the offset between the clocks, whatever its delays were.

    A request arrived after it was sent, and its report was sent before it arrived.
    """

    def __init__(self, host: Clock, virtual: bool) -> None:
        self._host = host
        self._virtual = virtual
        self._low_us, self._high_us = -float("inf"), float("inf")
        self._offset_us = 0
        self._bounded_at_us = 0
        self._stamped_us = 0
        self._now_us = 0

    def now_us(self) -> int:
        if not self._virtual:
            self.reach(self._host.now_us() + self._offset_us)
        return self._now_us

    def reach(self, time_us: int) -> None:
        if time_us > self._now_us:
            self._now_us = time_us

    def observe(self, asked_us: int, received_us: int, sent_us: int, answered_us: int) -> None:
        """The first and last times are the host's. Raises `Fault` if the device's clock jumped."""
        if not self._stamped_us <= received_us <= sent_us:
            raise Fault(
                f"its clock went back from {max(self._stamped_us, received_us)} to "
                f"{min(received_us, sent_us)} µs"
            )
        self._stamped_us = sent_us
        if self._virtual:
            return self.reach(sent_us)
        slack_us = (answered_us - self._bounded_at_us) * DRIFT
        self._bounded_at_us = answered_us
        low_us = max(sent_us - answered_us, self._low_us - slack_us)
        high_us = min(received_us - asked_us, self._high_us + slack_us)
        if low_us - high_us > JUMP_US:
            raise Fault(f"its clock jumped by {(low_us - high_us) / 1e6:.2f} s")
        if low_us > high_us:
            low_us, high_us = sent_us - answered_us, received_us - asked_us
        self._low_us, self._high_us = low_us, high_us
        self._offset_us = int(low_us + high_us) // 2
        return None
