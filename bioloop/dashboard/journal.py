"""A record's events, as the page shows them: the score, the log and the raster's marks."""

import json
from bisect import bisect_right
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bioloop.dashboard.activity import RASTER_S
from bioloop.dashboard.rows import Rows
from bioloop.games.guest import RELEASED

MAX_LOG, MAX_MARKS, CURVE_POINTS = 200, 60, 120
SMOOTHED_OVER = {"balls": 20, "episodes": 5}
_LOGGED = {"note", "pause", "resume", "stop", "strength", "physics"}
_LOGGED |= {"refused", "array_notice", "learner_failed", "next_scenario"}
_UNMARKED = {
    "paddle", "lost", "overdue", "update", "feedback", "feedback_cut", "rest", "replayed",
}  # fmt: skip


class Journal:
    def __init__(self) -> None:
        self._scores = {name: Rows(value=float) for name in SMOOTHED_OVER}
        self._log, self._marks = Rows(kind=object, detail=object), Rows(kind=object)
        self._day_starts_s, self._day_ends_s = [0.0], list[float]()
        self._person_plays = False

    def add(self, events: pa.Table) -> None:
        news: defaultdict[Rows, list[dict[str, Any]]] = defaultdict(list)
        for event in events.to_pylist():
            kind, time_s = event["kind"], event["time_s"]
            if kind in ("recording_started", "recording_ended"):
                if time_s or kind == "recording_ended":
                    started = kind == "recording_started"
                    (self._day_starts_s if started else self._day_ends_s).append(time_s)
                continue
            if kind in ("hit", "miss"):
                news[self._scores["balls"]].append(event | {"value": kind == "hit"})
            elif kind == "episode_end":
                score = json.loads(event["detail"])["score"]
                news[self._scores["episodes"]].append(event | {"value": score})
            if kind in _LOGGED or kind.endswith("_started") or self._changes_hands(event):
                news[self._log].append(event)
            if kind not in _UNMARKED:
                news[self._marks].append(event)
        for rows, added in news.items():
            rows.add(**{key: [event[key] for event in added] for key in added[0]})

    def forget_until(self, time_s: float) -> None:
        self._marks.remove_until(time_s)

    def day_start_s(self, time_s: float) -> float:
        return self._day_starts_s[max(0, bisect_right(self._day_starts_s, time_s) - 1)]

    def played_s(self, times_s: Any) -> Any:
        """The same moments, counted without the rests between simulated days."""
        day = np.maximum(np.searchsorted(self._day_starts_s, times_s, "right") - 1, 0)
        return times_s - self._rested_s()[day]

    def time_s(self, played_s: float) -> float:
        """The inverse of `played_s`."""
        rested_s = self._rested_s()
        day = np.searchsorted(self._day_starts_s - rested_s, played_s, "right") - 1
        return float(played_s + rested_s[day])

    def view(self, time_s: float) -> dict[str, Any]:
        log, marks = self._log.until(time_s), self._marks.between(time_s - RASTER_S, time_s)
        kinds, details = log["kind"], log["detail"]
        holds = kinds[(kinds == "pause") | (kinds == "resume")]
        strengths = details[kinds == "strength"]
        entries = zip(self.played_s(log["time_s"]).tolist(), kinds, details, strict=True)
        return {
            "played_s": float(self.played_s(time_s)),
            "paused": bool(len(holds) and holds[-1] == "pause"),
            "strength": float(strengths[-1]) if len(strengths) else 1,
            "learner_failed": bool((kinds == "learner_failed").any()),
            "log": list(entries)[-MAX_LOG:],
            "marks": list(zip(marks["time_s"].tolist(), marks["kind"], strict=True))[-MAX_MARKS:],
            "score": self._score(time_s),
        }

    def _rested_s(self) -> NDArray[np.float64]:
        rests = zip(self._day_ends_s, self._day_starts_s[1:], strict=False)
        return np.cumsum([0.0, *(start_s - end_s for end_s, start_s in rests)])

    def _changes_hands(self, event: dict[str, Any]) -> bool:
        """Of a person's many moves, the log has only the taking and leaving of the paddle."""
        if event["kind"] != "paddle":
            return False
        played, self._person_plays = self._person_plays, event["detail"] != RELEASED
        return played is not self._person_plays

    def _score(self, time_s: float) -> dict[str, Any] | None:
        """Balls if the game has them, and otherwise episodes."""
        for measure, rows in self._scores.items():
            scored = rows.until(time_s)
            if count := len(scored["value"]):
                sums, span = np.append(0, scored["value"].cumsum()), SMOOTHED_OVER[measure]
                ends = np.linspace(1, count, min(count, CURVE_POINTS)).round().astype(int)
                means = (sums[ends] - sums[np.maximum(ends - span, 0)]) / np.minimum(ends, span)
                curve = np.column_stack([self.played_s(scored["time_s"][ends - 1]), means])
                figures = {"count": count, "mean": sums[-1] / count, "smoothed_over": span}
                return {"measure": measure, "curve": curve.round(3).tolist()} | figures
        return None
