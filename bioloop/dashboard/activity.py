"""Spikes and pulses, as the raster and the electrode map show them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bioloop.dashboard.packing import packed
from bioloop.dashboard.rows import Columns
from bioloop.session.plan import NOMINAL_BLANK_US, ROLES

RASTER_S, RASTER_COLUMNS = 10, 500
MAP_S = 0.5
# Beyond this many electrodes of one role, neighbours share a row. A cell's number fits 16 bits.
_MAX_ROWS = {"encoding": 16, "feedback": 8, "readout": 72, "unused": 8, "electrodes": 104}


class Activity:
    def __init__(self, manifest: dict[str, Any]) -> None:
        geometry, wiring = manifest["array"]["geometry"], manifest.get("wiring")
        if manifest.get("kind") in ("calibration", "baseline"):
            wiring = None  # A calibration probes every site, whichever it chooses in the end.
        self._positions_um = geometry["positions_um"]
        self.count = len(self._positions_um)
        self._blank_s = (wiring["blank_us"] if wiring else NOMINAL_BLANK_US) / 1e6
        groups = {role: wiring[role] for role in ROLES} if wiring else {}
        self._stimulated = [*wiring["encoding"], *wiring["feedback"]] if wiring else []
        if wiring:
            groups["feedback"] = sorted(set(wiring["feedback"]) - set(wiring["encoding"]))
        taken = {electrode for group in groups.values() for electrode in group}
        free = sorted(set(range(self.count)) - taken - set(geometry["reserved"]))
        groups["unused" if wiring else "electrodes"] = free
        self._roles, self._rows = ["reserved"] * self.count, np.full(self.count, -1)
        self._bands: list[dict[str, Any]] = []
        for role, group in groups.items():
            rows, first = min(len(group), _MAX_ROWS[role]), self._rows.max() + 1
            for place, electrode in enumerate(group):
                self._roles[electrode] = role
                self._rows[electrode] = first + place * rows // len(group)
            if group:
                self._bands.append({"role": role, "rows": rows, "electrodes": len(group)})

    def layout(self) -> dict[str, Any]:
        raster = {"bands": self._bands, "seconds": RASTER_S, "columns": RASTER_COLUMNS}
        return {"positions_um": self._positions_um, "roles": self._roles, "raster": raster}

    def without_artifacts(self, spikes: Columns, pulses: Columns) -> Columns:
        """Leaves out the blank after each pulse, and the electrodes that stimulate in play."""
        pulsed_s = np.append(-np.inf, pulses["time_s"])
        since_s = spikes["time_s"] - pulsed_s[pulsed_s.searchsorted(spikes["time_s"], "right") - 1]
        kept = (since_s >= self._blank_s) & ~np.isin(spikes["electrode"], self._stimulated)
        return {name: column[kept] for name, column in spikes.items()}

    def raster(self, spikes: Columns, pulses: Columns, end_s: float) -> dict[str, str]:
        def cells(rows: Columns, chosen: NDArray[np.bool_] | bool) -> str:
            row, column = self._rows[rows["electrode"]], columns_of(rows["time_s"], end_s)
            shown = (row >= 0) & (column >= 0) & chosen
            return packed(np.unique((row * RASTER_COLUMNS + column)[shown]), "u2")

        feedback = pulses["feedback"]
        layers = {"sensory": cells(pulses, ~feedback), "feedback": cells(pulses, feedback)}
        return {"spikes": cells(spikes, True)} | layers

    def rates_hz(self, spikes: Columns, pulses: Columns, end_s: float) -> dict[str, list[float]]:
        def rates(rows: Columns, chosen: NDArray[np.bool_] | bool) -> list[float]:
            electrodes = rows["electrode"][(rows["time_s"] > end_s - MAP_S) & chosen]
            return list((np.bincount(electrodes, minlength=self.count) / MAP_S).tolist())

        feedback = pulses["feedback"]
        layers = {"sensory": rates(pulses, ~feedback), "feedback": rates(pulses, feedback)}
        return {"spikes": rates(spikes, True)} | layers


def columns_of(times_s: NDArray[np.float64], end_s: float) -> NDArray[np.int64]:
    """A time keeps its bin from one view to the next, so the raster scrolls and never shimmers."""
    per_s = RASTER_COLUMNS / RASTER_S
    return (times_s * per_s).astype(np.int64) - int(end_s * per_s) + RASTER_COLUMNS - 1
