"""From a file or folder to measures and a verdict for each well."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bioloop.analysis import readers
from bioloop.analysis.measures import Activity, measure
from bioloop.analysis.recording import Recording
from bioloop.analysis.stimulation import under_stimulation
from bioloop.analysis.verdict import Verdict, judge
from bioloop.errors import InputError

BLANK_MS = 10.0


@dataclass(frozen=True)
class WellReport:
    file: Path
    recording: Recording = field(repr=False)
    counted: NDArray[np.bool_] = field(repr=False)
    """Which of the recording's spikes were measured: all but those just after a pulse."""
    activity: Activity
    verdict: Verdict
    notes: tuple[str, ...]

    @property
    def title(self) -> str:
        return self.file.name + (f", well {self.recording.well}" if self.recording.well else "")

    def summary(self) -> dict[str, object]:
        recording = self.recording
        spikes, channels = len(recording.times_s), len(recording.labels)
        return {
            "file": str(self.file),
            "well": recording.well,
            "usable": self.verdict.usable,
            "reasons": list(self.verdict.reasons),
            "notes": list(self.notes),
            "channels": channels,
            **self.activity.summary(),
            "spikes": spikes,
            "mean_rate_hz": self.activity.spikes / max(1, channels) / recording.duration_s,
            "pulses": len(recording.pulse_times_s),
            "blanked_spikes": spikes - self.activity.spikes,
        }


@dataclass(frozen=True)
class Analysis:
    wells: list[WellReport]
    failures: dict[Path, str]
    """A folder's files that could not be read, each with its message."""
    skipped: list[Path]
    """What else is in the folder."""

    def summary(self) -> dict[str, object]:
        """What `bioloop analyze --json` prints."""
        return {
            "wells": [well.summary() for well in self.wells],
            "failures": [{"file": str(file), "error": why} for file, why in self.failures.items()],
            "skipped": [str(path) for path in self.skipped],
        }


def analyze(
    path: str | Path,
    blank_ms: float = BLANK_MS,
    on_file: Callable[[Path], None] = lambda file: None,
) -> Analysis:
    """Measure a recording, a bioloop session, or a folder of either.

    Where pulses are on record, spikes within `blank_ms` after one are taken for artifacts.
    """
    path = Path(path).expanduser()
    if not 0 <= blank_ms <= 1000:
        raise InputError(f"the blanking time is {blank_ms} ms; allowed: 0 to 1000")
    if not path.is_dir() or readers.is_session(path):
        return Analysis(_reports(path, blank_ms), {}, [])

    analysis = Analysis([], {}, [])
    for entry in sorted(path.glob("[!.]*")):
        if not readers.looks_like_recording(entry):
            analysis.skipped.append(entry)
            continue
        on_file(entry)
        try:
            analysis.wells.extend(_reports(entry, blank_ms))
        except InputError as error:
            analysis.failures[entry] = str(error)
    if not analysis.wells and not analysis.failures:
        suffixes = " ".join(sorted(readers.SUFFIXES))
        raise InputError(f"{path} holds no bioloop session and no recording ({suffixes})")
    return analysis


def _reports(file: Path, blank_ms: float) -> list[WellReport]:
    recordings = readers.read(file)
    try:
        return [_report(file, recording, blank_ms) for recording in recordings]
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _report(file: Path, recording: Recording, blank_ms: float) -> WellReport:
    if len(recording.pulse_times_s):
        counted, activity, note = under_stimulation(recording, blank_ms / 1e3)
        notes = (*recording.notes, note)
    else:
        counted, notes = np.ones(len(recording.times_s), np.bool_), recording.notes
        activity = measure(recording.times_s, recording.electrodes, recording.duration_s)
    return WellReport(file, recording, counted, activity, judge(activity), notes)
