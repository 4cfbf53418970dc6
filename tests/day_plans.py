"""Short plans, and a dish that passes for a live one."""

from dataclasses import replace
from types import SimpleNamespace

from sessions import plug_in

from bioloop.arrays import registry
from bioloop.arrays.in_process import InProcessDriver
from bioloop.arrays.simulated import simulated_driver
from bioloop.culture.model import Culture

CALIBRATE = 'do = "calibrate"\ncalibration = { baseline_s = 10, search_s = 20, twin_probes_s = 20 }'


def play(minutes, more=""):
    """With no pretraining, learner or drift check, which would take most of a test's time."""
    brief = 'frozen = true\npretrain.method = "off"\n'
    checks = "" if "drift_check" in more else "drift_check = false\n"
    return f'do = "play"\nminutes = {minutes}\n{brief}{checks}{more}'


def rest(minutes):
    return f'do = "rest"\nminutes = {minutes}'


def write_plan(folder, *steps, array="rig", culture="A", top=""):
    path = folder / "plan.toml"
    head = f'array = "{array}"\n' + f'culture = "{culture}"\n' * bool(culture)
    path.write_text(head + top + "".join(f"\n[[step]]\n{step}\n" for step in steps))
    return path


def plug_in_rig(monkeypatch):
    """The array `rig`: live by its own account, on a clock that jumps ahead."""
    rig = SimpleNamespace(pulses=[], culture=Culture("mature", 1), on_send=lambda: None)
    rig.amplifier_on = True

    class Live(InProcessDriver):
        def send(self, command):
            rig.on_send()
            rig.pulses.extend(command.pulses)
            super().send(command)

    class Opaque:
        now_us = property(lambda _: rig.culture.now_us)

        def advance(self, until_us, pulses=()):
            spikes = rig.culture.advance(until_us, pulses)
            return spikes if rig.amplifier_on else type(spikes)(*(each[:0] for each in spikes))

    def open_driver(request):
        if request.spec != "rig":
            return registry.open_driver(request)
        driver = Live(simulated_driver(rig.culture, fast=True).info, Opaque())
        driver.info = replace(driver.info, name="rig", simulated=False, virtual_time=False)
        return driver

    plug_in(monkeypatch, open_driver)
    return rig
