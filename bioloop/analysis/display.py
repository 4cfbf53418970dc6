"""An analysis as tables for the terminal."""

from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Column, Table

from bioloop.analysis.analyze import Analysis, WellReport

# JSON key, name, column heading when there are many wells, format.
_MEASURES = (
    ("duration_s", "Duration, s", "Time s", ",.0f"),
    ("spikes", "Spikes", "Spikes", ","),
    ("channels", "Electrodes listed", None, "d"),
    ("active_electrodes", "Active electrodes", "Active", "d"),
    ("active_rate_hz", "Mean rate of active, Hz", "Rate Hz", ".2f"),
    ("median_rate_hz", "Median rate of active, Hz", None, ".2f"),
    ("log_rate_sd", "SD of log10 rate", None, ".2f"),
    ("bursts_per_min", "Network bursts/min", "Bursts/min", ".1f"),
    ("burst_length_ms", "Median burst length, ms", None, ".0f"),
    ("burst_interval_cv", "CV of burst intervals", None, ".2f"),
    ("burstiness", "Burstiness index", "Burstiness", ".2f"),
    ("mean_sttc", "Mean STTC", "STTC", "z.2f"),
    ("mean_avalanche_size", "Mean avalanche, spikes", None, ".1f"),
    ("largest_avalanche", "Largest avalanche, spikes", None, ","),
    ("avalanche_exponent", "Avalanche size exponent", None, ".2f"),
)


def show(analysis: Analysis, console: Console) -> None:
    if len(analysis.wells) == 1:
        _one_well(analysis.wells[0], console)
    else:
        for _, wells in groupby(analysis.wells, lambda well: well.file):
            _one_file(list(wells), console)
    if analysis.skipped:
        console.print("Not recordings:", ", ".join(path.name for path in analysis.skipped))


def _one_well(well: WellReport, console: Console) -> None:
    summary = well.summary()
    table = Table("Measure", Column("Value", justify="right"), box=box.SIMPLE_HEAD)
    for key, name, _, style in _MEASURES:
        table.add_row(name, _cell(summary[key], style))
    console.print(well.title, style="bold")
    console.print(table)
    console.print(well.verdict.sentence, style="green" if well.verdict.usable else "red")
    _notes([well], console)


def _one_file(wells: list[WellReport], console: Console) -> None:
    shown = [(key, heading, style) for key, _, heading, style in _MEASURES if heading]
    headings = ["Well", *(heading for _, heading, _ in shown), "Usable"]
    columns = [Column(heading, justify="right", overflow="fold") for heading in headings]
    table = Table(*columns, box=None, pad_edge=False, collapse_padding=True)
    for well in wells:
        summary = well.summary()
        cells = [_cell(summary[key], style) for key, _, style in shown]
        table.add_row(well.recording.well or "-", *cells, "yes" if well.verdict.usable else "NO")
    console.print(wells[0].file.name, style="bold")
    console.print(table)
    for well in wells:
        if not well.verdict.usable:
            console.print(
                f"{well.recording.well or ''} {well.verdict.sentence}".strip(), style="red"
            )
    _notes(wells, console)
    console.print()


def _notes(wells: list[WellReport], console: Console) -> None:
    for note in dict.fromkeys(note for well in wells for note in well.notes):
        console.print(f"Note: {note}.")


def _cell(value: object, style: str) -> str:
    return "n/a" if value is None else format(value, style)
