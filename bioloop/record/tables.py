"""The record's Arrow tables: their columns, and how the loop's rows become them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from bioloop.rig.signals import Purpose, Status

STAGES = ("encode", "send", "output", "read", "decode", "game", "response")
SCHEMAS = {
    "ticks": pa.schema(
        {
            "tick": pa.int64(),
            "time_s": pa.float64(),
            "status": pa.string(),
            "frequency_hz": pa.list_(pa.float32()),
            "amplitude_ua": pa.list_(pa.float32()),
            "counts": pa.list_(pa.int32()),
            "action": pa.int32(),
            "reward": pa.float64(),
            "weights_version": pa.int32(),
        }
    ),
    "pulses": pa.schema(
        {
            "time_s": pa.float64(),
            "electrode": pa.int32(),
            "amplitude_ua": pa.float64(),
            "phase_us": pa.int32(),
            "second_amplitude_ua": pa.float64(),
            "second_phase_us": pa.int32(),
            "purpose": pa.string(),
            "confirmed": pa.bool_(),
        }
    ),
    "spikes": pa.schema({"time_s": pa.float64(), "electrode": pa.int32()}),
    "events": pa.schema(
        {"time_s": pa.float64(), "tick": pa.int64(), "kind": pa.string(), "detail": pa.string()}
    ),
    "timing": pa.schema({"tick": pa.int64()} | {f"{stage}_us": pa.float32() for stage in STAGES}),
}
STATUS_NAMES = [status.name.lower() for status in Status]
PURPOSE_NAMES = [purpose.name.lower() for purpose in Purpose]


def batches(rows: dict[str, Any], origin_us: int) -> list[tuple[str, pa.RecordBatch]]:
    """One message from `Recorder`, as a batch for each table that it has rows for."""

    def seconds(times_us: Any) -> Any:
        return (np.asarray(times_us) - origin_us) / 1e6

    found: list[tuple[str, Sequence[Any]]] = []
    if rows["ticks"]:
        tick, time_us, status, hz, ua, counts, *rest = zip(*rows["ticks"], strict=True)
        vectors = [_lists(hz, np.float32), _lists(ua, np.float32), _lists(counts, np.int64)]
        names = pa.array(STATUS_NAMES).take(list(status))
        found.append(("ticks", [tick, seconds(time_us), names, *vectors, *rest]))
    for key, confirmed in (("pulses", True), ("unconfirmed", False)):
        if rows[key]:
            times_us, electrode, first_ua, *shape, purpose = zip(*rows[key], strict=True)
            columns = [seconds(times_us), electrode, np.negative(first_ua), *shape]
            marks = [pa.array(PURPOSE_NAMES).take(list(purpose)), [confirmed] * len(times_us)]
            found.append(("pulses", columns + marks))
    if rows["spike_times_us"]:
        spike_times = seconds(np.frombuffer(rows["spike_times_us"], np.int64))
        found.append(("spikes", [spike_times, np.frombuffer(rows["spike_electrodes"], np.int32)]))
    if rows["events"]:
        time_us, *rest = zip(*rows["events"], strict=True)
        found.append(("events", [seconds(time_us), *rest]))
    if rows["timing"]:
        timing = np.array(rows["timing"])
        found.append(("timing", [timing[:, 0], *(timing[:, 1:].T / 1000).astype(np.float32)]))
    return [(name, pa.record_batch(list(part), schema=SCHEMAS[name])) for name, part in found]


def _lists(vectors: Sequence[bytes | None], dtype: type[np.generic]) -> pa.Array:
    """A column of vectors from their bytes. None stays null, so that lost is never zero."""
    values = np.frombuffer(b"".join(filter(None, vectors)), dtype)
    offsets = np.cumsum([0, *(len(vector or b"") for vector in vectors)]) // values.itemsize
    missing = pa.array([vector is None for vector in vectors])
    return pa.ListArray.from_arrays(offsets.astype(np.int32), values, mask=missing)
