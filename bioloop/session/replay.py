"""Runs a recorded session again from its spikes, and checks every action and pulse."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bioloop.arrays.in_process import InProcessDriver
from bioloop.arrays.recording import RecordedTissue
from bioloop.errors import InputError
from bioloop.learning.checkpoint import load_weights, version_path
from bioloop.loop.console import ORDER_KINDS, Console, Order, attending
from bioloop.loop.engagement import engage
from bioloop.record.dose import DoseLedger
from bioloop.record.session import Session, load_session, microseconds, wiring_from
from bioloop.rig.array import Array
from bioloop.rig.clock import Interrupted
from bioloop.rig.driver import ArrayInfo, Capabilities
from bioloop.rig.health import Baseline
from bioloop.rig.limits import Limits
from bioloop.rig.signals import Command, Reply, Status
from bioloop.rig.stop import Stop, signal_for
from bioloop.session.game_choice import make_game
from bioloop.session.observer import Observer
from bioloop.session.own import OwnParts
from bioloop.session.parts import Parts, Seeds
from bioloop.session.plan import Plan
from bioloop.session.settings import SessionSettings
from bioloop.settings import parse

_TICK_COLUMNS = ("status", "counts", "frequency_hz", "amplitude_ua", "action", "reward")
# Reasons for ending early that lie with this run, and are no difference from the record.
_NOT_THE_RECORDS = ("fault", "record_failed", "stopped")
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


class _RecordedDriver(InProcessDriver):
    """Returns the record's spikes, and fails each tick in the way that it failed then."""

    def __init__(self, record: Session) -> None:
        stored = record.manifest
        capabilities, limits = stored["array"]["capabilities"], Limits(**stored["limits"])
        info = ArrayInfo(
            "replay", record.geometry, True, True, Capabilities(**capabilities), limits
        )
        super().__init__(info, _RecordedSpikes(record.spike_arrays(), 0))
        names = record.ticks["status"].to_pylist()
        self._statuses = [
            Status.OK if name in ("feedback", "paused") else Status[name.upper()] for name in names
        ]
        self._skipped_us = set(microseconds(record.ticks)[np.equal(names, "skipped")].tolist())
        self._skipped_us.update(microseconds(record.events_of("overdue")).tolist())
        self.lateness_us = 0

    def now_us(self) -> int:
        now_us = super().now_us()
        return now_us + (self.lateness_us if now_us in self._skipped_us else 0)

    def send(self, command: Command) -> None:
        self._status = self._statuses[command.sequence]
        super().send(command._replace(pulses=()) if self._status is Status.REFUSED else command)

    def receive(self, interrupted: Interrupted) -> Reply | None:
        reply = super().receive(interrupted)
        return reply and reply._replace(status=self._status)


class _RecordedSpikes(RecordedTissue):
    def rest(self, duration_us: int) -> None:
        """A session's spike times already have its rests in them."""
        self.now_us += duration_us


class _RecordedWeights:
    """Hands over each version of the weights on the tick that first used it."""

    def __init__(self, record: Session, parts: Parts) -> None:
        self._directory, self._parts = record.directory, parts
        self._versions = iter(record.ticks["weights_version"].to_pylist())
        self._loaded: int | None = None

    def add(self, action: int | None, reward: float, episode_ended: bool) -> None:
        """Nothing learns in a replay."""

    def exchange(self, note: Callable[[str, str], None]) -> None:
        """There is no learner to hear from."""

    def hand_over(self) -> int | None:
        version, networks = int(next(self._versions)), self._parts.networks
        if version != self._loaded:
            load_weights(version_path(self._directory, version), networks.acting_weights())
            self._parts.player.runtime.load(networks)
            self._loaded = version
        return version


class _RecordedOrders(Console):
    """Gives each of the operator's orders again, before the same tick."""

    def __init__(self, record: Session) -> None:
        self._orders: defaultdict[int, list[Order]] = defaultdict(list)
        for event in record.events_of(*ORDER_KINDS).to_pylist():
            self._orders[event["tick"]].append(Order(event["kind"], event["detail"]))

    def orders(self, tick: int) -> Sequence[Order]:
        return self._orders.pop(tick, ())


