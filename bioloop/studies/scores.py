"""How well a session played, from its tables alone, so that an unfinished one counts too."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from bioloop.record.session import Session

Measure = Literal["hit_rate", "mean_score", "reward_per_min"]
MEASURES: tuple[Measure, ...] = get_args(Measure)
NAMES = {
    "hit_rate": "share of balls hit",
    "mean_score": "score of an episode",
    "reward_per_min": "reward a minute",
}
SHARES = ("hit_rate", "share")
HUNDREDTHS = ("hits_per_rally", "spikes_per_pulse", "spikes_per_volley")
Floats = NDArray[np.float64]
MAX_BINS = 20
# Balls that a point of a curve should rest on.
PER_BIN = 15
EARLY_MINUTES, LATE_MINUTES = 5, 15


@dataclass(frozen=True)
class Series:
    """The balls, episodes or ticks whose mean is a measure, each at its minute of play."""

    minutes: Floats
    values: Floats

    def mean(self, start: float = 0, end: float = np.inf) -> float | None:
        values = self.values[(self.minutes >= start) & (self.minutes < end)]
        return float(values.mean()) if len(values) else None

    def binned(self, edges: Floats) -> tuple[Floats, Floats]:
        """Each bin's mean, NaN if it is empty, and how many values that rests on."""
        counts = np.histogram(self.minutes, edges)[0].astype(np.float64)
        sums = np.histogram(self.minutes, edges, weights=self.values)[0]
        return sums / np.where(counts, counts, np.nan), counts


@dataclass(frozen=True)
class Scores:
    minutes: float
    """Of play, without the rests between simulated days."""
    series: dict[Measure, Series]

    @classmethod
    def of(cls, session: Session) -> Self:
        tick_minutes, ticks = session.manifest["period_us"] / 60e6, session.ticks
        balls, episodes = session.events_of("hit", "miss"), session.events_of("episode_end")
        values = {
            "hit_rate": (balls, [kind == "hit" for kind in balls["kind"].to_pylist()]),
            "mean_score": (episodes, episode_scores(session)),
            "reward_per_min": (ticks, ticks["reward"].to_numpy() / tick_minutes),
        }
        series = {}
        for measure in MEASURES:
            table, found = values[measure]
            minutes = (table["tick"].to_numpy() + 0.5) * tick_minutes
            series[measure] = Series(minutes, np.asarray(found, np.float64))
        return cls(ticks.num_rows * tick_minutes, series)

    def curve(self, measure: Measure) -> list[tuple[float, float, float, int]]:
        """The start, end, mean and count of each bin that is not empty."""
        edges = bin_edges([self], measure)
        bins = zip(edges[:-1], edges[1:], *self.series[measure].binned(edges), strict=True)
        return [
            (float(start), float(end), float(mean), int(n)) for start, end, mean, n in bins if n
        ]

    @property
    def periods(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """The first 5 minutes and the last 15; of a shorter session, a quarter and the rest."""
        early = min(EARLY_MINUTES, self.minutes * EARLY_MINUTES / (EARLY_MINUTES + LATE_MINUTES))
        return (0, early), (max(early, self.minutes - LATE_MINUTES), self.minutes)

    def change(self, measure: Measure) -> float | None:
        """The second half of play less the first."""
        series, half = self.series[measure], self.minutes / 2
        early, late = series.mean(end=half), series.mean(start=half)
        return None if early is None or late is None else late - early


def bin_edges(group: Sequence[Scores], measure: Measure) -> Floats:
    """The reward comes with every tick, so it is binned by time: a quarter-minute at least."""
    minutes = max(scores.minutes for scores in group)
    values = max(len(scores.series[measure].values) for scores in group)
    bins = {"hit_rate": values // PER_BIN, "mean_score": values, "reward_per_min": 4 * minutes}
    return np.linspace(0, minutes, 1 + int(np.clip(bins[measure], 2, MAX_BINS)))


def episode_scores(session: Session) -> list[float]:
    details = session.events_of("episode_end")["detail"].to_pylist()
    return [json.loads(detail)["score"] for detail in details]


def usual_measure(group: Sequence[Scores]) -> Measure:
    """The first that every session has, so that none drops out for playing too well or badly."""
    complete = (m for m in MEASURES if all(len(scores.series[m].values) for scores in group))
    return next(complete, "reward_per_min")


def shown(value: float | None, measure: str, difference: bool = False) -> str:
    if value is None:
        return "–"
    if measure in SHARES:
        return f"{100 * value:+.1f} points" if difference else f"{value:.1%}"
    if measure in HUNDREDTHS:
        return format(value, "+" * difference + "z.2f")
    digits = ",.0f" if abs(value) >= 100 else ".3g"
    return format(value, "+" * difference + digits)
