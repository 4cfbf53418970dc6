"""What sims/scale.py times. A name in braces is a size's number, or one of its inputs."""

from typing import NamedTuple

SIZES = {
    "small": {"minutes": 1, "side": 8, "cultures": 1, "steps": 1, "blocks": 0, "games": 1},
    "usual": {"minutes": 90, "side": 10, "cultures": 10, "steps": 10, "blocks": 8, "games": 100},
    "large": {
        "minutes": 900,
        "side": 32,
        "cultures": 100,
        "steps": 100,
        "blocks": 80,
        "games": 1000,
    },
}


class Case(NamedTuple):
    command: str | None
    call: str | None = None
    makes: str | None = None
    """The input that later cases take from the folder `made`, which this one writes."""
    ready: str | None = None
    """A server is stopped once it has said this."""
    compiles: bool = False
    """With an empty cache of compiled code, as after installing."""


def _preset(name):
    return Case(f"run {name} --fast --frozen --seed 1 --minutes {{steps}}")


_CULTURE = """from pathlib import Path
from bioloop.culture.model import Culture
from bioloop.culture.settings import CultureSettings
dish = Culture(settings=CultureSettings(probe_file={probe!r}))
dish.advance(600_000_000), dish.rest(86_400_000_000), dish.save(Path('dish'))
Culture.load(Path('dish'))"""
_PONG = """import numpy as np
from bioloop.games.pong.env import PongBatch, PongEnv
from bioloop.games.pong.two_player import TwoPlayerPong
one, many, two = PongEnv(pixels='whole'), PongBatch(256, pixels='whole'), TwoPlayerPong()
one.reset(seed=0), many.reset(seed=0), two.reset(seed=0)
for _ in range({games} * 20):
    one.step(0)[2] and one.reset(), many.step(np.zeros(256, int))
    two.step(dict.fromkeys(two.agents, 0)) if two.agents else two.reset()"""
_MEASURE = """import numpy as np
from bioloop.analysis.measures import measure
spikes, random = {minutes} * 50_000, np.random.default_rng(0)
measure(np.linspace(0, {minutes} * 60, spikes), random.integers({side}**2, size=spikes),
        duration_s={minutes} * 60)"""
_CONFORMANCE = """from bioloop.arrays import conformance
from bioloop.arrays.registry import DriverRequest, open_driver
request = DriverRequest('sim:mature', fast=True, options=dict(probe_file={probe!r}))
for name in conformance.CHECKS:
    conformance.run_check(name, lambda: open_driver(request))"""


CASES = {
    "help": Case("--help", "bioloop.InputError, bioloop.Fault"),
    "settings": Case(None, "bioloop.PPOConfig(), bioloop.Burst"),
    "keys": Case("keys"),
    "stop": Case("stop"),
    "page": Case(None, "with bioloop.Page('127.0.0.1:0'): pass"),
    "bench": Case("bench --seconds 1"),
    "bundle": Case("serve --bundle agent.pyz"),
    "emulate": Case("emulate intan --rig-file rig.toml", ready="Ready."),
    "run": Case(
        "run pong --fast --frozen --seed 1 --minutes {minutes} --out made",
        "bioloop.run(fast=True, frozen=True, seed=1, minutes={minutes}, out='made')",
        makes="record",
    ),
    "run-first": Case("run pong --fast --frozen --seed 1 --minutes 1", compiles=True),
    "run-learning": Case("run pong --fast --seed 1 --minutes {steps}"),
    "run-pixels": _preset("pong-pixels"),
    "run-doom": _preset("doom"),
    "run-gym": _preset("gym"),
    # At its own amplitude, the session's dose limit refuses a whole day of DishBrain.
    "run-dishbrain": _preset("dishbrain --set stimulation.max_amplitude_ua=1.9"),
    "load": Case(None, "s = bioloop.load_session({hours!r}); s.ticks, s.pulses, s.spikes"),
    "replay": Case("replay {record}", "assert bioloop.replay({record!r}).matches"),
    "analyze": Case("analyze {hours} --picture a.png", "bioloop.analyze({hours!r})"),
    "report": Case("report {hours} --out a.html", "bioloop.report({hours!r}, 'a.html')"),
    "export": Case("export {hours} --nwb a.nwb", "bioloop.export_nwb({hours!r}, 'a.nwb')"),
    "load-live": Case(None, "s = bioloop.load_session({live!r}); s.ticks, s.pulses, s.spikes"),
    "analyze-live": Case("analyze {live} --picture a.png"),
    "report-live": Case("report {live} --out a.html"),
    "export-live": Case("export {live} --nwb a.nwb"),
    "serve": Case(
        "serve --array sim:mature --listen tcp://127.0.0.1:0 --set driver.probe_file={probe}",
        ready="Listening on",
    ),
    "check": Case(
        "check --array sim:mature --fast --set driver.probe_file={probe}",
        "bioloop.open_array('sim:mature', fast=True, options=dict(probe_file={probe!r})).close()",
    ),
    "calibrate": Case(
        "calibrate --array sim:mature --fast --set driver.probe_file={probe}",
        "bioloop.calibrate('sim:mature', fast=True, "
        "settings=dict(driver=dict(probe_file={probe!r})))",
    ),
    "run-channels": Case(
        "run pong --fast --seed 1 --minutes 3 --set driver.probe_file={probe} --out made",
        makes="wide",
    ),
    "analyze-channels": Case("analyze {wide} --picture a.png"),
    "report-channels": Case("report {wide} --out a.html"),
    "export-channels": Case("export {wide} --nwb a.nwb"),
    "controls": Case(
        "controls {played} --fast --seed 1 --minutes {blocks}",
        "bioloop.controls({played!r}, fast=True, seed=1, minutes={blocks})",
    ),
    "day": Case("day {plan} --fast", "assert bioloop.day({plan!r}, fast=True).completed"),
    "sweep": Case("sweep {sweep} --workers 1", "bioloop.sweep({sweep!r}, workers=1)"),
    "cultures": Case("cultures {lab:.0}"),  # Sets the home, and adds no argument.
    "report-cultures": Case("report {lab} --out a.html"),
    "controls-cultures": Case("controls {lab} --stored"),
    "agent-train": Case("agent train --seed 1 --steps {games}000"),
    "agent-play": Case("agent play partial agent --seed 1 --games {games}"),
    "agent-gif": Case("agent play partial agent --seed 1 --games 1 --gif a.gif", compiles=True),
    "culture": Case(None, _CULTURE),
    "pong": Case(None, _PONG),
    "measure": Case(None, _MEASURE),
    "conformance": Case(None, _CONFORMANCE),
}
