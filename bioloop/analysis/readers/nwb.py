"""NWB files, through pynwb: the units table, with units on one electrode pooled."""

import warnings
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from pynwb import NWBHDF5IO

from bioloop.analysis.recording import Recording, assemble, require_spike_count
from bioloop.errors import InputError


def read(file: h5py.File) -> Recording:
    # Other labs' files draw warnings about metadata that has no bearing on their spikes.
    with warnings.catch_warnings(action="ignore"), NWBHDF5IO(file=file, mode="r") as io:
        try:
            content = io.read()
        except Exception as error:  # hdmf's errors share no narrower base.
            raise InputError(f"pynwb cannot read this NWB file: {str(error)[-200:]}") from error
        return _recording(content)


def _recording(content: Any) -> Recording:
    units = content.units
    if units is None or "spike_times" not in units.colnames:
        raise InputError("this NWB file has no units table with spike times; detect spikes first")
    require_spike_count(len(units.spike_times))
    counts = np.diff(units.spike_times_index.data[:].astype(np.int64), prepend=0)
    rows = _electrode_rows(units)
    if rows is None:
        rows, table = np.arange(len(units)), units
    else:
        table = units.electrodes.table
    return assemble(
        units.spike_times.data[:],
        np.repeat(rows, counts),
        [str(label) for label in table.id.data[:]],
        _observed_s(units),
        positions_um=_positions_um(table),
        pulse_times_s=_pulse_times_s(content),
        notes=["units name no electrodes, so each counts as one"] * (table is units),
    )


def _electrode_rows(units: Any) -> NDArray[np.int64] | None:
    """Each unit's first electrode, if all have one."""
    if "electrodes" not in units.colnames:
        return None
    rows = np.asarray(units.electrodes.data[:], np.int64)
    if getattr(units, "electrodes_index", None) is None:
        return rows
    edges = np.r_[0, np.asarray(units.electrodes_index.data[:], np.int64)]
    return rows[edges[:-1]] if np.all(np.diff(edges) > 0) else None


def _observed_s(units: Any) -> NDArray[np.float64] | None:
    if "obs_intervals" not in units.colnames or not len(units.obs_intervals):
        return None
    return np.asarray(units.obs_intervals.data[:], np.float64)


def _positions_um(table: Any) -> NDArray[np.float64] | None:
    for names in (("rel_x", "rel_y"), ("x", "y")):
        if set(names) <= set(table.colnames):
            return np.column_stack([table[name].data[:] for name in names])
    return None


def _pulse_times_s(content: Any) -> NDArray[np.float64]:
    """NWB has no one place for pulses, so any table of intervals named for them is taken."""
    tables = [
        table
        for name, table in content.intervals.items()
        if "stim" in name.lower() or "pulse" in name.lower()
    ]
    return np.concatenate([np.empty(0), *(table["start_time"].data[:] for table in tables)])
