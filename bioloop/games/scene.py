"""What a game's `scene()` gives to be drawn. Pong gives its shapes, and the rest one of these."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_SIDE, MAX_NUMBERS, MAX_CHARACTERS = 400, 64, 4000


def image_scene(image: ArrayLike) -> dict[str, Any]:
    """From bytes as rows x columns, with one or three channels or none."""
    pixels = np.atleast_3d(np.asarray(image, np.uint8))
    stride = math.ceil(max(pixels.shape) / MAX_SIDE)
    pixels = pixels[::stride, ::stride]
    return {"kind": "image", "shape": pixels.shape, "pixels": pixels.tobytes()}


def text_scene(text: str) -> dict[str, Any]:
    return {"kind": "text", "text": text[:MAX_CHARACTERS]}


def numbers_scene(numbers: NDArray[np.float32]) -> dict[str, Any]:
    return {"kind": "numbers", "numbers": np.nan_to_num(numbers[:MAX_NUMBERS]).tolist()}
