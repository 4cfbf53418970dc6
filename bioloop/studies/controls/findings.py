"""The form of every answer: an effect, its interval, and a plain sentence."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import inf, sqrt
from statistics import fmean, variance
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from bioloop.studies.controls.stored import Interval
from bioloop.studies.groups import interval_text
from bioloop.studies.scores import Floats, shown
from bioloop.studies.statistics import MAX_CULTURES, critical_t, cultures_needed

QUESTIONS = {
    1: "Does play depend on the culture's response?",
    2: "How much does the software do?",
    3: "Did the culture change, and because of feedback?",
}
Verdict = Literal["yes", "no", "not enough data", "unreliable", "measured"]
UNKNOWN: Verdict = "not enough data"


@dataclass(frozen=True)
class Finding:
    question: int
    name: str
    verdict: Verdict
    """`measured` is a figure that tests no claim."""
    sentence: str
    measure: str | None = None
    effect: float | None = None
    low: float | None = None
    high: float | None = None
    more_minutes: float | None = None
    more_cultures: int | None = None


def sized(measure: str, interval: Interval) -> dict[str, Any]:
    """As fields of a `Finding`."""
    return {"measure": measure} | interval.model_dump()


def in_words(interval: Interval, measure: str, difference: bool = True) -> str:
    ends = interval_text((interval.low, interval.high), measure, difference)
    return f"{shown(interval.effect, measure, difference)} (95% interval {ends})"


@dataclass(frozen=True)
class Sample:
    """One value from each of two or more units: rounds of one culture, or cultures."""

    units: int
    mean: float
    spread: float
    bounds: tuple[float, float] = (-inf, inf)
    """What the mean can be."""

    @classmethod
    def of(
        cls,
        values: Sequence[float],
        bounds: tuple[float, float] = (-inf, inf),
        least_variance: float = 0,
    ) -> Self:
        return cls(len(values), fmean(values), sqrt(max(variance(values), least_variance)), bounds)

    @property
    def interval(self) -> Interval:
        margin = critical_t(self.units - 1) * self.spread / sqrt(self.units)
        low, high = np.clip([self.mean - margin, self.mean + margin], *self.bounds).tolist()
        return Interval(effect=self.mean, low=low, high=high)

    def more_units(self, effect: float) -> int:
        """To find a mean of `effect` in 80% of tries."""
        needed = cultures_needed(effect / self.spread, paired=True) if self.spread else 0
        return max(1, (MAX_CULTURES if needed is None else needed) - self.units)


def ratio_by_unit(numerators: ArrayLike, denominators: ArrayLike) -> Floats:
    """Values whose mean is the ratio of the sums, and whose spread gives that ratio's error.

    A unit with nothing in its denominator, such as a block that met no ball, still has one.
    """
    above, below = np.asarray(numerators, np.float64), np.asarray(denominators, np.float64)
    ratio = above.sum() / below.sum()
    return np.asarray(ratio + (above - ratio * below) / below.mean())


@dataclass(frozen=True)
class Answers:
    """For one culture, or for the cultures that had one treatment."""

    name: str
    cultures: int
    sessions: int
    findings: list[Finding]
    arms: list[dict[str, Any]]
    caveats: list[str]
    controlled: bool
    """Whether controls were run after any session, or any had replayed feedback."""

    def __getitem__(self, name: str) -> Finding:
        return {finding.name: finding for finding in self.findings}[name]

    def by_question(self) -> dict[str, list[Finding]]:
        return {
            f"{number}. {text}": [each for each in self.findings if each.question == number]
            for number, text in QUESTIONS.items()
        }


def tables_of(groups: Sequence[Answers]) -> dict[str, list[dict[str, Any]]]:
    """The rows of the CSV files and of `--json`."""
    return {
        "controls": [
            {"group": group.name, "cultures": group.cultures} | asdict(finding)
            for group in groups
            for finding in group.findings
        ],
        "control_arms": [{"group": group.name} | arm for group in groups for arm in group.arms],
        "control_caveats": [
            {"group": group.name, "caveat": caveat} for group in groups for caveat in group.caveats
        ],
    }
