"""What release 0.1.0 stored opens whole. If one of these fails, mend the reader, not the sample."""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy
from support import ROOT

import bioloop
from bioloop.agent.train import train
from bioloop.arrays.rigs.file import read_rig
from bioloop.calibration.profile import Profile
from bioloop.culture.model import Culture
from bioloop.days.progress import Progress, latest_day
from bioloop.device import ledger
from bioloop.games.pong.agent import Agent
from bioloop.protocol.keys import load_keys
from bioloop.rig.limits import Limits
from bioloop.session.request import resolve
from bioloop.studies.controls.stored import load_runs
from bioloop.studies.sweep_file import read_plan
from bioloop.studies.sweep_index import read_index

SAMPLES = ROOT / "tests/samples/v1"
CULTURE, DAY = "Sample 1", Path("home/days/first")
PLAY = DAY / "03-play"
TABLES = "ticks", "pulses", "spikes", "events", "timing"


@pytest.fixture(autouse=True)
def copied(private_home, monkeypatch):
    shutil.copytree(SAMPLES, private_home.parent, dirs_exist_ok=True)
    monkeypatch.chdir(private_home.parent)
    (packed,) = private_home.glob("cultures/*/culture.safetensors.xz")
    packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))


def stored(path):
    contents = json.loads(Path(path).read_text())
    assert contents.pop("format_version") == 1
    return contents


def assert_holds(opened, written):
    """Everything that was written is there. A later release may add keys."""
    if isinstance(written, dict):
        for key in written:
            assert_holds(opened[key], written[key])
    elif isinstance(written, list):
        for pair in zip(opened, written, strict=True):
            assert_holds(*pair)
    else:
        assert opened == written


def test_every_kind_of_record_keeps_every_row_and_column():
    kinds, rows = set(), dict.fromkeys(TABLES, 0)
    for manifest in Path().rglob("session.json"):
        record = bioloop.load_session(manifest.parent)
        kinds.add(record.manifest["kind"])
        assert_holds(record.manifest, stored(manifest))
        for name in TABLES:
            written = pa.ipc.open_stream(manifest.with_name(f"{name}.arrow")).read_all()
            if name in ("pulses", "spikes"):
                written = written.sort_by("time_s")
            assert getattr(record, name).select(written.column_names).equals(written)
            rows[name] += written.num_rows
    assert kinds == {"session", "calibration", "drift_check", "baseline", "probes", "controls"}
    assert rows == {"ticks": 349, "pulses": 4332, "spikes": 27857, "events": 97, "timing": 49}


def test_a_killed_record_is_the_start_of_the_whole_one():
    killed, whole = map(bioloop.load_session, ("killed", "replayed"))
    assert killed.stop_reason == "unfinished"
    assert 0 < killed.tick_count < whole.tick_count == 30
    assert killed.ticks.equals(whole.ticks.slice(0, killed.tick_count))


def test_a_session_replays_from_its_weights_and_its_copy_of_the_feedback():
    shutil.rmtree(PLAY)
    assert bioloop.load_session("replayed").events_of("replayed").num_rows
    again = bioloop.replay("replayed")
    assert (again.ticks, again.difference) == (30, None)


def test_play_resumes_on_the_stored_culture_against_the_copied_opponent():
    shutil.rmtree("pixel-agent")
    earlier = bioloop.load_session(PLAY)
    options = {"minutes": 0.02, "frozen": True, "settings": {"drift_check": False}}
    summary = bioloop.run(resume=PLAY, fast=True, **options)
    assert (summary.completed, summary.culture, summary.ticks) == (True, CULTURE, 12)
    resumed = bioloop.load_session(summary.directory)
    assert resumed.manifest["wiring"] == earlier.manifest["wiring"]
    assert resumed.manifest["origin_us"] > earlier.manifest["origin_us"]
    assert resumed.manifest["first_weights_version"] >= 1
    before, after = (
        safetensors.numpy.load_file(folder / "checkpoint.safetensors")
        for folder in (PLAY, summary.directory)
    )
    assert {key.partition(".")[0] for key in before} == {"networks", "optimizer", "mean_counts"}
    for key in before:
        np.testing.assert_array_equal(after[key], before[key])


