"""Get each culture in a file ready, one after another. Any stop ends the batch.

    python calibration/batch.py calibration/cultures.toml --fast

New cultures are calibrated; the others get the daily check. Each live dish waits for its own
confirmation, which is the time to put it on the array. One that is refused does not hold up the
rest. Other options go to `bioloop calibrate`.
"""

import argparse
import sys
from pathlib import Path

from daily_check import get_ready

from bioloop import InputError
from bioloop.overrides import merge
from bioloop.settings import Settings, parse
from bioloop.toml_file import read_toml

REFUSED = 2


class Dish(Settings):
    culture: str
    array: str
    options: tuple[str, ...] = ()


class Batch(Settings):
    dish: tuple[dict[str, object], ...]


def dishes_in(path: Path) -> list[Dish]:
    typed = read_toml(path)
    if not isinstance(typed.get("dish"), list):
        raise InputError(f"{path} needs a line [[dish]] above each culture")
    return [parse(Dish, merge({}, table), "dish") for table in parse(Batch, typed).dish]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("file", type=Path, help="as calibration/cultures.toml")
    given, options = parser.parse_known_args()
    try:
        dishes = dishes_in(given.file)
    except InputError as error:
        parser.error(str(error))

    outcomes = {dish.culture: "not reached" for dish in dishes}
    worst = 0
    for dish in dishes:
        print(f"\n{dish.culture} on {dish.array}", flush=True)
        try:
            code, done = get_ready(dish.array, dish.culture, [*dish.options, *options])
        except InputError as error:
            print(error, file=sys.stderr)
            code, done = REFUSED, ""
        outcomes[dish.culture] = f"failed with exit code {code}" if code else done
        worst = max(worst, abs(code))
        if code not in (0, REFUSED):  # After any stop, the page's too, no further dish is pulsed.
            outcomes[dish.culture] = "stopped"
            break
    print("", *(f"{culture}: {outcome}" for culture, outcome in outcomes.items()), sep="\n")
    return worst


if __name__ == "__main__":
    sys.exit(main())
