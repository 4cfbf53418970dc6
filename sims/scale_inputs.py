"""The inputs that sims/scale.py times things on."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

from bioloop.storage import culture_folder

# Each copied culture has this many entries in its history, and in its ledger.
ENTRIES = 100
BRIEF = "calibration = { baseline_s = 10, search_s = 20, twin_probes_s = 20, force = true }\n"
UNTRAINED = 'frozen = true\npretrain.method = "off"\nminutes = 0.5\n'


class Inputs(dict):
    """One size's numbers. A path is made by the method of its name when a case asks for it."""

    def __init__(self, folder, numbers):
        super().__init__(numbers)
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def __missing__(self, name):
        return str(getattr(self, name)(self._folder / name))

    def keep(self, made, name):
        if not (self._folder / name).exists():
            made.rename(self._folder / name)

    def record(self, path):
        if not path.exists():
            sys.exit(f"{path} is missing; the cases run and run-channels make the records")
        return path

    wide = record

    def hours(self, path):
        """For what only reads a record, the large one is the usual one over again."""
        if self._folder.name != "large":
            return self["record"]
        return _made_apart(_write_ten_times, path, self._record_of("usual"))

    def live(self, path):
        """`hours` as real time writes it, which is slower to read."""
        return _made_apart(_write_tick_by_tick, path, self["hours"])

    def probe(self, path):
        return _made_apart(_write_probe, path, self["side"])

    def plan(self, path):
        play = f'[[step]]\ndo = "play"\ndrift_check = false\n{UNTRAINED}'
        steps = f'[[step]]\ndo = "calibrate"\n{BRIEF}' + play * (self["steps"] - 1)
        (path := path.with_suffix(".toml")).write_text(f'array = "sim:mature:1"\n{steps}')
        return path

    def sweep(self, path):
        text = f"cultures = {self['cultures']}\n[settings]\n{BRIEF}{UNTRAINED}"
        (path := path.with_suffix(".toml")).write_text(text)
        return path

    def played(self, _):
        """The small record, in a copy that the controls may add to."""
        return _linked(self._record_of("small"), Path("played").absolute())

    def lab(self, path):
        """Copies of one culture, its ten-minute session and its controls. Becomes the home."""
        first = self._folder.parent / "one-culture"
        if not first.exists():
            _bioloop(first, "run", "pong", "--frozen", "--culture=one", f"--out={first / 'play'}")
            _bioloop(first, "controls", first / "play")
        os.environ["BIOLOOP_HOME"] = str(path)
        for number in range(0 if path.exists() else self["cultures"]):
            name = f"dish-{number}"
            _rewrite(_linked(first / "play", path / name) / "session.json", culture=name)
            folder = _linked(next((first / "cultures").iterdir()), culture_folder(name))
            _rewrite(folder / "profile.json", culture=name)
            entry, dose = (next((folder / kind).iterdir()) for kind in ("history", "dose"))
            for day in range(1, ENTRIES):
                shutil.copy(entry, entry.with_stem(str(day)))
                span_s = {"start_s": 86_400 * day, "end_s": 86_400 * day + 600}
                _rewrite(shutil.copy(dose, dose.with_stem(str(day))), name=str(day), **span_s)
        return path

    def _record_of(self, size):
        return self.record(self._folder.parent / size / "record")


def _made_apart(write, path, source):
    """In another process, since the peak memory of a child starts from that of its parent."""
    if not path.exists():
        with ProcessPoolExecutor(1) as apart:
            apart.submit(write, path, source).result()
    return path


def _write_probe(path, side):
    from probeinterface import generate_multi_columns_probe, write_probeinterface

    probe = generate_multi_columns_probe(side, side, 200, 200, contact_shape_params={"radius": 15})
    probe.annotate(material="TiN")
    write_probeinterface(path, probe)


def _write_ten_times(path, source):
    import pyarrow as pa

    from bioloop.record.session import Session

    record, options = Session(_linked(source, path)), pa.ipc.IpcWriteOptions(compression="zstd")
    shifts = {"time_s": record.recorded_spans_s[-1][1] // 1 + 86_400, "tick": record.tick_count}
    for name in record.manifest["rows"]:
        table = getattr(record, name)
        (path / f"{name}.arrow").unlink()
        with pa.ipc.new_stream(str(path / f"{name}.arrow"), table.schema, options=options) as file:
            for day in range(10):
                columns = [
                    table[key].to_numpy() + day * shifts[key] if key in shifts else table[key]
                    for key in table.column_names
                ]
                file.write_table(pa.table(columns, table.schema), 10_000)
    _rewrite(path / "session.json", rows={k: 10 * n for k, n in record.manifest["rows"].items()})


def _write_tick_by_tick(path, source):
    import pyarrow as pa

    from bioloop.record.session import Session

    record = Session(_linked(source, path))
    starts_s = record.ticks["time_s"].to_numpy()
    for name in ("ticks", "pulses", "spikes"):
        (rows,) = record.read(name).combine_chunks().to_batches()
        edges = [0, *rows["time_s"].to_numpy().searchsorted(starts_s[1:]).tolist(), len(rows)]
        (path / f"{name}.arrow").unlink()
        with pa.ipc.new_stream(str(path / f"{name}.arrow"), rows.schema) as file:
            for first, last in pairwise(edges):
                file.write_batch(rows[first:last])


def _bioloop(home, *arguments):
    command = [sys.executable, "-m", "bioloop", *arguments, "--fast", "--seed=1"]
    environment = os.environ | {"BIOLOOP_HOME": str(home)}
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)


def _linked(source, target):
    """A copy that shares its files, which is safe since bioloop only ever replaces them."""
    return shutil.copytree(source, target, copy_function=os.link)


def _rewrite(path, **changes):
    stored = json.loads(path.read_text()) | changes
    path.unlink()
    path.write_text(json.dumps(stored))
