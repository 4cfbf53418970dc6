"""Whole sessions in virtual time."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from audit import breaches, recorded_pulses
from sessions import BRIEF, UNTRAINED, as_options, column, quick_run
from support import SHARED, bioloop_cli, bioloop_json, require

import bioloop
from bioloop.rig.limits import Limits
from bioloop.storage import using_home

TABLES = ("ticks", "pulses", "spikes", "events", "timing")
LEARNING = {"ppo.steps_per_update": 200, "ppo.num_epochs": 2}


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    with using_home(tmp_path_factory.mktemp("home")):
        return quick_run(2, LEARNING, frozen=False)


def test_one_seed_gives_one_record_from_python_and_from_the_command(learned, tmp_path):
    summary, record = learned
    options = as_options(UNTRAINED | LEARNING)
    again = bioloop_json(
        *["run", "pong", "--fast", "--array", "sim:mature:1", "--seed", "1", "--minutes", "2"],
        *options,
    )
    assert (again["ticks"], again["stop_reason"], again["late_ticks"]) == (1200, "completed", 0)
    assert 2.5 < again["culture_minutes"] < 4
    twin = bioloop.load_session(again["directory"])
    for name in TABLES:
        assert getattr(record, name).equals(getattr(twin, name)), name
    versions = sorted(path.name for path in (record.directory / "weights").iterdir())
    assert len(versions) == summary.updates + 1 == len(set(column(record.ticks, "weights_version")))
    for name in versions:
        assert len({(s.directory / "weights" / name).read_bytes() for s in (record, twin)}) == 1
    assert not quick_run(seed=2)[1].pulses.slice(0, 50).equals(record.pulses.slice(0, 50))


def test_the_record_says_what_was_run(learned):
    summary, record = learned
    manifest = record.manifest
    assert manifest["simulated"] is True
    assert (record.stop_reason, manifest["settings"]["seed"]) == ("completed", 1)
    assert manifest["pretraining"] == {"method": "off"}
    assert {"bioloop", "torch"} <= manifest["versions"].keys()
    assert record.events_of("hit").num_rows == summary.hits
    assert record.events_of("miss").num_rows == summary.misses > 0
    assert (record.pulses.num_rows, record.spikes.num_rows) == (summary.pulses, summary.spikes)


def test_counts_are_the_recorded_spikes_of_unstimulated_electrodes_outside_the_blank(learned):
    record = learned[1]
    wiring, times_us = record.manifest["wiring"], record.spike_arrays().times_us
    assert not set(wiring["readout"]) & set(column(record.pulses, "electrode"))
    latency_us = (times_us - record.manifest["lead_us"]) % wiring["slot_us"]
    counted = (latency_us >= wiring["blank_us"]) & (latency_us < wiring["count_until_us"])
    expected = np.zeros((1200, 64), int)
    np.add.at(expected, (times_us // 100_000, column(record.spikes, "electrode")), counted)
    assert np.array_equal(column(record.ticks, "counts"), expected[:, wiring["readout"]])


def test_a_hit_is_answered_predictably_and_a_miss_is_not(learned):
    record = learned[1]
    times_us = np.rint(column(record.pulses, "time_s") * 1e6)
    sites, purposes = column(record.pulses, "electrode"), column(record.pulses, "purpose")
    statuses, rewards = column(record.ticks, "status"), column(record.ticks, "reward")

    def answers(kind, ticks):
        found = []
        for tick in column(record.events_of(kind), "tick")[:-1] + 1:
            offsets_us = times_us - tick * 100_000 - record.manifest["lead_us"]
            inside = (offsets_us >= 0) & (offsets_us < ticks * 100_000)
            assert set(purposes[inside]) == {"feedback"}
            assert set(statuses[tick : tick + ticks]) == {"feedback"}
            assert kind == "hit" or not rewards[tick : tick + ticks].any(), "the game waits"
            found.append(tuple(zip(offsets_us[inside], sites[inside], strict=True)))
        return found

    hits, misses = answers("hit", 1), answers("miss", 5)
    assert len(hits) > 2 and len(set(hits)) == 1
    assert sorted({offset_us for offset_us, _ in hits[0]}) == list(range(0, 100_000, 10_000))
    assert len(set(misses)) == len(misses) > 10
    gaps_us = np.concatenate([np.diff([at_us for at_us, _ in miss]) for miss in misses])
    assert gaps_us.std() > 0.6 * gaps_us.mean()
    assert abs(np.corrcoef(gaps_us[:-1], gaps_us[1:])[0, 1]) < 0.2


@pytest.mark.parametrize("tick_hz", [10, 100])
def test_delivered_pulses_match_the_commanded_rates_and_keep_the_limits(tick_hz):
    record = quick_run(0.5, {"tick_hz": tick_hz}, frozen=False)[1]
    commanded = column(record.ticks, "frequency_hz").sum(0) / tick_hz
    sites = column(record.pulses, "electrode")
    delivered = [(sites == site).sum() for site in record.manifest["wiring"]["encoding"]]
    assert abs(delivered - commanded).max() <= 1
    assert not breaches(recorded_pulses(record), Limits(), record.geometry)


def test_replay_matches_and_notices_a_changed_record(learned, tmp_path):
    record = learned[1]
    assert bioloop.replay(record.directory).matches
    copy = shutil.copytree(record.directory, tmp_path / "copy")
    actions = column(record.ticks, "action")
    actions[700] = 1 - actions[700]
    forged = record.ticks.set_column(6, "action", pa.array(actions, pa.int32()))
    with pa.ipc.new_stream(copy / "ticks.arrow", forged.schema) as stream:
        stream.write_table(forged)
    finished = bioloop_cli("replay", copy)
    assert finished.returncode == 1
    assert "tick 700: action" in finished.stdout


def test_a_record_killed_before_its_first_tick_has_nothing_to_replay(learned, tmp_path):
    manifest = {key: value for key, value in learned[1].manifest.items() if key != "rows"}
    (tmp_path / "session.json").write_text(json.dumps(manifest | {"stop_reason": None}))
    with pytest.raises(bioloop.InputError, match="before its first tick"):
        bioloop.replay(tmp_path)


def test_resume_goes_on_with_the_weights_settings_and_dish(learned):
    earlier, record = learned
    summary, resumed = quick_run(1, base={}, array=None, frozen=False, resume=record.directory)
    assert resumed.manifest["settings"]["ppo"]["steps_per_update"] == 200
    assert resumed.manifest["origin_us"] >= record.manifest["origin_us"] + 120e6
    assert summary.culture_minutes == 1
    name = f"weights/{earlier.updates:06d}.safetensors"
    assert (resumed.directory / name).read_bytes() == (record.directory / name).read_bytes()
    assert column(resumed.ticks, "weights_version").max() == earlier.updates + summary.updates
    with pytest.raises(bioloop.InputError, match="does not fit"):
        quick_run(1, {"ppo.hidden_size": 64}, base={}, resume=record.directory)


def test_a_record_is_never_overwritten(learned):
    directory = learned[1].directory
    before = {path: path.read_bytes() for path in directory.glob("*.*")}
    with pytest.raises(bioloop.InputError, match="already exists"):
        quick_run(out=directory)
    assert before == {path: path.read_bytes() for path in directory.glob("*.*")}


def test_a_damaged_or_newer_record_is_named(learned, tmp_path):
    copy = shutil.copytree(learned[1].directory, tmp_path / "copy")
    (copy / "spikes.arrow").write_bytes((copy / "spikes.arrow").read_bytes()[:-500])
    with pytest.raises(bioloop.InputError, match=r"spikes\.arrow is damaged"):
        _ = bioloop.load_session(copy).spikes
    (copy / "session.json").write_text(json.dumps(learned[1].manifest | {"format_version": 99}))
    with pytest.raises(bioloop.InputError, match="upgrade"):
        bioloop.load_session(copy)


def test_a_long_virtual_run_is_days_with_rests_and_no_limit_is_lifted():
    summary, record = quick_run(5, {"limits.daily_minutes": 2})
    assert (summary.stop_reason, summary.ticks, summary.refused_ticks) == ("completed", 3000, 0)
    spans_s = np.array(record.recorded_spans_s)
    assert len(spans_s) == 3 and np.diff(spans_s).max() <= 120
    assert (spans_s[1:, 0] - spans_s[:-1, 1] >= 86_400).all()
    assert bioloop.replay(record.directory).matches


@pytest.mark.parametrize("kind", ["empty", "unresponsive"])
def test_artifacts_alone_cannot_play_unless_they_leak_past_the_blank(kind):
    options = {"array": f"sim:{kind}:1", "base": BRIEF}
    assert quick_run(6, **options)[0].hit_rate < 0.4
    assert quick_run(3, {"stimulation.blank_ms": 0}, **options)[0].hit_rate > 0.6


def test_a_recording_plays_through_the_loop():
    path = SHARED / "recordings" / "CTX_TC82_G2CEPHYS1_DIV21_A.h5"
    require(path.exists(), "needs the open recordings in ../shared")
    record = quick_run(1, base={}, array=f"replay:{path}")[1]
    original = bioloop.analyze(path).wells[0].recording
    inside = original.times_s < 60
    assert column(record.spikes, "time_s") == pytest.approx(original.times_s[inside], abs=1e-6)
    assert np.array_equal(column(record.spikes, "electrode"), original.electrodes[inside])
    with pytest.raises(bioloop.InputError, match=r"up to the recording's 15\.1"):
        quick_run(16, base={}, array=f"replay:{path}")
