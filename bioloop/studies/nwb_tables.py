"""A record's pulses, events, ticks and trials as NWB tables."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from hdmf.backends.hdf5 import H5DataIO
from hdmf.common import DynamicTable, DynamicTableRegion, ElementIdentifiers, VectorData
from hdmf.data_utils import AbstractDataChunkIterator, DataChunk
from pynwb import NWBFile, TimeSeries
from pynwb.epoch import TimeIntervals

from bioloop.analysis.blocks import blocks
from bioloop.record.session import Session, microseconds
from bioloop.studies.scores import episode_scores

_ROWS_IN_A_CHUNK = 1 << 15
_PULSE_COLUMNS = {
    "amplitude_ua": "Size of the negative first phase, in µA",
    "phase_us": "Its width, in µs",
    "second_amplitude_ua": "Size of the positive second phase, in µA",
    "second_phase_us": "Its width, in µs",
    "purpose": "sensory, feedback or probe",
    "confirmed": "False if the device never reported back",
}
_EVENT_COLUMNS = {
    "time_s": "When, in seconds",
    "tick": "Its row in the ticks table",
    "kind": "What happened",
    "detail": "Text or JSON, by kind",
}


class Pieces(AbstractDataChunkIterator):  # type: ignore[misc]
    """A column that is made while it is written, and is let go of afterwards."""

    def __init__(self, pieces: Iterable[Any], rows: int, dtype: Any) -> None:
        self._pieces, self._rows, self._dtype, self._written = iter(pieces), rows, dtype, 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataChunk:
        piece = next(filter(len, self._pieces))
        self._written += len(piece)
        return DataChunk(piece, np.s_[self._written - len(piece) : self._written])

    def __len__(self) -> int:
        return self._rows

    def recommended_chunk_shape(self) -> tuple[int]:
        return (min(self._rows, _ROWS_IN_A_CHUNK),)

    def recommended_data_shape(self) -> tuple[int]:
        return self.maxshape

    @property
    def maxshape(self) -> tuple[int]:
        return (self._rows,)

    @property
    def dtype(self) -> Any:
        return np.dtype(self._dtype)


def _as_numpy(values: pa.Array) -> Any:
    if values.type != pa.string():
        return values.to_numpy(zero_copy_only=False)
    # Each word is encoded once, and not once for each of its rows.
    coded = values.cast(pa.binary()).dictionary_encode()
    return coded.dictionary.to_numpy(zero_copy_only=False)[coded.indices.to_numpy()]


def _packed(values: Any, shuffle: bool = True) -> Any:
    if isinstance(values, pa.ChunkedArray):
        values = Pieces(map(_as_numpy, values.chunks), len(values), values[:0].to_numpy().dtype)
    elif not isinstance(values, Pieces):
        values = np.asarray(values)
    if not len(values):
        return np.empty(0, values.dtype)
    return H5DataIO(values, compression="gzip", compression_opts=1, shuffle=shuffle)


def column(name: str, description: str, values: Any, shuffle: bool = True) -> VectorData:
    """Values that often repeat whole pack smaller and quicker without `shuffle`."""
    return VectorData(name=name, description=description, data=_packed(values, shuffle))


def electrode_column(name: str, description: str, values: Any, file: NWBFile) -> DynamicTableRegion:
    rows = np.asarray(values)
    return DynamicTableRegion(name=name, description=description, data=rows, table=file.electrodes)


def _ids(rows: int) -> ElementIdentifiers:
    numbers = (np.arange(*block.indices(rows)) for block in blocks(rows))
    return ElementIdentifiers(name="id", data=_packed(Pieces(numbers, rows, np.int64)))


def _intervals(name: str, about: str, starts_s: Any, stops_s: Any, *more: Any) -> TimeIntervals:
    columns = [
        column("start_time", "Start, in seconds", starts_s),
        column("stop_time", "End, in seconds", stops_s),
        *more,
    ]
    return TimeIntervals(name=name, description=about, id=_ids(len(starts_s)), columns=columns)


def add_pulses(file: NWBFile, session: Session) -> int:
    """Returns how many there are."""
    pulses = session.read("pulses")
    if not pulses.num_rows:
        return 0
    stops_s = (_stops_s(piece) for piece in pulses.to_batches())
    file.add_time_intervals(
        _intervals(
            "stimulation_pulses",
            "Each biphasic current pulse, as delivered",
            pulses["time_s"],
            Pieces(stops_s, pulses.num_rows, np.float64),
            electrode_column("electrode", "Where it was given", pulses["electrode"], file),
            *(
                column(key, about, pulses[key], shuffle=False)
                for key, about in _PULSE_COLUMNS.items()
            ),
        )
    )
    return int(pulses.num_rows)


def _stops_s(pulses: pa.RecordBatch) -> Any:
    widths_us = pulses["phase_us"].to_numpy() + pulses["second_phase_us"].to_numpy()
    return pulses["time_s"].to_numpy() + widths_us / 1e6


def add_events(file: NWBFile, session: Session) -> None:
    events = session.events.sort_by("time_s")
    columns = [column(key, about, events[key]) for key, about in _EVENT_COLUMNS.items()]
    about = "What happened in the game, the learner and the link"
    module = file.create_processing_module("behavior", about)
    module.add(
        DynamicTable(name="events", description=about, id=_ids(len(events)), columns=columns)
    )


def add_play(file: NWBFile, session: Session) -> None:
    ticks, period_us = session.read("ticks"), session.manifest["period_us"]
    starts_us = microseconds(ticks)
    starts_s, stops_s = starts_us / 1e6, (starts_us + period_us) / 1e6
    wiring, statuses = session.manifest["wiring"], ticks["status"]
    by_site = f"for the electrodes {wiring['encoding']}; 0 with no sensory command"
    vectors = {
        "frequency_hz": ("encoding", f"Commanded pulse rate, {by_site}"),
        "amplitude_ua": ("encoding", f"Commanded current, {by_site}"),
        "counts": (
            "readout",
            f"Counted spikes, for the electrodes {wiring['readout']}; NaN if lost",
        ),
    }
    file.add_time_intervals(
        _intervals(
            "ticks",
            "Each turn of the loop, from the start to the end of its count",
            starts_s,
            stops_s,
            column("status", "ok, feedback, paused, skipped, late, lost or refused", statuses),
            column("weights_version", "Of the software", ticks["weights_version"]),
            *(
                column(key, about, _matrix(ticks[key], len(wiring[role])))
                for key, (role, about) in vectors.items()
            ),
        )
    )
    if (lost := pc.equal(statuses, "lost").to_numpy()).any():
        about = "Lost ticks: their spikes are unknown, not zero"
        file.invalid_times = _intervals("invalid_times", about, starts_s[lost], stops_s[lost])

    day_ends = np.flatnonzero(np.diff(starts_us) != period_us)
    clock = {"starting_time": float(stops_s[0]), "rate": 1e6 / period_us}
    for key, about in (("action", "The action in force"), ("reward", "Shaping included")):
        file.processing["behavior"].add(
            TimeSeries(
                name=key,
                description=f"{about}, at the end of each tick",
                data=_packed(ticks[key].to_numpy()),
                unit="n.a.",
                **({"timestamps": _packed(stops_s)} if len(day_ends) else clock),
            )
        )
    file.trials = _trials(session, ticks, starts_s, stops_s, day_ends.tolist())


def _matrix(vectors: pa.ChunkedArray, width: int) -> Any:
    found = np.full((len(vectors), width), np.nan, np.float32)
    found[vectors.is_valid().to_numpy()] = pc.list_flatten(vectors).to_numpy().reshape(-1, width)
    return found


def _trials(
    session: Session, ticks: pa.Table, starts_s: Any, stops_s: Any, day_ends: list[int]
) -> TimeIntervals:
    """Rallies in Pong, and episodes in any other game. None spans a rest."""
    count, pong = len(starts_s), session.manifest["settings"]["game"] == "pong"
    outcomes = dict.fromkeys(day_ends, "rest") | {count - 1: "unfinished"}
    for event in session.events_of(*(("miss", "point") if pong else ("episode_end",))).to_pylist():
        # A killed session's events may run a little past its ticks.
        if event["tick"] < count:
            outcomes[event["tick"]] = event["kind"]
    lasts = np.array(sorted(outcomes))
    firsts = np.append(0, lasts[:-1] + 1)
    endings = pa.chunked_array([[outcomes[last] for last in lasts]])
    rewards = np.add.reduceat(ticks["reward"].to_numpy(), firsts)
    if pong:
        hit_ticks = session.events_of("hit")["tick"].to_numpy()
        hits = np.diff(hit_ticks.searchsorted(lasts, "right"), prepend=0)
        result = column("hits", "Balls that the culture's paddle returned", hits)
    else:
        ends = session.events_of("episode_end")["tick"].to_pylist()
        scores = dict(zip(ends, episode_scores(session), strict=True))
        found = [scores.get(last, np.nan) for last in lasts]
        result = column("score", "Of the whole episode; NaN if it did not end here", found)
    return _intervals(
        "trials",
        "Each rally" if pong else "Each episode",
        starts_s[firsts],
        stops_s[lasts],
        column("outcome", "The event that ended it, or rest or unfinished", endings),
        column("reward", "Summed, shaping included", rewards),
        result,
    )
