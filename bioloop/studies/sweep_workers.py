"""Where a sweep's runs are played: on this machine's cores, or on a Dask cluster.

Either way a run is played by a child process and comes back as an archive. So both give the same
record, a crash costs one attempt, and a cluster needs no shared disk.
"""

import io
import json
import tempfile
import threading
import uuid
import zipfile
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import bioloop
from bioloop.errors import Fault, InputError
from bioloop.worker import ChannelClosed, Worker

ATTEMPTS = 2
CONNECT_TIMEOUT_S = 10
RECORD = "record"
Job = dict[str, Any]
Jobs = Mapping[str, Job]


class Outcome(NamedTuple):
    failure: str
    """Empty if the session completed."""
    archive: bytes = b""


class Children:
    """As many child processes as there are threads that ask for one."""

    def __init__(self) -> None:
        self._lock, self._closed = threading.Lock(), False
        self._by_thread: dict[int, Worker] = {}

    def play(self, job: Job) -> Outcome:
        for _ in range(ATTEMPTS):
            child = self._mine()
            with tempfile.TemporaryDirectory("", "bioloop-", ignore_cleanup_errors=True) as folder:
                try:
                    order = job | {"folder": folder, "version": bioloop.__version__}
                    child.post(json.dumps(order, default=str), wait=True)
                    return Outcome(child.take(None)["failure"], _archive(Path(folder, RECORD)))
                except ChannelClosed:
                    child.end(patience_s=5)
        return Outcome(f"its process ended {ATTEMPTS} times, last with {child.process.returncode}")

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for child in self._by_thread.values():
            child.process.terminate()
        for child in self._by_thread.values():
            child.end(patience_s=5)

    def _mine(self) -> Worker:
        with self._lock:
            if self._closed:
                raise Fault("the sweep has stopped")
            child = self._by_thread.get(threading.get_ident())
            if not child or child.process.poll() is not None:
                child = Worker("bioloop.studies.sweep_child")
            self._by_thread[threading.get_ident()] = child
            return child


def _archive(record: Path) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in record.rglob("*"):
            archive.write(path, path.relative_to(record))
    return packed.getvalue() if record.exists() else b""


def _outcome(future: Any) -> Outcome:
    try:
        return Outcome(*future.result())
    except Exception as error:  # Such as a full scratch disk, or a run that kills its workers.
        return Outcome(f"{type(error).__name__}: {error}")


def on_cores(jobs: Jobs, workers: int) -> Generator[tuple[str, Outcome], None, None]:
    children, threads = Children(), ThreadPoolExecutor(workers)
    try:
        names = {threads.submit(children.play, job): name for name, job in jobs.items()}
        for future in as_completed(names):
            yield names.pop(future), _outcome(future)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        children.close()
        threads.shutdown()


# On a Dask worker: each sweep's children, kept from one task to the next.
_BY_SWEEP: dict[str, Children] = {}


def _play_for(sweep: str, job: Job) -> tuple[str, bytes]:
    failure, archive = _BY_SWEEP.setdefault(sweep, Children()).play(job)
    return failure, archive


def _release(sweep: str) -> None:
    if children := _BY_SWEEP.pop(sweep, None):
        children.close()


def on_cluster(
    jobs: Jobs, address: str, say: Callable[[str], None]
) -> Generator[tuple[str, Outcome], None, None]:
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise InputError("a cluster needs Dask: pip install 'bioloop[dask]'") from None
    try:
        distributed.comm.get_address_host_port(address)
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except ValueError as error:
        raise InputError(f"cluster is {address!r} ({error}); allowed: tcp://HOST:PORT") from None
    except OSError as error:
        raise Fault(f"no Dask scheduler answers at {address}: {error}") from None
    sweep = uuid.uuid4().hex
    with client:
        if not client.nthreads():
            say(f"Waiting for a worker to join {address}")
        names = {client.submit(_play_for, sweep, job): name for name, job in jobs.items()}
        try:
            for future in distributed.as_completed(names, loop=client.loop):
                yield names.pop(future), _outcome(future)
        finally:
            if client.status == "running":
                with suppress(OSError):
                    client.cancel(list(names))
                    client.run(_release, sweep, on_error="ignore")
