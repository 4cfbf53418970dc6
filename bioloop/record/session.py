"""Opens a record, finished or not."""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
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

Progress = Callable[[str, float], None]
"""Is told the stage, and how much of it is done, from 0 to 1."""
# A piece fits the processor's cache. In real time a batch is a tenth of a second: mostly overhead.
_PIECE_ROWS, _PIECE_BATCHES = 1 << 17, 1 << 10
_BUFFER_BYTES = 1 << 16


def unwatched(stage: str, done: float) -> None:
    """The `Progress` of a caller that shows none."""


def microseconds(table: pa.Table) -> NDArray[np.int64]:
    """A table's `time_s` as the whole µs that it was recorded in."""
    times_us: NDArray[np.int64] = np.rint(table["time_s"].to_numpy() * 1e6).astype(np.int64)
    return times_us


def spikes_of(table: pa.Table) -> Spikes:
    return Spikes(microseconds(table), table["electrode"].to_numpy())


def between(table: pa.Table, start_s: float, end_s: float) -> pa.Table:
    """The rows in [start_s, end_s) of a table in time order. Nothing is copied."""
    first, last = (
        bisect_left(table["time_s"], at_s, key=pa.DoubleScalar.as_py) for at_s in (start_s, end_s)
    )
    return table.slice(first, last - first)


def wiring_from(stored: dict[str, Any]) -> Wiring:
    """The inverse of `dataclasses.asdict` followed by JSON."""
    fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
    return Wiring(**fields)


class Session:
    """A session or a calibration. Each table is read when it is first used."""

    def __init__(self, directory: Path, from_s: float = 0, progress: Progress = unwatched) -> None:
        """With `from_s`, earlier pulses and spikes are left out, which saves memory."""
        self.directory, self._from_s, self._progress = directory, from_s, progress
        self.manifest = read_manifest(directory)
        self._columns: dict[str, Sequence[str]] = {}
        self._batch_counts: dict[str, int] = {}
        self._rows: dict[str, int] = dict(self.manifest.get("rows", {}))

    def only(self, **columns: Sequence[str]) -> "Session":
        """Opened apart, with just these columns of the named tables, which is far quicker."""
        narrow = Session(self.directory, self._from_s, self._progress)
        narrow._columns = columns
        return narrow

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
        return self.row_count("ticks")

    def row_count(self, name: str) -> int:
        """For a finished record, without reading the table."""
        if name in self._rows:
            return self._rows[name]
        return sum(piece.num_rows for piece in self.pieces(name, SCHEMAS[name].names[0]))

    @cached_property
    def ticks(self) -> pa.Table:
        return self.read("ticks")

    @cached_property
    def pulses(self) -> pa.Table:
        return self.read("pulses")

    @cached_property
    def spikes(self) -> pa.Table:
        return self.read("spikes")

    @cached_property
    def events(self) -> pa.Table:
        return self.read("events")

    @cached_property
    def timing(self) -> pa.Table:
        """Each stage of each tick. Empty in virtual time, where one seed gives one record."""
        return self.read("timing")

    def spike_arrays(self) -> Spikes:
        return spikes_of(self.spikes)

    def events_of(self, *kinds: str) -> pa.Table:
        return self.events.filter(pc.is_in(self.events["kind"], pa.array(kinds)))

    @cached_property
    def recorded_spans_s(self) -> list[tuple[float, float]]:
        """When spikes were being recorded: all but the rests between simulated days."""
        marks = self.events_of("recording_started", "recording_ended")["time_s"].to_pylist()
        if len(marks) % 2:
            pieces = (one for name in ("spikes", "ticks") for one in self.pieces(name, "time_s"))
            marks.append(max(marks[-1], *(pc.max(one["time_s"]).as_py() or 0 for one in pieces)))
        return list(zip(marks[::2], marks[1::2], strict=True))

    def paused_at(self, times_us: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether the operator had paused stimulation at each of these times."""
        marks_us = microseconds(self.events_of("pause", "resume"))
        return np.not_equal(marks_us.searchsorted(times_us, "right") % 2, 0)

    def read(self, name: str) -> pa.Table:
        """A whole table, which the session does not hold on to. Pulses and spikes are in order."""
        pieces = self.pieces(name, *self._columns.get(name, ()))
        if name not in ("pulses", "spikes"):
            return pa.concat_tables(pieces)
        if self._from_s > 0:
            pieces = (one.filter(pc.greater_equal(one["time_s"], self._from_s)) for one in pieces)
        return _in_time_order(pieces)

    def pieces(self, name: str, *columns: str) -> Iterator[pa.Table]:
        """A table a little at a time, as it was written: the named columns, or all."""
        schema = pa.schema(one for one in SCHEMAS[name] if one.name in columns or not columns)
        batches: list[pa.RecordBatch] = []
        rows = 0
        for batch, done in self._batches(name, schema.names):
            batches.append(batch)
            rows += batch.num_rows
            if rows >= _PIECE_ROWS or len(batches) >= _PIECE_BATCHES:
                self._progress(f"Reading {name}", done)
                yield pa.Table.from_batches(batches, schema).combine_chunks()
                batches, rows = [], 0
        yield pa.Table.from_batches(batches, schema).combine_chunks()

    def _batches(self, name: str, columns: list[str]) -> Iterator[tuple[pa.RecordBatch, float]]:
        """Each with the share of the file that has been read."""
        path, rows, count = self.directory / f"{name}.arrow", 0, 0
        fields = [SCHEMAS[name].get_field_index(column) for column in columns]
        # Handing a small batch to threads triples its cost.
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        # A crash cuts the last batch short; a finished record is checked below.
        with suppress(OSError, pa.ArrowException), pa.OSFile(str(path)) as file:
            size, buffered = file.size(), pa.BufferedInputStream(file, _BUFFER_BYTES)
            stream = pa.ipc.open_stream(buffered, options=options)
            for batch in islice(stream, self._batch_counts.get(name)):
                rows, count = rows + batch.num_rows, count + 1
                yield batch, min(1, file.tell() / max(1, size))
        if rows != (expected := self._rows.setdefault(name, rows)):
            raise InputError(f"{path} is damaged: {rows} of {expected} rows can be read")
        # A running session's files grow, and a second reading must agree with the first.
        self._batch_counts[name] = count


def _in_time_order(pieces: Iterable[pa.Table]) -> pa.Table:
    """What a lost reply held is written after later rows. Only the pieces it touches are sorted."""
    ordered: list[pa.Table] = []
    for piece in pieces:
        parts, first_s = [piece], piece["time_s"].to_numpy().min(initial=np.inf)
        while ordered:
            earlier = ordered.pop()
            kept = earlier["time_s"].to_numpy().searchsorted(first_s, "right")
            if kept < earlier.num_rows:
                parts.insert(0, earlier.slice(kept))
            if kept:
                ordered.append(earlier.slice(0, kept))
                break
        joined = pa.concat_tables(parts)
        times_s = joined["time_s"].to_numpy()
        ordered.append(joined if (times_s[1:] >= times_s[:-1]).all() else joined.sort_by("time_s"))
    return pa.concat_tables(ordered)


def opened(directory: Path) -> Session | None:
    """None for a record that was killed before it had a manifest, and so before any pulse."""
    path = directory / MANIFEST
    return Session(directory) if path.exists() and path.stat().st_size else None


def load_session(directory: str | os.PathLike[str]) -> Session:
    """Open the record in `directory`."""
    return Session(Path(directory))
