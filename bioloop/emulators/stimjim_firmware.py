"""What a StimJim's stock firmware does with each line, on a clock that it is given."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

DAC_UA, ADC_UA = 0.1017, 0.85
_MODES = ("Voltage output", "Current output", "No output (high-Z)", "No output (grounded)")
_CURRENT, _GROUNDED = 1, 3
_RULE = "-" * 34

Stages = list[tuple[float, int]]
"""Each is a current in µA and its length in µs."""


@dataclass
class _Train:
    modes: list[int] = field(default_factory=lambda: [_GROUNDED, _GROUNDED])
    period_us: int = 10_000
    duration_us: int = 500_000
    stages: list[list[int]] = field(default_factory=list)
    started_us: int = 0
    pulses: int = 0

    @property
    def outputs(self) -> list[int]:
        return [output for output, mode in enumerate(self.modes) if mode < 2]


def _scan(text: str, most: int) -> list[int]:
    """Whole numbers between commas, as far as C's scanf would get. A point ends them."""
    found = re.match(rf"\s*[-+]?\d+(?:,\s*[-+]?\d+){{0,{most - 1}}}", text)
    return [int(number) for number in found[0].split(",")] if found else []


class Firmware:
    def __init__(
        self,
        offsets: tuple[int, int],
        on_pulse: Callable[[int, int, Stages], None],
        on_sync: Callable[[int, int, bool], None],
    ) -> None:
        """Both are called with a time and an output. Voltage mode gives no pulse here."""
        self.offsets, self._on_pulse, self._on_sync = offsets, on_pulse, on_sync
        self.trains = [_Train() for _ in range(100)]
        self.printed = ""
        self.marking = [True, True]
        """Whether each IN pin is an output, and not a trigger."""
        self._modes, self._codes = [_GROUNDED, _GROUNDED], list(offsets)
        self._high = [False, False]
        self._timers: dict[str, tuple[int, _Train]] = {}
        self._last: dict[str, _Train] = {}

    @property
    def due_us(self) -> int | None:
        return min((due_us for due_us, _ in self._timers.values()), default=None)

    def steady_ua(self, output: int) -> float:
        """Direct current, between pulses."""
        return (self._codes[output] - self.offsets[output]) * DAC_UA * (self._modes[output] == 1)

    def advance(self, now_us: int) -> None:
        while (due_us := self.due_us) is not None and due_us <= now_us:
            self._interrupt(min(self._timers, key=lambda name: self._timers[name][0]))

    def obey(self, line: str, now_us: int) -> None:
        self.advance(now_us)
        letter, rest = line[:1], line[1:].removesuffix("\r")
        first, second, third, *_ = *_scan(rest, 3), 0, 0, 0
        index = second if letter == "R" else first
        if letter in ("S", "T", "U", "R") and (index >= 100 or (letter == "S" and index < 0)):
            self._print("Invalid PulseTrain index.")
        elif letter == "S":
            self._define(index, rest)
        elif letter in ("T", "U"):
            self._start(letter, index, now_us)
        elif letter == "R":
            self._bind(first, index, marking=index < 0 or bool(third))
        elif letter == "M":
            self._modes[bool(first)] = second
            self._print(f"Set channel {first} to mode {second}")
        elif letter == "A":
            self._codes[bool(first)] = second
            self._print(f"Set channel {first} to amplitude {second}")

    def _define(self, index: int, text: str) -> None:
        """In place, even if it is running."""
        train, head = self.trains[index], _scan(text, 5)[1:]
        values = [*head, *[*train.modes, train.period_us, train.duration_us][len(head) :]]
        train.modes = [mode if 0 <= mode <= 3 else _GROUNDED for mode in values[:2]]
        train.period_us, train.duration_us = values[2:]
        if len(head) == 4:
            train.stages = []
            for part in filter(None, text.split(";")[1:]):
                if len(stage := _scan(part, 3)) < 3:
                    break
                train.stages.append(stage)
        period_us, duration_us = train.period_us, train.duration_us
        rate_hz = 1e6 / period_us if period_us else float("inf")
        units = ["uA" if mode else "mV" for mode in train.modes]
        self._print(
            _RULE,
            f"Parameters for PulseTrain[{index}]",
            *(f"  mode[ch{n}]: {mode} ({_MODES[mode]})" for n, mode in enumerate(train.modes)),
            f"  period:    {period_us} usec ({period_us * 1e-6:.3f} sec, {rate_hz:.3f} Hz)",
            f"  duration:  {duration_us} usec ({duration_us * 1e-6:.3f} sec)",
            "",
            "  stage    duration     output0   output1",
            *(
                f"   {n:2}  {width_us:7} usec {first:8}{units[0]} {second:8}{units[1]}"
                for n, (first, second, width_us) in enumerate(train.stages)
            ),
            _RULE,
            "",
        )

    def _start(self, timer: str, index: int, now_us: int) -> None:
        if index < 0:
            self._print(f"Forcing {timer} train to stop")
            self._timers.pop(timer, None)
            self._sync(self._last.get(timer, _Train()), now_us, False)
            return
        train = self._last[timer] = self.trains[index]
        train.started_us, train.pulses = now_us, 0
        self._timers[timer] = now_us, train
        self._print("", f"Started {timer} train with parameters of PulseTrain {index}")
        self._sync(train, now_us, True)
        self._interrupt(timer)

    def _interrupt(self, timer: str) -> None:
        now_us, train = self._timers.pop(timer)
        if now_us - train.started_us >= train.duration_us:
            self._report(train)
            self._sync(train, now_us, False)
            return
        train.pulses += 1
        self._timers[timer] = now_us + max(train.period_us, 20), train
        for output in train.outputs if train.stages else ():
            if train.modes[output] == _CURRENT:
                stages = [(self._given_ua(output, s[output]), s[2]) for s in train.stages]
                self._on_pulse(now_us, output, stages)
            self._modes[output], self._codes[output] = _GROUNDED, self.offsets[output]

    def _given_ua(self, output: int, asked_ua: int) -> float:
        """Cut to a whole code, which wraps round at 16 bits."""
        code = (int(asked_ua / DAC_UA + self.offsets[output]) + 2**15) % 2**16 - 2**15
        return round((code - self.offsets[output]) * DAC_UA, 4)

    def _report(self, train: _Train) -> None:
        self._print(
            f"Train complete. Delivered {train.pulses} pulses.",
            "Current/Voltage by stage: ",
            "           Ch0                Ch1 ",
        )
        for number, stage in enumerate(train.stages):
            readings = [
                f"{int(int(stage[n] / ADC_UA) * ADC_UA) * (mode < 2):6}{'uA' if mode else 'mV'},"
                + " " * 10
                for n, mode in enumerate(train.modes)
            ]
            self._print(f"Stage {number}{''.join(readings)}")

    def _bind(self, pin: int, index: int, marking: bool) -> None:
        self.marking[bool(pin)] = marking
        if marking:
            self._print(
                f"Detaching interrupt to IN{pin}",
                f"Programming IN{pin} as output that indicates activity on output {pin}",
            )
        else:
            self._print(f"Attaching interrupt to IN{pin} to run PulseTrain[{index}]")

    def _sync(self, train: _Train, now_us: int, high: bool) -> None:
        for output in train.outputs:
            if self.marking[output] and self._high[output] != high:
                self._high[output] = high
                self._on_sync(now_us, output, high)

    def _print(self, *lines: str) -> None:
        self.printed += "".join(f"{line}\r\n" for line in lines)
