"""Get each culture in a file ready, one after another. A dish that fails does not stop the rest.

    python calibration/batch.py calibration/cultures.toml --fast

New cultures are calibrated; the others get the daily check. Each live dish waits for its own
confirmation, which is the time to put it on the array. Other options go to `bioloop calibrate`.
"""

import argparse
import sys
import tomllib
from pathlib import Path

from daily_check import get_ready

from bioloop import InputError
from bioloop.overrides import merge
from bioloop.settings import Settings, parse

SIGNALLED = 128


class Dish(Settings):
    array: str
    options: tuple[str, ...] = ()


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("file", type=Path, help="as calibration/cultures.toml")
    given, options = parser.parse_known_args()
    try:
        tables = tomllib.loads(given.file.read_text("utf-8-sig"))
        if not tables or not all(isinstance(table, dict) for table in tables.values()):
            raise InputError("it needs a table for each culture, such as [demo-a]")
        dishes = {
            culture: parse(Dish, merge({}, table), culture) for culture, table in tables.items()
        }
    except (OSError, ValueError) as error:
        parser.error(f"{given.file}: {error}")

    outcomes = dict.fromkeys(dishes, "not reached")
    worst = 0
    for culture, dish in dishes.items():
        print(f"\n{culture} on {dish.array}", flush=True)
        try:
            code, done = get_ready(dish.array, culture, [*dish.options, *options])
        except InputError as error:
            print(error, file=sys.stderr)
            code, done = 2, ""
        outcomes[culture] = f"failed with exit code {code}" if code else done
        worst = max(worst, abs(code))
        if not 0 <= code < SIGNALLED:  # Someone asked for a stop, so no further dish is pulsed.
            break
    print("", *(f"{culture}: {outcome}" for culture, outcome in outcomes.items()), sep="\n")
    return worst


if __name__ == "__main__":
    sys.exit(main())
