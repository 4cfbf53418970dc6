import json
import runpy
import struct
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from safetensors.numpy import load_file
from sessions import BRIEF, column, quick_run
from support import ROOT, require
from tensorboardX.proto.event_pb2 import Event

import bioloop
from bioloop.calibration.twin_data import probes_in
from bioloop.record.session import microseconds, wiring_from
from bioloop.session.request import resolve
from bioloop.storage import using_home

CART = {
    "feedback.episodes": True,
    "feedback.episode_positive.pulses": 10,
    "episode_rest_s": 0.5,
    "ppo.steps_per_update": 64,
    "ppo.batch_size": 64,
}


@pytest.fixture(scope="module")
def cart(tmp_path_factory):
    with using_home(tmp_path_factory.mktemp("home")):
        return quick_run(0.7, CART, session="gym", frozen=False)


def test_each_burst_goes_out_whole_and_a_rest_follows(cart):
    summary, record = cart
    bursts, pulses = record.events_of("feedback").to_pylist(), record.pulses
    rewards, statuses = column(record.ticks, "reward"), column(record.ticks, "status")
    times_us = microseconds(pulses) - record.manifest["lead_us"]
    assert len(bursts) == summary.episodes > 4
    for burst in bursts[:-1]:
        first, asked = burst["tick"], json.loads(burst["detail"])
        last = first + np.argmax(statuses[first:] == "ok")
        inside = (times_us >= first * 100_000) & (times_us < last * 100_000)
        assert set(column(pulses, "purpose")[inside]) == {"feedback"}
        assert len(set(times_us[inside])) == asked["pulses"] >= 10
        assert last * 100_000 - times_us[inside].max() >= 500_000
        assert not rewards[first:last].any()
    assert bioloop.replay(summary.directory).matches


def test_tensorboard_has_every_update_and_score(cart):
    summary, record = cart
    (path,) = (summary.directory / "tensorboard").iterdir()
    data, logged = path.read_bytes(), {}
    while data:
        (size,) = struct.unpack_from("<Q", data)
        for value in Event.FromString(data[12 : 12 + size]).summary.value:
            logged.setdefault(value.tag, []).append(value.simple_value)
        data = data[16 + size :]
    updates = [json.loads(text) for text in record.events_of("update")["detail"].to_pylist()]
    assert len(updates) >= 2
    for name in ("kl", "clip_fraction", "explained_variance", "entropy"):
        assert logged[f"ppo/{name}"] == pytest.approx([update[name] for update in updates])
    ends = record.events_of("episode_end")["detail"].to_pylist()
    scores = [json.loads(text)["score"] for text in ends]
    assert logged["episode/score"] in (scores, scores[:-1])
    assert summary.mean_score == pytest.approx(np.mean(scores))


