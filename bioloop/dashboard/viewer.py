"""One browser. It is sent the latest of everything, no faster than it answers."""

import asyncio
import json
from collections.abc import Mapping

from starlette.websockets import WebSocket, WebSocketDisconnect

MAX_UNANSWERED = 4
_NETWORK_TOPICS = ("diagram", "activations")


class Topics(dict[str, str]):
    """By topic, the latest content as JSON. What a slow viewer missed is gone, and never queued."""

    def put(self, **contents: object) -> None:
        for topic, content in contents.items():
            self[topic] = json.dumps(content, separators=(",", ":"))


class Viewer:
    def __init__(self, socket: WebSocket, shared: Topics) -> None:
        self.own = Topics()
        """These replace the shared ones: in a replay, each viewer has a moment of its own."""
        self.sees_network = False
        self._socket, self._shared = socket, shared
        self._sent: dict[str, str] = {}
        self._unanswered = 0
        self._woken = asyncio.Event()

    def wake(self) -> None:
        self._woken.set()

    def answered(self) -> None:
        self._unanswered = max(0, self._unanswered - 1)
        self.wake()

    @property
    def news(self) -> Mapping[str, str]:
        return {
            topic: content
            for topic, content in (self._shared | self.own).items()
            if content != self._sent.get(topic)
            and (self.sees_network or topic not in _NETWORK_TOPICS)
        }

    async def keep_informed(self) -> None:
        while True:
            if self._unanswered < MAX_UNANSWERED and (news := self.news):
                self._sent |= news
                self._unanswered += 1
                members = ",".join(f'"{topic}":{content}' for topic, content in news.items())
                try:
                    await self._socket.send_text(f"{{{members}}}")
                except (WebSocketDisconnect, RuntimeError):
                    return
            await self._woken.wait()
            self._woken.clear()
