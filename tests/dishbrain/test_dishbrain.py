import shutil

import numpy as np
import pyarrow.compute as pc
import pytest
from sessions import column, quick_run

import bioloop
from bioloop.games.pong.env import PongBatch
from bioloop.policy.fixed import Layout, Regions, coded
from bioloop.policy.fixed_settings import FixedSettings
from bioloop.session.replayed import script_of
from bioloop.session.request import resolve


def play(condition, minutes=1.5, **settings):
    settings = {"condition": condition} | settings
    return quick_run(minutes, settings, {}, session="dishbrain", frozen=False)[1]


@pytest.fixture(scope="module")
def stimulus(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BIOLOOP_HOME", str(tmp_path_factory.mktemp("home")))
        return play("stimulus")


def times_of(session, kind):
    ended_s = session.ticks["time_s"][-1].as_py()
    times_s = [at_s for at_s in column(session.events_of(kind), "time_s") if at_s < ended_s - 9]
    assert times_s
    return times_s


def pulses_after(session, start_s, length_s):
    times_s, start_s = column(session.pulses, "time_s"), start_s + 0.005 - 1e-7
    return session.pulses.filter((times_s >= start_s) & (times_s < start_s + length_s))


def test_a_hit_is_ten_pulses_on_every_sensory_site_at_its_calibrated_current(stimulus):
    wiring = stimulus.manifest["wiring"]
    assert len(wiring["encoding"]) == 8
    currents_ua = dict(zip(wiring["encoding"], wiring["max_amplitudes_ua"], strict=True))
    for at_s in times_of(stimulus, "hit"):
        train = pulses_after(stimulus, at_s, 0.1)
        assert set(column(train, "purpose")) == {"feedback"}
        assert sorted(column(train, "electrode")) == sorted(wiring["encoding"] * 10)
        for pulse in train.to_pylist():
            assert pulse["amplitude_ua"] == pytest.approx(currents_ua[pulse["electrode"]])
    assert set(column(stimulus.ticks, "status")) == {"ok", "feedback"}


def test_a_miss_is_four_seconds_of_random_pulses_then_four_of_quiet(stimulus):
    trains = [pulses_after(stimulus, at_s, 8) for at_s in times_of(stimulus, "miss")]
    assert np.mean([train.num_rows for train in trains]) == pytest.approx(20, abs=6)
    for at_s, train in zip(times_of(stimulus, "miss"), trains, strict=True):
        assert set(column(train, "purpose")) == {"feedback"}
        assert column(train, "time_s").max() < at_s + 4.011
        assert np.diff(column(train, "time_s")).std() > 0.05
        assert set(column(pulses_after(stimulus, at_s + 8, 0.5), "purpose")) == {"sensory"}


def test_one_site_carries_the_ball_at_4_to_40_hz(stimulus):
    rates_hz = column(stimulus.ticks, "frequency_hz")
    assert (rates_hz > 0).sum(axis=1).max() == 1
    assert 4 <= rates_hz[rates_hz > 0].min() < 6 and 36 < rates_hz.max() <= 40
    assert stimulus.manifest["period_us"] == 10_000


def test_silent_waits_as_long_with_no_pulses():
    session = play("Silent", 1)
    assert set(column(session.pulses, "purpose")) == {"sensory"}
    for at_s in times_of(session, "miss"):
        assert not pulses_after(session, at_s, 8).num_rows
        assert pulses_after(session, at_s + 8, 0.5).num_rows


def test_no_feedback_plays_on_through_a_miss():
    session = play("No-feedback", 1)
    assert set(column(session.pulses, "purpose")) == {"sensory"}
    # The ball is still at the paddle's wall, where the rate is highest.
    assert all(pulses_after(session, at_s, 0.5).num_rows > 15 for at_s in times_of(session, "miss"))


def test_at_rest_only_spontaneous_spikes_move_the_paddle():
    session = play("rest", 0.5)
    assert not session.pulses.num_rows
    assert set(column(session.ticks, "action")) == {0, 1}


def test_an_unknown_condition_names_the_known_ones():
    with pytest.raises(bioloop.InputError, match="stimulus, silent, no_feedback, rest"):
        resolve("dishbrain", {"condition": "quiet"})
    with pytest.raises(bioloop.InputError, match="pong's conditions: none"):
        resolve("pong", {"condition": "rest"})


def test_a_setting_that_would_undo_the_condition_is_refused():
    with pytest.raises(bioloop.InputError, match="and condition silent means 0"):
        resolve("dishbrain", {"condition": "silent", "feedback.miss_ms": 4000})
    with pytest.raises(bioloop.InputError, match="encoder is own, and condition rest means silent"):
        bioloop.run("dishbrain", settings={"condition": "rest"}, encoder=lambda *_: (4, 1))
    shorter = resolve("dishbrain", {"condition": "silent", "feedback.miss_quiet_ms": 500})
    assert shorter.settings.feedback.miss_quiet_ms == 500


def test_a_random_paddle_makes_the_papers_rallies():
    games = PongBatch(200, resolve("dishbrain", {}).settings.pong)
    games.reset(seed=0)
    moves = np.random.default_rng(0).integers(0, 2, (1200, 200))
    hits, misses = np.sum(
        [[(i := games.step(move)[4])["hit"], i["miss"]] for move in moves], (0, 2)
    )
    assert hits / misses == pytest.approx(0.8, abs=0.08)
    assert 1200 / (moves.size / 10 / misses + 8) == pytest.approx(69, abs=5)


def test_counterbalanced_regions_ignore_activity_that_spreads_from_any_side():
    grid_um = np.array([(x, y) for x in range(4) for y in range(4)], float)
    layout = Layout((), tuple(range(16)), grid_um, 4, 40, np.ones(0), np.ones(0), 3, 0.01)
    decode = Regions(FixedSettings(counterbalanced=True, gain_window_s=0, tie_action=2), layout)
    assert [decode(grid_um @ side + 3, layout) for side in ([1, 0], [0, 1], [-1, 0])] == [2] * 3
    assert [decode(np.eye(16)[corner], layout) for corner in (0, 15, 3, 12)] == [0, 0, 1, 1]


def test_a_topographic_place_code_runs_down_the_array():
    positions_um = np.array([[0, 5], [0, 1], [0, 3]], float)
    layout = Layout((0, 1, 2), (), positions_um, 4, 40, np.ones(3), np.ones(3), 2, 0.01)
    encode = coded(FixedSettings(encoder="place", topographic=True), layout)
    seen = [np.array([0, ball_y, 0, 0, 0], np.float32) for ball_y in (-1, 0, 1)]
    assert [np.argmax(encode(one, layout)[0]) for one in seen] == [1, 2, 0]


def test_replayed_feedback_is_the_same_feedback_out_of_context(stimulus, tmp_path):
    source = shutil.copytree(stimulus.directory, tmp_path / "source")
    # The same dish and the same seed: only the replay's own shift can break the context.
    session = play("stimulus", **{"feedback.replay_from": str(source)})
    given = column(session.events_of("replayed"), "detail").tolist()
    assert sorted(given) == sorted(column(stimulus.events_of("hit", "miss"), "kind"))
    for at_s in times_of(session, "miss"):
        assert set(column(pulses_after(session, at_s, 0.3), "purpose")) <= {"sensory"}
    counts = [(column(one.pulses, "purpose") == "feedback").sum() for one in (session, stimulus)]
    assert counts[0] == pytest.approx(counts[1], rel=0.15)
    shutil.rmtree(source)
    assert bioloop.replay(session.directory).difference is None

    with pytest.raises(bioloop.InputError, match="name that instead"):
        resolve("dishbrain", {"feedback": {"replay_from": str(session.directory)}})


def test_a_replay_of_other_feedback_is_refused(stimulus):
    feedback = {"replay_from": str(stimulus.directory), "miss_hz": 9}
    with pytest.raises(bioloop.InputError, match=r"differs in feedback\.miss_hz"):
        resolve("dishbrain", {"feedback": feedback})


def test_followers_with_nothing_to_follow_are_refused_before_any_pulse(private_home):
    settings = {"feedback.trigger": "reward", "stimulation.feedback_electrodes": [9, 10]}
    with pytest.raises(bioloop.InputError, match=r"positive\.followers leaves no electrode"):
        quick_run(settings=settings | {"feedback.positive.followers": [9, 10]})
    assert not list(private_home.rglob("pulses.arrow"))


def test_an_event_is_replayed_however_the_game_spells_it(stimulus):
    source = bioloop.load_session(stimulus.directory)
    kinds = pc.replace_substring(source.events["kind"], "miss", "Ball-Lost")
    source.events = source.events.set_column(
        source.events.column_names.index("kind"), "kind", kinds
    )
    feedback = {"trigger": "event", "events": {"ball_lost": {"pulses": 5}}}
    settings = resolve("pong", {"feedback": feedback}).settings
    source.manifest["settings"] = settings.model_dump(mode="json")
    lost = [at for at, told in script_of(source, settings).outcomes if "Ball-Lost" in told.events]
    assert len(lost) == stimulus.events_of("miss").num_rows > 0


def test_followers_come_a_lag_after_each_pulse(stimulus):
    first, second, *_ = stimulus.manifest["wiring"]["encoding"]
    burst = bioloop.Burst(pulses=5, electrodes=(first,), followers=(second,), lag_ms=12)
    settings = {"feedback.sites": "encoding", "stimulation.max_frequency_hz": 10}
    settings["stimulation.encoding_electrodes"] = [first, second]
    _, session = quick_run(0.2, settings, feedback=lambda now: burst if now.events else None)
    train = session.pulses.filter(column(session.pulses, "purpose") == "feedback").slice(0, 10)
    assert column(train, "electrode").tolist() == [first, second] * 5
    assert np.diff(column(train, "time_s")) == pytest.approx([0.012, 0.038] * 4 + [0.012])
