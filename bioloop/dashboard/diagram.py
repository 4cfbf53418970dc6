"""A network as the page draws it: columns of neurons, and the strongest weights between them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bioloop.dashboard.packing import packed

# The page's threshold chooses among the strongest of a layer: this share, within these numbers.
KEPT_SHARE, FEWEST_KEPT, MOST_KEPT = 1 / 16, 1500, 96_000


def column(title: str, kind: str, size: int, **more: object) -> dict[str, Any]:
    """`kind` is `image` (with `shape`), `units`, `electrodes` or `outputs`; most take `labels`."""
    return {"title": title, "kind": kind, "size": size, **more}


def lines(into: int, weights: NDArray[np.float32]) -> dict[str, Any]:
    """From the column before. `weights` has a row for each source. The strongest come first."""
    sizes = np.abs(weights).ravel()
    count = min(len(sizes), MOST_KEPT, max(FEWEST_KEPT, int(KEPT_SHARE * len(sizes))))
    kept = np.argpartition(-sizes, count - 1)[:count]
    kept = kept[np.argsort(-sizes[kept], kind="stable")]
    sources, targets = np.divmod(kept, weights.shape[1])
    return {
        "into": into,
        "of": weights.size,
        "sources": packed(sources, "u4"),
        "targets": packed(targets, "u4"),
        "weights": packed(weights.ravel()[kept], "f4"),
    }


def activations(key: str, columns: Sequence[ArrayLike], action: int) -> dict[str, Any]:
    """`key` names the diagram that these belong to."""
    return {"key": key, "columns": [packed(values, "f4") for values in columns], "action": action}
