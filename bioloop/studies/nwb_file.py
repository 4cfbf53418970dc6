"""A new NWB file, which appears whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pynwb import NWBHDF5IO

from bioloop.errors import Fault, InputError


@contextmanager
def writing(path: Path, most_bytes: int) -> Iterator[NWBHDF5IO]:
    partial = path.with_name(f".{os.getpid()}.partial.nwb")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    try:
        # Asked beforehand, since HDF5 crashes the process when a write fails.
        if (free_bytes := shutil.disk_usage(partial).free) < most_bytes:
            raise Fault(
                f"cannot write {path}: it may take {most_bytes / 1e6:,.0f} MB, and its disk has "
                f"{free_bytes / 1e6:,.0f} MB free"
            )
        with NWBHDF5IO(partial, "w") as io:
            yield io
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)
