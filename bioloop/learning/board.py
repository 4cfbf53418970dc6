"""A session's TensorBoard log."""

import time
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.summary import scalar


class Board:
    """Writes at once, unlike SummaryWriter: the learner is killed when the session ends."""

    def __init__(self, directory: Path) -> None:
        (directory / "tensorboard").mkdir(exist_ok=True)
        self._writer = EventsWriter(str(directory / "tensorboard" / "events"))

    def add(self, group: str, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            summary = scalar(f"{group}/{name}", value)
            self._writer.write_event(Event(wall_time=time.time(), step=step, summary=summary))
        self._writer.flush()
