"""bioloop stop"""

from bioloop.cli.output import JsonOption, finish
from bioloop.errors import Fault


def command(as_json: JsonOption = False) -> None:
    """Stop every day, session, calibration and agent under BIOLOOP_HOME, keeping their records."""
    from bioloop.running import stop_all

    ended = stop_all()
    stopped = [process for process in ended if ended[process]]
    stuck = [process for process in ended if not ended[process]]
    text = f"Stopped {len(stopped)} of {len(ended)} running." if ended else "Nothing is running."
    finish({"stopped": stopped, "stuck": stuck}, as_json, lambda console: console.print(text))
    if stuck:
        raise Fault(f"still running; end with: kill -9 {' '.join(map(str, stuck))}")
