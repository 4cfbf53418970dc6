"""Finds the first place where a replay's record departs from the original."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bioloop.record.session import Session, between, microseconds
from bioloop.rig.driver import Capabilities
from bioloop.session.plan import Plan

_TICK_COLUMNS = ("status", "counts", "frequency_hz", "amplitude_ua", "action", "reward")
_PULSE_COLUMNS = ("time_s", "electrode", "amplitude_ua", "phase_us", "purpose")


@dataclass(frozen=True)
class Replay:
    ticks: int
    pulses: int
    difference: str | None
    """The first place where the replay departs from the record."""

    @property
    def matches(self) -> bool:
        return self.difference is None


def compare(record: Session, again: Session, plan: Plan) -> Replay:
    timing_us = Capabilities(**record.manifest["array"]["capabilities"]).timing_us
    difference = _first_difference("tick", record.ticks, again.read("ticks"), _TICK_COLUMNS)
    starts_us, doubtful = microseconds(record.ticks), _doubtful_ticks(record.ticks, plan, timing_us)

    def certain(pulses: pa.Table) -> pa.Table:
        """Without those that a late command, a lost link or the final stop may have cut."""
        times_us = microseconds(pulses)
        commanded_in = np.maximum(starts_us.searchsorted(times_us - plan.lead_us, "right") - 1, 0)
        kept = ~doubtful[commanded_in] & (times_us < starts_us[-1] + plan.period_us)
        return pulses.filter(kept).sort_by([("time_s", "ascending"), ("electrode", "ascending")])

    tables, count = [each.only(pulses=_PULSE_COLUMNS).pulses for each in (record, again)], 0
    # A simulated day at a time, since sorting takes several copies.
    later_days_s = [start_s for start_s, _ in record.recorded_spans_s[1:]]
    for day_s in pairwise([-np.inf, *later_days_s, np.inf]):
        recorded, planned = (between(table, *day_s) for table in tables)
        was, now = certain(_at_planned_times(recorded, planned, timing_us)), certain(planned)
        difference = difference or _first_difference("pulse", was, now, _PULSE_COLUMNS, count)
        count += was.num_rows
    return Replay(record.ticks.num_rows, count, difference)


def _at_planned_times(recorded: pa.Table, planned: pa.Table, timing_us: int) -> pa.Table:
    """A rig records each pulse at its measured sample, up to `timing_us` after its time."""
    if not (timing_us and planned.num_rows):
        return recorded
    seen, due = (
        each["electrode"].to_numpy().astype(np.int64) * 2**48 + microseconds(each)
        for each in (recorded, planned)
    )
    order = due.argsort()
    nearest = order[np.maximum(due[order].searchsorted(seen, "right") - 1, 0)]
    on_time = (due[nearest] <= seen) & (seen <= due[nearest] + timing_us)
    times_s = np.where(on_time, planned["time_s"].to_numpy()[nearest], recorded["time_s"])
    return recorded.set_column(0, "time_s", pa.array(times_s))


def _doubtful_ticks(ticks: pa.Table, plan: Plan, timing_us: int) -> NDArray[np.bool_]:
    doubtful: NDArray[np.bool_] = pc.is_in(ticks["status"], pa.array(["late", "lost"])).to_numpy()
    if timing_us:
        # A rig marks the tick in which a pulse fell, a lead after its command's.
        doubtful = doubtful | pc.equal(ticks["status"], "skipped").to_numpy()
        reach = plan.lead_us // plan.period_us + 2
        doubtful = np.convolve(doubtful, np.ones(reach + 1))[reach - 1 : -1] > 0
    return doubtful


def _first_difference(
    noun: str, recorded: pa.Table, replayed: pa.Table, columns: tuple[str, ...], before: int = 0
) -> str | None:
    """`before` rows have already been found equal."""
    recorded, replayed = recorded.select(columns), replayed.select(columns)
    if recorded.equals(replayed):
        return None
    same, most = 0, min(recorded.num_rows, replayed.num_rows)
    while same < most:
        middle = (same + most + 1) // 2
        equal = recorded.slice(0, middle).equals(replayed.slice(0, middle))
        same, most = (middle, most) if equal else (same, middle - 1)
    for name in columns if same < min(recorded.num_rows, replayed.num_rows) else ():
        was, now = recorded[name][same].as_py(), replayed[name][same].as_py()
        if was != now:
            return f"{noun} {before + same}: {name} is {was} in the record and {now} in the replay"
    lacking = "replay" if same < recorded.num_rows else "record"
    return f"{noun} {before + same}: the {lacking} does not have it"
