"""Between the one process that plays and the browsers that watch."""

import asyncio
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from starlette.websockets import WebSocket

from bioloop.dashboard.chance import Chance
from bioloop.dashboard.requests import Command, Seek, Viewing, as_order, read_request
from bioloop.dashboard.subject import Subject
from bioloop.dashboard.tracer import Tracer
from bioloop.dashboard.viewer import Topics, Viewer
from bioloop.errors import InputError
from bioloop.games.guest import RELEASED
from bioloop.worker import Channel, ChannelClosed

BEAT_S = 0.1
MAX_VIEWERS, MAX_NOTICES = 16, 5
# After each order a viewer waits this long, so that none can flood the loop.
ORDER_GAP_S = 0.01
_HEARD_AT_ONCE, _FAREWELL_BEATS = 64, 10
_POLICY_VIOLATION, _TRY_AGAIN_LATER = 1008, 1013


class Hub:
    def __init__(self, channel: Channel, descriptor: int) -> None:
        """`descriptor` is the channel's, for asyncio to watch."""
        self._channel, self._descriptor = channel, descriptor
        self._topics, self._chance, self._tracer = Topics(), Chance(), Tracer()
        self._viewers: set[Viewer] = set()
        self._steering: Viewer | None = None
        self._subject: Subject | None = None
        self._status: dict[str, Any] = {"notices": [], "stage": None, "ended": None}
        self._heard_at_s, self._view_is_old = time.monotonic(), False
        self._frame: dict[str, Any] = {}
        # The game and the networks each take the latest frame when they are ready for one.
        self._framed = asyncio.Event(), asyncio.Event()
        self._closed = asyncio.Event()

    async def run(self) -> None:
        """Until the player's process closes the channel, or dies."""
        asyncio.get_running_loop().add_reader(self._descriptor, self._hear)
        games, networks = self._framed
        showing = asyncio.gather(self._show_games(games), self._show_networks(networks))
        try:
            while not self._closed.is_set():
                self._beat()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._closed.wait(), BEAT_S)
            self._status["closed"] = True
            self._beat()
            for _ in range(_FAREWELL_BEATS):
                if any(viewer.news for viewer in self._viewers):
                    await asyncio.sleep(BEAT_S)
        finally:
            showing.cancel()
            with suppress(asyncio.CancelledError):
                await showing
            self._chance.close()
            self._tracer.close()

    async def attend(self, socket: WebSocket) -> None:
        if len(self._viewers) >= MAX_VIEWERS:
            return await socket.close(_TRY_AGAIN_LATER)
        await socket.accept()
        viewer = Viewer(socket, self._topics)
        self._viewers.add(viewer)
        self._tell_player("viewers", len(self._viewers))
        informing = asyncio.create_task(viewer.keep_informed())
        try:
            while (message := await socket.receive())["type"] == "websocket.receive":
                try:
                    request = read_request(message.get("text") or "")
                except ValueError:
                    return await socket.close(_POLICY_VIOLATION, "not a request of this page")
                if isinstance(request, Viewing):
                    self._adjust(viewer, request)
                elif isinstance(request, Seek):
                    await self._seek(viewer, request.detail)
                else:
                    await self._pass_on(viewer, request)
        finally:
            informing.cancel()
            self._viewers.discard(viewer)
            self._tell_player("viewers", len(self._viewers))
            if self._steering is viewer:
                self._tell_player("paddle", RELEASED)
        return None

    def _adjust(self, viewer: Viewer, request: Viewing) -> None:
        if request.kind == "drawn":
            viewer.answered()
        else:
            viewer.sees_network = request.detail
            viewer.wake()

    async def _pass_on(self, viewer: Viewer, command: Command) -> None:
        if command.kind == "paddle":
            self._steering = None if command.detail == RELEASED else viewer
        self._tell_player(*as_order(command))
        await asyncio.sleep(ORDER_GAP_S)

    async def _seek(self, viewer: Viewer, played_s: float) -> None:
        subject = self._subject
        if not (subject and subject.film):
            return
        time_s = min(subject.history.journal.time_s(played_s), subject.history.end_s)
        frame = subject.film.at(time_s)
        if viewer.sees_network:
            diagram, activations = await subject.network_in(frame) if frame else (None, None)
            viewer.own.put(diagram=diagram, activations=activations)
        view, game = subject.history.view(time_s), frame and subject.game_in(frame)
        viewer.own.put(view=view, game=game, sought=time.monotonic())
        viewer.wake()

    def _tell_player(self, kind: str, detail: object) -> None:
        with suppress(ChannelClosed):
            self._channel.post([kind, detail])

    def _hear(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            for _ in range(_HEARD_AT_ONCE):
                if (message := self._channel.take()) is None:
                    return
                self._heard_at_s = time.monotonic()
                self._heard(*message)
            loop.call_soon(self._hear)  # More may be unpacked already, which no read announces.
        except ChannelClosed:
            loop.remove_reader(self._descriptor)
            self._closed.set()

    def _heard(self, kind: str, content: Any) -> None:
        subject = self._subject
        if kind in ("record", "review"):
            self._take_up(Path(os.fsdecode(content)), under_review=kind == "review")
        elif kind == "topics":
            self._publish(**content)
        elif kind == "notice":
            self._status["notices"] = [*self._status["notices"], content][-MAX_NOTICES:]
        elif kind == "ended":
            self._status |= {"stage": None, "ended": content}
        elif kind in ("stage", "verdict"):
            self._status[kind] = content
        elif subject and kind == "actions":
            subject.actions = content
        elif subject and subject.film:
            subject.film.add(content)
        elif subject:
            self._frame = content
            for framed in self._framed:
                framed.set()

    def _take_up(self, directory: Path, under_review: bool) -> None:
        try:
            self._subject = Subject(directory, under_review, self._tracer)
        except InputError as error:
            self._subject = None
            return self._heard("notice", str(error))
        self._status |= {"stage": None, "ended": None}
        self._frame = {}
        nothing = dict.fromkeys(("view", "game", "diagram", "activations"))
        return self._publish(setup=self._subject.setup(), **nothing)

    def _beat(self) -> None:
        subject, chance = self._subject, {}
        with suppress(ChannelClosed):
            self._channel.push()
        if subject and not subject.film and subject.follow():
            self._heard_at_s, self._view_is_old = time.monotonic(), True
        if not self._viewers:
            return
        if subject and self._view_is_old:
            self._view_is_old = False
            self._topics.put(view=subject.history.view(subject.history.end_s))
        if subject and subject.actions:
            chance = self._chance.of(subject.manifest, subject.physics)
        now_s = time.monotonic()
        beat = {"beat_s": now_s, "quiet_s": now_s - self._heard_at_s, "chance": chance}
        self._publish(status=self._status | beat)

    async def _show_games(self, framed: asyncio.Event) -> None:
        while await framed.wait():
            framed.clear()
            if self._subject and self._frame:
                self._publish(game=self._subject.game_in(self._frame))

    async def _show_networks(self, framed: asyncio.Event) -> None:
        shown = None
        while await framed.wait():
            framed.clear()
            subject = self._subject
            if subject and self._frame and any(viewer.sees_network for viewer in self._viewers):
                diagram, activations = await subject.network_in(self._frame)
                if subject is self._subject:
                    if diagram is not shown:
                        self._topics.put(diagram=(shown := diagram))
                    self._publish(activations=activations)

    def _publish(self, **contents: object) -> None:
        self._topics.put(**contents)
        for viewer in self._viewers:
            viewer.wake()
