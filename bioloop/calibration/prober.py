"""Runs a pattern of probes on the array, and returns what was really sent and heard."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bioloop.calibration.patterns import Pattern, silence
from bioloop.calibration.settings import TICK_US
from bioloop.calibration.trials import Trials
from bioloop.loop.engagement import Engagement, engage
from bioloop.loop.pacer import default_lead_us, shortest_lead_us
from bioloop.record.dose import DoseLedger
from bioloop.rig.array import Array
from bioloop.rig.health import Baseline, HealthMonitor
from bioloop.rig.signals import Pulse, Purpose, Reply, Spikes, Status, biphasic
from bioloop.rig.slots import Binner, SlotGrid
from bioloop.rig.stop import Stop

Progress = Callable[[str, float, float], None]
"""Given the stage's name, the seconds done, and the seconds planned in all."""

TWIN_PROBES = "twin_probes"
# Ticks that were lost, late or refused are made up for, up to this share of a stage.
MOST_REPEATED = 0.5


class Prober:
    def __init__(
        self, engagement: Engagement, slot_us: int, planned_s: float, progress: Progress | None
    ) -> None:
        self.engagement, self._pacer = engagement, engagement.pacer
        self.geometry = self._pacer.array.info.geometry
        self.device = self._pacer.array.info.capabilities
        self._armed: set[tuple[int, float]] = set()
        # Health is judged on each slot's second half: artifacts that reach it are refused.
        self.grid = SlotGrid(self._pacer.window_us[0], slot_us, slot_us // 2, slot_us)
        self._planned_s, self._done_s, self._progress = planned_s, 0.0, progress
        self._watch: tuple[HealthMonitor, Binner] | None = None

    def listen(self, duration_s: float) -> tuple[Trials, Baseline]:
        trials = self.run("baseline", duration_s, silence)
        spikes, duration_us = trials.without_gaps()
        return trials, Baseline.of(spikes, 0, duration_us, self.geometry.count)

    def watch(self, baseline: Baseline, electrodes: Sequence[int]) -> None:
        """From now on, stop if these electrodes run away or fall silent."""
        binner = Binner(self.grid, electrodes, self.geometry.count)
        self._watch = HealthMonitor(baseline, electrodes), binner

    def arm(self, amplitudes_ua: Mapping[int, float], phase_us: int) -> None:
        """Have a device that stores its pulses store these. The record shows the gap."""
        pacer, wanted = self._pacer, amplitudes_ua.items()
        if self.device.armed_sites and not self._armed.issuperset(wanted):
            pacer.note("recording_ended")
            pacer.array.arm([biphasic(0, *site, phase_us, Purpose.PROBE) for site in wanted])
            self._armed = set(wanted)
            # Whole ticks pass, so that the slots stay in step.
            behind_us = pacer.array.now_us() - pacer.time_us
            pacer.time_us += behind_us + -behind_us % pacer.period_us
            pacer.note("recording_started")

    def run(self, stage: str, duration_s: float, pattern: Pattern) -> Trials:
        """The record's events mark the stage with `STAGE_started` and `STAGE_ended`."""
        pacer, self._stage = self._pacer, stage
        while pacer.overdue():  # The sums between stages take time, and the array runs on.
            self._exchange([])
        replies: list[tuple[int, Reply]] = []
        start_us = pacer.window_us[0]
        wanted, spoilt = round(duration_s * 1e6 / pacer.period_us), 0
        pacer.note(f"{stage}_started")
        while len(replies) - spoilt < wanted:
            replies.append(self._exchange(pattern(*pacer.window_us)))
            reply = replies[-1][1]
            if reply.status is Status.OK or self._partly_usable(reply):
                self._done_s += pacer.period_us / 1e6
            elif reply.status is Status.PAUSED:
                wanted += 1
            elif (spoilt := spoilt + 1) > MOST_REPEATED * wanted + 10:
                raise Stop(
                    "link_lost" if reply.status is Status.LOST else "too_slow",
                    f"{spoilt} of the last {len(replies)} ticks were lost, late or refused",
                )
        pacer.note(f"{stage}_ended")
        slots_us = range(start_us, pacer.window_us[0], self.grid.slot_us)
        while pacer.time_us < slots_us.stop:  # The last slot ends a lead later.
            replies.append(self._exchange([]))
        return self._tabulate(slots_us, replies)

    def _partly_usable(self, reply: Reply) -> bool:
        """Where the host times the pulses, each is judged by its own mark in the recording."""
        return reply.status is Status.LATE and bool(reply.pulses and self.device.timing_us)

    def _exchange(self, pulses: list[Pulse]) -> tuple[int, Reply]:
        pacer, start_us = self._pacer, self._pacer.time_us
        reply = pacer.exchange(pulses, self._report_progress)
        if self._watch and reply.status is not Status.LOST:
            monitor, binner = self._watch
            counts = binner.count(reply.spikes, start_us, pacer.time_us)
            monitor.add(2 * counts, pacer.period_us)
        return start_us, reply

    def _report_progress(self) -> None:
        if self._progress:
            self._progress(self._stage, min(self._done_s, self._planned_s), self._planned_s)

    def _tabulate(self, slots_us: range, replies: list[tuple[int, Reply]]) -> Trials:
        unknown_us, pulses = [], list[Pulse]()
        for start_us, reply in replies:
            pulses += reply.pulses
            unknown_us += [(pulse.time_us, pulse.time_us + 1) for pulse in reply.unconfirmed]
            # A late reply that holds pulses may have given them off the grid.
            off_grid = reply.status is Status.LATE and reply.pulses and not self.device.timing_us
            if reply.status is Status.LOST or off_grid:
                unknown_us.append((start_us, start_us + self._pacer.period_us))
        columns = zip(*(reply.spikes for _, reply in replies), strict=True)
        spikes = Spikes(*map(np.concatenate, columns))
        trials = Trials.of(
            slots_us, self.geometry.count, spikes, pulses, unknown_us, self.device.timing_us
        )
        if not trials.known.any():
            raise Stop("link_lost", "no slot was reported in full")
        return trials


@contextmanager
def probing(
    array: Array,
    ledger: DoseLedger,
    directory: Path,
    description: dict[str, Any],
    slot_us: int,
    sites: int,
    lead_ms: float | None = None,
) -> Iterator[Engagement]:
    """An engagement whose ticks hold whole slots, with time to pulse `sites` in every one."""
    period_us = max(1, round(TICK_US / slot_us)) * slot_us
    pulses_per_s = sites * 1e6 / slot_us
    array.driver.check_session(period_us, pulses_per_s)
    lead_us = default_lead_us(array, period_us, pulses_per_s)
    if lead_ms:  # It may have been chosen for shorter ticks, which need less time on a line.
        lead_us = max(round(lead_ms * 1000), shortest_lead_us(array, period_us, pulses_per_s))
    with engage(array, ledger, directory, description, period_us, lead_us) as engagement:
        yield engagement


def outcome_of(ended: Engagement) -> dict[str, Any]:
    """The fields that a calibration and a drift check both take from their record."""
    pacer = ended.pacer
    return {
        "record": pacer.recorder.directory.absolute(),
        "started": pacer.recorder.manifest["started"],
        "minutes": pacer.tick * pacer.period_us / 60e6,
        "simulated": pacer.array.info.simulated,
        "stop_reason": ended.stop_reason,
        "stop_detail": ended.stop_detail,
    }
