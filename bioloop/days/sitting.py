"""One plan on one dish in one folder, and what is left of each of its steps."""

import math
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bioloop.calibration.profile import Profile
from bioloop.calibration.results import Calibration
from bioloop.days.plan import Controls, DayPlan, Play, Rest, Step
from bioloop.days.progress import Progress, minutes_given
from bioloop.errors import InputError
from bioloop.overrides import merge
from bioloop.record.dose import DoseLedger
from bioloop.record.session import Session, opened
from bioloop.rig.array import Array
from bioloop.session.arrays import open_array
from bioloop.session.cultures import Dish, take_up
from bioloop.session.request import Request, resolve
from bioloop.studies.controls.arms import FEWEST_ROUNDS
from bioloop.studies.controls.experiment import Options

# Less than this of a session is not worth another drift check.
SHORTEST_MINUTES = 0.05


@dataclass
class Sitting:
    """Vetting and running both ask here, so that what is run is what was shown."""

    plan: DayPlan
    array: str
    driver: dict[str, Any]
    culture: str
    """In a rehearsal, the stand-in's id."""
    fast: bool
    directory: Path
    progress: Progress
    confirmed: bool = False

    @property
    def calibration(self) -> Calibration | None:
        profile = Profile.find(self.culture)
        return profile.calibration if profile else None

    def opened_array(self) -> Array:
        """For vetting: it takes up no culture."""
        limits = self.plan.limits
        try:
            return open_array(self.array, fast=self.fast, options=self.driver, limits=limits)
        except InputError as error:
            if "--fast" not in str(error):
                raise
            # The driver's own advice would turn a rehearsal into the real day.
            raise InputError(
                f"array {self.array} is on another clock. To rehearse the plan, use "
                f"--array sim:mature --fast. To run it on that array: {error}"
            ) from None

    def taken_up(self) -> AbstractContextManager[Dish]:
        opening: dict[str, Any] = {"options": self.driver, "limits": self.plan.limits}
        return take_up(self.array, self.culture, fast=self.fast, yes=self.confirmed, **opening)

    def seed(self, step: Step) -> int | None:
        return None if self.plan.seed is None else self.plan.seed + step.number

    def records(self, step: Step) -> list[Path]:
        begun = self.progress.of(step)
        return [self.directory / name for name in begun.records] if begun else []

    def sessions(self, step: Step) -> list[Session]:
        """A play step has more than one if it was cut short and resumed."""
        return [*filter(None, map(opened, self.records(step)))]

    def last_session_before(self, step: Step) -> Session:
        played = self.plays_before(step)[-1]
        if sessions := self.sessions(played):
            return sessions[-1]
        raise InputError(f"the record of {played} is no longer in {self.directory}")

    def plays_before(self, step: Step) -> list[Step]:
        return [each for each in self.plan.steps[: step.number - 1] if each.kind == "play"]

    def minutes_given(self, step: Step) -> float:
        records = self.records(step)
        ledger = DoseLedger(self.culture if records else None)
        return sum(minutes_given(directory, ledger) for directory in records)

    def minutes_given_in_all(self) -> float:
        since_s = self.progress.ledger_start_s or math.inf
        doses = DoseLedger(self.culture).doses.values()
        return sum(dose.end_s - dose.start_s for dose in doses if dose.start_s >= since_s) / 60

    def fits_calibration(self, session: Session) -> bool:
        """False once the culture has been calibrated again, as after a failed drift check."""
        calibration = self.calibration
        digest = session.manifest.get("calibration", {}).get("digest")
        return calibration is not None and digest == calibration.digest

    def weights_for(self, step: Step, play: Play) -> Session | None:
        """Its own interrupted session, or with `resume`, that of the play step before."""
        sessions = self.sessions(step) or ([self.last_session_before(step)] if play.resume else [])
        return sessions[-1] if sessions and self.fits_calibration(sessions[-1]) else None

    def request(self, step: Step, play: Play, resumed: Session | None) -> Request | None:
        """For the minutes that are left, if any are."""
        plan, seed = self.plan, self.seed(step)
        overrides = merge({} if seed is None else {"seed": seed}, play.settings)
        overrides |= {"array": plan.array, "driver": plan.driver}
        if resumed and (self.sessions(step) or "start_from" not in play.settings):  # It was used.
            overrides["start_from"] = None
        request = resolve(play.session, overrides, resumed)
        settings = request.settings
        if not resumed and (stray := settings.driver.keys() - plan.driver.keys()):
            raise InputError(
                f"{play.session} sets driver.{min(stray)}; every step opens the same array, so "
                "give that in the plan's own [driver]"
            )
        if settings.control:
            raise InputError("a day is for one culture; play a control with `bioloop run`")
        request.refuse("in a play step (it belongs in a calibrate step)", "calibration")
        given = self.minutes_given(step)
        if given and settings.minutes - given < SHORTEST_MINUTES:
            return None
        ours = {"array": self.array, "driver": self.driver, "culture": self.culture}
        limits = settings.limits.tightened_by(plan.limits)
        left = {"minutes": settings.minutes - given, "limits": limits}
        return replace(request, settings=settings.model_copy(update=ours | left))

    def options(self, step: Step, controls: Controls, session: Session) -> Options | None:
        """For the blocks that the minutes left allow. A second run needs its own probes."""
        chosen = controls.minutes, controls.block_s, controls.arms, self.array, self.seed(step)
        options = Options(*chosen, fast=self.fast, yes=self.confirmed)
        arms, _, block_s = options.design(session)
        if not (given := self.minutes_given(step)):
            return options
        left = controls.minutes - given
        enough = left >= FEWEST_ROUNDS * len(arms) * block_s / 60
        return replace(options, minutes=left) if enough else None

    def rest_left_minutes(self, step: Step, rest: Rest) -> float:
        """A culture rests just as well while the computer is down."""
        begun = self.progress.of(step)
        passed_s = time.time() - begun.started_s if begun and not self.fast else 0
        return min(rest.minutes, max(0, rest.minutes - passed_s / 60))
