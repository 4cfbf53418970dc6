"""The live page, as the observer of runs and the console of whatever stimulates."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from bioloop.dashboard.frames import action_names, frame_of
from bioloop.dashboard.link import Link
from bioloop.loop.console import Console, Order, attending
from bioloop.loop.pacer import Pacer
from bioloop.loop.tick import Loop
from bioloop.rig.stop import Stop
from bioloop.session.observer import Observer

FRAME_INTERVAL_S = 0.028
# After this, a paused session in virtual time lets one tick pass.
_LONGEST_HOLD_S = 0.1
_MAX_REST_NOTES = 200


class Page(Observer, Console):
    """Inside its `with` block, each session and calibration shows at `url`, and obeys the page.

    Pass it as the `observer` too, for progress and notices. It hands those on to `beside`.
    A stop holds for the rest of the block. So do a pause and a lowered strength, until undone.
    """

    def __init__(self, address: str = "", beside: Observer | None = None) -> None:
        self._address, self._beside = address, beside or Observer()
        self._pacer: Pacer | None = None
        self._standing: dict[str, Order] = {}
        self._stage, self._done = "", 0.0
        self._named_actions = self._told_of_loss = False
        self._next_frame_s = 0.0
        self._keep_note: Callable[[str], None] | None = None
        self._rest_notes: deque[str] = deque(maxlen=_MAX_REST_NOTES)

    def __enter__(self) -> Self:
        self.link = Link(self._address)
        self.url = self.link.url
        self._undo = ExitStack()
        self._undo.callback(self.link.close)
        self._undo.enter_context(attending(self))
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.link.hear()
        if error:
            reason = error.reason if isinstance(error, Stop) else "error"
            self.link.tell("ended", [reason, str(error) or type(error).__name__])
        self._undo.close()

    def preparing(self, stage: str, done: float) -> None:
        self._beside.preparing(stage, done)
        if stage != self._stage or abs(done - self._done) >= 0.002:
            self._stage, self._done = stage, done
            self.link.tell("stage", [stage, done])
        if not self._pacer:
            self.link.hear()
            self._keep_notes()
            if self.link.stop_wanted:
                raise Stop.by_operator()

    def notice(self, text: str) -> None:
        self._beside.notice(text)
        self.link.tell("notice", text)

    def playing(self, snapshot: dict[str, Any]) -> None:
        self._beside.playing(snapshot)
        if not (self.link.alive or self._told_of_loss):
            self._told_of_loss = True
            state = "stays paused" if self._pacer and self._pacer.paused else "goes on"
            self._beside.notice(f"The live page's server has died. The session {state}.")

    def begin(self, pacer: Pacer) -> None:
        self._pacer, self._named_actions, self._next_frame_s = pacer, False, 0
        self.link.orders.extendleft(self._standing.values())
        self.link.tell("record", os.fsencode(pacer.recorder.directory.absolute()))

    @contextmanager
    def resting(self, keep_note: Callable[[str], None]) -> Iterator[None]:
        self._keep_note = keep_note
        self._rest_notes.clear()
        self.link.tell("topics", {"rest_notes": []})
        try:
            yield
        finally:
            self._keep_note = None
            self.link.tell("topics", {"rest_notes": None})

    def stop_wanted(self) -> bool:
        self.link.hear()
        return self.link.stop_wanted

    def orders(self, tick: int) -> Sequence[Order]:
        pacer, link = self._pacer, self.link
        # Virtual time would otherwise rush through the rest of a paused session.
        held = pacer and pacer.paused and pacer.array.info.virtual_time and not link.stop_wanted
        link.hear(min(pacer.period_us / 1e6, _LONGEST_HOLD_S) if pacer and held else 0)
        if not link.orders:
            return ()
        orders = [Order(*order) for order in link.orders]
        link.orders.clear()
        for order in orders:
            if order.kind in ("pause", "resume", "strength"):
                self._standing[order.kind.replace("resume", "pause")] = order
        return orders

    def watch(self, loop: Loop) -> None:
        if self.link.ready_for_a_frame and (now_s := time.monotonic()) >= self._next_frame_s:
            self._next_frame_s = now_s + FRAME_INTERVAL_S
            try:
                if not self._named_actions:
                    self._named_actions = True
                    self.link.tell("actions", action_names(loop))
                self.link.tell("frame", frame_of(loop))
            except Exception as error:  # A user's game draws itself, and may raise anything.
                self._next_frame_s = math.inf
                self.notice(f"The page cannot show the game ({error!r}). The session goes on.")

    def end(self, stop_reason: str, stop_detail: str) -> None:
        self._pacer = None
        self.link.tell("ended", [stop_reason, stop_detail])

    def _keep_notes(self) -> None:
        """Outside a rest, a note waits for the next record."""
        if not self._keep_note:
            return
        for order in [order for order in self.link.orders if order[0] == "note"]:
            self.link.orders.remove(order)
            self._keep_note(order[1])
            self._rest_notes.append(order[1])
            self.link.tell("topics", {"rest_notes": list(self._rest_notes)})
