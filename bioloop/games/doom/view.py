"""What the engine reports, and the observation and reward that are made of it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bioloop.games.doom.settings import DoomSettings

SLOTS, PER_SLOT, OF_PLAYER = 5, 10, 9
SCALARS = OF_PLAYER + SLOTS * PER_SLOT
EVENTS = ("enemy_kill", "took_damage", "ammo_waste", "armor_pickup")
_EMPTY_SLOT = [1.0] + [0.0] * (PER_SLOT - 1)


class Sight(NamedTuple):
    scenario_reward: float
    over: bool
    timed_out: bool
    monsters: list[list[float]]
    """Each one's id, x, y, facing in degrees, and velocity in x and y."""
    pixels: bytes
    kills: float
    health: float
    ammo: float
    weapon: float
    armor: float
    x: float
    y: float
    heading_degrees: float
    velocity_x: float
    velocity_y: float

    def nearest(self) -> list[list[float]]:
        return sorted(self.monsters, key=lambda it: math.hypot(it[1] - self.x, it[2] - self.y))

    def bearing(self, monster: list[float]) -> float:
        """Radians to the left of straight ahead."""
        direction = math.atan2(monster[2] - self.y, monster[1] - self.x)
        return math.remainder(direction - math.radians(self.heading_degrees), math.tau)


def observation_of(sight: Sight, pixel_count: int) -> NDArray[np.float32]:
    """Enemies come nearest first, and as the player sees them: ahead and to the left."""
    heading = math.radians(sight.heading_degrees)
    sine, cosine = math.sin(heading), math.cos(heading)
    values = [sight.kills / 16 - 1, sight.health / 50 - 1, sight.ammo / 12.5 - 1]
    values += [sight.x / 1024, sight.y / 1024, sine, cosine]
    values += _turned(sight.velocity_x / 50, sight.velocity_y / 50, sine, cosine)
    monsters = sight.nearest()[:SLOTS]
    for _, x, y, facing_degrees, velocity_x, velocity_y in monsters:
        ahead, left = _turned(x - sight.x, y - sight.y, sine, cosine)
        distance, facing = math.hypot(ahead, left) or 1, math.radians(facing_degrees) - heading
        values += [math.tanh(distance / 512), left / distance, ahead / distance]
        # A monster is about 64 units wide, so the last of these says whether a shot would hit.
        values += [math.sin(facing), math.cos(facing), ahead / 1024, math.tanh(left / 64)]
        values += [*_turned(velocity_x / 50, velocity_y / 50, sine, cosine), 1]
    observation = np.zeros(SCALARS + pixel_count, np.float32)
    observation[:SCALARS] = values + _EMPTY_SLOT * (SLOTS - len(monsters))
    if sight.pixels:
        observation[SCALARS:] = np.frombuffer(sight.pixels, np.uint8) / np.float32(255)
    return observation.clip(-1, 1)


def _turned(x: float, y: float, sine: float, cosine: float) -> tuple[float, float]:
    return x * cosine + y * sine, y * cosine - x * sine


def judge(before: Sight, after: Sight, settings: DoomSettings) -> tuple[float, list[str]]:
    """A step's reward and events."""
    kills = max(0, after.kills - before.kills)
    damage = max(0, before.health - max(0, after.health))
    # Changing weapons changes the count too.
    fired = max(0, before.ammo - after.ammo) if after.weapon == before.weapon else 0
    reward = (
        settings.kill_reward * kills
        - settings.damage_penalty * damage
        - settings.ammo_penalty * fired
        + settings.scenario_reward * after.scenario_reward
        + settings.aim_reward * _aim_gained(before, after)
    )
    happened = kills, damage, fired, after.armor > before.armor
    return reward, [kind for kind, amount in zip(EVENTS, happened, strict=True) if amount]


def _aim_gained(before: Sight, after: Sight) -> float:
    """On one and the same enemy. The root makes the last few degrees count the most."""
    for target in before.nearest()[:1]:
        for moved in after.monsters:
            if moved[0] == target[0]:
                return math.sqrt(abs(before.bearing(target))) - math.sqrt(abs(after.bearing(moved)))
    return 0.0
