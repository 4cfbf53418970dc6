"""What an operator may change during play. None of it can add to the dose that was planned."""

from collections import defaultdict
from collections.abc import Callable

from bioloop.feedback.outcome import Feedback
from bioloop.games.guest import Guest
from bioloop.games.match import Match
from bioloop.games.pong.engine import LEFT
from bioloop.games.pong.env import PongEnv
from bioloop.rig.driver import Capabilities
from bioloop.rig.signals import Pulse


class Interventions:
    def __init__(self, match: Match, feedback: Feedback, device: Capabilities) -> None:
        self.strength = 1.0
        """The share of the planned stimulation that is given."""
        self._device = device
        self._owed: defaultdict[int, float] = defaultdict(float)
        self.powers: dict[str, Callable[[str], bool]] = {"strength": self._set_strength}
        self._feedback, env = feedback, match.env.unwrapped
        self.guest = Guest(env.table, LEFT) if isinstance(env, PongEnv) else None
        if self.guest:
            self.powers |= self.guest.powers | {"physics": self._change_physics}

    def weakened(self, pulses: list[Pulse]) -> list[Pulse]:
        """Smaller pulses, or fewer on a device that stores one shape for each electrode."""
        if self.strength == 1:
            return pulses
        if self._device.armed_sites:
            return [pulse for pulse in pulses if self._is_due(pulse.electrode)]
        return [self._smaller(pulse) for pulse in pulses]

    def _is_due(self, electrode: int) -> bool:
        due, self._owed[electrode] = divmod(self._owed[electrode] + self.strength, 1)
        return bool(due)

    def _smaller(self, pulse: Pulse) -> Pulse:
        # The gate refuses what is weaker than the device can balance.
        share = min(1, max(self.strength, self._device.weakest_ua / abs(pulse.first_ua)))
        return pulse._replace(first_ua=share * pulse.first_ua, second_ua=share * pulse.second_ua)

    def _change_physics(self, detail: str) -> bool:
        assert self.guest
        changed = self.guest.powers["physics"](detail)
        # The plan bounds the feedback's dose by a most hits and misses a minute.
        self._feedback.rare_events &= not self.guest.has_hastened
        return changed

    def _set_strength(self, detail: str) -> bool:
        share = float(detail)
        if changed := 0 < share <= 1 and share != self.strength:
            self.strength = share
        return changed
