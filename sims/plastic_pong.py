"""Can a `plastic` culture get better at Pong from stimulation alone, with no software learning?

Each protocol plays 20 minutes of the `dishbrain` game in up to three arms on the same seeds: a
plastic dish, the same dish with plasticity off, and a plastic dish given the first arm's feedback
out of context. A session costs 10 to 20 s. Finished sessions are kept, so the command resumes.
"""

import argparse
import json
import logging
import shutil
import sys
from pathlib import Path

from plastic_protocols import PROTOCOLS
from pong_runs import save, scratch_home

import bioloop
from bioloop.studies.statistics import compare, estimate

CONTROLLED = ("stimulus", "avoidance", "pairing")
EARLY_S = 300


def balls_of(session):
    """Each ball's second, and whether it was hit."""
    events = session.events_of("hit", "miss").to_pylist()
    return [(event["time_s"], event["kind"] == "hit") for event in events]


def play_arms(name, seed, arms):
    options, sessions = PROTOCOLS[name](seed), {}
    for arm in arms:
        summary = bioloop.run(
            "dishbrain",
            array=f"sim:{'mature' if arm == 'off' else 'plastic'}:{seed}",
            seed=seed,
            fast=True,
            **options(sessions["plastic"] if arm == "replayed" else None),
        )
        if not summary.completed:
            raise SystemExit(f"{name}, {arm}, seed {seed}: {summary.stop_detail}")
        sessions[arm] = bioloop.load_session(summary.directory)
    balls = {arm: balls_of(session) for arm, session in sessions.items()}
    for session in sessions.values():
        shutil.rmtree(session.directory)
    return balls


def share_hit(balls, late):
    hits = [hit for at_s, hit in balls if (at_s >= EARLY_S) == late]
    return 100 * sum(hits) / len(hits)


def interval(middle, low, high):
    return f"{middle:+.1f} ({low:+.1f} to {high:+.1f})" if low is not None else f"{middle:+.1f}"


def show(name, cultures):
    print(f"{name}, {len(cultures)} cultures; % of balls hit, with 95% intervals over cultures")
    late = {}
    for arm in next(iter(cultures.values())):
        early, late[arm] = (
            {seed: share_hit(arms[arm], part) for seed, arms in cultures.items()}
            for part in (False, True)
        )
        rise = compare(late[arm], early)
        print(
            f"  {arm:9} first 5 min {estimate(early.values()).mean:.1f}, "
            f"last 15 {estimate(late[arm].values()).mean:.1f}, "
            f"rise {interval(rise.difference, rise.low, rise.high)}"
        )
    for arm in list(late)[1:]:
        gap = compare(late["plastic"], late[arm])
        print(f"  last 15, plastic less {arm}: {interval(gap.difference, gap.low, gap.high)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    fixed = [*CONTROLLED, "silent", "no_feedback", "rest"]
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=fixed)
    parser.add_argument("--tuning", action="store_true", help="seeds from 0, and no replayed arm")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--out", type=Path, default=Path("out"))
    options = parser.parse_args()
    # Each session calibrates only briefly, as its electrodes are named, and would warn of that.
    logging.getLogger("bioloop").setLevel(logging.ERROR)
    first = 0 if options.tuning else 7000
    for name in options.protocols:
        arms = ("plastic", "off", "replayed") if name in CONTROLLED else ("plastic",)
        arms = ("plastic", "off") if options.tuning else arms
        path = options.out / f"plastic_pong_{name}_from_{first}.json"
        cultures = json.loads(path.read_text()) if path.exists() else {}
        for seed in range(first, first + options.seeds):
            if str(seed) not in cultures:
                with scratch_home():
                    cultures[str(seed)] = play_arms(name, seed, arms)
                save(path, cultures)
                print(f"{name}: seed {seed} done", file=sys.stderr)
        show(name, cultures)


if __name__ == "__main__":
    main()
