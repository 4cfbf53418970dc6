"""Runs an emulator, and keeps a rig file that leads to it for as long as it runs."""

import json
import secrets
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Protocol

from bioloop.culture.model import Culture
from bioloop.emulators.bench import Bench
from bioloop.emulators.rhx import Rhx
from bioloop.emulators.stimjim import StimJimRig, best_electrodes
from bioloop.errors import InputError
from bioloop.rig.clock import Interrupted, wake_promptly
from bioloop.storage import write_atomically

RIGS = ("intan", "stimjim")
HEADING = "# Written by `bioloop emulate`, which removes it when it ends.\n"


class Emulator(Protocol):
    bench: Bench

    def rig_tables(self) -> dict[str, dict[str, object]]: ...

    def step(self) -> None:
        """Do what is due, waiting a few tens of milliseconds at most."""

    def close(self) -> None: ...


def rig_file_text(emulator: Emulator, token: str) -> str:
    tables = emulator.rig_tables()
    tables["electrodes"] = {"diameter_um": 30, "material": "TiN"} | tables["electrodes"]
    lines = ["format_version = 1", f'emulator = "{token}"']
    for name, table in tables.items():
        lines += [
            "",
            f"[{name}]",
            *(f"{key} = {json.dumps(value)}" for key, value in table.items()),
        ]
    return HEADING + "\n".join(lines) + "\n"


def emulate(
    rig: str,
    rig_file: Path,
    kind: str,
    seed: int,
    electrodes: tuple[int, int] | None,
    ready: Callable[[], None],
    interrupted: Interrupted,
) -> dict[str, object]:
    """Until interrupted. Returns what the simulated culture was given."""
    if rig not in RIGS:
        raise InputError(f"there is no emulator {rig!r}; allowed: {', '.join(RIGS)}")
    if electrodes and rig != "stimjim":
        raise InputError("--electrodes has no effect on intan, which can stimulate them all")
    _require_replaceable(rig_file)
    culture, token = Culture(kind, seed), secrets.token_hex(16)
    usable = culture.geometry.usable
    if electrodes and len(set(electrodes) & set(usable)) < 2:
        raise InputError(
            f"--electrodes needs two different ones from 0 to {culture.geometry.count - 1}, "
            f"except the reserved {list(culture.geometry.reserved)}"
        )
    if rig == "stimjim":
        electrodes = electrodes or best_electrodes(Culture(kind, seed), usable)
    bench = Bench(culture)
    emulator: Emulator = StimJimRig(bench, token, electrodes) if electrodes else Rhx(bench, token)
    with closing(emulator):
        text = rig_file_text(emulator, token).encode()
        write_atomically(rig_file, text)
        try:
            ready()
            wake_promptly()  # Hardware does not wait for a busy computer.
            while not interrupted():
                emulator.step()
        finally:
            if rig_file.is_file() and token.encode() in rig_file.read_bytes():
                rig_file.unlink()
    return {
        "rig": rig,
        "culture": f"sim:{kind}:{seed}",
        "pulses": bench.pulse_count,
        "worst_net_charge_pc": round(bench.worst_net_charge_pc, 3),
    }


def _require_replaceable(path: Path) -> None:
    if path.suffix.lower() != ".toml" or not path.parent.is_dir():
        raise InputError(f"--rig-file {path}: give a name ending in .toml, in a folder that exists")
    if path.exists():
        with path.open("rb") as file:
            start = file.read(len(HEADING))
        if start not in (b"", HEADING.encode()):
            raise InputError(
                f"{path} exists, and was not written by an emulator; choose another name"
            )
