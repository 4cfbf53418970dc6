"""The controls' answers in the terminal."""

from collections.abc import Iterable

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table

from bioloop.studies.controls.findings import Answers
from bioloop.studies.groups import interval_text
from bioloop.studies.methods import counted
from bioloop.studies.scores import NAMES, shown


def show_answers(groups: Iterable[Answers], left_out: Iterable[str], console: Console) -> None:
    for group in groups:
        sizes = f"{counted(group.sessions, 'session')} on {counted(group.cultures, 'culture')}"
        console.print(f"{group.name}: {sizes}", style="bold underline")
        for question, findings in group.by_question().items():
            console.print(f"\n{question}", style="bold")
            for finding in findings:
                console.print(Padding(finding.sentence, (0, 0, 0, 3), expand=False))
        if group.arms:
            console.print("", _arms(group), sep="\n")
        console.print("", *group.caveats, "", sep="\n")
    for why in left_out:
        console.print(f"Left out: {why}", soft_wrap=True)


def _arms(group: Answers) -> Table:
    measure = group.arms[0]["measure"]
    headings = NAMES[measure].capitalize(), "Intact leads by", "95% interval"
    table = Table(Column("Arm", overflow="fold"), *headings, box=None, pad_edge=False)
    for arm in group.arms:
        table.add_row(
            arm["arm"],
            shown(arm["value"], measure),
            shown(arm["loss"], measure, difference=True),
            interval_text((arm["loss_low"], arm["loss_high"]), measure, difference=True),
        )
    return table
