"""Calibration and then Pong, with the agent and cl-sdk in processes of their own."""

from cl1_support import AGENT_PYTHON, agent_variables
from link_support import agent_process
from support import bioloop_json

from bioloop.arrays.cl1_recording import recorded_pulses
from bioloop.record.session import load_session, microseconds

SHORT = {
    "calibration.baseline_s": 10,
    "calibration.search_s": 40,
    "calibration.twin_probes_s": 30,
    "pretrain.steps": 200,
    "pretrain.games": 64,
}


def play(array):
    settings = [f"--set={key}={value}" for key, value in SHORT.items()]
    options = "--fast", "--minutes=1", "--seed=1", "--no-dashboard"
    return bioloop_json("run", "pong", "--array", array, *options, *settings)


def pulses_of(directory):
    session = load_session(directory)
    times_us = microseconds(session.pulses) + session.manifest["origin_us"]
    return list(zip(times_us.tolist(), session.pulses["electrode"].to_pylist(), strict=True))


def test_pong_plays_through_cl_sdk_and_the_vendors_recording_agrees(private_home):
    arguments = "--array=cl1:sim:mature:3", "--fast", "--listen=tcp://127.0.0.1:0"
    with agent_process(
        *arguments, python=AGENT_PYTHON, program=("-m", "bioloop.device"), env=agent_variables()
    ) as served:
        played = play(served.address)
    assert (played["stop_reason"], played["simulated"]) == ("completed", True)
    assert played["late_ticks"] == played["lost_ticks"] == 0
    assert played["hits"] > played["misses"]  # Random play hits about one ball in six.

    calibration = load_session(played["directory"]).manifest["calibration"]["record"]
    ours = pulses_of(calibration) + pulses_of(played["directory"])
    (recording,) = (private_home / "cl1-recordings").glob("*.h5")
    assert len(ours) > 5000
    assert recorded_pulses(recording) == sorted(ours)
