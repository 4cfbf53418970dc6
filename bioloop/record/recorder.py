"""The loop's side of the record: gathers rows and passes them to the writer process."""

import os
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bioloop.errors import Fault
from bioloop.record.manifest import FORMAT_VERSION, timestamp, versions, write_manifest
from bioloop.rig.driver import ArrayInfo
from bioloop.rig.signals import Reply
from bioloop.worker import ChannelClosed, Worker

FLUSH_INTERVAL_S = 0.1
# Flushes that may await writing before the disk counts as stalled: about ten seconds' worth.
MAX_UNWRITTEN = 100
# Set aside at the start, so that a full disk still has room for the stop reason.
RESERVE_BYTES = 1 << 18
_ROW_KINDS = ("ticks", "pulses", "unconfirmed", "events", "timing")


class Recorder:
    """Raises `Fault` once the record can no longer be kept: a session never runs unrecorded."""

    def __init__(self, directory: Path, info: ArrayInfo, description: dict[str, Any]) -> None:
        self.directory = directory
        self.origin_us = 0
        """The array's time at the record's `time_s` 0. Set before the first row."""
        self.manifest = {
            "format": "bioloop-record",
            "format_version": FORMAT_VERSION,
            "started": timestamp(),
            "stop_reason": None,
            "simulated": info.simulated,
            **description,
            "versions": versions(),
            "array": asdict(info),
        }
        self._may_wait = info.virtual_time
        self._unwritten = 1
        self._failure: Fault | None = None
        self._rows_written: dict[str, int] = {}
        self._flushed_at_s = time.monotonic()
        self._start_rows()
        write_manifest(directory, self.manifest)
        (directory / ".reserve").write_bytes(os.urandom(RESERVE_BYTES))
        self._writer = Worker("bioloop.record.writer")
        self._writer.post(os.fsencode(directory))

    def wait_until_ready(self) -> None:
        """Wait for the writer to catch up. Not for use while the loop runs."""
        while self._unwritten:
            self._hear(timeout_s=60)

    def add_reply(self, reply: Reply) -> None:
        rows = self._rows
        rows["pulses"] += reply.pulses
        rows["unconfirmed"] += reply.unconfirmed
        times_us, electrodes = reply.spikes
        if len(times_us):
            rows["spike_times_us"] += times_us.astype("int64", copy=False).tobytes()
            rows["spike_electrodes"] += electrodes.astype("int32", copy=False).tobytes()

    def add_tick(self, row: tuple[Any, ...]) -> None:
        """A row of the `ticks` table, with time in array µs and each vector as its bytes."""
        self._rows["ticks"].append(row)

    def add_event(self, time_us: int, tick: int, kind: str, detail: str = "") -> None:
        self._rows["events"].append((time_us, tick, kind, detail))

    def add_timing(self, row: tuple[int, ...]) -> None:
        """The tick, then each stage's nanoseconds."""
        self._rows["timing"].append(row)

    def flush_if_due(self) -> None:
        if time.monotonic() - self._flushed_at_s >= FLUSH_INTERVAL_S:
            self._flush(last=False)

    def close(self, ending: dict[str, Any]) -> None:
        """Finish the tables, and add `ending` to the manifest even if that fails."""
        self.manifest |= ending | {"origin_us": self.origin_us, "ended": timestamp()}
        try:
            self._flush(last=True)
            self.wait_until_ready()
            self.manifest["rows"] = self._rows_written
        except Fault as fault:
            self.manifest |= {"stop_reason": "record_failed", "stop_detail": str(fault)}
        finally:
            self._writer.end(patience_s=5)
            (self.directory / ".reserve").unlink(missing_ok=True)
            write_manifest(self.directory, self.manifest)

    def _start_rows(self) -> None:
        self._rows: dict[str, Any] = {kind: [] for kind in _ROW_KINDS}
        self._rows |= {"spike_times_us": bytearray(), "spike_electrodes": bytearray()}

    def _flush(self, last: bool) -> None:
        if self._failure:
            raise self._failure
        rows = self._rows | {"origin_us": self.origin_us, "last": last}
        self._start_rows()
        self._unwritten += 1
        # If the writer has gone, its parting message says why.
        with suppress(ChannelClosed):
            self._writer.post(rows, wait=self._may_wait or last)
        self._flushed_at_s = time.monotonic()
        while self._unwritten and self._hear(60 if self._unwritten > 4 and self._may_wait else 0):
            pass
        if self._unwritten > MAX_UNWRITTEN and not last:
            raise Fault(f"the disk holding {self.directory} has stalled")

    def _hear(self, timeout_s: float) -> bool:
        try:
            answer = self._writer.take(timeout_s)
        except ChannelClosed as closed:
            answer = {"error": f"the writer process failed ({closed})"}
        if answer is None and timeout_s:
            answer = {"error": f"the disk did not answer for {timeout_s:g} s"}
        if answer is None:
            return False
        if "error" in answer:
            self._failure = Fault(f"cannot write the record in {self.directory}: {answer['error']}")
            raise self._failure
        self._unwritten -= 1
        self._rows_written = answer["rows"]
        return True
