"""Reports and NWB files, from real records and from copies that are cut or relabelled."""

import csv
import json
import re
import shutil
from importlib.util import find_spec

import h5py
import numpy as np
import pyarrow as pa
import pynwb
import pytest
from sessions import UNTRAINED, column
from support import require

import bioloop
from bioloop.calibration.profile import Profile
from bioloop.overrides import merge
from bioloop.record.manifest import new_directory
from bioloop.record.session import Session
from bioloop.storage import using_home
from bioloop.studies.gathering import gather
from bioloop.studies.methods import methods, who_learned
from bioloop.studies.nwb import export_nwb
from bioloop.studies.report import report
from bioloop.studies.responses import dose_by_electrode, evoked

CULTURE, NOTE = "=dish <i>7</i>", "medium changed <script>alert(1)</script> at 37 °C"
LOST = range(20, 25)
IN_TIME_ORDER = "units/spike_times", "intervals/stimulation_pulses/stop_time"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Pong over two simulated days, on a culture with a note."""
    home = tmp_path_factory.mktemp("lab")
    settings = UNTRAINED | {"limits.daily_minutes": 1, "calibration.force": True}
    options = {"array": "sim:mature:1", "seed": 1, "fast": True, "frozen": True}
    with using_home(home):
        summary = bioloop.run("pong", minutes=1.2, culture=CULTURE, settings=settings, **options)
        Profile.load(CULTURE).add_note(NOTE)
    return home, summary


@pytest.fixture
def played(lab, monkeypatch):
    monkeypatch.setenv("BIOLOOP_HOME", str(lab[0]))
    return lab[1]


def copied(played, place, changes=None, **tables):
    """With other facts in its manifest, and each named table put through a function."""
    shutil.copytree(played.directory, place, ignore=shutil.ignore_patterns("report*"))
    session = bioloop.load_session(place)
    manifest = session.manifest
    del manifest["rows"]
    for name, change in tables.items():
        table = change(getattr(session, name))
        with pa.ipc.new_stream(str(place / f"{name}.arrow"), table.schema) as stream:
            stream.write_table(table, max_chunksize=100)
    (place / "session.json").write_text(json.dumps(merge(manifest, changes or {})))
    return place


def with_rows(change):
    return lambda table: pa.Table.from_pylist(list(map(change, table.to_pylist())), table.schema)


def killed(played, place):
    """As a SIGKILL leaves it, after five ticks that got no reply."""
    lost = {"status": "lost", "counts": None}
    copied(
        played,
        place,
        {"stop_reason": None},
        ticks=with_rows(lambda row: row | lost if row["tick"] in LOST else row),
        events=lambda events: events.slice(0, events.num_rows - 1),
    )
    manifest = json.loads((place / "session.json").read_text())
    for key in ("summary", "stop_detail", "ended", "origin_us"):
        del manifest[key]
    (place / "session.json").write_text(json.dumps(manifest))
    ticks = place / "ticks.arrow"
    ticks.write_bytes(ticks.read_bytes()[:-200])
    return place


def without_balls(played, place):
    """As in a Gymnasium game: each miss becomes the end of an episode."""

    def episode(row):
        ended = {"kind": "episode_end", "detail": json.dumps({"score": row["tick"]})}
        return row | {"miss": ended, "hit": {"kind": "bounce"}}.get(row["kind"], {})

    return copied(played, place, {"settings.game": "gym"}, events=with_rows(episode))


def text_of(page):
    return " ".join(re.sub(r"<[^>]*>", " ", page.read_text()).split())


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_report_stands_alone_and_agrees_with_the_summary(played, tmp_path):
    stages = []
    done = report(played.directory, tmp_path / "one.html", lambda stage, _: stages.append(stage))
    assert (stages[0], stages[-1]) == ("Reading the sessions", "Writing the report")
    page, tables = done.path.read_text(), {path.stem: rows_of(path) for path in done.tables}
    assert all(url.startswith("data:") for url in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert page.count("<img") == 4
    assert "<script" not in page and "<i>" not in page and "&lt;script&gt;" in page
    assert "1.2 minutes of play over 2 simulated days" in text_of(done.path)
    (session,) = tables["sessions"]
    assert session["culture"] == f"'{CULTURE}"
    assert float(session["hit_rate"]) == pytest.approx(played.hit_rate)
    balls = [row for row in tables["curves"] if row["measure"] == "hit_rate"]
    assert sum(int(row["n"]) for row in balls) == played.hits + played.misses
    assert sum(int(row["pulses"]) for row in tables["dose"]) == played.pulses


def test_dose_is_by_the_day_and_by_any_minute(played):
    session = bioloop.load_session(played.directory)
    row = max(dose_by_electrode(session), key=lambda row: row["pulses"])
    mine = session.pulses.filter(column(session.pulses, "electrode") == row["electrode"])
    at_s, nc = column(mine, "time_s"), column(mine, "amplitude_ua") * column(mine, "phase_us") / 1e3
    days = [nc[(at_s >= start) & (at_s <= end)].sum() for start, end in session.recorded_spans_s]
    assert row["max_day_nc"] == pytest.approx(max(days)) != pytest.approx(nc.sum())
    minutes = [nc[(at_s > end - 60) & (at_s <= end)].sum() for end in at_s]
    assert row["max_minute_nc"] == pytest.approx(max(minutes), abs=nc.max())


def test_a_planted_response_is_found_at_its_place_and_latency(played, tmp_path, monkeypatch):
    monkeypatch.setattr("bioloop.record.session._PIECE_ROWS", 101)
    session = bioloop.load_session(played.directory)
    site, target = session.manifest["wiring"]["encoding"][1], session.manifest["wiring"]["readout"]
    pulses = session.pulses.filter(column(session.pulses, "electrode") == site)
    # One spike inside the blanking, and one 8.2 ms after each pulse.
    times_s = (column(pulses, "time_s")[:, None] + [0.001, 0.0082]).ravel()
    spikes = pa.table([times_s, np.full(len(times_s), target[2], np.int32)], session.spikes.schema)
    found = evoked(bioloop.load_session(copied(played, tmp_path / "s", spikes=lambda _: spikes)))
    expected = np.zeros_like(found.gains)
    expected[1, 2] = 1
    assert np.nan_to_num(found.gains) == pytest.approx(expected, abs=1e-6)
    assert found.edges_ms[np.flatnonzero(next(iter(found.rates_hz.values())))].tolist() == [1, 8]


def test_a_killed_session_with_lost_ticks_says_so(played, tmp_path):
    done = report(killed(played, tmp_path / "killed"))
    assert "Unfinished:" in text_of(done.path) and "5 ticks lost" in text_of(done.path)
    assert "1 session that did not complete" in done.findings.warnings()[0]


def test_a_session_killed_before_its_manifest_does_not_hold_up_its_folder(played, tmp_path):
    copied(played, tmp_path / "whole")
    empty = new_directory("pong", tmp_path / "empty")
    assert report(tmp_path).left_out == [f"{empty}: it stopped before its first tick"]
    with pytest.raises(bioloop.InputError, match="has not reached its first tick"):
        report(empty)


def test_the_end_of_a_record_can_be_read_alone(played, tmp_path):
    place = copied(played, tmp_path / "small batches", spikes=lambda table: table)
    whole, ending = Session(place).spikes, Session(place, from_s=20).spikes
    wanted = (column(whole, "time_s") >= 20).sum()
    assert wanted <= ending.num_rows < min(wanted + 100, whole.num_rows)
    assert ending.equals(whole.slice(whole.num_rows - ending.num_rows))


def test_rows_written_late_give_the_same_results_in_pieces_of_any_size(
    played, tmp_path, monkeypatch
):
    def late(table):
        rows = np.arange(table.num_rows)
        return table.take(np.r_[rows[:50], rows[90:700], rows[50:90], rows[700:]])

    def results(place):
        session, stages = Session(place), []
        path = export_nwb(place, tmp_path / f"{place.name}.nwb", None, lambda *s: stages.append(s))
        with h5py.File(path.path) as file:
            stored = [file[name][:].tolist() for name in IN_TIME_ORDER]
        figures = bioloop.analyze(place).wells[0].activity.summary()
        doses = [row["max_minute_nc"] for row in dose_by_electrode(session)]
        return stages, (stored, figures, doses, np.nan_to_num(evoked(session).gains).tolist())

    _, expected = results(played.directory)
    monkeypatch.setattr("bioloop.record.session._PIECE_ROWS", 300)
    monkeypatch.setattr("bioloop.analysis.blocks.BLOCK_SPIKES", 501)
    stages, found = results(copied(played, tmp_path / "late", spikes=late, pulses=late))
    assert found == expected
    shares = [done for stage, done in stages if stage == "Reading spikes"]
    assert 0 < shares[0] < shares[-1] <= 1


def test_a_record_that_grows_is_read_alike_twice(played, tmp_path):
    place = copied(played, tmp_path / "running")
    whole = (place / "spikes.arrow").read_bytes()
    (place / "spikes.arrow").write_bytes(whole[: len(whole) // 2])
    session = Session(place)
    rows = session.row_count("spikes")
    (place / "spikes.arrow").write_bytes(whole)
    assert 0 < rows == session.spikes.num_rows < Session(place).spikes.num_rows


@pytest.mark.parametrize(
    ("changes", "headline", "point"),
    [
        ({}, "No software was trained", "were not trained"),
        ({"pretraining.method": "teacher"}, "The software was trained", "imitate a teacher"),
        ({"pretraining.from": "earlier"}, "The software was trained", "an earlier session"),
        (
            {"own_parts.decoder": "mine", "settings.fixed.decoder": "own"},
            "The software was trained",
            "your own decoder",
        ),
        ({"settings.ppo.decoder_ablation_mode": "zero"}, "This is a control", "given zeros"),
        ({"control": "dish-3"}, "This is a control", "culture dish-3"),
        ({"array.name": "sim:empty:1"}, "This is a control", "no cells"),
        ({"array.name": "replay:a.h5"}, "This is a control", "cannot respond"),
    ],
)
def test_who_learned_follows_the_record(played, tmp_path, changes, headline, point):
    session = bioloop.load_session(copied(played, tmp_path / "s", changes))
    assert who_learned(session).headline.startswith(headline)
    assert point in " ".join(who_learned(session).points)


def test_updates_during_play_count_as_training_and_methods_follow_the_settings(played, tmp_path):
    updated = with_rows(lambda row: row | {"kind": "update"} if row["kind"] == "miss" else row)
    changes = {"settings.feedback.hit_hz": 55, "settings.ppo.encoder_trainable": False}
    session = bioloop.load_session(copied(played, tmp_path / "s", changes, events=updated))
    assert who_learned(session).headline.startswith("The software was trained")
    assert f"PPO updated the decoder {played.misses} times" in methods(session)
    assert "at 55 Hz" in methods(session)


def test_a_group_counts_cultures_and_not_sessions(played, tmp_path, monkeypatch):
    monkeypatch.setattr("bioloop.studies.report.MAX_DETAILED", 0)
    perfect = with_rows(lambda row: row | {"kind": "hit"} if row["kind"] == "miss" else row)
    zeroed = {"settings.ppo.decoder_ablation_mode": "zero"}
    for seed, culture in enumerate(["a", "A ", "a", "b"]):
        tables = {"events": perfect} if culture != "b" else {}
        copied(played, tmp_path / f"{seed}", {"culture": culture, "settings.seed": seed}, **tables)
    for seed, culture in enumerate("ab", start=4):
        copied(played, tmp_path / f"{seed}", zeroed | {"culture": culture, "settings.seed": seed})
    without_balls(played, tmp_path / "6")
    done = report([tmp_path, tmp_path / "0"], tmp_path / "group.html").summary()
    intact, _, gym = done["conditions"]
    assert (intact["sessions"], intact["cultures"]) == (4, 2)
    assert intact["mean"] == pytest.approx((1 + played.hit_rate) / 2)
    assert gym["measure"] == "mean_score"
    (compared,) = done["comparisons"]
    assert compared["condition"] == "ppo.decoder_ablation_mode=zero" and compared["paired"]
    assert compared["difference"] == pytest.approx((played.hit_rate - 1) / 2)
    assert "no difference is shown" in compared["sentence"]
    assert "given twice" in done["left_out"][0]


def test_a_condition_is_named_in_words_where_no_setting_names_it(played, tmp_path):
    resumed = copied(played, tmp_path / "resumed", {"pretraining.from": "earlier"})
    conditions = gather([played.directory, resumed]).findings.conditions
    assert conditions[1].name == "with earlier weights"


def test_bad_input_is_named_and_nothing_is_overwritten(played, tmp_path):
    mine = tmp_path / "mine.html"
    mine.write_text("my own page")
    calibration = bioloop.load_session(played.directory).manifest["calibration"]["record"]
    for call, cause in (
        (lambda: report(played.directory, mine), "not an earlier report"),
        (lambda: report(played.directory, tmp_path / "a.pdf"), "must end in .html"),
        (lambda: report(tmp_path), "holds no session"),
        (lambda: report(tmp_path / "nowhere"), "not a bioloop session"),
        (lambda: report(calibration), "record of a calibration"),
        (lambda: export_nwb(played.directory, mine), "already exists"),
        (lambda: export_nwb(played.directory, mine / "a.nwb"), "cannot write"),
        (lambda: export_nwb(played.directory, tmp_path / "a", {"specie": "x"}), "mean species"),
    ):
        with pytest.raises(bioloop.InputError, match=cause):
            call()
    assert mine.read_text() == "my own page"


def test_an_export_that_would_not_fit_is_refused(played, tmp_path, monkeypatch):
    whole = export_nwb(played.directory, tmp_path / "a.nwb").path
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=whole.stat().st_size - 1)
    whole.unlink()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    with pytest.raises(bioloop.Fault, match="MB free"):
        export_nwb(played.directory, whole)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("make", [killed, without_balls, "calibration"])
def test_an_export_is_valid_and_reads_back_to_the_same_figures(played, tmp_path, make):
    require(find_spec("nwbinspector"), "nwbinspector is not installed")
    from nwbinspector import Importance, inspect_nwbfile

    calibration = bioloop.load_session(played.directory).manifest["calibration"]["record"]
    record = calibration if make == "calibration" else make(played, tmp_path / "record")
    path = export_nwb(record, tmp_path / "a.nwb").path
    assert pynwb.validate(path=path) == []
    worst = inspect_nwbfile(path, skip_validate=True, importance_threshold=Importance.CRITICAL)
    assert list(worst) == []
    ours, back = (bioloop.analyze(one).wells[0].summary() for one in (record, path))
    assert ours["spikes"] and ours["pulses"]
    assert back | {"file": "", "notes": ""} == ours | {"file": "", "notes": ""}


def test_an_export_holds_the_game_the_notes_and_what_was_lost(played, tmp_path):
    session = bioloop.load_session(killed(played, tmp_path / "killed"))
    done = export_nwb(session.directory, tmp_path / "a.nwb", {"Days-In-Vitro": 21})
    with pynwb.NWBHDF5IO(done.path) as io:
        file = io.read()
        assert NOTE in file.notes and "unfinished" in file.session_description
        assert (file.subject.subject_id, file.subject.age) == (CULTURE, "P21D")
        assert "simulated" in file.keywords[:]
        pulses = file.intervals["stimulation_pulses"]
        assert np.array_equal(pulses["electrode"].data, column(session.pulses, "electrode"))
        assert np.array_equal(pulses["amplitude_ua"].data, column(session.pulses, "amplitude_ua"))
        counts = file.intervals["ticks"]["counts"].data[:]
        assert np.flatnonzero(np.isnan(counts).any(1)).tolist() == list(LOST)
        assert counts[30].tolist() == session.ticks["counts"][30].as_py()
        assert len(file.invalid_times) == len(LOST)
        actions = file.processing["behavior"]["action"]
        assert np.array_equal(actions.data, column(session.ticks, "action"))
        trials = file.trials.to_dataframe()
    balls = session.events_of("hit", "miss").to_pylist()
    kinds = [ball["kind"] for ball in balls if ball["tick"] < session.ticks.num_rows]
    assert trials.hits.sum() == kinds.count("hit") > 0
    assert (trials.outcome == "miss").sum() == kinds.count("miss")
    assert (trials.stop_time - trials.start_time).sum() == pytest.approx(len(counts) / 10)
