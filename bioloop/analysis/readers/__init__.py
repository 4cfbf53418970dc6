"""Reads a recording in any known format, told apart by content and not by file name."""

import csv
import zlib
from importlib import import_module
from pathlib import Path
from zipfile import BadZipFile

from bioloop.analysis.recording import Recording
from bioloop.errors import InputError
from bioloop.record.manifest import MANIFEST

SUFFIXES = frozenset(
    {".h5", ".hdf5", ".hdf", ".nwb", ".mat", ".csv", ".tsv", ".txt", ".gz", ".xlsx"}
)
"""Of the files that are taken for recordings in a folder."""

# By a file's first bytes. Readers load on first use, because their libraries are slow to import.
_READERS = {b"\x89HDF": "hdf5", b"MATLAB": "meanap"}
# What the format libraries raise for a file that is cut short or not laid out as it should be.
_DAMAGE = (
    OSError,
    EOFError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    SyntaxError,
    BadZipFile,
    csv.Error,
    zlib.error,
)


def read(path: str | Path) -> list[Recording]:
    """One recording for each well of a file or bioloop session. Raises InputError otherwise."""
    path = Path(path).expanduser()
    reader = import_module(f"{__name__}.{_reader_name(path)}")
    try:
        return list(reader.read(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _DAMAGE as error:
        raise InputError(f"{path}: the file is truncated or damaged ({error})") from error


def is_session(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def looks_like_recording(path: Path) -> bool:
    return is_session(path) or (path.suffix.lower() in SUFFIXES and not path.is_dir())


def is_read_by_arrow(path: Path) -> bool:
    return is_session(path) or (path.is_file() and _reader_name(path) == "table")


def _reader_name(path: Path) -> str:
    if is_session(path):
        return "session"
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is neither a regular file nor a bioloop session")
    try:
        with path.open("rb") as file:
            start = file.read(8)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not start:
        raise InputError(f"{path}: the file is empty")
    return next((name for magic, name in _READERS.items() if start.startswith(magic)), "table")
