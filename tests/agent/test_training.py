import csv
import signal

import numpy as np
import pytest
import torch

from bioloop.agent import checkpoint
from bioloop.agent import train as training
from bioloop.agent.gradients import adam, backward, logit_errors, returns
from bioloop.agent.match import PongMatch
from bioloop.agent.recipe import make_recipe
from bioloop.agent.train import train
from bioloop.agent.trainer import Trainer
from bioloop.errors import InputError
from bioloop.games.pong.agent import AGENT_FILE, Agent, pack, unpack
from bioloop.games.pong.env import PongBatch
from bioloop.storage import Claim

SMALL = {"hidden": 8, "games": 8, "pong.points_to_win": 2}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    train(folder, steps=1024, seed=1, settings=SMALL)
    return folder


@pytest.mark.parametrize("hidden", [[12], [12, 9, 7, 5]])
def test_the_sparse_network_agrees_with_autograd(hidden):
    agent = Trainer(make_recipe({"hidden": hidden, "pong.actions": 3}), 0).agent()
    games, rng = PongBatch(16, pixels="whole"), np.random.default_rng(0)
    games.reset(seed=0)
    actions, advantage = rng.integers(0, 3, 16), rng.normal(size=16).astype(np.float32)
    cells = games.step(actions % 2)[0]
    for biases in agent.biases:
        biases += rng.normal(0, 0.05, biases.shape)
    *activations, probabilities = agent.forward(cells)
    errors = logit_errors(probabilities, actions, advantage, 0.3)
    ours = backward(cells, activations, agent.weights, errors, np.zeros_like(agent.weights[0]))

    weights, biases = (
        [torch.tensor(array, requires_grad=True) for array in arrays]
        for arrays in (agent.weights, agent.biases)
    )
    view = games.table.view("whole")
    sums = torch.tensor(np.array([view.image(row).ravel() for row in cells])).float()
    for layer, bias in zip(weights, biases, strict=True):
        sums = (sums if layer is weights[0] else sums.relu()) @ layer + bias
    policy = torch.distributions.Categorical(logits=sums)
    gain = policy.log_prob(torch.tensor(actions)) * torch.tensor(advantage) + 0.3 * policy.entropy()
    (-gain.sum()).backward()
    np.testing.assert_allclose(probabilities, policy.probs.detach(), atol=1e-6)
    for gradient, theirs in zip(ours, weights + biases, strict=True):
        assert theirs.grad.abs().max() > 1e-3
        np.testing.assert_allclose(gradient, theirs.grad, atol=1e-5)


def test_adam_agrees_with_torch():
    rng, ours, theirs = np.random.default_rng(0), np.zeros(5, np.float32), torch.zeros(5)
    moments, optimizer = np.zeros((2, 5), np.float32), torch.optim.Adam([theirs], 0.1)
    for update in range(1, 20):
        gradient = rng.normal(size=5).astype(np.float32)
        theirs.grad = torch.tensor(gradient)
        optimizer.step()
        adam(ours, gradient, moments, 0.1, update)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_returns_start_again_at_each_point():
    rewards = np.float32([[0], [0], [1], [0], [-1], [0]])
    found = returns(rewards, rewards != 0, np.float32([4]), 0.5)
    assert found.ravel().tolist() == [0.25, 0.5, 1, -0.5, -1, 2]


def test_the_default_recipe_learns_from_pixels():
    trainer = Trainer(make_recipe({}), 3)

    def hit_rate():
        return PongMatch("partial", trainer.agent(), 16, 0, at_once=16).play()["hit_rate"][1]

    assert hit_rate() < 0.3
    while trainer.steps < 700_000:
        trainer.learn()
    assert hit_rate() > 0.4


def test_the_papers_recipe_updates_once_for_ten_whole_games():
    trainer = Trainer(make_recipe({"recipe": "paper", "hidden": 8}), 0)
    trainer.learn()
    assert trainer.curve.lately()["partial"]["games"] == 10
    assert 4500 < trainer.steps < 7000


