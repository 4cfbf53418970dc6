"""`python -m bioloop.device`: `bioloop serve` for a machine with only numpy, msgpack and pyzmq."""

import argparse
import sys
from pathlib import Path

from bioloop.device.serving import ServeOptions, serve, show_summary
from bioloop.device.usage import DEFAULT_LISTEN, HELP, say
from bioloop.errors import Fault, InputError


def main() -> None:
    parser = argparse.ArgumentParser(prog="bioloop-agent", description="Serve an array to a host.")
    add = parser.add_argument
    add("--array", required=True, metavar="SPEC", help=HELP["array"])
    add("--listen", default=DEFAULT_LISTEN, metavar="ADDRESS", help=HELP["listen"])
    add("--fast", action="store_true", help=HELP["fast"])
    add(
        "--set", action="append", default=[], dest="settings", metavar="KEY=VALUE", help=HELP["set"]
    )
    add("--keys", type=Path, metavar="FILE", help=HELP["keys"])
    add("--baud", type=int, help=HELP["baud"])
    add("--culture", metavar="ID", help=HELP["culture"])
    add("--out", type=Path, metavar="DIR", help=HELP["out"])
    add("--yes", action="store_true", help=HELP["yes"])
    add("--json", action="store_true", help=HELP["json"])
    arguments = vars(parser.parse_args())
    as_json = arguments.pop("json")
    try:
        show_summary(serve(ServeOptions(**arguments)), as_json)
    except ModuleNotFoundError as error:
        say(f"bioloop: that array or link needs the package {error.name}, which is not installed")
        sys.exit(2)
    except (InputError, Fault, OSError) as error:
        say(f"bioloop: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)


if __name__ == "__main__":
    main()
