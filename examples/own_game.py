"""Your own game: any Gymnasium environment with discrete actions."""

import gymnasium as gym
import numpy as np

import bioloop


class Chase(gym.Env):
    """Step left or right toward a target."""

    observation_space = gym.spaces.Box(-2, 2, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.gap = self.np_random.choice([-1.0, 1.0])
        return np.array([self.gap], np.float32), {}

    def step(self, action):
        self.gap += 0.25 if action else -0.25
        caught, escaped = self.gap == 0, abs(self.gap) == 2
        info = {"events": ["hit"] if caught else ["miss"] if escaped else []}
        reward = float(caught) - float(escaped)
        return np.array([self.gap], np.float32), reward, caught or escaped, False, info


settings = {"pretrain.method": "reward", "pretrain.steps": 640, "feedback.trigger": "hit_miss"}
summary = bioloop.run(
    "gym", game=Chase, settings=settings, minutes=1, seed=1, fast=True, frozen=True
)
print(f"caught {summary.hits} targets and lost {summary.misses}")
print("the replay matches:", bioloop.replay(summary.directory, game=Chase).matches)
