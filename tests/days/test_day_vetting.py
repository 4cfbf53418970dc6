"""What a day refuses, and what it shows, before its first pulse."""

import re
import time

import pytest
from day_plans import CALIBRATE, play, rest, write_plan
from live_rig import plug_in_rig

import bioloop
from bioloop.record.dose import DAY_S, Dose, DoseLedger
from bioloop.studies.controls import probes


@pytest.fixture
def rig(monkeypatch):
    return plug_in_rig(monkeypatch)


def had(minutes, hours_ago):
    start_s = time.time() - 3600 * hours_ago
    DoseLedger("A").write(Dose("earlier", start_s, start_s + 60 * minutes, settled=True))


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ('do = "paly"', "step 3: do is 'paly'; allowed: check, calibrate, play"),
        ('kind = "rest"', "did you mean do in place of kind?"),
        ('do = "rest"\nminuts = 3', "unknown setting minuts; did you mean minutes?"),
        ('do = "rest"', "step 3 (rest): minutes is missing"),
        ('do = "play"\nsesion = "doom"', "did you mean session?"),
        ('do = "play"\npreset = "doom"', "did you mean session?"),
        ('do = "play"\nsession = "absent.toml"', "absent.toml is neither a session file"),
        ('do = "play"\nppo.hiden_size = 8', "step 3 (play): unknown setting ppo.hiden_size; did"),
        ('do = "play"\n[ppo]\ngamma = 0.5', "write [step.ppo] below that [[step]]"),
        ('do = "report"\nculture = "B"', "move it above the first [[step]]"),
        (play(1, "stimulation.phase_us = 900"), "step 3 (play): stimulation.max_amplitude_ua is"),
        (play(1, "limits.amplitude_ua = 1.5"), "allowed: up to 1.5 (limits.amplitude_ua)"),
        (play(1, "resume = true\nppo.hidden_size = 8"), "checkpoint in step 2 (play) does not fit"),
        (play(1, "calibration.search_s = 30"), "it belongs in a calibrate step"),
        (play(1, 'pong.opponent = "person"'), "needs the live page"),
        (play(1, 'control = "B"'), "a day is for one culture"),
        ('do = "play"\nstimulation.encoding_electrodes = [1, 2]', "no twin to pretrain through"),
        ('do = "controls"\narms = ["untrained"]', "step 3 (controls): arms is 'untrained'"),
        ('do = "controls"\nminutes = 1', "allowed: 0 for the probes alone, or from 4.2"),
        (f'{CALIBRATE}\n[[step]]\ndo = "controls"', "the calibration between them"),
        ('do = "calibrate"\ncalibration.phase_us = 130', "multiples of 20"),
        ('do = "export"\nspecie = "Mus musculus"', "did you mean species?"),
        (f"{rest(30)}\n[[step]]\n{play(85)}", "step 4 (play) would bring the culture to 90.9"),
        (f"{rest(9)}\n[[step]]\n{play(75)}", "steps 1 to 4 are one session to the device"),
        (play(5, "limits.daily_minutes = 10"), "to 10.9 minutes in 24 hours; allowed: 10"),
    ],
)
def test_a_fault_in_the_last_step_stops_the_first(last, message, rig, tmp_path, private_home):
    plan = write_plan(tmp_path, CALIBRATE, play(5), last)
    with pytest.raises(bioloop.InputError, match=re.escape(message)):
        bioloop.day(plan, yes=True)
    assert not rig.pulses and not (private_home / "days").exists()


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ([], {}, "it has no steps"),
        ([play(1)], {}, "has no calibration; add a calibrate step"),
        (['do = "report"'], {}, "it needs a play step before it"),
        ([CALIBRATE], {"culture": None}, 'needs a line culture = "ID"'),
        ([CALIBRATE], {"top": "[[steps]]\n"}, "did you mean step?"),
        ([], {"top": '[step]\ndo = "check"'}, "with double brackets"),
        ([rest(1)] * 101, {}, "at most 100"),
    ],
)
def test_a_plan_that_makes_no_day_is_refused(steps, options, message, rig, tmp_path):
    with pytest.raises(bioloop.InputError, match=re.escape(message)):
        bioloop.day(write_plan(tmp_path, *steps, **options), yes=True)


