"""The statistics, on made-up blocks and sessions whose truth is known."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from sessions import BRIEF, quick_run

import bioloop
from bioloop.overrides import merge
from bioloop.studies.controls.arms import CUT, INTACT
from bioloop.studies.controls.change_answers import by_play, has_changed, many_changed
from bioloop.studies.controls.contrasts import Contrasts
from bioloop.studies.controls.play_answers import carries_signal
from bioloop.studies.controls.stored import Block, Change, Interval, Run
from bioloop.studies.rallies import rallies_in
from bioloop.studies.scores import Scores, Series

ENDED = {"started": "", "seed": 0, "stop_reason": "completed", "stop_detail": "", "minutes": 1}


def run_of(random, rounds, intact, others):
    blocks = []
    for number in range(rounds):
        for arm in (INTACT, *CUT):
            balls = int(random.poisson(3))
            hits = int(random.binomial(balls, intact if arm == INTACT else others.get(arm, 0.2)))
            counts = {"hits": hits, "misses": balls - hits, "episodes": 1, "decoded": 1}
            blocks.append(Block(round=number, arm=arm, minutes=0.2, score=0, reward=0, **counts))
    return Run(blocks=blocks, **ENDED)


def contrasts(*runs):
    return Contrasts.of({str(index): [run] for index, run in enumerate(runs)}, "hit_rate")


def test_intervals_cover_the_true_loss():
    random = np.random.default_rng(0)
    found = [contrasts(run_of(random, 6, 0.6, {})).by_arm["zero"].loss.interval for _ in range(200)]
    assert np.mean([each.low <= 0.4 <= each.high for each in found]) >= 0.94
    assert np.mean([each.effect for each in found]) == pytest.approx(0.4, abs=0.03)


def test_one_control_that_plays_as_well_is_enough_to_deny_the_signal():
    random = np.random.default_rng(1)
    sound, leaky = (contrasts(run_of(random, 150, 0.9, o)) for o in ({}, {"withheld": 0.9}))
    assert carries_signal(sound, artifacts_leak=False).verdict == "yes"
    assert carries_signal(sound, artifacts_leak=True).verdict == "unreliable"
    denied = carries_signal(leaky, artifacts_leak=False)
    assert denied.verdict == "no" and "withheld" in denied.sentence


def test_the_minutes_asked_for_usually_settle_the_question():
    random, settled = np.random.default_rng(2), []
    while len(settled) < 20:
        first = run_of(random, 4, 0.9, {"shuffled": 0.65} | dict.fromkeys(("zero", "random"), 0))
        found = contrasts(first)
        if not found.is_lost("shuffled"):
            rounds = round(found.more(["shuffled"])[1]["more_minutes"] / 0.4)
            more = run_of(random, rounds, 0.9, {"shuffled": 0.65})
            settled.append(Contrasts.of({"": [first, more]}, "hit_rate").is_lost("shuffled"))
    assert np.mean(settled) >= 0.6


def test_a_culture_with_many_rounds_counts_once():
    random = np.random.default_rng(3)
    found = contrasts(run_of(random, 200, 1, {"zero": 0}), run_of(random, 4, 0, {"zero": 0}))
    loss = found.by_arm["zero"].loss
    assert (loss.units, loss.mean) == (2, 0.5)
    assert carries_signal(found, artifacts_leak=False).more_cultures


def changed_by(effect, at_rest=None):
    def change(size):
        link = {"hours": 1, "links": 9, "site": 0, "electrode": 1, "before": 0, "after": size}
        beyond = Interval(effect=size, low=size - 0.05, high=size + 0.05)
        return Change(beyond_drift=beyond, moved=size, **link)

    return Run(change=change(effect), at_rest=at_rest and change(at_rest), **ENDED)


def test_a_change_must_pass_the_cultures_own_at_rest_and_a_group_must_pass_chance():
    runs = changed_by(0.2), changed_by(0.2, 0.03), changed_by(0.2, 0.18), changed_by(0.04)
    assert list(map(has_changed, runs)) == [True, True, False, False]
    verdicts = [many_changed([runs[0]] * n + [runs[3]] * (20 - n)).verdict for n in (2, 5)]
    assert verdicts == ["no", "yes"]


def test_a_gain_that_replayed_feedback_also_gives_is_not_put_down_to_feedback():
    random = np.random.default_rng(4)

    def side(late):
        return {str(index): random.normal([0.5, late], 0.02) for index in range(12)}

    verdicts = [by_play(side(0.6), side(0.6), "hit_rate").verdict for _ in range(100)]
    assert verdicts.count("no") >= 90
    found = by_play(side(1.3 / 2.3), side(0.5), "hit_rate")
    assert (found.verdict, found.measure) == ("yes", "hits_per_rally")
    assert found.low < 0.3 < found.high
    assert by_play({}, side(0.6), "hit_rate").verdict == "not enough data"


def test_rallies_count_in_the_period_of_their_miss():
    hits = np.array([0, 1, 0, 1, 1, 1, 1, 0, 0, 1, 1, 1, 0, 1], float)
    scores = Scores(20, {"hit_rate": Series(np.arange(14) + 0.5, hits)})
    assert scores.periods == ((0, 5), (5, 20)) and Scores(30, {}).periods == ((0, 5), (15, 30))
    early, late = (list(rallies_in(scores, *span).values()) for span in scores.periods)
    assert (early, late) == ([2, 0.5, 0.5, 0], pytest.approx([3, 7 / 3, 1 / 3, 1 / 3]))


def test_a_dishbrain_group_joins_replayed_sessions_to_those_they_control_for(tmp_path):
    """Copies of two real records, in which each culture gains only with feedback in context."""
    options = {"session": "dishbrain", "base": BRIEF | {"tick_hz": 10}, "frozen": False}
    source, _ = quick_run(1, **options)
    yoked, _ = quick_run(1, {"feedback.replay_from": str(source.directory)}, **options)
    for culture in range(6):
        for gain, summary in ((10 + culture % 3, source), (culture % 2, yoked)):
            place = shutil.copytree(summary.directory, tmp_path / "all" / f"{culture}-{gain}")
            session = bioloop.load_session(place)
            manifest = merge(session.manifest, {"culture": f"dish-{culture}"})
            del manifest["rows"]
            (place / "session.json").write_text(json.dumps(manifest))
            hit = [ball % 2 or ball >= 120 - 2 * gain for ball in range(120)]
            balls = [{"tick": 5 * n, "kind": "hit" if one else "miss"} for n, one in enumerate(hit)]
            rows = [ball | {"time_s": ball["tick"] / 10, "detail": ""} for ball in balls]
            table = pa.Table.from_pylist(rows, session.events.schema)
            with pa.ipc.new_stream(str(place / "events.arrow"), table.schema) as stream:
                stream.write_table(table)
    done = bioloop.controls(tmp_path / "all")
    assert (done.groups[0].cultures, done.culture_minutes) == (6, 0)
    assert done["changed_by_feedback"].verdict == "yes"
    assert "6 cultures that had both" in done["changed_by_feedback"].sentence
    assert "in the same order" in " ".join(done.groups[0].caveats)
    assert "6 sessions replay the feedback of 1" in " ".join(done.groups[0].caveats)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bioloop.studies.report.MAX_DETAILED", 0)
        page = bioloop.report(tmp_path / "all")
    results = page.summary()
    assert [row["cultures"] for row in results["conditions"]] == [6, 6]
    lengths = [row for row in results["rally_changes"] if row["measure"] == "rally_length"]
    assert [round(row["early"], 1) for row in lengths] == [0.9, 0.9]
    assert "Aces" in page.path.read_text() and "changed the cultures" in page.path.read_text()
