import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sessions import quick_run
from support import bioloop_json

import bioloop
from bioloop.agent.match import PongMatch
from bioloop.agent.recipe import make_recipe
from bioloop.agent.trainer import Trainer
from bioloop.cli.main import main
from bioloop.errors import InputError
from bioloop.games.pong.agent import AGENT_FILE, SHIPPED, Agent
from bioloop.games.pong.settings import PongSettings
from bioloop.storage import culture_folder


@pytest.fixture
def play(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["bioloop", "agent", "play", *map(str, arguments)])
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
        with pytest.raises(SystemExit) as left:
            main()
        return left.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("ball_px", [2, 6])
@pytest.mark.parametrize("opponent", ["partial", "consistent"])
def test_a_random_player_lasts_and_scores_as_in_the_authors_engine(opponent, ball_px):
    result = PongMatch(
        opponent, "random", 500, 0, PongSettings(ball_px=ball_px), at_once=128
    ).play()
    assert result["wins"] == [500, 0]
    # Theirs are means of 60 games, 540 to 580 steps and 0.4 to 0.6 points, so ±15 and ±0.2.
    assert 530 < result["steps"] / 500 < 590
    assert 0.3 < result["mean_points"][1] < 0.7


@pytest.mark.parametrize("opponent", ["partial", "consistent"])
def test_the_shipped_agent_wins_from_either_side(opponent):
    assert PongMatch(opponent, "agent", 20, 0, at_once=20).play()["wins"][1] >= 18
    assert PongMatch("agent", opponent, 20, 0, at_once=20).play()["wins"][0] >= 18


def test_the_shipped_agent_is_small_and_came_from_the_default_recipe():
    agent = Agent.load()
    assert (SHIPPED / AGENT_FILE).stat().st_size < 3_500_000
    assert [layer.shape for layer in agent.weights] == [(7680, 200), (200, 2)]
    assert make_recipe(agent.origin["recipe"]) == make_recipe({})


def test_intervals_agree_with_scipy():
    match = PongMatch("partial", "consistent", 30, 0, PongSettings(points_to_win=5), at_once=7)
    result, points = match.play(), np.array(match.scores)[:, 0]
    assert len(points) == sum(result["wins"]) == 30 and 0 < result["wins"][0] < 30
    share = stats.binomtest(result["wins"][0], 30).proportion_ci()
    assert result["win_share_interval"][0] == pytest.approx(list(share))
    mean = stats.ttest_1samp(points, 0).confidence_interval()
    assert result["mean_points_interval"][0] == pytest.approx(list(mean))


def test_a_rally_without_end_is_given_up():
    settings = PongSettings(serve_angle_deg=0, speed_gain=0)
    result = PongMatch("person", "person", 2, 0, settings, step_ticks=1000).play()
    assert (result["stalled"], result["wins"], result["mean_points"]) == (2, [0, 0], [None, None])


def test_a_stepped_match_shows_what_the_agent_sees_and_thinks():
    match = PongMatch("person", "agent", seed=0, step_ticks=2)
    match.table.steer(0, 192)
    for _ in range(15):
        match.step()
    assert match.scene()["left"][1] == 126
    seat = match.table.seats[1]
    thought, (first, last), biases = seat.thought(), seat.agent.weights, seat.agent.biases
    hidden = np.maximum(thought["input"].ravel() @ first + biases[0], 0)
    odds = np.exp(hidden @ last + biases[1])
    assert thought["hidden"][0] == pytest.approx(hidden, abs=1e-4) and hidden.any()
    assert thought["probabilities"] == pytest.approx(odds / odds.sum(), abs=1e-4)
    with pytest.raises(InputError, match=r"pong\.width_px = 160"):
        PongMatch("agent", "random", settings=PongSettings(width_px=100))


def test_train_then_play_with_a_gif(tmp_path, play):
    folder, gif = tmp_path / "my agent", tmp_path / "game.gif"
    options = "--minutes", 0.001, "--seed", 1, "--set", "hidden=[8,4]", "--out", folder
    assert bioloop_json("agent", "train", *options)["steps"] > 0
    assert Image.open(folder / "curve.png").size == (900, 320)
    match = "Agent", folder, "--games", 3, "--seed", 2, "--set", "pong.points_to_win=2", "--json"
    code, out, err = play(*match, "--gif", gif)
    assert code == 0 and json.loads(out)["wins"] == [3, 0]
    assert "was trained with pong.points_to_win=21" in err
    assert Image.open(gif).n_frames > 20
    assert json.loads(play(*match)[1]) == json.loads(out) | {"gif": None}
    assert "must be a new file" in play(*match, "--gif", gif)[2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("partial nobody", "RIGHT is 'nobody'; allowed: partial"),
        ("partial wall", "only be the left player"),
        ("partial random --games 0", "games is 0"),
        ("partial random --set pong.ball_px=300", "pong.ball_px is 300"),
        ("partial random --set ball_px=2", "did you mean pong.ball_px"),
        ("person agent --no-dashboard", "live page"),
        (
            "agent sim:mature:1",
            "bioloop run pong --array SPEC --culture ID --set pong.opponent=agent",
        ),
        ("dish-1 consistent", "--set pong.opponent=consistent"),
    ],
)
def test_bad_matches_are_refused_by_name(play, arguments, cause):
    culture_folder("dish-1").mkdir(parents=True)
    code, out, err = play(*arguments.split())
    assert (code, out) == (2, "") and cause in err


def test_playing_needs_no_torch():
    script = (
        "import sys; from bioloop.agent.match import PongMatch;"
        "PongMatch('agent', 'random').step(); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_session_against_an_agent_replays_when_its_folder_is_gone(tmp_path):
    folder = shutil.copytree(SHIPPED, tmp_path / "rival")
    summary, record = quick_run(1, {"pong.opponent": str(folder)})
    shutil.rmtree(folder)
    assert bioloop.replay(summary.directory).matches
    untrained = Trainer(make_recipe({"hidden": 8}), 0).agent()
    (record.directory / AGENT_FILE).write_bytes(untrained.to_bytes())
    assert not bioloop.replay(summary.directory).matches
