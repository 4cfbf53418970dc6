"""Calibration and then Pong, with the culture behind an agent in another process."""

import pytest
from link_support import agent_process

import bioloop

CULTURE = "sim:mature:1"
BRIEF_PRETRAINING = {"pretrain.steps": 64, "pretrain.games": 16}


def calibrate_then_play(array, culture):
    calibration = bioloop.calibrate(array=array, culture=culture, fast=True)
    summary = bioloop.run(
        "pong",
        array=array,
        culture=culture,
        minutes=1,
        seed=1,
        fast=True,
        frozen=True,
        settings=BRIEF_PRETRAINING,
    )
    assert (summary.stop_reason, summary.lost_ticks, summary.late_ticks) == ("completed", 0, 0)
    return calibration, bioloop.load_session(summary.directory)


def test_play_over_each_link_is_the_same_as_in_process_tick_for_tick():
    calibration, played = calibrate_then_play(CULTURE, "in process")
    assert len(set(played.ticks["action"].to_pylist())) > 1
    for listen in ("tcp://127.0.0.1:0", "pty"):
        with agent_process("--array", CULTURE, "--listen", listen, "--fast") as served:
            remote_calibration, remote = calibrate_then_play(served.address, listen)
        assert remote_calibration.wiring == calibration.wiring
        for column in ("status", "counts", "action", "reward"):
            assert remote.ticks[column].to_pylist() == played.ticks[column].to_pylist()
        assert remote.spikes.equals(played.spikes) and remote.pulses.equals(played.pulses)

        logged = served.pulse_log()[-remote.pulses.num_rows :]
        assert [row["electrode"] for row in logged] == remote.pulses["electrode"].to_pylist()
        times_s = remote.pulses["time_s"].to_numpy()
        elapsed_s = [(row["time_us"] - logged[0]["time_us"]) / 1e6 for row in logged]
        assert elapsed_s == pytest.approx(times_s - times_s[0], abs=1e-7)
