"""Day after day on one culture, in virtual time and in one process, watched from another."""

import json
import select
import subprocess
import sys
from pathlib import Path

import psutil

HEAD = 'array = "sim:mature:1"\nculture = "soak"\nseed = {seed}\n'
# No plan ends in a night's rest, so each begins at the first moment that the daily limit allows.
PLANS = {
    "learning": """step = [
        { do = "check" },
        { do = "calibrate" },
        { do = "play", minutes = 10 },
        { do = "rest", minutes = 30 },
        { do = "play", minutes = 55, resume = true, frozen = true },
        { do = "controls" },
        { do = "report" },
    ]""",
    "dishbrain": """step = [
        { do = "calibrate", when = "always", calibration.encoding_sites = 8 },
        { do = "play", session = "dishbrain", minutes = 5 },
        { do = "export" },
        { do = "play", minutes = 72, frozen = true, pretrain.method = "off" },
    ]""",
    "long": """step = [
        { do = "calibrate" },
        { do = "play", minutes = 82, frozen = true, pretrain.method = "off" },
    ]""",
}
FEWEST_ROUNDS = 3


def soak(folder, options):
    from soak_checks import audit_culture, growth_failures, megabytes, tree

    command = [sys.executable, __file__, str(folder), str(options.hours), str(options.seed)]
    days, peak_mb = [], 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as child:
        watched = psutil.Process(child.pid)
        while True:
            peak_mb = max(peak_mb, sum(map(megabytes, tree(watched))))
            if select.select([child.stdout], [], [], 0.5)[0]:
                if not (line := child.stdout.readline()):
                    break
                days.append(json.loads(line) | {"peak_mb": round(peak_mb)})
                print(f"Day {len(days)}: {days[-1]}", file=sys.stderr)
                peak_mb = 0
    if child.returncode:
        return {"days": days, "failures": [f"the process failed in day {len(days) + 1}"]}
    rounds = [days[first : first + len(PLANS)] for first in range(0, len(days), len(PLANS))]
    memory_mb = {
        "all processes, at their peak": [max(day["peak_mb"] for day in one) for one in rounds],
        "the lasting process": [one[-1]["resting_mb"] for one in rounds],
    }
    found = audit_culture(folder)
    failures = found.pop("failures") + growth_failures(memory_mb)
    for held in ("files", "threads", "children"):
        if days[-1][held] > rounds[1][-1][held]:
            failures.append(f"{held} held rose from {rounds[1][-1][held]} to {days[-1][held]}")
    return found | {"days": days, "memory_mb_by_round": memory_mb, "failures": failures}


def live_through(folder, hours, seed):
    """Whole rounds of the plans, so that like is compared with like."""
    import bioloop

    us, minutes, number = psutil.Process(), 0, 0
    while minutes < 60 * hours or number < FEWEST_ROUNDS * len(PLANS):
        for name, steps in PLANS.items():
            number += 1
            plan = folder / f"{name}.toml"
            plan.write_text(HEAD.format(seed=10_000 * seed + 100 * number) + steps)
            day = bioloop.day(plan, fast=True, out=folder / "days" / f"{number:02d}", new=True)
            minutes += day.culture_minutes
            facts = {"plan": name, "minutes": day.culture_minutes}
            facts |= {"resting_mb": round(us.memory_info().rss / 1e6), "files": us.num_fds()}
            facts |= {"threads": us.num_threads(), "children": len(us.children())}
            print(json.dumps(facts | {"cpu_s": round(sum(us.cpu_times()[:4]))}), flush=True)
            if not day.completed:
                sys.exit(day.stop_detail)


if __name__ == "__main__":
    live_through(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