def test_the_profile_has_its_calibration_history_and_dose():
    profile = Profile.load(CULTURE)
    calibration = profile.calibration.model_dump(mode="json")
    assert len(calibration["wiring"]["encoding"]) == 2
    assert_holds(calibration, stored(profile.folder / "profile.json")["calibration"])
    assert_holds(calibration, stored(DAY / "02-calibration/calibration.json"))
    history = profile.history()
    kinds = ["calibration", "drift_check", "session", "controls", "note", "session"]
    assert [entry.kind for entry in history] == kinds
    assert history[4].text == "Fed 500 µl"
    assert history[2].record == PLAY.absolute()
    summary = profile.summary()
    assert summary["minutes_in_all"] == 3.06
    assert max(summary["charge_nc"].values()) == pytest.approx(445.844, abs=0.01)


def test_the_simulated_culture_goes_on_firing():
    culture = Culture.load(Profile.load(CULTURE).folder / "culture.safetensors")
    assert (culture.kind, culture.seed, culture.settings.cells) == ("mature", 1, 500)
    assert culture.now_us > bioloop.load_session("replayed").manifest["origin_us"]
    assert len(set(culture.advance(culture.now_us + 10_000_000).electrodes)) > 8


def test_the_controls_answer_from_their_stored_results():
    (run,) = load_runs(PLAY)
    assert len(run.blocks) == 6
    assert_holds(run.model_dump(mode="json"), stored(PLAY / "controls/1/controls.json"))
    assert bioloop.controls(PLAY, stored=True)["mere_relay"].verdict == "no"


def test_a_finished_day_is_known_again_from_its_plan():
    assert latest_day(CULTURE) == DAY.absolute()
    assert_holds(Progress.load(DAY).model_dump(mode="json"), stored(DAY / "day.json"))
    day = bioloop.day("typed/plan.toml", fast=True, out=DAY, preview=True)
    done = [step.do for step in day.steps if step.done]
    assert (done, day.planned_culture_minutes) == (["check", "calibrate", "play", "controls"], 0)


def test_a_sweep_compares_its_stored_runs():
    index = read_index(Path("sweep"))
    assert_holds(index.model_dump(mode="json"), stored("sweep/sweep.json"))
    conditions = index.findings(Path("sweep")).conditions
    assert [(one.name, len(one.members)) for one in conditions] == [("intact", 1), ("zeroed", 1)]


def test_the_pixel_agent_opens_and_trains_on():
    agent = Agent.load("pixel-agent")
    assert [layer.shape for layer in agent.weights] == [(1024, 2), (2, 2)]
    np.testing.assert_array_equal(Agent.load(PLAY).weights[0], agent.weights[0])
    trained = train(resume="pixel-agent", steps=32)
    assert (trained["steps"], trained["updates"], trained["seed"]) == (96, 3, 1)
    moved = np.abs(Agent.load("pixel-agent").weights[0] - agent.weights[0]).max()
    assert 0 < moved < 0.01


def test_the_device_agent_remembers_its_dose(monkeypatch):
    path = Path("device/ledger.jsonl")
    ended_us = json.loads(path.read_text().splitlines()[-1])["end_unix_us"]
    monkeypatch.setattr(ledger, "time_ns", lambda: 1000 * ended_us)
    opened = ledger.Ledger(Limits(), 0, path)
    minutes, left = opened.minutes_used(0), opened.limits_for_new_gate(0)
    opened.close(gate=None)
    assert minutes == pytest.approx(3 / 60, abs=1e-3)
    assert Limits().dose_per_session_nc - left.dose_per_session_nc == pytest.approx(3 * 0.2)


def test_keys_open():
    for role in ("agent", "host"):
        assert load_keys(Path(f"keys/{role}-keys.json"), role).secret == b"0" * 40


def test_the_files_that_users_type_keep_their_meaning():
    session = resolve("typed/session.toml", {}).settings
    assert (session.minutes, session.ppo.hidden_size, session.pong.width_px) == (0.2, 4, 64)
    sweep = read_plan(Path("typed/sweep.toml"))
    assert [arm.name for arm in sweep.index.arms] == ["intact", "zeroed"]
    (intan, layout), (stimjim, _) = (
        read_rig(Path(f"typed/{name}.toml"), {}) for name in ("intan", "stimjim")
    )
    assert (intan.intan.port, layout.material, layout.reserved) == (5000, "TiN", (0, 4, 7, 56, 63))
    assert (stimjim.stimjim.electrodes, stimjim.stimjim.current_offsets) == ((9, 12), (11, 8))
