"""MEA-NAP's MATLAB files: a recording's output data, or the spikes from its detection step."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymatreader import read_mat
from scipy.io.matlab import MatReadError

from bioloop.analysis.recording import NOMINAL_PITCH_UM, Recording, assemble, pooled
from bioloop.errors import InputError

DEFAULT_DETECTOR = "bior1p5"
_VARIABLES = ["spikeTimes", "channels", "coords", "Info", "Params", "spikeDetectionResult"]


def read(path: Path) -> list[Recording]:
    try:
        content = read_mat(path, variable_names=_VARIABLES)
    except MatReadError as error:
        raise ValueError(error) from error
    if "spikeTimes" not in content:
        raise InputError("this MATLAB file has no spikeTimes, so it is not MEA-NAP's spike output")
    settings = content.get("Params") or content.get("spikeDetectionResult", {}).get("params", {})
    cells = content["spikeTimes"]
    # MEA-NAP leaves the cell of a grounded electrode empty.
    channels = [
        cell if isinstance(cell, dict) else {}
        for cell in ([cells] if isinstance(cells, dict) else cells)
    ]
    detectors = list(dict.fromkeys(name for channel in channels for name in channel))
    if not detectors:
        raise InputError("spikeTimes is not MEA-NAP's cell array of one struct for each electrode")
    preferred = (str(settings.get("SpikesMethod")), DEFAULT_DETECTOR, detectors[0])
    detector = next(name for name in preferred if name in detectors)

    trains = [channel.get(detector) for channel in channels]
    times, electrodes = pooled([() if train is None else train for train in trains])
    info = content.get("Info", {})
    labels = np.ravel(content.get("channels", info.get("channels", range(len(channels)))))
    duration_s = info.get("duration_s", settings.get("duration"))
    return [
        assemble(
            times / _per_second(settings),
            electrodes,
            [f"{label:g}" for label in labels],
            (0, duration_s) if duration_s else None,
            positions_um=_positions_um(content.get("coords", ())),
            notes=[f"spikes are those of detector {detector}; the file has {', '.join(detectors)}"],
        )
    ]


def _per_second(settings: dict[str, Any]) -> float:
    unit = settings.get("unit", "s")
    per_second = {"s": 1, "ms": 1000, "frames": settings.get("fs")}.get(unit)
    if not per_second:
        raise InputError(f"spike times are in {unit!r}; known: s, ms, and frames with Params.fs")
    return float(per_second)


def _positions_um(coords: Any) -> NDArray[np.float64]:
    """MEA-NAP scales every array to the same plotting area, so the real pitch is lost."""
    positions = np.asarray(coords, np.float64)
    steps = np.diff(np.unique(positions.round(3)))
    return positions * (NOMINAL_PITCH_UM / steps.min()) if len(steps) else positions
