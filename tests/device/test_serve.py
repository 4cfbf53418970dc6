"""The agent as a process of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest
from link_support import agent_process, agent_thread, exchange, metronome_driver, train
from support import ROOT, bioloop_cli, bioloop_json

from bioloop.arrays.registry import DriverRequest, open_driver
from bioloop.cli.commands import check
from bioloop.device import wire_checks
from bioloop.device.agent import Agent
from bioloop.device.serving import ServeOptions, serve
from bioloop.errors import Fault, InputError
from bioloop.protocol.frames import MAX_FRAME_BYTES
from bioloop.protocol.zeromq import Endpoint, HostLink
from bioloop.rig.array import Array
from bioloop.rig.driver import Capabilities
from bioloop.rig.signals import Command, Status

ANY_PORT = "tcp://127.0.0.1:0"
# Sends a second of feedback in one lease, which only the watchdog can cut.
DOOMED_HOST = """
import os, signal, sys, time
from link_support import *
from bioloop.arrays.registry import DriverRequest, open_driver
array = Array(open_driver(DriverRequest(sys.argv[1], options={"reply_wait_ms": 2000})))
now_us = array.now_us()
array.send(Command(0, now_us + 80_000, now_us + 1_100_000, now_us, train(now_us + 80_000, 100)))
assert array.receive().status == 0
print(time.time(), flush=True)
os.kill(os.getpid(), getattr(signal, sys.argv[2]))
"""


@pytest.fixture
def metronome(tmp_path):
    """The environment of a machine where a third party's driver is installed."""
    package = tmp_path / "site" / "metronome-1.0.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: metronome\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(
        "[bioloop.drivers]\nmetronome = link_support:open_metronome\n"
    )
    return os.environ | {"PYTHONPATH": f"{package.parent}:{ROOT / 'tests'}"}


def serving(env, listen=ANY_PORT, *more, program=("-m", "bioloop.device")):
    return agent_process(
        "--array", "metronome", "--listen", listen, *more, program=program, env=env
    )


@pytest.mark.parametrize(("listen", "fate"), [(ANY_PORT, "SIGKILL"), ("pty", "SIGSTOP")])
def test_the_last_pulse_is_within_250_ms_of_losing_the_host(metronome, listen, fate):
    with serving(metronome, listen) as served:
        command = [sys.executable, "-c", DOOMED_HOST, served.address, fate]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=metronome) as host:
            try:
                lost_s = float(host.stdout.readline())
                time.sleep(1.2)
            finally:
                host.kill()
    pulses = served.pulse_log()
    assert pulses and pulses[-1]["unix_s"] - lost_s <= 0.25


def test_an_idle_host_keeps_control_and_a_second_is_refused():
    with agent_thread(metronome_driver()) as address:
        request = DriverRequest(address, fast=True)
        with closing(open_driver(request)) as first:
            with pytest.raises(InputError, match="one controller at a time"):
                open_driver(request)
            assert exchange(first, 1_000).status is Status.OK
        with closing(open_driver(request)) as second:
            assert second.now_us() == 1_000


def test_a_restarted_agent_stops_the_session_and_names_the_pulses_in_doubt(metronome):
    with serving(metronome, ANY_PORT, "--fast") as first:
        options = {"reply_wait_ms": 300, "timeout_s": 30}
        array = Array(open_driver(DriverRequest(first.address, True, options)))
        sent = train(1_000, 10)
        array.send(Command(0, 1_000, 101_000, 30_000, sent))
        while (reply := array.receive()).status is Status.LOST:
            array.send(Command(0, 0, 0, 30_000))
        first.process.kill()
    assert [row["time_us"] for row in first.pulse_log()] == [p.time_us for p in reply.pulses]
    with serving(metronome, first.address, "--fast") as second, array:
        with pytest.raises(Fault, match="the agent restarted"):
            while True:
                assert exchange(array, 1_000).status is Status.LOST
        assert [*reply.pulses, *array.stop().unconfirmed] == sent
    assert second.pulse_log() == []


def test_a_flood_leaves_the_agent_small_and_serving(metronome):
    with (
        serving(metronome, ANY_PORT, "--fast") as served,
        closing(open_driver(DriverRequest(served.address, True))) as driver,
        closing(HostLink(Endpoint.parse(served.address))) as flood,
    ):
        agent, junk = psutil.Process(served.process.pid), bytes(MAX_FRAME_BYTES)
        before = peak = agent.memory_info().rss
        for _ in range(100):
            for frame in [junk] * 5 + [b"junk"] * 50:
                flood.send(frame)
            assert len(exchange(driver, 10_000).spikes.times_us) == 10
            peak = max(peak, agent.memory_info().rss)
        served.process.send_signal(signal.SIGINT)
        assert served.process.wait(20) == 0
        assert int(served.process.stderr.read().split("bad frames: ")[1].split()[0]) > 100
        with pytest.raises(Fault, match="shut down"):
            exchange(driver, 10_000)
    assert peak - before < 100e6


