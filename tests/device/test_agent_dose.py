"""The agent's own limits, through reconnections, rests and restarts."""

import time

import pytest
from link_support import Metronome, agent_thread, metronome_driver, train

from bioloop.arrays.registry import DriverRequest, open_driver
from bioloop.device.guarded import GuardedArray
from bioloop.errors import InputError
from bioloop.rig.array import DAY_US, Array
from bioloop.rig.limits import Limits
from bioloop.rig.signals import NO_SPIKES, Command, Status

MINUTE_US = 60_000_000


class Inert(Metronome):
    def advance(self, until_us, pulses):
        self.pulses += pulses
        self.now_us = until_us
        return NO_SPIKES


def stimulate(array, seconds):
    """Ten pulses of 0.2 nC each second. Returns the seconds given, and the refusal if any."""
    for second in range(seconds):
        now_us = array.now_us()
        array.send(
            Command(0, now_us + 200, now_us + 10**6, now_us + 10**6, train(now_us + 200, 10))
        )
        reply = array.receive()
        if reply.status is not Status.OK:
            return second, reply.reason
    return seconds, ""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts agents' arrays on one ledger. The wall clock follows the latest one's."""
    arrays, epoch_ns = [], [time.time_ns()]

    def wall_ns():
        return epoch_ns[0] + (arrays[-1].now_us() * 1000 if arrays else 0)

    def started(after_us=0, **limits):
        epoch_ns[0] = wall_ns() + after_us * 1000
        folder, driver = tmp_path / str(epoch_ns[0]), metronome_driver(tissue=Inert())
        arrays.clear()
        arrays.append(GuardedArray(driver, Limits(**limits), folder, tmp_path / "dose.jsonl"))
        return arrays[0]

    monkeypatch.setattr("bioloop.device.ledger.time_ns", wall_ns)
    yield started
    for array in arrays:
        array.close()


def crash(array):
    """What the system does for a killed process: the lock goes, and nothing more is written."""
    array.ledger._claim.release()


@pytest.mark.parametrize(
    ("limit", "refusal"),
    [
        ({"dose_per_minute_nc": 20}, "minute dose"),
        ({"dose_per_session_nc": 20}, "session dose"),
        ({"session_minutes": 10 / 60}, "session length"),
        ({"daily_minutes": 10 / 60}, "daily length"),
    ],
)
def test_reconnecting_resets_no_limit(start, limit, refusal):
    with agent_thread(start(**limit)) as address:
        outcomes = []
        for _ in range(2):
            with Array(open_driver(DriverRequest(address, fast=True))) as array:
                assert array.limits == Limits(**limit)
                outcomes.append(stimulate(array, 6))
    assert outcomes[0] == (6, "")
    assert outcomes[1][0] == 4 and refusal in outcomes[1][1]


def test_a_host_counts_its_session_from_where_the_agent_does(tmp_path):
    driver = metronome_driver(fast=False, tissue=Inert())
    with GuardedArray(driver, Limits(), tmp_path, None) as own:
        assert own.info.session_began_us is None
        now_us = own.now_us()
        own.send(Command(0, now_us + 500_000, now_us + 10**6, now_us, train(now_us + 500_000, 1)))
        assert own.receive().status is Status.OK
        with agent_thread(own) as address, Array(open_driver(DriverRequest(address))) as host:
            assert now_us <= host.gate.first_pulse_us <= own.gate.first_pulse_us
        assert own.ledger.session_began_us(now_us + 11 * MINUTE_US) is None


def test_a_session_ends_after_ten_quiet_minutes_and_the_day_rolls(start):
    array = start(dose_per_session_nc=120, daily_minutes=1.5)
    reason = "electrode 10 would pass 120 nC; the agent's session ends after 10 quiet minutes"
    assert stimulate(array, 99) == (60, f"session dose: {reason}")
    array.rest(9 * MINUTE_US)
    assert stimulate(array, 1)[0] == 0
    array.rest(2 * MINUTE_US)
    given, reason = stimulate(array, 99)
    assert given in (29, 30) and "1.5 minutes of stimulation in 24 hours" in reason
    array.rest(DAY_US - 20 * MINUTE_US)
    assert stimulate(array, 1)[0] == 0
    array.rest(DAY_US // 2)
    assert stimulate(array, 99)[0] == 60


def test_lone_pulses_use_up_the_day_too(start):
    array, given = start(daily_minutes=0.1), 0
    for _ in range(20):
        given += stimulate(array, 1)[0]
        array.rest(30_000_000)
    assert given == 6


def test_a_restart_keeps_the_minute_the_session_and_the_day(start):
    limits = {"dose_per_session_nc": 100, "daily_minutes": 1.5}
    with start(**limits) as array:
        assert stimulate(array, 30) == (30, "")
    with start(5_000_000, **limits) as array:
        assert "has just restarted; wait 55 s" in stimulate(array, 1)[1]
        array.rest(MINUTE_US)
        given, reason = stimulate(array, 99)
        assert given == 20 and "session dose" in reason
    array = start(60 * MINUTE_US, **limits)
    given, reason = stimulate(array, 99)
    assert given in (39, 40) and "daily length" in reason


def test_a_crash_counts_more_than_was_delivered_and_never_less(start, tmp_path):
    array = start(daily_minutes=1)
    stimulate(array, 30)
    crash(array)
    with (tmp_path / "dose.jsonl").open("a") as ledger:
        ledger.write('{"version": 1, "start_un')
    assert 19 <= stimulate(start(2 * MINUTE_US, daily_minutes=1), 99)[0] <= 30


def test_a_damaged_or_shared_ledger_stops_the_agent_from_starting(start, tmp_path):
    with start(), pytest.raises(InputError, match="in use"):
        start(1)
    (tmp_path / "dose.jsonl").write_text("{}\n")
    with pytest.raises(InputError, match="damaged"):
        start(2)
