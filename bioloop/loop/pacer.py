"""Ticks on the array's clock: one command out and one reply back, both recorded."""

from collections import Counter, deque
from collections.abc import Callable, Sequence

from bioloop.loop.allowance import Allowance
from bioloop.loop.console import Console
from bioloop.record.dose import DoseLedger
from bioloop.record.recorder import Recorder
from bioloop.rig.array import DAY_US, Array
from bioloop.rig.signals import Command, Pulse, Reply, Status
from bioloop.rig.stop import Stop
from bioloop.running import StopRequest

# The host's share of the lead, beyond the notice that the device needs.
WORK_US = 1_000
# This many refusals within a minute mean that the settings and the limits disagree.
MAX_REFUSALS, REFUSAL_WINDOW_US = 5, 60_000_000
# A session stops after this long without one usable tick.
MAX_OUTAGE_US = 10_000_000


def shortest_lead_us(array: Array, period_us: int, pulses_per_s: float) -> int:
    delay_us = array.driver.link_delay_us(period_us, pulses_per_s)
    return array.info.capabilities.min_lead_us + delay_us + WORK_US


def default_lead_us(array: Array, period_us: int, pulses_per_s: float) -> int:
    needed_us = shortest_lead_us(array, period_us, pulses_per_s) + WORK_US
    return max(array.driver.usual_lead_us(), needed_us)


