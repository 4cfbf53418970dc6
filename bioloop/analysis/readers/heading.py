"""Finds which row of a table names its columns, which columns matter, and the unit of time."""

import re
from dataclasses import dataclass

from bioloop.analysis.readers.cells import Row, first_rows
from bioloop.errors import InputError

_TIME = re.compile(r"(?:spike ?)?(?:time ?stamps?|times?|t)(?: in)?(?: (?P<unit>[^ ]+))?")
_UNITS = {
    r"s|secs?|seconds?": 1.0,
    r"ms|msecs?|milliseconds?": 1e3,
    r"[uμ]s|[uμ]secs?|microseconds?": 1e6,
    r"ns|nanoseconds?": 1e9,
    r"mins?|minutes?": 1 / 60,
}
_SUFFIX = r"s?(?: ?(?:id|no|nr|number|index|label|name))?"
# In order of preference: a table of sorted units may also name their electrodes.
_ELECTRODE = [
    f"(?:{name}){_SUFFIX}" for name in ("electrode|elec", "channel|chan|ch", "unit|neuron")
]
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*(?:[eE][-+]?\d+)?")
_LABEL = re.compile(r"[A-Za-z_]*\d\w*(?:\.\d*0(?:e\+0\d)?)?")


@dataclass(frozen=True)
class Heading:
    row: Row
    first_data_row: int
    time: int
    electrode: int
    well: int | None = None
    per_second: float | None = None
    """None if the table does not name its unit."""


def find_heading(text: bytes) -> Heading:
    rows = {(row.number, row.delimiter): row for row in first_rows(text)}
    for row in rows.values():
        if heading := _named(row, rows.get((row.number + 1, row.delimiter))):
            return heading
    if heading := _unnamed(list(rows.values())):
        return heading
    first_line = text[:80].decode(errors="replace").strip().splitlines()[:1]
    raise InputError(
        "found no row that names a time and an electrode column, such as time_s,electrode; "
        f"the file begins {''.join(first_line)!r}"
    )


def _named(row: Row, below: Row | None) -> Heading | None:
    names = [_plain(cell) for cell in row.cells]

    def matching(pattern: str | re.Pattern[str]) -> list[int]:
        return [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]

    times = matching(_TIME)
    electrodes = next(filter(None, map(matching, _ELECTRODE)), [])
    if not times or not electrodes or _is_prose(row):
        return None
    units = {index: _per_second(names[index]) for index in times}
    times = [index for index in times if units[index]] or times
    if len(electrodes) > 1 or len({units[index] for index in times}) < len(times):
        rivals = ", ".join(row.cells[index] for index in (electrodes if electrodes[1:] else times))
        raise InputError(f"row {row.number} has rival columns ({rivals}); keep one of them")
    time = times[0]
    if units[time] is None and _unit(names[time]):
        raise InputError(
            f"the unit of column {row.cells[time]!r} is not known; give times in s, ms or us"
        )
    well = next(iter(matching("well" + _SUFFIX)), None)
    unit_below = below.cells[time] if below and time < len(below.cells) else ""
    if (scale := _per_second(f"time {_plain(unit_below)}")) and units[time] in (None, scale):
        return Heading(row, row.number + 2, time, electrodes[0], well, scale)
    return Heading(row, row.number + 1, time, electrodes[0], well, units[time])


def _is_prose(row: Row) -> bool:
    """A title such as "Spike times by electrode" splits at spaces, too."""
    known = [_TIME.pattern, *_ELECTRODE, r"(?:well|amp).*|"]
    return row.delimiter == " " and not all(
        any(re.fullmatch(pattern, _plain(cell)) for pattern in known) for cell in row.cells
    )


def _unnamed(candidates: list[Row]) -> Heading | None:
    """Two columns with no heading are clear if only one of them holds fractions."""
    for delimiter in ";\t|, ":
        rows = [row for row in candidates if row.delimiter == delimiter][:50]
        for time in (0, 1):
            if (
                rows
                and all(
                    len(row.cells) == 2 and _LABEL.fullmatch(row.cells[1 - time]) for row in rows
                )
                and any(_FRACTION.fullmatch(row.cells[time]) for row in rows)
            ):
                return Heading(rows[0], rows[0].number, time, 1 - time)
    return None


def _plain(name: str) -> str:
    """Lower-case words, so that `Time (ms)`, `time_ms` and `timeMs` are one name."""
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold()
    return re.sub(r"[\W_]+", " ", words).strip()


def _unit(name: str) -> str:
    match = _TIME.fullmatch(name)
    return (match and match["unit"]) or ""


def _per_second(name: str) -> float | None:
    return next((scale for unit, scale in _UNITS.items() if re.fullmatch(unit, _unit(name))), None)
