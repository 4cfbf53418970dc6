"""The simulated culture as an array sees it: pulses in, threshold crossings out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Self

import numba
import numpy as np

from bioloop.culture import kernel, stored
from bioloop.culture.growth import Dish, grow
from bioloop.culture.parts import STEP_US, Doubles
from bioloop.culture.settings import CultureSettings
from bioloop.errors import InputError
from bioloop.rig.geometry import Geometry, standard_grid
from bioloop.rig.probes import read_probe
from bioloop.rig.signals import NO_SPIKES, Pulse, Spikes

SETTLING_US = 15_000_000
_NO_PULSES = np.empty(0)


class Culture:
    """One dish. The same kind, seed and pulses give the same spikes, however time is cut."""

    dish: Dish
    _now_us: int
    _buffers: Spikes
    _run: Callable[..., tuple[int, int, int]]

    def __init__(
        self,
        kind: str = "mature",
        seed: int = 0,
        geometry: Geometry | None = None,
        settings: CultureSettings | None = None,
    ) -> None:
        """The geometry defaults to that of `settings.probe_file`, or else the standard grid."""
        settings = settings or CultureSettings()
        settings.check_for(kind)
        if seed < 0:
            raise InputError(f"a culture's seed is {seed}; allowed: a whole number from 0")
        if settings.probe_file:
            if geometry not in (None, standard_grid()):
                raise InputError("driver.probe_file has no effect when a geometry is given too")
            geometry = read_probe(settings.probe_file)
            # Probe files seldom name a material, and the gate passes no pulse without one.
            geometry = replace(geometry, material=geometry.material or "TiN")
        geometry = geometry or standard_grid()
        if not geometry.usable:
            raise InputError(f"array {geometry.name} has no electrode that is not reserved")
        self.kind, self.seed, self.geometry, self.settings = kind, seed, geometry, settings
        self._adopt(grow(kind, seed, geometry, settings))
        self._settle(0)

    @property
    def now_us(self) -> int:
        return self._now_us

    def advance(self, until_us: int, pulses: Sequence[Pulse] = ()) -> Spikes:
        """The spikes in [now_us, until_us), given the pulses in that span in time order."""
        if until_us < self._now_us:
            raise InputError(f"the culture is at {self._now_us} µs, past {until_us} µs")
        fields = self._flatten(pulses, until_us) if pulses else _NO_PULSES
        pieces = []
        while True:
            body, network, contacts, state, _ = self.dish
            outcome, count, used = self._run(
                body, network, contacts, state, fields, until_us, *self._buffers
            )
            if count:
                times_us, electrodes = self._buffers
                pieces.append(Spikes(times_us[:count].copy(), electrodes[:count].copy()))
            if outcome == kernel.FINISHED:
                break
            if outcome == kernel.QUEUE_FULL:
                longer = state._replace(queue=np.tile(state.queue, (2, 1)))
                self.dish = self.dish._replace(state=longer)
            fields = fields[used:]
        self._now_us = until_us
        if len(pieces) > 1:
            return Spikes(*map(np.concatenate, zip(*pieces, strict=True)))
        return pieces[0] if pieces else NO_SPIKES

    def rest(self, duration_us: int) -> None:
        """Let any time pass without pulses. Only its last seconds are simulated."""
        if duration_us < 2 * SETTLING_US:
            self.advance(self._now_us + duration_us)
        else:
            self._settle(self._now_us + duration_us)

    def save(self, path: Path) -> None:
        recipe = stored.Recipe(
            kind=self.kind,
            seed=self.seed,
            geometry=self.geometry,
            settings=self.settings,
            now_us=self._now_us,
        )
        stored.write(Path(path), recipe, self.dish)

    @classmethod
    def load(cls, path: Path) -> Self:
        """The saved culture, which goes on exactly as if it had never been put away."""
        recipe, dish = stored.read(Path(path))
        culture = cls.__new__(cls)
        culture.kind, culture.seed, culture._now_us = recipe.kind, recipe.seed, recipe.now_us
        culture.geometry, culture.settings = recipe.geometry, recipe.settings
        culture._adopt(dish)
        return culture

    # What follows is ground truth for tests and studies. No real culture could tell it.

    @property
    def dead_electrodes(self) -> tuple[int, ...]:
        return self.dish.faults.dead

    @property
    def noisy_electrodes(self) -> tuple[int, ...]:
        return self.dish.faults.noisy

    @property
    def artifact_tail_us(self) -> int:
        """From a pulse's start to the end of its artifacts on other electrodes."""
        return int(self.dish.body.artifact_tail_us) + 1

    def scale_site(self, electrode: int, factor: float) -> None:
        """Multiply the chance that pulses on this electrode fire each of their targets."""
        self.dish.state.site_gain[electrode] *= factor

    def _flatten(self, pulses: Sequence[Pulse], until_us: int) -> Doubles:
        fields = np.fromiter(chain.from_iterable(pulses), np.float64)
        valid = kernel.count_valid(fields, self._now_us, until_us, self.geometry.count)
        if valid < len(pulses):
            raise InputError(
                f"{pulses[valid]} must be finite, on one of the array's electrodes, "
                f"and in time order within [{self._now_us}, {until_us}) µs"
            )
        return fields

    def _adopt(self, dish: Dish) -> None:
        self.dish = dish
        self._buffers = Spikes(np.empty(16384, np.int64), np.empty(16384, np.int32))
        # Calling the compiled entry point directly saves typing some forty arrays on every tick.
        example = (*dish[:4], _NO_PULSES, 0, *self._buffers)
        self._run = kernel.run.compile(tuple(map(numba.typeof, example)))  # type: ignore[attr-defined]
        kernel.count_valid(_NO_PULSES, 0, 0, 0)  # Loaded now, not in a session's first tick.

    def _settle(self, until_us: int) -> None:
        """Jump to shortly before `until_us`, and run from there so that activity is typical."""
        self._now_us = (until_us - SETTLING_US) // STEP_US * STEP_US
        state = self.dish.state
        for passing in (state.voltage, state.fast_current, state.slow_current, state.ring):
            passing[:] = 0
        state.counters[kernel.NEXT_STEP] = self._now_us // STEP_US
        state.counters[kernel.QUEUED] = 0
        state.counters[kernel.NEXT_NOISE_US] = self._now_us
        self.advance(until_us)
