"""What an operator's orders do to the pulses, the record and its replay."""

import json

import gymnasium as gym
import numpy as np
import pytest
from sessions import column, quick_run

import bioloop
from bioloop.feedback.settings import MAX_EVENTS_PER_MINUTE
from bioloop.learning.learner import Learner
from bioloop.loop.console import Console, Order, attending
from bioloop.loop.interventions import Interventions
from bioloop.rig.driver import Capabilities
from bioloop.rig.health import SILENT_S, HealthMonitor
from bioloop.rig.signals import Purpose, biphasic
from bioloop.storage import using_home

PAUSE, RESUME, LOWERED, HASTENED, STOP = 100, 500, 600, 800, 1500
FRANTIC = json.dumps({"ball_speed": 40.0, "paddle_px": 192.0})
SCRIPT = {
    20: [Order("paddle", "0.25"), Order("note", "<b>Medium changed</b>")],
    40: [Order("paddle", "released"), Order("resume")],
    50: [Order("physics", '{"ball_px": 500.0}'), Order("strength", "1.5"), Order("limits", "9")],
    PAUSE: [Order("pause"), Order("pause")],
    RESUME: [Order("resume")],
    LOWERED: [Order("strength", "0.5")],
    HASTENED: [Order("physics", FRANTIC)],
}


class Script(Console):
    def __init__(self, kind, orders, stop_at=None):
        self._kind, self._orders, self._stop_at = kind, dict(orders), stop_at

    def begin(self, pacer):
        self._pacer = pacer
        self._ours = pacer.recorder.manifest["kind"] == self._kind

    def stop_wanted(self):
        return self._ours and self._pacer.tick == self._stop_at

    def orders(self, tick):
        return self._orders.pop(tick, ()) if self._ours else ()


@pytest.fixture(scope="module")
def steered(tmp_path_factory):
    console, heard = Script("session", SCRIPT, STOP), {HealthMonitor: set(), Learner: set()}

    def spy_on(owner):
        add = owner.add

        def noting(self, first, *rest):
            if console._ours and first is not None:
                heard[owner].add(console._pacer.tick - 1)
            add(self, first, *rest)

        patch.setattr(owner, "add", noting)

    with using_home(tmp_path_factory.mktemp("home")), attending(console):
        with pytest.MonkeyPatch.context() as patch:
            for owner in heard:
                spy_on(owner)
            summary, record = quick_run(3, {"ppo.steps_per_update": 200}, frozen=False)
        return summary, record, heard


def commanding_ticks(record):
    return (np.rint(column(record.pulses, "time_s") * 1e6) - record.manifest["lead_us"]) // 100_000


def test_orders_that_took_effect_are_recorded_and_the_session_replays(steered):
    summary, record, _ = steered
    kinds = "note", "pause", "resume", "strength", "paddle", "physics", "limits", "stop"
    assert [(e["tick"], e["kind"], e["detail"]) for e in record.events_of(*kinds).to_pylist()] == [
        (20, "paddle", "0.25"),
        (20, "note", "<b>Medium changed</b>"),
        (40, "paddle", "released"),
        (PAUSE, "pause", ""),
        (RESUME, "resume", ""),
        (LOWERED, "strength", "0.5"),
        (HASTENED, "physics", FRANTIC),
        (STOP, "stop", ""),
    ]
    assert (summary.stop_reason, summary.ticks, summary.updates > 0) == ("stopped", STOP, True)
    assert bioloop.replay(record.directory).difference is None


def test_a_long_pause_sends_nothing_trips_nothing_and_teaches_nothing(steered):
    summary, record, heard = steered
    paused = set(range(PAUSE, RESUME))
    assert len(paused) / 10 > SILENT_S
    assert set(np.flatnonzero(column(record.ticks, "status") == "paused")) == paused
    assert summary.paused_ticks == len(paused) and summary.late_ticks == 0
    assert not paused & set(commanding_ticks(record))
    assert not column(record.ticks, "reward")[PAUSE:RESUME].any()
    assert column(record.ticks, "counts")[PAUSE:RESUME].sum() > 100, "the recording goes on"
    for ticks in heard.values():
        assert len(ticks) > 200 and not paused & ticks
    assert record.paused_at(np.array([9.9e6, 10e6, 49.9e6, 50e6])).tolist() == [0, 1, 1, 0]


