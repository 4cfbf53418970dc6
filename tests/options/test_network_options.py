import copy

import numpy as np
import pytest
import torch
from sessions import quick_run

from bioloop import PPOConfig
from bioloop.learning.checkpoint import Checkpoint
from bioloop.learning.joint import Step, betas_of, make_optimizer, update
from bioloop.learning.trainer import Trainer
from bioloop.policy.features import SpikeFeatures
from bioloop.policy.networks import Networks, Shape, seeded
from bioloop.policy.player import Player, Ranges
from bioloop.policy.vision import viewed
from bioloop.session.request import resolve

RANGES = Ranges(np.array([4.0, 4, 1, 1]), np.array([36.0, 36, 1.5, 1.5]))
SMALL = {"hidden_size": 16, "encoder_use_cnn": False, "batch_size": 32, "learning_rate": 3e-3}
CNN = {"encoder_use_cnn": True, "encoder_cnn_channels": 4}
ROUNDS = {"encoder_same_frame_encoding": True}
BIASED = {"decoder_zero_bias": False}


def build(seed=0, **options):
    config = PPOConfig(**SMALL | options)
    frame = (16, 20) if config.encoder_use_cnn else (0, 0)
    return Networks(config, Shape(3, *frame, sites=2, readouts=3, actions=4), seed)


def observations(networks, count=65):
    return np.random.default_rng(0).random((count, networks.shape.observed), np.float32)


def played(networks, reward_scale=1.0):
    player, rng, steps = Player(networks, RANGES, 100_000, 0, False), np.random.default_rng(1), []
    for seen in observations(networks):
        for _ in range(networks.config.rounds):
            player.encode(seen)
            action = player.decode(rng.poisson(3, 3))
        steps.append(Step(player.experience(), action, reward_scale * rng.normal(), False))
    return steps


@pytest.fixture(scope="module")
def steps():
    return played(build())


def trained(steps=None, **options):
    networks = build(**options)
    with seeded(0):
        update(networks, make_optimizer(networks), steps or played(networks))
    return networks


