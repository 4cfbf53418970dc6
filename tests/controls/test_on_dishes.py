"""The controls on simulated dishes whose truth is known, and on one that passes for live."""

import json
import shutil
import signal

import pytest
from live_rig import plug_in_rig
from sessions import BRIEF, column, quick_run
from support import bioloop_json

import bioloop
from bioloop.calibration.profile import Profile
from bioloop.culture.model import Culture
from bioloop.loop.console import Console, Order, attending
from bioloop.overrides import merge
from bioloop.record.dose import Dose, DoseLedger
from bioloop.session.observer import Observer
from bioloop.storage import using_home
from bioloop.studies.controls.arms import ARMS, CUT
from bioloop.studies.controls.stored import load_runs

ROUNDS, BLOCK_S = 4, 9


@pytest.fixture(scope="module")
def tested(tmp_path_factory):
    """Pretrained software on a sound dish, and its controls with every arm."""
    with using_home(tmp_path_factory.mktemp("lab")):
        summary, _ = quick_run(0.3, base=BRIEF | {"calibration.twin_probes_s": 50})
        options = {"minutes": ROUNDS * 10 * BLOCK_S / 60, "block_s": BLOCK_S, "seed": 1}
        return summary.directory, bioloop.controls(summary.directory, fast=True, **options)


def test_a_sound_dish_carries_the_signal_and_the_software_does_the_learning(tested):
    done = tested[1]
    verdicts = {finding.name: finding.verdict for finding in done.groups[0].findings}
    assert (
        verdicts.items()
        >= {
            "carries_signal": "yes",
            "mere_relay": "no",
            "training_matters": "yes",
            "changed": "no",
            "changed_by_feedback": "not enough data",
        }.items()
    )
    assert 0 < done["carries_signal"].low < done["carries_signal"].effect <= 1
    assert done["stimulus_fixes_action"].effect > 0.75
    values = {arm["arm"]: arm["value"] for arm in done.groups[0].arms}
    assert values["direct"] > values["late"] and values["direct"] > values["shuffled"] + 0.3


def test_blocks_are_shuffled_recorded_and_without_feedback(tested):
    session, record = (bioloop.load_session(tested[0] / to) for to in (".", "controls/1/blocks"))
    started = record.events_of("block_started")
    rounds = column(started, "detail").reshape(ROUNDS, -1)
    assert all(set(arms) == set(ARMS) - {"first_weights"} for arms in rounds)
    assert len({tuple(arms) for arms in rounds}) == ROUNDS
    assert set(column(record.pulses, "purpose")) == {"sensory"}
    commanded_s = column(record.pulses, "time_s") - record.manifest["lead_us"] / 1e6 + 1e-4
    pulsed = rounds.ravel()[column(started, "time_s").searchsorted(commanded_s, "right") - 1]
    assert set(pulsed) == set(rounds[0]) - {"withheld"}
    (run,) = load_runs(tested[0])
    assert sum(block.hits for block in run.blocks) == record.events_of("hit").num_rows
    # The dish goes on from where the session left it.
    left_us = Culture.load(tested[0] / "culture.safetensors").now_us
    began_us = bioloop.load_session(tested[0] / "controls/1/probes").manifest["origin_us"]
    assert session.manifest["origin_us"] < left_us <= began_us < left_us + 100_000


def test_the_report_and_the_command_give_the_stored_answers(tested, tmp_path):
    told = bioloop_json("controls", tested[0], "--stored")
    assert told["culture_minutes"] == 0 and len(load_runs(tested[0])) == 1
    assert told["controls"] == tested[1].summary()["controls"]
    done = bioloop.report(tested[0], tmp_path / "page.html")
    assert done.summary()["controls"] == told["controls"]
    assert {"controls", "control_arms"} <= {path.stem for path in done.tables}
    assert "fell under all four ways" in done.path.read_text()


def test_a_weakened_site_is_found_and_named():
    summary, session = quick_run(0.1, {"calibration.twin_probes_s": 60}, array="sim:mature:2")
    site, path = (
        session.manifest["wiring"]["encoding"][0],
        summary.directory / "culture.safetensors",
    )
    culture = Culture.load(path)
    culture.scale_site(site, 0.1)
    culture.save(path)
    done = bioloop.controls(summary.directory, minutes=0, fast=True, seed=1)
    assert done["changed"].verdict == "yes" and f"site {site} to" in done["changed"].sentence
    assert done["carries_signal"].verdict == "not enough data"
    assert done["carries_signal"].more_minutes == 6


def test_a_dish_without_synapses_is_a_relay():
    summary, _ = quick_run(0.1, array="sim:blocked:1")
    done = bioloop.controls(summary.directory, minutes=0, fast=True, seed=1)
    assert done["mere_relay"].verdict == "yes"