def test_another_culture_starts_from_a_checkpoint(cart):
    start = {"start_from": str(cart[0].directory), "calibration.encoding_sites": 2}
    brief = BRIEF | {"pretrain.steps": 32, "pretrain.games": 8}
    summary, _ = quick_run(0.1, start, brief, session="gym", array="sim:mature:2", seed=2)
    theirs, ours = (load_file(s.directory / "checkpoint.safetensors") for s in (cart[0], summary))
    trunk = "networks.encoder.trunk"
    assert theirs[f"{trunk}.4.weight"].shape != ours[f"{trunk}.4.weight"].shape
    assert np.corrcoef(*(one[f"{trunk}.0.weight"].ravel() for one in (theirs, ours)))[0, 1] > 0.9
    assert summary.pretraining["from"] == start["start_from"]
    with pytest.raises(bioloop.InputError, match=r"does not fit.* there and .* here"):
        quick_run(0.1, start, session="gym")


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"ppo.decoder_enforce_nonnegative": True}, "nonnegative is False there and True here"),
        ({"gym.id": "Acrobot-v1"}, "scalars is 4 there and 6 here"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_first(change, difference, cart, private_home):
    with pytest.raises(bioloop.InputError, match=difference):
        quick_run(0.1, change | {"start_from": str(cart[0].directory)}, session="gym")
    with pytest.raises(bioloop.InputError, match=difference):
        bioloop.run("gym", resume=cart[0].directory, settings=change, frozen=True)
    assert not (private_home / "sessions").exists()


def test_the_twin_blanks_a_record_on_that_records_own_slots(cart):
    record = cart[1]
    wiring = wiring_from(record.manifest["wiring"])
    slower = replace(wiring, slot_us=33_360, count_until_us=33_360)
    then, now = (probes_in(record, one, 100_000) for one in (wiring, slower))
    np.testing.assert_array_equal(then.counts, now.counts)


def test_a_rigs_file_can_be_rehearsed_on_the_simulator(tmp_path):
    path = tmp_path / "rig.toml"
    path.write_text('array = "serial:A"\ndriver.baud = 115200')
    assert resolve(path, {"array": "serial:B"}).settings.driver == {"baud": 115200}
    assert resolve(path, {"array": "sim:mature"}).settings.driver == {}


def test_a_damaged_checkpoint_is_refused_before_the_drift_check(private_home):
    summary, _ = quick_run(0.1, culture="dish")
    (summary.directory / "checkpoint.safetensors").write_bytes(b"cut")
    records = set(private_home.rglob("session.json"))
    with pytest.raises(bioloop.InputError, match="cannot read the weights"):
        bioloop.run(resume=summary.directory, fast=True, frozen=True)
    assert set(private_home.rglob("session.json")) == records


def test_cartpole_stays_up_through_the_culture():
    summary, _ = quick_run(2, base={}, session="gym")
    assert summary.ticks / (summary.episodes + 1) > 80  # At random it falls after 22 steps.


def test_the_game_waits_for_the_last_round_of_a_frame():
    rounds = {"ppo.encoder_same_frame_encoding": True, "pretrain.steps": 32, "pretrain.games": 8}
    summary, record = quick_run(0.1, rounds, BRIEF, session="gym")
    assert column(record.ticks, "reward").tolist() == [0, 0, 1] * 20
    assert bioloop.replay(summary.directory).matches


def test_with_both_parts_fixed_no_software_learns():
    fixed = {"fixed.encoder": "place_rate", "fixed.decoder": "regions", "tick_hz": 100}
    summary, record = quick_run(0.2, fixed, BRIEF, frozen=False)
    sensory = column(record.ticks, "frequency_hz")[column(record.ticks, "status") == "ok"]
    assert set((sensory > 0).sum(1)) == {1} and len(set(sensory.argmax(1))) > 1
    assert set(column(record.ticks, "action")) == {0, 1}
    assert (summary.updates, summary.pretraining) == (0, {"method": "off"})
    assert bioloop.replay(summary.directory).matches


def test_frames_alone_are_pretrained_and_replayed():
    summary, _ = quick_run(
        0.1, {"pretrain.steps": 32, "pretrain.games": 8}, BRIEF, session="pong-pixels"
    )
    assert bioloop.replay(summary.directory).matches


@pytest.mark.parametrize("part", ["game", "encoder", "decoder", "feedback"])
def test_the_examples_run(part, capsys):
    summary = runpy.run_path(ROOT / "examples" / f"own_{part}.py")["summary"]
    assert summary.completed and not summary.learner_failure
    assert "the replay matches: True" in capsys.readouterr().out
    with pytest.raises(bioloop.InputError, match=f"pass {part}="):
        bioloop.replay(summary.directory)


def test_the_atari_example_runs():
    require(find_spec("ale_py"), "needs the atari extra")
    summary, record = quick_run(0.3, base=BRIEF, session=ROOT / "examples" / "atari.toml")
    assert summary.completed and len(set(column(record.ticks, "action"))) > 1
    assert bioloop.replay(summary.directory).matches
