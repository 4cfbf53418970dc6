import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pytest
from sessions import BRIEF, column, quick_run
from support import alive, require

import bioloop
from bioloop.games.doom import view
from bioloop.games.doom.env import DoomEnv
from bioloop.games.doom.settings import DoomSettings
from bioloop.session.game_choice import checked_game
from bioloop.session.observer import Observer
from bioloop.session.request import resolve


@pytest.fixture(autouse=True)
def stock():
    require(find_spec("vizdoom"), "needs the doom extra")
    return Path(find_spec("vizdoom").origin).with_name("scenarios")


def doom(downsample=0, **settings):
    return closing(DoomEnv(DoomSettings(**settings), downsample=downsample))


def doom_processes(process):
    children = process.children(recursive=True)
    return [child for child in children if "doom" in " ".join(child.cmdline()[:4])]


def assert_gone(processes):
    assert processes
    deadline_s = time.monotonic() + 3
    while (left := [*filter(alive, processes)]) and time.monotonic() < deadline_s:
        time.sleep(0.01)
    for process in left:
        process.kill()
    assert not left


def aimed_steps(env, seen):
    """An episode of turning to the nearest enemy and firing. Yields each reward and its events."""
    over = False
    while not over:
        left, ahead = seen[view.OF_PLAYER + 1 : view.OF_PLAYER + 3]
        action = 1 if abs(left) < 0.08 and ahead > 0 else 2 if left > 0 else 4
        seen, reward, died, timed_out, info = env.step(action)
        yield reward, tuple(info["events"])
        over = died or timed_out


def test_aiming_by_the_first_slot_kills_and_is_rewarded():
    with doom(4, scenario="defend_the_center", all_buttons=True, ammo_penalty=0.25) as env:
        assert len(env.actions) == 54
        assert env.actions[18 * 1 + 6 * 2 + 2 * 1 + 1] == (
            "MOVE_FORWARD", "MOVE_RIGHT", "TURN_LEFT", "ATTACK",
        )  # fmt: skip
        seen, rewards = env.reset(seed=1)[0], {}
        slots = seen[view.OF_PLAYER : view.SCALARS].reshape(5, 10)
        # Demons and marines alike, nearest first.
        assert slots[:, -1].all() and (np.diff(slots[:, 0]) >= 0).all()
        assert seen[view.SCALARS :].shape == (60 * 80,) and seen[view.SCALARS :].std() > 0.02
        for reward, events in aimed_steps(env, seen):
            rewards.setdefault(events, []).append(reward)
    assert len(rewards["enemy_kill", "ammo_waste"]) > 5
    assert set(rewards["enemy_kill", "ammo_waste"]) == {0.75}
    assert max(rewards["took_damage",]) < 0 and set(rewards[()]) == {0}


def test_shaping_and_the_scenarios_own_reward():
    def first_steps(**settings):
        with doom(**settings) as env:
            left = env.reset(seed=2)[0][view.OF_PLAYER + 1]
            toward = env.actions.index(("MOVE_LEFT" if left > 0 else "MOVE_RIGHT",))
            return env.step(toward)[1]

    assert first_steps(aim_reward=1) > 0
    assert first_steps(scenario_reward=0.5, tics_per_step=3) == -1.5


def test_a_users_scenario_turns_by_degrees_and_a_curriculum_moves_on(stock, tmp_path):
    shutil.copy(stock / "basic.wad", tmp_path / "my map.wad")
    (tmp_path / "mine.cfg").write_text(
        "doom_scenario_path = missing.wad\nepisode_timeout = 8\nepisode_start_time = 14\n"
        "window_visible = true\navailable_buttons = { TURN_LEFT_RIGHT_DELTA }\n"
    )
    mine = {"scenario": str(tmp_path / "mine.cfg"), "wad": str(tmp_path / "my map.wad")}
    course = {"curriculum": ["defend_the_center"], "stage_episodes": 2, "turn_step_degrees": 20}
    for needed, stages in ((None, [0, 1]), (1000, [0, 0])):
        with doom(**mine, **course, promotion_score=needed) as env:
            reached, events = [], []
            for _ in range(2):
                env.reset(seed=0)
                seen, _, _, over, _ = env.step(env.actions.index(("TURN_LEFT",)))
                assert np.degrees(np.arctan2(seen[5], seen[6])) == pytest.approx(20, abs=1)
                while not over:
                    *_, over, info = env.step(0)
                    events += info["events"]
                reached.append(env.stage)
            assert reached == stages and events == ["next_scenario"] * stages[-1]
            assert env.reset()[0][view.SCALARS - 1] == env.stage  # A fifth enemy.


def test_feedback_may_answer_the_move_to_the_next_scenario():
    answered = {"feedback.trigger": "event", "feedback.events.next_scenario.pulses": 3}
    game = checked_game(resolve("doom", answered | {"doom.curriculum": ["basic"]}))
    assert "next_scenario" in game.events