def test_the_bundle_serves_with_only_the_agents_packages(metronome, tmp_path):
    bundle = tmp_path / "agent.pyz"
    assert bioloop_json("serve", "--bundle", bundle) == {"bundle": str(bundle)}
    runner = (
        "import runpy, sys; before = set(sys.modules); sys.argv.pop(0); "
        "runpy.run_path(sys.argv[0], run_name='__main__'); "
        "loaded = {m.__spec__.name.split('.')[0] for n, m in sys.modules.items() "
        "if n not in before and 'site-packages' in str(getattr(m, '__file__', ''))}; "
        "print(sys.modules['bioloop'].__file__, *sorted(loaded))"
    )
    with serving(metronome, ANY_PORT, "--fast", "--json", program=("-c", runner, bundle)) as served:
        with closing(open_driver(DriverRequest(served.address, True))) as driver:
            assert exchange(driver, 1_000).status is Status.OK
        served.process.terminate()
        summary, modules = served.process.stdout.read().splitlines()
    assert json.loads(summary)["connections"] == 1
    source, *packages = modules.split()
    assert source.startswith(str(bundle))
    assert packages == ["msgpack", "numpy", "zmq"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"listen": "7410"}, "tcp://HOST:PORT"),
        ({"settings": ["limits.amplitude_ua=4"]}, "never raised"),
        ({"settings": ["limits.amplitude_ua=nan"]}, "limits.amplitude_ua"),
        ({"settings": ["limits.amplitude_ua=true"]}, "allowed: a number"),
        ({"settings": ["limits.amplitude=1"]}, "unknown setting limits.amplitude"),
        ({"settings": ["tick_hz=100"]}, "driver.KEY=VALUE"),
        ({"baud": 9_600}, "--baud has no effect"),
        ({"out": ROOT / "README.md"}, "not a folder"),
        ({"array": "abacus"}, "unknown array"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        serve(ServeOptions(**{"array": "sim:empty", "listen": ANY_PORT} | options))


@pytest.mark.parametrize("given", [{"yes": True}, {"culture": "dish 7"}])
def test_the_doom_bridge_needs_an_id_and_consent_on_a_live_array(monkeypatch, given):
    live = metronome_driver(fast=False, simulated=False)
    monkeypatch.setattr("bioloop.device.serving.open_driver", lambda request: live)
    with pytest.raises(InputError, match="--culture ID and --yes"):
        serve(ServeOptions("live", "udp://127.0.0.1:0", **given))


def test_a_dummy_load_on_a_live_array_is_pulsed_only_with_consent(monkeypatch):
    live = metronome_driver(simulated=False)
    monkeypatch.setattr("bioloop.session.arrays.open_array", lambda *_, **__: Array(live))
    with pytest.raises(InputError, match="--yes that no cells are on it"):
        check.command("live", seconds=0.5, dummy_load=9)
    assert not live.tissue.pulses
    check.command("live", seconds=0.5, dummy_load=9, yes=True)
    assert len(live.tissue.pulses) == 5


def test_check_measures_without_stimulating(metronome):
    with serving(metronome, ANY_PORT, "--set", "limits.amplitude_ua=1.5") as served:
        found = bioloop_json("check", "--array", served.address, "--seconds", 0.5)
        typo = bioloop_cli("check", "--array", served.address, "--set", "driver.baud=9600")
    assert served.pulse_log() == []
    assert (found["array"], found["simulated"], found["electrodes"]) == ("metronome", True, 64)
    assert found["limits"]["amplitude_ua"] == 1.5
    assert found["noise"]["rates_hz"]["9"] == 1_000 and found["noise"]["noisy_electrodes"] == [9]
    assert len(found["noise"]["silent_electrodes"]) == 58
    assert found["max_tick_hz"] == found["tick_trials"][-1]["tick_hz"]
    assert 0 < found["round_trip_us"]["median"] <= found["round_trip_us"]["max"]
    assert typo.returncode == 2 and "no setting driver.baud" in typo.stderr


def test_the_conformance_script_passes_the_agent(metronome):
    with serving(metronome, "pty", "--fast") as served:
        script = ROOT / "firmware_protocol" / "conformance.py"
        command = [sys.executable, script, served.address, "--fast", "--json"]
        finished = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert json.loads(finished.stdout) == {"checks": 19, "failures": {}}, finished.stderr


def test_the_wire_checks_keep_to_what_a_device_can_give():
    device = Capabilities(min_current_ua=0.8, sites=(20, 21), armed_sites=1)
    driver, stored = metronome_driver(capabilities=device), []
    driver.arm = stored.extend
    with agent_thread(driver) as address, closing(HostLink(Endpoint.parse(address))) as link:
        wire_checks.run_check("never_stimulates_twice", link)
    (given,) = driver.tissue.pulses
    assert (given.electrode, given.second_ua) == (20, 0.8) and stored == [given._replace(time_us=0)]


@pytest.mark.parametrize(
    ("name", "target", "sabotage"),
    [
        ("stops_when_the_host_goes_quiet", "Agent._watchdog_due", lambda self: False),
        ("repeats_events_until_acknowledged", "Backlog.acknowledge", lambda self, number: None),
        ("refuses_an_unsafe_command_whole", "Array.send", lambda s, c: s.driver.send(c)),
        ("keeps_one_controller", "CLAIM_US", 0),
    ],
)
def test_the_wire_checks_catch_a_faulty_device(monkeypatch, name, target, sabotage):
    monkeypatch.setattr(f"{Agent.__module__}.{target}", sabotage)
    with (
        agent_thread(metronome_driver(fast="quiet" not in name)) as address,
        closing(HostLink(Endpoint.parse(address))) as link,
        pytest.raises(wire_checks.Nonconformance),
    ):
        wire_checks.run_check(name, link)
