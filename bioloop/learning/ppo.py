"""Proximal policy optimisation: the parts that the live learner and the teacher share."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from bioloop.learning.adam import Adam
from bioloop.policy.config import PPOConfig


class Judgement(NamedTuple):
    """What the current networks make of some stored steps."""

    log_probs: Tensor
    values: Tensor
    entropy: Tensor
    """Of the action."""
    extra_loss: Tensor | float = 0.0


def advantages_of(
    rewards: NDArray[np.float32],
    values: NDArray[np.float32],
    ended: NDArray[np.bool_],
    config: PPOConfig,
) -> NDArray[np.float32]:
    """Generalised advantage estimation along the first axis. `values` has one more step."""
    going_on = config.gamma * ~ended
    advantages: NDArray[np.float32] = (rewards + going_on * values[1:] - values[:-1]).astype("f4")
    carried = config.gae_lambda * going_on
    for step in range(len(rewards) - 2, -1, -1):
        advantages[step] += carried[step] * advantages[step + 1]
    return advantages


def improve(
    judge: Callable[[Tensor], Judgement],
    optimizer: Adam,
    behaviour_log_probs: Tensor,
    advantages: Tensor,
    old_values: Tensor,
    config: PPOConfig,
    piece: int | None = None,
) -> dict[str, float]:
    """One update. The ratio is against the policy that acted, which corrects for any lag.

    `piece` is how many steps of a minibatch are worked on at once. It does not change the result.
    """
    returns = advantages + old_values
    explained = 1 - advantages.var() / (returns.var() + 1e-8)
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    value_weight = config.value_loss_coef
    if config.normalize_returns:
        value_weight /= float(returns.var()) + 1e-8

    def loss_and_log(steps: Tensor) -> tuple[Tensor, Tensor]:
        judged = judge(steps)
        log_ratio = (judged.log_probs - behaviour_log_probs[steps]).clamp(-20, 20)
        ratio, advantage = log_ratio.exp(), advantages[steps]
        clipped = ratio.clamp(1 - config.clip_epsilon, 1 + config.clip_epsilon)
        loss = (
            -torch.minimum(ratio * advantage, clipped * advantage).mean()
            + value_weight * (judged.values - returns[steps]).square().mean()
            - config.entropy_coef * judged.entropy
            + judged.extra_loss
        )
        with torch.no_grad():
            kl = (ratio - 1 - log_ratio).mean()
            return loss, torch.stack([kl, (ratio != clipped).float().mean(), judged.entropy])

    logs = []
    for minibatch in _minibatches(len(returns), config):
        optimizer.zero_grad()
        for steps in minibatch.to(returns.device).split(piece or len(minibatch)):
            loss, log = loss_and_log(steps)
            (loss * (len(steps) / len(minibatch))).backward()
            logs.append(log)
        nn.utils.clip_grad_norm_(
            optimizer.weights, config.max_grad_norm, error_if_nonfinite=True, foreach=True
        )
        optimizer.step()
    means = [*torch.stack(logs).mean(0).tolist(), float(explained)]
    return dict(zip(("kl", "clip_fraction", "entropy", "explained_variance"), means, strict=True))


def action_terms(logits: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probability of each action taken, and the mean entropy."""
    log_probs = logits.log_softmax(-1)
    entropy = -(log_probs.exp() * log_probs).sum(-1).mean()
    return log_probs.gather(-1, actions[..., None])[..., 0], entropy


def _minibatches(steps: int, config: PPOConfig) -> Iterator[Tensor]:
    for _ in range(config.num_epochs):
        yield from torch.randperm(steps).split(config.batch_size)
