"""Opens the driver that a SPEC names. Third-party drivers register by entry point."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from bioloop.errors import InputError
from bioloop.rig.driver import Driver

ENTRY_POINT_GROUP = "bioloop.drivers"
# Imported only when named: the device agent has neither numba nor pydantic.
BUILT_IN = {
    "sim": "bioloop.arrays.simulated:open_driver",
    "tcp": "bioloop.arrays.remote:open_driver",
    "serial": "bioloop.arrays.remote:open_driver",
    "cl1": "bioloop.arrays.cl1:open_driver",
}
RIG_FILE = "bioloop.arrays.rigs.opening:open_driver"


@dataclass(frozen=True)
class DriverRequest:
    """What a driver's `open_driver` is given."""

    spec: str
    """As typed: the driver's name, then a colon and whatever that driver needs."""
    fast: bool = False
    """Virtual time. A driver that cannot give it must refuse."""
    options: Mapping[str, object] = field(default_factory=dict)
    """The `[driver]` table of the settings. A driver must refuse keys that it does not know."""


def open_driver(request: DriverRequest) -> Driver:
    name = request.spec.partition(":")[0].strip().lower()
    # A driver's own SPEC may end in .toml too.
    is_rig_file = name.endswith(".toml") or (
        request.spec.strip().lower().endswith(".toml") and Path(request.spec).is_file()
    )
    if is_rig_file:
        entry = EntryPoint(name, RIG_FILE, ENTRY_POINT_GROUP)
    elif name in BUILT_IN:
        entry = EntryPoint(name, BUILT_IN[name], ENTRY_POINT_GROUP)
    else:
        registered = entry_points(group=ENTRY_POINT_GROUP)
        if name not in registered.names:
            known = ["sim:KIND[:SEED]", "tcp://HOST:PORT", "serial:PORT", "cl1", "replay:FILE"]
            raise InputError(
                f"unknown array {request.spec!r}; use one of "
                + ", ".join([*known, "a rig's FILE.toml", *sorted(registered.names)])
            )
        entry = registered[name]
    opener: Callable[[DriverRequest], Driver] = entry.load()
    return opener(request)
