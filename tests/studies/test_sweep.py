"""Sweeps, through real child processes and a real Dask cluster on loopback."""

import json
import shutil
import threading
import time
from importlib.util import find_spec

import psutil
import pytest
from support import ROOT, bioloop_cli, require

import bioloop
from bioloop.studies.report import report
from bioloop.studies.sweep import sweep
from bioloop.studies.sweep_file import read_plan

STUDY = """
cultures = [3]
effect = 0.1

[settings]
minutes = 0.3
frozen = true
pretrain.method = "off"
calibration = { baseline_s = 10, search_s = 20, twin_probes_s = 20 }

[conditions.intact]

[conditions.zeroed]
ppo.decoder_ablation_mode = "zero"
"""
# Electrode 4 is the array's reference, which only the run itself finds out.
BROKEN = "[conditions.miswired]\nstimulation.feedback_electrodes = [4]\n"


def written(folder, text):
    (folder / "study.toml").write_text(text)
    return folder / "study.toml"


def players():
    found = []
    for process in psutil.Process().children(recursive=True):
        try:
            found += [process] * ("bioloop.studies.sweep_child" in process.cmdline())
        except psutil.Error:
            continue
    return found


def kill_once_playing(choose):
    """Kills the process that `choose` picks, given the first player that this test starts."""
    victims = []

    def watch():
        deadline_s = time.monotonic() + 120
        while not (found := players()) and time.monotonic() < deadline_s:
            time.sleep(0.1)
        victims.extend([found[0], choose(found[0])])
        victims[1].kill()

    threading.Thread(target=watch, daemon=True).start()
    return victims


def without_paths(summary):
    sessions = [row | {"directory": ""} for row in summary["sessions"]]
    return sessions, summary["conditions"], summary["comparisons"]


def test_a_sweep_survives_kills_and_failures_resumes_and_is_the_same_on_dask(tmp_path, monkeypatch):
    """One test, because each step needs the runs of the step before."""
    victims, local = kill_once_playing(lambda player: player), tmp_path / "local"
    first = sweep(written(tmp_path, STUDY + BROKEN), out=local, workers=1)
    assert victims and players() == []
    assert [(one["condition"], one["culture"]) for one in first.failures] == [("miswired", 3)]
    assert "feedback_electrodes holds 4" in (local / "failures.csv").read_text()
    expected = first.summary()
    records = [bioloop.load_session(row["directory"]) for row in expected["sessions"]]
    assert [record.manifest["array"]["name"] for record in records] == ["sim:mature:3"] * 2
    rates = [record.manifest["summary"]["hit_rate"] for record in records]
    (compared,) = expected["comparisons"]
    assert compared["difference"] == pytest.approx(rates[1] - rates[0])
    assert "not enough data" in compared["sentence"]

    monkeypatch.setattr("bioloop.studies.report.MAX_DETAILED", 0)
    page = report(local)
    assert len(page.left_out) == 1 and page.summary()["comparisons"] == [compared]

    again = bioloop_cli("sweep", written(tmp_path, STUDY), "--out", local, "--json")
    assert again.returncode == 0 and json.loads(again.stdout)["reused"] == 2
    assert json.loads(again.stdout)["comparisons"] == [compared]
    assert not (local / "failures.csv").exists()

    require(find_spec("distributed"), "Dask is not installed")
    from distributed import LocalCluster

    with pytest.raises(bioloop.InputError, match="allowed: tcp://HOST:PORT"):
        sweep(tmp_path / "study.toml", out=tmp_path / "other", cluster="tcp://127.0.0.1")
    remote = shutil.copytree(local, tmp_path / "remote")
    redone = remote / "runs" / records[1].directory.name
    shutil.rmtree(redone)
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path / "dask"),
    ) as cluster:
        victims = kill_once_playing(lambda player: player.parent())
        second = sweep(tmp_path / "study.toml", out=remote, cluster=cluster.scheduler_address)
        assert players() == []
    assert psutil.wait_procs(victims, timeout=60)[1] == [] and len(victims) == 2
    assert (second.reused, second.failures) == (1, [])
    assert without_paths(second.summary()) == without_paths(expected)
    for table in ("ticks", "spikes", "pulses", "events"):
        assert getattr(bioloop.load_session(redone), table).equals(getattr(records[1], table))


def test_a_grid_crosses_the_conditions_and_an_edit_keeps_the_runs_that_it_can(tmp_path):
    before = read_plan(written(tmp_path, STUDY))
    plan = read_plan(written(tmp_path, STUDY + "[grid]\nTick-Hz = [10, 20]\n"))
    assert [(arm.name, arm.against) for arm in plan.index.arms] == [
        ("intact, tick_hz=10", None),
        ("zeroed, tick_hz=10", "intact, tick_hz=10"),
        ("intact, tick_hz=20", None),
        ("zeroed, tick_hz=20", "intact, tick_hz=20"),
    ]
    assert len(plan.jobs) == 4 and before.jobs.keys() < plan.jobs.keys()
    longer = read_plan(written(tmp_path, STUDY.replace("0.3", "0.4")))
    assert not longer.jobs.keys() & before.jobs.keys()


def test_the_example_file_gives_each_condition_the_same_cultures():
    jobs = read_plan(ROOT / "sims/sweep_ablation.toml").jobs.values()
    dishes = [(job["settings"]["array"], job["settings"]["seed"]) for job in jobs]
    assert dishes == [(f"sim:mature:{seed}", seed) for seed in (1, 2, 3, 4)] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "cultures is missing"),
        ("cultures = 0", "cultures is 0"),
        ("cultures = true", "cultures is True"),
        ("cultures = [1, 1]", "a seed twice"),
        ("cultures = 2\nminutes = 3", r"go under \[settings\]"),
        ("cultures = 2\npreset = 'chess'", "preset is 'chess'"),
        ("cultures = 2\nsettings.array = 'cl1'", "only simulated cultures"),
        ("cultures = 2\nsettings.array = 'sim:mature:3'", "with no seed"),
        ("cultures = 2\nsettings.culture = 'dish'", "culture cannot be set"),
        ("cultures = 2\nconditions.a.tick_hx = 1", "in a: unknown setting tick_hx"),
        ("cultures = 2\nsettings.driver.drift = 9", "driver.drift is 9"),
        ("cultures = 2\ngrid.tick_hz = 10", "must be a list"),
        ("cultures = 2\ngrid.tick_hz = [10, 10.0]", "have the same settings"),
        ("cultures = 2\ngrid.tick_hz = [10]\nconditions.a.tick_hz = 5", "set by both"),
        ("cultures = 9000\ngrid.tick_hz = [10, 20]", "10,000 runs"),
        ("cultures = 2\npreset = 'gym'\nmeasure = 'hit_rate'", "only Pong"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_made(tmp_path, text, cause):
    with pytest.raises(bioloop.InputError, match=cause):
        sweep(written(tmp_path, text), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_that_holds_something_else_is_left_alone(tmp_path):
    with pytest.raises(bioloop.InputError, match="not an empty folder"):
        sweep(written(tmp_path, STUDY), out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["study.toml"]


def test_a_condition_named_after_one_of_the_presets_is_that_condition(tmp_path):
    text = 'preset = "dishbrain"\ncultures = 1\n[conditions.stimulus]\n[conditions.No-Feedback]\n'
    jobs = read_plan(written(tmp_path, text)).jobs.values()
    assert [job["settings"]["condition"] for job in jobs] == ["stimulus", "no_feedback"]
