"""PPO on a batch of games with no culture in the loop: for teachers, and through a twin."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from bioloop.games.game import Batch
from bioloop.learning.adam import Adam
from bioloop.learning.ppo import Judgement, action_terms, advantages_of, improve
from bioloop.policy.config import PPOConfig

ROLLOUT_STEPS = 32


class Actor(Protocol):
    def act(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Logits for the batch's next step, and what else `logits` needs to repeat them."""

    def logits(self, observations: Tensor, context: Tensor) -> Tensor: ...

    def penalty(self) -> Tensor | float: ...


def sample(logits: Tensor) -> Tensor:
    return (logits - torch.empty_like(logits).exponential_().log()).argmax(-1)


def train_by_reward(
    games: Batch,
    actor: Actor,
    critic: nn.Module,
    optimizer: Adam,
    config: PPOConfig,
    rollouts: int,
    seed: int,
    progress: Callable[[float], None],
) -> None:
    """The learning rate falls to zero over `rollouts` updates."""
    observations = torch.as_tensor(games.reset(seed=seed)[0], dtype=torch.float32)
    for rollout in range(rollouts):
        optimizer.rate_share = 1 - rollout / rollouts
        observations = _learn_from_rollout(games, observations, actor, critic, optimizer, config)
        progress((rollout + 1) / rollouts)


def _learn_from_rollout(
    games: Batch,
    observations: Tensor,
    actor: Actor,
    critic: nn.Module,
    optimizer: Adam,
    config: PPOConfig,
) -> Tensor:
    steps, rewards, ended = [], [], []
    with torch.no_grad():
        for _ in range(ROLLOUT_STEPS):
            logits, context = actor.act(observations)
            chosen = sample(logits)
            steps.append((observations, context, chosen, action_terms(logits, chosen)[0]))
            following, reward, terminated, truncated, _ = games.step(chosen.numpy())
            observations = torch.as_tensor(following, dtype=torch.float32)
            rewards.append(reward)
            ended.append(terminated | truncated)
        seen, contexts, actions, behaviour = (torch.cat(part) for part in zip(*steps, strict=True))
        values = critic(torch.cat([seen, observations])).view(ROLLOUT_STEPS + 1, -1)
    advantages = advantages_of(
        np.array(rewards, np.float32), values.numpy(), np.array(ended), config
    )

    def judge(some: Tensor) -> Judgement:
        log_probs, entropy = action_terms(actor.logits(seen[some], contexts[some]), actions[some])
        return Judgement(log_probs, critic(seen[some])[:, 0], entropy, actor.penalty())

    flat_advantages = torch.from_numpy(advantages).flatten()
    improve(judge, optimizer, behaviour, flat_advantages, values[:-1].flatten(), config)
    return observations
