import json
import os
import shutil
import signal
import tomllib
from contextlib import contextmanager

import pytest
from link_support import agent_thread
from scripted_dish import QUICK, ScriptedTissue, scripted_array
from support import ROOT

from bioloop.calibration.profile import PROFILE, Profile
from bioloop.calibration.settings import CalibrationSettings
from bioloop.errors import InputError
from bioloop.record.dose import Dose, DoseLedger
from bioloop.record.session import load_session
from bioloop.rig.geometry import Geometry
from bioloop.session import cultures
from bioloop.session.cultures import calibrate, check_culture, take_up
from bioloop.storage import culture_folder

SETTINGS = {"calibration": QUICK}


@pytest.fixture
def bench(monkeypatch):
    """Puts a scripted dish behind any SPEC."""

    @contextmanager
    def holding(tissue=None, **info):
        with monkeypatch.context() as patch:
            patch.setattr(cultures, "open_array", lambda *_, **__: scripted_array(tissue, **info))
            yield

    return holding


def test_a_profile_outlives_failures_and_a_move(bench, private_home, tmp_path, monkeypatch):
    name = "../<script>Dish</script>"
    with bench():
        good = calibrate("rig", name, settings=SETTINGS)
    assert Profile.load(name).folder.parent == private_home / "cultures"
    page = (good.record / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;Dish" in page and "Usable" in page

    def interrupt(_stage, done_s, _total_s):
        if done_s > 15:
            os.kill(os.getpid(), signal.SIGINT)

    with bench():
        cut = calibrate("rig", name, settings=SETTINGS, progress=interrupt)
    assert cut.stop_reason == "interrupted" and load_session(cut.record).pulses.num_rows > 500
    assert "Cut short" in (cut.record / "report.html").read_text()
    with bench(ScriptedTissue(links={})):
        assert not calibrate("rig", name, settings=SETTINGS).usable

    monkeypatch.setenv("BIOLOOP_HOME", str(private_home.rename(tmp_path / "moved")))
    profile = Profile.load(name.upper())
    assert profile.calibration.digest == good.digest and profile.calibration.wiring == good.wiring
    history = profile.history()
    assert [entry.text.split(":")[0] for entry in history] == ["usable", "cut short", "refused"]
    stopped = [load_session(entry.record).stop_reason for entry in history]
    assert stopped == ["completed", "interrupted", "completed"]
    pulses = [load_session(entry.record).pulses for entry in history]
    delivered_nc = sum(table["amplitude_ua"].to_numpy().sum() * 0.12 for table in pulses)
    assert sum(profile.summary()["charge_nc"].values()) == pytest.approx(delivered_nc, rel=0.01)


def test_a_profile_serves_one_culture_on_one_layout_and_one_side_of_real(bench):
    Profile.new("a", scripted_array().info).register()
    other = Geometry("line", tuple((0.0, 100.0 * n) for n in range(8)), (), 707.0, "TiN")
    with bench(ScriptedTissue(other)), pytest.raises(InputError, match="another layout"):
        calibrate("rig", "a")
    with bench(simulated=False), pytest.raises(InputError, match="is simulated, but"):
        calibrate("rig", "a", yes=True)
    Profile.new("alive", scripted_array(simulated=False).info).register()
    with bench(), pytest.raises(InputError, match="is live, but"):
        calibrate("rig", "alive")
    shutil.copytree(culture_folder("a"), culture_folder("b"))
    with bench(), pytest.raises(InputError, match="another culture, 'a'"):
        calibrate("rig", "b")
    with pytest.raises(InputError, match="bioloop calibrate"):
        check_culture("rig", "a")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:40], "damaged"),
        (lambda _: "[1]", "damaged"),
        (lambda text: text.replace("true", "[]"), "damaged: simulated"),
        (lambda text: json.dumps(json.loads(text) | {"format_version": 9}), "upgrade"),
    ],
)
def test_a_damaged_or_newer_profile_is_named_and_left_alone(bench, spoil, message):
    Profile.new("a", scripted_array().info).register()
    path = culture_folder("a") / PROFILE
    path.write_text(spoilt := spoil(path.read_text()))
    with bench(), pytest.raises(InputError, match=message):
        calibrate("rig", "a")
    assert path.read_text() == spoilt


@pytest.mark.parametrize(
    ("culture", "yes", "message"),
    [(None, True, "--culture"), ("a", False, "--yes"), ("a", lambda _: False, "not confirmed")],
)
def test_a_live_array_needs_an_id_and_a_confirmation(bench, culture, yes, message):
    tissue = ScriptedTissue()
    with bench(tissue, simulated=False), pytest.raises(InputError, match=message):
        calibrate("rig", culture, yes=yes)
    assert tissue.now_us == 0 and not Profile.folders()


def test_one_controller_at_a_time_but_notes_are_welcome(bench):
    with bench(), take_up("rig", "a") as dish:
        dish.allow(1)
        with pytest.raises(InputError, match="in use"):
            calibrate("rig", " A")
        Profile.load("a").add_note("fed")
        dish.profile.add_session(culture_folder("a"), 2.5, {"stop_reason": "completed"})
    assert [entry.text for entry in Profile.load("a").history()] == ["fed", "completed"]


def test_a_crashed_sessions_dose_counts_against_the_day(bench):
    ledger = DoseLedger("a")
    ledger.write(Dose("crashed", ledger.now_s() - 89 * 60, ledger.now_s()))
    with bench(virtual_time=False), pytest.raises(InputError, match="daily limit"):
        calibrate("rig", "a")
    tissue = ScriptedTissue()
    with bench(tissue), take_up("rig", "a") as dish:
        dish.allow(4)
        assert tissue.now_us == 86_400e6 and dish.ledger.minutes_used() == 0


def test_a_named_simulated_culture_is_the_same_dish_next_time():
    with take_up("sim:mature:1", "a") as dish:
        with dish.in_virtual_time():
            found = dish.calibrate(CalibrationSettings(**QUICK, force=True))
            dish.array.driver.tissue.scale_site(found.wiring.encoding[0], 0)
        assert not dish.array.info.virtual_time and dish.array.now_us() > 65e6
    with take_up("sim:mature:1", "a", fast=True) as dish:
        assert dish.array.now_us() > 65e6
        assert found.wiring.encoding[0] in dish.check_drift(dish.profile.calibration).changed
    for spec, options in (("sim:mature:2", {}), ("sim:mature:1", {"evoked_gain": 0.5})):
        with pytest.raises(InputError, match="another culture id"):
            calibrate(spec, "a", settings={"driver": options})


def test_a_profile_follows_its_culture_to_another_address(bench):
    with bench():
        calibrate("rig", "a", settings=SETTINGS)
    with agent_thread(scripted_array()) as address:
        check = check_culture(address, "a", fast=True)
    assert check.passed and len(check.sites) == 4


def test_the_shipped_settings_are_the_defaults():
    shipped = tomllib.loads((ROOT / "calibration/settings.toml").read_text())["calibration"]
    assert shipped == CalibrationSettings().model_dump(exclude={"force"})


def test_calibrating_again_keeps_the_cultures_own_settings_but_not_force(bench):
    gentle = {"max_amplitude_ua": 2.0, "force": True}
    with bench():
        first = calibrate("rig", "dish", settings={"calibration": QUICK | gentle})
        again = calibrate("rig", "dish", settings={"calibration": {"feedback_sites": 1}})
    changes = {"feedback_sites": 1, "force": False}
    assert again.settings.model_dump() == first.settings.model_dump() | changes
