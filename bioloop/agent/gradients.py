"""REINFORCE's arithmetic: returns, the backward pass and Adam. The first layer stays sparse."""

from collections.abc import Sequence

import numpy as np
from numba import njit
from numpy.typing import NDArray

from bioloop.games.pong.agent import Weights
from bioloop.games.pong.view import Cells

# Keras's defaults. With the rate in the labels, gradients are small enough for epsilon to matter.
_MEAN_KEPT, _SQUARE_KEPT, _EPSILON = 0.9, 0.999, 1e-7
# Decaying averages are cut here, before they reach the slow subnormal numbers.
_TINY = 1e-30


@njit(cache=True)
def returns(rewards: Weights, ended: NDArray[np.bool_], last: Weights, discount: float) -> Weights:
    """By step and game, discounted up to each point's end. `last` is the value of what follows."""
    found, later = np.empty_like(rewards), last.copy()
    for step in range(len(rewards) - 1, -1, -1):
        for game in range(len(later)):
            later[game] = rewards[step, game] + (0 if ended[step, game] else discount * later[game])
            found[step, game] = later[game]
    return found


def logit_errors(
    probabilities: Weights, actions: NDArray[np.int64], advantage: Weights, entropy_bonus: float
) -> Weights:
    """By the logits, the gradient of -(advantage x log p(action) + bonus x entropy)."""
    errors = probabilities * advantage[:, None]
    errors[np.arange(len(actions)), actions] -= advantage
    if entropy_bonus:
        terms = probabilities * np.log(probabilities + np.float32(_TINY))
        errors += entropy_bonus * (terms - probabilities * terms.sum(1, keepdims=True))
    return errors


def backward(
    cells: Cells,
    hidden: Sequence[Weights],
    weights: Sequence[Weights],
    errors: Weights,
    first_gradient: Weights,
) -> list[Weights]:
    """The gradients of all weights, then of all biases. The first is added to `first_gradient`."""
    of_weights, of_biases = [], [errors.sum(0)]
    for activations, layer in zip(hidden[::-1], weights[:0:-1], strict=True):
        of_weights.append(activations.T @ errors)
        errors = errors @ layer.T
        of_biases.append(_through_relu(errors, activations))
    _add_sparse(cells, errors, first_gradient)
    return [first_gradient, *of_weights[::-1], *of_biases[::-1]]


@njit(cache=True)
def _through_relu(errors: Weights, activations: Weights) -> Weights:
    """Clears the errors of silent units, and gives each unit's sum."""
    sums = np.zeros(errors.shape[1], np.float32)
    for step in range(len(errors)):
        for unit in range(len(sums)):
            error = errors[step, unit] * np.float32(activations[step, unit] > 0)
            errors[step, unit] = error
            sums[unit] += error
    return sums


@njit(cache=True)
def _add_sparse(cells: Cells, errors: Weights, gradient: Weights) -> None:
    for step in range(len(cells)):
        for index in range(cells.shape[1]):
            cell = cells[step, index]
            if cell == 0:
                break
            pixel, sign = abs(cell) - 1, np.float32(1 if cell > 0 else -1)
            for unit in range(errors.shape[1]):
                gradient[np.uint64(pixel), unit] += sign * errors[step, unit]


def adam(
    weights: Weights, gradient: Weights, moments: Weights, learning_rate: float, update: int
) -> None:
    """`moments` holds two flat rows, and `update` counts from 1. Clears the gradient."""
    rate = learning_rate * np.sqrt(1 - _SQUARE_KEPT**update) / (1 - _MEAN_KEPT**update)
    _adam(weights.reshape(-1), gradient.reshape(-1), moments[0], moments[1], np.float32(rate))


@njit(cache=True, error_model="numpy")
def _adam(
    weights: Weights, gradient: Weights, means: Weights, squares: Weights, rate: np.float32
) -> None:
    for index in range(len(weights)):
        slope, gradient[index] = gradient[index], 0
        mean = np.float32(_MEAN_KEPT) * means[index] + np.float32(1 - _MEAN_KEPT) * slope
        square = np.float32(_SQUARE_KEPT) * squares[index]
        square += np.float32(1 - _SQUARE_KEPT) * slope * slope
        means[index] = mean if abs(mean) > np.float32(_TINY) else np.float32(0)
        squares[index] = square if square > np.float32(_TINY) else np.float32(0)
        weights[index] -= rate * mean / (np.sqrt(square) + np.float32(_EPSILON))
