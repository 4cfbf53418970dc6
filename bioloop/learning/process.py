"""The learner's process: takes steps from the loop, and returns weights."""

import os
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any, NoReturn

import torch

from bioloop.learning.board import Board
from bioloop.learning.checkpoint import Checkpoint
from bioloop.learning.joint import Step
from bioloop.learning.trainer import Trainer
from bioloop.policy.config import PPOConfig
from bioloop.policy.deploy import flat_weights
from bioloop.policy.networks import Networks, Shape, seeded
from bioloop.worker import Channel, ChannelClosed, give_way


class _Inbox:
    """Reads on during an update. If updates fall behind, the oldest steps are dropped."""

    def __init__(self, channel: Channel, wanted: int, board: Board) -> None:
        self._channel, self._board = channel, board
        self._steps: deque[Step] = deque(maxlen=wanted)
        self._mean_counts: list[float] | None = None
        self._arrived = threading.Condition()
        threading.Thread(target=self._read, daemon=True).start()

    def rollout(self) -> tuple[list[Step], list[float] | None]:
        with self._arrived:
            self._arrived.wait_for(lambda: len(self._steps) == self._steps.maxlen)
            steps = list(self._steps)
            self._steps.clear()
            self._steps.append(steps[-1])
            return steps, self._mean_counts

    def _read(self) -> NoReturn:
        with suppress(ChannelClosed):
            while True:
                steps, mean_counts, scores = self._channel.take(None)
                # A full disk is for the record and the next checkpoint to report.
                with suppress(OSError):
                    for episode, score in scores:
                        self._board.add("episode", episode, {"score": score})
                with self._arrived:
                    self._steps.extend(Step(*step) for step in steps)
                    self._mean_counts = mean_counts
                    self._arrived.notify()
        # The loop is gone. Files are replaced atomically, so even mid-update nothing is lost.
        os._exit(0)


def _learn(channel: Channel, job: dict[str, Any]) -> NoReturn:
    directory, config = Path(os.fsdecode(job["directory"])), PPOConfig(**job["config"])
    checkpoint = Checkpoint.load(directory, Networks(config, Shape(*job["shape"])))
    trainer, board = Trainer(checkpoint, job["rate_scale"]), Board(directory)
    inbox = _Inbox(channel, config.steps_per_update + 1, board)
    channel.post({"device": trainer.device.type}, wait=True)
    # Not before: the session waits for the lines above, on however busy a machine.
    if job["real_time"]:
        give_way(wholly=True)
    while True:
        steps, checkpoint.mean_counts = inbox.rollout()
        began_s = time.monotonic()
        with seeded(job["seed"] + checkpoint.version):
            statistics = trainer.update(steps)
        checkpoint.save(directory)
        if job["real_time"]:
            statistics["seconds"] = time.monotonic() - began_s
        reward = fmean(step.reward for step in steps)
        board.add("ppo", checkpoint.version, statistics | {"reward_per_step": reward})
        weights = [part.tobytes() for part in flat_weights(checkpoint.networks)]
        channel.post({"version": checkpoint.version, "weights": weights, **statistics}, wait=True)


def main() -> None:
    torch.set_num_threads(1)
    channel = Channel.to_parent()
    with suppress(ChannelClosed):
        job = channel.take(None)
        if job["real_time"]:
            give_way()
        try:
            _learn(channel, job)
        except (OSError, RuntimeError) as error:
            channel.post({"error": str(error)}, wait=True)


if __name__ == "__main__":
    main()
