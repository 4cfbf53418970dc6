"""Takes up a culture on an array: what `calibrate` and `run` do before and after the pulses."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from bioloop.arrays.in_process import InProcessDriver
from bioloop.calibration import drift, procedure
from bioloop.calibration.prober import Progress
from bioloop.calibration.profile import Profile, write_stored
from bioloop.calibration.report import write_report
from bioloop.calibration.results import Calibration, DriftCheck
from bioloop.calibration.settings import CalibrationSettings, nc_per_minute
from bioloop.errors import InputError
from bioloop.record.dose import DAY_S, DoseLedger
from bioloop.record.manifest import check_unused, new_directory
from bioloop.rig.array import Array
from bioloop.rig.limits import Limits
from bioloop.running import Stoppable
from bioloop.session.arrays import open_array
from bioloop.settings import Settings, parse
from bioloop.storage import Claim, culture_folder

if TYPE_CHECKING:
    from bioloop.culture.model import Culture

Confirm = Callable[[str], bool]
"""Given a question, whether the operator agrees."""

SIMULATED_CULTURE = "culture.safetensors"


class Dish:
    """A culture on an array. A simulated one with no id lasts for one run and has no profile."""

    def __init__(self, array: Array, culture_id: str | None, simulation: "Culture | None") -> None:
        self.array, self._simulation = array, simulation
        self.profile = None
        if culture_id is not None:
            self.profile = Profile.find(culture_id) or Profile.new(culture_id, array.info)
            self.profile.require_fit(array.info)
        self.ledger = DoseLedger(self.profile.culture_id if self.profile else None)
        self.lead_ms: float | None = None
        """The notice that calibration and the drift check give commands, if not the usual."""
        self._allowed = False

    @property
    def in_process(self) -> bool:
        """Whether it is simulated in this process, and so can run on either clock."""
        return self._simulation is not None

    def require_room(self, minutes: float, charge_nc: float) -> None:
        """Refuse what would not fit into a session that the device still has open."""
        given_nc = max(self.array.gate.dose_nc().values(), default=0)
        self.ledger.require_room(minutes, given_nc + charge_nc, self.array.limits)

    def allow(self, minutes: float, charge_nc: float = 0) -> None:
        """Call before stimulating. In virtual time, a culture that has had its day rests one."""
        limits = self.array.limits
        tired = self.ledger.minutes_left(limits) < minutes <= limits.daily_minutes
        if tired and self.array.info.virtual_time:
            self.array.rest()
            self.ledger.skip(DAY_S)
        self.ledger.require(minutes, limits)
        self.require_room(minutes, charge_nc)
        if self.profile and not self._allowed:
            self._allowed = True
            self.profile.register()
            self.save()

    @contextmanager
    def in_virtual_time(self) -> Iterator[None]:
        """`array` is another object inside the block, and after it. Other arrays stay as is."""
        if self._simulation is None or self.array.info.virtual_time:
            yield
            return
        self.array = _on_new_clock(self._simulation, self.array, fast=True)
        try:
            yield
        finally:
            self.array = _on_new_clock(self._simulation, self.array, fast=False)

    def calibrate(
        self,
        settings: CalibrationSettings | None = None,
        seed: int = 0,
        progress: Progress | None = None,
        out: Path | None = None,
    ) -> Calibration:
        """Calibrate, and keep the result and its report in the record and the profile."""
        settings = settings or CalibrationSettings()
        pulses = procedure.require_possible(self.array, settings)
        minutes = procedure.planned_minutes(settings)
        most_nc = nc_per_minute(pulses.levels_ua[-1], pulses.phase_us, pulses.slot_us)
        self.allow(minutes, minutes * most_nc)
        directory = new_directory("calibration", out)
        found = procedure.calibrate(
            self.array, self.ledger, directory, settings, seed, progress, self.lead_ms
        )
        self._keep(found, "calibration.json")
        write_report(found)
        return found

    def check_drift(
        self,
        calibration: Calibration,
        seed: int = 0,
        progress: Progress | None = None,
        out: Path | None = None,
    ) -> DriftCheck:
        wiring, minutes = drift.require_checkable(self.array, calibration), drift.PLANNED_MINUTES
        self.allow(minutes, minutes * drift.probing_nc_per_minute(wiring))
        directory = new_directory("drift-check", out)
        found = drift.check_drift(
            self.array, self.ledger, directory, calibration, seed, progress, self.lead_ms
        )
        self._keep(found, "drift.json")
        return found

    def _keep(self, found: Calibration | DriftCheck, name: str) -> None:
        if self.profile:
            self.profile.add_outcome(found)
        write_stored(found.record / name, found)

    def save_to(self, directory: Path) -> None:
        """Keep a simulated culture that has no id beside its session, for `restore`."""
        if self._simulation and not self.profile:
            self._simulation.save(directory / SIMULATED_CULTURE)

    def restore(self, directory: Path) -> None:
        """Go on with the dish as that session left it, if it was kept."""
        if self._simulation and (directory / SIMULATED_CULTURE).exists():
            self._simulation = type(self._simulation).load(directory / SIMULATED_CULTURE)
            self.array = _on_new_clock(self._simulation, self.array, self.array.info.virtual_time)

    def save(self) -> None:
        """Keep a named simulated culture as it is now, so that it is the same dish tomorrow."""
        if self._allowed and self.profile and self._simulation:
            self._simulation.save(self.profile.folder / SIMULATED_CULTURE)


@contextmanager
def take_up(
    spec: str,
    culture_id: str | None,
    *,
    fast: bool = False,
    options: Mapping[str, object] | None = None,
    limits: Limits | None = None,
    yes: bool | Confirm = False,
) -> Iterator[Dish]:
    """Sole use of the culture and the array, where `bioloop stop` can find them."""
    with ExitStack() as undo:
        if culture_id is not None:
            claim = Claim(culture_folder(culture_id) / "lock", f"culture {culture_id!r}")
            undo.callback(claim.release)
        undo.enter_context(Stoppable())
        array = undo.enter_context(open_array(spec, fast=fast, options=options, limits=limits))
        simulation = _simulation_on(array)
        if simulation and culture_id is not None:
            simulation = _as_it_was_left(simulation, culture_id, options or {})
            array = _on_new_clock(simulation, array, fast)
        dish = Dish(array, culture_id, simulation)
        dish.ledger.count_in(array)
        if not array.info.simulated:
            _confirm_live(dish, yes)
        undo.callback(dish.save)
        yield dish


def _simulation_on(array: Array) -> "Culture | None":
    if not isinstance(array.driver, InProcessDriver):
        return None
    from bioloop.culture.model import Culture

    return array.driver.tissue if isinstance(array.driver.tissue, Culture) else None


def _on_new_clock(culture: "Culture", array: Array, fast: bool) -> Array:
    from bioloop.arrays.simulated import simulated_driver

    return Array(simulated_driver(culture, fast), array.limits)


def _as_it_was_left(grown: "Culture", culture_id: str, options: Mapping[str, object]) -> "Culture":
    path = culture_folder(culture_id) / SIMULATED_CULTURE
    if not path.exists():
        return grown
    kept = type(grown).load(path)
    if (kept.kind, kept.seed) != (grown.kind, grown.seed):
        raise InputError(
            f"culture {culture_id!r} is the dish sim:{kept.kind}:{kept.seed}, not "
            f"sim:{grown.kind}:{grown.seed}; name that array, or use another culture id"
        )
    for key in options:
        if (was := getattr(kept.settings, key)) != getattr(grown.settings, key):
            raise InputError(
                f"culture {culture_id!r} was grown with driver.{key} = {was}, which cannot "
                "change; leave it out, or use another culture id"
            )
    return kept


def _confirm_live(dish: Dish, yes: bool | Confirm) -> None:
    name = dish.array.info.name
    if dish.profile is None:
        raise InputError(
            f"array {name} is live, so it needs --culture ID: the daily limit is kept by culture"
        )
    known = "" if dish.profile.history() else "new "
    question = (
        f"Stimulate the {known}living culture {dish.profile.culture_id!r} on array {name}? "
        f"It has had {dish.ledger.minutes_used():.1f} minutes in the last 24 hours"
        f"{dish.ledger.used_elsewhere()}."
    )
    if not (callable(yes) or yes):
        raise InputError(f"array {name} is live; confirm with --yes that it may stimulate")
    if callable(yes) and not yes(question):
        raise InputError("not confirmed; nothing was stimulated")


class CalibrationFile(Settings):
    """What a calibration's TOML file, `--set` and `settings=` may hold."""

    calibration: CalibrationSettings = CalibrationSettings()
    lead_ms: float | None = Field(None, gt=0, le=200)
    limits: Limits = Limits()
    driver: dict[str, Any] = Field(default_factory=dict)


