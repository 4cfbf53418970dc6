"""Runs a recorded session again from its spikes, and checks every action and pulse."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bioloop.arrays.in_process import InProcessDriver
from bioloop.arrays.recording import RecordedTissue
from bioloop.errors import InputError
from bioloop.learning.checkpoint import load_weights, version_path
from bioloop.loop.console import ORDER_KINDS, Console, Order, attending
from bioloop.loop.engagement import engage
from bioloop.record.dose import DoseLedger
from bioloop.record.session import Session, between, microseconds, spikes_of, wiring_from
from bioloop.rig.array import Array
from bioloop.rig.clock import Interrupted
from bioloop.rig.driver import ArrayInfo, Capabilities
from bioloop.rig.gate import MINUTE_US
from bioloop.rig.health import Baseline
from bioloop.rig.limits import Limits
from bioloop.rig.signals import NO_SPIKES, Command, Pulse, Reply, Spikes, Status
from bioloop.rig.stop import Stop, signal_for
from bioloop.session.comparison import Replay, compare
from bioloop.session.game_choice import make_game
from bioloop.session.observer import Observer
from bioloop.session.own import OwnParts
from bioloop.session.parts import Parts, Seeds
from bioloop.session.plan import Plan
from bioloop.session.settings import SessionSettings
from bioloop.settings import parse

# Reasons for ending early that lie with this run, and are no difference from the record.
_NOT_THE_RECORDS = ("fault", "record_failed", "stopped")


class _RecordedDriver(InProcessDriver):
    """Returns the record's spikes, and fails each tick in the way that it failed then."""

    def __init__(self, record: Session) -> None:
        stored = record.manifest
        capabilities, limits = stored["array"]["capabilities"], Limits(**stored["limits"])
        info = ArrayInfo(
            "replay", record.geometry, True, True, Capabilities(**capabilities), limits
        )
        super().__init__(info, _RecordedSpikes(record.read("spikes")))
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
    """Unpacks the table a minute at a time, so that a long one is not held twice."""

    def __init__(self, table: pa.Table) -> None:
        super().__init__(NO_SPIKES, 0)
        self._table = table

    def advance(self, until_us: int, pulses: Sequence[Pulse]) -> Spikes:
        if until_us > self.duration_us:
            self.duration_us = until_us + MINUTE_US
            self.spikes = spikes_of(between(self._table, self.now_us / 1e6, self.duration_us / 1e6))
        return super().advance(until_us, pulses)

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
    observer = observer or Observer()
    record = Session(Path(directory), progress=observer.preparing)
    stored = record.manifest
    if stored.get("kind") != "session":
        raise InputError(f"{directory} is a {stored.get('kind')}; only play can be replayed")
    if not record.ticks.num_rows:
        raise InputError(f"{directory} stopped before its first tick; there is nothing to replay")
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
        driver.tissue = RecordedTissue(NO_SPIKES, 0)  # Makes room for the pulses.
        return compare(record, Session(Path(folder), progress=observer.preparing), plan)
