"""Checks `bioloop controls` against simulated dishes whose truth is known.

With the defaults this takes about 30 CPU minutes. It goes on where it stopped, and exits with 1
if a criterion is missed. `--share 0.1 --first-seed 1` is a small run on the tuning seeds.
"""

import argparse
import json
import logging
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import numpy as np
from pong_runs import scratch_home
from scipy.stats import binom

import bioloop
from bioloop.culture.model import Culture
from bioloop.rig.array import DAY_US
from bioloop.session.cultures import SIMULATED_CULTURE
from bioloop.storage import write_atomically
from bioloop.studies.controls.arms import CUT
from bioloop.studies.controls.change_answers import by_feedback, by_play, early_and_late
from bioloop.studies.controls.stored import load_runs
from bioloop.studies.groups import Member
from bioloop.studies.scores import Scores, Series

SIZES = {
    "drifting": 100,
    "mature": 12,
    "unresponsive": 30,
    "empty": 20,
    "blocked": 12,
    "plastic": 16,
}
# As many rounds of the arms that decide the first question as the defaults give.
BLOCKS = {"arms": CUT, "minutes": 6}
PLANTED_GAIN, PLANTED_FACTOR = 0.3, 1 / 3
GROUP_SIZES, STATED_SIZE, GROUPS, PLANTINGS = (20, 40, 60, 100), 100, 1000, 20
# The preset's rallies and feedback, at a tenth of its ticks.
DISHBRAIN = {"tick_hz": 10}


def play(preset, array, seed, minutes, **options):
    options |= {"array": array, "seed": seed, "minutes": minutes}
    return bioloop.run(preset, fast=True, **options).directory


def findings(directory, seed, **options):
    """A dish that the health monitor stops stays in the study, with what was found by then."""
    done = bioloop.controls(directory, fast=True, seed=seed, **options)
    found = {finding.name: asdict(finding) for finding in done.groups[0].findings}
    return found | {"ending": {"verdict": done.stop_reason}}


def alter(directory, how):
    culture = Culture.load(directory / SIMULATED_CULTURE)
    how(culture)
    culture.save(directory / SIMULATED_CULTURE)


def drifting(seed):
    """In turn: the usual drift; the same, probed a day later; and five times as much."""
    settings = {"driver.drift": 5} if seed % 3 == 2 else {}
    directory = play("pong", f"sim:mature:{seed}", seed, 5, frozen=True, settings=settings)
    if seed % 3 == 1:
        alter(directory, lambda culture: culture.rest(DAY_US))
    return findings(directory, seed, minutes=0)


def dish(kind, seed):
    """A `mature` one also has a site weakened, to show that a real change is found."""
    directory = play("pong", f"sim:{kind}:{seed}", seed, 0.5, frozen=True)
    if kind == "mature":
        sites = bioloop.load_session(directory).manifest["wiring"]["encoding"]
        site = int(np.random.default_rng(seed).choice(sites))
        alter(directory, lambda culture: culture.scale_site(site, PLANTED_FACTOR))
    return findings(directory, seed, **BLOCKS)


def plastic(seed):
    """One culture has feedback in context, and two others have that feedback replayed."""
    sessions, settings = [], DISHBRAIN
    for own_seed in range(3 * seed, 3 * seed + 3):
        directory = play("dishbrain", f"sim:plastic:{own_seed}", own_seed, 20, settings=settings)
        changed = findings(directory, own_seed, minutes=0)["changed"]["verdict"]
        change = load_runs(directory)[0].change
        balls = Scores.of(bioloop.load_session(directory)).series["hit_rate"]
        sessions.append(
            {"culture": str(own_seed), "changed": changed, "moved": change and change.moved}
            | {"completed": bioloop.load_session(directory).stop_reason == "completed"}
            | {"minutes": balls.minutes.tolist(), "hits": balls.values.tolist()}
        )
        settings = {"feedback.replay_from": str(directory)} | settings
    return sessions


def periods(session, random=None):
    """With `random`, late misses become hits, often enough to add PLANTED_GAIN hits a rally."""
    minutes, hits = np.array(session["minutes"]), np.array(session["hits"])
    if random:
        late = minutes >= 5
        chance = PLANTED_GAIN / (hits[late].sum() / (1 - hits[late]).sum() + 1 + PLANTED_GAIN)
        hits = np.where(late & (random.random(len(hits)) < chance), 1.0, hits)
    scores = Scores(20, {"hit_rate": Series(minutes, hits)})
    return early_and_late([Member(Path(), "", "", scores, {})], "hit_rate")[""]


def sides(ours, theirs):
    """As different cultures."""
    return [
        {f"{name} {index}": value for index, value in enumerate(side) if value is not None}
        for name, side in (("ours", ours), ("theirs", theirs))
    ]


