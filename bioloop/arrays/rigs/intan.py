"""An Intan stimulation/recording controller, through RHX: both source and stimulator.

Each of RHX's eight trigger keys is given one electrode and one stored pulse. Storing is only safe
while the controller is stopped, so no amplitude changes during a run.
"""

import logging
import math
import select
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from bioloop.arrays.rigs.file import IntanSettings
from bioloop.arrays.rigs.intan_commands import Commands, connect, read_waiting
from bioloop.arrays.rigs.intan_stream import BLOCK_SAMPLES, MARKER, Stream
from bioloop.arrays.rigs.parts import PATIENCE_S, SHORTEST_INTERVAL_US, Batch, require_emulator
from bioloop.errors import Fault, InputError
from bioloop.rig.driver import Capabilities
from bioloop.rig.limits import Limits
from bioloop.rig.signals import Pulse

KEYS = 8
# RHX leaves a phase of more steps at zero, and tells only its console.
MAX_CURRENT_STEPS = 255
UPLOAD_PATIENCE_S = 120
# RHX answers a stop at once, and winds its threads down afterwards.
WIND_DOWN_S = 0.1
# USB and filtering, beyond the blocks that RHX and the stream hold back. An assumption.
PIPELINE_US = 7_000
_OUTPUTS = [f"analog-out-{n}" for n in range(1, 9)] + [f"digital-out-{n:02}" for n in range(1, 17)]
_ONE_PULSE_A_TRIGGER = {
    "triggeredgeorlevel": "edge",
    "triggerhighorlow": "high",
    "pulseortrain": "singlepulse",
    "posttriggerdelaymicroseconds": 0,
    "stimenabled": True,
}
# RHX never resets a sequencer, so one that was stopped in mid-train may go on in the next run.
_NO_CURRENT = {"firstphaseamplitudemicroamps": 0, "secondphaseamplitudemicroamps": 0}
_BIPHASIC = {
    "shape": "biphasic",
    "polarity": "negativefirst",
    "enableampsettle": True,
    "prestimampsettlemicroseconds": 0,
    "poststimampsettlemicroseconds": 1000,
    "enablechargerecovery": False,
}


