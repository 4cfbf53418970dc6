"""The process that plays a sweep's runs, one after another, so that torch is loaded once."""

import json
import os
import queue
import shutil
import signal
import threading
from contextlib import suppress
from pathlib import Path

import bioloop
from bioloop.errors import Fault, InputError
from bioloop.session.observer import Observer
from bioloop.session.run import make_request, run_request
from bioloop.storage import using_home
from bioloop.studies.sweep_workers import RECORD, Job
from bioloop.worker import Channel, ChannelClosed


class _Quiet(Observer):
    def notice(self, text: str) -> None:
        """What a notice says is in the record too."""


def _play(job: Job, folder: Path) -> str:
    """Why the run failed, or nothing. All that it recorded ends up in one folder."""
    if job["version"] != bioloop.__version__:
        return f"the worker has bioloop {bioloop.__version__}, and the sweep {job['version']}"
    try:
        with using_home(folder):
            request = make_request(job["session"], job["settings"], None, False)
            summary = run_request(request, True, folder / RECORD, False, _Quiet())
    except Exception as error:  # Whatever it is, it must cost this run alone.
        return str(error) if isinstance(error, InputError | Fault) else repr(error)
    for calibration in folder.glob("sessions/*-calibration"):
        calibration.rename(summary.directory / "calibration")
    if not summary.completed:
        return f"{summary.stop_reason}: {summary.stop_detail}"
    return summary.learner_failure or ""


def _listen(channel: Channel, jobs: "queue.SimpleQueue[Job]", latest: Job) -> None:
    """A run must not outlive its sweep, even one that was killed."""
    with suppress(ChannelClosed):
        while True:
            latest.update(json.loads(channel.take(None)))
            jobs.put(dict(latest))
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _leave(*_: object) -> None:
    """By an exception, and only once, so that helper processes end and the scratch folder goes."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise SystemExit


def main() -> None:
    channel, jobs, latest = Channel.to_parent(), queue.SimpleQueue[Job](), Job()
    try:
        signal.signal(signal.SIGTERM, _leave)
        threading.Thread(target=_listen, args=(channel, jobs, latest), daemon=True).start()
        while True:
            job = jobs.get()
            channel.post({"failure": _play(job, Path(job["folder"]))}, wait=True)
    except (ChannelClosed, SystemExit):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if latest:
        shutil.rmtree(latest["folder"], ignore_errors=True)
    # The sweep waits for this exit, and unloading torch is slow.
    os._exit(0)


if __name__ == "__main__":
    main()
