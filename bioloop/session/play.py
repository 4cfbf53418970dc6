"""Plays a prepared session from its first tick to its closed record."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bioloop.games.game import Game
from bioloop.games.match import hit_rate
from bioloop.learning.learner import Learner
from bioloop.loop.engagement import Engagement, engage
from bioloop.loop.pacer import Pacer
from bioloop.loop.tick import Loop
from bioloop.record.manifest import new_directory
from bioloop.rig.signals import Status
from bioloop.session.cultures import Dish
from bioloop.session.footing import Footing
from bioloop.session.game_choice import sizes_of
from bioloop.session.observer import Observer
from bioloop.session.parts import Parts, Seeds
from bioloop.session.request import Request
from bioloop.session.summary import Summary, score_text

SNAPSHOT_INTERVAL_S = 0.1


def play(
    dish: Dish,
    request: Request,
    game: Game,
    footing: Footing,
    seed: int,
    learner: Learner | None,
    out: Path | None,
    observer: Observer,
) -> Summary:
    settings, plan = request.settings, footing.plan
    earlier = request.resumed
    earlier_ticks = earlier.manifest["earlier_ticks"] + earlier.tick_count if earlier else 0
    parts = Parts(settings, request.own, game, plan, Seeds.spawned(seed, earlier_ticks))
    checkpoint, pretraining = parts.first_checkpoint(footing, request.starts_from, observer)
    parts.take_seats(checkpoint.mean_counts, dish.array.info.geometry)
    real_time = not dish.array.info.virtual_time
    with closing(parts.match.env):
        with dish.in_virtual_time():
            dish.allow(settings.minutes if real_time else plan.period_us / 60e6)
        directory = new_directory(request.preset, out)
        checkpoint.save(directory)
        parts.attach_to(directory)
        if learner:
            scale = 1 if pretraining["method"] == "off" else settings.pretrain.fine_tune_scale
            learner.start(
                parts.player,
                parts.networks,
                directory,
                parts.seeds.learner,
                scale,
                parts.match.scores,
            )
        description = {
            "kind": "session",
            "preset": request.preset,
            "control": settings.control,
            "settings": settings.model_dump(mode="json") | {"seed": seed},
            "game_sizes": sizes_of(game),
            "own_parts": request.own.names(),
            "learner_device": learner and learner.device,
            "seeds": parts.seeds._asdict(),
            **asdict(plan),
            "calibrated": footing.calibrated.model_dump(),
            **footing.provenance,
            "pretraining": pretraining,
            "earlier_ticks": earlier_ticks,
            "first_weights_version": checkpoint.version,
            "first_mean_counts": checkpoint.mean_counts,
            "baseline": asdict(footing.baseline),
        }
        watcher = _Watcher(settings.minutes, footing.minutes, learner, observer)
        timing = plan.period_us, plan.lead_us
        with engage(dish.array, dish.ledger, directory, description, *timing) as engagement:
            loop = parts.loop(engagement.pacer, footing.baseline, learner, checkpoint.version)
            engagement.on_stopped = lambda: _account(engagement, loop, watcher, dish)
            for ticks in _days(engagement.pacer, settings.minutes, plan.wiring.slot_us):
                for _ in range(ticks):
                    loop.tick(watcher)
    info = dish.array.info
    summary = Summary(
        directory=directory,
        stop_reason=engagement.stop_reason,
        stop_detail=engagement.stop_detail,
        array=info.name,
        simulated=info.simulated,
        virtual_time=info.virtual_time,
        culture=dish.ledger.culture_id,
        control=settings.control,
        seed=seed,
        pretraining=pretraining,
        **engagement.results.get("summary") or watcher.figures(engagement.pacer, None),
    )
    # After a full disk, the summary matters more than these.
    with suppress(*(() if summary.completed else (OSError,))):
        dish.save_to(directory)
        if dish.profile:
            _add_to_history(dish, summary)
    return summary


def _days(pacer: Pacer, minutes: float, slot_us: int) -> Iterator[int]:
    """The ticks of each day. Real time has one; virtual time rests when a limit is reached."""
    left = round(minutes * 60e6 / pacer.period_us)
    while (
        pacer.array.info.virtual_time
        and (today := max(1, int(pacer.allowed_us // pacer.period_us))) < left
    ):
        yield today
        left -= today
        pacer.rest_for_a_day(slot_us)
    yield left


def _account(engagement: Engagement, loop: Loop, watcher: "_Watcher", dish: Dish) -> None:
    if loop.feedback.running:
        loop.pacer.note("feedback_cut", f"{loop.feedback.running}: the session ended")
    engagement.results["summary"] = watcher.figures(loop.pacer, loop)
    engagement.results["minutes_used_today"] = dish.ledger.minutes_used()


def _add_to_history(dish: Dish, summary: Summary) -> None:
    assert dish.profile
    keys = "stop_reason", "hits", "misses", "episodes", "mean_score", "control"
    facts = {key: getattr(summary, key) for key in keys}
    text = f"{summary.stop_reason}: {score_text(facts)}"
    role = f", as a control for {summary.control}" if summary.control else ""
    dish.profile.add_session(summary.directory, summary.play_minutes, facts, text + role)


class _Watcher:
    """Called by the loop in each tick's idle time."""

    def __init__(
        self, minutes: float, earlier_minutes: float, learner: Learner | None, observer: Observer
    ) -> None:
        self._minutes, self._earlier_minutes = minutes, earlier_minutes
        self._learner, self._observer = learner, observer
        self._began_s = self._next_s = time.monotonic()
        self._failure_told = False

    def __call__(self, loop: Loop) -> None:
        now_s = time.monotonic()
        if now_s < self._next_s:
            return
        self._next_s = now_s + 0.9 * SNAPSHOT_INTERVAL_S
        counts = self._counts(loop.pacer, loop)
        if counts["learner_failure"] and not self._failure_told:
            self._failure_told = True
            self._observer.notice(counts["learner_failure"])
        info = loop.pacer.array.info
        place = {"array": info.name, "simulated": info.simulated, "minutes": self._minutes}
        now = {"picture": loop.match.env.render(), "paused": loop.pacer.paused}
        self._observer.playing(counts | place | now)

    def figures(self, pacer: Pacer, loop: Loop | None) -> dict[str, Any]:
        counts = self._counts(pacer, loop)
        return counts | {
            "culture_minutes": round(counts["play_minutes"] + self._earlier_minutes, 4),
            "wall_s": round(time.monotonic() - self._began_s, 2),
            "max_dose_nc": max(pacer.array.gate.dose_nc().values(), default=0),
            "timing": loop.stopwatch.timing.summary() if loop else {},
        }

    def _counts(self, pacer: Pacer, loop: Loop | None) -> dict[str, Any]:
        hits, misses = (loop.match.tally["hit"], loop.match.tally["miss"]) if loop else (0, 0)
        scores = loop.match.scores if loop else []
        return {
            "ticks": pacer.tick,
            "late_ticks": pacer.statuses[Status.SKIPPED] + pacer.statuses[Status.LATE],
            "lost_ticks": pacer.statuses[Status.LOST],
            "refused_ticks": pacer.statuses[Status.REFUSED],
            "paused_ticks": pacer.statuses[Status.PAUSED],
            "play_minutes": pacer.tick * pacer.period_us / 60e6,
            "hits": hits,
            "misses": misses,
            "hit_rate": hit_rate(hits, misses),
            "episodes": len(scores),
            "mean_score": loop.match.total_score / len(scores) if loop and scores else None,
            "pulses": pacer.pulse_count,
            "spikes": pacer.spike_count,
            "updates": self._learner.updates if self._learner else 0,
            "learner_failure": self._learner and self._learner.failure,
        }
