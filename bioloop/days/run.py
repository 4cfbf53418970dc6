"""`bioloop.day`: vet a plan, show it, ask once, and take its steps in order."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bioloop.calibration.profile import Profile
from bioloop.calibration.settings import CalibrationSettings
from bioloop.days import budget, place
from bioloop.days.heeding import Heeding
from bioloop.days.plan import Step, naming, read_plan
from bioloop.days.progress import StepProgress, mark_latest
from bioloop.days.sitting import Sitting
from bioloop.days.steps import Steps
from bioloop.days.summary import DaySummary, Outline, StepSummary
from bioloop.days.vetting import Vetting
from bioloop.errors import Fault, InputError
from bioloop.loop.console import ATTENDING
from bioloop.record.dose import DoseLedger
from bioloop.rig.array import Array
from bioloop.rig.stop import Stop, raise_signal_for
from bioloop.running import Stoppable, StopRequest
from bioloop.session.cultures import Confirm
from bioloop.session.observer import Observer
from bioloop.storage import Claim, culture_folder

PathLike = str | os.PathLike[str]


def day(
    plan: PathLike,
    *,
    array: str | None = None,
    fast: bool = False,
    out: PathLike | None = None,
    new: bool = False,
    preview: bool = False,
    yes: bool | Confirm = False,
    observer: Observer | None = None,
) -> DaySummary:
    """Run a plan file, or go on with it. The options are those of `bioloop day`.

    A plan that cannot fit, or has a bad setting in any step, raises `InputError` before the first
    pulse. A day that ends early returns its summary, with the cause in `stop_reason`. A signal is
    raised again once the records are closed.
    """
    folder, attended = Path(out) if out else None, ATTENDING.get() is not None
    with prepared(Path(plan), array, fast, folder, new, attended) as ready:
        if preview:
            return ready.summary("previewed")
        ready.confirm(yes)
        summary = ready.run(observer or Observer())
    raise_signal_for(summary.stop_reason)
    return summary


@contextmanager
def prepared(
    path: Path, array: str | None, fast: bool, out: Path | None, new: bool, attended: bool
) -> Iterator["Day"]:
    """A day that has passed every check, and that `bioloop stop` can find."""
    plan = read_plan(path.expanduser())
    with ExitStack() as undo:
        undo.enter_context(Stoppable())
        rehearsal = place.rehearses(plan, array)
        if plan.culture is not None and not rehearsal:
            lock = culture_folder(plan.culture) / "day.lock"
            undo.callback(Claim(lock, f"culture {plan.culture!r}").release)
        sitting = place.sitting_for(plan, array, fast, out, new)
        real = Profile.find(plan.culture) if plan.culture is not None else None
        if real and not real.simulated and fast and not rehearsal:
            raise InputError(
                f"culture {plan.culture!r} is live, so --fast needs a stand-in for its rig; add "
                "--array sim:mature"
            )
        ledger = DoseLedger(plan.culture)
        usual_home = undo.enter_context(place.apart(sitting.directory)) if rehearsal else None
        yield Day(sitting, real, ledger, usual_home, attended and not fast)


class Day:
    def __init__(
        self,
        sitting: Sitting,
        real: Profile | None,
        real_ledger: DoseLedger,
        usual_home: Path | None,
        attended: bool,
    ) -> None:
        """`real` is the plan's own culture. `usual_home` is given in a rehearsal alone."""
        self._sitting, self._usual_home, plan = sitting, usual_home, sitting.plan
        self._notes: list[str] = []
        self._resumed = bool(sitting.progress.steps)
        self._stand_in = self._stand_in_calibration(real) if usual_home else None
        ledger = DoseLedger(sitting.culture)
        with sitting.opened_array() as array:
            self._require_right_dish(array)
            ledger.count_in(array)
            vetting = Vetting(sitting, array, attended)
            if self._stand_in:
                vetting.suppose_calibrated(self._stand_in)
            self._costs, self._info = vetting.costs(), array.info
        self._fastest_tick_hz = vetting.fastest_tick_hz
        self._limit = min(
            each.daily_minutes for each in [array.limits, *(c.limits for c in self._costs)]
        )
        self._used_before = ledger.minutes_used()
        behind_agent = not all(map(place.is_simulator, (plan.array, sitting.array)))
        with naming(plan.path):
            budget.require_short_sessions(self._costs, behind_agent)
            budget.require_room_at_start(self._costs, ledger)
            self._wait_s = budget.wait_s(self._costs, ledger)
            if self._wait_s and not sitting.fast:
                raise InputError(budget.why_not_now(self._costs, ledger, self._wait_s))
        if self._wait_s:
            self._notes.append(
                f"The culture first rests {self._wait_s / 3600:.1f} simulated hours."
            )
        if usual_home and (delay_s := budget.wait_s(self._costs, real_ledger)):
            self._notes.append(
                f"At the rig, {budget.why_not_now(self._costs, real_ledger, delay_s)}."
            )
        self._note_earlier_start()

    def outline(self) -> Outline:
        sitting, costs = self._sitting, self._costs
        return Outline(
            directory=sitting.directory,
            array=self._info.name,
            culture=sitting.culture,
            simulated=self._info.simulated,
            virtual_time=self._info.virtual_time,
            rehearsal=self._usual_home is not None,
            resumed=self._resumed,
            steps=[self._line(step) for step in sitting.plan.steps],
            planned_minutes=round(sum(cost.minutes for cost in costs), 2),
            planned_culture_minutes=round(sum(cost.culture_minutes for cost in costs), 2),
            planned_charge_nc=round(sum(cost.charge_nc for cost in costs), 1),
            daily_limit_minutes=self._limit,
            minutes_used_before=round(self._used_before, 2),
            notes=self._notes,
        )

    def summary(self, stop_reason: str, stop_detail: str = "") -> DaySummary:
        return DaySummary(
            **vars(self.outline()),
            stop_reason=stop_reason,
            stop_detail=stop_detail,
            culture_minutes=round(self._sitting.minutes_given_in_all(), 2),
        )

    def confirm(self, yes: bool | Confirm) -> None:
        """Once for the whole day. A simulated array that turned live would be refused."""
        outline = self.outline()
        if outline.simulated or not outline.planned_culture_minutes:
            self._sitting.confirmed = not outline.simulated
            return
        if not (callable(yes) or yes):
            raise InputError(
                f"array {outline.array} is live; confirm with --yes that it may stimulate"
            )
        known = "" if Profile.find(outline.culture) else "new "
        if callable(yes) and not yes(
            f"Stimulate the {known}living culture {outline.culture!r} on array {outline.array} for "
            f"up to {outline.planned_culture_minutes:.1f} minutes? You will not be asked again."
        ):
            raise InputError("not confirmed; nothing was stimulated")
        self._sitting.confirmed = True

    def run(self, observer: Observer) -> DaySummary:
        """Whatever ends one step early ends the day."""
        sitting, progress = self._sitting, self._sitting.progress
        if not self._costs:
            return self._ended("completed", "")
        with ExitStack() as undo:
            stop = undo.enter_context(StopRequest())
            if self._usual_home:
                undo.callback(Claim(sitting.directory / ".lock", str(sitting.directory)).release)
            progress.stop_reason, progress.stop_detail = "unfinished", ""
            progress.save(sitting.directory)
            if self._usual_home:
                place.share_teachers(self._usual_home)
            else:
                mark_latest(sitting.culture, sitting.directory)
            heeding = Heeding(observer, stop)
            steps, where = Steps(sitting, heeding, self._fastest_tick_hz), "before its first step"
            try:
                if self._stand_in:
                    heeding.notice("Calibrating the stand-in, as if yesterday.")
                    steps.prepare_stand_in(self._stand_in)
                if self._wait_s:
                    steps.pass_time(self._wait_s)
                if not progress.steps:
                    progress.ledger_start_s = DoseLedger(sitting.culture).now_s()
                for cost in self._costs:
                    where = f"in {cost.step}"
                    self._take(cost, steps, heeding)
                where = "after its last step"
                heeding.preparing("Finishing", 1)
            except Stop as early:
                return self._ended(early.reason, f"the day ended {where}: {early}")
            except (InputError, Fault, OSError) as error:
                reason = "step_refused" if isinstance(error, InputError) else "fault"
                return self._ended(reason, f"the day ended {where}: {error}")
            return self._ended("completed", "")

    def _take(self, cost: budget.Cost, steps: Steps, heeding: Observer) -> None:
        sitting, step = self._sitting, cost.step
        title = f"Step {step.number} of {len(sitting.plan.steps)}, {step.kind}"
        heeding.preparing(title, 0)
        begun = sitting.progress.of(step) or StepProgress(kind=step.kind, table=step.text)
        begun.table = step.text
        sitting.progress.steps[step.number - 1 :] = [begun]
        sitting.progress.save(sitting.directory)
        begun.outcome = steps.carry_out(step)
        sitting.progress.save(sitting.directory)
        heeding.notice(f"{title}, is done: {begun.outcome}.")

    def _ended(self, reason: str, detail: str) -> DaySummary:
        progress = self._sitting.progress
        if progress.stop_reason != reason:
            progress.stop_reason, progress.stop_detail = reason, detail
            # After a full disk it stays `unfinished`, from which the day goes on just as well.
            with suppress(OSError):
                progress.save(self._sitting.directory)
        return self.summary(reason, detail)

    def _line(self, step: Step) -> StepSummary:
        cost = next((cost for cost in self._costs if cost.step == step), None)
        outcome = self._sitting.progress.outcome_of(step)
        most = (cost.minutes, cost.culture_minutes, cost.charge_nc) if cost else (0, 0, 0)
        return StepSummary(
            step.number,
            step.kind,
            outcome is not None,
            outcome or (cost.text if cost else ""),
            round(most[0], 2),
            round(most[1], 2),
            round(most[2], 1),
            [record for record in self._sitting.records(step) if record.exists()],
        )

    def _stand_in_calibration(self, real: Profile | None) -> CalibrationSettings | None:
        """The settings to calibrate a rehearsal's dish with beforehand, if it needs that."""
        plan = self._sitting.plan
        if self._sitting.calibration:
            return None
        if real and real.calibration:
            return real.calibration.settings
        kinds = [step.kind for step in plan.steps if step.kind in ("calibrate", "play")]
        if kinds[:1] != ["play"]:
            return None
        if plan.culture is not None:
            self._notes.append(
                f"Culture {plan.culture!r} has no calibration on this computer. At the rig, it "
                "needs one, or the plan a calibrate step."
            )
        return CalibrationSettings()

    def _require_right_dish(self, array: Array) -> None:
        sitting = self._sitting
        if profile := Profile.find(sitting.culture):
            profile.require_fit(array.info)
        elif array.info.simulated and sitting.array != sitting.plan.array and not self._usual_home:
            raise InputError(
                f"array {array.info.name} is simulated, and would give culture "
                f"{sitting.culture!r} a simulated profile; to rehearse, use --array sim:mature"
            )

    def _note_earlier_start(self) -> None:
        progress = self._sitting.progress
        when = time.strftime("%a %H:%M", time.localtime(progress.started_s))
        if not self._costs:
            self._notes.append(f"The day begun {when} is complete. To have another, use --new.")
        elif self._resumed:
            killed = progress.stop_reason == "unfinished"
            how = "it was cut off" if killed else progress.stop_detail or "it has new steps"
            self._notes.append(f"Going on with the day begun {when} ({how}).")
