"""Calibrate a culture for the first time, and start its history with a note.

    python calibration/new_culture.py sim:mature:1 demo-a --note "E15.5 cortex, DIV 21" --fast

Other options go to `bioloop calibrate`, whose exit code this returns.
"""

import argparse
import sys

from calibrating import calibrate

from bioloop import InputError
from bioloop.calibration.profile import Profile


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("array", help="a SPEC, such as cl1 or tcp://HOST:PORT")
    parser.add_argument("culture", help="an id that no other culture has")
    parser.add_argument("--note", help="cell type, plating date, dish number")
    given, options = parser.parse_known_args()

    try:
        if Profile.find(given.culture):
            parser.error(f"culture {given.culture!r} exists; use daily_check.py, or another id")
        code = calibrate(given.array, given.culture, options)
        # A dish that was refused has a history too, and the note belongs in it.
        if given.note and (profile := Profile.find(given.culture)):
            profile.add_note(given.note)
    except InputError as error:
        parser.error(str(error))
    return code


if __name__ == "__main__":
    sys.exit(main())
