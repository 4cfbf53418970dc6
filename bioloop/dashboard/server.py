"""The web server: the page's files and its socket, both behind the token."""

import asyncio
import secrets
import socket
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from bioloop.dashboard.hub import Hub

MAX_REQUEST_BYTES = 1 << 16
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
_REFUSAL = "Open the whole address that bioloop printed. It is new for each run."


class _Guard:
    """The token leads every path. A cookie would be sent to this machine's other ports too."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = PlainTextResponse(_REFUSAL, 403) if scope["type"] == "http" else WebSocketClose()
        await (self._app if self._admits(scope) else refusal)(scope, receive, send_with_headers)

    def _admits(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        ours = f"http://{headers.get('host')}"
        given = scope["raw_path"][1:].partition(b"/")[0]
        return secrets.compare_digest(given, self._token) and headers.get("origin", ours) == ours


async def serve(hub: Hub, listener: socket.socket, token: str) -> None:
    """Until the hub's channel closes."""
    files = StaticFiles(directory=Path(__file__).with_name("static"), html=True)
    routes = [WebSocketRoute(f"/{token}/socket", hub.attend), Mount(f"/{token}", files)]
    config = uvicorn.Config(
        _Guard(Starlette(routes=routes), token),
        ws="websockets-sansio",
        ws_max_size=MAX_REQUEST_BYTES,
        ws_per_message_deflate=False,
        lifespan="off",
        log_level="error",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await hub.run()
    finally:
        server.should_exit = True
        await serving
