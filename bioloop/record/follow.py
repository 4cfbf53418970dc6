"""Reads a record's tables while they are being written."""

from pathlib import Path

import pyarrow as pa

from bioloop.record.tables import SCHEMAS


class Follower:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._read_bytes = dict.fromkeys(SCHEMAS, 0)

    def news(self) -> dict[str, pa.Table]:
        """By table, the rows written since the last call."""
        return {name: self._news_of(name) for name in SCHEMAS}

    def _news_of(self, name: str) -> pa.Table:
        start, batches = self._read_bytes[name], []
        try:
            with (self._directory / f"{name}.arrow").open("rb") as file:
                file.seek(start)
                stream = pa.BufferReader(file.read())
            while True:
                message = pa.ipc.read_message(stream)
                if message.type == "record batch":
                    batches.append(pa.ipc.read_record_batch(message, SCHEMAS[name]))
                self._read_bytes[name] = start + stream.tell()
        except (EOFError, OSError, pa.ArrowException):
            pass  # A batch that is half written is read whole next time.
        return pa.Table.from_batches(batches, SCHEMAS[name])
