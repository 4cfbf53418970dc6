"""A dish whose every response is written down, with faults that the simulated culture lacks."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bioloop.arrays.in_process import InProcessDriver
from bioloop.calibration.procedure import calibrate
from bioloop.calibration.settings import CalibrationSettings
from bioloop.record.dose import DoseLedger
from bioloop.rig.array import Array
from bioloop.rig.driver import ArrayInfo
from bioloop.rig.geometry import Geometry, standard_grid
from bioloop.rig.signals import Spikes

QUICK = {"baseline_s": 10, "search_s": 40, "twin_probes_s": 15, "encoding_sites": 4}
# Site: its target, the chance that a strong pulse fires it, and the latency in µs.
LINKS = {
    9: (30, 0.7, 6000),
    12: (45, 0.7, 9000),
    26: (50, 0.7, 17_000),
    42: (21, 0.7, 7000),
    53: (17, 0.35, 8000),
    38: (11, 0.35, 8000),
}


@dataclass
class ScriptedTissue:
    geometry: Geometry = field(default_factory=standard_grid)
    links: dict = field(default_factory=lambda: dict(LINKS))
    thresholds_ua: dict = field(default_factory=dict)
    """By site; 1.2 unless given."""
    dead: tuple = ()
    noisy: tuple = ()
    triggers: tuple = ()
    tail_us: int = 2500
    ringing_us: dict = field(default_factory=dict)
    """Electrodes with a longer artifact tail of their own."""
    reach_um: float = 300
    rate_hz: float = 0.5
    bursts_hz: float = 0.3
    now_us: int = 0

    def __post_init__(self):
        self.random = np.random.default_rng(0)
        self.waiting = np.empty((2, 0), np.int64)
        self.last_burst_us = -(10**9)
        self.positions_um = np.array(self.geometry.positions_um)
        self.working = np.setdiff1d(self.geometry.usable, self.dead)
        self.cells = np.setdiff1d(self.working, self.noisy)

    def advance(self, until_us, pulses):
        span_us = until_us - self.now_us
        self.scatter(self.cells, self.rate_hz * span_us / 1e6, self.now_us, span_us)
        self.scatter(self.noisy, 5 * span_us / 1e6, self.now_us, span_us)
        if self.random.random() < self.bursts_hz * span_us / 1e6:
            self.burst(self.now_us + int(self.random.random() * span_us))
        for pulse in pulses:
            if pulse.electrode not in self.dead:
                self.answer(pulse.time_us, pulse.electrode, -pulse.first_ua)
        waiting = self.waiting[:, np.argsort(self.waiting[0], kind="stable")]
        due, self.waiting = np.split(waiting, [np.searchsorted(waiting[0], until_us)], axis=1)
        self.now_us = until_us
        return Spikes(due[0].copy(), due[1].astype(np.int32))

    def rest(self, duration_us):
        self.now_us += duration_us

    def scatter(self, electrodes, spikes_each, from_us, span_us):
        fired = np.repeat(electrodes, self.random.poisson(spikes_each, len(electrodes)))
        times_us = from_us + self.random.random(len(fired)) * span_us
        self.waiting = np.hstack([self.waiting, np.array([times_us, fired], np.int64)])

    def burst(self, time_us):
        if time_us - self.last_burst_us > 1_000_000:
            self.last_burst_us = time_us
            self.scatter(self.cells, 6 if self.rate_hz else 0, time_us, 150_000)

    def answer(self, time_us, site, amplitude_ua):
        apart_um = np.hypot(*(self.positions_um[self.working] - self.positions_um[site]).T)
        if self.tail_us:
            self.scatter(self.working[apart_um < self.reach_um], 0.4, time_us, self.tail_us)
        for electrode, tail_us in self.ringing_us.items():
            if np.hypot(*self.positions_um[electrode] - self.positions_um[site]) < self.reach_um:
                self.scatter([electrode], 0.8, time_us, tail_us)
        if site in self.links and amplitude_ua >= self.thresholds_ua.get(site, 1.2):
            target, chance, latency_us = self.links[site]
            if self.random.random() < chance:
                self.waiting = np.hstack([self.waiting, [[time_us + latency_us], [target]]])
            if site in self.triggers:
                self.burst(time_us + 20_000)


def scripted_array(tissue=None, limits=None, driver=InProcessDriver, **info):
    tissue = tissue or ScriptedTissue()
    info = {"simulated": True, "virtual_time": True} | info
    return Array(driver(ArrayInfo("scripted", tissue.geometry, **info), tissue), limits)


def new_record(parent):
    return Path(tempfile.mkdtemp(dir=parent))


def calibrated(array, parent, progress=None, **settings):
    settings = CalibrationSettings(**QUICK | settings)
    return calibrate(array, DoseLedger(None), new_record(parent), settings, progress=progress)
