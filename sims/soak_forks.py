"""Commands forked from this process, so that their imports are paid for once."""

import json
import os
import sys
from contextlib import suppress

import psutil
from warm_cli import be_the_command


def fork_command(arguments, output):
    """`bioloop ARGUMENTS`, writing to the descriptor `output`, in a session of its own."""
    request = json.dumps([[*map(str, arguments)], os.getcwd(), dict(os.environ)])
    sys.stdout.flush()
    if child := os.fork():
        return psutil.Process(child)
    os.setsid()
    streams = os.open(os.devnull, os.O_RDONLY), os.dup(output), os.dup(output)
    status = be_the_command(request, streams)
    sys.stdout.flush()
    os._exit(status)


def alive_in_session(leader):
    """What is still running of all that `leader` started, even after it has died itself."""
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, ProcessLookupError):
            if os.getsid(pid) == leader.pid and psutil.Process(pid).status() != "zombie":
                found.append(psutil.Process(pid))
    return found
