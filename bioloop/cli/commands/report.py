"""bioloop report"""

from pathlib import Path
from typing import Annotated

import typer

from bioloop.cli.output import JsonOption, finish
from bioloop.cli.working import working


def command(
    directories: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="Sessions, folders of sessions, or a sweep."),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="By default report.html, in the one DIR or here."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write one HTML page on a session or a group, with its tables as CSV."""
    with working("Loading") as progress:
        from bioloop.studies.display import show_findings
        from bioloop.studies.report import report
        from bioloop.worker import do_without_pandas

        do_without_pandas()
        done = report(directories, out, progress)
    lines = [f"Left out: {why}" for why in done.left_out]
    lines += [f"Report: {done.path}", f"Tables: {done.tables[0].parent}"]
    finish(done.summary(), as_json, lambda shown: show_findings(done.findings, lines, shown))
