"""The record that the page shows: one that is being written, or a finished one under review."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bioloop.dashboard.film import Film
from bioloop.dashboard.history import History
from bioloop.dashboard.packing import drawable
from bioloop.errors import InputError
from bioloop.record.follow import Follower
from bioloop.record.manifest import read_manifest
from bioloop.record.session import Session
from bioloop.record.tables import SCHEMAS

if TYPE_CHECKING:
    from bioloop.dashboard.pathway import Pathway

# Loading torch takes seconds, and Stop must work meanwhile.
_NETWORK_THREAD = ThreadPoolExecutor(1, "network")


class Subject:
    def __init__(self, directory: Path, under_review: bool) -> None:
        self._directory, self.manifest = directory, read_manifest(directory)
        self.history = History(self.manifest)
        self._is_session = self.manifest.get("kind") == "session"
        self.film = Film() if under_review else None
        self.actions: list[str] = []
        self.physics: dict[str, float] = {}
        self._follower = Follower(directory)
        self._pathway: Pathway | None = None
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
            with suppress(InputError):
                return await asyncio.wrap_future(_NETWORK_THREAD.submit(self._describe, frame))
        return None, None

    def _describe(self, frame: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        if not self._pathway:
            from bioloop.dashboard.pathway import Pathway

            self._pathway = Pathway(self._directory, self.manifest, self.actions)
        return self._pathway.describe(frame)
