"""The golden vectors were encoded from the specification's tables, without this codec."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from support import ROOT

from bioloop.protocol import messages
from bioloop.protocol.frames import BadFrame, Kind, OtherVersion, pack_frame, unpack_frame
from bioloop.protocol.messages import Lease, Report
from bioloop.protocol.serial_line import Splitter, delimit
from bioloop.protocol.welcome import pack_welcome, unpack_welcome
from bioloop.rig.driver import Capabilities
from bioloop.rig.signals import Pulse, Purpose, Spikes, Status
from bioloop.rig.slots import SlotGrid

VECTORS = json.loads((ROOT / "firmware_protocol" / "vectors.json").read_bytes())


def pulses(listed):
    return [
        Pulse(
            one["time_us"],
            one["electrode"],
            one["first_na"] / 1000,
            one["first_us"],
            one["second_na"] / 1000,
            one["second_us"],
            Purpose(one["purpose"]),
        )
        for one in listed
    ]


def check_body(kind, fields, body):
    match kind:
        case Kind.COMMAND:
            lease = Lease(**fields | {"pulses": pulses(fields["pulses"])})
            assert (messages.pack_command(lease), messages.unpack_command(body)) == (body, lease)
        case Kind.STOP:
            assert messages.pack_stop(**fields) == body
            assert messages.unpack_stop(body) == fields["ack"]
        case Kind.REST:
            assert messages.pack_rest(**fields) == body
            assert messages.unpack_rest(body) == (fields["ack"], fields["until_us"])
        case Kind.ARM:
            request = fields["ack"], pulses(fields["pulses"])
            assert (messages.pack_arm(*request), messages.unpack_arm(body)) == (body, request)
        case Kind.BIN:
            ack, readout = fields.pop("ack"), fields.pop("electrodes")
            assert messages.pack_bin(ack, SlotGrid(**fields), readout) == body
            assert messages.unpack_bin(body, 260) == (ack, SlotGrid(**fields), readout)
        case Kind.WELCOME:
            fields["capabilities"] = asdict(Capabilities(**fields["capabilities"]))
            left_out = {"session_began_us": None, "session_nc": 0.0, "stimulated_us": None}
            described = fields | {key: fields.get(key, value) for key, value in left_out.items()}
            assert json.dumps(asdict(unpack_welcome(body))) == json.dumps(described)
            assert pack_welcome(unpack_welcome(body)) == body
        case Kind.REPORT:
            times_us, electrodes = fields.pop("spike_times_us"), fields.pop("spike_electrodes")
            report = Report(
                **fields
                | {key: pulses(fields[key]) for key in ("pulses", "unconfirmed")}
                | {"status": Status(fields["status"]), "counts": np.array(fields["counts"])},
                spikes=Spikes(np.array(times_us, np.int64), np.array(electrodes, np.int32)),
            )
            assert messages.pack_report(report) == body
            np.testing.assert_equal(messages.unpack_report(body), report)
        case Kind.ERROR:
            assert messages.pack_error(fields["code"], fields["reason"]) == body
            assert messages.unpack_error(body) == (fields["code"], fields["reason"])
        case _:
            assert (fields, body) == ({}, b"")


@pytest.mark.parametrize("vector", VECTORS["valid"], ids=lambda vector: vector["name"])
def test_the_codec_agrees_with_each_vector_both_ways(vector):
    data, on_the_line = bytes.fromhex(vector["frame"]), bytes.fromhex(vector["serial"])
    frame = unpack_frame(data)
    assert frame[:3] == (vector["kind"], vector["token"], vector["number"])
    assert pack_frame(*frame) == data
    assert delimit(data) == on_the_line
    assert Splitter().feed(on_the_line) == [data]
    check_body(frame.kind, dict(vector["fields"]), frame.body)


def test_every_kind_has_a_vector():
    assert {vector["kind"] for vector in VECTORS["valid"]} == set(Kind)


@pytest.mark.parametrize("vector", VECTORS["invalid"], ids=lambda vector: vector["name"])
def test_each_invalid_vector_is_rejected(vector):
    data = bytes.fromhex(vector["frame"])
    if vector["answer"] == "ERROR 4":
        body = unpack_frame(data).body
        with pytest.raises(BadFrame):
            messages.unpack_command(body)
    else:
        with pytest.raises(BadFrame) as caught:
            unpack_frame(data)
        assert isinstance(caught.value, OtherVersion) == (vector["answer"] == "ERROR 1")
