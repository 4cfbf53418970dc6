"""The settings of the encoder, the decoder and their learner."""

from typing import Literal

from pydantic import Field

from bioloop.settings import Settings


class PPOConfig(Settings):
    """The `[ppo]` table. Names and defaults follow doom-neuron's documentation."""

    hidden_size: int = Field(128, ge=1, le=1024)
    """Width of the encoder's and critic's hidden layers, and of the MLP decoder's second."""
    encoder_trainable: bool = True
    """Learn Beta-distributed stimulation. If false, a fixed network with sigmoid outputs."""
    encoder_entropy_coef: float = Field(-0.10, ge=-10, le=10)
    """Bonus for the Betas' mean entropy. Below zero, it makes stimulation more repeatable."""
    encoder_use_cnn: bool = True
    """Also give the encoder the game's frame, through three convolutions."""
    encoder_cnn_channels: int = Field(16, ge=1, le=128)
    """Maps in the first convolution; the next two have twice and four times as many."""
    encoder_cnn_downsample: int = Field(4, ge=1, le=32)
    """The frame's sides are divided by this."""
    encoder_cnn_head: Literal["mean", "keypoints"] = "mean"
    """Each last map's mean, which loses position, or the place where it is most active."""
    encoder_cnn_afterimage: float = Field(0, ge=0, le=1)
    """Subtract this much of the frame before, so that the encoder can see motion."""
    encoder_use_scalars: bool = True
    """Give the encoder the game's numbers. If false, it has the frame alone."""
    encoder_same_frame_encoding: bool = False
    """Stimulate and count several times for each frame, and decode all the counts together."""
    encoder_same_frame_repeats: int = Field(3, ge=1, le=8)
    """How many times. Each takes a tick, and the game waits."""
    encoder_same_frame_methods: tuple[Literal["raw", "edge", "contrast"], ...] = (
        "raw", "edge", "contrast",
    )  # fmt: skip
    """The view of the frame in each round; raw where none is named."""
    decoder_use_mlp: bool = False
    """Two hidden layers before the readout. Such a decoder can do more of the playing."""
    decoder_mlp_hidden: int = Field(32, ge=1, le=1024)
    """Width of the MLP decoder's first hidden layer."""
    decoder_enforce_nonnegative: bool = False
    """Pass the readout's weights through softplus."""
    decoder_freeze_weights: bool = False
    """Never train the decoder."""
    decoder_zero_bias: bool = True
    """No bias in any decoder layer, so that only spikes can favour an action."""
    decoder_weight_l2_coef: float = Field(0, ge=0, le=10)
    """Penalty on the decoder's squared weights."""
    decoder_bias_l2_coef: float = Field(0, ge=0, le=10)
    """Penalty on the decoder's squared biases."""
    decoder_ablation_mode: Literal["none", "zero", "random", "shuffled"] = "none"
    """Decode zeros, uniform noise, or the counts of a random earlier tick, as a control."""
    decoder_window_ms: float = Field(0, ge=0, le=1000)
    """Decode the counts of this much time, if it is longer than a tick."""
    center_spike_features: bool = True
    """Subtract each electrode's running mean count."""
    spike_centering_beta: float = Field(0.99, gt=0, lt=1)
    """The share of the running mean kept after each decoding window."""
    learning_rate: float = Field(3e-4, gt=0, le=1)
    """Adam's step for the decoder and critic."""
    encoder_learning_rate_scale: float = Field(4, gt=0, le=100)
    """The encoder's step, as a multiple of that."""
    gamma: float = Field(0.99, ge=0, le=1)
    """Discount per tick."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """Decay of generalised advantage estimation."""
    clip_epsilon: float = Field(0.2, gt=0, le=1)
    """How far the joint probability ratio may leave 1."""
    value_loss_coef: float = Field(0.3, gt=0, le=10)
    """Weight of the critic's loss."""
    entropy_coef: float = Field(0.02, ge=0, le=10)
    """Bonus for the action's entropy."""
    max_grad_norm: float = Field(3, gt=0, le=1000)
    """Gradients are clipped to this norm."""
    steps_per_update: int = Field(2048, ge=8, le=65_536)
    """Decoded ticks gathered for each update."""
    batch_size: int = Field(256, ge=2, le=65_536)
    """Ticks in a minibatch."""
    num_epochs: int = Field(4, ge=1, le=100)
    """Passes over the gathered ticks."""
    normalize_returns: bool = False
    """Measure the critic's error in standard deviations of the returns."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the learner runs. `auto` takes a GPU if there is one."""

    @property
    def rounds(self) -> int:
        return self.encoder_same_frame_repeats if self.encoder_same_frame_encoding else 1
