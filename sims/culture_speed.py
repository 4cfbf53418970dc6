"""Times the simulated culture on one core, in CPU time. Takes about a minute.

With --brian2 it also runs one dish in Brian2 (install `brian2`; it needs a C++ compiler), and
compares speed and statistics. Exits with 1 if a target is missed.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np

from bioloop.analysis.measures import measure
from bioloop.culture.assays import REAL_RANGES, listen
from bioloop.culture.model import Culture
from bioloop.culture.parts import REFERENCE_PHASE_US, REFERENCE_UA
from bioloop.culture.settings import CultureSettings
from bioloop.culture.wiring import group_by
from bioloop.rig.signals import Purpose, biphasic

SEEDS = range(1000, 1005)
# Kind, cells, whether 16 electrodes are pulsed at 40 Hz, and the target in times real time.
CASES = (
    ("mature", 1000, False, 400),
    ("mature", 1000, True, 400),
    ("plastic", 1000, False, 200),
    ("plastic", 1000, True, 200),
    ("mature", 3000, False, 0),
    ("mature", 10_000, False, 25),
    ("mature", 30_000, False, 0),
)
BRIAN_S, SETTLING_S, RERUNS = 600, 15, 8


def timed(function, *arguments):
    start_s = time.process_time()
    return function(*arguments), time.process_time() - start_s


def speed(kind, cells, pulsed, target):
    duration_s = max(30, 120_000 // cells)
    speeds, bursts = [], []
    for seed in SEEDS:
        culture = Culture(kind, seed, settings=CultureSettings(cells=cells))
        pulses = [
            biphasic(time_us, site, REFERENCE_UA, REFERENCE_PHASE_US, Purpose.SENSORY)
            for time_us in range(0, pulsed * duration_s * 1_000_000, 25_000)
            for site in culture.geometry.usable[::3][:16]
        ]
        (times_us, electrodes), taken_s = timed(culture.advance, duration_s * 1_000_000, pulses)
        speeds.append(duration_s / taken_s)
        bursts.append(measure(times_us / 1e6, electrodes, duration_s).bursts_per_min)
    return {
        "case": f"{kind}, {cells} cells" + ", 16 electrodes at 40 Hz" * pulsed,
        "median_x_real_time": round(np.median(speeds)),
        "slowest_x_real_time": round(min(speeds)),
        "ns_per_cell_step": round(1e6 / cells / np.median(speeds), 2),
        "bursts_per_min": None if pulsed else round(np.median(bursts), 1),
        "passed": min(speeds) >= target,
    }


def in_ticks():
    culture, ticks = Culture("mature", SEEDS[0]), 100_000

    def run():
        for tick in range(ticks):
            culture.advance(1000 * (tick + 1))

    return {"case": "advancing 1 ms a call", "us_per_call": round(1e6 * timed(run)[1] / ticks, 1)}


def listen_to_cells(culture, cells):
    """Make electrode n hear every spike of cells[n] and almost nothing else, as Brian2 does."""
    first_listener, listeners = group_by(cells, len(culture.dish.state.voltage))
    contacts = culture.dish.contacts._replace(
        first_listener=first_listener,
        listeners=listeners,
        clarity=np.full(len(cells), np.inf, np.float32),
        noise_hz=np.full(len(cells), 1e-6),
    )
    culture.dish = culture.dish._replace(contacts=contacts)


def beside_brian2():
    """Random numbers differ, so Brian2 must lie within 4 SD, or 5%, of our own reruns."""
    from culture_brian2 import simulate

    culture = Culture("mature", SEEDS[0])
    ours_s = timed(listen, culture, BRIAN_S + SETTLING_S)[1]
    times_s, fired, brian_s = simulate(culture.dish, BRIAN_S + SETTLING_S, seed=0)
    cells = np.sort(culture.dish.contacts.nearest_cells[:, 0])
    heard = np.isin(fired, cells) & (times_s >= SETTLING_S)
    theirs = measure(times_s[heard] - SETTLING_S, np.searchsorted(cells, fired[heard]), BRIAN_S)
    listen_to_cells(culture, cells)
    reruns = [measure(*listen(culture, BRIAN_S)) for _ in range(RERUNS)]
    statistics = {}
    for name in REAL_RANGES["mature"]:
        values, found = [getattr(rerun, name) for rerun in reruns], getattr(theirs, name)
        mean, sd = np.mean(values), np.std(values, ddof=1)
        statistics[name] = {
            "ours": round(mean, 3),
            "sd": round(sd, 3),
            "brian2": round(found, 3),
            "matches": bool(abs(found - mean) <= max(4 * sd, 0.05 * mean)),
        }
    return {
        "case": "beside Brian2",
        "ours_x_real_time": round((BRIAN_S + SETTLING_S) / ours_s),
        "brian2_x_real_time": round((BRIAN_S + SETTLING_S) / brian_s),
        "statistics": statistics,
        "passed": brian_s >= 2 * ours_s and all(each["matches"] for each in statistics.values()),
    }


def measurements(brian2):
    for case in CASES:
        yield speed(*case)
    yield in_ticks()
    if brian2:
        yield beside_brian2()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brian2", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("out"))
    options = parser.parse_args()
    results = []
    for result in measurements(options.brian2):
        results.append(result)
        print(json.dumps(result), flush=True)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "culture_speed.json").write_text(json.dumps(results, indent=2))
    return 0 if all(result.get("passed", True) for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
