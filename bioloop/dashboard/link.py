"""The loop's end of the page: starts the server, and never waits for it after that."""

import re
import secrets
from collections import deque
from contextlib import suppress
from typing import Any

from bioloop.errors import Fault, InputError
from bioloop.games.guest import RELEASED
from bioloop.worker import ChannelClosed, Worker

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8765
_ADDRESS = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:\s]*))(?::(?P<port>[0-9]{1,5}))?")
_START_PATIENCE_S, _END_PATIENCE_S = 60, 3
# So many messages are read at a time, and so many orders may await a tick.
_HEARD_AT_ONCE, _MAX_WAITING = 16, 1000


class Link:
    """If the server stalls, pictures are dropped. If it dies, `alive` turns false."""

    def __init__(self, address: str = "") -> None:
        self.alive, self.stop_wanted, self.viewers = True, False, 0
        self.orders: deque[tuple[str, str]] = deque(maxlen=_MAX_WAITING)
        host, port = _host_and_port(address)
        self._worker = Worker("bioloop.dashboard.process")
        self.process_id = self._worker.process.pid
        answer = None
        with suppress(ChannelClosed):
            self._worker.post([host, port, secrets.token_urlsafe(16)], wait=True)
            answer = self._worker.take(_START_PATIENCE_S)
        if not answer or "error" in answer:
            self.close()
            if answer:
                raise InputError(f"cannot serve the page on {host}:{port}: {answer['error']}")
            raise Fault("the page's server did not start; --no-dashboard does without it")
        self.url: str = answer["url"]

    def tell(self, kind: str, content: object, wait: bool = False) -> None:
        """`wait` is for a replay, where no culture does."""
        if self.alive:
            try:
                self._worker.post([kind, content], wait)
            except ChannelClosed:
                self._lose()

    @property
    def ready_for_a_frame(self) -> bool:
        return bool(self.viewers) and not self._worker.backed_up

    def hear(self, timeout_s: float = 0) -> None:
        """Take in what the viewers ask for. With a timeout, wait that long for something."""
        try:
            for _ in range(_HEARD_AT_ONCE if self.alive else 0):
                self._worker.push()
                if (message := self._worker.take(timeout_s)) is None:
                    return
                self._heard(*message)
                timeout_s = 0
        except ChannelClosed:
            self._lose()

    def close(self) -> None:
        self.alive = False
        # With nobody to show the end to, a server that is still loading need not be waited for.
        self._worker.end(_END_PATIENCE_S if self.viewers else 0)

    def _heard(self, kind: str, detail: Any) -> None:
        if kind == "viewers":
            self.viewers = detail
        elif kind == "stop":
            self.stop_wanted = True
        else:
            if kind == "paddle" and self.orders and self.orders[-1][0] == kind:
                self.orders.pop()
            self.orders.append((kind, detail))

    def _lose(self) -> None:
        self.alive, self.viewers = False, 0
        self.orders.append(("paddle", RELEASED))


def _host_and_port(address: str) -> tuple[str, int]:
    found = _ADDRESS.fullmatch(address.strip())
    if not found or (found["host"] or "").isdigit() or int(found["port"] or 0) > 65535:
        raise InputError(f"the page's address is {address!r}; allowed: HOST, HOST:PORT or :PORT")
    return found["v6"] or found["host"] or DEFAULT_HOST, int(found["port"] or DEFAULT_PORT)
