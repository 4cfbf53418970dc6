from dataclasses import replace

import pytest
from link_support import Metronome, agent_thread, metronome_driver

from bioloop.arrays import conformance
from bioloop.arrays.in_process import InProcessDriver
from bioloop.arrays.registry import DriverRequest, open_driver
from bioloop.errors import InputError
from bioloop.rig.signals import Spikes


@pytest.mark.parametrize("name", conformance.CHECKS)
@pytest.mark.parametrize(("transport", "fast"), [("tcp", False), ("tcp", True), ("pty", True)])
def test_the_remote_driver_conforms(name, transport, fast):
    with agent_thread(metronome_driver(fast), transport) as address:
        request = DriverRequest(address, fast, {"reply_wait_ms": 3000})
        conformance.run_check(name, lambda: open_driver(request))


@pytest.mark.parametrize("name", conformance.CHECKS)
def test_the_simulated_culture_conforms(name):
    conformance.run_check(name, lambda: open_driver(DriverRequest("sim:mature", fast=True)))


class IgnoresStop(InProcessDriver):
    def stop(self):
        return self._advance(self.now_us())


class SwapsPhases(InProcessDriver):
    def send(self, command):
        swapped = [p._replace(first_us=p.second_us, second_us=p.first_us) for p in command.pulses]
        super().send(command._replace(pulses=swapped))


class RepeatsAPulse(InProcessDriver):
    def send(self, command):
        super().send(command._replace(pulses=[*command.pulses, *command.pulses[-1:]]))


class ReadsAhead(InProcessDriver):
    def send(self, command):
        super().send(command._replace(read_until_us=command.read_until_us + 5_000))


class ReusesItsBuffer(InProcessDriver):
    buffer = None

    def receive(self, interrupted):
        reply = super().receive(interrupted)
        if len(reply.spikes.times_us):
            self.buffer = self.buffer or reply.spikes
            self.buffer.times_us[:] = reply.spikes.times_us
            return reply._replace(spikes=Spikes(*self.buffer))
        return reply


@pytest.mark.parametrize(
    ("faulty", "name", "message"),
    [
        (IgnoresStop, "stop_drops_queued_pulses", "after the stop"),
        (SwapsPhases, "keeps_unequal_phases_apart", "but the driver confirmed"),
        (RepeatsAPulse, "confirms_each_pulse_once_as_rounded", "8 pulses were sent, 9"),
        (ReadsAhead, "answers_for_windows_already_past", "later window"),
        (ReusesItsBuffer, "windows_tile_and_hold_their_spikes", "reused"),
    ],
)
def test_the_suite_catches_a_faulty_driver(faulty, name, message):
    with pytest.raises(conformance.Nonconformance, match=message):
        conformance.run_check(name, lambda: faulty(metronome_driver().info, Metronome()))


def test_the_suite_never_stimulates_a_live_array_unasked():
    driver = metronome_driver()
    driver.info = replace(driver.info, simulated=False)
    with pytest.raises(InputError, match="dummy load"):
        conformance.run_check("keeps_unequal_phases_apart", lambda: driver)
    assert driver.tissue.pulses == []