@pytest.mark.parametrize(
    "more", [{"opponents": ["agent", "practice"]}, {"recipe": "paper", "games": 2}]
)
def test_an_interrupted_run_resumes_as_if_unbroken(tmp_path, more):
    options = {"seed": 5, "settings": SMALL | more}
    whole = train(tmp_path / "whole", steps=1500, **options)
    stop = {"progress": lambda _: signal.raise_signal(signal.SIGINT)}
    part = train(tmp_path / "parts", steps=1500, **options, **stop)
    assert (part["stop_reason"], part["updates"]) == ("interrupted", 1)
    train(resume=tmp_path / "parts", steps=whole["steps"] - part["steps"])
    for kind, name in (("agent", AGENT_FILE), ("checkpoint", checkpoint.CHECKPOINT)):
        np.testing.assert_equal(
            *(unpack(kind, tmp_path / run / name) for run in ("whole", "parts"))
        )
    rows = csv.DictReader((tmp_path / "whole/curve.csv").read_text().splitlines())
    assert sum(int(row["steps_played"]) for row in rows) == whole["steps"]


def test_a_crash_leaves_the_last_checkpoint(tmp_path, monkeypatch):
    def crash(now):
        if now["updates"] == 2:
            raise MemoryError

    monkeypatch.setattr(training, "CHECKPOINT_S", 0)
    monkeypatch.setattr(training, "PROGRESS_S", 0)
    with pytest.raises(MemoryError):
        train(tmp_path, settings=SMALL, progress=crash)
    assert Agent.load(tmp_path).origin["steps"] == 1024
    assert train(resume=tmp_path, minutes=1e-6)["updates"] == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"minutes": 0}, "minutes is 0"),
        ({"minutes": float("nan")}, "minutes is nan"),
        ({"settings": {"hidden": [9] * 5}}, "hidden is"),
        ({"settings": {"pong.ball_speed": 0}}, "pong.ball_speed"),
        ({"settings": {"pong.opponent": "wall"}}, "set opponents"),
        ({"settings": {"opponents": "person"}}, "no person"),
        ({"settings": {"opponents": "nobody"}}, "'nobody'"),
        ({"settings": {"baseline": False}}, "rollout_steps=0"),
        ({"resume": "nowhere"}, "cannot resume nowhere"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        train(tmp_path / "new", **options)
    assert not (tmp_path / "new").exists()


def test_a_trained_agent_is_never_overwritten(trained):
    before = (trained / AGENT_FILE).read_bytes()
    for options, cause in (
        ({"out": trained}, "--resume"),
        ({"resume": trained, "seed": 2}, "begun with 1"),
        ({"resume": trained, "settings": {"hidden": 9}}, "other settings"),
    ):
        with pytest.raises(InputError, match=cause):
            train(steps=1, **options)
    claim = Claim(trained / ".lock", "it")
    with pytest.raises(InputError, match="in use"):
        train(resume=trained, steps=1)
    claim.release()
    assert (trained / AGENT_FILE).read_bytes() == before


def test_damaged_or_newer_files_are_refused(trained, tmp_path):
    about, arrays = unpack("agent", trained / AGENT_FILE)
    for content, cause in (
        ((trained / AGENT_FILE).read_bytes()[:-10], "damaged"),
        ((trained / checkpoint.CHECKPOINT).read_bytes(), "not a Pong agent"),
        (pack("agent", about | {"format_version": 2}, arrays), "upgrade"),
        (pack("agent", about, arrays | {"weights.0": arrays["weights.0"][:99]}), "do not fit"),
        (pack("agent", about, arrays | {"biases.0": arrays["biases.0"] * np.nan}), "finite"),
    ):
        (tmp_path / AGENT_FILE).write_bytes(content)
        with pytest.raises(InputError, match=cause):
            Agent.load(tmp_path)
    content = bytearray((trained / checkpoint.CHECKPOINT).read_bytes())
    content[-5] ^= 1
    (tmp_path / checkpoint.CHECKPOINT).write_bytes(content)
    with pytest.raises(InputError, match="numbers have changed"):
        train(resume=tmp_path, steps=1)


def test_a_run_killed_before_its_first_checkpoint_can_start_again(tmp_path):
    for name in (".lock", ".checkpoint.safetensors.77.partial", ".notes"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="not an empty folder"):
        train(tmp_path, steps=64, seed=1, settings=SMALL)
    (tmp_path / ".notes").unlink()
    assert train(tmp_path, steps=64, seed=1, settings=SMALL)["steps"] >= 64
