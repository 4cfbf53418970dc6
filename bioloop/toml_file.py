"""Reads a TOML file as people save it: session, sweep, rig and plan files."""

import re
import tomllib
from pathlib import Path
from typing import Any

import charset_normalizer

from bioloop.errors import InputError
from bioloop.overrides import merge
from bioloop.storage import require_version

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 20


def read_toml(path: Path) -> dict[str, Any]:
    """Without its `format_version`, which is 1 unless the file says."""
    values = _parsed(path)
    if type(version := values.pop("format_version", 1)) is not int:
        raise InputError(f"{path}: format_version is {version!r}; allowed: {FORMAT_VERSION}")
    require_version(version, FORMAT_VERSION, path)
    return values


def _parsed(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise InputError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        text = charset_normalizer.from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
        if text is None:
            raise InputError("it is not text")
        return merge({}, tomllib.loads(str(text)))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}{_hint(error, str(text))}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def _hint(error: tomllib.TOMLDecodeError, text: str) -> str:
    """Escapes show up the curly quotes and no-break spaces that a word processor leaves."""
    if not (place := re.search(r"at line (\d+)", str(error))):
        return ""
    line = text.split("\n")[int(place[1]) - 1].rstrip("\r")
    return (
        f". That line is {line[:80]!a}; write key = value, with text in plain double quotes, "
        "a decimal point in numbers, and / in paths"
    )
