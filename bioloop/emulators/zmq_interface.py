"""The Open Ephys GUI, with a Spike Detector and ZMQ Interface 1.0, as its two ports show it."""

import json
import random
import struct
import time
from collections import deque

import zmq

from bioloop.emulators.bench import Bench

RATE_HZ = 30_000
BUFFER_US = 23_220
# How old a buffer's last sample is. An assumption, which gives the 20-30 ms that is typical.
AGE_US = (2_000, 6_000)
DETECTOR_LAG = 100
_WAVEFORM = bytes(4 * 40)
_TTL = 3


class ZmqInterface:
    def __init__(self, bench: Bench, stream: str) -> None:
        self._bench, self._stream = bench, stream
        self.names = [f"Electrode {electrode * 37 % 64 + 1}" for electrode in range(64)]
        self.selected_channels = [0, 1]
        self.buffer_us = BUFFER_US
        self.counter_offset = 0
        """Added to each sample number."""
        self.outbox: deque[list[bytes]] = deque()
        self.heard_from: set[str] = set()
        self._random = random.Random(0)
        self._origin_us = self.due_us = bench.now_us()
        bench.spikes_until(self._origin_us)
        self._sent = self.message_number = 0
        self._edges: deque[tuple[int, int, bool]] = deque()
        self._word = 0
        self._context = zmq.Context()
        self.port = self._bind()

    def edge(self, time_us: int, line: int, high: bool) -> None:
        """On a digital input, counted from 0."""
        self._edges.append((self._sample(time_us), line, high))

    def process(self) -> None:
        """One buffer: its events first, then its channels."""
        now_us = self._bench.now_us()
        self.due_us = max(self.due_us + self.buffer_us, now_us)
        end = self._sample(now_us - self._random.randint(*AGE_US))
        if end <= self._sent:
            return
        while self._edges and self._edges[0][0] < end:
            sample, line, high = self._edges.popleft()
            self._word = self._word & ~(1 << line) | high << line
            payload = struct.pack("<BBQ", line, high, self._word)
            self._post("event", sample, {"source_node": 100, "type": _TTL}, payload)
        detected_us = self._origin_us + (end - DETECTOR_LAG) * 1_000_000 // RATE_HZ
        for time_us, electrode in self._bench.spikes_until(detected_us):
            shape = {"num_channels": 1, "num_samples": 40, "sorted_id": 0, "threshold": [-50.0]}
            origin = {"source_node": 102, "electrode": self.names[electrode]}
            self._post("spike", self._sample(time_us), origin | shape, _WAVEFORM)
        for channel in self.selected_channels:
            size = {"num_samples": end - self._sent, "sample_rate": float(RATE_HZ)}
            names = {"channel_num": channel, "channel_name": f"CH{channel + 1}"}
            self._post("data", self._sent, names | size, bytes(4 * (end - self._sent)))
        self._sent = end
        self._answer_heartbeats()

    def send_some(self) -> None:
        for _ in range(min(4, len(self.outbox))):
            self._data.send_multipart(self.outbox.popleft())

    def close(self) -> None:
        self._context.destroy(linger=0)

    def _bind(self) -> int:
        """Two ports in a row. The plugin would take them on every interface."""
        while True:
            self._data, self._heart = self._context.socket(zmq.PUB), self._context.socket(zmq.REP)
            port = self._data.bind_to_random_port("tcp://127.0.0.1")
            try:
                self._heart.bind(f"tcp://127.0.0.1:{port + 1}")
            except zmq.ZMQError:
                self._data.close()
                self._heart.close()
            else:
                return int(port)

    def _post(self, kind: str, sample: int, content: dict[str, object], payload: bytes) -> None:
        self.message_number += 1
        content = {"stream": self._stream, "sample_num": sample + self.counter_offset, **content}
        body = (
            {"spike": content}
            if kind == "spike"
            else {"content": content, "data_size": len(payload)}
        )
        header = {"message_num": self.message_number, "type": kind, **body}
        text = json.dumps(header | {"timestamp": int(time.time() * 1000)})
        self.outbox.append([b"DATA\0" if kind == "data" else b"EVENT\0", text.encode(), payload])

    def _answer_heartbeats(self) -> None:
        while self._heart.poll(0):
            try:
                self.heard_from.add(str(json.loads(self._heart.recv())["application"]))
                self._heart.send(b"heartbeat received")
            except (ValueError, LookupError, TypeError):
                self._heart.send(b"JSON message could not be read")

    def _sample(self, time_us: int) -> int:
        return (time_us - self._origin_us) * RATE_HZ // 1_000_000
