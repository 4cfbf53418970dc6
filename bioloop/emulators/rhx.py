"""Intan's RHX 3.4 as its three TCP ports show it, with two 32-channel RHS headstages."""

import random
import select
import socket
import time
from contextlib import suppress

from bioloop.emulators.bench import Bench
from bioloop.emulators.rhx_board import Board
from bioloop.emulators.rhx_settings import Item, amplifier_settings, by_name, output_settings

AMPLIFIERS = [f"{port}-{number:03}" for port in "ab" for number in range(32)]
# Without the I/O expander.
OUTPUTS = ["analog-out-1", "analog-out-2", "digital-out-01", "digital-out-02"]
# Assumptions: from a command's arrival to the controller, and for each further trigger in it.
COMMAND_US, TRIGGER_US = (300, 800), 80
IDLE_S = 0.02


class _Port:
    """It takes one client. Unless it stays open, it then listens no more until it is told to."""

    def __init__(self, stays_open: bool = False) -> None:
        self._stays_open = stays_open
        self.server: socket.socket | None = None
        self.client: socket.socket | None = None
        self.number = 0
        # Keeps the number ours while nothing listens.
        self._reserved = self._bound()

    @property
    def status(self) -> str:
        return "Connected" if self.client else "Pending" if self.server else "Disconnected"

    def listen(self) -> None:
        if not self.server:
            self.server = self._bound()
            self.server.listen()

    def accept(self) -> None:
        assert self.server
        client = self.server.accept()[0]
        self.disconnect()
        self.client = client
        client.settimeout(5)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def write(self, data: bytes) -> None:
        try:
            if self.client and data:
                self.client.sendall(data)
        except OSError:
            self.disconnect()

    def disconnect(self) -> None:
        if self.client:
            self.client.close()
            self.client = None
        if self.server and not self._stays_open:
            self.server.close()
            self.server = None

    def close(self) -> None:
        self._stays_open = False
        self.disconnect()
        self._reserved.close()

    def _bound(self) -> socket.socket:
        link = socket.socket()
        link.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        link.bind(("127.0.0.1", self.number))
        self.number = link.getsockname()[1]
        return link


