"""Days on a dish that passes for live: consent, dose, stops, and going on afterwards."""

import json
import signal
from collections import Counter

import pytest
from day_plans import CALIBRATE, play, rest, write_plan
from live_rig import plug_in_rig
from sessions import BRIEF

import bioloop
from bioloop.calibration.profile import Profile
from bioloop.errors import Fault
from bioloop.loop.console import Console, attending
from bioloop.overrides import merge
from bioloop.record.dose import DoseLedger
from bioloop.rig.stop import Stop
from bioloop.running import StopRequest
from bioloop.session.observer import Observer


@pytest.fixture
def rig(monkeypatch):
    return plug_in_rig(monkeypatch)


def fail_after(rig, commands, error):
    left = iter(range(commands))

    def count():
        if next(left, None) is None:
            rig.on_send = lambda: None
            raise error

    rig.on_send = count


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_day_asks_once_keeps_to_what_it_showed_and_is_not_given_twice(
    rig, tmp_path, private_home
):
    steps = CALIBRATE, play(0.2, "drift_check = true"), rest(0.001), play(0.2, "resume = true")
    plan, questions = write_plan(tmp_path, *steps, top="seed = 1\n"), []
    for cause, yes in (("confirm with --yes", False), ("not confirmed", lambda _: False)):
        with pytest.raises(bioloop.InputError, match=cause):
            bioloop.day(plan, yes=yes)
    assert not rig.pulses

    day = bioloop.day(plan, yes=lambda question: not questions.append(question))
    assert day.completed and all(step.done for step in day.steps)
    assert len(questions) == 1 and "new living culture 'A'" in questions[0]
    assert DoseLedger("A").minutes_used() == pytest.approx(day.culture_minutes, abs=0.01)
    assert 0.7 * day.planned_culture_minutes < day.culture_minutes <= day.planned_culture_minutes
    charge_nc = Counter()
    for pulse in rig.pulses:
        charge_nc[pulse.electrode] += abs(pulse.first_ua) * pulse.first_us / 1000
    assert 0.1 * day.planned_charge_nc < max(charge_nc.values()) <= day.planned_charge_nc
    second = bioloop.load_session(day.steps[3].records[0])
    assert second.manifest["pretraining"]["from"] == str(day.steps[1].records[0])

    rig.pulses.clear()
    again = bioloop.day(plan, yes=True)
    assert again.completed and again.directory == day.directory and "--new" in again.notes[0]
    write_plan(tmp_path, *steps[:2], rest(0.002), steps[3], top="seed = 1\n")
    with pytest.raises(bioloop.InputError, match="has already had step 3"):
        bioloop.day(plan, yes=True)
    assert not rig.pulses

    kept = files_in(private_home / "cultures")
    with pytest.raises(bioloop.InputError, match="add --array sim:mature"):
        bioloop.day(plan, fast=True)
    plan = write_plan(tmp_path, play(0.1), rest(30), play(87), rest(30), play(2))
    (note,) = bioloop.day(plan, array="sim:mature:2", fast=True, preview=True).notes
    assert note.startswith("At the rig, the plan needs up to 89.1 minutes")
    plan = write_plan(tmp_path, play(0.1), rest(30))
    rehearsal = bioloop.day(plan, array="sim:mature:2", fast=True)
    assert rehearsal.completed and rehearsal.rehearsal and rehearsal.steps[0].records
    assert files_in(private_home / "cultures") == kept and not rig.pulses
    with pytest.raises(bioloop.InputError, match="is of culture 'rehearsal'"):
        bioloop.day(plan, out=rehearsal.directory, yes=True)


def test_each_kind_of_stop_ends_the_day_and_no_minute_is_given_twice(rig, tmp_path):
    plan = write_plan(tmp_path, CALIBRATE, play(1), rest(0.001), play(0.1))

    class Watching(Observer):
        """Breaks the link 20 s into the first session."""

        def preparing(self, stage, done):
            if stage.startswith("Step 2"):
                fail_after(rig, 200, Fault("the cable is out"))

    day = bioloop.day(plan, yes=True, observer=Watching(), out=tmp_path / "today")
    assert (day.stop_reason, [step.done for step in day.steps]) == ("fault", [True, *[False] * 3])
    assert "in step 2 (play): the cable is out" in day.stop_detail

    with pytest.raises(bioloop.InputError, match="has an unfinished day"):
        bioloop.day(plan, yes=True, out=tmp_path / "other")
    write_plan(tmp_path, 'do = "calibrate"', play(1))
    with pytest.raises(bioloop.InputError, match="has already had step 1"):
        bioloop.day(plan, yes=True)
    assert not bioloop.day(plan, new=True, preview=True).resumed
    write_plan(tmp_path, CALIBRATE, play(1), rest(0.001), play(0.1))

    class StopButton(Console):
        asked = 0

        def stop_wanted(self):
            self.asked += 1
            return self.asked > 200

    with attending(StopButton()):
        day = bioloop.day(plan, yes=True)
    assert day.stop_reason == "stopped" and day.resumed and not day.steps[1].done

    class BetweenSteps(Observer):
        """Signals after the last look that the day takes before its pulses."""

        def preparing(self, stage, done):
            if stage.startswith("Step 4"):
                rig.pulses.clear()
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        bioloop.day(plan, yes=True, observer=BetweenSteps())
    assert not rig.pulses
    assert json.loads((day.directory / "day.json").read_text())["stop_reason"] == "interrupted"

    # Between sittings, the operator calibrates again, so the old weights no longer fit.
    bioloop.calibrate("rig", "A", yes=True, seed=5, settings=merge({}, BRIEF))
    day = bioloop.day(plan, yes=True)
    assert day.completed and day.directory == tmp_path / "today"
    parts = [bioloop.load_session(record) for record in day.steps[1].records]
    assert [part.stop_reason for part in parts] == ["fault", "stopped", "completed"]
    assert 595 <= sum(part.ticks.num_rows for part in parts) <= 600
    assert parts[2].manifest["pretraining"]["from"] == str(parts[1].directory)
    last = bioloop.load_session(day.steps[3].records[-1])
    assert last.ticks.num_rows == 60 and "from" not in last.manifest["pretraining"]


