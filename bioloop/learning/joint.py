"""PPO over the joint policy: the stimulation chosen and the action taken share one ratio.

No gradient passes through spikes. The culture is part of the environment between the two choices.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Beta

from bioloop.learning.adam import Adam
from bioloop.learning.ppo import Judgement, action_terms, advantages_of, improve
from bioloop.policy.networks import Networks

_EDGE = 1e-6


class Step(NamedTuple):
    experience: bytes
    """From `Player.experience`."""
    action: int
    reward: float
    """Its own, plus those of the undecoded ticks that followed it."""
    episode_ended: bool


def make_optimizer(networks: Networks, rate_scale: float = 1) -> Adam:
    """`rate_scale` slows the acting networks; the critic always has everything to learn."""
    config, rate = networks.config, networks.config.learning_rate
    return Adam(
        (networks.encoder.parameters(), rate_scale * config.encoder_learning_rate_scale * rate),
        (networks.decoder.parameters(), rate_scale * rate),
        (networks.critic.parameters(), rate),
        eps=1e-5,
    )


def update(
    networks: Networks,
    optimizer: Adam,
    steps: Sequence[Step],
    piece: int | None = None,
) -> dict[str, float]:
    """Learn from all of `steps` but the last, which only shows where they led."""
    config, shape = networks.config, networks.shape
    experiences, action_list, rewards, ended = zip(*steps, strict=True)
    rows = torch.frombuffer(bytearray().join(experiences), dtype=torch.float32).view(len(steps), -1)
    rows = rows.to(networks.decoder.readout.weight.device)
    sites, readouts = config.rounds * shape.sites, config.rounds * shape.readouts
    encoded = (4 if config.encoder_trainable else 2) * sites
    widths = [shape.observed, encoded, 2 * sites, readouts, shape.actions]
    observations, acted_betas, levels, features, acted_logits = rows.split(widths, 1)
    levels, actions = levels.clamp(_EDGE, 1 - _EDGE), torch.tensor(action_list, device=rows.device)

    def judge(chosen: Tensor) -> Judgement:
        seen = observations[chosen]
        log_probs, entropy = action_terms(networks.decoder(features[chosen]), actions[chosen])
        extra_loss = networks.decoder.penalty()
        if config.encoder_trainable:
            betas = betas_of(networks.encoder(seen))
            log_probs = log_probs + betas.log_prob(levels[chosen]).sum(1)
            if config.encoder_entropy_coef:
                extra_loss = extra_loss - config.encoder_entropy_coef * betas.entropy().mean()
        return Judgement(log_probs, networks.critic(seen)[:, 0], entropy, extra_loss)

    with torch.no_grad():
        behaviour = action_terms(acted_logits, actions)[0]
        if config.encoder_trainable:
            behaviour += betas_of(acted_betas).log_prob(levels).sum(1)
        values = networks.critic(observations)[:, 0]
    advantages = advantages_of(
        np.array(rewards[:-1], np.float32), values.cpu().numpy(), np.array(ended[:-1]), config
    )
    gains = torch.from_numpy(advantages).to(rows.device)
    return improve(judge, optimizer, behaviour, gains, values[:-1], config, piece)


def betas_of(encoder_output: Tensor) -> Beta:
    alphas, betas = encoder_output.chunk(2, -1)
    return Beta(alphas, betas, validate_args=False)
