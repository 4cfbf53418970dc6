"""Hosts, agents and the doom-neuron bridge count each other's minutes, and none of them twice."""

import time
from dataclasses import replace

import pytest
from day_plans import CALIBRATE, play, rest, write_plan
from hypothesis import given
from hypothesis import strategies as st
from link_support import agent_thread, metronome_driver, train

import bioloop
from bioloop.device import serving
from bioloop.device.dose_files import beyond
from bioloop.protocol.welcome import pack_welcome, unpack_welcome
from bioloop.record.dose import Dose, DoseLedger
from bioloop.rig.array import Array
from bioloop.rig.limits import Limits
from bioloop.rig.signals import Command, Status
from bioloop.session.cultures import take_up
from bioloop.storage import using_home

MINUTE_US = 60_000_000


def live_driver(_request=None):
    """In real time by its own account, on a clock that a test can move."""
    driver = metronome_driver(simulated=False)
    driver.info = replace(driver.info, virtual_time=False)
    return driver


@pytest.fixture
def agent(monkeypatch, tmp_path):
    """Opens the array as `bioloop serve` does, for a host or for the bridge."""

    def opened(culture, driver=live_driver, **limits):
        monkeypatch.setattr(serving, "open_driver", driver)
        options = serving.ServeOptions("", "", culture=culture, out=tmp_path / str(time.time_ns()))
        return serving._open_array(options, {}, Limits(**limits))

    return opened


@pytest.fixture
def gave(agent, monkeypatch):
    """An agent stimulates for some minutes that ended a while ago, and is stopped."""

    def given_by_agent(culture, minutes, minutes_ago):
        with monkeypatch.context() as earlier:
            began_ns = time.time_ns() - 1000 * MINUTE_US * (minutes + minutes_ago)
            earlier.setattr("bioloop.device.ledger.time_ns", lambda: began_ns)
            with agent(culture) as array:
                for _ in range(minutes * 12):
                    assert pulse(array).status is Status.OK
                    array.driver._clock.wait_until(array.now_us() + 5_000_000)
                    array.driver.tissue.rest(5_000_000)

    return given_by_agent


def pulse(array):
    now_us = array.now_us()
    array.send(Command(0, now_us + 200, now_us + 400, now_us, train(now_us + 200, 1)))
    return array.receive()


def in_real_time(_request):
    return metronome_driver(fast=False, simulated=False)


def had_directly(minutes, minutes_ago):
    end_s = time.time() - 60 * minutes_ago
    ledger = DoseLedger("A")
    ledger.count_in(Array(live_driver()))
    ledger.write(Dose("direct", end_s - 60 * minutes, end_s, settled=True))


@pytest.mark.parametrize(("named", "left"), [("A", "3"), (None, "3"), ("B", "6")])
def test_a_direct_run_counts_what_an_agent_or_the_bridge_gave(gave, monkeypatch, named, left):
    gave(named, 3, minutes_ago=30)
    monkeypatch.setattr("bioloop.session.arrays.open_driver", live_driver)
    with (
        take_up("rig", "A", yes=True, limits=Limits(daily_minutes=6)) as dish,
        pytest.raises(bioloop.InputError, match=f"daily limit.*up to {left} minutes"),
    ):
        dish.allow(7)


@pytest.mark.parametrize("named", ["A", None])
def test_an_agent_counts_direct_runs_and_a_shared_minute_once(agent, gave, named):
    gave("A", 2, minutes_ago=30)
    had_directly(3, minutes_ago=31)
    assert DoseLedger("A").minutes_used() == pytest.approx(4, abs=0.1)
    with agent(named, daily_minutes=3.8) as array:
        assert array.ledger.minutes_used(0) == pytest.approx(4, abs=0.1)
        assert "daily length" in pulse(array).reason


