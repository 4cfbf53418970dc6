"""A training run's learning curve: its counts, a table of them, and a plot."""

import csv
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bioloop.games.pong import engine

BIN_STEPS = 250_000
COLUMNS = ("steps_played", "hits", "misses", "points", "games", "wins", "final_points")
STEPS, HITS, MISSES, POINTS, GAMES, WINS, FINAL_POINTS = range(len(COLUMNS))
_PLOTTED_BINS = 100


class Curve:
    def __init__(self, opponents: Sequence[str], games: int) -> None:
        self.opponents = opponents
        self.opponent_of = np.arange(games) % len(opponents)
        """By game."""
        self.counts = np.zeros((0, len(opponents), len(COLUMNS)), np.int64)
        """By bin of steps, opponent and column."""

    def add(self, steps: int, played: NDArray[np.bool_], outcomes: engine.Floats) -> None:
        """A batch, by step and game, that began after `steps`."""
        if (missing := steps // BIN_STEPS + 1 - len(self.counts)) > 0:
            self.counts = np.pad(self.counts, ((0, missing), (0, 0), (0, 0)))
        events = outcomes.sum(0)[:, [engine.HITS, engine.MISSES, engine.POINTS]]
        by_game = np.column_stack([played.sum(0), events]).astype(np.int64)
        np.add.at(self.counts[-1, :, :GAMES], self.opponent_of, by_game)

    def add_game(self, game: int, ours: int, theirs: int) -> None:
        self.counts[-1, self.opponent_of[game], GAMES:] += 1, ours > theirs, ours

    def lately(self, bins: int = 4) -> dict[str, dict[str, Any]]:
        """By opponent. These are training games, so they lag the newest weights."""
        latest, names = self.counts[-bins:].sum(0), np.array(self.opponents)
        found = {}
        for name in self.opponents:
            counts = latest[names == name].sum(0)
            found[name] = {"games": int(counts[GAMES]), "wins": int(counts[WINS])} | {
                measure: None if np.isnan(value) else float(value)
                for measure, value in measures(counts).items()
            }
        return found

    def to_csv(self) -> bytes:
        text = io.StringIO()
        table = csv.writer(text)
        table.writerow(["steps", "opponent", *COLUMNS])
        for steps, counts in zip(self.counts[..., STEPS].sum(1).cumsum(), self.counts, strict=True):
            table.writerows([steps, n, *row] for n, row in zip(self.opponents, counts, strict=True))
        return text.getvalue().encode()

    def pooled(self, most_bins: int) -> tuple[engine.Floats, NDArray[np.int64]]:
        """Millions of steps at the end of each wider bin, and its counts."""
        starts = np.arange(0, len(self.counts), -(-len(self.counts) // most_bins))
        counts = np.add.reduceat(self.counts, starts)
        return counts[..., STEPS].sum(1).cumsum() / 1e6, counts

    def to_png(self) -> bytes:
        from matplotlib.figure import Figure

        figure, image = Figure((9, 3.2), layout="constrained"), io.BytesIO()
        millions, counts = self.pooled(_PLOTTED_BINS)
        labels = {"mean_points": "Points a game", "hit_rate": "Share of balls returned"}
        for axes, (measure, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
            lines = axes.plot(millions, measures(counts)[measure], ".-")
            axes.set(xlabel="Million steps", ylabel=label, xlim=0, ylim=0)
        legend = axes.legend(lines, self.opponents, title="Against")
        for text in legend.get_texts():
            text.set_parse_math(False)
        figure.savefig(image, format="png")
        return image.getvalue()


def measures(counts: NDArray[np.int64]) -> dict[str, engine.Floats]:
    """NaN where there is nothing to count."""
    with np.errstate(invalid="ignore"):
        return {
            "mean_points": counts[..., FINAL_POINTS] / counts[..., GAMES],
            "hit_rate": counts[..., HITS] / (counts[..., HITS] + counts[..., MISSES]),
        }
