"""Opens what killed commands left behind, each file with the product's own reader."""

from collections import Counter
from pathlib import Path

import numpy as np
from audit import recorded_pulses
from pynwb import NWBHDF5IO
from safetensors.numpy import load_file
from soak_checks import by_simulated_day, limit_failures

import bioloop
from bioloop.agent import checkpoint as agent_checkpoint
from bioloop.calibration.profile import Profile, read_stored
from bioloop.calibration.results import Calibration, DriftCheck
from bioloop.culture.model import Culture
from bioloop.days.progress import Progress, latest_day
from bioloop.learning.checkpoint import version_path
from bioloop.record.dose import DoseLedger
from bioloop.record.session import opened
from bioloop.record.tables import SCHEMAS
from bioloop.studies.controls.stored import Run


def open_record(path):
    if not opened(path.parent):
        assert not (path.parent / "pulses.arrow").exists(), "pulses without a manifest"
        return "records killed before they began"
    record = bioloop.load_session(path.parent)
    for table in SCHEMAS:
        getattr(record, table)
    pulses = recorded_pulses(record)
    assert not (broken := limit_failures(record, pulses)), broken
    if len(pulses):
        doses = DoseLedger(record.manifest["culture"]).doses.values()
        booked_s = sum(d.end_s - d.start_s for d in doses if Path(d.record) == record.directory)
        given_s = sum(np.ptp(day[:, 0]) for day in by_simulated_day(pulses)) / 1e6
        assert booked_s + 1e-3 >= given_s, "the ledger has less than was given"
    if record.manifest["kind"] == "session":
        for version in record.ticks["weights_version"].unique().to_pylist():
            assert version_path(record.directory, version).exists(), f"no weights {version}"
    return f"{record.stop_reason} records"


def open_profile(path):
    profile = Profile.in_folder(path.parent)
    profile.summary(), profile.history(), latest_day(profile.culture_id)
    return "profiles, with their history and ledger"


def open_export(path):
    with NWBHDF5IO(path) as file:
        file.read()


# The first pattern that fits a file decides. Its reader may return a closer name for it.
READERS = {
    "session.json": open_record,
    "profile.json": open_profile,
    "day.json": lambda path: Progress.load(path.parent),
    "calibration.json": lambda path: read_stored(Calibration, path),
    "drift.json": lambda path: read_stored(DriftCheck, path),
    "controls.json": lambda path: read_stored(Run, path),
    "culture.safetensors": Culture.load,
    "agent-*/checkpoint.safetensors": lambda path: agent_checkpoint.load(path.parent),
    "[!.]*.safetensors": load_file,
    "[!.]*.nwb": open_export,
}


class Inspector:
    def __init__(self, folder):
        self._folder, self._stamps, self._kinds = folder, {}, {}

    def faults_in_what_changed(self):
        """A profile is opened every time, since its history and ledger are other files."""
        faults = []
        for path in sorted(self._folder.rglob("*.*")):
            pattern = next(filter(path.match, READERS), None)
            stamp = path.stat().st_mtime_ns
            if pattern and (self._stamps.get(path) != stamp or pattern == "profile.json"):
                self._stamps[path] = stamp
                try:
                    kind = READERS[pattern](path)
                except Exception as error:
                    faults.append(f"{path.relative_to(self._folder)}: {error!r}")
                else:
                    self._kinds[path] = kind if isinstance(kind, str) else pattern
        return faults

    def tally(self):
        return dict(Counter(self._kinds.values()))
