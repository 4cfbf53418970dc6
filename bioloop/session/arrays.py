"""Opens any array from its SPEC, behind the safety gate."""

from collections.abc import Mapping

from bioloop.arrays.registry import DriverRequest, open_driver
from bioloop.rig.array import Array
from bioloop.rig.limits import Limits


def open_array(
    spec: str,
    *,
    fast: bool = False,
    options: Mapping[str, object] | None = None,
    limits: Limits | None = None,
) -> Array:
    """`fast` asks for virtual time; `options` are the driver's own; `limits` can only lower."""
    return Array(open_driver(DriverRequest(spec, fast, options or {})), limits)
