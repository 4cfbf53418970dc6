"""The clock and the dispatcher, on a virtual clock where each delay is chosen."""

import errno
import random
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from rig_support import probe

from bioloop.arrays.rigs.alignment import GUARD_US, AlignedClock
from bioloop.arrays.rigs.dispatch import Dispatcher
from bioloop.errors import Fault
from bioloop.rig.clock import VirtualClock, wake_promptly

TIMING_US = 3000


@pytest.mark.parametrize("ppm", [-100, 100])
def test_pulses_land_just_after_their_time_through_drift_and_a_stall(ppm):
    host, delays = VirtualClock(), random.Random(0)
    clock, errors_us = AlignedClock(host), []

    def device_us(host_us):
        return 777_000_000 + round(host_us * (1 + ppm / 1e6))

    for block in range(1, 20_000):
        host.wait_until(block * 23_000)
        stalled = 10_000 < block < 10_040
        age_us = 2_000 + delays.randint(0, 4_000) + 500_000 * stalled
        clock.observe_data(device_us(host.now_us() - age_us))
        mark_us = device_us(host.now_us() + delays.randint(300, 900))
        if block > 50:
            errors_us.append(mark_us - clock.now_us())
        if block > 10:
            clock.observe_mark(clock.stream_us(), mark_us)
    assert min(errors_us) >= 0 and max(errors_us) < 2000


@pytest.fixture
def bench():
    host, fired = VirtualClock(), []
    stimulator = SimpleNamespace(ready=True)
    stimulator.fire = lambda pulses: stimulator.ready and not fired.append(pulses)
    dispatcher = Dispatcher(stimulator, AlignedClock(host), TIMING_US)
    dispatcher.queue += [probe(9, time_us=10_000), probe(12, time_us=10_000)]
    return SimpleNamespace(host=host, fired=fired, stimulator=stimulator, dispatcher=dispatcher)


@pytest.mark.parametrize(("woke_us", "heard"), [(10_000 + TIMING_US, True), (10_000, False)])
def test_a_pulse_is_dropped_rather_than_sent_late_or_blind(bench, woke_us, heard):
    assert bench.dispatcher.fire_due(True) == 10_000
    bench.host.wait_until(woke_us)
    bench.dispatcher.fire_due(heard)
    assert not bench.fired and not bench.dispatcher.queue
    assert "was not sent" in bench.dispatcher.doubt_about(0, 20_000)
    assert bench.dispatcher.take(10**9) == ([], [])


def test_a_window_is_in_doubt_while_its_pulse_is_still_queued(bench):
    assert not bench.dispatcher.doubt_about(0, 10_000)
    assert "was not sent" in bench.dispatcher.doubt_about(10_000, 20_000)


def test_a_mark_from_before_a_pulse_was_sent_does_not_confirm_it(bench):
    bench.host.wait_until(10_000)
    bench.dispatcher.fire_due(True)
    with pytest.raises(Fault, match="electrode 9 gave a pulse that bioloop did not send"):
        bench.dispatcher.confirm(9_000, 9)
    assert bench.dispatcher.take(10**9) == ([], [])


@pytest.mark.parametrize("code", [errno.EPERM, errno.EINVAL, errno.ENOSYS])
def test_real_time_priority_may_be_denied_in_any_way(monkeypatch, code):
    denial = Mock(side_effect=OSError(code, "denied"))
    monkeypatch.setattr("os.sched_setscheduler", denial)
    wake_promptly()
    denial.assert_called_once()


def test_a_busy_stimulator_is_waited_for_while_there_is_time(bench):
    bench.stimulator.ready = False
    bench.host.wait_until(10_000)
    assert bench.dispatcher.fire_due(True) == TIMING_US - GUARD_US + 1
    bench.stimulator.ready = True
    bench.dispatcher.fire_due(True)
    assert [len(pulses) for pulses in bench.fired] == [2]


@pytest.mark.parametrize(("off_us", "spoils"), [(-40, True), (TIMING_US, False), (9000, True)])
def test_a_pulse_outside_the_blanking_spoils_every_window_its_artifact_reaches(
    bench, off_us, spoils
):
    dispatcher = bench.dispatcher
    bench.host.wait_until(10_000)
    dispatcher.fire_due(True)
    dispatcher.confirm(10_500, 9)
    dispatcher.confirm(10_000 + off_us, 12)
    doubts = [dispatcher.doubt_about(*span) for span in ((0, 19_500), (19_500, 40_000))]
    assert list(map(bool, doubts)) == [spoils] * 2
    assert not dispatcher.doubt_about(40_000, 60_000)
    assert {pulse.time_us for pulse in dispatcher.take(10**9)[0]} == {10_500, 10_000 + off_us}
