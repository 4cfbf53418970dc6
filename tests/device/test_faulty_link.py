"""100,000 ticks over links that misbehave, each run ending in a different disaster."""

import random
from collections import Counter, defaultdict

import numpy as np
import pytest
from link_support import BEAT_ELECTRODE, BEAT_US, ECHO_ELECTRODE, ECHO_US, Gremlin, World

from bioloop.errors import Fault
from bioloop.rig.clock import never
from bioloop.rig.limits import Limits
from bioloop.rig.signals import Command, Purpose, Status, biphasic
from bioloop.rig.slots import SlotGrid

TICKS, PERIOD_US, LEAD_US = 20_000, 10_000, 5_000
LIMITS = Limits(amplitude_ua=2.0, dose_per_minute_nc=300.0)


class RecklessHost:
    """Runs the loop with no gate of its own, and asks for more than the agent allows."""

    def __init__(self, world, seed):
        self.driver, self._random = world.host, random.Random(seed)
        self.driver.bin_on_device(SlotGrid(0, 1, 0, 1), [BEAT_ELECTRODE, ECHO_ELECTRODE])
        self.driver.stop()
        self.time_us = self.origin_us = self.driver.now_us() // 40 * 40 + 1_000
        self.sent, self.ticks, self.replies = [], [], []

    def run(self, ticks):
        for _ in range(ticks):
            time_us, pulses = self.time_us, []
            if self.driver.now_us() - time_us < LEAD_US:
                electrode, amplitude_ua = self._random.choice([10, 11, 12]), 1.0
                if self._random.random() < 0.01:
                    amplitude_ua = 2.5
                pulse_us = time_us + LEAD_US + 40 * self._random.randrange(250)
                pulses = [biphasic(pulse_us, electrode, amplitude_ua, 200, Purpose.SENSORY)]
            self.sent += pulses
            end_us, sequence = time_us + PERIOD_US, len(self.ticks)
            self.driver.send(Command(sequence, time_us + LEAD_US, end_us + LEAD_US, end_us, pulses))
            reply = self.driver.receive(never)
            assert reply.sequence == sequence
            self.ticks.append((time_us, reply, self.driver.counts.tolist()))
            self.replies.append(reply)
            self.time_us = end_us


def pull_the_cable(world, gremlins):
    for gremlin in gremlins:
        gremlin.unplugged = True


def restart_the_agent(world, gremlins):
    world.start_agent()


def reset_the_clock(world, gremlins):
    world.crystal.origin_us = world.wall.now_us()


def advance_the_clock(world, gremlins):
    world.crystal.origin_us -= 1_000_000


@pytest.mark.parametrize(
    ("seed", "disaster", "reason"),
    [
        (0, None, None),
        (1, pull_the_cable, "no reply came in time for 5 s"),
        (2, restart_the_agent, "the agent restarted"),
        (3, reset_the_clock, "clock went back"),
        (4, advance_the_clock, "clock jumped"),
    ],
)
def test_faults_never_harm_or_mislead(seed, disaster, reason):
    world = World(LIMITS)
    tissue, host = world.tissue, RecklessHost(world, seed)
    gremlins = [Gremlin(seed * 2 + side, serial=seed % 2) for side in (0, 1)]
    world.up.mangle, world.down.mangle = gremlins
    host.run(TICKS // 2)
    for unplugged, ticks in ((True, 40), (False, TICKS // 2 - 40)):
        gremlins[0].unplugged = gremlins[1].unplugged = unplugged
        host.run(ticks)
    if disaster:
        disaster(world, gremlins)
        with pytest.raises(Fault, match=reason):
            host.run(1_000)
    host.replies.append(world.host.stop())

    assert all(count > 20 for gremlin in gremlins for count in gremlin.done.values())
    statuses = Counter(reply.status for _, reply, _ in host.ticks)
    assert min(statuses[status] for status in (Status.LOST, Status.LATE, Status.REFUSED)) > 0
    assert statuses[Status.OK] > TICKS / 2
    assert_within_limits(tissue.pulses)
    assert_counts_are_true(host, tissue)
    confirmed = [pulse for reply in host.replies for pulse in reply.pulses]
    unconfirmed = {pulse for reply in host.replies for pulse in reply.unconfirmed}
    assert set(tissue.pulses) <= set(host.sent)
    assert confirmed == tissue.pulses[: len(confirmed)]
    assert set(tissue.pulses[len(confirmed) :]) <= unconfirmed
    assert not unconfirmed & set(confirmed)
    assert disaster or (confirmed == tissue.pulses and not unconfirmed)


def assert_within_limits(pulses):
    times_us = defaultdict(list)
    for pulse in pulses:
        assert pulse[2:6] == (-1.0, 200, 1.0, 200)
        times_us[pulse.electrode].append(pulse.time_us)
    for times in map(np.array, times_us.values()):
        assert np.diff(times).min() >= 5_000
        most_in_a_minute = (times.searchsorted(times + 60_000_000) - np.arange(len(times))).max()
        assert most_in_a_minute * 0.2 == pytest.approx(LIMITS.dose_per_minute_nc)


def assert_counts_are_true(host, tissue):
    """Each usable tick has exactly its own window's spikes, and lost ones arrive later."""
    echoes_us = np.sort([pulse.time_us + ECHO_US for pulse in tissue.pulses])
    heard = np.concatenate([np.stack(reply.spikes) for _, reply, _ in host.ticks], axis=1)
    last_us = max(reply.end_us for _, reply, _ in host.ticks if reply.status is not Status.LOST)
    beats_us = heard[0][(heard[1] == BEAT_ELECTRODE) & (heard[0] >= host.origin_us)]
    first_beat_us = host.origin_us + -host.origin_us % BEAT_US
    assert beats_us.tolist() == list(range(first_beat_us, last_us, BEAT_US))
    for time_us, reply, counts in host.ticks[1:]:
        if reply.status is Status.LOST:
            assert counts == []
            continue
        low, high = echoes_us.searchsorted([time_us, time_us + PERIOD_US])
        times_us, electrodes = reply.spikes
        inside = times_us >= time_us
        assert counts == [PERIOD_US // BEAT_US, high - low]
        assert np.count_nonzero(inside) == sum(counts)
        assert times_us[inside & (electrodes == ECHO_ELECTRODE)].tolist() == list(
            echoes_us[low:high]
        )
