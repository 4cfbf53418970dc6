"""A session's closing summary, for a person."""

from rich.console import Console
from rich.table import Table

from bioloop.session.summary import Summary, score_text

_METHODS = {"teacher": "imitating a teacher", "reward": "from reward"}


def show_summary(summary: Summary, console: Console) -> None:
    s = summary
    mark = "SIMULATED" if s.simulated else "LIVE"
    console.print(
        f"Session {s.stop_reason.replace('_', ' ')}: {mark} array {s.array}", style="bold"
    )
    table = Table.grid(padding=(0, 2))
    if s.culture or s.control:
        role = f", as a control for {s.control}" if s.control else ""
        table.add_row("Culture", f"{s.culture or 'this dish'}{role}")
    table.add_row("Score", score_text(vars(s)))
    clock = "virtual time" if s.virtual_time else "real time"
    table.add_row(
        "Time",
        f"{s.play_minutes:.2f} minutes of play in {s.wall_s:.1f} s ({clock}); "
        f"{s.culture_minutes:.2f} on the culture",
    )
    missed = f"{s.late_ticks} late, {s.lost_ticks} lost, {s.refused_ticks} refused"
    paused = f", {s.paused_ticks:,} paused" if s.paused_ticks else ""
    table.add_row("Ticks", f"{s.ticks:,}: {missed}{paused}")
    if s.timing and not s.virtual_time:
        figures = (f"{name[:-3]} {us / 1000:.2f}" for name, us in s.timing["response"].items())
        table.add_row(
            "Response", f"ms from a count's end to the next command: {', '.join(figures)}"
        )
    table.add_row("Dose", f"{s.pulses:,} pulses; at most {s.max_dose_nc:,.0f} nC on an electrode")
    start = _METHODS.get(s.pretraining["method"])
    learning = [f"pretrained through the twin, {start}" if start else "not pretrained"]
    learning += [f"weights from {s.pretraining['from']}"] if "from" in s.pretraining else []
    learning += [f"live updates: {s.updates}", *filter(None, [s.learner_failure])]
    table.add_row("Software", "; ".join(learning))
    table.add_row("Seed", str(s.seed))
    console.print(table)
    console.print(f"Record: {s.directory}", soft_wrap=True)
