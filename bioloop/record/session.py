"""Opens a record, finished or not."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bioloop.errors import InputError
from bioloop.record.manifest import MANIFEST, read_manifest
from bioloop.record.tables import SCHEMAS
from bioloop.rig.geometry import Geometry
from bioloop.rig.signals import Spikes
from bioloop.rig.wiring import Wiring

# In real time a batch holds a tenth of a second, and handing it to threads triples its cost.
_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


def microseconds(table: pa.Table) -> NDArray[np.int64]:
    """A table's `time_s` as the whole µs that it was recorded in."""
    times_us: NDArray[np.int64] = np.rint(table["time_s"].to_numpy() * 1e6).astype(np.int64)
    return times_us


def wiring_from(stored: dict[str, Any]) -> Wiring:
    """The inverse of `dataclasses.asdict` followed by JSON."""
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
    return Wiring(**fields)


class Session:
    """A session or a calibration. Each table is read when it is first used."""

    def __init__(self, directory: Path, from_s: float = 0) -> None:
        """With `from_s`, earlier pulses and spikes may be left out, which saves memory."""
        self.directory, self._from_s = directory, from_s
        self.manifest = read_manifest(directory)

    @property
    def stop_reason(self) -> str:
        """`unfinished` while the session runs, and for good if it was killed."""
        return str(self.manifest["stop_reason"] or "unfinished")

    @property
    def geometry(self) -> Geometry:
        stored = self.manifest["array"]["geometry"]
        positions_um = tuple((x, y) for x, y in stored["positions_um"])
        reserved = tuple(stored["reserved"])
        return Geometry(**stored | {"positions_um": positions_um, "reserved": reserved})

    @property
    def tick_count(self) -> int:
        """For a finished record, without reading the table."""
        return int(self.manifest["rows"]["ticks"] if "rows" in self.manifest else len(self.ticks))

    @cached_property
    def ticks(self) -> pa.Table:
        return self._read("ticks")

    @cached_property
    def pulses(self) -> pa.Table:
        return self._read_in_time_order("pulses")

    @cached_property
    def spikes(self) -> pa.Table:
        return self._read_in_time_order("spikes")

    @cached_property
    def events(self) -> pa.Table:
        return self._read("events")

    @cached_property
    def timing(self) -> pa.Table:
        """Each stage of each tick. Empty in virtual time, where one seed gives one record."""
        return self._read("timing")

    def spike_arrays(self) -> Spikes:
        return Spikes(microseconds(self.spikes), self.spikes["electrode"].to_numpy())

    def events_of(self, *kinds: str) -> pa.Table:
        return self.events.filter(pc.is_in(self.events["kind"], pa.array(kinds)))

    @property
    def recorded_spans_s(self) -> list[tuple[float, float]]:
        """When spikes were being recorded: all but the rests between simulated days."""
        marks = self.events_of("recording_started", "recording_ended")["time_s"].to_pylist()
        if len(marks) % 2:
            latest_s = [pc.max(table["time_s"]).as_py() or 0 for table in (self.spikes, self.ticks)]
            marks.append(max(marks[-1], *latest_s))
        return list(zip(marks[::2], marks[1::2], strict=True))

    def paused_at(self, times_us: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether the operator had paused stimulation at each of these times."""
        marks_us = microseconds(self.events_of("pause", "resume"))
        return np.not_equal(marks_us.searchsorted(times_us, "right") % 2, 0)

    def _read_in_time_order(self, name: str) -> pa.Table:
        # What a lost reply held arrives, and is written, after later rows.
        table = self._read(name, self._from_s)
        in_order = (np.diff(table["time_s"].to_numpy()) >= 0).all()
        return table if in_order else table.sort_by("time_s")

    def _read(self, name: str, from_s: float = 0) -> pa.Table:
        path, rows = self.directory / f"{name}.arrow", 0
        batches: list[pa.RecordBatch] = []
        try:
            with pa.OSFile(str(path)) as file:
                for batch in pa.ipc.open_stream(file, options=_ONE_THREAD):
                    rows += batch.num_rows
                    if batches or from_s <= 0 or (batch["time_s"].to_numpy() >= from_s).any():
                        batches.append(batch)
        except (OSError, pa.ArrowException):
            pass  # A crash cuts the last batch short; a finished record is checked below.
        if rows != (expected := self.manifest.get("rows", {}).get(name, rows)):
            raise InputError(f"{path} is damaged: {rows} of {expected} rows can be read")
        return pa.Table.from_batches(batches, SCHEMAS[name]).combine_chunks()


def opened(directory: Path) -> Session | None:
    """None for a record that was killed before it had a manifest, and so before any pulse."""
    path = directory / MANIFEST
    return Session(directory) if path.exists() and path.stat().st_size else None


def load_session(directory: str | os.PathLike[str]) -> Session:
    """Open the record in `directory`."""
    return Session(Path(directory))