def test_a_note_made_in_a_rest_is_kept_with_the_culture(rig, tmp_path):
    class Noting(Console):
        def resting(self, keep_note):
            keep_note("fed")
            return super().resting(keep_note)

    with attending(Noting()):
        assert bioloop.day(write_plan(tmp_path, CALIBRATE, rest(0.001)), yes=True).completed
    last = Profile.load("A").history()[-1]
    assert (last.kind, last.text) == ("note", "fed")


def test_a_day_that_was_cut_off_late_in_a_long_rest_goes_on(rig, tmp_path):
    class Stopping(Observer):
        def preparing(self, stage, done):
            if stage.startswith("Resting"):
                raise Stop.by_operator()

    plan = write_plan(tmp_path, CALIBRATE, rest(24 * 60), play(1))
    path = bioloop.day(plan, yes=True, observer=Stopping()).directory / "day.json"
    stored = json.loads(path.read_text())
    for hours, goes_on in ((20, True), (37, False)):
        path.write_text(json.dumps(stored | {"updated_s": stored["updated_s"] - 3600 * hours}))
        assert bioloop.day(plan, preview=True).resumed == goes_on


def test_a_day_does_not_go_on_after_runaway_firing(rig, tmp_path):
    plan = write_plan(tmp_path, CALIBRATE, play(1))
    fail_after(rig, 150, Stop("runaway", "the culture has fired too fast"))
    assert bioloop.day(plan, yes=True).stop_reason == "runaway"
    with pytest.raises(bioloop.InputError, match=r"should rest until tomorrow$"):
        bioloop.day(plan, yes=True)

    progress = next(tmp_path.glob("home/days/*/day.json"))
    progress.write_text(json.dumps(json.loads(progress.read_text()) | {"format_version": 2}))
    with pytest.raises(bioloop.InputError, match="upgrade bioloop"):
        bioloop.day(plan, yes=True)


def test_a_dish_that_fails_its_check_or_calibration_never_plays(monkeypatch, tmp_path):
    dish = {"array": "sim:unresponsive", "culture": "B"}
    day = bioloop.day(write_plan(tmp_path, CALIBRATE, play(1), **dish), fast=True)
    assert day.stop_reason == "step_refused" and "not usable" in day.stop_detail
    assert not day.steps[1].records

    rig = plug_in_rig(monkeypatch)
    rig.amplifier_on = False
    day = bioloop.day(write_plan(tmp_path, 'do = "check"', CALIBRATE), yes=True)
    assert day.stop_reason == "silence" and not rig.pulses


def test_calibration_is_repeated_only_for_a_culture_that_has_changed(rig, tmp_path):
    plan = write_plan(tmp_path, CALIBRATE)
    (first,) = bioloop.day(plan, yes=True).steps[0].records
    unchanged = bioloop.day(plan, yes=True, new=True).steps[0]
    assert [record.name for record in unchanged.records] == ["01-drift-check"]
    for site in json.loads((first / "calibration.json").read_text())["wiring"]["encoding"][:5]:
        rig.culture.scale_site(site, 0)
    changed = bioloop.day(write_plan(tmp_path, 'do = "calibrate"'), yes=True, new=True).steps[0]
    assert [record.name for record in changed.records] == ["01-drift-check", "01-calibration"]
    # A step that names no settings keeps the culture's own, and showed their length.
    used = [
        json.loads((one / "calibration.json").read_text()) for one in (first, changed.records[1])
    ]
    assert used[0]["settings"] == used[1]["settings"] and changed.culture_minutes < 2


def test_a_session_file_that_is_edited_after_the_question_is_not_played(rig, tmp_path):
    session = tmp_path / "own.toml"
    session.write_text("minutes = 1\n")
    plan = write_plan(tmp_path, CALIBRATE, 'do = "play"\nsession = "own.toml"')
    day = bioloop.day(plan, yes=lambda _: session.write_text("minutes = 60\n"))
    assert "own.toml has changed" in day.stop_detail and not day.steps[1].records


def test_a_signal_reaches_every_request_that_is_open_or_opens_inside():
    with StopRequest() as outer:
        with StopRequest() as first:
            signal.raise_signal(signal.SIGTERM)
        with StopRequest() as second:
            assert outer.received == first.received == second.received == signal.SIGTERM
    with StopRequest() as later:
        assert later.received is None
