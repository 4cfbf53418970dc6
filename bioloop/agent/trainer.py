"""REINFORCE, one batch at a time. Everything follows from the recipe and the seed."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bioloop.agent.curve import Curve
from bioloop.agent.gradients import adam, backward, logit_errors, returns
from bioloop.agent.recipe import MAX_BATCH_STEPS, Recipe
from bioloop.errors import Fault, InputError
from bioloop.games.pong import engine
from bioloop.games.pong.agent import Agent, Senses, Weights, choose
from bioloop.games.pong.settings import player_name
from bioloop.games.pong.table import US_PER_TICK, Table, find_player
from bioloop.games.pong.view import Cells

_VALUE_WEIGHT = 4.0
"""Of the baseline's squared error, beside the policy's loss."""


class _Batch(NamedTuple):
    """By step and game."""

    cells: Cells
    actions: engine.Ints
    played: NDArray[np.bool_]
    outcomes: engine.Floats
    layers: list[Weights]


class Trainer:
    def __init__(self, recipe: Recipe, seed: int, rival: Agent | None = None) -> None:
        """`rival` stands for the agent among the opponents, which is otherwise read from disk."""
        self.recipe, self.seed, self.rng = recipe, seed, np.random.default_rng(seed)
        self.steps = self.updates = 0
        self.curve = Curve(recipe.opponents, recipe.games)
        self._seat_opponents(rival)
        self._view = self._table.view(recipe.input)
        self._table.reset(self.rng)
        for seat in self._table.seats.values():
            seat.begin(self.rng)
        self._cells = self._view.look()

        rows, columns = self._view.shape
        sizes = [rows * columns, *recipe.hidden, recipe.pong.actions]
        weights = [
            self.rng.uniform(-1, 1, shape).astype(np.float32) * np.float32(np.sqrt(6 / shape[0]))
            for shape in pairwise(sizes)
        ]
        senses = Senses(input=recipe.input, frame_skip=recipe.frame_skip, shape=(rows, columns))
        self._agent = Agent(weights, [np.zeros(size, np.float32) for size in sizes[1:]], senses, {})
        # The baseline is one more output, which the finished agent does without.
        self._value = np.zeros((sizes[-2], 1), np.float32), np.zeros(1, np.float32)
        self._learned = [*weights, *self._agent.biases, *self._value]
        self._moments = [np.zeros((2, array.size), np.float32) for array in self._learned]
        self._first_gradient = np.zeros_like(weights[0])

    def agent(self) -> Agent:
        """It shares the weights, so it goes on learning."""
        origin = {"seed": self.seed, "steps": self.steps, "recipe": self.recipe.model_dump()}
        return replace(self._agent, origin=origin)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """With `rng`, the counters and the curve, all that an exact resumption needs."""
        games = self._table.engine
        arrays = {"state": games.state, "seeds": games.seeds, "actions": games.actions}
        arrays |= {"boxes": self._view.boxes, "cells": self._cells}
        for seat in self._table.seats.values():
            arrays["rival_boxes"] = seat.view.boxes
        arrays |= {f"learned.{index}": array for index, array in enumerate(self._learned)}
        return arrays | {f"moments.{index}": array for index, array in enumerate(self._moments)}

    def learn(self) -> None:
        """Play one batch, and make one update."""
        recipe, (batch, finals) = self.recipe, self._play()
        self.curve.add(self.steps, batch.played, batch.outcomes)
        for final in finals:
            self.curve.add_game(*final)
        rate = recipe.learning_rate
        if recipe.halving_steps:
            rate /= 1 + self.steps / recipe.halving_steps
        gradients = self._gradients(batch, rate if recipe.rate_in_labels else 1)
        self.steps += int(batch.played.sum())
        self.updates += 1
        for learned in zip(self._learned, gradients, self._moments, strict=True):
            adam(*learned, rate, self.updates)
        if not np.isfinite(self._agent.weights[-1]).all():
            raise Fault(f"training diverged at step {self.steps}; lower learning_rate")

    def _seat_opponents(self, rival: Agent | None) -> None:
        recipe = self.recipe
        players = [
            rival if rival and name not in engine.SCRIPTED else find_player(name, "an opponent")
            for name in map(player_name, recipe.opponents)
        ]
        self.rival = next((player for player in players if isinstance(player, Agent)), None)
        if self.rival and self.rival.senses.frame_skip != recipe.frame_skip:
            raise InputError(
                f"frame_skip is {recipe.frame_skip}; allowed against this agent: its own, "
                f"{self.rival.senses.frame_skip}"
            )
        step_us = recipe.frame_skip * US_PER_TICK
        self._table = Table(recipe.pong, recipe.games, step_us, self.rival or "person")
        drivers = [engine.SCRIPTED[p] if isinstance(p, str) else engine.HELD for p in players]
        self._table.engine.drivers[:, engine.LEFT] = np.take(drivers, self.curve.opponent_of)

    def _play(self) -> tuple[_Batch, list[tuple[int, int, int]]]:
        """Also gives each finished game's index and final score."""
        recipe, games = self.recipe, self._table.engine
        playing, steps = np.ones(recipe.games, bool), []
        finals: list[tuple[int, int, int]] = []
        for _ in range(recipe.rollout_steps or MAX_BATCH_STEPS // recipe.games):
            layers = self._agent.forward(self._cells)
            actions = choose(layers[-1], self.rng.random(recipe.games))
            games.actions[:, engine.RIGHT] = actions
            outcome = self._table.step().copy()
            steps.append((self._cells, actions, playing, outcome, *layers))
            over = np.flatnonzero(outcome[:, engine.OVER] * playing)
            if len(over):
                scores = games.state[over][:, [engine.WON, engine.LOST]].astype(int)
                finals += zip(over, *scores.T, strict=True)
                if recipe.rollout_steps:
                    games.restart(over)
                else:
                    playing = outcome[:, engine.OVER] == 0
            self._cells = self._view.look()
            if len(over) and not playing.any():
                break
        if not recipe.rollout_steps:
            games.restart(np.flatnonzero(~playing))
        cells, actions, played, outcomes, *layers = map(np.stack, zip(*steps, strict=True))
        return _Batch(cells, actions, played, outcomes, layers), finals

    def _gradients(self, batch: _Batch, scale: float) -> list[Weights]:
        """In the order of `_learned`."""
        recipe, agent, outcomes = self.recipe, self._agent, batch.outcomes
        # Without a baseline these weights never learn, and every value is 0.
        values, last = (
            hidden @ self._value[0][:, 0] + self._value[1]
            for hidden in (batch.layers[-2], agent.forward(self._cells)[-2])
        )
        rewards = outcomes[..., engine.REWARD].astype(np.float32)
        ended = outcomes[..., engine.POINTS] + outcomes[..., engine.MISSES] > 0
        surprise = returns(rewards, ended, last, recipe.discount) - values

        rows = slice(None) if batch.played.all() else batch.played.reshape(-1)
        by_step: list[Any] = [surprise, batch.actions, batch.cells, *batch.layers]
        surprise, actions, cells, *hidden, probabilities = (
            array.reshape(-1, *array.shape[2:])[rows] for array in by_step
        )
        advantage = surprise
        if recipe.normalise:
            advantage = (surprise - surprise.mean()) / (surprise.std() + 1e-6)
        by_logits = logit_errors(probabilities, actions, advantage, recipe.entropy_bonus)
        by_value = -_VALUE_WEIGHT * recipe.baseline * surprise
        errors = np.column_stack([by_logits, by_value]) * np.float32(scale / len(actions))

        layers = [*agent.weights[:-1], np.hstack([agent.weights[-1], self._value[0]])]
        gradients = backward(cells, hidden, layers, errors, self._first_gradient)
        of_value = []
        for index in (len(layers) - 1, -1):
            of_value.append(gradients[index][..., -1:].copy())
            gradients[index] = gradients[index][..., :-1].copy()
        return gradients + of_value