def test_walking_onto_armor_is_one_pickup(stock, tmp_path):
    # The stock corridor ends in a vest. Without its monsters, the player lives to reach it.
    (tmp_path / "empty.cfg").write_text(
        "episode_timeout = 700\ngame_args = -nomonsters\navailable_buttons = { MOVE_FORWARD }\n"
    )
    with doom(scenario=str(tmp_path / "empty.cfg"), wad=str(stock / "deadly_corridor.wad")) as env:
        env.reset(seed=0)
        events, over = [], False
        while not over:
            *_, ended, timed_out, info = env.step(env.actions.index(("MOVE_FORWARD",)))
            events, over = events + info["events"], ended or timed_out
    assert events == ["armor_pickup"]


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("scenario", None, "neither a .cfg file nor one of ViZDoom's: basic,"),
        ("wad", None, "doom.wad is .*, which does not exist"),
        ("scenario", "doom_scenario_path = gone.wad", "needs the WAD .*gone.wad"),
        ("scenario", "no_such_key = 1", "cannot read all of"),
        ("scenario", "available_buttons = { JUMP }", "no button to move"),
        ("iwad", "not a WAD", "cannot start"),
    ],
)
def test_a_bad_file_is_named_before_any_pulse(key, content, message, tmp_path, private_home):
    path = tmp_path / ("mine.cfg" if key == "scenario" else "mine.wad")
    if content:
        path.write_text(content)
    with pytest.raises(bioloop.InputError, match=message):
        bioloop.run("doom", settings={f"doom.{key}": str(path)}, frozen=True)
    assert not (private_home / "sessions").exists()
    assert not doom_processes(psutil.Process())


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "vizdoom", None)
    with pytest.raises(bioloop.InputError, match=r"pip install 'bioloop\[doom\]'"):
        bioloop.run("doom", frozen=True)


def test_the_preset_kills_through_the_culture_and_replays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summary, record = quick_run(1, {"pretrain.steps": 100}, {}, session="doom")
    assert summary.completed and summary.pretraining["method"] == "teacher"
    assert summary.mean_score > -50  # At random it is about -170.
    assert record.events_of("enemy_kill").num_rows == record.events_of("feedback").num_rows > 5
    assert bioloop.replay(summary.directory).matches
    assert not doom_processes(psutil.Process())
    assert os.listdir(tmp_path) == ["home"]


@pytest.mark.parametrize(
    ("victim", "number"), [(0, signal.SIGKILL), (1, signal.SIGKILL), (1, signal.SIGSTOP)]
)
def test_stimulation_stops_when_the_game_dies_or_hangs(victim, number):
    class Saboteur(Observer):
        processes = ()

        def playing(self, snapshot):
            if snapshot["ticks"] and not self.processes:
                self.processes = doom_processes(psutil.Process())
                self.processes[victim].send_signal(number)

    saboteur = Saboteur()
    settings = {"doom.patience_s": 2, "pretrain.method": "off", "ppo.encoder_use_cnn": False}
    summary, record = quick_run(30, settings, BRIEF, session="doom", observer=saboteur)
    assert record.stop_reason == "fault" and "the DOOM process failed" in summary.stop_detail
    assert record.ticks.num_rows >= summary.ticks - 1 and record.pulses.num_rows == summary.pulses
    assert column(record.pulses, "time_s").max() < summary.ticks / 10 + 0.02
    assert_gone(saboteur.processes)


def test_a_hung_engine_does_not_outlive_a_killed_session():
    script = (
        "from bioloop.games.doom.env import *; env = DoomEnv(DoomSettings(patience_s=60)); "
        "env.reset(); print(flush=True); input(); print(flush=True); env.step(0)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as session:
        session.stdout.readline()
        host, engine = doom_processes(psutil.Process(session.pid))
        folder = Path(host.cwd())
        engine.suspend()
        session.stdin.write(b"\n")
        session.stdout.readline()
        session.kill()
    assert_gone([host, engine])
    assert not folder.exists()


def test_engines_go_with_a_killed_host_although_the_session_does_nothing():
    require(sys.platform == "linux", "needs Linux")
    with doom(curriculum=["basic"]) as env:
        env.reset()
        host, *engines = doom_processes(psutil.Process())
        host.kill()
        assert len(engines) == 2
        assert_gone(engines)


def test_rewards_and_the_frame_follow_their_settings():
    weights = {"kill_reward": 7, "damage_penalty": 1000, "ammo_penalty": 0}
    with doom(4, scenario="defend_the_center", screen_resolution="160x120", **weights) as env:
        seen = env.reset(seed=1)[0]
        assert seen[view.SCALARS :].shape == (30 * 40,)
        rewards = {reward for reward, _ in aimed_steps(env, seen)}
    assert 7 in rewards and min(rewards) <= -1000


def test_a_named_class_fills_an_enemy_slot():
    def slots_filled(**settings):
        with doom(scenario="health_gathering", **settings) as env:
            return env.reset(seed=1)[0][view.OF_PLAYER : view.SCALARS].reshape(5, 10)[:, -1].sum()

    assert (slots_filled(), slots_filled(monsters=("Medikit",))) == (0, 5)
