"""Frames over ZeroMQ: the host's DEALER connects to the device's ROUTER."""

from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import zmq

from bioloop.errors import InputError
from bioloop.protocol.frames import MAX_FRAME_BYTES
from bioloop.protocol.keys import Keys, Role, default_folder, key_file, load_keys
from bioloop.protocol.link import Link

# Frames queued per peer and direction, which bounds what a flood can hold in memory.
QUEUED_FRAMES = 32
# Long enough for a last STOP or BYE to leave.
LINGER_MS = 200
# Plain integers: combining pyzmq's enum flags costs as much as a send.
_NO_WAIT, _MORE, _HAS_MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE), int(zmq.RCVMORE)


class Endpoint(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, address: str) -> "Endpoint":
        try:
            parts = urlsplit(address.strip())
            host, port = parts.hostname, parts.port
            whole = parts.scheme == "tcp" and parts.path in ("", "/") and not parts.query
        except ValueError:
            host, port, whole = None, None, False
        if not (whole and host and port is not None):
            raise InputError(f"address {address!r} is not of the form tcp://HOST:PORT")
        return cls("127.0.0.1" if host == "localhost" else host, port)

    @property
    def loopback(self) -> bool:
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return False

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"tcp://{host}:{self.port}"


def keys_for(endpoint: Endpoint, role: Role, path: Path | None) -> Keys | None:
    """The named file, else none on loopback, else the one that `bioloop keys` made."""
    if path is None:
        if endpoint.loopback:
            return None
        path = key_file(default_folder(), role)
        if not path.exists():
            option = "--keys FILE" if role == "agent" else "--set driver.keys=FILE"
            raise InputError(
                f"{endpoint} is not a loopback address, so it needs keys: make them with "
                f"`bioloop keys`, then put this side's file at {path} or give {option}"
            )
    return load_keys(path, role)


class _ZeroMqLink(Link):
    def __init__(self, kind: int, endpoint: Endpoint, keys: Keys | None) -> None:
        self.address = str(endpoint)
        self._context = zmq.Context()
        self._socket = socket = self._context.socket(kind)
        self._send, self._recv, self._get = socket.send, socket.recv, socket.get
        self._timeout_us = -1
        socket.linger = LINGER_MS
        socket.sndhwm = socket.rcvhwm = QUEUED_FRAMES
        # A peer that announces more is disconnected. The extra is for CURVE's own envelope.
        socket.maxmsgsize = MAX_FRAME_BYTES + 64
        socket.ipv6 = ":" in endpoint.host
        if keys:
            socket.curve_publickey, socket.curve_secretkey = keys.public, keys.secret

    def receive(self, timeout_us: int) -> bytes | None:
        if timeout_us != self._timeout_us:
            self._timeout_us = timeout_us
            self._socket.set(zmq.RCVTIMEO, -(-timeout_us // 1000))
        try:
            return self._recv()
        except zmq.Again:
            return None

    def close(self) -> None:
        self._socket.close()
        self._context.term()


class HostLink(_ZeroMqLink):
    """Reconnects by itself. A command that was queued meanwhile arrives late, and is dropped."""

    def __init__(self, endpoint: Endpoint, keys: Keys | None = None) -> None:
        super().__init__(zmq.DEALER, endpoint, keys)
        if keys:
            self._socket.curve_serverkey = keys.peer_public
        try:
            self._socket.connect(self.address)
        except zmq.ZMQError as error:
            self.close()
            raise InputError(f"cannot connect to {endpoint}: {error.strerror}") from None

    def send(self, frame: bytes) -> None:
        try:
            self._send(frame, _NO_WAIT)
        except zmq.Again:
            return


class _OnlyKey(NamedTuple):
    """Tells pyzmq's authenticator which host may connect."""

    public: bytes

    def callback(self, domain: str, key: bytes) -> bool:
        return key == self.public


class DeviceLink(_ZeroMqLink):
    def __init__(self, endpoint: Endpoint, keys: Keys | None = None) -> None:
        super().__init__(zmq.ROUTER, endpoint, keys)
        self._authenticator = None
        if keys:
            from zmq.auth.thread import ThreadAuthenticator

            self._authenticator = ThreadAuthenticator(self._context)
            self._authenticator.start()
            self._authenticator.configure_curve_callback("*", _OnlyKey(keys.peer_public))
            self._socket.curve_server = True
            self._socket.zap_domain = b"*"
        try:
            self._socket.bind(self.address)
        except zmq.ZMQError as error:
            self.close()
            raise InputError(f"cannot listen on {endpoint}: {error.strerror}") from None
        self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def send(self, frame: bytes) -> None:
        # A ROUTER drops what it cannot deliver, without an error.
        self._send(self.peer, _MORE)
        self._send(frame, _NO_WAIT)

    def receive(self, timeout_us: int) -> bytes | None:
        sender = _ZeroMqLink.receive(self, timeout_us)
        if sender is None:
            return None
        self.peer, frame = sender, self._recv()
        while self._get(_HAS_MORE):  # A message of several parts is no frame.
            self._recv()
            frame = b""
        return frame

    def close(self) -> None:
        if self._authenticator:
            self._authenticator.stop()
        super().close()
