"""Sessions gathered into conditions, and conditions compared with the culture as the unit."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from math import inf
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import pyarrow.compute as pc

from bioloop.record.session import Session
from bioloop.studies.methods import counted, game_of, interference, replayed_source
from bioloop.studies.scores import MEASURES, NAMES, Measure, Scores, shown, usual_measure
from bioloop.studies.statistics import MAX_CULTURES, POWER, Comparison, Estimate, compare, estimate


@dataclass(frozen=True)
class Member:
    """What a group needs of one session, without its spikes and pulses."""

    directory: Path
    culture: str
    game: str
    scores: Scores
    facts: dict[str, Any]
    statuses: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, session: Session, culture: str) -> Self:
        session = session.only(ticks=["tick", "status", "reward"])
        manifest, scores = session.manifest, Scores.of(session)
        found = pc.value_counts(session.ticks["status"]).to_pylist()
        statuses = Counter({row["values"]: row["counts"] for row in found})
        facts: dict[str, Any] = {
            "preset": manifest["preset"],
            "array": manifest["array"]["name"],
            "simulated": manifest["simulated"],
            "seed": manifest["settings"]["seed"],
            "stop_reason": session.stop_reason,
            "calibration_usable": manifest.get("calibration", {}).get("usable"),
            "play_minutes": scores.minutes,
            **{str(measure): scores.series[measure].mean() for measure in MEASURES},
            "balls": len(scores.series["hit_rate"].values),
            "episodes": len(scores.series["mean_score"].values),
            "ticks": session.ticks.num_rows,
            "late_ticks": statuses["late"] + statuses["skipped"],
            "lost_ticks": statuses["lost"],
            "paused_ticks": statuses["paused"],
            "refused_ticks": statuses["refused"],
            "updates": session.events_of("update").num_rows,
            "replayed_feedback": bool(replayed_source(manifest)),
            "changed_by_hand": " and ".join(interference(session)),
            "max_dose_nc": manifest.get("summary", {}).get("max_dose_nc"),
        }
        game = game_of(manifest["settings"])
        return cls(session.directory, culture, game, scores, facts, statuses)


@dataclass(frozen=True)
class Condition:
    name: str
    members: Sequence[Member]
    measure: Measure
    against: str | None
    """The condition that it is compared with."""

    def by_culture(self, value: Callable[[Scores], float | None]) -> dict[str, float]:
        """Each culture's mean over its sessions, so that playing more often adds no weight."""
        found = defaultdict(list)
        for member in self.members:
            if (one := value(member.scores)) is not None:
                found[member.culture].append(one)
        return {culture: fmean(values) for culture, values in found.items()}

    def scores_between(self, start_minutes: float, end_minutes: float) -> dict[str, float]:
        return self.by_culture(
            lambda one: one.series[self.measure].mean(start_minutes, end_minutes)
        )

    @property
    def scores(self) -> dict[str, float]:
        return self.scores_between(0, inf)

    @property
    def score(self) -> Estimate:
        found = estimate(self.scores.values())
        if self.measure == "hit_rate" and found.low is not None and found.high is not None:
            return replace(found, low=max(found.low, 0), high=min(found.high, 1))
        return found

    @property
    def change(self) -> Estimate:
        return estimate(self.by_culture(lambda scores: scores.change(self.measure)).values())


@dataclass(frozen=True)
class Findings:
    conditions: list[Condition]
    comparisons: list[tuple[Condition, Comparison]]
    effect: float | None

    @classmethod
    def of(
        cls,
        members: Mapping[str, Sequence[Member]],
        against: Mapping[str, str | None],
        measure: Measure | None = None,
        effect: float | None = None,
    ) -> Self:
        """Each game has one measure, and only conditions of one game are compared."""
        played = {name: group for name, group in members.items() if group}
        by_game = defaultdict[str, list[Scores]](list)
        for group in played.values():
            by_game[group[0].game] += [member.scores for member in group]
        conditions = {
            name: Condition(
                name, group, measure or usual_measure(by_game[group[0].game]), against[name]
            )
            for name, group in played.items()
        }
        comparisons = [
            (ours, compare(ours.scores, theirs.scores, effect))
            for ours in conditions.values()
            if (theirs := conditions.get(ours.against or ""))
            and theirs.members[0].game == ours.members[0].game
        ]
        return cls(list(conditions.values()), comparisons, effect)

    def warnings(self) -> list[str]:
        """What went into the means although it may not belong there."""
        facts = [member.facts for condition in self.conditions for member in condition.members]
        counts = {
            "did not complete": sum(one["stop_reason"] != "completed" for one in facts),
            "the operator interfered with": sum(bool(one["changed_by_hand"]) for one in facts),
            "played on a dish that calibration found unusable": sum(
                one["calibration_usable"] is False for one in facts
            ),
        }
        return [
            f"The means include {counted(count, 'session')} that {what}."
            for what, count in counts.items()
            if count
        ]

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        """The rows of the CSV files and of `--json`."""
        return {
            "sessions": [
                {"condition": condition.name, "culture": member.culture}
                | member.facts
                | {"directory": str(member.directory)}
                for condition in self.conditions
                for member in condition.members
            ],
            "cultures": [
                {"condition": c.name, "culture": culture, "measure": c.measure, "value": value}
                for c in self.conditions
                for culture, value in c.scores.items()
            ],
            "conditions": [
                {"condition": c.name, "measure": c.measure, "sessions": len(c.members)}
                | asdict(c.score)
                | {f"change_{key}": value for key, value in asdict(c.change).items()}
                for c in self.conditions
            ],
            "comparisons": [
                {"condition": c.name, "against": c.against, "measure": c.measure}
                | asdict(found)
                | {"sentence": self.sentence(c, found)}
                for c, found in self.comparisons
            ],
        }

    def sentence(self, condition: Condition, found: Comparison) -> str:
        measure = condition.measure
        start = f'"{condition.name}" against "{condition.against}", {NAMES[measure]}: '
        unit = "" if found.paired else " in the smaller group"
        size = f"{counted(found.cultures, 'paired culture' if found.paired else 'culture')}{unit}"
        if found.cultures < 2:
            return f"{start}not enough data, with {size}. An interval needs two."
        start += shown(found.difference, measure, difference=True)
        if found.low is None or found.high is None:
            return f"{start} on all of {size}. Without any spread there is no interval."
        verdict = "they differ" if found.low * found.high > 0 else "no difference is shown"
        ends = interval_text((found.low, found.high), measure, difference=True)
        needed, cautious = (
            f"{count:,}" if count else f"over {MAX_CULTURES:,}"
            for count in (found.cultures_needed, found.cultures_needed_cautious)
        )
        effect = shown(found.effect, measure, difference=True).lstrip("+")
        return (
            f"{start} (95% interval {ends}; {size}), so {verdict}. Finding "
            f"{f'a difference of {effect}' if self.effect else 'the difference seen here'} in "
            f"{POWER:.0%} of studies takes {needed} cultures "
            f"{'that each play both' if found.paired else 'in each group'}"
            + (f", or {cautious} to allow for an uncertain spread." if cautious != needed else ".")
        )


def interval_text(ends: Iterable[float | None], measure: str, difference: bool = False) -> str:
    low, high = (shown(end, measure, difference) for end in ends)
    return "needs more cultures" if low == "–" else f"{low.removesuffix(' points')} to {high}"
