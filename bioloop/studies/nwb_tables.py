"""A record's pulses, events, ticks and trials as NWB tables."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from hdmf.backends.hdf5 import H5DataIO
from hdmf.common import DynamicTable, DynamicTableRegion, ElementIdentifiers, VectorData
from hdmf.data_utils import GenericDataChunkIterator
from pynwb import NWBFile, TimeSeries
from pynwb.epoch import TimeIntervals

from bioloop.record.session import Session, microseconds
from bioloop.studies.scores import episode_scores

_ROWS_IN_A_PIECE = 1 << 16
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


class _Words(GenericDataChunkIterator):  # type: ignore[misc]
    """A column of text, handed over in pieces. Given it whole, hdmf inspects every row."""

    def __init__(self, words: pa.ChunkedArray) -> None:
        self._words, piece = words, (min(len(words), _ROWS_IN_A_PIECE),)
        super().__init__(buffer_shape=piece, chunk_shape=piece)

    def _get_data(self, selection: tuple[slice]) -> Any:
        return self._words[selection[0]].to_numpy()

    def _get_maxshape(self) -> tuple[int]:
        return (len(self._words),)

    def _get_dtype(self) -> Any:
        return np.dtype(object)


def _packed(values: Any) -> Any:
    if not len(values):
        return np.asarray(values)
    is_text = isinstance(values, pa.ChunkedArray) and values.type == pa.string()
    values = _Words(values) if is_text else np.asarray(values)
    return H5DataIO(values, compression="gzip", compression_opts=1, shuffle=True)


def column(name: str, description: str, values: Any) -> VectorData:
    return VectorData(name=name, description=description, data=_packed(values))


def electrode_column(name: str, description: str, values: Any, file: NWBFile) -> DynamicTableRegion:
    rows = np.asarray(values)
    return DynamicTableRegion(name=name, description=description, data=rows, table=file.electrodes)


def _intervals(name: str, about: str, starts_s: Any, stops_s: Any, *more: Any) -> TimeIntervals:
    columns = [
        column("start_time", "Start, in seconds", starts_s),
        column("stop_time", "End, in seconds", stops_s),
        *more,
    ]
    rows = ElementIdentifiers(name="id", data=_packed(np.arange(len(starts_s))))
    return TimeIntervals(name=name, description=about, id=rows, columns=columns)


def add_pulses(file: NWBFile, session: Session) -> None:
    pulses = session.pulses
    if not pulses.num_rows:
        return
    starts_s = pulses["time_s"].to_numpy()
    widths_s = (pulses["phase_us"].to_numpy() + pulses["second_phase_us"].to_numpy()) / 1e6
    file.add_time_intervals(
        _intervals(
            "stimulation_pulses",
            "Each biphasic current pulse, as delivered",
            starts_s,
            starts_s + widths_s,
            electrode_column("electrode", "Where it was given", pulses["electrode"], file),
            *(column(key, about, pulses[key]) for key, about in _PULSE_COLUMNS.items()),
        )
    )


def add_events(file: NWBFile, session: Session) -> None:
    events = session.events.sort_by("time_s")
    columns = [column(key, about, events[key]) for key, about in _EVENT_COLUMNS.items()]
    about = "What happened in the game, the learner and the link"
    module = file.create_processing_module("behavior", about)
    module.add(DynamicTable(name="events", description=about, columns=columns))


def add_play(file: NWBFile, session: Session) -> None:
    ticks, period_us = session.ticks, session.manifest["period_us"]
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
            column("weights_version", "Of the software", ticks["weights_version"].to_numpy()),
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
    file.trials = _trials(session, starts_s, stops_s, day_ends.tolist())


def _matrix(vectors: pa.ChunkedArray, width: int) -> Any:
    found = np.full((len(vectors), width), np.nan, np.float32)
    found[vectors.is_valid().to_numpy()] = pc.list_flatten(vectors).to_numpy().reshape(-1, width)
    return found


def _trials(session: Session, starts_s: Any, stops_s: Any, day_ends: list[int]) -> TimeIntervals:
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
    rewards = np.add.reduceat(session.ticks["reward"].to_numpy(), firsts)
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
