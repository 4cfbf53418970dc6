"""How the encoder reads a frame: the convolutions, their heads, and other views of the frame."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bioloop.policy.config import PPOConfig

_SOBEL = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([-1.0, 0, 1]))
_SOBEL_PAIR = torch.stack([_SOBEL, _SOBEL.T])[:, None]
# Two poolings halve each side twice.
SHRINK = 4


class Keypoints(nn.Module):
    """Where each map is most active, as a row and a column from -1 to 1: a soft arg-max."""

    def __init__(self, rows: int, columns: int) -> None:
        super().__init__()
        sides = torch.linspace(-1, 1, rows), torch.linspace(-1, 1, columns)
        self._places = torch.cartesian_prod(*sides)

    def forward(self, maps: Tensor) -> Tensor:
        return (4 * maps).flatten(2).softmax(2) @ self._places.to(maps.device)


def cnn(config: PPOConfig, rows: int, columns: int) -> tuple[nn.Sequential, int]:
    """The network, and how many numbers it puts out."""
    channels, keeps_place = config.encoder_cnn_channels, config.encoder_cnn_head == "keypoints"
    layers = nn.Sequential(
        nn.Conv2d(1, channels, 3, padding=1),
        nn.SiLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(channels, 2 * channels, 3, padding=1),
        nn.SiLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(2 * channels, 4 * channels, 3, padding=1),
        nn.SiLU(),
        Keypoints(rows // SHRINK, columns // SHRINK) if keeps_place else nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )
    return layers, (8 if keeps_place else 4) * channels


def viewed(frames: Tensor, method: str) -> Tensor:
    if method == "edge":
        slopes = functional.conv2d(frames, _SOBEL_PAIR.to(frames.device), padding=1)
        return slopes.square().sum(1, keepdim=True).sqrt().clamp(max=1)
    if method == "contrast":
        return (torch.tanh(3 * (frames - frames.mean((2, 3), keepdim=True))) + 1) / 2
    return frames
