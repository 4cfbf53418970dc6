"""A bioloop session or calibration, finished or not."""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from bioloop.analysis.recording import Recording, assemble, require_spike_count
from bioloop.errors import InputError
from bioloop.record.session import Session


def read(directory: Path) -> list[Recording]:
    session = Session(directory).only(ticks=["status"], pulses=["time_s"])
    spans_s = [(start, end) for start, end in session.recorded_spans_s if end > start]
    if not spans_s:
        raise InputError("the session stopped before it recorded anything")
    notes = ["the culture is simulated"] * bool(session.manifest["simulated"])
    if lost := pc.sum(pc.equal(session.ticks["status"], "lost")).as_py():
        notes.append(f"spikes may be missing from {lost:,} lost ticks, which lowers the rates")
    geometry = session.geometry
    times_s, electrodes = _spikes(session)
    return [
        assemble(
            times_s,
            electrodes,
            [str(electrode) for electrode in range(geometry.count)],
            spans_s,
            positions_um=geometry.positions_um,
            pulse_times_s=session.pulses["time_s"],
            notes=notes,
        )
    ]


def _spikes(session: Session) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """Piece by piece, since a table and its copy would take twice the memory."""
    count = session.row_count("spikes")
    require_spike_count(count)
    times_s, electrodes, filled = np.empty(count), np.empty(count, np.int32), 0
    for piece in session.pieces("spikes"):
        rows = slice(filled, filled := filled + piece.num_rows)
        times_s[rows], electrodes[rows] = piece["time_s"].to_numpy(), piece["electrode"].to_numpy()
    return times_s, electrodes
