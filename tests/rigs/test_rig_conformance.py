"""Both rigs keep the driver contract, directly and behind the device agent."""

import json
import re
import subprocess
import time

import pytest
from link_support import agent_thread
from rig_support import LENIENT, RIGS, SITES, deliver, emulated, probe
from support import BIOLOOP, ROOT

import bioloop
from bioloop.arrays import conformance
from bioloop.errors import InputError
from bioloop.rig.signals import Status


@pytest.fixture(scope="module", params=RIGS)
def rig(request, tmp_path_factory):
    with emulated(request.param, tmp_path_factory.mktemp("rig")) as running:
        yield running


@pytest.mark.parametrize("name", conformance.CHECKS)
def test_conforms(rig, name):
    conformance.run_check(name, rig.driver)


def test_a_served_rig_declares_itself_and_stimulates(rig):
    with rig.open() as own, agent_thread(own) as address, bioloop.open_array(address) as array:
        theirs, ours = array.info.capabilities, own.info.capabilities
        for key in ("sites", "armed_sites", "timing_us", "latency_us", "min_current_ua"):
            assert getattr(theirs, key) == getattr(ours, key)
        reply, given = deliver(rig, array, [probe(SITES[1])])
    assert reply.status is Status.OK
    assert [pulse.electrode for pulse in (*reply.pulses, *given)] == [SITES[1]] * 2


def test_only_the_devices_own_answer_makes_a_rig_simulated(rig, tmp_path):
    with pytest.raises(InputError, match="is not that emulator"):
        rig.open(emulator="another emulator's word")
    lines = rig.path.read_text().splitlines()
    (plain := tmp_path / "plain.toml").write_text("\n".join(x for x in lines if "emulat" not in x))
    before = len(rig.given())
    with pytest.raises(InputError, match="is live, so it needs --culture"):
        bioloop.calibrate(str(plain), settings={"driver": LENIENT})
    assert len(rig.given()) == before


def test_the_runbook_works_on_the_emulator(tmp_path):
    page = (ROOT / "runbooks/connect-a-rig.md").read_text()
    found = re.findall(
        r"tests/rigs runs it -->\n```sh\nbioloop (.*?)\n```\n\n(.*?)\n\n", page, re.S
    )
    (emulate, _), *steps = found
    lenient = [f"--set=driver.{key}={value}" for key, value in LENIENT.items()]
    command = [*BIOLOOP, *emulate.split(), "--json"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as emulator:
        try:
            while emulator.poll() is None and not (tmp_path / "rig.toml").exists():
                time.sleep(0.1)
            for step, expectation in steps:
                command = [*BIOLOOP, *step.split(), "--seconds=1", *lenient]
                done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
                assert done.returncode == 0, done.stderr
                for quoted in re.findall("`(.*?)`", expectation):
                    assert quoted in done.stdout + done.stderr
        finally:
            emulator.terminate()
        summary = json.loads(emulator.stdout.read())
    assert len(steps) == 2 and emulator.returncode == 0 and not (tmp_path / "rig.toml").exists()
    assert summary["pulses"] == int(done.stdout.split()[0]) > 0
    assert summary["worst_net_charge_pc"] == 0
