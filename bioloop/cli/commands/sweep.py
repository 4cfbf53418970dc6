"""bioloop sweep"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bioloop.cli.output import JsonOption, console, finish, leave_after


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE.toml", help="See docs/sweeps.md.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new folder, or that of a sweep to go on with.")
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Runs at once; by default one for each core.")
    ] = None,
    cluster: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler, as tcp://HOST:PORT.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Play simulated cultures under each condition, and say how many a study needs.

    The same command goes on where an earlier one stopped. Exits with 1 if any run failed.
    """
    import shlex

    def say(text: str) -> None:
        console().print(text, soft_wrap=True)

    try:
        with console().status("Sweeping"):
            from bioloop.studies.display import show_findings
            from bioloop.studies.sweep import sweep

            done = sweep(file, out=out, workers=workers, cluster=cluster, say=say)
    except KeyboardInterrupt:
        return leave_after("interrupted", "finished runs are kept; the same command goes on")
    lines = [
        f"Simulated runs: {done.runs - len(done.failures)} of {done.runs} finished, "
        f"{done.reused} of them earlier.",
        f"For the curves: bioloop report {shlex.quote(str(done.directory))}",
    ]
    finish(done.summary(), as_json, lambda shown: show_findings(done.findings, lines, shown))
    detail = f"{len(done.failures)} of {done.runs} runs failed; see {done.directory}/failures.csv"
    return leave_after("failed" if done.failures else "completed", detail)
