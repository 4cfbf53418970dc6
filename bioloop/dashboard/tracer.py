"""The server's end of the process that follows a frame through a session's networks.

A thread would not do: while torch loads, it holds the interpreter, and Stop would have to wait.
"""

import asyncio
import os
from pathlib import Path
from typing import Any

from bioloop.worker import ChannelClosed, Worker

_GLANCE_S = 0.002


class Tracer:
    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._turn = asyncio.Lock()
        self._diagram: dict[str, Any] | None = None

    async def trace(
        self, record: Path, actions: list[str], frame: dict[str, Any]
    ) -> tuple[Any, Any]:
        """As `Pathway.describe`, or None twice if that fails."""
        async with self._turn:
            worker = self._worker = self._worker or Worker("bioloop.dashboard.pathway")
            try:
                worker.post([os.fsencode(record), actions, frame])
                while (answer := worker.take()) is None:
                    await asyncio.sleep(_GLANCE_S)
                    worker.push()
            except ChannelClosed:
                return None, None
            self._diagram = answer.get("diagram", self._diagram)
            return self._diagram, answer["activations"]

    def close(self) -> None:
        if self._worker:
            self._worker.end()
