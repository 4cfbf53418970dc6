"""Calibration and sessions fit what a rig declares. In virtual time, with no emulator."""

from dataclasses import replace

import pytest
import torch
from scripted_dish import calibrated, scripted_array

import bioloop
from bioloop.arrays import simulated
from bioloop.arrays.in_process import InProcessDriver
from bioloop.calibration.artifacts import blank_for
from bioloop.calibration.settings import CalibrationSettings
from bioloop.calibration.twin import Twin
from bioloop.errors import InputError
from bioloop.rig.driver import ArrayInfo, Capabilities
from bioloop.session.plan import make_plan, nominal_wiring
from bioloop.session.replay import replay
from bioloop.session.request import resolve

INTAN = Capabilities(0.1, 100, 100, 500, 5000, 20_000, 3000, armed_sites=8)
STIMJIM = Capabilities(1.0, 20, 20, 500, 7000, 40_000, 3000, 2.0, sites=(38, 53))


class Declared(InProcessDriver):
    """Fails on any pulse that its declaration rules out, and reports each a little late."""

    stored = ()

    def arm(self, shapes):
        self.stored = {shape[1:6] for shape in shapes}
        self.rest(1_234_567)

    def send(self, command):
        device = self.info.capabilities
        for pulse in command.pulses:
            assert pulse[1:6] in self.stored if device.armed_sites else pulse[1] in device.sites
            assert pulse.second_ua >= device.min_current_ua
        super().send(command)

    def receive(self, interrupted):
        reply = super().receive(interrupted)
        marked = [pulse._replace(time_us=pulse.time_us + 900 - pulse[1]) for pulse in reply.pulses]
        return reply._replace(pulses=marked)


@pytest.mark.parametrize("device", [INTAN, STIMJIM], ids=["intan", "stimjim"])
def test_a_culture_calibrates_and_plays_within_the_declaration(device, monkeypatch):
    def driver(culture, fast):
        return Declared(ArrayInfo("declared", culture.geometry, True, fast, device), culture)

    monkeypatch.setattr(simulated, "simulated_driver", driver)
    found = bioloop.calibrate("sim:mature", "dish", fast=True)
    assert found.usable and found.wiring.blank_us == blank_for(found.artifact_tail_us) + 3000
    assert len({*found.wiring.encoding, *found.wiring.feedback}) == device.most_sites
    settings = {"lead_ms": 60, "pretrain.steps": 150}
    options = {"minutes": 1.5, "seed": 0, "fast": True, "frozen": True, "settings": settings}
    summary = bioloop.run("pong", array="sim:mature", culture="dish", **options)
    assert summary.completed and summary.hit_rate > 0.6
    assert replay(summary.directory).matches
    session = bioloop.load_session(summary.directory)
    drift_check = bioloop.load_session(session.manifest["drift_check"]["record"])
    assert drift_check.manifest["lead_us"] == session.manifest["lead_us"] == 60_000


def test_a_lead_on_a_mute_electrode_is_named(tmp_path):
    array = scripted_array(driver=Declared, capabilities=replace(STIMJIM, sites=(9, 33)))
    found = calibrated(array, tmp_path)
    assert not found.usable and "other electrodes than [33]" in found.reasons[1]


def plan_on(device, **settings):
    array, calibration = scripted_array(capabilities=device), CalibrationSettings()
    wiring = nominal_wiring(array.info, calibration)
    return make_plan(resolve("pong", settings).settings, array, wiring, calibration)


@pytest.mark.parametrize(
    ("device", "asked", "message", "nearest"),
    [
        (INTAN, {"min_amplitude_ua": 1}, "2.5, the highest", {"min_amplitude_ua": 2.5}),
        (INTAN, {"phase_us": 120}, "the nearest is 100", {"phase_us": 100}),
        (
            INTAN,
            {"encoding_electrodes": list(range(8, 18))},
            r"encoding_electrodes = \[8, 9, 10, 11, 12, 13\]",
            {"encoding_electrodes": list(range(8, 14))},
        ),
        (STIMJIM, {"max_amplitude_ua": 2.4}, "the nearest is 2", {"max_amplitude_ua": 2}),
        (STIMJIM, {"min_amplitude_ua": 1}, "the nearest is 2", {"min_amplitude_ua": 2}),
        (STIMJIM, {"encoding_electrodes": [9]}, r"\[38, 53\]", {"encoding_electrodes": [38, 53]}),
    ],
)
def test_a_refusal_names_a_session_that_the_rig_can_give(device, asked, message, nearest):
    with pytest.raises(InputError, match=message):
        plan_on(device, stimulation=asked)
    assert plan_on(device, stimulation=nearest).lead_us == device.latency_us + 5000


def test_a_lead_shorter_than_the_latency_is_refused():
    with pytest.raises(InputError, match=r"lead_ms is 10; allowed here: from 41\.5"):
        plan_on(STIMJIM, lead_ms=10)


def test_a_shared_electrode_is_charged_for_play_and_feedback_together():
    with pytest.raises(InputError, match="up to 3300 pulses a minute"):
        plan_on(STIMJIM, stimulation={"max_amplitude_ua": 3})


def test_the_twin_rounds_amplitudes_as_the_device_will():
    twin = Twin(plan_on(STIMJIM).wiring, 100_000, STIMJIM.current_step_ua)
    asked_ua = torch.tensor([[1.6, 2.4]], requires_grad=True)
    drive = twin.drive(torch.ones(1, 2), asked_ua, torch.zeros(1, 2, 2))
    drive.sum().backward()
    assert drive[0, 0] == drive[0, 1] and (asked_ua.grad > 0).all()
