"""The record that the page shows: one that is being written, or a finished one under review."""

from pathlib import Path
from typing import Any

from bioloop.dashboard.film import Film
from bioloop.dashboard.history import History
from bioloop.dashboard.packing import drawable
from bioloop.dashboard.tracer import Tracer
from bioloop.record.follow import Follower
from bioloop.record.manifest import read_manifest
from bioloop.record.session import Session
from bioloop.record.tables import SCHEMAS


class Subject:
    def __init__(self, directory: Path, under_review: bool, tracer: Tracer) -> None:
        self._directory, self.manifest = directory, read_manifest(directory)
        self.history = History(self.manifest)
        self._is_session = self.manifest.get("kind") == "session"
        self.film = Film() if under_review else None
        self.actions: list[str] = []
        self.physics: dict[str, float] = {}
        self._follower, self._tracer = Follower(directory), tracer
        if under_review:
            record = Session(directory)
            self.history.add({name: getattr(record, name) for name in SCHEMAS})

    def setup(self) -> dict[str, Any]:
        """What stays the same throughout."""
        manifest, history = self.manifest, self.history
        total_s = 60 * manifest["settings"]["minutes"] if self._is_session else None
        return history.activity.layout() | {
            "mode": "replay" if self.film else "live",
            "kind": manifest.get("kind"),
            "record": str(self._directory),
            "culture": manifest["culture"],
            "control": manifest.get("control"),
            "game": manifest.get("settings", {}).get("game"),
            "array": manifest["array"]["name"],
            "simulated": manifest["simulated"],
            "virtual_time": manifest["array"]["virtual_time"],
            "period_s": manifest["period_us"] / 1e6,
            "lead_us": manifest["lead_us"],
            "total_s": history.journal.played_s(history.end_s) if self.film else total_s,
        }

    def follow(self) -> bool:
        """Take in what has been written since. False if there was nothing."""
        news = self._follower.news()
        if grown := any(table.num_rows for table in news.values()):
            self.history.add(news)
            self.history.forget_the_past()
        return grown

    def game_in(self, frame: dict[str, Any]) -> dict[str, Any]:
        self.physics = frame["guest"]["physics"] if frame["guest"] else {}
        shown = {"time_s": frame["time_s"], "guest": frame["guest"]}
        return shown | {"scene": drawable(frame["scene"]), "action": self.actions[frame["action"]]}

    async def network_in(self, frame: dict[str, Any]) -> tuple[Any, Any]:
        """The diagram and its activations. Both are None if the record lacks the weights."""
        if self._is_session:
            return await self._tracer.trace(self._directory, self.actions, frame)
        return None, None