@contextmanager
def _taken_up(
    array: str,
    culture: str | None,
    fast: bool,
    yes: bool | Confirm,
    seed: int,
    out: Path | None,
    given: CalibrationFile,
) -> Iterator[Dish]:
    if not 0 <= seed < 2**63:
        raise InputError(f"the seed is {seed}; allowed: a whole number from 0, below 2^63")
    if out:
        check_unused(out)
    with take_up(
        array, culture, fast=fast, options=given.driver, limits=given.limits, yes=yes
    ) as dish:
        dish.lead_ms = given.lead_ms
        yield dish


def calibrate(
    array: str,
    culture: str | None = None,
    *,
    fast: bool = False,
    yes: bool | Confirm = False,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, object] | None = None,
    progress: Progress | None = None,
) -> Calibration:
    """Calibrate the culture on `array`, a SPEC such as "sim:mature:1", and update its profile.

    `settings` has the tables `calibration`, `driver` and `limits`, and `lead_ms`. What it leaves
    out of `calibration` is as in the culture's last one. A dish that is refused comes back with
    `usable` false and its `reasons`.
    """
    given, folder = parse(CalibrationFile, settings or {}), Path(out) if out else None
    with _taken_up(array, culture, fast, yes, seed, folder, given) as dish:
        earlier = dish.profile and dish.profile.calibration
        chosen = given.calibration.after(earlier.settings if earlier else None)
        return dish.calibrate(chosen, seed, progress, folder)


def check_culture(
    array: str,
    culture: str,
    *,
    fast: bool = False,
    yes: bool | Confirm = False,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, object] | None = None,
    progress: Progress | None = None,
) -> DriftCheck:
    """Compare the culture's responses with its calibration. It takes the options of `calibrate`.

    The pulses are the calibration's own, so one file of settings can serve both calls.
    """
    given, folder = parse(CalibrationFile, settings or {}), Path(out) if out else None
    calibration = Profile.load(culture).require_calibration()
    with _taken_up(array, culture, fast, yes, seed, folder, given) as dish:
        return dish.check_drift(calibration, seed, progress, folder)
