"""The loop's side of the learner."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bioloop.errors import Fault
from bioloop.worker import ChannelClosed, Worker

if TYPE_CHECKING:
    from bioloop.policy.networks import Networks
    from bioloop.policy.player import Player

_POST_BYTES = 1 << 15
_START_PATIENCE_S = 300


class Learner:
    """In real time it is never waited for. In `lockstep` each update is, so that runs repeat.

    If the process dies, play goes on with the last weights and `failure` says why.
    """

    def __init__(self, lockstep: bool) -> None:
        # Started early: it loads torch while the session is being prepared.
        self._worker = Worker("bioloop.learning.process")
        self._lockstep = lockstep
        self.failure: str | None = None
        self.device: str | None = None
        self.updates = 0
        self._steps: list[list[Any]] = []
        self._news: dict[str, Any] | None = None

    def start(
        self,
        player: "Player",
        networks: "Networks",
        directory: Path,
        seed: int,
        rate_scale: float,
        scores: list[float],
    ) -> None:
        """Learn on from the checkpoint in `directory`. `scores` grows with each episode."""
        self._player, self._scores, self._scores_sent = player, scores, 0
        self._per_update = networks.config.steps_per_update
        self._until_update = self._per_update + 1
        job = {"config": networks.config.model_dump(), "shape": networks.shape, "seed": seed}
        job |= {"directory": os.fsencode(directory), "rate_scale": rate_scale}
        try:
            self._worker.post(job | {"real_time": not self._lockstep}, wait=True)
            answer = self._worker.take(_START_PATIENCE_S)
        except ChannelClosed as closed:
            answer = {"error": str(closed)}
        if not answer or "error" in answer:
            raise Fault(f"the learner did not start: {answer['error'] if answer else 'timed out'}")
        self.device = answer["device"]

    def add(self, action: int | None, reward: float, episode_ended: bool) -> None:
        """A tick that was not decoded has no action; its reward goes to the last that was."""
        if action is not None and not self.failure:
            self._steps.append([self._player.experience(), action, reward, episode_ended])
        elif self._steps:
            self._steps[-1][2] += reward
            self._steps[-1][3] |= episode_ended

    def exchange(self, note: Callable[[str, str], None]) -> None:
        """Move data both ways. Call while the loop would otherwise be idle."""
        if self.failure:
            return
        try:
            # The newest step stays, since it may yet collect rewards.
            ready = len(self._steps) - 1
            due = ready == self._until_update
            full = ready > 0 and ready * len(self._steps[0][0]) >= _POST_BYTES
            if due or full or (ready > 0 and self._scores_sent < len(self._scores)):
                mean = self._player.features.mean
                scores = list(enumerate(self._scores[self._scores_sent :], self._scores_sent + 1))
                self._scores_sent = len(self._scores)
                message = [self._steps[:-1], None if mean is None else mean.tolist(), scores]
                del self._steps[:-1]
                self._until_update = self._until_update - ready or self._per_update
                self._worker.post(message, wait=self._lockstep)
            if self._lockstep:
                news = self._worker.take(None) if due else None
            else:
                self._worker.push()
                news = self._worker.take()
        except ChannelClosed as closed:
            news = {"error": str(closed)}
        if news and "error" in news:
            self.failure = (
                f"the learner failed ({news['error']}); play goes on with the last weights"
            )
            self._steps.clear()
            note("learner_failed", self.failure)
        elif news:
            # This tick's frame is already encoded, so the large swap can happen while idle.
            self._player.runtime.encoder.load(np.frombuffer(news["weights"][0], np.float32))
            self._news = news
            self.updates += 1
            note("update", json.dumps({key: news[key] for key in news if key != "weights"}))

    def hand_over(self) -> int | None:
        """Between ticks: finish a swap of the weights, and return their version."""
        news, self._news = self._news, None
        if news is None:
            return None
        self._player.runtime.decoder.load(np.frombuffer(news["weights"][1], np.float32))
        return int(news["version"])

    def close(self) -> None:
        self._worker.end()