def test_artifacts_past_the_blanking_pass_for_neither_a_relay_nor_a_change():
    leaking = {"driver.artifact_tail_scale": 3, "stimulation.blank_ms": 2, "lead_ms": 30}
    summary, _ = quick_run(0.1, leaking, array="sim:empty:1")
    done = bioloop.controls(summary.directory, minutes=0, fast=True, seed=1)
    assert {done[name].verdict for name in ("mere_relay", "changed")} == {"not enough data"}
    assert "Artifacts outlast the blanking" in done.groups[0].caveats[0]
    probes = bioloop.load_session(summary.directory / "controls/1/probes")
    assert probes.manifest["lead_us"] == 30_000


class Halving(Console):
    def orders(self, tick):
        return [Order("strength", "0.5")] * (tick == 5)


def test_blocks_keep_to_the_strength_that_the_operator_left():
    with attending(Halving()):
        summary, session = quick_run(0.1, array="sim:empty:1")
    bioloop.controls(summary.directory, minutes=0.2, block_s=2, arms=["zero"], fast=True, seed=1)
    pulses = bioloop.load_session(summary.directory / "controls/1/blocks").pulses
    top_ua = max(session.manifest["wiring"]["max_amplitudes_ua"])
    assert 0 < column(pulses, "amplitude_ua").max() <= 0.51 * top_ua


def test_a_game_without_hits_under_fixed_rules_and_a_second_run_adds_rounds():
    rules = {"fixed.encoder": "rate", "fixed.decoder": "regions", "gym.id": "CartPole-v1"}
    summary, _ = quick_run(
        0.2, rules, BRIEF, session="gym", array="sim:unresponsive:1", frozen=False
    )
    options = {"minutes": 1, "block_s": 4, "arms": CUT, "fast": True, "seed": 1}
    first, second = (bioloop.controls(summary.directory, **options) for _ in range(2))
    assert [done.groups[0].arms[0]["units"] for done in (first, second)] == [3, 6]
    assert second["carries_signal"].measure == "mean_score"
    assert second["carries_signal"].verdict != "yes"
    assert "No response to pulses" in second["mere_relay"].sentence
    assert second["training_matters"].effect == 0
    assert ["are pooled" in done.groups[0].caveats[0] for done in (first, second)] == [False, True]
    earlier, later = (
        bioloop.load_session(summary.directory / "controls" / place).manifest["origin_us"]
        for place in ("1/blocks", "2/probes")
    )
    assert later >= earlier + 60e6


def test_bad_input_is_named_and_leaves_no_run(tested, tmp_path):
    for cause, options in {
        "allowed for this session": {"arms": ["first_weights"]},
        "3 rounds of 10 arms": {"minutes": 1},
        "session_minutes": {"minutes": 89},
        "minutes is nan": {"minutes": float("nan")},
        "block_s is 0": {"block_s": 0},
        "allowed: hit_rate": {"measure": "luck"},
        "no culture id": {"array": "sim:mature:2"},
    }.items():
        with pytest.raises(bioloop.InputError, match=cause):
            bioloop.controls(tested[0], fast=True, **options)
    assert [path.name for path in (tested[0] / "controls").iterdir()] == ["1"]
    path = shutil.copytree(tested[0], tmp_path / "copy") / "controls/1/controls.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(bioloop.InputError, match="format version 99"):
        bioloop.controls(tmp_path / "copy", stored=True)


class CtrlC(Observer):
    def preparing(self, stage, done):
        if "blocks" in stage and done > 0.8:
            signal.raise_signal(signal.SIGINT)


def test_a_live_culture_needs_consent_and_time_and_keeps_what_ctrl_c_leaves(monkeypatch):
    culture = plug_in_rig(monkeypatch).culture
    bioloop.calibrate("rig", "A", yes=True, settings=merge({}, BRIEF))
    live = {"array": "rig", "culture": "A", "yes": True, "fast": False}
    summary, _ = quick_run(0.1, base={"pretrain.method": "off"}, **live)
    options = {"minutes": 0.8, "block_s": 4, "arms": ["zero"], "seed": 1}
    ledger = DoseLedger("A")
    ledger.write(Dose("earlier", ledger.now_s() - 9000, ledger.now_s() - 4800, settled=True))
    used, then_us = DoseLedger("A").minutes_used(), culture.now_us
    for cause, yes in (("--yes", False), ("not confirmed", lambda _: False)):
        with pytest.raises(bioloop.InputError, match=cause):
            bioloop.controls(summary.directory, yes=yes, **options)
    with pytest.raises(bioloop.InputError, match="daily limit"):
        bioloop.controls(summary.directory, yes=True, minutes=20)
    # A folder of sessions never stimulates a culture with an id.
    assert not bioloop.controls(summary.directory.parent, yes=True, fast=True).culture_minutes
    assert culture.now_us == then_us

    with pytest.raises(KeyboardInterrupt):
        bioloop.controls(summary.directory, yes=True, observer=CtrlC(), **options)
    (run,) = load_runs(summary.directory)
    assert (run.stop_reason, len(run.blocks)) == ("interrupted", 9)
    assert run.change and run.at_rest
    assert DoseLedger("A").minutes_used() - used == pytest.approx(run.minutes, abs=0.2)
    assert Profile.load("A").history()[-1].kind == "controls"
    assert "ended early" in bioloop.controls(summary.directory, stored=True).groups[0].caveats[0]
