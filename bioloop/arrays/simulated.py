"""The `sim:KIND[:SEED]` driver: a simulated culture in this process."""

from bioloop.arrays.in_process import InProcessDriver
from bioloop.arrays.registry import DriverRequest
from bioloop.culture.model import Culture
from bioloop.culture.settings import KINDS, CultureSettings
from bioloop.errors import InputError
from bioloop.rig.driver import ArrayInfo
from bioloop.settings import parse

MAX_SEED_DIGITS = 18


def open_driver(request: DriverRequest) -> InProcessDriver:
    _, *parts = (part.strip().lower() for part in request.spec.split(":"))
    if len(parts) not in (1, 2) or parts[0] not in KINDS:
        raise InputError(
            f"unknown array {request.spec!r}; use sim:KIND[:SEED], where KIND is one of "
            + ", ".join(KINDS)
        )
    kind, seed, *_ = *parts, "0"
    if not (seed.isdecimal() and len(seed) <= MAX_SEED_DIGITS):
        raise InputError(
            f"array {request.spec!r} has seed {seed!r}; allowed: a whole number from 0, "
            f"of up to {MAX_SEED_DIGITS} digits"
        )
    settings = parse(CultureSettings, request.options, prefix="driver")
    return simulated_driver(Culture(kind, int(seed), settings=settings), request.fast)


def simulated_driver(culture: Culture, fast: bool) -> InProcessDriver:
    """Put a culture on a new clock, which starts at the culture's own time."""
    name = f"sim:{culture.kind}:{culture.seed}"
    info = ArrayInfo(name, culture.geometry, simulated=True, virtual_time=fast)
    return InProcessDriver(info, culture)
