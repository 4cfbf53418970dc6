"""Each arm against intact play: round by round in one culture, or culture by culture."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import numpy as np

from bioloop.rig.limits import Limits
from bioloop.studies.controls.arms import ARMS, BLOCK_S, FEWEST_ROUNDS, INTACT
from bioloop.studies.controls.findings import Sample, ratio_by_unit
from bioloop.studies.controls.stored import Block, Run
from bioloop.studies.methods import counted
from bioloop.studies.scores import Floats, Measure

Round = Mapping[str, Block]
# A loss smaller than this is of no interest: in share of balls, or as a share of another score.
SMALLEST_HIT_RATE, SMALLEST_SHARE = 0.1, 0.2
# Asked for where an arm has not been played. It is enough for a large loss.
FIRST_UNITS = 6


@dataclass(frozen=True)
class Contrast:
    intact: float
    altered: float
    loss: Sample
    """Intact play less the arm's."""


@dataclass(frozen=True)
class Contrasts:
    measure: Measure
    by_arm: dict[str, Contrast]
    foretold: Sample | None
    """The share of intact actions that the stimulus tells, and the next what guessing does."""
    guessed: float
    block_minutes: float | None
    """None where the unit is the culture."""

    @classmethod
    def of(cls, runs: Mapping[str, Sequence[Run]], measure: Measure) -> Self:
        """`runs` is by culture."""
        rounds = {culture: _rounds(own) for culture, own in runs.items()}
        if len(rounds) == 1:
            return cls._of_one(next(iter(rounds.values())), measure)
        cultures, by_arm = [cls._of_one(own, measure) for own in rounds.values()], {}
        for arm in ARMS:
            if len(found := [one.by_arm[arm] for one in cultures if arm in one.by_arm]) > 1:
                means = fmean(c.intact for c in found), fmean(c.altered for c in found)
                losses = [contrast.loss.mean for contrast in found]
                # Cultures may agree by luck, but differ at least by each one's own error.
                least_variance = fmean(c.loss.spread**2 / c.loss.units for c in found)
                loss = Sample.of(losses, found[0].loss.bounds, least_variance)
                by_arm[arm] = Contrast(*means, loss)
        told = [(one.foretold.mean, one.guessed) for one in cultures if one.foretold]
        if len(told) < 2:
            return cls(measure, by_arm, None, 0, None)
        foretold, guessed = zip(*told, strict=True)
        return cls(measure, by_arm, Sample.of(foretold, (0, 1)), fmean(guessed), None)

    @classmethod
    def _of_one(cls, rounds: Sequence[Round], measure: Measure) -> Self:
        by_arm = {
            arm: found
            for arm in ARMS
            if arm != INTACT and (found := _contrast([r for r in rounds if arm in r], arm, measure))
        }
        intact = [blocks[INTACT] for blocks in rounds if blocks[INTACT].foretold]
        if len(intact) < FEWEST_ROUNDS:
            return cls(measure, by_arm, None, 0, rounds[-1][INTACT].minutes if rounds else 0)
        decoded = [block.decoded for block in intact]
        shares = ratio_by_unit([block.foretold for block in intact], decoded)
        foretold = Sample.of(shares.tolist(), (0, 1))
        guessed = sum(block.guessed for block in intact) / sum(decoded)
        return cls(measure, by_arm, foretold, guessed, intact[-1].minutes)

    def smallest(self, arm: str) -> float:
        found = self.by_arm[arm]
        scale = max(abs(found.intact), abs(found.altered))
        return SMALLEST_HIT_RATE if self.measure == "hit_rate" else SMALLEST_SHARE * scale

    def is_lost(self, arm: str) -> bool:
        return self.by_arm[arm].loss.interval.low > 0

    def is_kept(self, arm: str) -> bool:
        return not self.is_lost(arm) and self.by_arm[arm].loss.interval.high <= self.smallest(arm)

    def more(self, arms: Sequence[str]) -> tuple[str, dict[str, Any]]:
        """What it would take to settle these arms: in words, and as a field of a `Finding`."""
        units = max(
            found.loss.more_units(max(found.loss.mean, self.smallest(arm)))
            if (found := self.by_arm.get(arm))
            else FIRST_UNITS
            for arm in arms
        )
        if self.block_minutes is None:
            return f"About {counted(units, 'more culture')} should tell.", {"more_cultures": units}
        block_minutes = self.block_minutes or BLOCK_S / 60
        minutes = int(
            np.ceil(round(max(units, FEWEST_ROUNDS) * (len(arms) + 1) * block_minutes, 6))
        )
        options = f"--arms {','.join(arms)}"
        options += f" --block-s {60 * block_minutes:.3g}" * (round(60 * block_minutes) != BLOCK_S)
        words = f"About {counted(minutes, 'more minute')} with {options} should tell."
        if minutes > Limits.daily_minutes:
            words += " That is over a day's limit, so a group of cultures is the better way."
        return words, {"more_minutes": minutes}

    def rows(self) -> list[dict[str, Any]]:
        unit = "culture" if self.block_minutes is None else "round"
        return [
            {"arm": arm, "description": ARMS[arm], "measure": self.measure}
            | {"intact": found.intact, "value": found.altered}
            | {"loss": found.loss.mean}
            | {"loss_low": found.loss.interval.low, "loss_high": found.loss.interval.high}
            | {"units": found.loss.units, "unit": unit}
            for arm, found in self.by_arm.items()
        ]


def _rounds(runs: Sequence[Run]) -> list[Round]:
    rounds = defaultdict[tuple[int, int], dict[str, Block]](dict)
    for number, run in enumerate(runs):
        for block in run.blocks:
            rounds[number, block.round][block.arm] = block
    return [blocks for blocks in rounds.values() if INTACT in blocks]


def _parts(blocks: Sequence[Block], measure: Measure) -> Floats:
    """Each block's numerator, and then each one's denominator."""
    parts: dict[Measure, list[tuple[float, float]]] = {
        "hit_rate": [(block.hits, block.hits + block.misses) for block in blocks],
        "mean_score": [(block.score, block.episodes) for block in blocks],
        "reward_per_min": [(block.reward, block.minutes) for block in blocks],
    }
    return np.transpose(parts[measure]).astype(np.float64)


def _contrast(rounds: Sequence[Round], arm: str, measure: Measure) -> Contrast | None:
    if len(rounds) < FEWEST_ROUNDS:
        return None
    sides = [_parts([blocks[name] for blocks in rounds], measure) for name in (INTACT, arm)]
    if not all(side[1].any() for side in sides):
        return None
    intact, altered = (ratio_by_unit(*side) for side in sides)
    least_variance, most = 0.0, np.inf
    if measure == "hit_rate":
        most = 1
        # A few rounds may agree by luck, but balls are at least as chancy as coins.
        for hits, balls in (side.sum(1) for side in sides):
            share = (hits + 1) / (balls + 2)
            least_variance += len(rounds) * share * (1 - share) / (balls + 2)
    loss = Sample.of((intact - altered).tolist(), (-most, most), least_variance)
    return Contrast(float(intact.mean()), float(altered.mean()), loss)