def test_a_long_rest_parts_two_sessions_on_a_device(rig, tmp_path):
    plan = write_plan(tmp_path, CALIBRATE, play(5), rest(11), play(75))
    assert bioloop.day(plan, preview=True).planned_culture_minutes == pytest.approx(80.92)


def test_a_rig_in_place_of_the_plans_simulator_is_held_to_its_session_limit(rig, tmp_path):
    plan = write_plan(tmp_path, CALIBRATE, play(5), rest(9), play(75), array="sim:mature:1")
    with pytest.raises(bioloop.InputError, match="one session to the device"):
        bioloop.day(plan, array="rig", preview=True)


def test_the_ledger_is_counted_as_it_will_stand_at_each_step(rig, tmp_path):
    had(80, hours_ago=23.9)
    with pytest.raises(bioloop.InputError, match=r"has had 80\.0 of its 90") as refusal:
        bioloop.day(write_plan(tmp_path, CALIBRATE, play(40)), yes=True)
    # 31 of yesterday's minutes must leave the window; they begin to in 6, and it is 1 to step 2.
    soonest = [time.localtime(time.time() + 60 * minutes) for minutes in range(36, 43)]
    assert any(time.strftime("%a %H:%M", then) in str(refusal.value) for then in soonest)

    shown = bioloop.day(write_plan(tmp_path, CALIBRATE, rest(40), play(40)), preview=True)
    assert (shown.stop_reason, shown.minutes_used_before) == ("previewed", 80)
    assert not rig.pulses


def test_a_plan_may_be_longer_than_a_day_if_its_rests_are(rig, tmp_path):
    plan = write_plan(tmp_path, CALIBRATE, play(60), rest(DAY_S // 60), play(60))
    assert bioloop.day(plan, preview=True).planned_culture_minutes > 120


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_plan_from_windows_in_other_letter_case_is_the_same_plan(encoding, rig, tmp_path):
    (tmp_path / "My Pong.toml").write_text("minutes = 7\n")
    steps = 'do = "calibrate"\nwhen = "always"', 'do = "play"\nsession = "My Pong.toml"', rest(3)
    clean = bioloop.day(write_plan(tmp_path, *steps), preview=True)
    typed = (tmp_path / "plan.toml").read_text().title().replace(".Toml", ".toml")
    saved = tmp_path / "saved.toml"
    saved.write_text("# 2.5 µA\n" + typed.replace("Rig", "rig"), encoding, newline="\r\n")
    assert bioloop.day(saved, preview=True).steps == clean.steps
    assert [step.culture_minutes for step in clean.steps] == [3.42, 7.52, 0]


def test_a_resumed_step_keeps_what_the_step_before_changed_in_its_file(rig, tmp_path):
    (tmp_path / "own.toml").write_text("stimulation.max_amplitude_ua = 2.4\n")
    gentler = 'session = "own.toml"\nstimulation.max_amplitude_ua = 1.2'
    plays = play(5, gentler), play(5, "resume = true"), play(5, 'session = "own.toml"')
    day = bioloop.day(write_plan(tmp_path, CALIBRATE, *plays), preview=True)
    _, first, resumed, as_in_file = (step.charge_nc for step in day.steps)
    assert first == resumed < as_in_file


def test_controls_are_counted_in_full_whatever_arms_the_session_leaves(rig, tmp_path):
    plan = write_plan(tmp_path, CALIBRATE, 'do = "play"\nminutes = 1', 'do = "controls"')
    assert bioloop.day(plan, preview=True).steps[2].culture_minutes == round(12 + probes.MINUTES, 2)


def test_every_step_opens_the_array_in_the_same_way(rig, tmp_path):
    (tmp_path / "own.toml").write_text("[driver]\nbaud = 9600\n")
    plan = write_plan(tmp_path, CALIBRATE, 'do = "play"\nsession = "own.toml"')
    with pytest.raises(bioloop.InputError, match=r"driver\.baud.*the plan's own"):
        bioloop.day(plan, yes=True)
