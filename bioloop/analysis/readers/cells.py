"""A spreadsheet or delimited text file, as its heading and columns of text."""

import csv
import gzip
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from charset_normalizer import from_bytes

from bioloop.errors import InputError

MAX_BYTES = 2_000_000_000
HEAD_BYTES = 1 << 16
MOST_QUOTED_LINES = 20
DELIMITERS = ",;\t| "

Refuse = Callable[[int, str], NoReturn]
"""Raises for the spike with this index, naming its row."""


@dataclass(frozen=True)
class Row:
    """One of the first rows, split at one of the possible delimiters."""

    number: int
    """Counted from 1, as a spreadsheet shows it."""
    delimiter: str
    cells: list[str]


def load(path: Path) -> tuple[bytes, list[str]]:
    """The table as UTF-8 text, and notes on what was left out."""
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PK\x03\x04":
        return _workbook(path)
    _require_size(path.stat().st_size)
    with (gzip.open if start.startswith(b"\x1f\x8b") else open)(path, "rb") as file:
        content = bytearray()
        while piece := file.read(1 << 24):
            content += piece
            _require_size(len(content))
    # Columns of figures look like noise to the library, so its limit on that is lifted.
    text = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=np.inf).best()
    encoded = b"\0" if text is None else str(text).encode()
    if b"\0" in encoded:
        raise InputError(
            "it is neither text nor a known format (NWB, CL1, MCS or spike-time HDF5, MEA-NAP, "
            "Axion spike list, CSV, .xlsx)"
        )
    return encoded, []


def first_rows(text: bytes) -> Iterator[Row]:
    for number, line in enumerate(text[:HEAD_BYTES].splitlines(), 1):
        decoded = line.decode(errors="replace").removeprefix("# ")  # As numpy writes headings.
        for delimiter in DELIMITERS:
            if delimiter in decoded.strip(" "):
                # In space-aligned text, a unit in brackets belongs to the name before it.
                joined = re.sub(r" +(?=[(\[])", "", decoded) if delimiter == " " else decoded
                yield Row(number, delimiter, _split(joined, delimiter))


class Columns:
    """The wanted columns from row `first` on, as trimmed text; blank where a row is short."""

    def __init__(self, text: bytes, layout: Row, first: int, wanted: Sequence[int]) -> None:
        width = len(layout.cells)
        if layout.delimiter == " ":
            text = re.sub(rb"(?m)^ +| +(?=[ \r\n]|\Z)", b"", text)
        self._first = first
        self.ragged: dict[int, list[str]] = {}
        """By number, the rows that are shorter or longer than `layout`."""

        def keep(row: pyarrow.csv.InvalidRow) -> str:
            self.ragged[row.number] = _split(row.text, layout.delimiter)
            return "skip"

        names = [str(index) for index in wanted]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text if text.endswith((b"\n", b"\r")) else text + b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=False,  # With threads, rows are not numbered.
                skip_rows=first - 1,
                column_names=[str(index) for index in range(width)],
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=keep,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=names, column_types=dict.fromkeys(names, pa.string())
            ),
        )
        _require_closed_quotes(text, first - 1 + table.num_rows + len(self.ragged))
        self.cells = []
        for index, column in zip(wanted, table.columns, strict=True):
            extra = [row[index] if index < len(row) else "" for row in self.ragged.values()]
            whole = pa.chunked_array([*column.chunks, pa.array(extra, pa.string())])
            self.cells.append(pc.utf8_trim(whole, " \t\xa0\"'"))

    def row_number(self, index: int) -> int:
        """Ragged rows come last in `cells`."""
        ragged = np.array(list(self.ragged), np.int64)
        regular = np.delete(np.arange(len(self.cells[0])), ragged - self._first) + self._first
        return int(np.concatenate([regular, ragged])[index])


def _require_closed_quotes(text: bytes, rows: int) -> None:
    """A quoted remark may run over a few lines, but a stray quote would swallow spikes."""
    if quotes := text.count(b'"'):
        lines = text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")
        if lines - rows > (0 if quotes % 2 else MOST_QUOTED_LINES):
            raise InputError(f'a stray quote (") joins {lines - rows + 1:,} lines into one cell')


def _split(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _workbook(path: Path) -> tuple[bytes, list[str]]:
    from openpyxl import load_workbook

    with ZipFile(path) as archive:
        _require_size(sum(member.file_size for member in archive.infolist()))
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError("this zip archive is not an .xlsx workbook; unpack it or save as CSV")
    text = io.StringIO()
    with path.open("rb") as file:
        first, *others = load_workbook(file, read_only=True, data_only=True).worksheets
        first.reset_dimensions()  # Some programs store a wrong size, which would hide rows.
        csv.writer(text).writerows(first.iter_rows(values_only=True))
    return text.getvalue().encode(), [f"only the first sheet, {first.title}, is read"] * bool(
        others
    )


def _require_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"it holds over {MAX_BYTES / 1e9:g} GB of text; use an HDF5 format")
