"""Check a device against the protocol. It stimulates, so use a dummy load or a simulation.

python firmware_protocol/conformance.py serial:/dev/ttyACM0 --dummy-load
"""

import argparse
import json
import sys
from contextlib import closing
from functools import partial

from bioloop.arrays import conformance
from bioloop.arrays.registry import DriverRequest
from bioloop.arrays.remote import open_driver, open_link
from bioloop.device import wire_checks
from bioloop.errors import Fault, InputError


def check_wire(name, request, dummy_load):
    with closing(open_link(request)) as link:
        wire_checks.run_check(name, link, dummy_load=dummy_load)


def check_driver(name, request, dummy_load, timing_us):
    opener = partial(open_driver, request)
    conformance.run_check(name, opener, timing_us=timing_us, dummy_load=dummy_load)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("address", help="tcp://HOST:PORT or serial:PORT")
    parser.add_argument("--dummy-load", action="store_true", help="no culture is connected")
    parser.add_argument("--fast", action="store_true", help="the device runs in virtual time")
    parser.add_argument("--baud", type=int)
    parser.add_argument("--keys", metavar="FILE", help="the host's key file")
    parser.add_argument("--timing-us", type=int, default=0, help="allowed error of a pulse's time")
    parser.add_argument("--json", action="store_true", help="also print one JSON object")
    given = parser.parse_args()
    options = {key: value for key in ("baud", "keys") if (value := getattr(given, key)) is not None}
    request = DriverRequest(given.address, given.fast, options)
    checks = dict.fromkeys(wire_checks.CHECKS, check_wire)
    checks |= dict.fromkeys(conformance.CHECKS, partial(check_driver, timing_us=given.timing_us))
    failures = {}
    try:
        open_driver(request).close()
        for name, check in checks.items():
            try:
                check(name, request, given.dummy_load)
                print(f"pass  {name}", file=sys.stderr)
            except (conformance.Nonconformance, Fault) as failure:
                failures[name] = str(failure)
                print(f"FAIL  {name}: {failure}", file=sys.stderr)
    except (InputError, Fault) as error:
        parser.exit(2 if isinstance(error, InputError) else 1, f"{error}\n")
    print(f"{len(checks) - len(failures)} of {len(checks)} checks passed", file=sys.stderr)
    if given.json:
        print(json.dumps({"checks": len(checks), "failures": failures}))
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
