"""The Open Ephys GUI's ZMQ Interface as a spike source. Its continuous data is the clock."""

import json
import time
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import zmq

from bioloop.arrays.rigs.file import OpenEphysSettings, channel_key
from bioloop.arrays.rigs.parts import NOTHING_YET, Batch, Events, require_emulator
from bioloop.errors import Fault, InputError
from bioloop.protocol.messages import printable

# The GUI's 23 ms buffer, the samples held back below, and the acquisition board's own delay.
USUAL_LATENCY_US = 40_000
# The Spike Detector leaves the last 100 samples of a block for the next one.
HELD_BACK_SAMPLES = 128
HEARTBEAT_S = 2
MAX_QUEUED, MAX_MESSAGE_BYTES = 20_000, 1 << 18
# Taken in at a time, so that a burst of spikes does not hold up a pulse.
_MESSAGES_PER_BATCH = 16
_ENVELOPES = {"data": b"DATA\0", "spike": b"EVENT\0", "event": b"EVENT\0"}


class OpenEphys:
    usual_latency_us = USUAL_LATENCY_US

    def __init__(
        self,
        settings: OpenEphysSettings,
        electrodes: Mapping[str, int],
        usable: Collection[int],
        sync_lines: Mapping[int, int],
        emulator: str | None,
    ) -> None:
        """`sync_lines` gives the electrode whose pulses each digital input marks."""
        self._electrodes, self._usable, self._lines = electrodes, usable, sync_lines
        self._emulator = emulator
        self.if_silent = (
            f"check that Open Ephys is acquiring, and that its ZMQ Interface has data port "
            f"{settings.port} and at least one channel selected"
        )
        self._number: int | None = None
        self._rate_hz = 0.0
        self._block: tuple[int, int] | None = None
        """The first sample of the last one, and the first after it."""
        self._spikes: Events = []
        self._marks: Events = []
        self._loss = ""
        self._beat_s, self._name = 0.0, str(uuid.uuid4())
        self._context = zmq.Context()
        self._data, self._heart = self._context.socket(zmq.SUB), self._context.socket(zmq.REQ)
        self._data.rcvhwm, self._data.maxmsgsize = MAX_QUEUED, MAX_MESSAGE_BYTES
        self._heart.req_relaxed, self._heart.sndhwm = 1, 1
        # To everything, since only then does a gap in the messages' numbers mean a loss.
        self._data.subscribe(b"")
        try:
            self._data.connect(f"tcp://{settings.host}:{settings.port}")
            self._heart.connect(f"tcp://{settings.host}:{settings.port + 1}")
        except zmq.ZMQError as error:
            self.close()
            raise InputError(f"open_ephys.host is {settings.host!r}: {error}") from None

    def descriptors(self) -> list[int]:
        return [self._data.fileno()]

    def take(self) -> Batch | None:
        self._beat()
        for _ in range(_MESSAGES_PER_BATCH):
            try:
                frames = self._data.recv_multipart(zmq.NOBLOCK)
            except zmq.Again:
                return None
            try:
                if self._read(*frames):
                    return self._batch()
            except InputError:
                raise
            except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
                raise Fault(
                    "Open Ephys sent a message that is not in the format of ZMQ Interface 1.0 "
                    f"({printable(repr(error))})"
                ) from None
        if len(self._spikes) + len(self._marks) > MAX_QUEUED:
            self._spikes, self._marks, self._loss = [], [], "too many events in one block"
        return NOTHING_YET

    def close(self) -> None:
        self._context.destroy(linger=0)

    def _read(self, envelope: bytes, header: bytes, payload: bytes = b"") -> bool:
        """Whether it ends a new block."""
        message = json.loads(header)
        kind, number = message["type"], int(message["message_num"])
        if _ENVELOPES[kind] != envelope:
            raise ValueError(f"envelope {envelope!r}")
        if self._number is not None and number != self._number + 1:
            if number <= self._number:
                raise Fault("Open Ephys began a new acquisition, so its clock ran backwards")
            self._loss = f"{number - self._number - 1} messages from Open Ephys were lost"
        self._number = number
        content = message["spike" if kind == "spike" else "content"]
        if self._emulator:
            require_emulator("Open Ephys", self._emulator, content["stream"])
        if (sample := int(content["sample_num"])) < 0:
            raise Fault(f"Open Ephys gave sample number {sample}, so its clock is not valid")
        if kind == "data":
            return self._add_block(sample, content)
        if kind == "spike":
            self._add_spike(sample, str(content["electrode"]))
        elif payload and payload[1] and payload[0] + 1 in self._lines:
            self._marks.append((sample, self._lines[payload[0] + 1]))
        return False

    def _add_spike(self, sample: int, name: str) -> None:
        electrode = self._electrodes.get(channel_key(name))
        if electrode is None:
            raise Fault(
                f"Open Ephys reports spikes on {printable(name)!r}, which is not in the rig "
                "file's electrodes.channels; add it there, or remove it from the Spike Detector"
            )
        if electrode in self._usable:
            self._spikes.append((sample, electrode))

    def _add_block(self, first: int, content: Mapping[str, Any]) -> bool:
        block, rate_hz = (first, first + int(content["num_samples"])), float(content["sample_rate"])
        if block == self._block:  # Another channel of it.
            return False
        if not (1000 <= rate_hz <= 1e6 and block[0] < block[1]):
            raise ValueError(f"{block[1] - first} samples at {rate_hz:g} Hz")
        if self._block and (first < self._block[1] or rate_hz != self._rate_hz):
            raise Fault("Open Ephys's clock ran backwards or changed its rate")
        if self._block and first > self._block[1]:
            self._loss = self._loss or "Open Ephys skipped samples"
        self._block, self._rate_hz = block, rate_hz
        return True

    def _batch(self) -> Batch:
        """Events come ahead of their block, and are kept until it ends."""
        assert self._block

        def us(sample: int) -> int:
            return int(sample * 1e6 // self._rate_hz)

        spikes, marks = ([(us(n), at) for n, at in kept] for kept in (self._spikes, self._marks))
        end = self._block[1]
        batch = Batch(us(end), us(end - HELD_BACK_SAMPLES), spikes, marks, self._loss)
        self._spikes, self._marks, self._loss = [], [], ""
        return batch

    def _beat(self) -> None:
        """So that the plugin lists bioloop as alive. It sends its data either way."""
        if time.monotonic() >= self._beat_s:
            self._beat_s = time.monotonic() + HEARTBEAT_S
            if self._heart.poll(0, zmq.POLLIN):
                self._heart.recv_multipart()
            with suppress(zmq.Again):
                beat = {"application": "bioloop", "uuid": self._name, "type": "heartbeat"}
                self._heart.send_json(beat, zmq.NOBLOCK)
