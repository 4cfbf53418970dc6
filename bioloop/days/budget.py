"""Whether the steps that are left fit the culture's limits."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from bioloop.days.plan import Step, naming
from bioloop.device.ledger import SESSION_GAP_US
from bioloop.errors import InputError
from bioloop.record.dose import DAY_S, Dose, DoseLedger
from bioloop.rig.limits import Limits

# The earliest start is looked for in steps of this.
_SEARCH_S = 300
_ROUNDING = 1e-6
_SESSION_GAP_MINUTES = SESSION_GAP_US / 60e6


@dataclass(frozen=True)
class Cost:
    """The most that what is left of one step can take."""

    step: Step
    text: str
    limits: Limits
    culture_minutes: float = 0
    charge_nc: float = 0
    """On any one electrode."""
    rest_minutes: float = 0
    computing_minutes: float = 0
    """A guess, so no limit may count on it passing."""

    @property
    def minutes(self) -> float:
        return self.culture_minutes + self.rest_minutes + self.computing_minutes


def require_short_sessions(costs: Sequence[Cost], behind_agent: bool) -> None:
    """A device agent takes steps for one session unless a long rest parts them."""
    joined: list[Cost] = []
    gap_minutes, enough = 0.0, _SESSION_GAP_MINUTES
    for cost in costs:
        if not cost.culture_minutes:
            gap_minutes += cost.rest_minutes
            joined += [cost] if joined else []
            continue
        joined = [*joined, cost] if behind_agent and gap_minutes <= enough else [cost]
        gap_minutes = 0
        minutes = sum(each.minutes for each in joined) if behind_agent else cost.culture_minutes
        for key, amount, unit in (
            ("session_minutes", minutes, "minutes"),
            ("dose_per_session_nc", sum(each.charge_nc for each in joined), "nC on an electrode"),
        ):
            if amount > (limit := getattr(cost.limits, key)) + _ROUNDING:
                beyond = f"up to {amount:,.1f} {unit}; allowed: {limit:,g} (limits.{key})"
                if len(joined) == 1:
                    raise InputError(f"{cost.step} takes {beyond}")
                raise InputError(
                    f"steps {joined[0].step.number} to {cost.step.number} are one session to the "
                    f"device, of {beyond}. Shorten them, or part them with a rest of over "
                    f"{enough:g} minutes"
                )


def require_room_at_start(costs: Sequence[Cost], ledger: DoseLedger) -> None:
    """The steps before the first long rest join a session that the device still has open."""
    gap_minutes = minutes = charge_nc = 0.0
    for cost in costs:
        gap_minutes = 0 if cost.culture_minutes else gap_minutes + cost.rest_minutes
        if gap_minutes > _SESSION_GAP_MINUTES:
            return
        minutes, charge_nc = minutes + cost.minutes, charge_nc + cost.charge_nc
        if cost.culture_minutes:
            with naming(f"up to {cost.step}"):
                ledger.require_room(minutes, charge_nc, cost.limits)


def wait_s(costs: Sequence[Cost], ledger: DoseLedger) -> float:
    """How long until the steps fit the daily limit. Raises `InputError` if they never will."""
    if never := _first_excess(costs, [], 0, ledger.margin_s):
        raise InputError(f"the plan cannot fit in a day: {never}. Shorten it")
    now_s = ledger.now_s()
    recent = [
        (start_s - now_s, end_s - now_s)
        for start_s, end_s in ledger.spans_s()
        if end_s > now_s - DAY_S
    ]
    delay_s = 0
    while _first_excess(costs, recent, delay_s, ledger.margin_s):
        delay_s += _SEARCH_S
    return delay_s


def why_not_now(costs: Sequence[Cost], ledger: DoseLedger, delay_s: float) -> str:
    limit = min(cost.limits.daily_minutes for cost in costs)
    return (
        f"the plan needs up to {sum(cost.culture_minutes for cost in costs):.1f} minutes, and "
        f"culture {ledger.culture_id!r} has had {ledger.minutes_used():.1f} of its {limit:g} in "
        f"the last 24 hours{ledger.used_elsewhere()}. Shorten the plan, or start it from "
        + time.strftime("%a %H:%M", time.localtime(time.time() + delay_s + 60))
    )


def _first_excess(
    costs: Sequence[Cost], earlier_s: list[tuple[float, float]], delay_s: float, margin_s: float
) -> str | None:
    """The ledger is asked as each step will ask it: by then, older doses have left its 24 hours."""
    ledger = DoseLedger(None)
    now_s = ledger.now_s()
    for start_s, end_s in earlier_s:
        ledger.write(Dose("", now_s + start_s, now_s + end_s, settled=True))
    ledger.skip(delay_s)
    for cost in costs:
        if cost.culture_minutes:
            minutes = cost.culture_minutes + margin_s / 60
            total, limit = ledger.minutes_used() + minutes, cost.limits.daily_minutes
            if total > limit + _ROUNDING:
                return (
                    f"{cost.step} would bring the culture to {total:.1f} minutes in 24 hours; "
                    f"allowed: {limit:g} (limits.daily_minutes)"
                )
            now_s = ledger.now_s()
            ledger.write(Dose("", now_s, now_s + 60 * minutes, settled=True))
        ledger.skip(60 * (cost.culture_minutes + cost.rest_minutes))
    return None