class Rhx:
    """One liberty: the command port stays open, where RHX needs a click for each client."""

    def __init__(
        self,
        bench: Bench,
        token: str,
        rate_hz: int = 30_000,
        step_ua: float = 0.1,
        upload_s: float = 0.01,
    ) -> None:
        """`upload_s` is for one channel."""
        self.bench, self._upload_s = bench, upload_s
        # No adapter keeps the headstage's order.
        self.channel_names = [AMPLIFIERS[electrode * 37 % 64] for electrode in range(64)]
        electrodes = {name: number for number, name in enumerate(self.channel_names)}
        self.board = Board(bench, electrodes, rate_hz, step_ua)
        self.channels = {name: amplifier_settings() for name in AMPLIFIERS}
        self.channels |= {name: output_settings() for name in OUTPUTS}
        self.settings = by_name(
            Item("Type", "ControllerStimRecord"),
            Item("Synthetic", "False"),
            Item("Playback", "False"),
            Item("SampleRateHertz", str(rate_hz)),
            Item("StimStepSizeMicroAmps", f"{step_ua:g}"),
            Item("UploadInProgress", "False"),
            Item("TCPNumberDataBlocksPerWrite", "10", 100),
            Item("BioloopEmulator", token),
        )
        self.ports = {"command": _Port(stays_open=True), "waveform": _Port(), "spike": _Port()}
        self.ports["command"].listen()
        self.held_keys: set[str] = set()
        self.wedged = False
        """By an upload during a run, which takes the board out of continuous mode."""
        self._after_the_run: list[str] = []
        self._bands: list[tuple[str, str]] = []
        self._spiking: set[str] = set()
        self._effect_us = 0
        self._random = random.Random(0)

    def rig_tables(self) -> dict[str, dict[str, object]]:
        return {
            "electrodes": {"channels": [name.upper() for name in self.channel_names]},
            "intan": {"port": self.ports["command"].number, "marker_output": 2},
        }

    def step(self) -> None:
        board, command = self.board, self.ports["command"]
        blocks = int(self.settings["tcpnumberdatablocksperwrite"].value)
        streaming = board.running and not self.wedged
        wait_s = (board.due_us(blocks) - self.bench.now_us()) / 1e6 if streaming else IDLE_S
        links = [port.server for port in self.ports.values() if port.server and not port.client]
        links += filter(None, [command.client])
        ready = select.select(links, [], [], max(0, min(wait_s, IDLE_S)))[0]
        for port in self.ports.values():
            if port.server in ready:
                port.accept()
        if command.client in ready:
            self._read_commands(command)
        for key in self.held_keys:
            board.trigger(key, self.bench.now_us(), edge=False)
        if not board.running or self.wedged:
            self.bench.spikes_until(self.bench.now_us())
        elif board.due_us(blocks) <= self.bench.now_us():
            made = [board.block(self._bands, self._spiking) for _ in range(blocks)]
            if self._bands or self._spiking:
                self.ports["waveform"].write(b"".join(waveform for waveform, _ in made))
                self.ports["spike"].write(b"".join(spikes for _, spikes in made))

    def obey(self, text: str) -> None:
        """One read from the socket. A command cut in two by it is two bad commands."""
        self._effect_us = self.bench.now_us() + self._random.randint(*COMMAND_US)
        commands = [command for command in text.lower().split(";") if command.strip()]
        for index, command in enumerate(commands, 1):
            was_running = self.board.running
            self.ports["command"].write(self._answer(command.split(), index).encode())
            if self.board.running and not was_running:
                # RHX's run is a loop inside this very call.
                self._after_the_run = commands[index:]
                return
        if not self.board.running and (waiting := self._after_the_run):
            self._after_the_run = []
            self.obey(";".join(waiting))

    def close(self) -> None:
        for port in self.ports.values():
            port.close()

    def _read_commands(self, port: _Port) -> None:
        assert port.client
        data = b""
        with suppress(OSError):
            data = port.client.recv(1 << 16)
        if data:
            self.obey(data.decode("latin-1"))
        else:  # The run and its settings go on as they were.
            port.disconnect()

    def _answer(self, words: list[str], index: int) -> str:
        match words:
            case ["get", name]:
                return self._get(name)
            case ["set", "runmode", mode]:
                return self._set_run_mode(mode)
            case ["set", name, value]:
                if name == "tcpnumberdatablocksperwrite" and self.board.running:
                    return "cannot be set while board is running."
                item = self._item(name)
                return item.set(value) if item else "Unrecognized parameter"
            case ["execute", action, *argument] if len(argument) < 2:
                return self._execute(action, *argument)
        return f"Error - Command {index}: Unrecognized command"

    def _item(self, name: str) -> Item | None:
        owner, _, key = name.rpartition(".")
        if key == "numberamplifierchannels" and owner in ("a", "b", "c", "d"):
            count = sum(channel.startswith(f"{owner}-") for channel in AMPLIFIERS)
            return Item("NumberAmplifierChannels", str(count))
        return (self.channels.get(owner, {}) if owner else self.settings).get(key)

    def _get(self, name: str) -> str:
        if name == "runmode":
            return f"Return: RunMode {'Run' if self.board.running else 'Stop'}"
        for kind in ("Waveform", "Spike"):
            port = self.ports[kind.lower()]
            for key, value in (("Port", port.number), ("ConnectionStatus", port.status)):
                if name == (full := f"TCP{kind}DataOutput{key}").lower():
                    return f"Return: {full} {value}"
        item = self._item(name)
        return f"Return: {item.name} {item.value}" if item else "Unrecognized parameter"

    def _set_run_mode(self, mode: str) -> str:
        if mode == "stop":
            if not self.board.running:
                return "Board must be running in order to stop"
            self.board.stop()
            self.wedged = False
        elif mode != "run":
            return "Invalid value for SetRunMode command"
        elif self.board.running:
            return "Board must be stopped in order to start running"
        else:
            self._choose_bands()
            self.board.run()
        return ""

    def _choose_bands(self) -> None:
        def on(channel: str, suffix: str = "") -> bool:
            return self.channels[channel][f"tcpdataoutputenabled{suffix}"].value == "True"

        kinds = {"wide": "", "stim": "stim"}
        self._bands = [(c, kind) for c in AMPLIFIERS for kind in kinds if on(c, kinds[kind])]
        self._bands += [(name, "wide") for name in OUTPUTS if "analog" in name and on(name)]
        if any("digital" in name and on(name) for name in OUTPUTS):
            self._bands.append(("digital-out", "word"))
        self._spiking = {channel for channel in AMPLIFIERS if on(channel, "spike")}

    def _execute(self, action: str, argument: str = "") -> str:
        for kind in ("waveform", "spike"):
            port = self.ports[kind]
            for verb, act in (("connect", port.listen), ("disconnect", port.disconnect)):
                if action == f"{verb}tcp{kind}dataoutput":
                    act()
                    return ""
        if action == "clearalldataoutputs":
            for items in self.channels.values():
                for name in (name for name in items if name.startswith("tcpdataoutput")):
                    items[name].value = "False"
        elif action == "uploadstimparameters":
            if self.board.running and not argument:
                return "UploadStimParameters cannot be executed while the board is running"
            self._upload([name for name in self.channels if argument in ("", name)])
        elif action.removeprefix("manualstimtrigger") in ("on", "off", "pulse"):
            self._press(f"KeyPress{argument.upper()}", action.removeprefix("manualstimtrigger"))
        else:
            return "Unrecognized action"
        return ""

    def _upload(self, channels: list[str]) -> None:
        if self.settings["synthetic"].value == "False":
            self.wedged |= self.board.running
            time.sleep(self._upload_s * len(channels))
            for name in channels:
                self.board.upload(name, self.channels[name])

    def _press(self, key: str, how: str) -> None:
        if how != "off" and key not in self.held_keys:
            self.board.trigger(key, self._effect_us)
        self._effect_us += TRIGGER_US
        self.held_keys = self.held_keys | {key} if how == "on" else self.held_keys - {key}
