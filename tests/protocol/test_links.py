import json
import os
import stat
from contextlib import closing

import pytest
from link_support import agent_thread, exchange, metronome_driver
from support import bioloop_cli, bioloop_json

from bioloop.arrays.registry import DriverRequest, open_driver
from bioloop.errors import Fault, InputError
from bioloop.protocol.frames import MAX_FRAME_BYTES
from bioloop.protocol.keys import create_keys, load_keys
from bioloop.protocol.serial_line import open_pty, open_serial
from bioloop.protocol.zeromq import DeviceLink, Endpoint, HostLink, keys_for


def test_keys_are_private_and_never_replaced(private_home):
    made = bioloop_json("keys")
    assert {stat.S_IMODE(os.stat(path).st_mode) for path in made.values()} == {0o600}
    before = (private_home / "keys" / "host-keys.json").read_bytes()
    again = bioloop_cli("keys")
    assert again.returncode == 2 and "exists" in again.stderr
    assert (private_home / "keys" / "host-keys.json").read_bytes() == before


def test_a_peer_without_the_key_gets_nothing(tmp_path):
    ours, theirs = create_keys(tmp_path / "ours"), create_keys(tmp_path / "theirs")
    # Knowing the agent's public key is not enough.
    mixed = json.loads(ours["host"].read_text())
    mixed["secret"] = json.loads(theirs["host"].read_text())["secret"]
    (tmp_path / "mixed.json").write_text(json.dumps(mixed))
    with agent_thread(metronome_driver(), keys=load_keys(ours["agent"], "agent")) as address:
        for keys in ({}, {"keys": theirs["host"]}, {"keys": tmp_path / "mixed.json"}):
            with pytest.raises(Fault, match=r"no answer.*same keys"):
                open_driver(DriverRequest(address, True, {"timeout_s": 0.3, **keys}))
        with closing(open_driver(DriverRequest(address, True, {"keys": ours["host"]}))) as driver:
            assert len(exchange(driver, 10_000).spikes.times_us) == 10


def test_only_loopback_goes_without_keys(private_home):
    """Decided from the address's text: no socket is opened here."""
    for address in ("tcp://127.0.0.1:1", "tcp://LOCALHOST:1/", " tcp://[::1]:1"):
        assert keys_for(Endpoint.parse(address), "agent", None) is None
    others = [Endpoint(host, 1) for host in ("0.0.0.0", "*", "127.0.0.1.invalid")]
    for endpoint in others:
        for role in ("agent", "host"):
            with pytest.raises(InputError, match="bioloop keys"):
                keys_for(endpoint, role, None)
    paths = create_keys(private_home / "keys")
    assert keys_for(others[0], "agent", None) == load_keys(paths["agent"], "agent")


@pytest.mark.parametrize(
    "address",
    ["tcp://", "tcp://127.0.0.1", "tcp://127.0.0.1:99999", "tcp:127.0.0.1:1", "tcp://[:1"],
)
def test_a_malformed_address_is_named(address):
    with pytest.raises(InputError, match="tcp://HOST:PORT"):
        Endpoint.parse(address)


def test_a_bad_key_file_is_named(tmp_path):
    paths, path = create_keys(tmp_path), tmp_path / "other.json"
    with pytest.raises(InputError, match="other side's"):
        load_keys(paths["agent"], "host")
    with pytest.raises(InputError, match="cannot read"):
        load_keys(path, "host")
    good = json.loads(paths["host"].read_text())
    for content in ("", "[]", "[" * 4000, json.dumps(good | {"peer_public": "short"})):
        path.write_text(content)
        with pytest.raises(InputError, match="not a key file"):
            load_keys(path, "host")


def first_frame(link, send):
    for _ in range(500):
        send()
        if (frame := link.receive(20_000)) is not None:
            return frame
    raise AssertionError("nothing arrived")


def test_zeromq_drops_an_oversized_message_and_carries_on():
    with (
        closing(DeviceLink(Endpoint("127.0.0.1", 0))) as device,
        closing(HostLink(Endpoint.parse(device.address))) as host,
    ):
        assert first_frame(device, lambda: host.send(b"small")) == b"small"
        host.send(bytes(2 * MAX_FRAME_BYTES))
        while (frame := first_frame(device, lambda: host.send(b"after"))) != b"after":
            assert frame == b"small"
        with pytest.raises(InputError, match="cannot listen"):
            DeviceLink(Endpoint.parse(device.address))


def test_a_port_has_one_controller_and_a_missing_one_is_named(tmp_path):
    in_use = pytest.raises(InputError, match="one controller at a time")
    with closing(open_pty()) as device, closing(open_serial(device.address)), in_use:
        open_serial(device.address)
    with pytest.raises(InputError, match="cannot open port"):
        open_serial(f"serial:{tmp_path}/absent")


def test_a_replugged_serial_port_is_reopened(tmp_path):
    name, first = tmp_path / "by-id", open_pty()
    name.symlink_to(first.address.removeprefix("serial:"))
    with closing(open_serial(f"serial:{name}")) as host, closing(open_pty()) as second:
        name.unlink()
        first.close()
        host.send(b"into the void")
        assert host.receive(1_000) is None
        name.symlink_to(second.address.removeprefix("serial:"))
        assert first_frame(second, lambda: host.send(b"back")) == b"back"


def test_a_line_too_slow_for_the_session_is_refused_with_the_speed_it_needs():
    with agent_thread(metronome_driver(False), "pty") as address:
        slow = open_driver(DriverRequest(address, options={"baud": 115_200}))
        with closing(slow), pytest.raises(InputError, match="too slow at 115200 baud") as caught:
            slow.check_session(10_000, 320)
        needed = int(str(caught.value).split("need ")[1].split(";")[0])
        with closing(open_driver(DriverRequest(address, options={"baud": needed + 1}))) as quick:
            quick.check_session(10_000, 320)
            assert quick.link_delay_us(10_000, 320) == pytest.approx(5_000, abs=2)