def flat(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


@pytest.mark.parametrize(
    "options",
    [
        CNN | {"encoder_cnn_head": "keypoints", "encoder_use_scalars": False},
        CNN | {"encoder_cnn_head": "keypoints", "encoder_cnn_channels": 32},
        CNN | ROUNDS,
        CNN | ROUNDS | {"encoder_trainable": False, "encoder_cnn_channels": 32},
        ROUNDS | {"decoder_use_mlp": True, "decoder_enforce_nonnegative": True},
    ],
    ids=str,
)
def test_the_loop_computes_what_torch_does(options):
    player, newer = Player(build(**options), RANGES, 100_000, 0, False), build(1, **options)
    runtime = player.runtime
    runtime.load(newer)
    for graph, module in ((runtime.encoder, newer.encoder), (runtime.decoder, newer.decoder)):
        graph.input[:] = np.random.default_rng(0).random(len(graph.input))
        graph.run()
        expected = module(torch.from_numpy(graph.input)[None])[0].detach()
        np.testing.assert_allclose(graph.output, expected, rtol=1e-4, atol=1e-5)


def test_the_defaults_are_the_documented_ones():
    documented = {
        "encoder_trainable": True, "encoder_entropy_coef": -0.10, "encoder_use_cnn": True,
        "encoder_cnn_channels": 16, "encoder_cnn_downsample": 4, "decoder_use_mlp": False,
        "decoder_mlp_hidden": 32, "decoder_enforce_nonnegative": False, "hidden_size": 128,
        "decoder_freeze_weights": False, "decoder_zero_bias": True, "decoder_weight_l2_coef": 0,
        "decoder_bias_l2_coef": 0, "decoder_ablation_mode": "none",
    }  # fmt: skip
    assert PPOConfig().model_dump(include=set(documented)) == documented


@pytest.mark.parametrize(
    "example",
    [
        {"encoder_use_cnn": False, "decoder_enforce_nonnegative": True},
        {"encoder_cnn_channels": 64, "hidden_size": 256},
        {"encoder_cnn_channels": 32, "decoder_use_mlp": True, "decoder_mlp_hidden": 256} | BIASED,
        {"decoder_freeze_weights": True},
    ],
    ids=str,
)
def test_doom_neurons_example_configurations_play_as_written(example):
    config = PPOConfig(**example)
    for preset in ("doom", "pong"):
        assert resolve(preset, {"ppo": config.model_dump()}).settings.ppo == config
    assert quick_run(0.05, ppo=config)[0].completed


def test_sizes_follow_the_settings():
    networks = build(**CNN, hidden_size=24, decoder_use_mlp=True, decoder_mlp_hidden=7)
    maps = [layer.out_channels for layer in networks.encoder.cnn if hasattr(layer, "out_channels")]
    assert maps == [4, 8, 16]
    assert networks.encoder.trunk[0].weight.shape == (24, 3 + 16)
    assert [w.shape[0] for w in networks.decoder.parameters()] == [7, 24, 4]
    assert networks.critic[0].out_features == 24


def test_a_fixed_encoder_repeats_itself_and_never_learns():
    fixed = {"encoder_trainable": False}
    player, seen = Player(build(**fixed), RANGES, 100_000, 0, False), np.ones(3, np.float32)
    np.testing.assert_array_equal(player.encode(seen), player.encode(seen))
    before, after = build(**fixed), trained(**fixed)
    assert flat(before.encoder).equal(flat(after.encoder))
    assert not flat(before.decoder).equal(flat(after.decoder))


def test_a_frozen_decoder_never_learns(steps):
    before, after = build(), trained(steps, decoder_freeze_weights=True)
    assert flat(before.decoder).equal(flat(after.decoder))
    assert not flat(before.encoder).equal(flat(after.encoder))


def test_the_encoders_entropy_follows_the_sign_of_its_coefficient(steps):
    def entropy(coefficient):
        networks = trained(steps, encoder_entropy_coef=coefficient)
        return betas_of(networks.encoder(torch.from_numpy(observations(networks)))).entropy().mean()

    assert entropy(-5) < entropy(0) < entropy(5)


def test_nonnegative_weights_let_no_spike_lower_a_logit():
    assert (trained(decoder_enforce_nonnegative=True).decoder(torch.eye(3)) >= 0).all()
    assert (build().decoder(torch.eye(3)) < 0).any()


def test_only_a_decoder_with_bias_has_a_preference_without_spikes():
    silence = torch.zeros(1, 3)
    assert not trained(decoder_use_mlp=True).decoder(silence).any()
    assert trained(**BIASED).decoder(silence).all()


@pytest.mark.parametrize("part", ["weight", "bias"])
def test_each_l2_term_shrinks_its_own_part(part):
    def size(**options):
        return getattr(trained(**BIASED, **options).decoder.readout, part).norm()

    other = {"weight": "bias", "bias": "weight"}[part]
    assert size(**{f"decoder_{part}_l2_coef": 1}) < min(
        size(), size(**{f"decoder_{other}_l2_coef": 1})
    )


@pytest.mark.parametrize(
    "option",
    [
        {"learning_rate": 1e-4}, {"encoder_learning_rate_scale": 1}, {"gamma": 0.5},
        {"gae_lambda": 0.5}, {"clip_epsilon": 0.01}, {"value_loss_coef": 5}, {"entropy_coef": 1},
        {"max_grad_norm": 0.01}, {"batch_size": 16}, {"num_epochs": 1}, {"normalize_returns": True},
    ],
    ids=str,
)  # fmt: skip
def test_each_ppo_setting_changes_the_update(option, steps):
    assert flat(trained(steps)).equal(flat(trained(steps)))
    assert not torch.allclose(flat(trained(steps)), flat(trained(steps, **option)), atol=1e-5)


def test_ablation_and_centring():
    def features(**options):
        made = SpikeFeatures(PPOConfig(**options), 2, 100_000, np.random.default_rng(0))
        return np.array([made.of(np.array([5 + 4 * (tick > 0), 7])) for tick in range(50)])

    raw = {"center_spike_features": False}
    assert features(**raw)[-1].tolist() == [9, 7]
    assert not features(**raw, decoder_ablation_mode="zero").any()
    noise = features(**raw, decoder_ablation_mode="random")
    assert 0 <= noise.min() < 0.1 < 0.9 < noise.max() < 1
    assert features()[-1] == pytest.approx([4 * 0.99**49, 0])
    assert features(spike_centering_beta=0.5)[3] == pytest.approx([4 * 0.5**3, 0])


def test_keypoints_keep_the_position_that_the_mean_loses():
    def moved_by(head):
        networks, frames = build(**CNN, encoder_cnn_head=head), torch.zeros(2, 1, 48, 48)
        networks = Networks(
            networks.config, networks.shape._replace(frame_rows=48, frame_columns=48)
        )
        frames[0, 0, 16, 16] = frames[1, 0, 28, 28] = 20
        first, second = networks.encoder.cnn(frames).detach()
        return (first - second).abs().max()

    assert moved_by("mean") < 1e-5 < 0.01 < moved_by("keypoints")


def test_an_encoder_of_frames_alone_ignores_the_scalars():
    for uses in (True, False):
        networks = build(**CNN, encoder_use_scalars=uses)
        seen = torch.from_numpy(observations(networks, 1))
        other = torch.cat([-seen[:, :3], seen[:, 3:]], 1)
        assert networks.encoder(seen).equal(networks.encoder(other)) != uses


def test_a_frame_takes_several_rounds_and_one_action():
    networks = build(**CNN, **ROUNDS)
    player, seen = Player(networks, RANGES, 100_000, 0, True), observations(networks, 1)[0]
    rounds = [(np.concatenate(player.encode(seen)), player.decode(np.ones(3))) for _ in range(4)]
    assert [action is None for _, action in rounds] == [True, True, False, True]
    modes = betas_of(networks.encoder(torch.from_numpy(seen)[None])).mode.detach().view(3, 4)
    expected = RANGES.low + modes.numpy() * RANGES.span
    np.testing.assert_allclose([sent for sent, _ in rounds], expected[[0, 1, 2, 0]], atol=1e-3)
    raw = build(**CNN, **ROUNDS, encoder_same_frame_methods=()).encoder(torch.tensor(seen[None]))
    same = (raw == networks.encoder(torch.tensor(seen[None]))).view(2, 3, 4).all(2).all(0)
    assert same.tolist() == [True, False, False]
    assert not flat(trained(**CNN, **ROUNDS).encoder.cnn).equal(flat(networks.encoder.cnn))


def test_views_of_a_step_in_brightness():
    frame = torch.tensor([0.2, 0.2, 0.2, 0.3, 0.3, 0.3]).repeat(1, 1, 3, 1)
    assert viewed(frame, "edge")[0, 0, 1, 1:5].tolist() == pytest.approx([0, 0.4, 0.4, 0], abs=1e-6)
    assert viewed(frame, "contrast")[0, 0, 1, 0] == pytest.approx((np.tanh(-0.15) + 1) / 2)


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_the_fast_update_is_the_plain_one_even_after_a_restart(device, tmp_path, monkeypatch):
    monkeypatch.setattr("bioloop.learning.trainer._PIECE_VALUES", 12 * 4 * 16 * 20)
    plain = build(**CNN, device=device)
    steps, optimizer = played(plain), make_optimizer(plain)
    checkpoint, start = Checkpoint(copy.deepcopy(plain)), flat(plain)
    for _ in range(2):
        with seeded(0):
            update(plain, optimizer, steps)
        with seeded(0):
            Trainer(checkpoint, 1).update(steps)
        checkpoint.save(tmp_path)
        checkpoint = Checkpoint.load(tmp_path, build(1, **CNN, device=device))
    error, change = flat(checkpoint.networks) - flat(plain), flat(plain) - start
    assert checkpoint.version == 2
    assert error.norm() < 0.02 * change.norm()
