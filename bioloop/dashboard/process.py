"""The page's process. It gives its address before it loads the server, so nobody waits for that."""

import asyncio
import errno
import socket
import sys
from contextlib import suppress

from bioloop.worker import Channel, ChannelClosed, do_without_pandas, give_way


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return socket.create_server((host, 0), family=family)


def _url(listener: socket.socket, token: str) -> str:
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/{token}/"


def main() -> None:
    give_way()
    do_without_pandas()
    channel = Channel.to_parent()
    with suppress(ChannelClosed):
        host, port, token = channel.take(None)
        try:
            listener = _listen(host, port)
        except (OSError, TypeError) as error:
            channel.post({"error": str(error)}, wait=True)
            return
        channel.post({"url": _url(listener, token)}, wait=True)
        from bioloop.dashboard.hub import Hub
        from bioloop.dashboard.server import serve

        asyncio.run(serve(Hub(channel, int(sys.argv[1])), listener, token))


if __name__ == "__main__":
    main()
