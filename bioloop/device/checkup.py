"""What `bioloop check` measures. Every command that it sends is empty."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from bioloop.errors import Fault, InputError
from bioloop.rig.array import Array
from bioloop.rig.limits import electrode_capacity_nc
from bioloop.rig.signals import Command, Reply, Status

ROUND_TRIPS = 200
ROUND_TRIP_BUDGET_S = 1.0
WINDOW_US = 100_000
TICK_RATES_HZ = (1000, 500, 200, 100, 50, 20, 10, 5, 2, 1)
TRIAL_US, MIN_TRIAL_TICKS = 1_000_000, 3
MAX_LATE_SHARE = 0.01
# Eight electrodes at 40 Hz: what a serial line must have room for.
PULSES_PER_S = 320.0
# An electrode is noisy above this rate, and above this multiple of the array's median.
NOISY_HZ, NOISY_RATIO = 20.0, 10.0


class Checkup:
    def __init__(self, array: Array, lead_us: Callable[[Array, int, float], int]) -> None:
        """`lead_us` gives the lead that a session would take at a tick length and pulse rate."""
        self._array, self._lead_us = array, lead_us
        self._sequence = 0

    def identity(self) -> dict[str, Any]:
        info, geometry = self._array.info, self._array.info.geometry
        try:
            electrode_capacity_nc(geometry)
            obstacle = None
        except InputError as unknown:
            obstacle = str(unknown)
        return {
            "array": info.name,
            "simulated": info.simulated,
            "virtual_time": info.virtual_time,
            "layout": geometry.name,
            "electrodes": geometry.count,
            "reserved": list(geometry.reserved),
            "area_um2": geometry.area_um2,
            "material": geometry.material,
            "cannot_stimulate": obstacle,
            "capabilities": asdict(info.capabilities),
            "measured": self._array.driver.measurements(),
            "limits": asdict(self._array.limits),
        }

    def round_trip_us(self) -> dict[str, float]:
        """From sending a command whose reply is already due, to having that reply."""
        self._array.stop()
        times_us: list[float] = []
        deadline_s = time.perf_counter() + ROUND_TRIP_BUDGET_S
        for _ in range(ROUND_TRIPS):
            began_s = time.perf_counter()
            if self._read(self._array.now_us()).status is Status.OK:
                times_us.append((time.perf_counter() - began_s) * 1e6)
            if times_us and began_s > deadline_s:
                break
        if not times_us:
            raise Fault(f"array {self._array.info.name} answered none of {ROUND_TRIPS} commands")
        figures = np.percentile(times_us, [50, 99, 100]).round(1).tolist()
        return dict(zip(("median", "p99", "max"), figures, strict=True))

    def noise(self, seconds: float) -> dict[str, Any]:
        """Threshold crossings at rest. Lost windows are left out, and never count as silence."""
        geometry = self._array.info.geometry
        counts, heard_us, lost = np.zeros(geometry.count), 0, 0
        self._array.stop()
        origin_us = self._array.now_us()
        for start_us in range(origin_us, origin_us + round(seconds * 1e6), WINDOW_US):
            reply = self._read(start_us + WINDOW_US)
            if reply.status is Status.OK:
                times_us, electrodes = reply.spikes
                counts += np.bincount(electrodes[times_us >= start_us], minlength=geometry.count)
                heard_us += WINDOW_US
            else:
                lost += 1
        if not heard_us:
            raise Fault(f"array {self._array.info.name} delivered none of {lost} windows whole")
        rates_hz = {number: float(counts[number] * 1e6 / heard_us) for number in geometry.usable}
        median_hz = float(np.median(list(rates_hz.values())))
        noisy_hz = max(NOISY_HZ, NOISY_RATIO * median_hz)
        return {
            "seconds": heard_us / 1e6,
            "lost_windows": lost,
            "median_rate_hz": round(median_hz, 2),
            "silent_electrodes": [number for number, rate in rates_hz.items() if not rate],
            "noisy_electrodes": [number for number, rate in rates_hz.items() if rate > noisy_hz],
            "rates_hz": {number: round(rate, 2) for number, rate in rates_hz.items()},
        }

    def tick_rates(self) -> dict[str, Any]:
        """Try each rate from the top, until one holds. Virtual time has no deadlines to miss."""
        trials: list[dict[str, Any]] = []
        for rate_hz in () if self._array.info.virtual_time else TICK_RATES_HZ:
            period_us = 1_000_000 // rate_hz
            try:
                self._array.driver.check_session(period_us, PULSES_PER_S)
            except InputError as refusal:
                trials.append({"tick_hz": rate_hz, "refused": str(refusal)})
                continue
            ticks = max(MIN_TRIAL_TICKS, TRIAL_US // period_us)
            late = self._late_ticks(period_us, ticks)
            trials.append({"tick_hz": rate_hz, "ticks": ticks, "late_ticks": late})
            if late <= MAX_LATE_SHARE * ticks:
                return {"max_tick_hz": rate_hz, "tick_trials": trials}
        return {"max_tick_hz": None, "tick_trials": trials}

    def _late_ticks(self, period_us: int, ticks: int) -> int:
        array, late = self._array, 0
        lead_us = self._lead_us(array, period_us, PULSES_PER_S)
        delay_us = array.driver.link_delay_us(period_us, 0)
        patience_us = min(period_us + delay_us, lead_us - array.info.capabilities.min_lead_us)
        array.stop()
        origin_us = array.now_us()
        for tick in range(1, ticks + 1):
            until_us = origin_us + tick * period_us
            status = self._read(until_us).status
            behind_us = array.now_us() - until_us
            late += status is not Status.OK or behind_us > patience_us
            if behind_us > TRIAL_US:
                return late + ticks - tick
        return late

    def _read(self, until_us: int) -> Reply:
        self._sequence += 1
        self._array.send(Command(self._sequence, until_us, until_us, until_us))
        reply = self._array.receive()
        assert reply, "nothing interrupts the wait"
        return reply
