"""Keeps the dose ledger ahead of the pulses, and the gate behind the ledger."""

import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from bioloop.record.dose import Dose, DoseLedger
from bioloop.rig.array import Array
from bioloop.rig.signals import Pulse

# A crash costs the culture at most this much of its day beyond what it was given.
AHEAD_US = 60_000_000


class Allowance:
    """One stretch of stimulation. The gate passes no pulse that the ledger does not yet cover."""

    def __init__(self, array: Array, ledger: DoseLedger, record: str) -> None:
        self._array, self._ledger = array, ledger
        self._left_us = ledger.minutes_left(array.limits) * 60e6
        self._opened_us, self._opened_s = array.now_us(), ledger.now_s()
        self._dose = Dose(record, self._opened_s, self._opened_s, self._opened_s - time.time())
        self._charge_before_nc = array.gate.dose_nc()
        self._first_us: int | None = None
        self._last_us = self._covered_us = self._opened_us
        self._disk = ThreadPoolExecutor(1, "dose-ledger")
        self._writing: Future[None] | None = None
        self._disk.submit(self._extend, self._opened_us).result()

    def cover(self, now_us: int, pulses: Sequence[Pulse]) -> None:
        """Call before each command. In real time the disk is left to another thread."""
        if self._writing and self._writing.done():
            self._writing.result()
            self._writing = None
        if not self._writing and now_us + AHEAD_US // 2 > self._covered_us:
            self._writing = self._disk.submit(self._extend, now_us)
            if self._array.info.virtual_time:
                self._writing.result()
        if pulses:
            if self._first_us is None:
                self._first_us = pulses[0].time_us
            self._last_us = pulses[-1].time_us
            self._array.gate.allowed_until_us = min(
                self._covered_us, self._first_us + self._left_us
            )

    def settle(self) -> None:
        """Replace the time allowed with the time used."""
        self._disk.shutdown()
        self._array.gate.allowed_until_us = self._opened_us
        self._write(self._array.now_us(), self._last_us, settled=True)

    def _extend(self, now_us: int) -> None:
        self._write(now_us, now_us + AHEAD_US, settled=False)
        self._covered_us = now_us + AHEAD_US

    def _write(self, now_us: int, end_us: int, settled: bool) -> None:
        start_us = min(now_us, end_us) if self._first_us is None else self._first_us
        ahead_s = self._dose.ahead_s
        if self._array.info.virtual_time:
            ahead_s = max(ahead_s, self._ledger_s(now_us) - time.time())
        charge_nc = {
            str(electrode): total_nc - self._charge_before_nc.get(electrode, 0)
            for electrode, total_nc in self._array.gate.dose_nc().items()
        }
        self._ledger.write(
            replace(
                self._dose,
                start_s=self._ledger_s(start_us),
                end_s=self._ledger_s(end_us),
                ahead_s=max(ahead_s, 0),
                settled=settled,
                charge_nc=charge_nc,
            )
        )

    def _ledger_s(self, time_us: int) -> float:
        return self._opened_s + (time_us - self._opened_us) / 1e6
