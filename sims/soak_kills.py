"""SIGKILL at random moments. All share one home, so each command meets what the last left."""

import os
import random
import sys
import time
from collections import Counter
from contextlib import suppress

import psutil
from day_plans import CALIBRATE, play, rest, write_plan
from sessions import BRIEF, as_options
from soak_files import Inspector
from soak_forks import alive_in_session, fork_command
from warm_cli import warm_up

ARRAY = "sim:mature:1"
# Many small updates, so that a kill often meets the learner while it writes.
LEARNING = {"ppo.steps_per_update": 64, "ppo.batch_size": 64, "ppo.num_epochs": 1}
PATIENCE_S = 60


class Jobs:
    """The arguments of each job's next command, which goes on from the last wherever it can."""

    NAMES = "calibrate", "run", "controls", "day", "agent"

    def __init__(self, folder):
        self._folder, self._sessions = folder, []
        self._days = self._agents = 0
        steps = play(2), rest(30), 'do = "play"\nresume = true\nminutes = 2', 'do = "export"'
        self._plan = write_plan(folder, CALIBRATE, *steps, array=ARRAY, culture="planned")

    def calibrate(self):
        return "calibrate", f"--array={ARRAY}", "--culture=calibrated", "--fast", *as_options(BRIEF)

    def run(self):
        begun = [path for path in self._sessions if has_content(path / "session.json")]
        first = [f"--array={ARRAY}", *as_options(BRIEF | LEARNING | {"pretrain.method": "off"})]
        start = [f"--resume={begun[-1]}", "--set=drift_check=false"] if begun else first
        self._sessions.append(self._folder / f"session-{len(self._sessions)}")
        place = "--culture=played", f"--out={self._sessions[-1]}"
        return "run", "pong", "--minutes=4", "--fast", *place, *start

    def controls(self):
        return "controls", self._sessions[0], "--minutes=1", "--block-s=4", "--arms=zero", "--fast"

    def day(self):
        return "day", self._plan, "--fast", f"--out={self._folder / f'day-{self._days}'}"

    def agent(self):
        out = self._folder / f"agent-{self._agents}"
        begun = (out / "checkpoint.safetensors").exists()
        return "agent", "train", "--steps=20000", f"--{'resume' if begun else 'out'}={out}"

    def completed(self, name):
        self._days += name == "day"
        self._agents += name == "agent"


def has_content(path):
    return path.exists() and path.stat().st_size


def run_until(arguments, log, cpu_s=float("inf"), whole=False):
    """Kills by CPU time, which a busy machine does not distort. Returns status, CPU and strays."""
    with log.open("w") as file:
        print("bioloop", *arguments, file=file, flush=True)
        command = fork_command(arguments, file.fileno())
    while not (ended := os.wait4(command.pid, os.WNOHANG))[0]:
        if (used_s := sum(command.cpu_times()[:2])) >= cpu_s:
            kill(alive_in_session(command) if whole else [command])
        time.sleep(0.002 if cpu_s - used_s < 0.1 else 0.05)
    deadline_s = time.monotonic() + PATIENCE_S
    while (strays := alive_in_session(command)) and time.monotonic() < deadline_s:
        time.sleep(0.2)
    names = [" ".join(stray.cmdline()) for stray in strays]
    kill(strays)
    return os.waitstatus_to_exitcode(ended[1]), used_s, names


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def soak(folder, options):
    warm_up()
    (logs := folder / "logs").mkdir()
    draw, jobs, inspector = random.Random(options.seed), Jobs(folder), Inspector(folder)
    usual_cpu_s, kills, failures = {}, Counter(), []

    def attempt(name, cpu_s=float("inf"), whole=False):
        log = logs / f"{len([*logs.iterdir()]):03d}-{name}.txt"
        status, used_s, strays = run_until(getattr(jobs, name)(), log, cpu_s, whole)
        found = [f"left behind: {stray}" for stray in strays] + inspector.faults_in_what_changed()
        if status == 0:
            jobs.completed(name)
            usual_cpu_s.setdefault(name, used_s)
        elif status == -9:
            kills[f"{name}, {'every process' if whole else 'main process'}"] += 1
        if status not in (0, -9) or "Traceback" in log.read_text():
            found.append(f"exit {status}: {log.read_text().splitlines()[-1]}")
        failures.extend(f"{log.name}: {fault}" for fault in found)
        print(f"{log.stem}: exit {status} after {used_s:.2f} s", *found, file=sys.stderr)
        return status

    if any(attempt(name) for name in Jobs.NAMES):
        return {"failures": failures}
    while kills.total() < options.kills and len(failures) < options.kills:
        name = Jobs.NAMES[kills.total() % len(Jobs.NAMES)]
        attempt(name, draw.uniform(0, usual_cpu_s[name]), whole=draw.random() < 0.5)
    for name in Jobs.NAMES:
        attempt(name)
    if run_until(("report", folder), logs / "report.txt")[0]:
        failures.append(f"no report could be made of it all; see {logs / 'report.txt'}")
    return {"kills": dict(sorted(kills.items())), "opened": inspector.tally(), "failures": failures}
