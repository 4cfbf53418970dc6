"""The page for a finished record. As a replay's observer, it also gets the game's pictures."""

import os
from typing import Self

from bioloop.dashboard.frames import action_names, frame_of, time_s_of
from bioloop.dashboard.link import Link
from bioloop.loop.tick import Loop
from bioloop.record.session import Session
from bioloop.rig.stop import Stop
from bioloop.session.observer import Observer

SHORTEST_INTERVAL_S = 0.099
# A long session with large pictures is filmed at a lower rate, to keep to this.
FILM_BYTES = 512 << 20


class Review(Observer):
    def __init__(self, record: Session, address: str = "", beside: Observer | None = None) -> None:
        self._record, self._address, self._beside = record, address, beside or Observer()
        self._period_s = record.manifest["period_us"] / 1e6
        self._duration_s = record.tick_count * self._period_s
        self._next_s, self._stage, self._done = 0.0, "", 0.0

    def __enter__(self) -> Self:
        self.link = Link(self._address)
        self.url = self.link.url
        self.link.tell("review", os.fsencode(self._record.directory.absolute()))
        return self

    def __exit__(self, *_: object) -> None:
        self.link.close()

    def preparing(self, stage: str, done: float) -> None:
        self._beside.preparing(stage, done)
        if stage != self._stage or done >= self._done + 0.01:
            self._stage, self._done = stage, done
            self.link.tell("stage", [stage, done])
        self.link.hear()
        if self.link.stop_wanted:
            raise Stop.by_operator()

    def replaying(self, loop: Loop) -> None:
        time_s = time_s_of(loop)
        if time_s >= self._next_s:
            if not loop.pacer.tick:
                self.link.tell("actions", action_names(loop))
            frame = frame_of(loop)
            size = len(frame["observation"]) + len(frame["scene"].get("pixels", b""))
            self._next_s = time_s + max(SHORTEST_INTERVAL_S, self._duration_s * size / FILM_BYTES)
            self.link.tell("frame", frame, wait=True)
        elif time_s + self._period_s >= self._next_s:
            loop.match.scene()  # DOOM fetches a picture with the step after it was asked.

    def show_until_closed(self, verdict: str) -> None:
        """Returns when a viewer closes the replay. Ctrl-C ends it too."""
        self.link.tell("verdict", verdict, wait=True)
        while self.link.alive and not self.link.stop_wanted:
            self.link.hear(timeout_s=60)
