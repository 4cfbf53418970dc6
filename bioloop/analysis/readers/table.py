"""Tables with a row for each spike: plain ones, and Axion's spike lists with their wells."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bioloop.analysis.blocks import grouped
from bioloop.analysis.readers import axion
from bioloop.analysis.readers.cells import Columns, Refuse, load
from bioloop.analysis.readers.heading import Heading, find_heading
from bioloop.analysis.recording import Recording, assemble, column_row_positions, first_to_last
from bioloop.errors import InputError

MAX_LABELS = 65_536
_MISSING = re.compile(r"|-+|\?|n/?a|nan|null|none|#.*", re.IGNORECASE)
_GROUPING = " '\u2019\xa0\u202f"
_NUMBER = {
    mark: rf"^[-+]?([1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+([{mark}]\d*)?"
    rf"|(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d{{1,2}})?)$"
    for mark, other in (".,", ",.")
}


def read(path: Path) -> list[Recording]:
    text, notes = load(path)
    text = axion.without_footer(text)
    heading = find_heading(text)
    cells, refuse, skipped = _spike_rows(text, heading)
    notes += [f"{skipped} rows of text among the spikes are left out"] * bool(skipped)
    times_s = _times(cells[0], heading, refuse) / (heading.per_second or 1)
    if heading.per_second is None:
        if times_s.max() > 1000 and np.all(times_s % 1 == 0):
            raise InputError(
                "the times are whole numbers with no unit; name the column time_s, time_ms "
                "or time_us"
            )
        notes.append("the table names no unit, so times are taken as seconds")
    electrodes, labels = _labels(cells[1], "electrode", refuse)

    wells, well_names = np.zeros_like(electrodes), [""]
    places = axion.wells_and_electrodes(labels, electrodes, refuse)
    if places:
        well_names, well_of_label = _numbered([well for well, _ in places])
        wells, labels = well_of_label[electrodes], [electrode for _, electrode in places]
        window_s, doubts = axion.window_s(text, times_s)
        notes += doubts
    else:
        if heading.well is not None:
            wells, well_names = _labels(cells[2], "well", refuse)
        window_s = first_to_last(times_s)
        notes.append("a table has no recording window, so the duration is first to last spike")

    recordings = []
    for well, (own_times_s, own_electrodes) in grouped([(wells, times_s, electrodes)]):
        present = np.bincount(own_electrodes, minlength=len(labels)) > 0
        names = [labels[index] for index in np.flatnonzero(present)]
        recordings.append(
            assemble(
                own_times_s,
                (np.cumsum(present, dtype=np.int32) - 1)[own_electrodes],
                names,
                window_s,
                well=well_names[well] or None,
                positions_um=column_row_positions(names) if places else None,
                notes=notes,
            )
        )
    return recordings


def _spike_rows(text: bytes, heading: Heading) -> tuple[list[pa.ChunkedArray], Refuse, int]:
    """The time, electrode and well cells of spikes, and how many rows of remarks lay among them."""
    wanted = [heading.time, heading.electrode, *([] if heading.well is None else [heading.well])]
    columns = Columns(text, heading.row, heading.first_data_row, wanted)
    times, electrodes = columns.cells[:2]
    no_time, no_electrode = pc.equal(times, ""), pc.equal(electrodes, "")
    leading = columns.cells[int(heading.electrode < heading.time)]
    comment = pc.or_(pc.starts_with(leading, "# "), pc.equal(leading, "#"))
    remark = pc.or_(comment, _words_alone(leading, pc.xor(no_time, no_electrode)))
    if heading.first_data_row > heading.row.number:
        remark = pc.or_(remark, pc.equal(times, heading.row.cells[heading.time]))
    is_spike = pc.invert(pc.or_(remark, pc.and_(no_time, no_electrode)))

    def refuse(spike: int, problem: str) -> NoReturn:
        index = int(np.flatnonzero(is_spike.to_numpy())[spike])
        raise InputError(f"row {columns.row_number(index)}: {problem}")

    width = len(heading.row.cells)
    for number, row in columns.ragged.items():
        if any(row[width:]) and not row[0].startswith("#") and re.search(r"\d", row[heading.time]):
            raise InputError(
                f"row {number} has {len(row)} cells under {width} headings; "
                "numbers with a decimal comma need quotes, or semicolons between cells"
            )
    if not pc.any(is_spike).as_py():
        raise InputError("the table has its headings but no spikes")
    if pc.all(is_spike).as_py():
        return columns.cells, refuse, 0
    return [cells.filter(is_spike) for cells in columns.cells], refuse, pc.sum(remark).as_py()


def _words_alone(cells: pa.ChunkedArray, alone: pa.ChunkedArray) -> pa.ChunkedArray:
    """A line of prose, such as a footer. A lone number or label is half a spike, and is refused."""
    if not pc.any(alone).as_py():
        return alone
    return pc.and_(
        alone, pc.match_substring_regex(pc.if_else(alone, cells, ""), r"^#|^```|\pL{3}.* ")
    )


def _times(cells: pa.ChunkedArray, heading: Heading, refuse: Refuse) -> NDArray[np.float64]:
    """Numbers with a decimal point or comma, whichever the whole column agrees on."""
    fits = {mark: pc.match_substring_regex(cells, _NUMBER[mark]) for mark in _marks(cells)}
    marks = [mark for mark, fit in fits.items() if pc.all(fit).as_py()]
    if not marks:
        spike = max(pc.index(fit, False).as_py() for fit in fits.values())
        value = cells[spike].as_py()
        refuse(spike, f"the time {value!r} is not a number" if value else "the time is missing")
    readings = [_numbers(cells, mark) for mark in marks]
    if len(readings) == 1:
        return readings[0]
    differing = np.flatnonzero(readings[0] != readings[-1])
    if len(differing) and (heading.per_second or 1) > 1:
        spike = int(differing[0])
        refuse(
            spike,
            f"the time {cells[spike].as_py()!r} could be {readings[0][spike]:g} or "
            f"{readings[-1][spike]:g}; save the column without thousands separators, or in seconds",
        )
    # Spikes are never timed in whole seconds, so there the mark is the decimal one.
    return min(readings, key=lambda reading: float(np.abs(reading).sum()))


def _marks(cells: pa.ChunkedArray) -> list[str]:
    """The first rows rule out a decimal mark cheaply, for all but odd tables."""
    head = cells[:1000]
    marks = [mark for mark in ".," if pc.all(pc.match_substring_regex(head, _NUMBER[mark])).as_py()]
    return marks or [".", ","]


def _numbers(cells: pa.ChunkedArray, mark: str) -> NDArray[np.float64]:
    if mark == ".":
        with suppress(pa.ArrowInvalid):  # Only thousands separators can be in the way.
            return np.asarray(pc.cast(cells, pa.float64()))
    digits = pc.replace_substring_regex(cells, rf"[^-+\deE{mark}]", "")
    return np.asarray(pc.cast(pc.replace_substring(digits, mark, "."), pa.float64()))


def _labels(
    cells: pa.ChunkedArray, kind: str, refuse: Refuse
) -> tuple[NDArray[np.int32], list[str]]:
    """Each spike's index into the sorted labels. 7, 07 and 7.0 are one label, as are a1 and A1."""
    distinct = pc.unique(cells)
    if len(distinct) > MAX_LABELS:
        raise InputError(f"it names {len(distinct):,} {kind}s; allowed: up to {MAX_LABELS:,}")
    indices = np.asarray(pc.index_in(cells, distinct))
    labels = []
    for index, label in enumerate(distinct.to_pylist()):
        if _MISSING.fullmatch(label):
            refuse(
                int(np.argmax(indices == index)), f"the {kind} is missing; is the file cut short?"
            )
        whole = re.fullmatch(r"\+?0*(\d+)(?:[.,]0{0,2}|\.0+(?:e\+00)?)?", label)
        if not whole and re.fullmatch(r"-?\d*\.\d+(?:[eE][-+]?\d{1,2})?", label):
            if float(label) % 1:
                refuse(int(np.argmax(indices == index)), f"{label!r} is not a whole {kind} number")
            label = f"{float(label):.0f}"
        labels.append(whole[1] if whole else label.upper())
    names, numbers = _numbered(labels)
    return numbers[indices], names


def _numbered(labels: list[str]) -> tuple[list[str], NDArray[np.int32]]:
    """The distinct labels with A2 before A10, and each label's place among them."""
    names = sorted(set(labels), key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
    places = {name: place for place, name in enumerate(names)}
    return names, np.array([places[label] for label in labels], np.int32)
