"""Where an array's electrodes are and what they are made of."""

import hashlib
import json
from dataclasses import dataclass

from bioloop.errors import InputError

MAX_ELECTRODES = 1024


@dataclass(frozen=True)
class Geometry:
    """An electrode's number is its index in `positions_um`."""

    name: str
    positions_um: tuple[tuple[float, float], ...]
    reserved: tuple[int, ...] = ()
    """Never stimulated or read: references, grounds and unconnected pads."""
    area_um2: float | None = None
    """Of the smallest contact. Without it and the material, the gate passes no pulse."""
    material: str | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.count <= MAX_ELECTRODES:
            raise InputError(
                f"array {self.name} has {self.count} electrodes; allowed: 1 to {MAX_ELECTRODES}"
            )
        if self.area_um2 is not None and not 0 < self.area_um2 < 1e8:
            raise InputError(f"electrode area is {self.area_um2} µm²; allowed: above 0, below 1e8")

    @property
    def count(self) -> int:
        return len(self.positions_um)

    @property
    def usable(self) -> tuple[int, ...]:
        return tuple(sorted(set(range(self.count)) - set(self.reserved)))

    @property
    def fingerprint(self) -> str:
        """The same for two arrays with one layout, whatever they are called or reached by."""
        positions = [[round(float(x), 1), round(float(y), 1)] for x, y in self.positions_um]
        layout = json.dumps([positions, sorted(self.reserved)])
        return hashlib.sha256(layout.encode()).hexdigest()[:16]


def standard_grid(area_um2: float | None = 707.0, material: str | None = "TiN") -> Geometry:
    """8 x 8 at 200 µm, numbered 8 * column + row, without corners and with reference 4.

    This is the CL1's and the MCS 60MEA's layout. The defaults are 30 µm titanium nitride discs.
    """
    positions = tuple((200.0 * (index // 8), 200.0 * (index % 8)) for index in range(64))
    return Geometry("8x8-200um", positions, (0, 4, 7, 56, 63), area_um2, material)
