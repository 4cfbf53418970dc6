import math
from dataclasses import replace

import pytest
from audit import breaches
from hypothesis import given, settings
from hypothesis import strategies as st

from bioloop.arrays.in_process import InProcessDriver
from bioloop.errors import InputError
from bioloop.rig.array import Array
from bioloop.rig.driver import ArrayInfo, Capabilities, claim_hardware
from bioloop.rig.geometry import standard_grid
from bioloop.rig.limits import Limits
from bioloop.rig.signals import NO_SPIKES, Command, Pulse, Purpose, Status, biphasic

TIN, PLATINUM = standard_grid(), standard_grid(material="Pt")
TICK_US, LEAD_US = 100_000, 5_000


class Probe:
    """An oscilloscope in the culture's place."""

    def __init__(self):
        self.now_us, self.seen = 0, []

    def advance(self, until_us, pulses):
        self.now_us = until_us
        self.seen += pulses
        return NO_SPIKES

    def rest(self, duration_us):
        self.now_us += duration_us


def rig(limits=None, geometry=TIN, **capabilities):
    info = ArrayInfo("probe", geometry, True, True, Capabilities(**capabilities))
    return Array(InProcessDriver(info, Probe()), limits)


def offer(array, pulses, after_us=0):
    """One lease of `pulses`, whose times are offsets into it."""
    start_us = array.now_us() + after_us + LEAD_US
    array.send(Command(0, 0, 0, start_us - LEAD_US))
    array.receive()
    timed = [pulse._replace(time_us=start_us + pulse.time_us) for pulse in pulses]
    array.send(Command(1, start_us, start_us + TICK_US, start_us + TICK_US, timed))
    return array.receive()


def pulse(at_us=0, electrode=9, ua=2.0, us=120):
    return biphasic(at_us, electrode, ua, us, Purpose.SENSORY)


# Each case breaks exactly one limit, so a gate without that limit fails its case.
ONE_BREACH = {
    "electrode": ({}, TIN, [[pulse(electrode=4)]]),
    "amplitude": ({}, TIN, [[pulse(ua=3.01)]]),
    "phase": ({}, TIN, [[pulse(ua=1, us=1020)]]),
    "polarity": ({}, TIN, [[pulse(ua=-2)]]),
    "balance": ({}, TIN, [[pulse()._replace(second_ua=1.9)]]),
    "charge": ({}, TIN, [[pulse(ua=2.5, us=820)]]),
    "charge density": ({}, PLATINUM, [[pulse(ua=3, us=240)]]),
    "pulse rate": ({}, TIN, [[pulse(0), pulse(4960)]]),
    "minute dose": ({"dose_per_minute_nc": 0.7}, TIN, [[pulse()], [pulse()], [pulse()]]),
    "session dose": ({"dose_per_session_nc": 0.7}, TIN, [[pulse()], [pulse()], [pulse()]]),
    "session length": ({"session_minutes": 0.003}, TIN, [[pulse()], [pulse()], [pulse()]]),
}


@pytest.mark.parametrize("limit", ONE_BREACH)
def test_each_limit_refuses_by_itself(limit):
    lowered, geometry, leases = ONE_BREACH[limit]
    unguarded = rig(Limits(**lowered), geometry)
    unguarded.gate.admit = lambda command, now_us: None
    array = rig(Limits(**lowered), geometry)
    for pulses in leases:
        offer(unguarded, pulses)
        reply = offer(array, pulses)
    assert breaches(unguarded.driver.tissue.seen, array.limits, geometry) == {limit}
    assert (reply.status, reply.reason.split(":")[0]) == (Status.REFUSED, limit)
    assert not reply.pulses
    assert not breaches(array.driver.tissue.seen, array.limits, geometry)


currents = st.one_of(st.floats(0, 3.2), st.floats(), st.sampled_from([3.0, 3.004, 3.006, 0.004]))
widths = st.one_of(st.integers(-20, 1100), st.sampled_from([120, 240]))
sites = st.sampled_from([9, 9, 9, 10, 4, 64, -1])
offsets = st.integers(-100, TICK_US + 100)
any_pulse = st.one_of(
    st.builds(pulse, offsets, st.sampled_from([9, 10]), st.floats(0.5, 3), st.just(120)),
    st.builds(pulse, offsets, sites, currents, widths),
    st.builds(Pulse, offsets, sites, currents, widths, currents, widths, st.just(Purpose.PROBE)),
)
pauses_us = st.sampled_from([0, 0, 0, 20_000_000, 59_900_000])


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.lists(any_pulse, max_size=3), pauses_us), max_size=25),
    st.sampled_from([TIN, PLATINUM]),
    st.sampled_from([0.01, 0.4, 1.0]),
)
def test_nothing_delivered_breaks_a_limit(leases, geometry, current_step_ua):
    limits = Limits(dose_per_minute_nc=1, dose_per_session_nc=2, session_minutes=3)
    array = rig(limits, geometry, current_step_ua=current_step_ua)
    for pulses, pause_us in leases:
        reply = offer(array, sorted(pulses, key=lambda one: one.time_us), pause_us)
        assert len(reply.pulses) == (len(pulses) if reply.status is Status.OK else 0)
    assert not breaches(array.driver.tissue.seen, limits, geometry)


