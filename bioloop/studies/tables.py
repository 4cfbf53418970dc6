"""Rows of a result as CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bioloop.storage import write_atomically

Rows = Sequence[Mapping[str, Any]]


def as_csv(rows: Rows) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0])
    writer.writerows(map(_inert, row.values()) for row in rows)
    return text.getvalue().encode(errors="replace")


def write_tables(folder: Path, tables: Mapping[str, Rows]) -> list[Path]:
    """An empty table has no file, so an earlier one of its name is removed."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name}.csv" for name in tables}
    for name, rows in tables.items():
        if rows:
            write_atomically(paths[name], as_csv(rows))
        else:
            paths[name].unlink(missing_ok=True)
    return [path for name, path in paths.items() if tables[name]]


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
