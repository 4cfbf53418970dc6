"""Arrays and pictures as they travel inside the page's JSON."""

import base64
import io
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image


def packed(values: ArrayLike, kind: str) -> str:
    """Little-endian, as a browser's typed arrays are. `kind` is numpy's, such as "f4"."""
    return base64.b64encode(np.asarray(values).astype(f"<{kind}").tobytes()).decode()


def drawable(scene: dict[str, Any]) -> dict[str, Any]:
    if scene.get("kind") != "image":
        return scene
    pixels = np.frombuffer(scene["pixels"], np.uint8).reshape(scene["shape"])
    file = io.BytesIO()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.save(file, "png", compress_level=1)
    return {"kind": "image", "png": base64.b64encode(file.getvalue()).decode()}
