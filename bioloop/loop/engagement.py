"""One recorded stretch on the array, and the order in which it ends."""

import gc
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bioloop.errors import Fault
from bioloop.loop.console import ATTENDING
from bioloop.loop.garbage import set_aside
from bioloop.loop.pacer import Pacer
from bioloop.loop.priority import going_first
from bioloop.record.dose import DoseLedger
from bioloop.record.recorder import Recorder
from bioloop.rig.array import Array
from bioloop.rig.stop import Stop
from bioloop.running import StopRequest


@dataclass
class Engagement:
    pacer: Pacer
    stop_reason: str = "completed"
    stop_detail: str = ""
    results: dict[str, Any] = field(default_factory=dict)
    """Whatever is put here goes into the record's manifest."""
    on_stopped: Callable[[], None] | None = None
    """Called once stimulation has stopped, and before the record closes."""


@contextmanager
def engage(
    array: Array,
    ledger: DoseLedger,
    directory: Path,
    description: dict[str, Any],
    period_us: int,
    lead_us: int,
) -> Iterator[Engagement]:
    """However the block ends, stimulation stops first and then the record closes.

    A signal, `Stop`, `Fault` or disk error ends the block quietly: read `stop_reason` after it.
    Any other exception is recorded and raised again. A failure to start raises `Fault`.
    """
    circumstances = {
        "period_us": period_us,
        "lead_us": lead_us,
        "culture": ledger.culture_id,
        "limits": asdict(array.limits),
        "minutes_used_before": ledger.minutes_used(),
        "dose_before_nc": array.gate.dose_nc(),
    }
    console = ATTENDING.get()
    with StopRequest() as stop:
        recorder = Recorder(directory, array.info, description | circumstances)
        engagement = Engagement(Pacer(array, recorder, ledger, stop, period_us, lead_us, console))
        began = False
        try:
            with _noting_failure(engagement):
                recorder.wait_until_ready()
                # A full collection over the libraries' objects would cost many ticks.
                set_aside()
                engagement.pacer.start()
                if console:
                    console.begin(engagement.pacer)
                stop.when_ignored, began = _break_out, True
                # Where this computer times the pulses, the thread that does so must come first.
                usual = array.info.virtual_time or array.info.capabilities.timing_us
                with nullcontext() if usual else going_first():
                    yield engagement
        finally:
            stop.when_ignored = None
            try:
                with _noting_failure(engagement):
                    engagement.pacer.finish()
            finally:
                gc.unfreeze()
                if engagement.on_stopped:
                    engagement.on_stopped()
                _close(recorder, engagement)
                if console:
                    console.end(engagement.stop_reason, engagement.stop_detail)
    if not began:
        raise Fault(engagement.stop_detail)
    # A signal that came while the record closed must still stop whatever was to follow.
    if stop.received and engagement.stop_reason == "completed":
        late = Stop.by(stop.received)
        engagement.stop_reason, engagement.stop_detail = late.reason, str(late)


@contextmanager
def _noting_failure(engagement: Engagement) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        expected = isinstance(error, Stop | Fault | OSError)
        if engagement.stop_reason == "completed":
            fallback = "fault" if expected else "error"
            engagement.stop_reason = error.reason if isinstance(error, Stop) else fallback
            engagement.stop_detail = str(error) if expected else repr(error)
        if not expected:
            raise


def _break_out(received: signal.Signals) -> None:
    raise Stop.by(received)


def _close(recorder: Recorder, engagement: Engagement) -> None:
    ending = {"stop_reason": engagement.stop_reason, "stop_detail": engagement.stop_detail}
    recorder.close(engagement.results | ending)
    engagement.stop_reason = recorder.manifest["stop_reason"]
    engagement.stop_detail = recorder.manifest["stop_detail"]
