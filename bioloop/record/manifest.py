"""A record's folder, and the `session.json` that says what it holds."""

import json
import os
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import bioloop
from bioloop.errors import InputError
from bioloop.storage import home, require_version, write_atomically

FORMAT_VERSION = 1
MANIFEST = "session.json"
_LIBRARIES = ("numpy", "numba", "torch", "onnxruntime", "gymnasium", "pyarrow")


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def versions() -> dict[str, str]:
    ours = {"bioloop": bioloop.__version__, "python": platform.python_version()}
    return ours | {name: version(name) for name in _LIBRARIES} | {"host": platform.platform()}


def check_unused(out: Path) -> None:
    """A folder counts as empty if a command was killed in it before it had stored anything."""
    stored = (path for path in out.glob("*") if not any(map(path.match, (".lock", ".*.partial"))))
    if out.exists() and (not out.is_dir() or any(stored)):
        raise InputError(f"{out} already exists and is not an empty folder; name a new one")
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise InputError(f"cannot record in {out}: {nearest} is not a folder that you may write in")


def new_directory(name: str, out: Path | None = None) -> Path:
    """`out` if it is new or empty, or else a dated folder under BIOLOOP_HOME. Never a used one."""
    try:
        if out is not None:
            check_unused(out)
            out.mkdir(parents=True, exist_ok=True)
            (out / MANIFEST).touch(exist_ok=False)
            return out.absolute()
        stem = f"{datetime.now():%Y%m%d-%H%M%S}-{name}"
        (home() / "sessions").mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"cannot record in {out or home()}: {error.strerror}") from None
    for attempt in count(1):
        directory = home() / "sessions" / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            directory.mkdir()
        except FileExistsError:
            continue
        break
    return directory


def write_manifest(directory: Path, manifest: dict[str, Any]) -> None:
    text = json.dumps(manifest, indent=1, allow_nan=False, default=str, ensure_ascii=False)
    write_atomically(directory / MANIFEST, text.encode(errors="backslashreplace"))


def read_manifest(directory: Path) -> dict[str, Any]:
    path = directory / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"{directory} is not a bioloop session: {MANIFEST}: {error.strerror}"
        ) from None
    except ValueError as error:
        if not path.stat().st_size:
            raise InputError(f"{directory} has not reached its first tick") from None
        raise InputError(f"{path} is damaged: {error}") from None
    if not isinstance(manifest, dict) or manifest.get("format") != "bioloop-record":
        raise InputError(f"{path} was not written by bioloop")
    require_version(manifest.get("format_version"), FORMAT_VERSION, path)
    return manifest
