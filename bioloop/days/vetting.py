"""Checks every step that is left against the array, and says the most that each can cost."""

from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, assert_never

import pyarrow as pa

from bioloop.calibration import drift, procedure
from bioloop.calibration.settings import CalibrationSettings
from bioloop.days.budget import Cost
from bioloop.days.plan import Calibrate, Check, Controls, Export, Play, Report, Rest, Step, naming
from bioloop.days.sitting import Sitting
from bioloop.errors import InputError
from bioloop.games.game import Game
from bioloop.record.session import Session, wiring_from
from bioloop.rig.array import Array
from bioloop.rig.limits import Limits
from bioloop.rig.wiring import Wiring
from bioloop.session.cultures import Dish
from bioloop.session.footing import PREPARATION_MINUTES, Footing, checked_plan
from bioloop.session.game_choice import checked_game, sizes_of
from bioloop.session.plan import heaviest_nc_per_minute, nominal_wiring
from bioloop.session.request import Request
from bioloop.session.run import require_playable, vet_weights
from bioloop.settings import parse
from bioloop.studies.controls import probes

# Guesses, for the day's length alone.
_TIMING_MINUTES, _WRITING_MINUTES = 0.2, 0.5


class _Candidate(NamedTuple):
    """A calibration that the culture may have by the time of a step."""

    wiring: Wiring
    settings: CalibrationSettings


class _Foreseen(Session):
    """Stands for the record that a play step will leave, so that later steps can be checked."""

    def __init__(
        self, step: Step, request: Request, game: Game, limits: Limits, wiring: Wiring
    ) -> None:
        settings = request.settings
        self.directory, self._learns = Path(str(step)), settings.learns
        self.manifest = {
            "kind": "session",
            "settings": settings.model_dump(mode="json"),
            "limits": asdict(limits),
            "wiring": asdict(wiring),
            "game_sizes": sizes_of(game),
            "own_parts": request.own.names(),
            "pretraining": {"method": settings.pretrain.method},
        }

    @cached_property
    def events(self) -> pa.Table:
        return pa.table({"kind": ["update" if self._learns else "recording_started"]})


