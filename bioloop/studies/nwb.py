"""`bioloop.export_nwb`: a record as one NWB file."""

import json
import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from hdmf.common import VectorIndex
from pydantic import Field
from pynwb import NWBHDF5IO, NWBFile
from pynwb.file import Subject
from pynwb.misc import Units

from bioloop.analysis.blocks import grouped
from bioloop.errors import InputError
from bioloop.overrides import merge
from bioloop.record.session import Progress, Session, unwatched
from bioloop.settings import Settings, parse
from bioloop.studies.methods import dish_of, game_of, methods, who_learned
from bioloop.studies.notes import notes_on
from bioloop.studies.nwb_file import writing
from bioloop.studies.nwb_tables import (
    Pieces,
    add_events,
    add_play,
    add_pulses,
    column,
    electrode_column,
)

# NWB's way to say "any age": a range with no upper end.
UNKNOWN_AGE = "P0D/"
_FIXED_BYTES = 2_000_000


class Metadata(Settings):
    """What a record does not know, and an archive asks for."""

    species: str | None = None
    """A Latin binomial, such as Rattus norvegicus."""
    days_in_vitro: int | None = Field(None, ge=0, le=10_000)
    sex: Literal["M", "F", "O", "U"] = "U"
    tissue: str = "unknown"
    """Where the cells came from, such as cortex."""
    experimenter: str | None = None
    lab: str | None = None
    institution: str | None = None


@dataclass(frozen=True)
class Export:
    path: Path
    electrodes: int
    spikes: int
    pulses: int
    trials: int
    notes: int
    stop_reason: str
    simulated: bool


def export_nwb(
    directory: str | os.PathLike[str],
    path: str | os.PathLike[str],
    metadata: Mapping[str, object] | None = None,
    progress: Progress = unwatched,
) -> Export:
    """Write a session or calibration to a new file, which appears whole or not at all."""
    about = parse(Metadata, merge({}, metadata or {}))
    session = Session(Path(directory).expanduser(), progress=progress)
    target = Path(path).expanduser().absolute()
    if target.exists():
        raise InputError(f"{target} already exists; name a new file")
    spans_s = [(start, end) for start, end in session.recorded_spans_s if end > start]
    if not spans_s:
        raise InputError(f"{session.directory} stopped before it recorded anything")
    notes = notes_on(session)
    file = _described(session, about, notes)
    _add_electrodes(file, session, about.tissue)
    for span_s in spans_s:
        file.add_epoch(*map(float, span_s), tags=["recorded"])
    with writing(target, _most_bytes(session)) as io:
        # Each large table is written before the next is read, so only one is in memory.
        pulses = add_pulses(file, session)
        _write(io, file, "Writing pulses", progress)
        add_events(file, session)
        if session.manifest["kind"] == "session" and session.tick_count:
            add_play(file, session)
            _write(io, file, "Writing ticks", progress)
        spikes = _add_spikes(file, session, spans_s)
        _write(io, file, "Writing spikes", progress)
    counts = session.geometry.count, spikes, pulses
    trials = 0 if file.trials is None else len(file.trials)
    simulated = session.manifest["simulated"]
    return Export(target, *counts, trials, len(notes), session.stop_reason, simulated)


def _most_bytes(session: Session) -> int:
    """The file's size if nothing in it could be compressed."""
    tick = 200 + 8 * session.geometry.count
    row_bytes = {"spikes": 8, "pulses": 100, "events": 1000, "ticks": tick}
    return _FIXED_BYTES + sum(size * session.row_count(key) for key, size in row_bytes.items())