@pytest.mark.parametrize(("then", "now", "used"), [("A", None, 2), (None, "A", 2), ("A", "B", 0)])
def test_giving_or_leaving_out_the_id_starts_no_new_day(agent, gave, then, now, used):
    gave(then, 2, minutes_ago=30)
    with agent(now) as array:
        assert array.ledger.minutes_used(0) == pytest.approx(used, abs=0.1)


def test_only_minutes_that_no_record_explains_are_remarked_on(gave):
    gave("A", 2, minutes_ago=30)
    assert "earlier dish" in DoseLedger("A").used_elsewhere()
    had_directly(1.8, minutes_ago=30.1)
    ledger = DoseLedger("A")
    assert ledger.minutes_used() > 1.9
    assert not ledger.used_elsewhere()


def test_a_simulated_agent_cannot_spend_a_live_cultures_minutes(agent):
    def simulated(_request):
        return metronome_driver(fast=False, simulated=True)

    had_directly(1, minutes_ago=30)
    with pytest.raises(bioloop.InputError, match=r"'A' is live, but array .* is simulated"):
        agent("A", simulated)
    with agent("B", simulated) as array:
        assert array.ledger.minutes_used(array.now_us()) == 0


def test_another_host_is_told_of_the_day_before_its_first_pulse(agent, gave, tmp_path):
    with using_home(tmp_path / "device"):
        gave("A", 4, minutes_ago=60)
        array = agent("A", in_real_time, daily_minutes=7)
    had_directly(2, minutes_ago=120)
    with array, agent_thread(array) as address:
        with pytest.raises(bioloop.InputError, match=r"had 5\.9 .* \(3\.9 by a device agent's"):
            bioloop.calibrate(address, "A", yes=True)
        with pytest.raises(bioloop.InputError, match=r"had 5\.9 of its 7 .* start it from"):
            bioloop.day(write_plan(tmp_path, CALIBRATE, play(1), array=address), preview=True)
        # The agent counts a little more than each step's own minutes.
        with pytest.raises(bioloop.InputError, match="cannot fit in a day"):
            bioloop.day(write_plan(tmp_path, CALIBRATE, play(6), array=address), preview=True)
    assert not array.driver.tissue.pulses


@pytest.mark.parametrize("limit", [{"session_minutes": 6}, {"dose_per_session_nc": 2_400}])
def test_a_host_is_told_of_the_open_session_before_its_first_pulse(agent, gave, tmp_path, limit):
    gave("A", 2, minutes_ago=2)
    refusal = f"are left of limits.{next(iter(limit))}: the device joins"
    with agent("A", in_real_time, **limit) as array, agent_thread(array) as address:
        with pytest.raises(bioloop.InputError, match=refusal):
            bioloop.calibrate(address, "A", yes=True)
        steps = CALIBRATE, play(2.415)
        with pytest.raises(bioloop.InputError, match=rf"up to step 2 \(play\).*{refusal}"):
            bioloop.day(write_plan(tmp_path, *steps, array=address), preview=True)
        rested = bioloop.day(write_plan(tmp_path, rest(11), *steps, array=address), preview=True)
        assert rested.minutes_used_before == pytest.approx(2, abs=0.1)
    assert not array.driver.tissue.pulses


def test_a_day_of_lone_pulses_fits_the_handshake_and_loses_no_time():
    spans = tuple((start_us, start_us + 10**6) for start_us in range(0, 54 * 10**9, 10**7))
    info = replace(live_driver().info, stimulated_us=spans)
    told = unpack_welcome(pack_welcome(info)).stimulated_us
    assert sum(end_us - start_us for start_us, end_us in told) == 5_400 * 10**6


SPANS = st.lists(st.tuples(st.integers(-9, 9), st.integers(-9, 9)).map(sorted), max_size=5)


@given(SPANS, SPANS)
def test_each_moment_beyond_those_counted_comes_once(spans, counted):
    def moments(listed):
        return [moment for span in listed for moment in range(*span)]

    assert moments(beyond(spans, counted)) == sorted({*moments(spans)} - {*moments(counted)})
