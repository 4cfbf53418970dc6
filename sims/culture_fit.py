"""Scores fresh simulated cultures beside real ones, and draws both.

The model was tuned on seeds below 2,000. With the defaults this takes about four CPU minutes.
Exits with 1 if a criterion is missed.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import track

from bioloop.analysis.measures import measure
from bioloop.analysis.readers import read
from bioloop.culture.assays import DIRECT_US, REAL_RANGES, listen, probe_every_site
from bioloop.culture.model import Culture

RASTER_S = {"mature": 40, "young": 400}
REAL, SIMULATED = "#444444", "#1f77b4"


def counted(seeds, what):
    return track(seeds, what, console=Console(stderr=True), transient=True)


def spontaneous(kind, seeds, duration_s):
    """An undefined measure, such as the length of no bursts, counts as outside the range."""
    dishes = [measure(*listen(Culture(kind, seed), duration_s)) for seed in counted(seeds, kind)]
    scores = {}
    for name, (low, _, high) in REAL_RANGES[kind].items():
        values = np.array([getattr(dish, name) for dish in dishes], float)
        percentiles = np.nanpercentile(values, [5, 50, 95])
        inside = float(np.mean((values >= low) & (values <= high)))
        span = float((percentiles[2] - percentiles[0]) / (high - low))
        scores[name] = {
            "percentiles": percentiles.round(3).tolist(),
            "inside": inside,
            "span": round(span, 3),
            "passed": inside >= 0.75 and span >= 0.5,
            "values": [getattr(dish, name) for dish in dishes],
        }
    return scores


def evoked(seed):
    """30 reference pulses on each site, one every half second."""
    culture = Culture("mature", seed)
    trials = probe_every_site(culture, repeats=30)
    window_us = DIRECT_US[1] - DIRECT_US[0]
    by_chance = (trials.counts(trials.gap_us - window_us, trials.gap_us) > 0).mean(axis=0)
    chances = trials.chances(*DIRECT_US)
    onsets_s = measure(*trials.without_artifacts()).bursts_s[:, 0] % (trials.gap_us / 1e6)
    positions_um = np.array(culture.geometry.positions_um)
    early = (trials.latency_us >= DIRECT_US[0]) & (trials.latency_us < DIRECT_US[1])
    links = []
    for row, target in np.argwhere(chances - by_chance >= 0.2):
        site = culture.geometry.usable[row]
        chosen = early & (trials.sites[trials.trial, 0] == site) & (trials.electrode == target)
        distance_um = np.linalg.norm(positions_um[site] - positions_um[target])
        links.append((float(distance_um), float(np.median(trials.latency_us[chosen])) / 1000))
    return {
        "best": chances.max(axis=1).tolist(),
        "best_above_chance": (chances - by_chance).max(axis=1).tolist(),
        "burst_after": float(np.sum(onsets_s < 0.199) / len(trials.sites)),
        "burst_before": float(np.sum(onsets_s > 0.299) / len(trials.sites)),
        "links": links,
    }


def summarise_evoked(dishes):
    def spread(values):
        return np.percentile(values, [5, 50, 95]).round(3).tolist()

    best = np.array([dish["best"] for dish in dishes])
    above_chance = np.array([dish["best_above_chance"] for dish in dishes])
    burst_after = [dish["burst_after"] for dish in dishes]
    latencies_ms = spread([link[1] for dish in dishes for link in dish["links"]])
    return {
        "best_target_over_sites": spread(best),
        "best_target_above_chance_over_sites": spread(above_chance),
        "median_site_above_chance_over_dishes": spread(np.median(above_chance, axis=1)),
        "burst_within_200_ms_over_dishes": spread(burst_after),
        "burst_in_200_ms_before_over_dishes": spread([dish["burst_before"] for dish in dishes]),
        "latency_ms_over_links": latencies_ms,
        "passed": bool(
            all(0.2 <= np.median(each) <= 0.35 for each in (best, above_chance))
            and max(burst_after) <= 0.16
            and 3.5 <= latencies_ms[0] < latencies_ms[2] <= 17
        ),
    }


def draw_raster(axes, times_s, electrodes, span_s, colour, title):
    shown = times_s < span_s
    axes.plot(times_s[shown], electrodes[shown], "|", color=colour, ms=1.6, mew=0.6)
    axes.set(xlim=(0, span_s), xlabel="s", ylabel="electrode")
    axes.set_title(title, fontsize=10)


def draw_measures(part, kind, scores):
    for axes, (name, score) in zip(part.subplots(1, len(scores)), scores.items(), strict=True):
        low, median, high = REAL_RANGES[kind][name]
        axes.axhspan(low, high, color=REAL, alpha=0.15, lw=0)
        axes.axhline(median, color=REAL, lw=1)
        values = np.array(score["values"], float)
        axes.plot(np.linspace(0, 1, len(values)), values, ".", color=SIMULATED, ms=3)
        axes.set(xticks=[], xlabel=f"{score['inside']:.0%} inside")
        axes.set_title(name, fontsize=8.5)
        axes.tick_params(labelsize=8)
    part.suptitle(f"sim:{kind}, a dot for each seed, on the real 5-95% range and median", size=10)


def draw_evoked(part, dishes):
    chance_axes, latency_axes = part.subplots(1, 2)
    best = np.concatenate([dish["best"] for dish in dishes])
    chance_axes.axvspan(0.08, 0.98, color=REAL, alpha=0.15, lw=0)
    chance_axes.axvline(0.22, color=REAL, lw=1, label="published median and range")
    chance_axes.hist(best, np.arange(-0.5, 31, 2) / 30, color=SIMULATED, label="simulated")
    chance_axes.set(
        xlabel="chance that a site's best target fires, 2.5 µA × 120 µs", ylabel="sites"
    )
    distances_um, latencies_ms = np.concatenate([dish["links"] for dish in dishes]).T
    latency_axes.plot(distances_um, latencies_ms, ".", color=SIMULATED, ms=2, label="simulated")
    latency_axes.plot([200, 1700], [4, 16], "o-", color=REAL, lw=1, label="published")
    latency_axes.set(xlabel="distance from the pulse, µm", ylabel="latency, ms")
    for axes in (chance_axes, latency_axes):
        axes.legend(frameon=False)


def draw(path, scores, dishes, real_files, seeds):
    figure = Figure(figsize=(12, 11.5), layout="constrained")
    parts = figure.subfigures(5, 1)
    for row, kind in enumerate(REAL_RANGES):
        real, span_s = real_files[kind], RASTER_S[kind]
        *real_axes, axes = parts[2 * row].subplots(1, 2 if real else 1, squeeze=False)[0]
        if real:
            recording = read(real)[0]
            spikes = recording.times_s, recording.electrodes
            draw_raster(real_axes[0], *spikes, span_s, REAL, f"Real: {real.stem}")
        spikes = listen(Culture(kind, seeds[0]), span_s)[:2]
        draw_raster(axes, *spikes, span_s, SIMULATED, f"Simulated: sim:{kind}:{seeds[0]}")
        draw_measures(parts[2 * row + 1], kind, scores[kind])
    draw_evoked(parts[4], dishes)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=100, help="of each kind")
    parser.add_argument("--probed", type=int, default=30, help="how many are also stimulated")
    parser.add_argument("--minutes", type=float, default=15, help="as in the real recordings")
    parser.add_argument("--real-mature", type=Path, help="a recording to draw beside sim:mature")
    parser.add_argument("--real-young", type=Path, help="a recording to draw beside sim:young")
    parser.add_argument("--out", type=Path, default=Path("out"))
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    scores = {kind: spontaneous(kind, seeds, 60 * options.minutes) for kind in REAL_RANGES}
    dishes = [evoked(seed) for seed in counted(seeds[: options.probed], "probing")]
    responses = summarise_evoked(dishes)

    options.out.mkdir(parents=True, exist_ok=True)
    results = {"spontaneous": scores, "evoked": responses, "probed": dishes}
    (options.out / "culture_fit.json").write_text(json.dumps(results))
    real_files = {"mature": options.real_mature, "young": options.real_young}
    draw(options.out / "culture_fit.png", scores, dishes, real_files, seeds)
    for kind, measures in scores.items():
        for name, score in measures.items():
            print(
                f"{kind:7}{name:19}{score['percentiles']!s:27}{score['inside']:5.0%} inside, "
                f"span {score['span']:.2f} of real{'' if score['passed'] else '  MISSED'}"
            )
    print(json.dumps(responses))
    passed = all(score["passed"] for measures in scores.values() for score in measures.values())
    return 0 if passed and responses["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