legal_lease = st.dictionaries(
    st.tuples(st.integers(0, 19), st.sampled_from(TIN.usable)),
    st.tuples(st.floats(0.01, 3), st.integers(10, 660)),
    max_size=20,
)


@given(st.lists(legal_lease, max_size=8))
def test_legal_commands_pass(leases):
    array = rig()
    for lease in leases:
        pulses = [pulse(5000 * slot, site, *lease[slot, site]) for slot, site in sorted(lease)]
        reply = offer(array, pulses)
        assert (reply.status, len(reply.pulses)) == (Status.OK, len(pulses))


def test_limits_apply_after_the_devices_rounding():
    array = rig(Limits(amplitude_ua=2.6), current_step_ua=1)
    assert offer(array, [pulse(ua=2.55)]).reason.startswith("amplitude")
    assert offer(array, [pulse(ua=2.45)]).pulses[0].first_ua == -2


@pytest.mark.parametrize("bad", [math.nan, math.inf, 0.0])
def test_a_bad_pulse_takes_the_whole_command_with_it_and_costs_no_dose(bad):
    array = rig()
    assert offer(array, [pulse(), pulse(50_000, 10, bad)]).status is Status.REFUSED
    assert (array.driver.tissue.seen, array.gate.dose_nc()) == ([], {})


def test_the_minute_rolls():
    array = rig(Limits(dose_per_minute_nc=0.3))
    assert offer(array, [pulse()]).status is Status.OK
    assert offer(array, [pulse()], 59_000_000).status is Status.REFUSED
    assert offer(array, [pulse()], 1_000_000).status is Status.OK


def test_the_minute_is_still_exact_once_old_pulses_are_forgotten():
    array = rig(Limits(dose_per_minute_nc=0.9))
    statuses = [offer(array, [pulse()], 7_000_000).status for _ in range(27)]
    assert [status is Status.OK for status in statuses] == 3 * ([True] * 3 + [False] * 6)


def test_a_lease_is_short_on_time_and_used_once():
    array = rig()
    command = Command(0, LEAD_US, TICK_US, 0, [pulse(LEAD_US)])
    outcomes = []
    for attempt in (
        command._replace(end_us=2_000_000),
        command._replace(start_us=0),
        command,
        command._replace(pulses=[pulse(LEAD_US, electrode=10)]),
    ):
        array.send(attempt)
        outcomes.append(array.receive().status)
    assert outcomes == [Status.REFUSED, Status.LATE, Status.OK, Status.REFUSED]


def test_no_pulse_passes_beyond_what_the_ledger_covers():
    array = rig()
    array.gate.allowed_until_us = LEAD_US - 1
    assert offer(array, [pulse()]).reason.startswith("daily length")


@pytest.mark.parametrize("unknown", [{"area_um2": None}, {"material": None}, {"material": "Au"}])
def test_unknown_electrodes_take_no_pulse(unknown):
    reply = offer(rig(geometry=replace(TIN, **unknown)), [pulse(ua=0.1)])
    assert reply.status is Status.REFUSED
    assert "area" in reply.reason


@pytest.mark.parametrize("value", [3.1, 0, -1, math.nan])
def test_a_limit_cannot_be_raised_or_switched_off(value):
    with pytest.raises(InputError, match=r"limits\.amplitude_ua .* up to 3"):
        Limits(amplitude_ua=value)


def test_stop_drops_what_was_queued():
    array = rig()
    array.send(Command(0, LEAD_US, TICK_US, 20_000, [pulse(LEAD_US), pulse(50_000)]))
    array.receive()
    array.stop()
    offer(array, [])
    assert [seen.time_us for seen in array.driver.tissue.seen] == [LEAD_US]


def test_one_controller_at_a_time(tmp_path):
    claim = claim_hardware(str(tmp_path))
    with pytest.raises(InputError, match="one controller"):
        claim_hardware(str(tmp_path))
    claim.release()
    claim_hardware(str(tmp_path)).release()
