"""A group's findings in the terminal."""

from collections.abc import Iterable

from rich.console import Console
from rich.table import Column, Table

from bioloop.studies.groups import Findings, interval_text
from bioloop.studies.scores import NAMES, shown


def show_findings(findings: Findings, closing: Iterable[str], console: Console) -> None:
    headings = "Cultures", "Measure", "Mean", "95% interval"
    table = Table(Column("Condition", overflow="fold"), *headings, box=None, pad_edge=False)
    for condition in findings.conditions:
        score, measure = condition.score, condition.measure
        figures = shown(score.mean, measure), interval_text((score.low, score.high), measure)
        table.add_row(condition.name, str(score.cultures), NAMES[measure], *figures)
    if findings.conditions:
        console.print(table)
    for warning in findings.warnings():
        console.print(warning)
    for comparison in findings.comparisons:
        console.print(f"\n{findings.sentence(*comparison)}")
    console.print("", *closing, sep="\n", soft_wrap=True)
