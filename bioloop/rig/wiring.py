"""Which electrodes do what in a session. Calibration chooses it; settings can override it."""

import math
from dataclasses import dataclass

from bioloop.errors import InputError
from bioloop.rig.driver import ArrayInfo
from bioloop.rig.geometry import Geometry
from bioloop.rig.signals import Pulse, Purpose, biphasic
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

    def strongest_pulses(self) -> list[Pulse]:
        """One for each stimulated electrode."""
        tops_ua = dict.fromkeys(self.feedback, self.feedback_amplitude_ua)
        tops_ua |= zip(self.encoding, self.max_amplitudes_ua, strict=True)
        return [biphasic(0, *top, self.phase_us, Purpose.PROBE) for top in tops_ua.items()]

    def check_deliverable(self, info: ArrayInfo) -> None:
        """Refuse what the device cannot give, naming the nearest that it can."""
        device, allowed = info.capabilities, f"allowed on array {info.name}:"
        for role in ("encoding", "feedback") if device.sites else ():
            if stray := set(getattr(self, role)) - set(device.sites):
                raise InputError(
                    f"stimulation.{role}_electrodes holds {min(stray)}; {allowed} "
                    f"{list(device.sites)}, which its stimulator is wired to"
                )
        stimulated = {*self.encoding, *self.feedback}
        if device.most_sites and len(stimulated) > device.most_sites:
            feedback = self.feedback[: device.most_sites // 4]
            encoding = self.encoding[: device.most_sites - len(feedback)]
            raise InputError(
                f"the session stimulates {len(stimulated)} electrodes; {allowed} "
                f"{device.most_sites}, such as stimulation.encoding_electrodes = {list(encoding)} "
                f"with stimulation.feedback_electrodes = {list(feedback)}"
            )
        current = device.current_step_ua, device.weakest_ua
        for key, values, (step, least) in (
            ("phase_us", [self.phase_us], (device.phase_step_us, device.phase_step_us)),
            ("max_amplitude_ua", self.max_amplitudes_ua, current),
            ("min_amplitude_ua", self.min_amplitudes_ua, current),
            ("feedback_amplitude_ua", [self.feedback_amplitude_ua], current),
        ):
            for value in values:
                if not math.isclose(value, nearest := max(least, round(value / step) * step)):
                    raise InputError(
                        f"stimulation.{key} is {value:g}; {allowed} multiples of {step:g} from "
                        f"{least:g}, of which the nearest is {nearest:g}"
                    )
        for low_ua, high_ua in zip(self.min_amplitudes_ua, self.max_amplitudes_ua, strict=True):
            if device.armed_sites and low_ua != high_ua:
                raise InputError(
                    f"stimulation.min_amplitude_ua is {low_ua:g}; {allowed} {high_ua:g}, the "
                    "highest, since it cannot change an amplitude while it runs"
                )

    def check(self, geometry: Geometry, shares_sites: bool = False) -> None:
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
                shared = shares_sites and role == "feedback" and electrode in self.encoding
                if electrode in roles and not (shared and roles[electrode] != key):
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
