"""The networks as the loop runs them: the same functions, with wide convolutions made cheaper."""

import copy

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from bioloop.policy.networks import Networks

# Below this many input maps, the transforms cost more than they save.
_WINOGRAD_FROM = 48


def _evaluation(terms: int) -> NDArray[np.float64]:
    """A polynomial's values at 0, ±1, ±2 and infinity, from its coefficients."""
    return np.vstack([np.vander([0, 1, -1, 2, -2], terms, increasing=True), np.eye(terms)[-1]])


def _both_axes(matrix: NDArray[np.floating]) -> Tensor:
    return torch.from_numpy(np.kron(matrix, matrix)).float()


class Winograd(nn.Module):
    """A padded 3 x 3 convolution of one image, in 4 x 4 tiles: a quarter of the multiplications."""

    def __init__(self, convolution: nn.Conv2d, rows: int, columns: int) -> None:
        super().__init__()
        self._size, self._tiles = (rows, columns), (-(-rows // 4), -(-columns // 4))
        row = (np.arange(-1, 5)[:, None] + 4 * np.arange(self._tiles[0]))[:, None, :, None]
        column = (np.arange(-1, 5)[:, None] + 4 * np.arange(self._tiles[1]))[None, :, None, :]
        inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        self._pixels = torch.tensor(
            np.where(inside, row * columns + column, rows * columns).ravel()
        )
        self._into = _both_axes(np.linalg.inv(_evaluation(6)).T)
        self._out_of = _both_axes(_evaluation(4).T)
        self._maps_in, self._maps_out = convolution.in_channels, convolution.out_channels
        taps = convolution.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
        self.weight = nn.Parameter((_both_axes(_evaluation(3)) @ taps).view(36, self._maps_in, -1))
        self.bias = nn.Parameter(convolution.get_parameter("bias").detach())

    def forward(self, image: Tensor) -> Tensor:
        (rows, columns), (down, across) = self._size, self._tiles
        pixels = image.reshape(self._maps_in, rows * columns).T
        patches = torch.cat([pixels, torch.zeros(1, self._maps_in)]).index_select(0, self._pixels)
        products = (self._into @ patches.reshape(36, -1)).reshape(
            36, down * across, -1
        ) @ self.weight
        tiles = (self._out_of @ products.reshape(36, -1)).reshape(4, 4, down, across, -1)
        whole = tiles.permute(2, 0, 3, 1, 4).reshape(1, 4 * down, 4 * across, self._maps_out)
        result: Tensor = whole[:, :rows, :columns] + self.bias
        return result.permute(0, 3, 1, 2)


class Buffers:
    """A network's place in the loop: fill `input`, call `run`, read `output`. Both are reused.

    On its own it stands for a network that a rule replaces, which is never built or run.
    """

    def __init__(self, module: nn.Module, inputs: int) -> None:
        self.input = np.zeros(inputs, np.float32)
        self.output = module(torch.zeros(1, inputs))[0].detach().numpy().copy()

    def load(self, zero_then_weights: NDArray[np.float32]) -> None:
        """Take these weights from now on."""

    def run(self) -> None:
        """From `input` to `output`."""

    def verify(self, module: nn.Module) -> None:
        """Raises `Fault` unless `run` does what `module` does."""


def deployed(networks: Networks) -> tuple[nn.Module, nn.Module]:
    """Copies of the encoder and the decoder."""
    encoder, shape = copy.deepcopy(networks.encoder), networks.shape
    rows, columns = shape.frame_rows, shape.frame_columns
    for index, layer in enumerate(encoder.cnn or ()):
        if isinstance(layer, nn.MaxPool2d):
            rows, columns = rows // 2, columns // 2
        elif encoder.cnn and isinstance(layer, nn.Conv2d) and layer.in_channels >= _WINOGRAD_FROM:
            encoder.cnn[index] = Winograd(layer, rows, columns)
    return encoder, copy.deepcopy(networks.decoder)


def flat_weights(networks: Networks) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The encoder's and the decoder's, each for its `Buffers.load`: a zero, then all of them."""
    encoder, decoder = (
        torch.cat([torch.zeros(1), *(value.flatten() for value in part.state_dict().values())])
        for part in deployed(networks)
    )
    return encoder.numpy(), decoder.numpy()
