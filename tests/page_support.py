"""Commands that serve the live page, and viewers of it that are not browsers."""

import json
import subprocess
import time
from contextlib import contextmanager

from support import BIOLOOP
from websockets.sync.client import connect

PATIENCE_S = 120
ANY_PORT = "127.0.0.1:0"


@contextmanager
def serving(*arguments):
    """The process and its page's address. Read its JSON with `result_of`."""
    command = [*BIOLOOP, *map(str, arguments), "--json", f"--dashboard-address={ANY_PORT}"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Live page: "))
            yield process, line.split()[-1]
        finally:
            process.kill()


def result_of(process):
    output, errors = process.communicate(timeout=PATIENCE_S)
    assert "Traceback" not in errors, errors
    return json.loads(output)


def open_socket(url, **options):
    options = {"proxy": None, "open_timeout": PATIENCE_S, "max_size": None} | options
    return connect(f"ws{url.removeprefix('http')}socket", **options)


def ask(socket, kind, *detail):
    socket.send(json.dumps(dict(zip(("kind", "detail"), (kind, *detail), strict=False))))


def watch_until(socket, reached, state=None):
    """Answers each message as the page does. Returns the latest of each topic."""
    state, deadline_s = state or {}, time.monotonic() + PATIENCE_S
    while not (state and reached(state)):
        state |= json.loads(socket.recv(deadline_s - time.monotonic()))
        ask(socket, "drawn")
    return state


def hear_until(link, reached):
    deadline_s = time.monotonic() + PATIENCE_S
    while not reached():
        assert time.monotonic() < deadline_s
        link.hear(0.1)
