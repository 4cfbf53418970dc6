"""The process that writes a record's tables, so that the loop never waits for the disk."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from bioloop.record.manifest import read_manifest, write_manifest
from bioloop.record.tables import SCHEMAS, batches
from bioloop.worker import Channel, ChannelClosed, do_without_pandas, give_way

SYNC_INTERVAL_S = 0.5


def _write(channel: Channel) -> None:
    directory = Path(os.fsdecode(channel.take(None)))
    written, manifest = dict.fromkeys(SCHEMAS, 0), read_manifest(directory)
    # Real time's batches are small: compressing saves a fifth, and triples writing and reading.
    compression = "zstd" if manifest["array"]["virtual_time"] else None
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    files = {name: pa.OSFile(str(directory / f"{name}.arrow"), "wb") for name in SCHEMAS}
    streams = {
        name: pa.ipc.new_stream(files[name], SCHEMAS[name], options=options) for name in files
    }
    for name, stream in streams.items():
        stream.write_batch(pa.RecordBatch.from_pylist([], SCHEMAS[name]))
    channel.post({"rows": written}, wait=True)
    synced_at_s, last = time.monotonic(), False
    while not last:
        rows = channel.take(None)
        if manifest.get("origin_us") != rows["origin_us"]:
            # Without it, a killed record could not be laid beside the device's own log.
            manifest["origin_us"] = rows["origin_us"]
            write_manifest(directory, manifest)
        for name, batch in batches(rows, rows["origin_us"]):
            streams[name].write_batch(batch)
            written[name] += batch.num_rows
        last = rows["last"]
        if last or time.monotonic() - synced_at_s > SYNC_INTERVAL_S:
            for file in files.values():
                os.fsync(file.fileno())
            synced_at_s = time.monotonic()
        # A loop that was killed cannot be answered, but what it sent is still to be written.
        with suppress(ChannelClosed):
            channel.post({"rows": written})


def main() -> None:
    # A shutdown signals every process; this one must last until the loop has closed the record.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    give_way()
    do_without_pandas()
    channel = Channel.to_parent()
    with suppress(ChannelClosed):
        try:
            _write(channel)
        except OSError as error:
            channel.post({"error": os.strerror(error.errno) if error.errno else str(error)}, True)
        channel.push(wait=True)


if __name__ == "__main__":
    main()
