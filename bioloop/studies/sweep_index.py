"""`sweep.json`: which runs a sweep's folder should hold, and how they are compared."""

import json
from pathlib import Path

from pydantic import BaseModel, Field

from bioloop.errors import InputError
from bioloop.record.session import Session
from bioloop.storage import require_version, write_atomically
from bioloop.studies.groups import Findings, Member
from bioloop.studies.scores import Measure

FORMAT_VERSION = 1
INDEX, RUNS = "sweep.json", "runs"


class Run(BaseModel):
    culture: int
    folder: str = Field(pattern=r"^[0-9a-f]+-[0-9]+$")

    def place(self, directory: Path) -> Path:
        """Only a whole record of a completed session is ever put here."""
        return directory / RUNS / self.folder


class Arm(BaseModel):
    """One condition at one point of the grid."""

    name: str
    against: str | None
    runs: list[Run]


class Index(BaseModel):
    format_version: int = FORMAT_VERSION
    measure: Measure | None
    effect: float | None
    arms: list[Arm]

    def write(self, directory: Path) -> None:
        write_atomically(directory / INDEX, self.model_dump_json(indent=1).encode())

    def finished(self, directory: Path) -> list[Path]:
        places = (run.place(directory) for arm in self.arms for run in arm.runs)
        return [place for place in places if place.is_dir()]

    def missing(self, directory: Path) -> list[str]:
        return [
            f"{arm.name}, culture {run.culture}: it failed, or has not run yet"
            for arm in self.arms
            for run in arm.runs
            if not run.place(directory).is_dir()
        ]

    def findings(self, directory: Path) -> Findings:
        members = {
            arm.name: [
                Member.of(Session(run.place(directory)), str(run.culture))
                for run in arm.runs
                if run.place(directory).is_dir()
            ]
            for arm in self.arms
        }
        against = {arm.name: arm.against for arm in self.arms}
        return Findings.of(members, against, self.measure, self.effect)


def read_index(directory: Path) -> Index:
    path = directory / INDEX
    try:
        stored = dict(json.loads(path.read_bytes()))
        require_version(stored.get("format_version"), FORMAT_VERSION, path)
        return Index.model_validate(stored)
    except InputError:
        raise
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"{path} is damaged, or was not written by bioloop") from None
