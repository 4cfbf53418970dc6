"""`bioloop` commands without their seconds of imports: each is forked from one warmed-up process.

The commands are real processes with the real entry point, so they can be signalled and killed.
Run as a script, this is that process. `CLIENT` is a program that stands in for `bioloop`.
"""

import atexit
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
from functools import cache
from pathlib import Path

CLIENT = """\
import json, os, socket, sys
link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
link.connect({address!r})
request = json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)])
socket.send_fds(link, [request.encode()], [0, 1, 2])
sys.exit(int(link.recv(16)))
"""


@cache
def warm_cli():
    """A folder whose `bioloop` is the stand-in. It serves until this process ends."""
    folder = tempfile.TemporaryDirectory()  # A socket's path must be short.
    atexit.register(folder.cleanup)
    client, address = Path(folder.name, "bioloop"), f"{folder.name}/socket"
    client.write_text(f"#!{sys.executable} -IS\n" + CLIENT.format(address=address))
    client.chmod(0o755)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listening:
        listening.bind(address)
        listening.listen()
        server = subprocess.Popen(
            [sys.executable, __file__, str(listening.fileno())],
            pass_fds=[listening.fileno()],
            stdin=subprocess.PIPE,
            env=os.environ | {"OMP_NUM_THREADS": "1", "BIOLOOP_HOME": folder.name},
            process_group=0,
        )
    atexit.register(server.communicate)
    return Path(folder.name)


def warm_up():
    import torch._dynamo  # noqa: F401  An optimiser's first use imports this.

    import bioloop.calibration.pretrain
    import bioloop.days.run
    import bioloop.session.play
    import bioloop.studies.nwb
    import bioloop.studies.report
    from bioloop.analysis.measures import measure

    with bioloop.open_array("sim:mature", fast=True) as array:
        array.rest(1000)
    measure([0, 0, 1, 1], [0, 1, 0, 1], 1)


def _signal_when_asked():
    """SIGNAL_AT="SIGKILL 03-play 300" sends that signal at that tick of that record."""
    from bioloop.loop.pacer import Pacer

    name, record, tick = os.environ["SIGNAL_AT"].split()
    receive = Pacer.receive

    def receive_or_not(pacer):
        if pacer.tick == int(tick) and pacer.recorder.directory.name == record:
            os.kill(os.getpid(), signal.Signals[name])
        return receive(pacer)

    Pacer.receive = receive_or_not


def be_the_command(request, streams):
    from bioloop.cli.main import main

    arguments, folder, environment = json.loads(request)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["bioloop", *arguments]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if "SIGNAL_AT" in os.environ:
        _signal_when_asked()
    try:
        main()
    except SystemExit as leaving:
        return leaving.code or 0
    except BaseException:
        traceback.print_exc()
    return 1


def _attend(link):
    """Between the server and the command, to pass on its exit status as a shell would."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    request, streams, *_ = socket.recv_fds(link, 1 << 18, 3)
    if not (command := os.fork()):
        status = be_the_command(request, streams)
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(command, 0)[1])
    with suppress(OSError):
        link.send(str(128 - status if status < 0 else status).encode())
    os._exit(0)


def _serve(listening):
    warm_up()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listening, sys.stdin], [], [])[0]:
        link, _ = listening.accept()
        if not os.fork():
            _attend(link)
        link.close()
    # The tests have ended. This process leads its own group, which holds only its commands.
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