def replay(
    directory: str | os.PathLike[str], observer: Observer | None = None, **own_parts: Any
) -> Replay:
    """No array is opened and nothing is stimulated. The record is only read.

    A session that ran with its own `game`, `encoder`, `decoder` or `feedback` needs them again.
    """
    record, observer = load_session(directory), observer or Observer()
    stored = record.manifest
    if stored.get("kind") != "session":
        raise InputError(f"{directory} is a {stored.get('kind')}; only play can be replayed")
    planned = {field.name: stored[field.name] for field in fields(Plan)}
    plan = replace(Plan(**planned), wiring=wiring_from(stored["wiring"]))
    settings, own = parse(SessionSettings, stored["settings"]), OwnParts(**own_parts)
    own.check(settings)
    driver, game = _RecordedDriver(record), make_game(settings, own, record.directory)
    parts = Parts(settings, own, game, plan, Seeds(**stored["seeds"]))
    parts.attach_from(record.directory)
    parts.take_seats(stored["first_mean_counts"], record.geometry)
    times_us, timing = microseconds(record.ticks).tolist(), (plan.period_us, plan.lead_us)
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(parts.match.env),
        attending(_RecordedOrders(record)),
    ):
        with engage(Array(driver), DoseLedger(None), Path(folder), {}, *timing) as again:
            driver.lateness_us = plan.period_us + plan.lead_us
            coach = _RecordedWeights(record, parts)
            loop = parts.loop(again.pacer, Baseline(**stored["baseline"]), coach, 0)
            for tick, time_us in enumerate(times_us):
                if time_us != again.pacer.time_us:
                    again.pacer.rest_for_a_day(plan.wiring.slot_us)
                loop.tick(observer.replaying)
                if tick % 256 == 0 or tick + 1 == len(times_us):
                    observer.preparing("Replaying", (tick + 1) / len(times_us))
        if signal_for(again.stop_reason) or again.stop_reason in _NOT_THE_RECORDS:
            raise Stop(again.stop_reason, again.stop_detail)
        return _compare(record, Session(Path(folder)), plan)


def _compare(record: Session, again: Session, plan: Plan) -> Replay:
    timing_us = Capabilities(**record.manifest["array"]["capabilities"]).timing_us
    recorded = _at_planned_times(record.pulses, again.pulses, timing_us)
    pulses = [
        _certain_pulses(each, record.ticks, plan, timing_us) for each in (recorded, again.pulses)
    ]
    difference = _first_difference("tick", record.ticks, again.ticks, _TICK_COLUMNS)
    difference = difference or _first_difference("pulse", pulses[0], pulses[1], _PULSE_COLUMNS)
    return Replay(record.ticks.num_rows, pulses[0].num_rows, difference)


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


def _certain_pulses(pulses: pa.Table, ticks: pa.Table, plan: Plan, timing_us: int) -> pa.Table:
    """Without those that a late command, a lost link or the final stop may have cut."""
    times_us, starts_us = microseconds(pulses), microseconds(ticks)
    if not len(starts_us):
        return pulses.slice(0, 0)
    doubtful = pc.is_in(ticks["status"], pa.array(["late", "lost"])).to_numpy()
    if timing_us:  # A rig marks the tick in which a pulse fell, a lead after its command's.
        doubtful = doubtful | pc.equal(ticks["status"], "skipped").to_numpy()
        reach = plan.lead_us // plan.period_us + 2
        doubtful = np.convolve(doubtful, np.ones(reach + 1))[reach - 1 : -1] > 0
    commanded_in = np.maximum(starts_us.searchsorted(times_us - plan.lead_us, "right") - 1, 0)
    certain = ~doubtful[commanded_in] & (times_us < starts_us[-1] + plan.period_us)
    return pulses.filter(certain).sort_by([("time_s", "ascending"), ("electrode", "ascending")])


def _first_difference(
    noun: str, recorded: pa.Table, replayed: pa.Table, columns: tuple[str, ...]
) -> str | None:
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
            return f"{noun} {same}: {name} is {was} in the record and {now} in the replay"
    return f"the record has {recorded.num_rows} {noun}s and the replay {replayed.num_rows}"
