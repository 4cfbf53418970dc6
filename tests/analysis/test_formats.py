"""The same spikes, stored as each vendor stores them."""

import subprocess
from datetime import UTC, datetime

import h5py
import numpy as np
import pytest
import scipy.io
from cl1_support import AGENT_PYTHON, agent_variables
from spike_trains import bursting, independent

from bioloop.analysis.analyze import analyze
from bioloop.analysis.readers import read
from bioloop.errors import InputError

TIMES_S, ELECTRODES = bursting([5, 12, 21], 30, electrodes=4)
TRAINS = [TIMES_S[electrode == ELECTRODES] for electrode in range(4)]


def assert_same_spikes(recording, duration_s=30):
    start_s = 0 if duration_s else TIMES_S[0]
    assert recording.duration_s == pytest.approx(duration_s or np.ptp(TIMES_S))
    for electrode, train in enumerate(TRAINS):
        assert recording.times_s[recording.electrodes == electrode] == pytest.approx(
            train - start_s
        )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "recording"


def write(path, attributes=(), **datasets):
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        file.update(datasets)
    return path


def spike_time_file(path, start_s=0, **more):
    spikes, counts = np.concatenate(TRAINS) + start_s, [len(train) for train in TRAINS]
    return write(path, **{"spikes": spikes, "sCount": counts} | more)


def test_a_spike_time_file_that_starts_late(path):
    epos = [[0, 1, 2, 3], [9, 9, 8, 8]]
    names = [b"a", b"b", b"c", b"d"]
    (recording,) = read(
        spike_time_file(path, 600, recordingtime=[600, 630], epos=epos, names=names)
    )
    assert_same_spikes(recording)
    assert (recording.labels[2], recording.positions_um[2].tolist()) == ("c", [2, 8])


def test_a_spike_time_file_without_its_optional_fields(path):
    (recording,) = read(spike_time_file(path, 600))
    assert_same_spikes(recording, duration_s=None)
    assert recording.positions_um is None and "first to last" in recording.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sCount": [1, 2]}, "adds up to 3"),
        ({"names": [b"a"]}, "/names has 1"),
        ({"recordingtime": [100, 130]}, "outside the recording window"),
        ({"recordingtime": [30, 0]}, "backwards"),
        ({"spikes": [np.nan], "sCount": [1]}, "not finite"),
    ],
)
def test_an_inconsistent_spike_time_file(path, change, message):
    with pytest.raises(InputError, match=message):
        read(spike_time_file(path, **change))


def test_a_declared_size_past_the_limit_is_refused_unread(path):
    with h5py.File(write(path, sCount=[10**11]), "a") as file:
        file.create_dataset("spikes", (10**11,), float, chunks=(1024,))
    with pytest.raises(InputError, match="allowed: up to"):
        read(path)


def test_foreign_files_are_named_as_such(path):
    with pytest.raises(InputError, match=r"not NWB, CL1, MCS .* holds: weights"):
        read(write(path, weights=[1]))
    scipy.io.savemat(path, {"weights": [1]}, appendmat=False)
    with pytest.raises(InputError, match="no spikeTimes"):
        read(path)
    with pytest.raises(InputError, match="no detected spikes"):
        read(write(path, **{"Data/Recording_0/AnalogStream/Stream_0/ChannelData": [1]}))


@pytest.mark.parametrize("offset_frames", [0, 9_000_000])
def test_a_cl1_file_is_read_without_unpickling(path, offset_frames):
    trace = path.with_name("unpickled")
    attributes = {
        "application": np.bytes_(f"cos\nmkdir\n(V{trace}\ntR."),
        "frames_per_second": 25_000,
        "start_timestamp": 9_000_000,
        "duration_frames": 750_000,
    }
    columns = [("timestamp", "i8"), ("channel", "u1")]
    frames = np.rint(TIMES_S * 25_000) + offset_frames
    spikes = np.rec.fromarrays([frames, ELECTRODES], columns)
    stims = np.array([(offset_frames + 125_000, 9)], columns)
    (well,) = analyze(write(path, attributes, spikes=spikes, stims=stims)).wells
    assert_same_spikes(well.recording)
    assert well.summary()["blanked_spikes"] == np.sum((TIMES_S > 4.9998) & (TIMES_S < 5.01)) > 0
    assert not trace.exists()


