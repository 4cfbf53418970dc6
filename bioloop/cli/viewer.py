"""The live terminal view. It is drawn by its own process, so a slow terminal costs no tick."""

import time
from contextlib import suppress
from typing import Any, Self

from rich import box
from rich.console import Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from bioloop.cli.output import ask, console
from bioloop.session.observer import Observer
from bioloop.session.summary import score_text
from bioloop.worker import Channel, ChannelClosed, Worker, give_way

LOG_INTERVAL_S = 10
_SPIN_S = 0.25
_RATE_WINDOW_MINUTES = 1 / 60


class TerminalView(Observer):
    def __enter__(self) -> Self:
        self._worker = Worker("bioloop.cli.viewer")
        self._stage, self._done = "", 0.0
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.end(patience_s=3)

    def ask(self, question: str) -> bool:
        """The view goes away meanwhile, or it would draw over the question."""
        self.__exit__()
        answer = ask(question)
        self.__enter__()
        return answer

    def preparing(self, stage: str, done: float) -> None:
        if stage != self._stage or done >= self._done + 0.01:
            self._stage, self._done = stage, done
            self._post({"stage": stage, "done": done})

    def notice(self, text: str) -> None:
        self._post({"notice": text})

    def playing(self, snapshot: dict[str, Any]) -> None:
        self._post(snapshot, droppable=True)

    def _post(self, message: dict[str, Any], droppable: bool = False) -> None:
        with suppress(ChannelClosed):
            self._worker.push()
            if not (droppable and self._worker.backed_up):
                self._worker.post(message)


def _lines(now: dict[str, Any], spikes_per_s: float) -> list[tuple[str, str]]:
    left_s = round(60 * (now["minutes"] - now["play_minutes"]))
    trouble = [f"{now[f'{kind}_ticks']} {kind}" for kind in ("late", "lost", "refused")]
    learning = "FAILED" if now["learner_failure"] else f"{now['updates']} updates"
    return [
        ("Time left", f"{left_s // 60}:{left_s % 60:02d}" + " (PAUSED)" * now["paused"]),
        ("Score", score_text(now)),
        ("Spikes", f"{spikes_per_s:.0f} a second"),
        ("Pulses", f"{now['pulses']:,}"),
        ("Ticks", f"{now['ticks']:,}"),
        ("Missed ticks", ", ".join(trouble)),
        ("Learner", learning),
    ]


def _picture(now: dict[str, Any], lines: list[tuple[str, str]]) -> RenderableType:
    figures, whole = Table.grid(padding=(0, 1)), Table.grid(padding=(0, 1))
    for name, value in lines:
        figures.add_row(Text(name, "dim"), Text(value))
    if now["picture"]:
        whole.add_row(Panel(Text(now["picture"]), box.SQUARE, padding=0, expand=False), figures)
    else:
        whole.add_row(figures)
    mark = (
        Text(" SIMULATED ", "black on cyan") if now["simulated"] else Text(" LIVE ", "white on red")
    )
    title = Text.assemble(mark, f" {now['array']}   ", ("Ctrl-C stops", "dim"))
    # The cursor waits on an empty line: after a full one, an echoed ^C would push the view up.
    return Group(title, whole, "")


def _show(channel: Channel, live: Live) -> None:
    terminal = live.console
    stage, logged_at_s, spikes_per_s = "", time.monotonic(), 0.0
    earlier = {"spikes": 0, "play_minutes": 0.0}
    spinner = Spinner("dots")
    while True:
        # An import or a fit cannot say how far it is.
        spins = terminal.is_terminal and stage not in ("", "Playing")
        if (now := channel.take(_SPIN_S if spins else None)) is None:
            live.refresh()
        elif "notice" in now:
            terminal.print(now["notice"], soft_wrap=True)
        elif "stage" in now:
            if now["stage"] != stage and not terminal.is_terminal:
                terminal.print(now["stage"])
            stage, row = now["stage"], Table.grid(padding=(0, 2))
            share = Text(f"{now['done']:.0%}" if now["done"] else "")
            row.add_row(spinner, Text(f"{stage:<28}"), ProgressBar(1, now["done"], 36), share)
            live.update(row, refresh=terminal.is_terminal)
        else:
            if (minutes := now["play_minutes"] - earlier["play_minutes"]) >= _RATE_WINDOW_MINUTES:
                spikes_per_s, earlier = (now["spikes"] - earlier["spikes"]) / minutes / 60, now
            lines = _lines(now, spikes_per_s)
            if terminal.is_terminal:
                stage = "Playing"
                live.update(_picture(now, lines), refresh=True)
            elif stage != "Playing" or time.monotonic() - logged_at_s > LOG_INTERVAL_S:
                figures = "; ".join(f"{name}: {value}" for name, value in lines)
                terminal.print("Playing" if stage != "Playing" else figures, soft_wrap=True)
                stage, logged_at_s = "Playing", time.monotonic()


def main() -> None:
    give_way()
    live = Live(console=console(), auto_refresh=False, transient=True)
    with suppress(ChannelClosed, OSError):
        if live.console.is_terminal:
            live.start()
        try:
            _show(Channel.to_parent(), live)
        finally:
            live.stop()


if __name__ == "__main__":
    main()
