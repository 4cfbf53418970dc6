"""A bioloop session or calibration, finished or not."""

from pathlib import Path

import pyarrow.compute as pc

from bioloop.analysis.recording import Recording, assemble
from bioloop.errors import InputError
from bioloop.record.session import load_session


def read(directory: Path) -> list[Recording]:
    session = load_session(directory)
    spans_s = [(start, end) for start, end in session.recorded_spans_s if end > start]
    if not spans_s:
        raise InputError("the session stopped before it recorded anything")
    notes = ["the culture is simulated"] * bool(session.manifest["simulated"])
    if lost := pc.sum(pc.equal(session.ticks["status"], "lost")).as_py():
        notes.append(f"spikes may be missing from {lost:,} lost ticks, which lowers the rates")
    geometry = session.geometry
    return [
        assemble(
            session.spikes["time_s"],
            session.spikes["electrode"],
            [str(electrode) for electrode in range(geometry.count)],
            spans_s,
            positions_um=geometry.positions_um,
            pulse_times_s=session.pulses["time_s"],
            notes=notes,
        )
    ]
