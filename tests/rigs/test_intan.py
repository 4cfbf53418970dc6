"""RHX's own traps."""

import random
import socket
import struct
import threading
from contextlib import closing

import pytest
from rig_support import SITES, deliver, emulated, new_emulator, offer, probe

from bioloop.arrays.rigs.intan_commands import Commands
from bioloop.arrays.rigs.intan_stream import Stream
from bioloop.errors import Fault, InputError
from bioloop.rig.signals import Pulse, Purpose, Status


def test_amplitude_never_changes_during_a_run(tmp_path):
    with emulated("intan", tmp_path) as rig, rig.open() as array:
        array.arm([probe(amplitude_ua=2.0)])
        for other in (probe(amplitude_ua=1.0), probe(SITES[1])):
            while (reply := offer(array, [other])[0]).status is Status.LATE:
                pass
            assert reply.status is Status.REFUSED and "while it runs" in reply.reason
        assert not rig.given()
        lopsided = Pulse(0, SITES[0], -1.5, 200, 0.5, 600, Purpose.PROBE)
        assert [pulse[1:] for pulse in deliver(rig, array, [lopsided])[1]] == [lopsided[1:]]
        assert not rig.emulator.wedged
        with pytest.raises(InputError, match="up to 8 electrodes"):
            array.arm([probe(site) for site in range(10, 19)])


@pytest.mark.parametrize(("rate_hz", "step_us"), [(20_000, 50), (25_000, 40)])
def test_current_stays_within_255_steps_and_widths_are_whole_samples(tmp_path, rate_hz, step_us):
    with emulated("intan", tmp_path, rate_hz=rate_hz, step_ua=0.01) as rig, rig.open() as array:
        assert array.info.capabilities.phase_step_us == step_us
        with pytest.raises(InputError, match=r"limit 2\.55 µA"):
            array.arm([probe(amplitude_ua=2.56)])
        given = deliver(rig, array, [probe(amplitude_ua=2.55, phase_us=3 * step_us + 9)])[1]
    assert [pulse[2:6] for pulse in given] == [(-2.55, 3 * step_us, 2.55, 3 * step_us)]


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("synthetic", "True", "demo or playback mode"),
        ("playback", "True", "demo or playback mode"),
        ("type", "ControllerRecordUSB3", "cannot stimulate"),
    ],
)
def test_a_controller_that_cannot_stimulate_is_refused(tmp_path, setting, value, message):
    with emulated("intan", tmp_path) as rig:
        rig.emulator.settings[setting].value = value
        with pytest.raises(InputError, match=message):
            rig.open()


def test_channels_and_outputs_that_rhx_lacks_are_named(tmp_path):
    with emulated("intan", tmp_path) as rig:
        names = ["C-001" if n == 9 else name for n, name in enumerate(rig.emulator.channel_names)]
        with pytest.raises(InputError, match="'C-001', and RHX has A-000 to A-031, B-000"):
            rig.open(electrodes={"channels": names})
        with pytest.raises(InputError, match=r"marker_output is 16.*1 to 2"):
            rig.open(intan={"marker_output": 16})


def test_a_setting_that_rhx_silently_did_not_take_is_caught(tmp_path):
    with emulated("intan", tmp_path) as rig, rig.open() as array:
        items = rig.emulator.channels[rig.emulator.channel_names[SITES[0]]]
        items["secondphaseamplitudemicroamps"].set = lambda _: ""
        with pytest.raises(Fault, match="secondphaseamplitudemicroamps to 2, and has"):
            array.arm([probe()])
        assert not rig.emulator.board.running and not rig.given()


def test_answers_without_terminators_are_read_whole():
    def dribble(server):
        with server.accept()[0] as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.recv(4096)
            for byte in b"Return: SampleRateHertz 30000Return: UploadInProgress False":
                client.send(bytes([byte]))
                threading.Event().wait(0.001)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=dribble, args=[server], daemon=True).start()
        commands = Commands(*server.getsockname())
        with commands.socket:
            assert commands.number("sampleratehertz") == 30_000


def blocks_from(first_sample, count):
    """A run's bytes with one pulse in it, and a stream that expects them."""
    with closing(new_emulator("intan")) as rhx:
        name = rhx.channel_names[9]
        settings = "stimenabled true", "source keypressf1", "firstphaseamplitudemicroamps 1"
        rhx.obey(
            "".join(f"set {name}.{each};" for each in settings) + "execute uploadstimparameters"
        )
        rhx.board.counter_offset = first_sample
        rhx.board.run()
        rhx.board.trigger("KeyPressF1", rhx.bench.cells.now_us + 4_220)
        bands = [(name, "stim"), ("digital-out", "word")]
        made = [rhx.board.block(bands, set(rhx.channel_names)) for _ in range(count)]
    electrodes = {name: number for number, name in enumerate(rhx.channel_names)}
    return made, lambda: Stream(30_000, electrodes, [9], 2)


def events(batches):
    batches = list(filter(None, batches))
    return [[event for batch in batches for event in batch[field]] for field in (2, 3)]


def test_the_same_bytes_in_any_chunks_give_the_same_events():
    made, new_stream = blocks_from(0, 20)
    waveforms, spikes = map(b"".join, zip(*made, strict=True))
    whole = events([new_stream().add(waveforms, spikes)])
    assert len(whole[0]) >= 9 and whole[1] == [(4_233, 9)]
    for seed in range(20):
        sizes, stream, batches, at = random.Random(seed), new_stream(), [], 0
        while at < len(waveforms):
            part = slice(at, at := at + sizes.choice([1, 13, 700, 5000]))
            batches.append(stream.add(waveforms[part], spikes[part]))
        assert events(batches) == whole


def test_the_sample_counter_may_wrap():
    stream = blocks_from(0, 0)[1]()
    for first_sample in (0, 2**31 - 1000, 2**32 - 2000):
        stream.add(*blocks_from(first_sample, 1)[0][0])
    batches = [stream.add(*block) for block in blocks_from(2**32 - 1872, 30)[0]]
    assert not any(batch.loss for batch in batches)
    assert batches[-1].until_us == (2**32 - 1872 + 30 * 128) * 100 // 3
    assert 0 < batches[-1].until_us - events(batches)[0][-1][0] <= 10_100


def test_a_window_waits_for_its_spikes_and_likely_artifacts_are_kept():
    (block, _), stream = (made := blocks_from(0, 1))[0][0], made[1]()
    batch = stream.add(block, struct.pack("<I5sIB", 0x3AE2710F, b"A-000", 30, 0x80))
    assert (batch.spikes, batch.complete_us) == ([(1000, 0)], 0)


@pytest.mark.parametrize("port", [0, 1])
def test_data_in_another_layout_is_a_fault(port):
    made, new_stream = blocks_from(0, 10)
    data = list(map(b"".join, zip(*made, strict=True)))
    data[port] = data[port][2:]
    with pytest.raises(Fault, match="not as it was set up"):
        new_stream().add(*data)