def drawn_groups(replayed, size):
    """Drawn with replacement. All had replayed feedback; one side is passed off as in context."""
    random, found, gains = np.random.default_rng(size), Counter(), []
    plain, moved = np.array(list(map(periods, replayed))), np.array([s["moved"] for s in replayed])
    planted = np.array([[periods(one, random) for _ in range(PLANTINGS)] for one in replayed])
    for ours, theirs in random.integers(len(replayed), size=(GROUPS, 2, size)):
        raised = planted[ours, random.integers(PLANTINGS, size=size)]
        gain = by_play(*sides(raised, plain[theirs]), "hit_rate")
        found["planted"] += gain.verdict == "yes" and gain.effect > 0
        found["play"] += by_play(*sides(plain[ours], plain[theirs]), "hit_rate").verdict == "yes"
        found["probes"] += by_feedback(*sides(moved[ours], moved[theirs]), "share").verdict == "yes"
        gains.append(gain.effect)
    print(
        f"{size} against {size}, drawn from {len(replayed)} replayed: changed by feedback in "
        f"{found['play'] / GROUPS:.1%} of groups by play and {found['probes'] / GROUPS:.1%} by "
        f"probes; the planted gain is found in {found['planted'] / GROUPS:.1%}, and measures "
        f"{np.mean(gains):.2f}"
    )
    return found


def rarely(count, tries):
    """No more than 5%, within sampling error."""
    return binom.sf(count - 1, tries, 0.05) > 0.025


def tally(label, dishes, name):
    verdicts = Counter(each[name]["verdict"] for each in dishes)
    print(f"{label:42}{name:16}{len(dishes):4}: {dict(verdicts.most_common())}")
    return verdicts["yes"]


def judge(results):
    by_part = {part: [r["found"] for r in results if r["part"] == part] for part in SIZES}
    drifted = by_part["drifting"]
    met = {"drift is not change": rarely(tally("drifting", drifted, "changed"), len(drifted))}
    for turn, label in enumerate(("usual drift", "a day later", "five times the drift")):
        some = [r["found"] for r in results if r["part"] == "drifting" and r["seed"] % 3 == turn]
        tally(f"  {label}", some, "changed")
    met["working synapses are no relay"] = rarely(
        tally("drifting", drifted, "mere_relay"), len(drifted)
    )
    tally("mature, one site weakened to a third", by_part["mature"], "changed")
    for kind in ("mature", "blocked", "unresponsive", "empty"):
        dishes = by_part[kind]
        carry, relays = (tally(kind, dishes, name) for name in ("carries_signal", "mere_relay"))
        if kind == "blocked":
            met["blocked dishes are relays"] = relays >= 0.8 * len(dishes)
        elif kind == "mature":
            met["mature dishes carry the signal"] = carry >= 0.8 * len(dishes)
        else:
            met[f"{kind} dishes carry nothing"] = carry <= 0.05 * len(dishes)

    tally("all but plastic", [r["found"] for r in results if r["part"] != "plastic"], "ending")
    in_context = [sessions[0] for sessions in by_part["plastic"] if sessions[0]["completed"]]
    replayed = [one for sessions in by_part["plastic"] for one in sessions[1:] if one["completed"]]
    for label, side in (("in context", in_context), ("replayed", replayed)):
        tally(
            f"plastic, feedback {label}",
            [{"changed": {"verdict": s["changed"]}} for s in side],
            "changed",
        )
    print(by_play(*sides(map(periods, in_context), map(periods, replayed)), "hit_rate").sentence)
    moved = ([one["moved"] for one in side] for side in (in_context, replayed))
    print(by_feedback(*sides(*moved), "share").sentence)
    found = {size: drawn_groups(replayed, size) for size in GROUP_SIZES}[STATED_SIZE]
    met["replayed feedback is no cause"] = rarely(max(found["play"], found["probes"]), GROUPS)
    met[f"the planted gain is found with {STATED_SIZE} a side"] = found["planted"] >= 0.8 * GROUPS
    for criterion, passed in met.items():
        print(f"{'met' if passed else 'MISSED':7}{criterion}")
    return all(met.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=70_000)
    parser.add_argument("--share", type=float, default=1, help="of each part's dishes")
    parser.add_argument("--parts", nargs="*", choices=SIZES, default=SIZES, help="to run now")
    parser.add_argument("--out", type=Path, default=Path("out"))
    options = parser.parse_args()
    logging.getLogger("bioloop").setLevel(logging.ERROR)
    folder = options.out / f"controls_validation_{options.first_seed}"
    folder.mkdir(parents=True, exist_ok=True)
    # Each part has seeds of its own. They take turns, so a study cut short is still balanced.
    jobs = sorted(
        (index / size, part, options.first_seed + 1000 * number + index)
        for number, (part, size) in enumerate(SIZES.items())
        for index in range(round(options.share * size))
    )
    paths = [folder / f"{part}-{seed}.json" for _, part, seed in jobs]
    for done, ((_, part, seed), path) in enumerate(zip(jobs, paths, strict=True)):
        if part in options.parts and not path.exists():
            with scratch_home():
                whole = {"drifting": drifting, "plastic": plastic}
                found = whole[part](seed) if part in whole else dish(part, seed)
            write_atomically(
                path, json.dumps({"part": part, "seed": seed, "found": found}).encode()
            )
            print(f"{done + 1} of {len(jobs)}: {part} {seed}", file=sys.stderr)
    if missing := sum(not path.exists() for path in paths):
        print(f"{missing} of {len(paths)} are still to run")
        return 1
    return 0 if judge([json.loads(path.read_bytes()) for path in paths]) else 1


if __name__ == "__main__":
    sys.exit(main())
