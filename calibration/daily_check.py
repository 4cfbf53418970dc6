"""Get a culture ready for the day: check it for drift, and calibrate only if it needs it.

    python calibration/daily_check.py sim:mature:1 demo-a --fast

Other options go to `bioloop calibrate`, whose exit code this returns.
"""

import argparse
import sys

from calibrating import calibrate

from bioloop import InputError
from bioloop.calibration.profile import Profile
from bioloop.cli.commands.calibrate import CHANGED_EXIT


def get_ready(array: str, culture: str, options: list[str]) -> tuple[int, str]:
    """The exit code, and what was done."""
    profile = Profile.find(culture)
    if profile and profile.calibration:
        code = calibrate(array, culture, [*options, "--drift"])
        if code != CHANGED_EXIT:
            return code, "unchanged"
    return calibrate(array, culture, options), "calibrated"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("array", help="a SPEC, such as cl1 or tcp://HOST:PORT")
    parser.add_argument("culture", help="its id, as `bioloop cultures` lists it")
    given, options = parser.parse_known_args()
    try:
        Profile.load(given.culture)
    except InputError as error:
        parser.error(str(error))
    return get_ready(given.array, given.culture, options)[0]


if __name__ == "__main__":
    sys.exit(main())