class Intan:
    if_silent = "RHX has stopped running"

    def __init__(
        self, settings: IntanSettings, electrodes: Mapping[str, int], emulator: str | None
    ) -> None:
        self._settings, self._electrodes = settings, electrodes
        self.markers = [(MARKER, "RHX does not act on triggers; close it and start it again")] * 2
        self._channels = {number: name for name, number in electrodes.items()}
        self._marker = f"digital-out-{settings.marker_output:02}"
        self._stored: dict[int, tuple[float, ...]] = {}
        """By electrode, in the order of the keys."""
        self._enabled: list[str] = []
        self._ports: list[socket.socket] = []
        self._commands = Commands(settings.host, settings.port)
        with ExitStack() as held:
            held.enter_context(self._commands.socket)
            if emulator:
                require_emulator("RHX", emulator, self._commands.get("bioloopemulator") or "")
            self._identify()
            self._stop()
            self._reset()
            self._ports = [held.enter_context(self._open_port(p)) for p in ("waveform", "spike")]
            held.callback(self._leave)
            pulse = {"firstphasedurationmicroseconds": 500, "refractoryperiodmicroseconds": 1000}
            self._store({self._marker: pulse | _ONE_PULSE_A_TRIGGER | {"source": "keypressf1"}})
            self._run()
            self._held = held.pop_all()

    def descriptors(self) -> list[int]:
        return [self._ports[0].fileno(), self._commands.socket.fileno()]

    def take(self) -> Batch | None:
        while waveforms := read_waiting(self._ports[0]):
            spikes = b"".join(iter(lambda: read_waiting(self._ports[1]), b""))
            if batch := self._stream.add(waveforms, spikes):
                return batch
        return None

    def listen(self) -> None:
        self._commands.listen()

    def prepare(self, pulses: Sequence[Pulse]) -> str:
        for pulse in pulses:
            if self._stored.get(pulse.electrode) != pulse[2:6]:
                return (
                    f"RHX holds no pulse of {-pulse.first_ua:g} µA and {pulse.first_us} µs for "
                    f"electrode {pulse.electrode}, and cannot store one while it runs"
                )
        return ""

    def fire(self, pulses: Sequence[Pulse]) -> bool:
        keys = list(self._stored)
        self._press([keys.index(pulse.electrode) + 1 for pulse in pulses])
        return True

    def mark(self, kind: int) -> bool:
        """The second kind comes after all the other keys, as the last pulse of a full slot does."""
        self._press(range(KEYS if kind else 1, 0, -1))
        return True

    def arm(self, shapes: Sequence[Pulse]) -> None:
        self._stop()
        self._stored = {}
        self._store(
            {
                self._channels[shape.electrode]: _settings_for(shape, key)
                for key, shape in enumerate(shapes, 1)
            }
        )
        self._stored = {shape.electrode: shape[2:6] for shape in shapes}
        self._run()

    def silence(self) -> None:
        """A stop cuts a pulse part-way, so one that was just triggered is given time to end."""
        time.sleep(SHORTEST_INTERVAL_US / 1e6)
        self._stop()

    def close(self) -> None:
        self._held.close()

    def _identify(self) -> None:
        commands = self._commands
        if (kind := commands.get("type")) != "ControllerStimRecord":
            raise InputError(f"RHX runs a {kind}, which cannot stimulate")
        if commands.get("synthetic") != "False" or commands.get("playback") != "False":
            raise InputError(
                "RHX is in demo or playback mode, where no pulse is ever delivered; to rehearse, "
                "use `bioloop emulate intan`"
            )
        self._rate_hz = round(commands.number("sampleratehertz"))
        step_ua = commands.number("stimstepsizemicroamps")
        if not (self._rate_hz > 0 and 0 < step_ua < math.inf):
            raise Fault("RHX gave an impossible sample rate or current step")
        # The shortest time that is both whole samples and whole microseconds.
        step_us = 1_000_000 // math.gcd(1_000_000, self._rate_hz)
        block_us = BLOCK_SAMPLES * 1_000_000 / self._rate_hz
        self.usual_latency_us = math.ceil((3 * block_us + PIPELINE_US) / 1000) * 1000
        self.capabilities = Capabilities(
            step_ua, step_us, step_us, update_cost_us=SHORTEST_INTERVAL_US, armed_sites=KEYS
        )
        self.limits = Limits(amplitude_ua=min(Limits.amplitude_ua, MAX_CURRENT_STEPS * step_ua))

    def _reset(self) -> None:
        """Disable every channel, ours or not. The chips may differ from RHX, so upload all."""
        commands = self._commands
        counts = {
            port: round(commands.number(f"{port}.numberamplifierchannels")) for port in "abcd"
        }
        amplifiers = [f"{port}-{n:03}" for port, count in counts.items() for n in range(count)]
        outputs = [name for name in _OUTPUTS if commands.get(f"{name}.stimenabled")]
        commands.set({f"{name}.stimenabled": False for name in amplifiers + outputs})
        commands.set(_by_channel(dict.fromkeys(amplifiers, _NO_CURRENT)))
        commands.do(f"execute manualstimtriggeroff f{key}" for key in range(1, KEYS + 1))
        self._upload([""])
        if missing := [name for name in self._electrodes if name not in amplifiers]:
            ports = {port.upper(): count for port, count in counts.items() if count}
            have = [f"{port}-000 to {port}-{count - 1:03}" for port, count in ports.items()]
            raise InputError(
                f"electrodes.channels holds {missing[0].upper()!r}, and RHX has "
                f"{', '.join(have) or 'no headstage'}"
            )
        if self._marker not in outputs:
            raise InputError(
                f"intan.marker_output is {self._settings.marker_output}; allowed on this "
                f"controller: 1 to {sum('digital' in name for name in outputs)}"
            )
        commands.do(["execute clearalldataoutputs"])
        streamed = {f"{name}.tcpdataoutputenabledspike": True for name in self._electrodes}
        commands.set(streamed | {f"{self._marker}.tcpdataoutputenabled": True})
        commands.set({"tcpnumberdatablocksperwrite": 1})

    def _open_port(self, kind: str) -> socket.socket:
        commands, name = self._commands, f"tcp{kind}dataoutput"
        commands.do([f"execute disconnect{name}", f"execute connect{name}"])
        self._await_status(name, "Pending")
        link = connect(self._settings.host, round(commands.number(f"{name}port")))
        try:
            self._await_status(name, "Connected")
        except BaseException:
            link.close()
            raise
        return link

    def _await_status(self, name: str, status: str) -> None:
        deadline_s = time.monotonic() + PATIENCE_S
        while self._commands.get(f"{name}connectionstatus") != status:
            if time.monotonic() > deadline_s:
                raise Fault(f"RHX's {name} did not become {status}")
            time.sleep(0.01)

    def _store(self, channels: Mapping[str, Mapping[str, object]]) -> None:
        """Enable these and no others, while stopped."""
        changed = sorted({*self._enabled, *channels})
        values = {f"{name}.stimenabled": False for name in changed} | {
            f"{name}.tcpdataoutputenabledstim": name in channels
            for name in changed
            if name != self._marker
        }
        self._enabled = changed
        self._commands.set(values | _by_channel(channels))
        self._upload(changed)
        self._enabled = list(channels)

    def _upload(self, channels: Sequence[str]) -> None:
        """An empty name stands for all."""
        deadline_s = time.monotonic() + UPLOAD_PATIENCE_S
        for name in channels:
            self._commands.do([f"execute uploadstimparameters {name}".strip()], UPLOAD_PATIENCE_S)
            while self._commands.uploading:
                if time.monotonic() > deadline_s:
                    raise Fault(f"RHX's upload did not end in {UPLOAD_PATIENCE_S} s")
                time.sleep(0.01)
                self._commands.do([])

    def _run(self) -> None:
        stimulated = sorted(self._stored, key=self._channels.__getitem__)
        marker = self._settings.marker_output
        self._stream = Stream(self._rate_hz, self._electrodes, stimulated, marker)
        # RHX leaves whatever shares a read with this until the run ends. Data shows it was read.
        self._commands.post(["set runmode run"])
        select.select([self._ports[0]], [], [], PATIENCE_S)

    def _stop(self) -> None:
        """Any upload is made after this, since the one-channel form does not check."""
        self._commands.ask(["set runmode stop"])  # It objects if it had already stopped.
        if self._commands.get("runmode") != "Stop":
            raise Fault("RHX did not stop when it was told to; press Stop there")
        deadline_s = time.monotonic() + PATIENCE_S
        while ready := select.select(self._ports, [], [], WIND_DOWN_S)[0]:
            if time.monotonic() > deadline_s:
                raise Fault("RHX goes on sending data after it has stopped")
            for port in ready:
                read_waiting(port)

    def _press(self, keys: Sequence[int]) -> None:
        self._commands.post(f"execute manualstimtriggerpulse f{key}" for key in keys)

    def _leave(self) -> None:
        """With no pulse left stored, a key pressed in RHX later does nothing."""
        try:
            self._stop()
            self._store({})
        except (Fault, OSError) as error:  # Raising it would hide the session's own result.
            logging.getLogger(__name__).warning("RHX may still hold stored pulses: %s", error)


def _by_channel(channels: Mapping[str, Mapping[str, object]]) -> dict[str, object]:
    return {f"{name}.{key}": value for name, own in channels.items() for key, value in own.items()}


def _settings_for(shape: Pulse, key: int) -> dict[str, object]:
    return {
        **_BIPHASIC,
        "source": f"keypressf{key}",
        "firstphaseamplitudemicroamps": float(-shape.first_ua),
        "firstphasedurationmicroseconds": shape.first_us,
        "secondphaseamplitudemicroamps": float(shape.second_ua),
        "secondphasedurationmicroseconds": shape.second_us,
        # Triggers that pile up while RHX is busy are then ignored, and not given in a burst.
        "refractoryperiodmicroseconds": SHORTEST_INTERVAL_US - shape.first_us - shape.second_us,
        **_ONE_PULSE_A_TRIGGER,
    }
