import copy

import numpy as np
import pytest
import torch

import bioloop
from bioloop.learning.adam import Adam
from bioloop.learning.checkpoint import Checkpoint
from bioloop.learning.joint import Step, make_optimizer, update
from bioloop.policy.networks import Networks, Shape, seeded
from bioloop.policy.player import Player, Ranges

RANGES = Ranges(np.array([4.0, 4, 1, 1]), np.array([36.0, 36, 1.5, 1.5]))


def build(seed=0, **options):
    config = bioloop.PPOConfig(**{"encoder_use_cnn": False} | options)
    frame = (18, 22) if config.encoder_use_cnn else (0, 0)
    return Networks(config, Shape(3, *frame, sites=2, readouts=2, actions=2), seed)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"encoder_use_cnn": True},
        {"encoder_use_cnn": True, "encoder_cnn_channels": 5},
        {"encoder_use_cnn": True, "encoder_cnn_channels": 64},
        {"encoder_trainable": False, "decoder_enforce_nonnegative": True},
        {"decoder_use_mlp": True, "decoder_zero_bias": False},
    ],
    ids=str,
)
def test_the_loop_computes_what_torch_does_after_a_swap_of_weights(options):
    player, newer = Player(build(**options), RANGES, 100_000, 0, False), build(1, **options)
    player.runtime.load(newer)
    runtime = player.runtime
    for graph, module in ((runtime.encoder, newer.encoder), (runtime.decoder, newer.decoder)):
        graph.input[:] = 5 * np.random.default_rng(0).random(len(graph.input))
        graph.run()
        expected = module(torch.from_numpy(graph.input)[None])[0].detach()
        np.testing.assert_allclose(graph.output, expected, rtol=1e-4, atol=1e-5)


def test_stimulation_follows_the_encoders_betas():
    networks, seen = build(), np.array([3, -2, 1], np.float32)
    player = Player(networks, RANGES, 100_000, 0, False)
    drawn = np.array([np.concatenate(player.encode(seen)) for _ in range(4000)])
    betas = torch.distributions.Beta(*networks.encoder(torch.from_numpy(seen)).detach().chunk(2))
    levels = (drawn - RANGES.low) / RANGES.span
    np.testing.assert_allclose(levels.mean(0), betas.mean, atol=0.015)
    np.testing.assert_allclose(levels.std(0), betas.stddev, atol=0.015)
    likeliest = np.concatenate(Player(networks, RANGES, 100_000, 0, True).encode(seen))
    np.testing.assert_allclose((likeliest - RANGES.low) / RANGES.span, betas.mode, atol=1e-4)


def test_steady_counts_favour_no_action():
    player = Player(build(), RANGES, 100_000, 0, False)
    assert np.mean([player.decode(np.array([40, 3])) for _ in range(2000)]) == pytest.approx(
        0.5, abs=0.04
    )


def test_nan_never_becomes_a_stimulus():
    player = Player(build(), RANGES, 100_000, 0, False)
    with pytest.raises(bioloop.Fault, match="NaN"):
        player.encode(np.array([0, np.nan, 0], np.float32))


def test_ppo_teaches_encoder_and_decoder_to_talk_through_noisy_counts():
    networks = build(learning_rate=3e-3, gamma=0, batch_size=128, hidden_size=32)
    player, optimizer = Player(networks, RANGES, 100_000, 0, False), make_optimizer(networks)
    rng, scores = np.random.default_rng(0), []
    for _ in range(30):
        steps = []
        for wanted in rng.integers(0, 2, 257):
            stimulus = player.encode(np.array([2 * wanted - 1, 0, 0], np.float32))
            action = player.decode(rng.poisson(stimulus.frequencies_hz / 5))
            steps.append(Step(player.experience(), action, float(action == wanted), False))
        with seeded(0):
            update(networks, optimizer, steps)
        player.runtime.load(networks)
        scores.append(np.mean([step.reward for step in steps]))
    assert scores[0] < 0.6 < 0.85 < scores[-1]


def test_a_checkpoint_that_is_cut_or_does_not_fit_is_refused(tmp_path):
    Checkpoint(build()).save(tmp_path)
    with pytest.raises(bioloop.InputError, match="128 there and 64 here"):
        Checkpoint.load(tmp_path, build(hidden_size=64))
    path = tmp_path / "checkpoint.safetensors"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(bioloop.InputError, match="cannot read the weights"):
        Checkpoint.load(tmp_path, build())


def test_our_adam_takes_torchs_steps_and_goes_on_from_its_moments():
    theirs = [torch.randn(3, 2, requires_grad=True) for _ in range(3)]
    groups = [{"params": theirs[:2], "lr": 0.1}, {"params": theirs[2:], "lr": 0.01}]
    reference = torch.optim.Adam(groups, eps=1e-5, fused=True)

    def step(optimizer, weights):
        optimizer.zero_grad()
        (weights[0] * weights[2]).square().sum().backward()  # The second has no gradient.
        optimizer.step()

    step(reference, theirs)
    ours = copy.deepcopy(theirs)
    optimizer = Adam((ours[:2], 0.2), (ours[2:], 0.02), eps=1e-5)
    optimizer.restore(reference.state_dict()["state"])
    optimizer.rate_share = 0.5
    for _ in range(3):
        step(reference, theirs)
        step(optimizer, ours)
    assert all(map(torch.equal, ours, theirs))
    assert optimizer.moments.keys() == {0, 2}
