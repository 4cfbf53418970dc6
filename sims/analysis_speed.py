"""Times the activity measures beside Elephant's STTC, and from 0.5 to 50 million spikes.

Needs the dev extra and about 3 GB of memory. Times are CPU seconds on one core.
"""

import argparse
import json
import time
from functools import partial
from itertools import combinations
from pathlib import Path
from unittest.mock import patch

import neo
import numpy as np
import quantities
from elephant.spike_train_correlation import spike_time_tiling_coefficient

from bioloop.analysis.measures import ACTIVE_ABOVE_HZ, measure
from bioloop.analysis.readers import read

RATE_HZ = 3.0
BURST_INTERVAL_S = 3.0


def synthetic(spikes, electrodes, seed):
    """Half in 200 ms bursts and half spread evenly, in time order."""
    random = np.random.default_rng(seed)
    duration_s = spikes / electrodes / RATE_HZ
    times_s = random.uniform(0, duration_s, spikes)
    times_s[::2] -= times_s[::2] % BURST_INTERVAL_S * (1 - 0.2 / BURST_INTERVAL_S)
    times_s.sort()
    return times_s, random.integers(electrodes, size=spikes, dtype=np.int32), duration_s


def timed(function, *arguments):
    start_s = time.process_time()
    return function(*arguments), time.process_time() - start_s


def elephant_pairs(trains):
    window = 0.05 * quantities.s
    return [spike_time_tiling_coefficient(*pair, dt=window) for pair in combinations(trains, 2)]


def beside_elephant(times_s, electrodes, duration_s):
    activity, ours_s = timed(measure, times_s, electrodes, duration_s)
    trains = [
        neo.SpikeTrain(times_s[electrodes == number], units="s", t_stop=duration_s)
        for number in np.flatnonzero(activity.rates_hz > ACTIVE_ABOVE_HZ)
    ]
    theirs, elephant_s = timed(elephant_pairs, trains)
    # Elephant compares times with numpy's relative tolerance, so its window grows as time passes.
    with patch("numpy.isclose", partial(np.isclose, rtol=1e-12)):
        with_fixed_window = elephant_pairs(trains)
    ours = activity.sttc[np.triu_indices(len(trains), 1)]
    return {
        "spikes": len(times_s),
        "pairs": len(theirs),
        "all_measures_s": ours_s,
        "elephant_sttc_s": elephant_s,
        "times_faster": elephant_s / ours_s,
        "mean_sttc": ours.mean(),
        "elephant_mean_sttc": np.mean(theirs),
        "largest_difference": np.abs(ours - theirs).max(),
        "largest_difference_with_fixed_window": np.abs(ours - with_fixed_window).max(),
    }


def scaling(spikes, electrodes, seed):
    _, cpu_s = timed(measure, *synthetic(spikes, electrodes, seed))
    per_spike = {"ns_per_spike": 1e9 * cpu_s / spikes}
    return {"electrodes": electrodes, "spikes": spikes, "cpu_s": cpu_s} | per_spike


def shown(row):
    print(", ".join(f"{name} {value:.4g}" for name, value in row.items()), flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file", type=Path, help="compare with Elephant on this recording")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("out/analysis_speed.json"))
    options = parser.parse_args()

    measure(*synthetic(1000, 4, options.seed))  # Loads the compiled kernel.
    spikes = synthetic(30_000, 40, options.seed)
    if options.file:
        recording = read(options.file)[0]
        spikes = recording.times_s, recording.electrodes, recording.duration_s
    result = {
        "elephant": shown(beside_elephant(*spikes)),
        "scaling": [
            shown(scaling(spikes, electrodes, options.seed))
            for electrodes in (60, 1024)
            for spikes in (500_000, 5_000_000, 50_000_000)
        ],
    }
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
