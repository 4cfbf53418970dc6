"""A simulated dish that passes for a live one, on a clock that jumps ahead."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from types import SimpleNamespace

from bioloop.arrays import registry
from bioloop.arrays.in_process import InProcessDriver
from bioloop.arrays.simulated import simulated_driver
from bioloop.culture.model import Culture
from bioloop.rig.signals import NO_SPIKES


class _PromptDisk(ThreadPoolExecutor):
    """Or the clock could outrun the dose ledger."""

    def submit(self, *job):
        wait([future := super().submit(*job)])
        return future


def plug_in_rig(monkeypatch):
    """The arrays `rig`, which holds the result's `culture`, and `other`. `pulses` is all sent."""
    rig = SimpleNamespace(pulses=[], culture=Culture("mature", 1), on_send=lambda: None)
    rig.amplifier_on = True

    class Live(InProcessDriver):
        def send(self, command):
            rig.on_send()
            rig.pulses.extend(command.pulses)
            super().send(command)

    class Opaque:
        """As a real dish does, it hides what it is made of."""

        def __init__(self, culture):
            self._culture = culture

        now_us = property(lambda self: self._culture.now_us)

        def advance(self, until_us, pulses=()):
            spikes = self._culture.advance(until_us, pulses)
            return spikes if rig.amplifier_on else NO_SPIKES

    cultures = {"rig": rig.culture, "other": Culture("mature", 2)}

    def open_driver(request):
        if (culture := cultures.get(request.spec)) is None:
            return registry.open_driver(request)
        driver = Live(simulated_driver(culture, fast=True).info, Opaque(culture))
        driver.info = replace(driver.info, name=request.spec, simulated=False, virtual_time=False)
        return driver

    monkeypatch.setattr("bioloop.loop.allowance.ThreadPoolExecutor", _PromptDisk)
    monkeypatch.setattr("bioloop.session.arrays.open_driver", open_driver)
    return rig
