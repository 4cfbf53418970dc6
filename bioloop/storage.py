"""Where bioloop keeps things, and how a file is replaced or held safely."""

import fcntl
import hashlib
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bioloop.errors import InputError

MAX_ID_LENGTH = 100


def home() -> Path:
    """The folder for culture profiles and sessions."""
    return Path(os.environ.get("BIOLOOP_HOME") or "~/bioloop-data").expanduser().absolute()


@contextmanager
def using_home(folder: Path) -> Iterator[None]:
    """For benchmarks and studies, whose records do not belong among a lab's."""
    usual = home()
    os.environ["BIOLOOP_HOME"] = str(folder)
    try:
        yield
    finally:
        os.environ["BIOLOOP_HOME"] = str(usual)


def culture_folder(culture_id: str) -> Path:
    """An id is any short text, never a path. Ids that differ only in case share one dose."""
    name = unicodedata.normalize("NFKC", culture_id).strip().casefold()
    if not 0 < len(name) <= MAX_ID_LENGTH or not name.isprintable():
        raise InputError(
            f"culture id {culture_id[:MAX_ID_LENGTH]!r} must be 1 to {MAX_ID_LENGTH} printable "
            "characters"
        )
    readable = re.sub(r"[^a-z0-9]+", "-", name).strip("-")[:40] or "culture"
    return home() / "cultures" / f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:10]}"


def write_atomically(path: Path, content: bytes) -> None:
    """After a crash or a full disk, `path` holds the old content or the new, never a mix."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def require_version(found: object, newest: int, path: Path) -> None:
    """Refuse a stored file whose format this release does not know."""
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise InputError(
            f"{path} has format version {found}, and this bioloop reads up to {newest}; "
            "upgrade bioloop to open it"
        )


class Claim:
    """Sole use of `what`. The system releases it when the process ends, however it ends."""

    def __init__(self, path: Path, what: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._descriptor: int | None = os.open(path, os.O_RDONLY | os.O_CREAT, 0o644)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release()
            raise InputError(
                f"{what} is in use by another bioloop process; one controller at a time"
            ) from None

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
