"""Where bioloop keeps things, and how a file is replaced or held safely."""

import fcntl
import os
from pathlib import Path

from bioloop.errors import InputError


def home() -> Path:
    """The folder for culture profiles and sessions."""
    return Path(os.environ.get("BIOLOOP_HOME") or "~/bioloop-data").expanduser().absolute()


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
