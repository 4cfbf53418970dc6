"""DishBrain's three measures of Pong, early in a session against late."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bioloop.studies.groups import Condition, Member
from bioloop.studies.scores import Scores
from bioloop.studies.statistics import estimate

PRESET = "dishbrain"
LONG_ABOVE_HITS = 3
RALLY_MEASURES = {
    "rally_length": ("Rally length, hits", "hits_per_rally"),
    "aces": ("Aces: rallies with no hit", "share"),
    "long_rallies": (f"Long rallies: over {LONG_ABOVE_HITS} hits", "share"),
}
"""Each one's name on the page, and how it is shown."""


def rallies_in(scores: Scores, start: float, end: float) -> dict[str, float | None]:
    """A rally ends with a miss, and belongs to the minute of that miss."""
    balls = scores.series["hit_rate"]
    misses = np.flatnonzero(balls.values == 0)
    ended = balls.minutes[misses]
    lengths = (np.diff(misses, prepend=-1) - 1)[(ended >= start) & (ended < end)]
    values = zip(RALLY_MEASURES, (lengths, lengths == 0, lengths > LONG_ABOVE_HITS), strict=True)
    means = {name: float(each.mean()) if len(lengths) else None for name, each in values}
    return {"rallies": len(lengths)} | means


def _plays_dishbrain(member: Member) -> bool:
    return bool(member.facts["preset"] == PRESET and member.game == "Pong")


def session_rows(condition: Condition) -> Iterator[dict[str, Any]]:
    for member in filter(_plays_dishbrain, condition.members):
        for period, (start, end) in zip(("early", "late"), member.scores.periods, strict=True):
            yield (
                {"condition": condition.name, "culture": member.culture, "period": period}
                | {"start_minute": start, "end_minute": end}
                | rallies_in(member.scores, start, end)
                | {"directory": str(member.directory)}
            )


def condition_rows(condition: Condition) -> Iterator[dict[str, Any]]:
    """Means over cultures, of the sessions that finished a rally in both periods."""
    for name in RALLY_MEASURES if all(map(_plays_dishbrain, condition.members)) else ():
        early, late = (condition.by_culture(partial(_in_period, name, index)) for index in (0, 1))
        change = estimate(late[culture] - early[culture] for culture in early)
        yield {
            "condition": condition.name,
            "measure": name,
            "cultures": change.cultures,
            "early": estimate(early.values()).mean,
            "late": estimate(late.values()).mean,
            "change": change.mean,
            "change_low": change.low,
            "change_high": change.high,
        }


def _in_period(name: str, index: int, scores: Scores) -> float | None:
    both = [rallies_in(scores, *span)[name] for span in scores.periods]
    return None if None in both else both[index]
