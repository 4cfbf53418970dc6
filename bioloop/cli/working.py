"""A spinner that names the stage, for commands that only read and write files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bioloop.cli.output import console


@contextmanager
def working(first_stage: str) -> Iterator[Callable[[str, float], None]]:
    with console().status(first_stage) as status:
        yield lambda stage, done: status.update(f"{stage}, {done:.0%}" if done else stage)
