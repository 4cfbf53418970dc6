"""Carries out one step. Each returns its outcome in a line, or raises `Stop`."""

import json
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, assert_never

from bioloop.calibration.profile import Profile
from bioloop.calibration.settings import CalibrationSettings
from bioloop.days.plan import Calibrate, Check, Controls, Export, Play, Report, Rest, Step
from bioloop.days.sitting import Sitting
from bioloop.days.summary import REPORT
from bioloop.device.checkup import Checkup
from bioloop.errors import InputError
from bioloop.loop.console import ATTENDING
from bioloop.loop.pacer import default_lead_us
from bioloop.record.dose import DAY_S, Dose
from bioloop.record.session import Session
from bioloop.rig.stop import Stop
from bioloop.session.observer import Observer
from bioloop.session.run import run_request
from bioloop.session.summary import score_text
from bioloop.storage import Claim, culture_folder, write_atomically
from bioloop.studies.controls.experiment import run_controls
from bioloop.studies.controls.stored import next_folder
from bioloop.toml_file import read_toml

# How often a rest looks for a stop.
_GLANCE_S = 0.05


class Steps:
    def __init__(self, sitting: Sitting, observer: Observer, fastest_tick_hz: float) -> None:
        self._sitting, self._observer, self._fastest_tick_hz = sitting, observer, fastest_tick_hz

    def carry_out(self, step: Step) -> str:
        match action := step.action:
            case Check():
                return self._check(step, action)
            case Calibrate():
                return self._calibrate(step, action)
            case Play():
                return self._play(step, action)
            case Rest():
                return self._rest(step, action)
            case Controls():
                return self._controls(step, action)
            case Report():
                return self._report(step)
            case Export():
                return self._export(step, action)
            case _:
                assert_never(action)

    def prepare_stand_in(self, settings: CalibrationSettings) -> None:
        """A rehearsal's culture was calibrated yesterday, as the real one was on some day."""
        with self._sitting.taken_up() as dish, dish.in_virtual_time():
            dish.calibrate(settings, progress=self._observer.calibrating).require_wiring()
        self.pass_time(DAY_S)

    def pass_time(self, duration_s: float) -> None:
        """For a simulated culture, in an instant."""
        with self._sitting.taken_up() as dish, dish.in_virtual_time():
            dish.allow(0)
            dish.array.rest(round(duration_s * 1e6))
            dish.ledger.skip(duration_s)
            # The ledger keeps its clock in its entries.
            now_s = dish.ledger.now_s()
            dish.ledger.write(Dose("rest", now_s, now_s, now_s - time.time(), settled=True))

    def _check(self, step: Step, check: Check) -> str:
        with self._sitting.taken_up() as dish:
            self._observer.preparing("Checking the array", 0)
            checkup = Checkup(dish.array, default_lead_us)
            found: dict[str, Any] = checkup.identity() | {"noise": checkup.noise(check.seconds)}
            found |= checkup.tick_rates()
        path = self._sitting.directory / f"{step.number:02d}-check.json"
        write_atomically(path, json.dumps({"format_version": 1} | found).encode())
        noise, holds_hz = found["noise"], found["max_tick_hz"] or 0
        if not any(noise["rates_hz"].values()):
            raise Stop(
                "silence",
                f"no electrode gave a spike in {check.seconds:g} s; check that the dish is seated "
                "and the amplifier is on",
            )
        if not found["virtual_time"] and holds_hz < self._fastest_tick_hz:
            raise Stop(
                "too_slow",
                f"the array keeps up with {holds_hz} ticks a second, and the plan needs "
                f"{self._fastest_tick_hz:g}; close other programs, or lower tick_hz",
            )
        heard = sum(map(bool, noise["rates_hz"].values()))
        return f"spikes on {heard} of {len(noise['rates_hz'])} electrodes; see {path.name}"

    def _calibrate(self, step: Step, action: Calibrate) -> str:
        sitting, seed = self._sitting, self._sitting.seed(step) or 0
        earlier = sitting.calibration
        if earlier and earlier.record in sitting.records(step):
            return f"calibrated, in {earlier.record.name}"
        settings = action.calibration.after(earlier.settings if earlier else None)
        begun = any("calibration" in record.name for record in sitting.records(step))
        outdated = earlier and action.names_settings and settings != earlier.settings
        with sitting.taken_up() as dish:
            dish.lead_ms = action.lead_ms
            if earlier and action.when == "needed" and not (outdated or begun):
                out = self._new_record(step, "drift-check")
                check = dish.check_drift(earlier, seed, self._observer.calibrating, out)
                check.raise_if_cut_short()
                if check.passed:
                    return f"unchanged since {earlier.started[:10]}"
                self._observer.notice(f"Drift since calibration: {'; '.join(check.reasons)}.")
            out = self._new_record(step, "calibration")
            found = dish.calibrate(settings, seed, self._observer.calibrating, out)
        wiring = found.require_wiring()
        return f"{len(wiring.encoding)} sites chosen, and {len(wiring.readout)} electrodes to read"

    def _play(self, step: Step, play: Play) -> str:
        sitting = self._sitting
        if play.in_file and read_toml(Path(play.session)) != play.in_file:
            raise InputError(f"{play.session} has changed since the plan was checked and shown")
        request = sitting.request(step, play, sitting.weights_for(step, play))
        if request is None:
            return "its minutes were given before the day was cut short"
        if not request.resumed and (play.resume or sitting.sessions(step)):
            self._observer.notice("The culture was calibrated again, so play has new weights.")
        which = "its last " * bool(sitting.sessions(step))
        out = self._new_record(step, "play")
        summary = run_request(request, sitting.fast, out, sitting.confirmed, self._observer)
        if not summary.completed:
            raise Stop(summary.stop_reason, summary.stop_detail)
        return f"{score_text(vars(summary))} in {which}{summary.play_minutes:.3g} minutes"

    def _rest(self, step: Step, rest: Rest) -> str:
        sitting = self._sitting
        if sitting.fast:
            self.pass_time(60 * rest.minutes)
            return f"{rest.minutes:g} simulated minutes"
        end_s = time.monotonic() + (left_s := 60 * sitting.rest_left_minutes(step, rest))
        stage = time.strftime("Resting until %H:%M", time.localtime(time.time() + left_s))
        # Nothing else may stimulate the culture while it rests.
        claim = Claim(culture_folder(sitting.culture) / "lock", f"culture {sitting.culture!r}")
        with ExitStack() as undo:
            undo.callback(claim.release)
            if (console := ATTENDING.get()) and (profile := Profile.find(sitting.culture)):
                undo.enter_context(console.resting(profile.add_note))
            while (left_s := end_s - time.monotonic()) > 0:
                self._observer.preparing(stage, 1 - left_s / (60 * rest.minutes))
                time.sleep(min(left_s, _GLANCE_S))
        return f"{rest.minutes:g} minutes"

    def _controls(self, step: Step, controls: Controls) -> str:
        sitting = self._sitting
        session = sitting.last_session_before(step)
        if not sitting.fits_calibration(session):
            return f"left out: the culture was calibrated again after {session.directory.name}"
        options = sitting.options(step, controls, session)
        if options is None:
            return "too few of its minutes were left for another run"
        self._listed(step, next_folder(session.directory))
        run = run_controls(session, replace(options, observer=self._observer))
        if run.stop_reason != "completed":
            raise Stop(run.stop_reason, run.stop_detail)
        return f"{run.minutes:.3g} minutes on {session.directory.name}; the report has the answers"

    def _report(self, step: Step) -> str:
        from bioloop.studies.report import report

        self._observer.preparing("Writing the report", 0)
        folders = [session.directory for session in self._played_before(step)]
        return report(folders, self._sitting.directory / REPORT, self._observer.preparing).path.name

    def _export(self, step: Step, export: Export) -> str:
        from bioloop.studies.nwb import export_nwb

        sessions = self._played_before(step)
        paths = [session.directory.with_suffix(".nwb") for session in sessions]
        for session, path in zip(sessions, paths, strict=True):
            if not path.exists():
                export_nwb(session.directory, path, export.metadata, self._observer.preparing)
        return ", ".join(path.name for path in paths)

    def _played_before(self, step: Step) -> list[Session]:
        plays = self._sitting.plays_before(step)
        return [one for play in plays for one in self._sitting.sessions(play) if one.tick_count]

    def _new_record(self, step: Step, name: str) -> Path:
        stem, taken = f"{step.number:02d}-{name}", self._sitting.records(step)
        used = [path for path in taken if path.name.startswith(stem)]
        return self._listed(
            step, self._sitting.directory / (f"{stem}-{len(used) + 1}" if used else stem)
        )

    def _listed(self, step: Step, record: Path) -> Path:
        sitting = self._sitting
        begun = sitting.progress.of(step)
        assert begun
        if record not in sitting.records(step):
            begun.records.append(str(record.relative_to(sitting.directory)))
            sitting.progress.save(sitting.directory)
        return record
