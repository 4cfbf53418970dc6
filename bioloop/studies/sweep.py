"""`bioloop.sweep`: cultures by conditions by settings, resumable."""

import io
import os
import shutil
import zipfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from bioloop.errors import InputError
from bioloop.record.manifest import check_unused
from bioloop.storage import Claim, home
from bioloop.studies.groups import Findings
from bioloop.studies.sweep_file import Plan, read_plan
from bioloop.studies.sweep_index import INDEX, read_index
from bioloop.studies.sweep_workers import on_cluster, on_cores
from bioloop.studies.tables import write_tables

FAILED = "failed"
MAX_WORKERS = 512
# A run and its learner each load torch.
WORKER_BYTES = 1 << 30


@dataclass(frozen=True)
class Sweep:
    directory: Path
    runs: int
    reused: int
    """Runs that an earlier call had finished."""
    failures: list[dict[str, Any]]
    """The condition, culture and cause of each run that is left out of the findings."""
    findings: Findings

    def summary(self) -> dict[str, Any]:
        """What `bioloop sweep --json` prints."""
        counts = {"runs": self.runs, "reused": self.reused, "failures": self.failures}
        return (
            {"directory": str(self.directory), "simulated": True} | counts | self.findings.tables()
        )


def sweep(
    file: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    say: Callable[[str], None] = lambda text: None,
) -> Sweep:
    """Play each run of a sweep file that `out` does not hold yet, in virtual time.

    A run that fails is listed in `failures`, and is tried again by the next call.
    """
    if workers is not None and cluster:
        raise InputError("workers has no effect with a cluster, which has its own; leave it out")
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"workers is {workers}; allowed: 1 to {MAX_WORKERS}")
    plan = read_plan(Path(file).expanduser())
    directory = Path(out or home() / "sweeps" / Path(file).stem).expanduser().absolute()
    claim = _take(directory, plan)
    try:
        plan.index.write(directory)
        reused = len(plan.index.finished(directory))
        failures = _play_missing(plan, directory, workers or _usual_workers(), cluster, say)
        findings = plan.index.findings(directory)
        write_tables(directory, findings.tables() | {"failures": failures})
    finally:
        claim.release()
    return Sweep(directory, len(plan.jobs), reused, failures, findings)


def _usual_workers() -> int:
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    return max(1, min(cores or 1, int(psutil.virtual_memory().available) // WORKER_BYTES))


def _take(directory: Path, plan: Plan) -> Claim:
    try:
        if (directory / INDEX).is_file():
            read_index(directory)
        else:
            check_unused(directory)
            directory.mkdir(parents=True, exist_ok=True)
            plan.index.write(directory)
        return Claim(directory / ".claim", f"the sweep in {directory}")
    except (NotADirectoryError, PermissionError) as error:
        raise InputError(f"cannot keep the sweep in {directory}: {error.strerror}") from None


def _play_missing(
    plan: Plan, directory: Path, workers: int, cluster: str | None, say: Callable[[str], None]
) -> list[dict[str, Any]]:
    waiting = [
        (arm, run)
        for arm in plan.index.arms
        for run in arm.runs
        if not run.place(directory).is_dir()
    ]
    if not waiting:
        return []
    # Culture by culture, so that a sweep that is cut short holds whole pairs.
    runs = {run.folder: (arm, run) for arm, run in sorted(waiting, key=lambda one: one[1].culture)}
    jobs, failures = {name: plan.jobs[name] for name in runs}, {}
    where = cluster or f"{min(workers, len(jobs))} of this machine's cores"
    say(f"Playing {len(jobs)} of {len(plan.jobs)} runs on {where}, into {directory}")
    with closing(
        on_cluster(jobs, cluster, say) if cluster else on_cores(jobs, workers)
    ) as outcomes:
        for done, (name, (failure, archive)) in enumerate(outcomes, start=1):
            arm, run = runs[name]
            shutil.rmtree(directory / FAILED / name, ignore_errors=True)
            if archive:
                _unpack(archive, directory / FAILED / name if failure else run.place(directory))
            if failure:
                failures[name] = {"condition": arm.name, "culture": run.culture, "cause": failure}
            verdict = f"failed: {failure}" if failure else "done"
            say(f"[{done}/{len(jobs)}] {arm.name}, culture {run.culture}: {verdict}")
    return [failures[name] for name in runs if name in failures]


def _unpack(archive: bytes, place: Path) -> None:
    """The folder appears whole or not at all."""
    partial = place.with_name(f".{place.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    with zipfile.ZipFile(io.BytesIO(archive)) as packed:
        packed.extractall(partial)
    for path in partial.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
    partial.rename(place)
