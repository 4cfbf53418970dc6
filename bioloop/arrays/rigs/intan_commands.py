"""RHX's command port: text with no terminators, in which success is silence."""

import re
import select
import socket
import time
from collections.abc import Iterable, Mapping

from bioloop.arrays.rigs.parts import PATIENCE_S
from bioloop.errors import Fault
from bioloop.protocol.messages import printable

# RHX parses each read alone, so a write must fit one TCP segment.
MAX_WRITE_BYTES = 1200
MAX_ANSWER_BYTES = 1 << 16
# RHX redraws its window for each setting that changes.
SETTING_PATIENCE_S = 15
# Its answer marks the end of each exchange.
_LAST = "get uploadinprogress;"
_LAST_ANSWER = re.compile(r"Return: UploadInProgress (True|False)$")


def connect(host: str, port: int) -> socket.socket:
    link = socket.create_connection((host, port), PATIENCE_S)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def read_waiting(link: socket.socket, most: int = 1 << 16) -> bytes:
    if not select.select([link], [], [], 0)[0]:
        return b""
    if not (data := link.recv(most)):
        raise Fault("RHX closed the connection")
    return data


class Commands:
    def __init__(self, host: str, port: int) -> None:
        try:
            self.socket = connect(host, port)
        except (OSError, UnicodeError) as error:
            raise Fault(
                f"cannot reach RHX at {host}:{port} ({error}); in RHX, open Network > Remote TCP "
                "Control and press Connect, which it needs again after every connection"
            ) from None
        self.uploading = False

    def post(self, commands: Iterable[str]) -> None:
        """Send without waiting. An error comes to `listen`."""
        self.socket.sendall("".join(f"{command};" for command in commands).encode())

    def listen(self) -> None:
        if said := read_waiting(self.socket):
            raise Fault(f"RHX said: {printable(said.decode('latin-1'))}")

    def ask(self, commands: Iterable[str], patience_s: float = PATIENCE_S) -> str:
        """Everything that RHX says to them."""
        writes = [""]
        for command in commands:
            if len(writes[-1]) + len(command) > MAX_WRITE_BYTES:
                writes.append("")
            writes[-1] += f"{command};"
        return "".join(self._exchange(write, patience_s) for write in writes)

    def do(self, commands: Iterable[str], patience_s: float = SETTING_PATIENCE_S) -> None:
        if said := self.ask(commands, patience_s):
            raise Fault(f"RHX said: {printable(said)}")

    def get(self, name: str) -> str | None:
        """None if RHX has no such setting."""
        found = re.fullmatch(
            rf"Return: {name.rpartition('.')[2]} (.*)", self.ask([f"get {name}"]), re.I
        )
        return found and found[1]

    def number(self, name: str) -> float:
        try:
            return float(self.get(name) or "")
        except ValueError:
            raise Fault(f"RHX gave no number for {name}") from None

    def set(self, values: Mapping[str, object]) -> None:
        """Then read each back, since RHX does not say that it took a value."""
        texts = {name: f"{v:g}" if type(v) is float else str(v) for name, v in values.items()}
        self.do(f"set {name} {text}" for name, text in texts.items())
        _, *answers = self.ask(f"get {name}" for name in texts).lower().split("return: ")
        for index, (name, text) in enumerate(texts.items()):
            answer = answers[index] if index < len(answers) else "nothing"
            if answer != f"{name.rpartition('.')[2]} {text}".lower():
                raise Fault(f"RHX was told to set {name} to {text}, and has {printable(answer)}")

    def _exchange(self, write: str, patience_s: float) -> str:
        self.socket.sendall((write + _LAST).encode())
        said, deadline_s = "", time.monotonic() + patience_s
        while not (last := _LAST_ANSWER.search(said)):
            waited = select.select([self.socket], [], [], max(0, deadline_s - time.monotonic()))
            if not waited[0] or len(said) > MAX_ANSWER_BYTES:
                raise Fault(f"the command port gave no answer like RHX's in {patience_s:g} s")
            said += read_waiting(self.socket).decode("latin-1")
        self.uploading = last[1] == "True"
        return said[: last.start()]
