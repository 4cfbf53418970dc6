"""A working copy of the networks, laid out for fast updates on the CPU or a GPU."""

import copy
from collections.abc import Sequence

import torch

from bioloop.learning.checkpoint import Checkpoint
from bioloop.learning.joint import Step, make_optimizer, update

# On a CPU, a minibatch goes through the CNN in pieces whose first maps stay in the cache.
_PIECE_VALUES = 2_500_000


class Trainer:
    """After each `update`, the checkpoint holds the result, on the CPU."""

    def __init__(self, checkpoint: Checkpoint, rate_scale: float) -> None:
        self._checkpoint = checkpoint
        config, shape = checkpoint.networks.config, checkpoint.networks.shape
        on_gpu = config.device != "cpu" and torch.cuda.is_available()
        self.device = torch.device("cuda" if on_gpu else "cpu")
        # So that one seed still gives one session.
        torch.backends.cudnn.deterministic = True
        self._networks = copy.deepcopy(checkpoint.networks)
        self._networks.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimizer = make_optimizer(self._networks, rate_scale)
        self._optimizer.restore(checkpoint.optimizer_state)
        values = config.encoder_cnn_channels * shape.frame_rows * shape.frame_columns
        in_pieces = values and config.encoder_trainable and not on_gpu
        self._piece = max(1, _PIECE_VALUES // values) if in_pieces else None

    def update(self, steps: Sequence[Step]) -> dict[str, float]:
        statistics = update(self._networks, self._optimizer, steps, self._piece)
        checkpoint = self._checkpoint
        checkpoint.networks.load_state_dict(self._networks.state_dict())
        checkpoint.optimizer_state = {
            index: {name: value.cpu().contiguous() for name, value in state.items()}
            for index, state in self._optimizer.moments.items()
        }
        checkpoint.version += 1
        return statistics
