"""The StimJim's and the ZMQ Interface's own traps."""

import json
import threading
import time
from contextlib import closing

import pytest
from rig_support import SITES, TOKEN, deliver, emulated, offer, probe, windows

from bioloop.arrays.rigs.file import read_rig
from bioloop.arrays.rigs.stimjim import StimJim, Train, weakest_balanced_ua
from bioloop.emulators.stimjim_firmware import DAC_UA, Firmware
from bioloop.errors import Fault, InputError
from bioloop.rig.signals import Status


def played(command, offsets=(11, 8)):
    """The converter's steps and the widths on each output, and the table that was printed."""
    pulses = {}

    def note(_time_us, output, stages):
        assert output not in pulses, "a train must be one pulse"
        pulses[output] = [(round(ua / DAC_UA), width_us) for ua, width_us in stages]

    firmware = Firmware(offsets, note, lambda *_: None)
    firmware.obey(command.strip(), 0)
    table = firmware.printed
    firmware.obey("T7", 0)
    firmware.advance(1_000_000)
    return pulses, table


# What the vendor's firmware wrote to its converters for these trains, with offsets of 11 and 8.
@pytest.mark.parametrize(
    ("stages", "steps"),
    [
        ("-2,-3,120;2,3,120", [[-19, 19], [-29, 29]]),
        ("-3,-2,120;3,2,120", [[-29, 29], [-19, 19]]),
        ("-1,-1,100;1,1,100", [[-10, 9], [-9, 9]]),
        ("-2,0,200;1.5,0,200", [[-19]]),
        ("3400,0,100", [[-32105]]),
    ],
)
def test_the_emulator_has_the_firmwares_faults(stages, steps):
    pulses, _ = played(f"S7,1,{1 if len(steps) == 2 else 3},5000,2500;{stages}")
    assert [[step for step, _ in pulses[output]] for output in sorted(pulses)] == steps


def test_every_legal_width_goes_out_exactly_once():
    for width_us in range(20, 1001, 20):
        train = Train((1, 1), ((width_us, -2, -3), (width_us, 2, 3)))
        pulses, table = played(train.command(7))
        assert train.is_in(table)
        assert pulses == {
            0: [(-19, width_us), (19, width_us)],
            1: [(-29, width_us), (29, width_us)],
        }


def test_the_weakest_pulse_is_balanced_at_every_offset():
    for offset in range(-40, 41):
        ua = weakest_balanced_ua([offset])
        (first, _), (second, _) = played(f"S7,1,3,9,1;{-ua},0,99;{ua},0,99", (offset, 0))[0][0]
        assert first == -second


def test_only_whole_balanced_currents_on_its_two_electrodes_are_sent(tmp_path):
    with emulated("stimjim", tmp_path) as rig:
        obey, lines = rig.emulator.firmware.obey, []
        rig.emulator.firmware.obey = lambda line, now_us: (lines.append(line), obey(line, now_us))
        with rig.open() as array:
            for pulse, why in (
                (probe(amplitude_ua=1.0), "does not balance"),
                (probe(amplitude_ua=3400.0), "limit 3 µA"),
                (probe(site=20), "wired to"),
            ):
                while (reply := offer(array, [pulse])[0]).status is Status.LATE:
                    pass
                assert reply.status is Status.REFUSED and why in reply.reason
            assert not rig.given()
            reply, given = deliver(rig, array, [probe(SITES[0], 2.4), probe(SITES[1], 2.6)])
        assert rig.emulator.gui.heard_from == {"bioloop"}
    assert [pulse.second_ua for pulse in reply.pulses] == [2, 3]
    assert [round(pulse.second_ua / DAC_UA) for pulse in given] == [19, 29]
    assert not [line for line in lines if "." in line or line[0] in "MVACD"]


def stimjim_of(rig):
    return closing(StimJim(read_rig(rig.path, {})[0].stimjim, TOKEN))


def test_no_train_is_edited_or_started_while_one_runs(tmp_path):
    with emulated("stimjim", tmp_path) as rig, stimjim_of(rig) as stimjim:
        firmware, heard = rig.emulator.firmware, []
        obey = firmware.obey

        def watched(line, now_us):
            firmware.advance(now_us)
            heard.append((line[0], firmware.due_us))
            obey(line, now_us)

        firmware.obey = watched
        for amplitude_ua in (2.0, 2.0, 3.0):
            stimjim.prepare(pulses := [probe(amplitude_ua=amplitude_ua)])
            while not stimjim.fire(pulses):
                time.sleep(0.0005)
                stimjim.listen()
        while len(heard) < 5:
            time.sleep(0.01)
        assert heard == [(letter, None) for letter in "STTST"]


def test_the_answer_to_an_earlier_programs_stop_is_not_taken_for_ours(tmp_path):
    with emulated("stimjim", tmp_path) as rig:
        emulator, obey = rig.emulator, rig.emulator.obey

        def stale_answer_first(text):
            emulator.obey, emulator.firmware.printed = obey, "Forcing U train to stop\r\n"
            threading.Timer(0.1, rig.do, [lambda: obey(text)]).start()

        emulator.obey, emulator.firmware.marking[1] = stale_answer_first, False
        with stimjim_of(rig):
            assert all(emulator.firmware.marking)


def test_a_train_that_is_read_back_differently_is_never_started(tmp_path):
    with emulated("stimjim", tmp_path) as rig, rig.open() as array:
        obey = rig.emulator.firmware.obey
        rig.emulator.firmware.obey = lambda line, now_us: obey(line.replace(";2,", ";2.0,"), now_us)
        with pytest.raises(Fault, match="stored another train than it was sent"):
            deliver(rig, array, [probe()])
        assert not rig.given()


def test_crossed_sync_cables_and_hopeless_offsets_are_found_on_opening(tmp_path):
    with emulated("stimjim", tmp_path) as rig:
        with pytest.raises(Fault, match="IN0 is wired to digital input 2"):
            rig.open(stimjim={"sync_lines": [2, 1]})
        with pytest.raises(InputError, match="no pulse under 5 µA is balanced"):
            rig.open(stimjim={"current_offsets": [0, -40]})
        with pytest.raises(InputError, match=r"delivers its spikes .* set latency_ms = \d+"):
            rig.open(latency_ms=10)
        assert not rig.given()


def spike(number, envelope=b"EVENT\0", key="spike", **content):
    content = {"stream": "0123456789abcdef", "electrode": "Electrode 1", "sample_num": 5} | content
    return [envelope, json.dumps({"message_num": number, "type": "spike", key: content}).encode()]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"envelope": b"EVENT"}, "not in the format"),
        ({"key": "content"}, "not in the format"),
        ({"electrode": "Stereotrode 3"}, "'Stereotrode 3', which is not in the rig file"),
        ({"sample_num": -1}, "sample number -1"),
        ({"number": 1}, "new acquisition"),
    ],
)
def test_a_stream_that_does_not_match_is_never_a_quiet_culture(tmp_path, changes, message):
    with emulated("stimjim", tmp_path) as rig, rig.open() as array:
        gui = rig.emulator.gui
        rig.do(lambda: gui.outbox.append(spike(**{"number": gui.message_number + 1} | changes)))
        with pytest.raises(Fault, match=message):
            windows(array, 50)
