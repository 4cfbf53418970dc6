"""Lays `--set KEY=VALUE` and other tables of settings over one another."""

import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

from bioloop.errors import InputError

MAX_DEPTH = 8
MAX_VALUE_LENGTH = 20_000


def normal_key(typed: str) -> str:
    return typed.strip().lower().replace("-", "_")


def merge(base: Mapping[str, Any], over: Mapping[str, Any], path: str = "") -> dict[str, Any]:
    """`base` with `over` laid on it. Keys may be dotted, in any case, with - for _."""
    merged, seen = dict(base), set()
    for typed, value in over.items():
        key, _, rest = normal_key(str(typed)).partition(".")
        if (key, rest) in seen:
            raise InputError(f"{path}{typed} is given twice, in different spellings")
        seen.add((key, rest))
        if path.count(".") > MAX_DEPTH:
            raise InputError(f"{path}{key} is nested more than {MAX_DEPTH} deep")
        if rest:
            value = {rest: value}
        if isinstance(value, Mapping):
            below = merged.get(key)
            value = merge(below if isinstance(below, dict) else {}, value, f"{path}{key}.")
        merged[key] = value
    return merged


def apply(values: Mapping[str, Any], assignments: Iterable[str]) -> dict[str, Any]:
    """Each value is read as TOML; what is not TOML, such as a bare word, is text."""
    merged = dict(values)
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise InputError(f"--set {assignment!r} is not KEY=VALUE, such as tick_hz=100")
        if len(text) > MAX_VALUE_LENGTH:
            raise InputError(f"--set {key} is longer than {MAX_VALUE_LENGTH} characters")
        spelled = text.lower() if text.lower() in ("true", "false") else text
        try:
            value = tomllib.loads(f"value = {spelled}")["value"]
        except (tomllib.TOMLDecodeError, RecursionError):
            value = float(text) if text.lstrip("+-").replace(".", "", 1).isdecimal() else text
        merged = merge(merged, {key: value})
    return merged
