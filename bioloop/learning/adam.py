"""torch's Adam step, without `torch.optim.Optimizer`, which loads the compiler: 1.5 s, 100 MB."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam

Moments = dict[int, dict[str, Tensor]]
"""By a weight's place among all the groups, as in `Optimizer.state_dict`."""
_NAMES = "exp_avg", "exp_avg_sq", "step"


class Adam:
    """Each group is some weights and their learning rate."""

    def __init__(self, *groups: tuple[Iterable[Tensor], float], eps: float = 1e-8) -> None:
        self.weights: list[Tensor] = []
        self.moments: Moments = {}
        self.rate_share = 1.0
        """A schedule sets this share of every learning rate."""
        self._eps, self._groups = eps, []
        for weights, rate in groups:
            first = len(self.weights)
            self.weights += weights
            self._groups.append((range(first, len(self.weights)), rate))

    def restore(self, stored: Moments) -> None:
        for index, moments in stored.items():
            for name, value in self._moments_of(index).items():
                value.copy_(moments[name])

    def zero_grad(self) -> None:
        for weight in self.weights:
            weight.grad = None

    @torch.no_grad()
    def step(self) -> None:
        for indices, rate in self._groups:
            gradients = {n: found for n in indices if (found := self.weights[n].grad) is not None}
            means, squares, steps = (
                [self._moments_of(index)[name] for index in gradients] for name in _NAMES
            )
            weights = [self.weights[index] for index in gradients]
            adam(
                weights, list(gradients.values()), means, squares, [], steps,
                lr=self.rate_share * rate, eps=self._eps, beta1=0.9, beta2=0.999,
                fused=True, amsgrad=False, weight_decay=0, maximize=False,
            )  # fmt: skip

    def _moments_of(self, index: int) -> dict[str, Tensor]:
        if index not in self.moments:
            # The fused step needs them in the weight's own order in memory, and on its device.
            weight = self.weights[index]
            zeros = torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(())
            self.moments[index] = dict(zip(_NAMES, zeros, strict=True))
        return self.moments[index]
