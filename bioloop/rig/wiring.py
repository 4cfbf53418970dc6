"""Which electrodes do what in a session. Calibration chooses it; settings can override it."""

from dataclasses import dataclass

from bioloop.errors import InputError
from bioloop.rig.geometry import Geometry
from bioloop.rig.slots import SlotGrid


@dataclass(frozen=True)
class Wiring:
    encoding: tuple[int, ...]
    readout: tuple[int, ...]
    feedback: tuple[int, ...]
    min_amplitudes_ua: tuple[float, ...]
    """One for each encoding electrode, as is the maximum."""
    max_amplitudes_ua: tuple[float, ...]
    feedback_amplitude_ua: float
    phase_us: int
    slot_us: int
    blank_us: int
    count_until_us: int

    def grid(self, origin_us: int) -> SlotGrid:
        return SlotGrid(origin_us, self.slot_us, self.blank_us, self.count_until_us)

    def check(self, geometry: Geometry) -> None:
        """Refuse a wiring in which anything but neurons could join encoder to decoder."""
        roles: dict[int, str] = {}
        usable = set(geometry.usable)
        for role in ("encoding", "feedback", "readout"):
            key = f"stimulation.{role}_electrodes"
            if not getattr(self, role):
                raise InputError(f"{key} is empty; it needs at least one electrode")
            for electrode in getattr(self, role):
                if electrode not in usable:
                    raise InputError(
                        f"{key} holds {electrode}; allowed: 0 to {geometry.count - 1}, "
                        f"except the reserved {list(geometry.reserved)}"
                    )
                if electrode in roles:
                    raise InputError(
                        f"{key} holds {electrode}, which is already in {roles[electrode]}; "
                        "an electrode has one role, and a stimulated one is never read"
                    )
                roles[electrode] = key
        slot_ms, blank_ms = self.slot_us / 1000, self.blank_us / 1000
        if self.count_until_us > self.slot_us:
            raise InputError(
                f"stimulation.count_until_ms is {self.count_until_us / 1000:g}; allowed: up to "
                f"the slot's {slot_ms:g} ms"
            )
        if 2 * (self.count_until_us - self.blank_us) < self.slot_us:
            raise InputError(
                f"stimulation.blank_ms of {blank_ms:g} and count_until_ms of "
                f"{self.count_until_us / 1000:g} count under half of each {slot_ms:g} ms slot "
                f"(1 / max_frequency_hz); allowed: at least {slot_ms / 2:g} ms between them"
            )
