"""The formats stored in HDF5: spike-time files, Multi Channel Systems, Cortical Labs CL1, NWB.

h5py hands over attributes as bytes, so those that the CL1's software pickles stay inert.
"""

from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from bioloop.analysis.recording import (
    Recording,
    assemble,
    column_row_positions,
    pooled,
    require_spike_count,
)
from bioloop.errors import InputError
from bioloop.rig.geometry import MAX_ELECTRODES, standard_grid

CL1_FRAMES_PER_S = 25_000


def read(path: Path) -> list[Recording]:
    with h5py.File(path, "r") as file:
        if "nwb_version" in file.attrs:
            from bioloop.analysis.readers import nwb

            return [nwb.read(file)]
        if "sCount" in file:
            return [_spike_times(file)]
        if "Data/Recording_0" in file or "McsHdf5ProtocolType" in file.attrs:
            return _mcs(file)
        columns = getattr(getattr(file.get("spikes"), "dtype", None), "names", None) or ()
        if "timestamp" in columns or "frames_per_second" in file.attrs:
            return [_cl1(file)]
        raise InputError(
            "this HDF5 file is not NWB, CL1, MCS or spike-time (/spikes with /sCount); "
            f"it holds: {', '.join(list(file)[:8]) or 'nothing'}"
        )


def _spike_times(file: h5py.File) -> Recording:
    require_spike_count(max(file["spikes"].size, file["sCount"].size))
    times_s, counts = np.ravel(file["spikes"]), np.ravel(file["sCount"]).astype(np.int64)
    if counts.sum() != len(times_s) or np.any(counts < 0):
        raise InputError(f"/sCount adds up to {counts.sum()}, but /spikes holds {len(times_s)}")
    labels = [_text(name) for name in np.ravel(file.get("names", range(len(counts))))]
    if len(labels) != len(counts):
        raise InputError(f"/names has {len(labels)} entries, but /sCount has {len(counts)}")
    positions = np.asarray(file.get("epos", ()))
    return assemble(
        times_s,
        np.repeat(np.arange(len(counts), dtype=np.int32), counts),
        labels,
        file.get("recordingtime"),
        positions_um=positions.T if len(positions) == 2 else positions,
    )


def _cl1(file: h5py.File) -> Recording:
    if "spikes" not in file:
        raise InputError("this CL1 recording was made without spikes (include_spikes=False)")
    require_spike_count(file["spikes"].size)
    attributes = file.attrs
    rate_hz = float(
        attributes.get("frames_per_second", attributes.get("sampling_frequency", CL1_FRAMES_PER_S))
    )
    grid = standard_grid()
    count = int(attributes.get("channel_count", grid.count))
    if not (rate_hz > 0 and 0 < count <= MAX_ELECTRODES):
        raise InputError(f"it declares {count} channels at {rate_hz:g} frames a second")
    spikes = file["spikes"].fields(["timestamp", "channel"])[:]
    times_s = spikes["timestamp"] / rate_hz
    # A recording that was never stopped has a duration of 0.
    frames = attributes.get("duration_frames") or len(file.get("samples", ()))
    duration_s = frames / rate_hz or attributes.get("duration_seconds", 0)
    return assemble(
        times_s,
        spikes["channel"],
        [str(channel) for channel in range(count)],
        _window(times_s, attributes.get("start_timestamp", 0) / rate_hz, duration_s),
        positions_um=grid.positions_um,
        pulse_times_s=file["stims"]["timestamp"] / rate_hz if "stims" in file else (),
    )


def _mcs(file: h5py.File) -> list[Recording]:
    takes = [take for name, take in file["Data"].items() if name.startswith("Recording_")]
    recordings = []
    for take in takes:
        trains, labels, groups, notes = _mcs_trains(take)
        start_s, duration_s = (take.attrs.get(name, 0) / 1e6 for name in ("TimeStamp", "Duration"))
        window_s = _window(pooled(trains)[0], start_s, duration_s)
        for group in np.unique(groups):
            members = np.flatnonzero(groups == group)
            name = [Path(take.name).name] * (len(takes) > 1)
            name += [f"group {group}"] * (len(members) < len(groups))
            names = [labels[member] for member in members]
            recordings.append(
                assemble(
                    *pooled([trains[member] for member in members]),
                    names,
                    window_s,
                    well=" ".join(name) or None,
                    positions_um=column_row_positions(names),
                    notes=notes,
                )
            )
    if not recordings:
        raise InputError("this MCS file holds no recording")
    return recordings


def _mcs_trains(
    take: h5py.Group,
) -> tuple[list[NDArray[np.float64]], list[str], NDArray[np.int64], list[str]]:
    """Each channel's spike times, label and group. Cut-outs serve if there are no time stamps."""
    streams = [
        stream
        for kind in ("TimeStampStream", "SegmentStream")
        for stream in take.get(kind, {}).values()
        if "Spike" in _text(stream.attrs.get("DataSubType", "Spike"))
    ]
    if not streams:
        raise InputError(
            "this MCS file holds no detected spikes; run a spike detector and export its stream"
        )
    stream = streams[0]
    if "InfoTimeStamp" in stream:
        info, key, prefix = stream["InfoTimeStamp"][:], "TimeStampEntityID", "TimeStampEntity_"
    elif "InfoSegment" in stream:
        info, key, prefix = stream["InfoSegment"][:], "SegmentID", "SegmentData_ts_"
    else:
        raise InputError(f"{stream.name} lacks its table of channels")
    rows = [dict(zip(info.dtype.names, row, strict=True)) for row in np.sort(info, order=key)]
    # A channel that never fired has a row, but no data set.
    stored = [stream.get(f"{prefix}{row[key]}", ()) for row in rows]
    require_spike_count(sum(np.size(train) for train in stored))
    trains = [
        np.ravel(train) / 10.0 ** -row.get("Exponent", -6)
        for train, row in zip(stored, rows, strict=True)
    ]
    labels = [_text(row.get("SourceChannelLabels") or row.get("Label") or row[key]) for row in rows]
    notes = [f"of several spike streams, only {stream.name} is read"] * (len(stream.parent) > 1)
    return trains, labels, np.array([row.get("GroupID", 0) for row in rows]), notes


def _window(
    times_s: NDArray[np.float64], start_s: float, duration_s: float
) -> tuple[float, float] | None:
    """Times may count from the recording's start or the device's. Take the one that they fit."""
    if not duration_s:
        return None
    windows = (0.0, float(duration_s)), (float(start_s), float(start_s + duration_s))
    return max(windows, key=lambda ends: int(np.sum((times_s >= ends[0]) & (times_s <= ends[1]))))


def _text(value: object) -> str:
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
