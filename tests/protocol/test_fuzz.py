"""The parsers raise nothing but BadFrame, and hold bounded memory, whatever they are fed."""

import json
import tracemalloc
from contextlib import suppress
from dataclasses import asdict
from functools import partial

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from link_support import World, exchange, metronome_driver
from support import ROOT

from bioloop.protocol import messages
from bioloop.protocol.frames import MAX_FRAME_BYTES, BadFrame, Kind, pack_frame, unpack_frame
from bioloop.protocol.serial_line import Splitter, delimit
from bioloop.protocol.welcome import unpack_welcome
from bioloop.rig.gate import Gate
from bioloop.rig.signals import Pulse, Purpose, biphasic

VALID = json.loads((ROOT / "firmware_protocol" / "vectors.json").read_bytes())["valid"]
FRAMES = [bytes.fromhex(vector["frame"]) for vector in VALID]
PARSERS = [
    unpack_frame,
    unpack_welcome,
    messages.unpack_command,
    messages.unpack_stop,
    messages.unpack_rest,
    messages.unpack_report,
    messages.unpack_error,
    partial(messages.unpack_bin, electrode_count=260),
]


@st.composite
def spliced(draw, originals):
    data = draw(st.sampled_from(originals))
    at, patch = draw(st.integers(0, len(data))), draw(st.binary(max_size=9))
    return data[:at] + patch + data[at + draw(st.sampled_from([0, len(patch), 1000])) :]


@settings(max_examples=500)
@given(st.binary(max_size=200) | spliced([frame[16:-4] for frame in FRAMES]))
def test_any_body_parses_or_is_a_bad_frame(data):
    refusals = 0
    for parse in PARSERS:
        try:
            parse(data)
        except BadFrame:
            refusals += 1
    assert refusals > 0


@given(spliced(FRAMES))
def test_a_changed_frame_is_never_accepted(data):
    if data not in FRAMES:
        with pytest.raises(BadFrame):
            unpack_frame(data)


SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text()


@given(st.data(), SCALARS | st.lists(SCALARS | st.lists(SCALARS, max_size=3), max_size=3))
def test_an_accepted_handshake_is_safe_to_use(data, value):
    described = asdict(metronome_driver().info)
    groups = [described, *(group for group in described.values() if isinstance(group, dict))]
    group, key = data.draw(st.sampled_from([(group, key) for group in groups for key in group]))
    group[key] = value
    with suppress(BadFrame):
        info = unpack_welcome(msgpack.packb(described))
        assert info.name.isprintable()
        strong = info.capabilities.rounded(biphasic(0, 1, 3.5, 200, Purpose.PROBE))
        assert Gate(info.limits, info.geometry).check_pulse(strong) or strong.second_ua <= 3


@given(st.lists(st.tuples(st.binary(max_size=40), st.sampled_from(FRAMES)), max_size=6), st.data())
def test_frames_are_found_after_any_noise_in_any_chunks(parts, data):
    stream = b"".join(noise + delimit(frame) for noise, frame in parts)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=8)))
    splitter = Splitter()
    chunks = [stream[a:b] for a, b in zip([0, *cuts], [*cuts, len(stream)], strict=True)]
    found = [frame for chunk in chunks for frame in splitter.feed(chunk)]
    assert [frame for frame in found if frame in FRAMES] == [frame for _, frame in parts]


def test_an_endless_frame_is_refused_in_bounded_memory():
    splitter, chunk = Splitter(), b"\xff" * 65_536
    tracemalloc.start()
    assert not any(splitter.feed(chunk) for _ in range(1_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * MAX_FRAME_BYTES
    assert splitter.feed(delimit(FRAMES[0])) == [b"", FRAMES[0]]


def test_the_size_limit_holds_and_fits_the_largest_report():
    largest = messages.exchange_bytes(messages.MAX_PULSES / 2, messages.MAX_SPIKES) + 4 * 1024 + 255
    assert largest <= MAX_FRAME_BYTES
    body = b"\xff" * (MAX_FRAME_BYTES - 20)
    assert unpack_frame(Splitter().feed(delimit(pack_frame(2, 1, 1, body)))[0]).body == body
    with pytest.raises(BadFrame):
        unpack_frame(pack_frame(2, 1, 1, body + b"x"))


TIMES = st.integers(0, 400_000) | st.integers(-(2**63), 2**63 - 1)
CURRENTS = st.sampled_from([-1.0, 1.0]) | st.integers(-(2**31) + 1, 2**31 - 1).map(
    lambda n: n / 1e3
)
WIDTHS = st.just(200) | st.integers(0, 2**16 - 1)
PULSES = st.builds(
    Pulse, TIMES, WIDTHS | st.just(10), CURRENTS, WIDTHS, CURRENTS, WIDTHS, st.just(0)
)
LEASES = st.builds(messages.Lease, st.integers(0, 20), *[TIMES] * 4, st.lists(PULSES, max_size=3))
REQUESTS = st.tuples(st.just(Kind.COMMAND), LEASES.map(messages.pack_command)) | st.tuples(
    st.sampled_from([*range(2, 7), 0x20, 0x82]), spliced([frame[16:-4] for frame in FRAMES])
)


@given(st.lists(REQUESTS, max_size=6))
def test_the_agent_outlives_any_requests_with_valid_checksums(requests):
    world = World()
    for kind, body in requests:
        world.host.connection.ask(kind, body)
        world.pass_time(30_000)
    world.host.stop()
    assert len(exchange(world.host, 10_000).spikes.times_us) >= 10
    assert all(abs(pulse.first_ua) <= 3 for pulse in world.tissue.pulses)
