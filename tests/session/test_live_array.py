"""What only a live array meets. The dish is simulated, behind a driver that says it is live."""

import os
import signal
from dataclasses import replace

import pytest
from live_rig import plug_in_rig
from sessions import BRIEF, column

import bioloop
from bioloop.overrides import merge
from bioloop.record.dose import Dose, DoseLedger
from bioloop.record.recorder import Recorder
from bioloop.session import arrays


@pytest.fixture
def rig(monkeypatch):
    """All that is delivered after the calibration."""
    pulses = plug_in_rig(monkeypatch).pulses
    assert bioloop.calibrate("rig", "A", yes=True, settings=merge({}, BRIEF)).usable
    pulses.clear()
    return pulses


def play(settings=None, **options):
    usual = {"array": "rig", "culture": "A", "yes": True, "minutes": 0.1, "frozen": True, "seed": 1}
    return bioloop.run(settings={"pretrain.method": "off"} | (settings or {}), **usual | options)


def test_every_refusal_comes_before_the_first_pulse(rig, tmp_path):
    earlier = play()
    assert (earlier.completed, earlier.simulated) == (True, False)
    bioloop.calibrate("other", "B", yes=True, settings=merge({}, BRIEF))
    rig.clear()
    (tmp_path / "file").touch()
    ledger = DoseLedger("A")
    ledger.write(Dose("earlier today", ledger.now_s() - 9000, ledger.now_s() - 5400, settled=True))
    for message, options in {
        "needs --culture": {"culture": None},
        "--yes": {"yes": False},
        "not confirmed": {"yes": lambda question: False},
        "bioloop calibrate": {"culture": "new"},
        "artifacts end": {"settings": {"stimulation.blank_ms": 1}},
        "cannot record": {"out": tmp_path / "file" / "session"},
        "daily limit": {"minutes": ledger.minutes_left(bioloop.open_array("rig").limits) - 0.1},
        "less 2.5 for the drift check": {"minutes": 3, "settings": {"limits.session_minutes": 3}},
        "another calibration": {"array": "other", "culture": "B", "resume": earlier.directory},
        "does not fit": {"resume": earlier.directory, "settings": {"ppo.hidden_size": 64}},
    }.items():
        with pytest.raises(bioloop.InputError, match=message):
            play(**options)
        assert not rig, message


@pytest.mark.parametrize(
    ("minutes", "message"),
    [
        (6, r"8\.0 minutes, prep.* 7\.0 are left"),
        (1.2, r"nC on an electrode, and 1,000\.0 are left"),
    ],
)
def test_a_session_that_the_device_still_has_open_counts_against_the_next(
    rig, monkeypatch, minutes, message
):
    open_driver = arrays.open_driver

    def open_after_a_session(request):
        driver = open_driver(request)
        began_us = driver.now_us() - 480_000_000
        driver.info = replace(driver.info, session_began_us=began_us, session_nc=69_000)
        return driver

    monkeypatch.setattr(arrays, "open_driver", open_after_a_session)
    with pytest.raises(bioloop.InputError, match=f"{message}.*the device joins"):
        play({"limits.session_minutes": 15}, minutes=minutes)
    assert not rig


def test_lowered_stimulation_binds_the_drift_check_too(rig):
    record = bioloop.load_session(play({"stimulation.max_amplitude_ua": 1.2}).directory)
    assert max(pulse.second_ua for pulse in rig) == column(record.pulses, "amplitude_ua").max()
    assert max(pulse.second_ua for pulse in rig) <= 1.2


def test_a_stop_while_the_drift_record_closes_is_not_lost(rig, monkeypatch):
    close = Recorder.close

    def closing(recorder, ending):
        rig.clear()
        os.kill(os.getpid(), signal.SIGINT)
        close(recorder, ending)

    monkeypatch.setattr(Recorder, "close", closing)
    with pytest.raises(KeyboardInterrupt):
        play()
    assert not rig


def test_a_calibration_is_written_as_it_goes(rig, tmp_path, monkeypatch):
    monkeypatch.setattr("bioloop.record.recorder.FLUSH_INTERVAL_S", 0.02)
    close, on_disk = Recorder.close, []

    def closing(recorder, ending):
        recorder.wait_until_ready()
        on_disk.append(bioloop.load_session(recorder.directory).pulses.num_rows)
        close(recorder, ending)

    monkeypatch.setattr(Recorder, "close", closing)
    bioloop.calibrate("rig", "A", yes=True, settings=merge({}, BRIEF))
    assert on_disk[0] > 0
