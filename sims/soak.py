"""Long runs and sudden deaths, on simulated cultures. Exits with 1 if any criterion fails.

    python sims/soak.py [days] [link] [kills] [--hours 24] [--minutes 30] [--kills 100]

Needs the dev extra, and for `link` Chromium on the PATH. Results: docs/figures.md.
"""

import argparse
import json
import os
import sys
import time
from importlib import import_module
from pathlib import Path

PARTS = ("days", "link", "kills")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS), help="by default, all three")
    parser.add_argument("--hours", type=float, default=24, help="of simulated stimulation")
    parser.add_argument("--minutes", type=float, default=30, help="of play across the link")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path(time.strftime("out/soak-%Y%m%d-%H%M%S")))
    options = parser.parse_args()
    parts = options.parts or PARTS
    for part in parts:
        if part not in PARTS or (options.out / part).exists():
            parser.error(f"{part} must be one of {', '.join(PARTS)}, and new in {options.out}")
    # The audit and the faulty link are those of the tests.
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    failures = []
    for part in parts:
        folder = (options.out / part).resolve()
        folder.mkdir(parents=True)
        os.environ |= {"BIOLOOP_HOME": str(folder), "OMP_NUM_THREADS": "1"}
        result = import_module(f"soak_{part}").soak(folder, options)
        (options.out / f"{part}.json").write_text(json.dumps(result, indent=1))
        print(json.dumps({part: result}), flush=True)
        failures += [f"{part}: {failure}" for failure in result["failures"]]
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