class Vetting:
    """Nothing here stimulates, or writes to the disk."""

    def __init__(self, sitting: Sitting, array: Array, attended: bool) -> None:
        self._sitting, self._array, self._attended = sitting, array, attended
        self._calibration = known = sitting.calibration
        self._candidates = [_Candidate(known.require_wiring(), known.settings)] if known else []
        self._foreseen: _Foreseen | None = None
        self.fastest_tick_hz = 0.0

    def suppose_calibrated(self, settings: CalibrationSettings) -> None:
        """Its electrodes are not known yet, so its pulses are taken to be the strongest allowed."""
        top_ua = procedure.require_possible(self._array, settings).levels_ua[-1]
        capped = settings.model_copy(update={"max_amplitude_ua": top_ua})
        self._candidates.append(_Candidate(nominal_wiring(self._array.info, capped), settings))

    def costs(self) -> list[Cost]:
        found = []
        for step in self._sitting.plan.steps:
            if not self._sitting.progress.outcome_of(step):
                with naming(f"{self._sitting.plan.path}: {step}"):
                    found.append(self._cost(Cost(step, "", self._array.limits)))
        return found

    def _cost(self, free: Cost) -> Cost:
        match action := free.step.action:
            case Check():
                minutes = action.seconds / 60 + _TIMING_MINUTES
                return replace(free, text="the array, with no pulses", computing_minutes=minutes)
            case Calibrate():
                return self._calibrate(free, action)
            case Play():
                return self._play(free, action)
            case Rest():
                minutes = self._sitting.rest_left_minutes(free.step, action)
                return replace(free, text="no pulses", rest_minutes=minutes)
            case Controls():
                return self._controls(free, action)
            case Report():
                return replace(free, text="one page", computing_minutes=_WRITING_MINUTES)
            case Export():
                from bioloop.studies.nwb import Metadata  # Brings pynwb, which takes seconds.

                parse(Metadata, action.metadata)
                return replace(free, text="NWB files", computing_minutes=_WRITING_MINUTES)
            case _:
                assert_never(action)

    def _calibrate(self, free: Cost, step: Calibrate) -> Cost:
        checks_first = step.when == "needed" and bool(self._candidates)
        charge_nc = drift.PLANNED_MINUTES * self._probing_nc_per_minute() if checks_first else 0
        earlier = self._candidates[-1].settings if self._candidates else None
        settings = step.calibration.after(earlier)
        if not checks_first:
            self._candidates.clear()
        self.suppose_calibrated(settings)
        minutes = procedure.planned_minutes(settings)
        return replace(
            free,
            text="if a drift check finds a change" if checks_first else "from the start",
            culture_minutes=minutes + drift.PLANNED_MINUTES * checks_first,
            charge_nc=charge_nc
            + minutes * drift.probing_nc_per_minute(self._candidates[-1].wiring),
        )

    def _play(self, free: Cost, play: Play) -> Cost:
        step, sitting = free.step, self._sitting
        if not self._candidates:
            raise InputError(
                f"culture {sitting.culture!r} has no calibration; add a calibrate step before it"
            )
        foreseen = self._foreseen if play.resume else None
        request = sitting.request(step, play, foreseen or sitting.weights_for(step, play))
        if request is None:
            return replace(free, text="its minutes were given before the day was cut short")
        settings, goes_on = request.settings, bool(request.resumed)
        if foreseen:
            request = replace(request, resumed=None)
        require_playable(settings, self._attended)
        game, array = checked_game(request), Array(self._array.driver, settings.limits)
        if foreseen and foreseen.manifest["game_sizes"] != sizes_of(game):
            raise InputError(f"resume: the weights of {foreseen.directory} do not fit this game")
        wirings = [self._wiring(request, game, array, goes_on, each) for each in self._candidates]
        nc_per_minute = max(heaviest_nc_per_minute(settings, wiring) for wiring in wirings)
        heaviest = max(wirings, key=drift.probing_nc_per_minute)
        self._foreseen = _Foreseen(step, request, game, array.limits, heaviest)
        self.fastest_tick_hz = max(self.fastest_tick_hz, settings.tick_hz)
        checking = drift.PLANNED_MINUTES if settings.drift_check else 0
        words = [Path(play.session).name, *filter(None, [settings.condition])]
        words.append(f"{settings.minutes:.3g} minutes" + " left" * bool(sitting.records(step)))
        return replace(
            free,
            text=", ".join(words + ["resumed"] * goes_on),
            limits=array.limits,
            culture_minutes=settings.minutes + checking,
            charge_nc=settings.minutes * nc_per_minute + checking * self._probing_nc_per_minute(),
            computing_minutes=PREPARATION_MINUTES,
        )

    def _wiring(
        self, request: Request, game: Game, array: Array, goes_on: bool, candidate: _Candidate
    ) -> Wiring:
        """What the session would make of that calibration."""
        settings, known = request.settings, self._calibration
        known = known if known and known.wiring == candidate.wiring else None
        probed = candidate.wiring.encoding if known else ()
        unprobed = set(settings.stimulation.encoding_electrodes or ()) - set(probed)
        pretrains = settings.pretrain.method != "off" and settings.trainable
        if unprobed and pretrains and not (goes_on or settings.has_rule):
            raise InputError(
                f"stimulation.encoding_electrodes holds {min(unprobed)}, which the calibration may "
                "not probe, so there would be no twin to pretrain through; leave it out, or set "
                "pretrain.method=off"
            )
        # With an empty ledger, since the budget judges the day as a whole.
        plan = checked_plan(Dish(array, None, None), request, *candidate)
        if known and known.baseline:
            facts = {"calibration": known.digest}
            footing = Footing(plan, known.baseline, known.settings, provenance=facts)
            vet_weights(request, game, replace(footing, weights_from=request.resumed))
        return plan.wiring

    def _controls(self, free: Cost, controls: Controls) -> Cost:
        session = self._foreseen or self._sitting.last_session_before(free.step)
        options = self._sitting.options(free.step, controls, session)
        if options is None:
            return replace(free, text="too few of its minutes are left for another run")
        arms, rounds, _ = options.design(session)
        # A session may leave fewer arms than foreseen, whose rounds then fill more of the minutes.
        minutes = probes.MINUTES + options.minutes
        return replace(
            free,
            text=f"probes, then {rounds} rounds of {len(arms)} arms" if rounds else "probes",
            limits=Limits(**session.manifest["limits"]),
            culture_minutes=minutes,
            charge_nc=minutes
            * drift.probing_nc_per_minute(wiring_from(session.manifest["wiring"])),
            computing_minutes=_TIMING_MINUTES,
        )

    def _probing_nc_per_minute(self) -> float:
        return max(drift.probing_nc_per_minute(each.wiring) for each in self._candidates)