def _described(session: Session, about: Metadata, notes: list[str]) -> NWBFile:
    manifest, dish = session.manifest, dish_of(session)
    doing, protocol, reading = f"A {manifest['kind'].replace('_', ' ')} of {dish}", None, []
    if manifest["kind"] == "session":
        doing = f"{dish.capitalize()} playing {game_of(manifest['settings'])} in a closed loop"
        protocol, learned = methods(session), who_learned(session)
        reading = [learned.headline, *learned.points]
    ending = ": ".join(filter(None, [session.stop_reason, manifest.get("stop_detail")]))
    known_age = about.days_in_vitro is not None
    return NWBFile(
        session_description=f"{doing} ({ending}).",
        identifier=str(uuid.uuid4()),
        session_start_time=datetime.fromisoformat(manifest["started"]),
        session_id=_text(session.directory.resolve().name),
        experiment_description=" ".join([f"{doing}.", *reading]),
        protocol=protocol,
        notes="\n".join(notes) or None,
        data_collection=json.dumps(manifest),
        keywords=["multi-electrode array", "in vitro", *["simulated"] * manifest["simulated"]],
        experimenter=about.experimenter,
        lab=about.lab,
        institution=about.institution,
        was_generated_by=[["bioloop", manifest["versions"]["bioloop"]]],
        subject=Subject(
            subject_id=manifest["culture"] or manifest["array"]["name"],
            description=f"{dish.capitalize()}. "
            + ("The age is in days in vitro." if known_age else "Its age was not given."),
            age=f"P{about.days_in_vitro}D" if known_age else UNKNOWN_AGE,
            species=about.species,
            sex=about.sex,
        ),
    )


def _text(name: str) -> str:
    return name.encode(errors="replace").decode()


def _add_electrodes(file: NWBFile, session: Session, tissue: str) -> None:
    geometry, wiring = session.geometry, session.manifest.get("wiring") or {}
    device = file.create_device(name="array", description=session.manifest["array"]["name"])
    layout = f"{geometry.name}; contacts of {geometry.area_um2} µm², {geometry.material}"
    group = file.create_electrode_group(
        name="array", description=layout, location=tissue, device=device
    )
    roles = dict.fromkeys(geometry.reserved, "reserved") | {
        electrode: role
        for role in ("encoding", "feedback", "readout")
        for electrode in wiring.get(role, ())
    }
    file.add_electrode_column("role", "encoding, feedback, readout, reserved or unassigned")
    for electrode, (x_um, y_um) in enumerate(geometry.positions_um):
        file.add_electrode(
            group=group,
            location=tissue,
            rel_x=float(x_um),
            rel_y=float(y_um),
            role=roles.get(electrode, "unassigned"),
        )


def _add_spikes(file: NWBFile, session: Session, spans_s: list[tuple[float, float]]) -> int:
    """Returns how many there are."""
    pieces = session.pieces("spikes")
    pairs = ([piece[key].to_numpy() for key in ("electrode", "time_s")] for piece in pieces)
    trains = {number: np.sort(times_s, kind="stable") for number, (times_s,) in grouped(pairs)}
    count = session.geometry.count
    last_spikes = np.cumsum([len(trains.get(number, ())) for number in range(count)])
    times_s = Pieces(map(trains.pop, list(trains)), int(last_spikes[-1]), np.float64)
    rows = np.arange(count)
    ragged: list[tuple[Any, Any]] = [
        (
            column("spike_times", "Threshold crossings, in seconds", times_s),
            last_spikes,
        ),
        (
            column("obs_intervals", "When it was recorded", np.tile(spans_s, (count, 1))),
            (rows + 1) * len(spans_s),
        ),
        (electrode_column("electrodes", "Its electrode", rows, file), rows + 1),
    ]
    columns = []
    for values, ends in ragged:
        index = VectorIndex(name=f"{values.name}_index", data=ends.astype(np.uint64), target=values)
        columns += [index, values]  # hdmf accepts `Pieces` only after their index.
    file.units = Units(
        name="units",
        id=rows,
        columns=columns,
        description="One for each electrode: unsorted threshold crossings, artifacts included",
        resolution=1e-6,
    )
    return len(times_s)


def _write(io: NWBHDF5IO, file: NWBFile, stage: str, progress: Progress) -> None:
    """Writes what is new in `file`."""
    progress(stage, 0)
    io.write(file)
    pa.default_memory_pool().release_unused()
