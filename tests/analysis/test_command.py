import json

import numpy as np
import pytest
from matplotlib.image import imread
from spike_trains import bursting
from support import bioloop_cli

from bioloop.analysis import picture
from bioloop.analysis.analyze import analyze
from bioloop.analysis.measures import measure
from bioloop.analysis.verdict import judge
from bioloop.culture.model import Culture
from bioloop.errors import InputError
from bioloop.record.recorder import Recorder
from bioloop.rig.driver import ArrayInfo
from bioloop.rig.signals import Purpose, Reply, Status, biphasic

DAY_US = 86_400_000_000


@pytest.fixture
def folder(tmp_path):
    table = np.column_stack(bursting([5, 20, 41], 60))
    heading = {"header": "time_s,electrode", "comments": ""}
    np.savetxt(tmp_path / "b [red] $x^$.csv", table, "%.5f,%d", **heading)
    (tmp_path / "a.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(20))
    (tmp_path / "c.csv").write_text("time_s,electrode\n1.5,3\n50,3\n")
    (tmp_path / "notes.md").write_text("Fed on Monday")
    return tmp_path


def test_one_bad_file_is_reported_and_loses_nothing(folder):
    finished = bioloop_cli("analyze", folder, "--json", "--picture", folder / "all.png")
    result = json.loads(finished.stdout)
    assert finished.returncode == 2 and "Traceback" not in finished.stderr
    assert [well["usable"] for well in result["wells"]] == [True, False]
    assert result["wells"][0]["bursts_per_min"] == pytest.approx(3, abs=0.05)
    assert [failure["file"] for failure in result["failures"]] == [str(folder / "a.h5")]
    assert result["skipped"] == [str(folder / "notes.md")]
    assert "a.h5: the file is truncated" in finished.stderr and "b [red]" in finished.stderr
    assert imread(folder / "all.png").std() > 0.05


def test_an_unusable_culture_is_a_result_and_not_an_error(folder):
    finished = bioloop_cli("analyze", folder / "c.csv")
    assert finished.returncode == 0 and "Not usable: 0 active electrodes" in finished.stdout


def test_wells_that_do_not_fit_go_on_in_another_picture(folder, monkeypatch):
    monkeypatch.setattr(picture, "WELLS_PER_PICTURE", 1)
    written = picture.draw(analyze(folder).wells, folder / "wells.svg")
    assert written == sorted(folder.glob("*.svg"), reverse=True)
    assert [path.name for path in written] == ["wells.svg", "wells-2.svg"]
    with pytest.raises(InputError, match="must end in"):
        picture.draw([], folder / "c.csv")


def test_missing_input_is_named(tmp_path):
    with pytest.raises(InputError, match="no bioloop session and no recording"):
        analyze(tmp_path)
    with pytest.raises(InputError, match="No such file"):
        analyze(tmp_path / "absent.h5")


def record(directory, kind):
    """Two simulated days of 30 s, with three sites pulsed together twice a second."""
    culture = Culture(kind, seed=1)
    directory.mkdir()
    recorder = Recorder(directory, ArrayInfo(kind, culture.geometry, simulated=True), {})
    for day in range(2):
        start_us, end_us = culture.now_us, culture.now_us + 30_000_000
        pulses = [
            biphasic(time_us, site, 2.0, 160, Purpose.PROBE)
            for time_us in range(start_us + 1000, end_us, 500_000)
            for site in (18, 28, 42)
        ]
        recorder.add_event(start_us, day, "recording_started")
        spikes = culture.advance(end_us, pulses)
        recorder.add_reply(Reply(day, Status.OK, start_us, end_us, spikes, pulses))
        recorder.add_event(end_us, day, "recording_ended")
        culture.rest(DAY_US)
    recorder.close({"stop_reason": "finished"})


def test_sessions_are_judged_without_their_artifacts(tmp_path):
    for kind in ("empty", "mature"):
        record(tmp_path / kind, kind)
    empty, mature = analyze(tmp_path).wells
    assert (empty.verdict.usable, mature.verdict.usable) == (False, True)
    assert empty.activity.bursts_per_min < 2
    assert empty.activity.duration_s == pytest.approx(60)
    assert "under stimulation (360 pulses)" in empty.notes[-1]
    raw = measure(empty.recording.times_s, empty.recording.electrodes, 60)
    assert raw.bursts_per_min > 30 and judge(raw).usable
