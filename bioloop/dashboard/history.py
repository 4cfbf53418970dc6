"""What the page shows of a record at any moment of it, whether it is growing or finished."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bioloop.dashboard.activity import RASTER_S, Activity, columns_of
from bioloop.dashboard.alarms import alarms
from bioloop.dashboard.journal import Journal
from bioloop.dashboard.rows import Columns, Rows
from bioloop.record.tables import STAGES, STATUS_NAMES

MINUTE_S = 60
_SHADED = ("paused", "skipped", "late", "lost", "refused")


class History:
    def __init__(self, manifest: dict[str, Any]) -> None:
        self.manifest, self.activity, self.journal = manifest, Activity(manifest), Journal()
        self.end_s = 0.0
        self._period_s = manifest["period_us"] / 1e6
        self._spikes = Rows(electrode=np.int16)
        self._pulses = Rows(electrode=np.int16, ua=np.float32, nc=np.float32, feedback=bool)
        self._ticks = Rows(status=np.int8)
        self._timing = Rows(**dict.fromkeys(STAGES, np.float32))
        # Totals of what has been forgotten. Charge counts from the start of its day.
        self._earlier_statuses = np.zeros(len(STATUS_NAMES), np.int64)
        self._earlier_nc, self._earlier_day_s = np.zeros(self.activity.count), 0.0
        for electrode, charge_nc in manifest.get("dose_before_nc", {}).items():
            self._earlier_nc[int(electrode)] = charge_nc

    def add(self, tables: Mapping[str, pa.Table]) -> None:
        spikes, pulses, ticks, timing = (tables[n] for n in ("spikes", "pulses", "ticks", "timing"))
        self._spikes.add(time_s=spikes["time_s"], electrode=spikes["electrode"])
        self._pulses.add(
            time_s=pulses["time_s"],
            electrode=pulses["electrode"],
            ua=pulses["amplitude_ua"],
            nc=pulses["amplitude_ua"].to_numpy() * pulses["phase_us"].to_numpy() / 1000,
            feedback=pc.equal(pulses["purpose"], "feedback"),
        )
        status = pc.index_in(ticks["status"], pa.array(STATUS_NAMES))
        self._ticks.add(time_s=ticks["time_s"], status=status)
        stages = {stage: timing[f"{stage}_us"] for stage in STAGES}
        self._timing.add(time_s=timing["tick"].to_numpy() * self._period_s, **stages)
        self.journal.add(tables["events"])
        latest_s = [pc.max(table["time_s"]).as_py() for table in (spikes, pulses, tables["events"])]
        if ticks.num_rows:
            latest_s.append(ticks["time_s"][-1].as_py() + self._period_s)
        self.end_s = max([self.end_s, *filter(None, latest_s)])

    def forget_the_past(self) -> None:
        """Keep only what a view of the present needs."""
        cut_s = self.end_s - RASTER_S - 1
        self._spikes.remove_until(cut_s)
        self._timing.remove_until(cut_s)
        self._earlier_statuses += _tally(self._ticks.remove_until(cut_s))
        self.journal.forget_until(cut_s)
        cut_s = self.end_s - MINUTE_S - 1
        self._earlier_nc = self._day_charge_nc(cut_s)
        self._earlier_day_s = self.journal.day_start_s(cut_s)
        self._pulses.remove_until(cut_s)

    def view(self, time_s: float) -> dict[str, Any]:
        window_s = time_s - RASTER_S, time_s
        pulses, ticks = self._pulses.between(*window_s), self._ticks.between(*window_s)
        spikes = self.activity.without_artifacts(self._spikes.between(*window_s), pulses)
        totals = self._earlier_statuses + _tally(self._ticks.until(time_s))
        view = self.journal.view(time_s) | {
            "time_s": time_s,
            "raster": self.activity.raster(spikes, pulses, time_s),
            "shaded": self._shaded(ticks, time_s),
            "rates_hz": self.activity.rates_hz(spikes, pulses, time_s),
            "spikes_per_s": len(spikes["time_s"]) / min(RASTER_S, max(time_s, 1)),
            "ticks": dict(zip(STATUS_NAMES, totals.tolist(), strict=True)),
            "stages_us": _percentiles(self._timing.between(*window_s)),
            "dose": self._dose(time_s, pulses),
        }
        recent = dict(zip(STATUS_NAMES, _tally(ticks).tolist(), strict=True))
        return view | {"alarms": alarms(view, recent, self.manifest)}

    def _shaded(self, ticks: Columns, time_s: float) -> dict[str, list[int]]:
        """By status, the raster's columns in which such ticks begin."""
        columns = columns_of(ticks["time_s"], time_s)
        return {
            name: np.unique(columns[ticks["status"] == STATUS_NAMES.index(name)]).tolist()
            for name in _SHADED
        }

    def _dose(self, time_s: float, recent: Columns) -> list[dict[str, Any]]:
        """Amplitude and charge are those of the electrode that has had the most."""
        limits = self.manifest.get("limits", self.manifest["array"]["limits"])
        day_s = self.journal.day_start_s(time_s)
        before = 0 if day_s else self.manifest.get("minutes_used_before", 0)
        minute_nc = self._charge_nc(time_s - MINUTE_S, time_s).max()
        used = (
            ("Amplitude", recent["ua"].max(initial=0), "amplitude_ua", "µA"),
            ("Last minute", minute_nc, "dose_per_minute_nc", "nC"),
            ("Session", self._day_charge_nc(time_s).max(), "dose_per_session_nc", "nC"),
            ("Last 24 h", before + (time_s - day_s) / MINUTE_S, "daily_minutes", "min"),
        )
        return [
            {"name": name, "used": float(value), "limit": limits[key], "unit": unit}
            for name, value, key, unit in used
        ]

    def _day_charge_nc(self, time_s: float) -> NDArray[np.float64]:
        day_s = self.journal.day_start_s(time_s)
        return self._charge_nc(day_s, time_s) + self._earlier_nc * (day_s == self._earlier_day_s)

    def _charge_nc(self, start_s: float, end_s: float) -> NDArray[np.float64]:
        pulses = self._pulses.between(start_s, end_s)
        return np.bincount(pulses["electrode"], pulses["nc"], self.activity.count).astype(float)


def _tally(ticks: Columns) -> NDArray[np.int64]:
    return np.bincount(ticks["status"], minlength=len(STATUS_NAMES))


def _percentiles(timing: Columns) -> dict[str, list[float]]:
    """Each stage's median and 99th percentile."""
    if not len(timing["time_s"]):
        return {}
    figures_us = np.percentile([timing[stage] for stage in STAGES], [50, 99], axis=1)
    return dict(zip(STAGES, figures_us.T.round(1).tolist(), strict=True))
