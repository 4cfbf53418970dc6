"""The agent's own account of stimulation, which outlasts hosts and, on disk, the agent."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from time import time_ns

from bioloop.device.dose_files import Bout, Span, beyond, length_us, read_bouts, shifted
from bioloop.rig.array import DAY_US
from bioloop.rig.gate import MINUTE_US, Gate
from bioloop.rig.limits import Limits
from bioloop.storage import Claim, write_atomically

# Pulses closer together than this are one bout, and the time between them counts.
BOUT_GAP_US = 10_000_000
# A bout counts until this long after its last pulse, so that lone pulses are not free.
BOUT_TAIL_US = 1_000_000
# A session, and its dose, ends after this long without a pulse.
SESSION_GAP_US = 10 * MINUTE_US
# How far ahead of delivery the file is kept.
AHEAD_US = 10_000_000
_NOTHING = 1e-9


class Ledger:
    """`path` is None for a simulated culture, which ends with the agent."""

    def __init__(self, limits: Limits, now_us: int, path: Path | None, array: str = "") -> None:
        self._limits, self._array = limits, array
        self._to_unix_us = time_ns() // 1000 - now_us
        self._bouts: list[Bout] = []
        self._elsewhere: list[Span] = []
        self._current: Bout | None = None
        self._carried_nc = 0.0
        self._written_until_us = self._counted_until_us = self._earlier_us = 0
        self.descriptor: int | None = None
        if path:
            self._claim = Claim(path.with_suffix(".lock"), f"the dose ledger {path}")
            stored = [bout.shifted(-self._to_unix_us) for bout in read_bouts(path)]
            self._bouts = [bout for bout in stored if bout.end_us > now_us - DAY_US]
            write_atomically(path, b"".join(map(self._line, self._bouts)))
            self.descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        # The file does not say when within its last minute each pulse fell.
        self.held_until_us = self._bouts[-1].end_us + MINUTE_US if self._bouts else -math.inf

    def count_in(self, spans: Sequence[Span], unix_spans: Sequence[Span]) -> None:
        """Before the first pulse: what other ledgers hold takes from the day, too."""
        others = [*spans, *shifted(unix_spans, -self._to_unix_us)]
        self._elsewhere = beyond(others, self._spans(self._bouts))

    def spans_us(self, now_us: int) -> list[Span]:
        """What counts toward the daily limit, in order."""
        return sorted(span for span in self._spans(self._bouts) if span[1] > now_us - DAY_US)

    def minutes_used(self, now_us: int) -> float:
        """In the last 24 hours."""
        return self._used_us(self._bouts, now_us) / MINUTE_US

    def session_began_us(self, time_us: int) -> int | None:
        """The start of the session that a pulse at this time would join, if there is one."""
        joins = self._bouts and time_us - self._bouts[-1].end_us <= SESSION_GAP_US
        return self._bouts[-1].session_start_us if joins else None

    def session_nc(self, gate: Gate) -> float:
        """The latest session's dose on its most stimulated electrode."""
        if self._current is None and self._bouts:
            return self._bouts[-1].session_nc
        return self._carried_nc + max(gate.dose_nc().values(), default=0.0)

    def limits_for_new_gate(self, time_us: int) -> Limits | None:
        """What is left of the session that a pulse at this time joins. None if the gate stays."""
        if (began_us := self.session_began_us(time_us)) is None:
            self._carried_nc = 0.0
            return self._limits
        if self._current:
            return None
        self._carried_nc = self._bouts[-1].session_nc
        minutes = (time_us - began_us) / MINUTE_US
        return replace(
            self._limits,
            dose_per_session_nc=max(_NOTHING, self._limits.dose_per_session_nc - self._carried_nc),
            session_minutes=max(_NOTHING, self._limits.session_minutes - max(0, minutes)),
        )

    def allowed_until_us(self, time_us: int) -> float:
        """Where the day's allowance would end, for stimulation that goes on from `time_us`."""
        bout = self._bout_at(time_us)
        if bout is None:
            return time_us + self._allowance_us() - self._used_us(self._bouts, time_us)
        if time_us + AHEAD_US // 2 > self._counted_until_us:
            self._count_earlier_bouts(time_us)
        return bout.start_us + self._allowance_us() - self._earlier_us

    def book(self, first_us: int, last_us: int, gate: Gate) -> None:
        """Call when pulses are admitted, before the device has them."""
        bout = self._bout_at(first_us)
        if bout is None:
            self._settle(gate)
            began_us = self.session_began_us(first_us)
            bout = Bout(first_us, 0, first_us if began_us is None else began_us, 0.0, self._array)
            self._bouts = [old for old in self._bouts if old.end_us > first_us - DAY_US] + [bout]
            self._current, self._written_until_us = bout, first_us
            self._count_earlier_bouts(first_us)
        bout.end_us = last_us + BOUT_TAIL_US
        if bout.end_us + AHEAD_US // 2 > self._written_until_us:
            self._written_until_us = bout.end_us + AHEAD_US
            most_nc = self.session_nc(gate) + self._limits.dose_per_minute_nc
            self._append(replace(bout, end_us=self._written_until_us, session_nc=most_nc))

    def close(self, gate: Gate) -> None:
        if self.descriptor is not None:
            try:
                self._settle(gate)
                os.fsync(self.descriptor)
            finally:
                os.close(self.descriptor)
                self.descriptor = None
                self._claim.release()

    def _allowance_us(self) -> float:
        return self._limits.daily_minutes * MINUTE_US

    def _count_earlier_bouts(self, time_us: int) -> None:
        self._earlier_us = self._used_us(self._bouts[:-1], time_us)
        self._counted_until_us = time_us + AHEAD_US

    def _bout_at(self, time_us: int) -> Bout | None:
        bout = self._current
        return bout if bout and time_us - bout.end_us < BOUT_GAP_US - BOUT_TAIL_US else None

    def _spans(self, bouts: list[Bout]) -> list[Span]:
        return self._elsewhere + [(bout.start_us, bout.end_us) for bout in bouts]

    def _used_us(self, bouts: list[Bout], now_us: int) -> int:
        return length_us(self._spans(bouts), now_us - DAY_US)

    def _settle(self, gate: Gate) -> None:
        """Replace what was written ahead with what was used."""
        if self._current:
            self._append(replace(self._current, session_nc=self.session_nc(gate)))

    def _append(self, bout: Bout) -> None:
        if self.descriptor is not None:
            append(self.descriptor, self._line(bout))

    def _line(self, bout: Bout) -> bytes:
        return bout.shifted(self._to_unix_us).packed()


def append(descriptor: int, data: bytes) -> None:
    """Straight to the system, so that it outlives this process however that ends."""
    while data:
        data = data[os.write(descriptor, data) :]