class Pacer:
    """Tick n counts spikes in [time_us, time_us + period_us), and pulses `lead_us` later.

    Call `send`, then `receive`. Either raises `Stop` when stimulation must end.
    """

    def __init__(
        self,
        array: Array,
        recorder: Recorder,
        ledger: DoseLedger,
        stop: StopRequest,
        period_us: int,
        lead_us: int,
        console: Console | None = None,
    ) -> None:
        self.array, self.recorder, self.console = array, recorder, console
        self.period_us, self.lead_us = period_us, lead_us
        self.tick = 0
        self.time_us = 0
        """The start of the current tick."""
        self.statuses: Counter[Status] = Counter()
        self.pulse_count = self.spike_count = 0
        self.reply: Reply | None = None
        """The latest."""
        self.paused = False
        """While paused, ticks and recording go on, and no pulse is sent."""
        self.powers: dict[str, Callable[[str], bool]] = {
            "note": lambda _: True,
            "pause": lambda _: self._pause(True),
            "resume": lambda _: self._pause(False),
        }
        """What carries out each kind of order, given its detail. False if nothing came of it."""
        self._ledger, self._stop = ledger, stop
        self._interrupted = self._stop_wanted if console else stop.requested
        self._allowance: Allowance | None = None
        notice_us = array.info.capabilities.min_lead_us
        on_wire_us = array.driver.link_delay_us(period_us, 0)
        self._patience_us = min(period_us + on_wire_us, lead_us - notice_us)
        self._refusals_us: deque[int] = deque(maxlen=MAX_REFUSALS)
        self._outage_us = 0
        self._skipped = False

    @property
    def window_us(self) -> tuple[int, int]:
        """The start and end of the span that this tick's pulses must lie in."""
        start_us = self.time_us + self.lead_us
        return start_us, start_us + self.period_us

    @property
    def allowed_us(self) -> float:
        """How long stimulation may go on before the session's or the day's limit."""
        limits, first_us = self.array.limits, self.array.gate.first_pulse_us
        so_far_us = 0 if first_us is None else self.window_us[0] - first_us
        # Whole seconds, so that the ledger's wall-clock arithmetic cannot move a day's last tick.
        today_s = int(60 * self._ledger.minutes_left(limits) + 1e-4)
        return max(0, min(60e6 * limits.session_minutes - so_far_us, 1e6 * today_s))

    def start(self) -> None:
        """Start the ticks. The first window begins on one of the device's time steps."""
        self._allowance = Allowance(self.array, self._ledger, str(self.recorder.directory))
        self.array.stop()
        now_us = self.array.now_us()
        self.time_us = now_us + -(now_us + self.lead_us) % self.array.info.capabilities.time_step_us
        if not self.tick:
            self.recorder.origin_us = self.time_us
        self.note("recording_started")

    def overdue(self) -> bool:
        """Whether this tick is already beyond use. If so it must go out with no pulses."""
        self._skipped = self.array.now_us() - self.time_us > self._patience_us
        return self._skipped

    def send(self, pulses: Sequence[Pulse] = ()) -> None:
        self._stop_if_asked()
        assert self._allowance, "start() comes first"
        if self.paused:
            pulses = ()
        self._allowance.cover(self.time_us, pulses)
        start_us, end_us = self.window_us
        self.array.send(Command(self.tick, start_us, end_us, end_us - self.lead_us, pulses))

    def receive(self) -> Reply:
        """Wait for the tick to end, and move on to the next."""
        while (reply := self.array.receive(self._interrupted)) is None:
            self._stop_if_asked()
        usable = reply.status is Status.OK and (self.paused or not self._skipped)
        if (self.paused or self._skipped) and reply.status is Status.OK:
            reply = reply._replace(status=Status.PAUSED if self.paused else Status.SKIPPED)
        elif self._skipped:
            self.note("overdue")  # The status does not show that nothing was sent.
        self._skipped, self.reply = False, reply
        self._record(reply)
        self.statuses[reply.status] += 1
        if usable:
            self._outage_us = 0
            if reply.reason:
                self.note("array_notice", reply.reason)
        elif reply.status is Status.REFUSED:
            self.note("refused", reply.reason)
            self._refusals_us.append(self.time_us)
        else:
            self._outage_us += self.period_us
            if reply.status is Status.LOST:
                self.note("lost", reply.reason)
        self.tick += 1
        self.time_us += self.period_us
        if self.console:
            self.obey()
        return reply

    def obey(self, only: str | None = None) -> None:
        """Carry out the console's orders, and record each that took effect."""
        for kind, detail in self.console.orders(self.tick) if self.console else ():
            if only in (None, kind) and kind in self.powers and self.powers[kind](detail):
                self.note(kind, detail)

    def check(self, reply: Reply) -> None:
        """Call once a tick's own results are recorded: stops on repeated refusals or an outage."""
        if reply.status is Status.OK:
            return
        refusals = self._refusals_us
        if len(refusals) == MAX_REFUSALS and refusals[-1] - refusals[0] < REFUSAL_WINDOW_US:
            raise Stop(
                "refused", f"the safety gate refused {MAX_REFUSALS} commands: {reply.reason}"
            )
        if self._outage_us > MAX_OUTAGE_US:
            reason = "link_lost" if reply.status is Status.LOST else "too_slow"
            cause = reply.reason or "the host cannot keep up with the tick rate"
            raise Stop(reason, f"no usable tick for {MAX_OUTAGE_US / 1e6:g} s: {cause}")

    def exchange(
        self, pulses: Sequence[Pulse] = (), meanwhile: Callable[[], None] | None = None
    ) -> Reply:
        """One whole tick. `meanwhile` runs between command and reply, where there is time."""
        if not self.tick:
            self.obey()
        self.send(() if self.overdue() else pulses)
        self.recorder.flush_if_due()
        if meanwhile:
            meanwhile()
        reply = self.receive()
        self.check(reply)
        return reply

    def note(self, kind: str, detail: str = "") -> None:
        self.recorder.add_event(self.time_us, self.tick, kind, detail)

    def rest_for_a_day(self, slot_us: int) -> None:
        """In virtual time only. Whole slots pass, so that ticks and slots stay in step."""
        self.finish()
        self._ledger.skip(DAY_US / 1e6)
        self.array.rest(DAY_US + -DAY_US % slot_us)
        self.start()

    def finish(self) -> None:
        """Stop stimulation, then account for it."""
        allowance, self._allowance = self._allowance, None
        if allowance:
            try:
                tail = self.array.stop()
                self._record(tail)
                self.obey(only="note")
                end_us = max(self.time_us, tail.end_us)
                self.recorder.add_event(end_us, self.tick, "recording_ended")
            finally:
                allowance.settle()

    def _stop_if_asked(self) -> None:
        if self._stop.received:
            raise Stop.by(self._stop.received)
        if self.console and self.console.stop_wanted():
            self.note("stop")
            raise Stop.by_operator()

    def _stop_wanted(self) -> bool:
        return self._stop.requested() or bool(self.console and self.console.stop_wanted())

    def _pause(self, paused: bool) -> bool:
        changed, self.paused = paused != self.paused, paused
        return changed

    def _record(self, reply: Reply) -> None:
        self.recorder.add_reply(reply)
        self.pulse_count += len(reply.pulses)
        self.spike_count += len(reply.spikes.times_us)
