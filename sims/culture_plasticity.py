"""Checks that `sim:plastic` stays lifelike through play, and that pairing changes one pathway.

With the defaults this takes about three CPU minutes. Exits with 1 if a criterion is missed.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

from bioloop.analysis.measures import measure
from bioloop.culture import assays
from bioloop.culture.model import Culture

RANGES = assays.REAL_RANGES["mature"]


def vital_signs(culture):
    activity = measure(*assays.listen(culture, 300))
    best = assays.probe_every_site(culture, repeats=20).chances(*assays.DIRECT_US).max(axis=1)
    return {name: getattr(activity, name) for name in RANGES} | {"best_target": np.median(best)}


def through_play(seed, hours):
    culture = Culture("plastic", seed)
    before = vital_signs(culture)
    assays.play(culture, round(3600 * hours), np.random.default_rng(seed))
    return {"before": before, "after": vital_signs(culture)}


def evoked_along(culture, source, target):
    """Spikes per pulse on `source`, at the electrodes that answer `target`; bursts left out."""
    answering = assays.stimulate(culture, [[target]] * 100, 2)
    above_chance = answering.chances(*assays.DIRECT_US) - answering.chances(400_000, 416_500)
    electrodes = np.flatnonzero(above_chance[0] >= 0.1)

    def probe():
        trials = assays.stimulate(culture, [[source]] * 150, 2)
        calm = trials.counts(60_000, trials.gap_us).sum(axis=1) < 30
        counts = trials.counts(assays.BLANK_US, 40_000)[calm & np.roll(calm, 1)]
        return counts[:, electrodes].sum(axis=1).mean()

    return probe


def through_pairing(seed):
    culture = Culture("plastic", seed)
    sites = assays.strongest_sites(culture, 4)
    pathways = {"paired": sites[:2], "control": sites[2:]}
    probes = {name: evoked_along(culture, *pathway) for name, pathway in pathways.items()}
    before = {name: probe() for name, probe in probes.items()}
    assays.pair(culture, *pathways.values(), times=600)
    weights = {name: assays.pathway_strength(culture, *ends) for name, ends in pathways.items()}
    return {
        name: {"weight": weights[name], "extra_spikes": probe() - before[name]}
        for name, probe in probes.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--hours", type=float, default=2)
    parser.add_argument("--out", type=Path, default=Path("out"))
    options = parser.parse_args()
    dishes = []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        dishes.append(through_play(seed, options.hours) | through_pairing(seed))
        print(f"seed {seed} done", file=sys.stderr)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "culture_plasticity.json").write_text(json.dumps(dishes, indent=2))

    passed = True
    for name, (low, _, high) in (RANGES | {"best_target": (0.2, 0.22, 0.35)}).items():
        line = f"{name:19}"
        for when in ("before", "after"):
            values = np.array([dish[when][name] for dish in dishes], float)
            inside = np.mean((values >= low) & (values <= high))
            line += f"{when} play: median {np.nanmedian(values):6.2f}, {inside:4.0%} inside   "
        passed &= inside >= 0.75
        print(line)
    weights = {}
    for name in ("paired", "control"):
        weight, extra = (
            np.percentile([dish[name][key] for dish in dishes], [0, 50, 100]).round(2)
            for key in ("weight", "extra_spikes")
        )
        weights[name] = weight[1]
        print(f"{name:8}least, median, most: weight x{weight}, extra spikes a pulse {extra}")
    return 0 if passed and weights["paired"] > 2 and 2 / 3 < weights["control"] < 1.5 else 1


if __name__ == "__main__":
    sys.exit(main())
