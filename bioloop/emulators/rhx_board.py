"""An RHS controller: its stimulation sequencers, and the data that RHX makes of a run."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bioloop.emulators.bench import Bench
from bioloop.emulators.rhx_settings import Item
from bioloop.rig.signals import Pulse, Purpose

FRAMES_PER_BLOCK = 128
# From the last sample of a block to RHX having it. An assumption.
USB_US = 2_000
# A crossing this soon after a pulse gets RHX's mark for a likely artifact.
_ARTIFACT_US = 1_000


@dataclass
class Sequencer:
    """What was last uploaded for a channel. Times are samples, and currents are signed steps."""

    source: str
    level: bool
    onsets: list[int]
    widths: tuple[int, int]
    steps: tuple[int, int]
    refractory: int
    busy_until: int = 0


class _Shown(NamedTuple):
    channel: str
    first: int
    end: int
    word: int


class Board:
    def __init__(
        self, bench: Bench, electrodes: Mapping[str, int], rate_hz: int, step_ua: float
    ) -> None:
        self.bench, self._rate_hz, self._step_ua = bench, rate_hz, step_ua
        self._electrodes = electrodes
        self._channels = {number: name for name, number in electrodes.items()}
        self.sequencers: dict[str, Sequencer] = {}
        self.running = False
        self.counter_offset = 0
        """Added to each sample number."""
        self._origin_us = self._sent = 0
        self._shown: list[_Shown] = []

    def upload(self, channel: str, items: Mapping[str, Item]) -> None:
        def number(name: str) -> float:
            return float(items[name].value) if name in items else 0

        def samples(name: str) -> int:
            return round(number(f"{name}microseconds") * self._rate_hz / 1e6)

        def steps(phase: str) -> int:
            count = round(number(f"{phase}phaseamplitudemicroamps") / self._step_ua)
            return count if count <= 255 else 0  # Only the console is told.

        self.sequencers.pop(channel, None)
        if items["stimenabled"].value == "True":
            train = items["pulseortrain"].value == "PulseTrain"
            count = int(number("numberofstimpulses")) if train else 1
            sign = 1 if "polarity" in items and items["polarity"].value == "PositiveFirst" else -1
            self.sequencers[channel] = Sequencer(
                items["source"].value,
                items["triggeredgeorlevel"].value == "Level",
                [
                    samples("posttriggerdelay") + n * samples("pulsetrainperiod")
                    for n in range(count)
                ],
                (samples("firstphaseduration"), samples("secondphaseduration")),
                (sign * steps("first"), -sign * steps("second")),
                samples("refractoryperiod"),
            )

    def run(self) -> None:
        self._origin_us, self._sent, self._shown = self.bench.now_us(), 0, []
        self.bench.spikes_until(self._origin_us)
        for sequencer in self.sequencers.values():
            sequencer.busy_until = 0
        self.running = True

    def stop(self) -> None:
        self.running = False
        self.bench.cancel_from(self.bench.now_us())

    def trigger(self, source: str, time_us: int, edge: bool = True) -> None:
        sample = self._sample(time_us) + 1
        for channel, sequencer in self.sequencers.items() if self.running else ():
            wakes = sequencer.source == source and (edge or sequencer.level)
            if wakes and sequencer.onsets and sample >= sequencer.busy_until:
                for onset in sequencer.onsets:
                    self._pulse(channel, sequencer, sample + onset)
                end = sample + sequencer.onsets[-1] + sum(sequencer.widths)
                sequencer.busy_until = end + sequencer.refractory

    def due_us(self, blocks: int) -> int:
        """When they can be written. RHX holds one more back, for its spike detector."""
        return self._time_us(self._sent + (blocks + 1) * FRAMES_PER_BLOCK) + USB_US

    def block(self, bands: list[tuple[str, str]], spiking: set[str]) -> tuple[bytes, bytes]:
        """The next one, for the waveform and the spike port. A band is a channel and its kind."""
        first, self._sent = self._sent, self._sent + FRAMES_PER_BLOCK
        frames = np.zeros(FRAMES_PER_BLOCK, [("time", "<u4"), ("words", "<u2", (len(bands),))])
        frames["time"] = (np.arange(first, self._sent) + self.counter_offset) % 2**32
        for column, (_, kind) in enumerate(bands):
            if kind == "wide":
                frames["words"][:, column] = 32768
        for shown in self._shown:
            digital = shown.channel.startswith("digital")
            band = ("digital-out", "word") if digital else (shown.channel, "stim")
            if band in bands and shown.first < self._sent:
                rows = slice(max(0, shown.first - first), shown.end - first)
                frames["words"][rows, bands.index(band)] |= shown.word
        self._shown = [shown for shown in self._shown if shown.end > self._sent]
        spikes = []
        for time_us, electrode in self.bench.spikes_until(self._time_us(self._sent)):
            if (channel := self._channels.get(electrode)) in spiking:
                sample = (max(first, self._sample(time_us)) + self.counter_offset) % 2**32
                recent = self.bench.delivered[-1].time_us if self.bench.delivered else -_ARTIFACT_US
                spike_id = 0x80 if 0 <= time_us - recent < _ARTIFACT_US else 0x01
                name = str(channel).upper().encode()
                spikes.append(struct.pack("<I5sIB", 0x3AE2710F, name, sample, spike_id))
        return struct.pack("<I", 0x2EF07A08) + frames.tobytes(), b"".join(spikes)

    def _pulse(self, channel: str, sequencer: Sequencer, onset: int) -> None:
        first_width, second_width = sequencer.widths
        if channel.startswith("digital"):
            self._shown.append(
                _Shown(channel, onset, onset + first_width, 1 << int(channel[-2:]) - 1)
            )
            return
        edges = onset, onset + first_width, onset + first_width + second_width
        for start, end, steps in zip(edges, edges[1:], sequencer.steps, strict=False):
            self._shown.append(_Shown(channel, start, end, abs(steps) | 0x100 * (steps < 0)))
        if channel in self._electrodes:
            first_ua, second_ua = (round(steps * self._step_ua, 3) for steps in sequencer.steps)
            first_us, second_us = (round(n * 1e6 / self._rate_hz) for n in sequencer.widths)
            shape = first_ua, first_us, second_ua, second_us, Purpose.PROBE
            self.bench.pulse(Pulse(self._time_us(onset), self._electrodes[channel], *shape))

    def _sample(self, time_us: int) -> int:
        return (time_us - self._origin_us) * self._rate_hz // 1_000_000

    def _time_us(self, sample: int) -> int:
        return self._origin_us - sample * 1_000_000 // -self._rate_hz
