"""Writes a tiny sample of every stored format: python tests/samples/write_samples.py FOLDER

Run it only when a format gains a version, and into a new folder. Older samples never change.
"""

import json
import lzma
import os
import re
import shutil
import sys
import tempfile
from contextlib import chdir, closing
from pathlib import Path
from unittest.mock import patch

from probeinterface import generate_multi_columns_probe, write_probeinterface

import bioloop
from bioloop.agent.train import train
from bioloop.arrays.registry import DriverRequest, open_driver
from bioloop.calibration.profile import Profile
from bioloop.device.guarded import GuardedArray
from bioloop.protocol.keys import create_keys
from bioloop.rig.limits import Limits
from bioloop.rig.signals import Command, Purpose, biphasic
from bioloop.session.observer import Observer

RUNBOOKS = Path(__file__).parents[2] / "runbooks"
# Stands for the folder that they were written in, so they open as if from another computer.
ELSEWHERE = "/lab"
ARRAY, CULTURE, DAY = "sim:mature:1", "Sample 1", Path("home/days/first")
# A small field gives a small pixel agent, and a few balls within seconds.
FIELD = {"pong.width_px": 64, "pong.height_px": 64}
DISH = """\
driver.cells = 500
driver.evoked_gain = 4
driver.probe_file = "typed/probe.json"
"""
CALIBRATION = """\
calibration.baseline_s = 10
calibration.search_s = 25
calibration.max_frequency_hz = 20
calibration.twin_probes_s = 10
calibration.encoding_sites = 2
calibration.feedback_sites = 1
calibration.force = true
"""
TYPED = {
    "session.toml": """\
preset = "pong"
minutes = 0.2

[pong]
width_px = 64
height_px = 64
opponent = "pixel-agent"

[ppo]
hidden_size = 4
steps_per_update = 32
batch_size = 16

[pretrain]
method = "off"
""",
    "plan.toml": f"""\
array = "{ARRAY}"
culture = "{CULTURE}"
seed = 1
{DISH}
[[step]]
do = "check"
seconds = 1

[[step]]
do = "calibrate"
{CALIBRATION}
[[step]]
do = "play"
session = "session.toml"

[[step]]
do = "controls"
minutes = 0.2
block_s = 2
arms = ["zero"]
""",
    "sweep.toml": f"""\
preset = "pong"
cultures = [1]
measure = "reward_per_min"

[settings]
minutes = 0.05
frozen = true
ppo.hidden_size = 4
pretrain.method = "off"
{DISH}{CALIBRATION}
[conditions.intact]

[conditions.zeroed]
ppo.decoder_ablation_mode = "zero"
""",
}
# Outputs that bioloop never reads back, locks, and second copies of the largest formats.
LEFT_OUT = [
    "**/tensorboard", "**/report.html", "**/*lock", "**/.claim", "home/running",
    "pixel-agent/curve.*", "sweep/*.csv", "sweep/runs/*/calibration", "sweep/runs/*/culture.*",
]  # fmt: skip


class Killer(Observer):
    """Copies the record as a kill would leave it, two thirds of the way through play."""

    def playing(self, snapshot):
        if snapshot["ticks"] >= 20 and not Path("killed").exists():
            shutil.copytree("replayed", "killed", ignore=shutil.ignore_patterns(".*"))


def write_typed_files():
    Path("typed").mkdir()
    for name, text in TYPED.items():
        Path("typed", name).write_text(text)
    for rig in ("intan", "stimjim"):
        shutil.copy(RUNBOOKS / f"{rig}-rig.toml", f"typed/{rig}.toml")
    # Sixteen electrodes give a quarter of the usual spikes.
    probe = generate_multi_columns_probe(4, 4, 200, 200, contact_shape_params={"radius": 15})
    write_probeinterface("typed/probe.json", probe)


def write_records():
    recipe = {"hidden": 2, "games": 2, "rollout_steps": 16}
    train("pixel-agent", steps=64, seed=1, settings=FIELD | recipe)
    day = bioloop.day("typed/plan.toml", fast=True, out=DAY)
    assert day.completed, day.stop_detail
    Profile.load(CULTURE).add_note("Fed 500 µl")
    # Real time fills the timing table, and gentler pulses bring a baseline's record. A fixed
    # encoder replays alike on any processor.
    settings = FIELD | {
        "feedback.replay_from": str(DAY / "03-play"),
        "fixed.encoder": "place_rate",
        "ppo.hidden_size": 4,
        "frozen": True,
        "stimulation.phase_us": 100,
        "lead_ms": 100,
    }
    where = {"array": ARRAY, "culture": CULTURE, "out": "replayed", "observer": Killer()}
    assert bioloop.run(minutes=0.05, seed=1, settings=settings, **where).completed
    assert not bioloop.sweep("typed/sweep.toml", out="sweep", workers=1).failures


def write_device_files():
    driver = open_driver(DriverRequest("sim:empty", fast=True))
    with closing(
        GuardedArray(driver, Limits(), Path("device"), Path("device/ledger.jsonl"))
    ) as array:
        for tick in range(3):
            start_us = array.now_us() + 10_000
            pulse = biphasic(start_us, 27, 2.0, 100, Purpose.PROBE)
            array.send(Command(tick, start_us, start_us + 1_000_000, start_us + 990_000, [pulse]))
            array.receive()
    with patch("zmq.curve_keypair", lambda: (b"0" * 40, b"0" * 40)):
        create_keys(Path("keys"))


def remove_traces_of_this_computer():
    for path in [path for pattern in LEFT_OUT for path in Path().glob(pattern)]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path in Path().rglob("*.json"):
        text = path.read_text().replace(os.getcwd(), ELSEWHERE)
        if path.name == "session.json":
            text = text.replace(json.loads(text)["versions"]["host"], "Linux")
            # A sweep's runs have scratch folders of their own.
            text = re.sub(f'"{re.escape(tempfile.gettempdir())}/', f'"{ELSEWHERE}/', text)
        path.write_text(text)


def compress_the_culture():
    """The smallest dish takes nearly 1 MB. The tests unpack it."""
    (path,) = Path().glob("home/cultures/*/culture.safetensors")
    path.with_name(f"{path.name}.xz").write_bytes(lzma.compress(path.read_bytes()))
    path.unlink()


def main(folder):
    if folder.exists():
        sys.exit(f"{folder} exists, and samples are never rewritten")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["BIOLOOP_HOME"] = str(Path("home").absolute())
        write_typed_files()
        write_device_files()
        write_records()
        remove_traces_of_this_computer()
        compress_the_culture()
        shutil.copytree(".", folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