def test_lowered_strength_halves_sensory_and_feedback_pulses(steered):
    record = steered[1]
    wiring, ticks = record.manifest["wiring"], commanding_ticks(record).astype(int)
    asked_ua = [
        record.ticks["amplitude_ua"][tick].as_py()[wiring["encoding"].index(site)]
        if site in wiring["encoding"]
        else wiring["feedback_amplitude_ua"]
        for tick, site in zip(ticks, column(record.pulses, "electrode").tolist(), strict=True)
    ]
    expected_ua = np.where(ticks >= LOWERED, 0.5, 1) * asked_ua
    assert column(record.pulses, "amplitude_ua") == pytest.approx(expected_ua, abs=0.0051)


def test_frantic_physics_cannot_bring_more_feedback_than_was_planned(steered):
    summary, record, _ = steered
    feedback = column(record.pulses, "purpose") == "feedback"
    site = column(record.pulses, "electrode") == record.manifest["wiring"]["feedback"][0]
    times_s = column(record.pulses, "time_s")[feedback & site]
    most_in_a_minute = (times_s.searchsorted(times_s + 60) - np.arange(len(times_s))).max()
    assert 700 < most_in_a_minute <= 10 * MAX_EVENTS_PER_MINUTE
    assert summary.refused_ticks == 0


def test_a_device_with_stored_or_smallest_pulses_is_lowered_within_its_means():
    class NoGame:
        env = type("Env", (), {"unwrapped": None})

    pulses = [biphasic(at, site, 2, 200, Purpose.SENSORY) for at in range(40) for site in (1, 2)]
    found = {}
    for name, device in (("stored", {"armed_sites": 8}), ("coarse", {"min_current_ua": 1.5})):
        interventions = Interventions(NoGame, None, Capabilities(**device))
        assert interventions.powers["strength"]("0.25")
        found[name] = interventions.weakened(pulses)
    assert found["stored"] == [pulse for pulse in pulses if pulse.time_us % 4 == 3]
    assert [pulse.second_ua for pulse in found["coarse"]] == [1.5] * 80


def test_a_games_own_events_never_pass_for_orders():
    class Naming(gym.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"events": ["pause", "strength"]}

    def game():
        return Naming(gym.make("CartPole-v1"))

    record = quick_run(0.05, session="gym", game=game)[1]
    assert record.events_of("game_pause").num_rows == 30
    assert bioloop.replay(record.directory, game=game).matches


def test_a_calibration_waits_out_a_pause_and_is_not_lowered():
    script = {150: [Order("pause"), Order("strength", "0.1")], 750: [Order("resume")]}
    brief = {"calibration": {"baseline_s": 10, "search_s": 20, "twin_probes_s": 20}}
    with attending(Script("calibration", script)):
        found = bioloop.calibrate("sim:mature:1", fast=True, settings=brief)
    record = bioloop.load_session(found.record)
    assert found.stop_reason == "completed" and found.wiring
    assert record.events_of("pause", "resume", "strength")["kind"].to_pylist() == [
        "pause",
        "resume",
    ]
    commanded_us = np.rint(column(record.pulses, "time_s") * 1e6) - record.manifest["lead_us"]
    assert len(commanded_us) > 1000 and not record.paused_at(commanded_us).any()


def test_a_rally_without_end_keeps_to_the_planned_hits():
    endless = {"opponent": "wall", "paddle_px": 192, "paddle_speed": 0.1, "speed_gain": 2}
    summary, record = quick_run(1, {"pong": endless | {"ball_px": 60}})
    # Several hits in one step get one train.
    trains = len(set(column(record.events_of("hit"), "tick")))
    assert summary.completed and 0 < trains <= MAX_EVENTS_PER_MINUTE
