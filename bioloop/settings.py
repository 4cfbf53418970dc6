"""The base of every group of settings, and errors that name the key and what it allows."""

import json
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from bioloop.errors import InputError

Schema = dict[str, Any]
_TYPE_NAMES = {
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
    "array": "a list such as [1, 2]",
    "object": "a table of settings",
}
_BOUND_NAMES = {
    "minimum": "from",
    "exclusiveMinimum": "above",
    "maximum": "up to",
    "exclusiveMaximum": "below",
    "minItems": "with at least",
    "maxItems": "with at most",
}


class Settings(BaseModel):
    """Immutable, with no unknown keys and no NaN. A field's docstring goes in the manual."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def refuse_unused(self, names: Iterable[str], because: str, prefix: str = "") -> None:
        """A setting that was changed but cannot take effect is a mistake worth stopping for."""
        for name in names:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise InputError(f"{prefix}{name} has no effect {because}")


Model = TypeVar("Model", bound=Settings)


def parse(model: type[Model], values: Mapping[str, object], prefix: str = "") -> Model:
    """Check what a user typed. Strictly, so that `true` is never 1 and "10" never 10."""
    try:
        return model.model_validate_json(json.dumps(dict(values), default=str), strict=True)
    except ValidationError as error:
        schema = model.model_json_schema()
        problems = dict.fromkeys(_explain(found, schema, prefix) for found in error.errors()[:5])
        raise InputError("; ".join(problems)) from None


def leaves(schema: Schema, root: Schema | None = None, prefix: str = "") -> dict[str, Schema]:
    """Each setting's JSON schema, by its dotted key."""
    root = root or schema
    found: dict[str, Schema] = {}
    for name, field in schema["properties"].items():
        group = root["$defs"][field["$ref"].rpartition("/")[2]] if "$ref" in field else field
        if "properties" in group:
            found |= leaves(group, root, f"{prefix}{name}.")
        else:
            found[prefix + name] = field
    return found


def allowed(field: Schema) -> str:
    """The values that a field takes, in words."""
    if "anyOf" in field:
        return " or ".join(allowed(one) for one in field["anyOf"] if one.get("type") != "null")
    if "enum" in field:
        return ", ".join(map(str, field["enum"]))
    bounds = [f"{word} {field[key]:.10g}" for key, word in _BOUND_NAMES.items() if key in field]
    return " ".join([_TYPE_NAMES.get(field.get("type", ""), "a value"), *bounds])


def _explain(error: ErrorDetails, schema: Schema, prefix: str) -> str:
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, ValueError):
        return str(cause)
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    known, prefix = leaves(schema), f"{prefix}." if prefix else ""
    if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        value = error["input"]
        while isinstance(value, dict) and value:
            name, value = next(iter(value.items()))
            key += f".{name}"
        elsewhere = [name for name in known if name.split(".")[-1] == key.split(".")[-1]]
        near = elsewhere or get_close_matches(key, known, n=1)
        hint = f"; did you mean {prefix}{near[0]}?" if near else ""
        return f"unknown setting {prefix}{key}{hint}"
    if error["type"] == "missing":
        return f"{prefix}{key} is missing"
    given = json.dumps(error["input"], default=str, ensure_ascii=False)[:60]
    rule = f"allowed: {allowed(known[key])}" if key in known else error["msg"].lower()
    if key in known and isinstance(error["loc"][-1], int):
        return f"{prefix}{key} holds {given}; allowed: {allowed(_items(known[key]))}"
    return f"{prefix}{key} is {given}; {rule}"


def _items(field: Schema) -> Schema:
    return next((one["items"] for one in field.get("anyOf", [field]) if "items" in one), field)