def test_blanking_does_not_make_noise_look_connected(path):
    columns = [("timestamp", "i8"), ("channel", "u1")]
    times_s, electrodes = independent([5] * 6, 600)
    frames = np.arange(0, 15_000_000, 250)
    frames = frames[frames // 100_000 % 2 == 1]
    stims = np.rec.fromarrays([frames, np.full(len(frames), 9)], columns)
    spikes = np.rec.fromarrays([times_s * 25_000, electrodes], columns)
    (well,) = analyze(
        write(path, {"duration_frames": 15_000_000}, spikes=spikes, stims=stims)
    ).wells
    assert well.verdict.firing and not well.verdict.usable
    assert "hides 50% of the time" in well.notes[-1]


RECORD_WITH_THE_SDK = """
import cl
with cl.open() as neurons:
    recording = neurons.record(file_location=".")
    for tick in neurons.loop(10, stop_after_ticks=10):
        neurons.stim(20, 1.0)
    recording.stop()
    recording.wait_until_stopped()
view = recording.open()
print(len(view.spikes), len(view.stims), view.attributes["duration_seconds"])
"""


def test_a_file_written_by_the_cl1_sdk(tmp_path):
    output = subprocess.check_output(
        [AGENT_PYTHON, "-c", RECORD_WITH_THE_SDK],
        cwd=tmp_path,
        env=agent_variables(),
        timeout=120,
    )
    (well,) = analyze(tmp_path).summary()["wells"]
    found = [well["spikes"], well["pulses"], well["duration_s"]]
    assert found == pytest.approx([float(word) for word in output.split()[-3:]])
    assert well["spikes"] and well["pulses"] and not well["usable"]


def test_mcs_cut_outs_with_a_silent_channel(path):
    info = np.array(
        [(number, f"{number + 2}1".encode()) for number in range(5)],
        [("SegmentID", "i4"), ("Label", "S2")],
    )
    with h5py.File(path, "w") as file:
        stream = file.create_group("Data/Recording_0/SegmentStream/Stream_0")
        stream.parent.parent.attrs["Duration"] = 30_000_000
        stream["InfoSegment"] = info[::-1]
        for number, train in enumerate(TRAINS):
            stream[f"SegmentData_ts_{number}"] = [np.rint(train * 1e6).astype(int)]
    (recording,) = read(path)
    assert_same_spikes(recording)
    assert recording.labels == ("21", "31", "41", "51", "61")


def test_mea_nap_uses_the_detector_and_unit_that_the_file_names(path):
    cells = np.array([*({"bior1p5": [1.0], "thr5": 1e3 * t} for t in TRAINS), np.empty(0)], object)
    content = {"Params": {"SpikesMethod": "thr5", "unit": "ms"}, "Info": {"duration_s": 30}}
    scipy.io.savemat(path, content | {"spikeTimes": cells}, appendmat=False)
    (recording,) = read(path)
    assert_same_spikes(recording)
    assert len(recording.labels) == 5


def test_mea_nap_in_matlabs_hdf5_format(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        structs = [file.create_group(f"#refs#/{name}") for name in "abcd"]
        for struct, train in zip(structs, TRAINS, strict=True):
            struct.attrs["MATLAB_class"] = np.bytes_("struct")
            struct["thr4"] = train[:, None]
            struct["thr4"].attrs["MATLAB_class"] = np.bytes_("double")
        file["spikeTimes"] = np.array([[struct.ref] for struct in structs], h5py.ref_dtype)
        file["spikeTimes"].attrs["MATLAB_class"] = np.bytes_("cell")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert_same_spikes(*read(path), duration_s=None)


def nwb_file(path, fill):
    from pynwb import NWBHDF5IO, NWBFile

    content = NWBFile("test", "test", datetime(2020, 1, 1, tzinfo=UTC))
    fill(content)
    with NWBHDF5IO(path.with_suffix(".nwb"), "w") as io:
        io.write(content)
    return path.with_suffix(".nwb")


def test_nwb_pools_units_by_electrode_and_cuts_out_pauses(path):
    def fill(content):
        device = content.create_device(name="array")
        group = content.create_electrode_group("all", "all", "dish", device)
        for electrode, train in enumerate(TRAINS):
            content.add_electrode(group=group, location="dish", rel_x=200.0 * electrode, rel_y=0.0)
            stored_s = train + np.where(train < 10, 100, 5000)
            for unit in (stored_s[::2], stored_s[1::2]):
                observed = [[100.0, 110.0], [5010.0, 5030.0]]
                content.add_unit(spike_times=unit, electrodes=[electrode], obs_intervals=observed)
        content.create_time_intervals("stimulation", "pulses").add_interval(5015.0, 5015.001)

    (recording,) = read(nwb_file(path, fill))
    assert_same_spikes(recording)
    assert recording.positions_um[:, 0].tolist() == [0, 200, 400, 600]
    assert recording.pulse_times_s.tolist() == [15]


def test_nwb_with_bare_units_or_none(path):
    bare = nwb_file(path, lambda content: [content.add_unit(spike_times=t) for t in TRAINS])
    assert_same_spikes(*read(bare), duration_s=None)
    with pytest.raises(InputError, match="no units table"):
        read(nwb_file(path, lambda content: None))
