"""Which dish a plan runs on, in which folder, and whether it goes on with an earlier day."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from bioloop.days.plan import DayPlan, Rest
from bioloop.days.progress import PROGRESS, Progress, latest_day
from bioloop.days.sitting import Sitting
from bioloop.errors import InputError
from bioloop.record.manifest import check_unused
from bioloop.session.request import driver_of
from bioloop.storage import home, using_home

STAND_IN = "rehearsal"
# After this long, the same command starts another day.
SAME_DAY_S = 12 * 3600


def is_simulator(spec: str) -> bool:
    return driver_of(spec) == "sim"


def rehearses(plan: DayPlan, array: str | None) -> bool:
    """Whether the simulator takes another array's place, or there is no culture to keep."""
    replaced = array is not None and array.strip().lower() != plan.array.lower()
    return is_simulator(array or plan.array) and (replaced or plan.culture is None)


def sitting_for(
    plan: DayPlan, array: str | None, fast: bool, out: Path | None, new: bool
) -> Sitting:
    """Nothing is written yet."""
    rehearsal, array = rehearses(plan, array), array or plan.array
    culture = STAND_IN if rehearsal else plan.culture
    if culture is None:
        raise InputError(
            f'{plan.path}: array {array} needs a line culture = "ID" above the steps, since the '
            "daily limit is kept by culture"
        )
    fresh = Progress(plan=str(plan.path.absolute()), culture=culture, virtual_time=fast)
    out = out and out.expanduser().resolve()
    if out and (out / PROGRESS).exists():
        if new:
            raise InputError(f"{out} already holds a day; with --new, name a new folder")
        directory: Path | None = out
    else:
        directory = None if rehearsal or new else _earlier_day(plan, fresh, out)
    if directory:
        progress = Progress.load(directory)
        _require_same_day(plan, progress, fresh, directory)
    else:
        directory, progress = out or _dated_folder(plan, rehearsal), fresh
        check_unused(directory)
    driver = plan.driver if driver_of(array) == driver_of(plan.array) else {}
    return Sitting(plan, array, driver, culture, fast, directory, progress)


@contextmanager
def apart(directory: Path) -> Iterator[Path]:
    """A rehearsal has its own BIOLOOP_HOME, so no culture's ledger or profile is within reach.

    Yields the usual one.
    """
    usual = home()
    with using_home(directory / "home"):
        yield usual


def share_teachers(usual_home: Path) -> None:
    """A teacher depends on the game alone, and one trained in rehearsal saves time at the rig."""
    for folder in (usual_home / "teachers", home()):
        folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (home() / "teachers").symlink_to(usual_home / "teachers")


def _earlier_day(plan: DayPlan, fresh: Progress, out: Path | None) -> Path | None:
    """The culture's latest, if starting another could repeat its doses by mistake."""
    if (directory := latest_day(fresh.culture)) is None:
        return None
    earlier = Progress.load(directory)
    if time.time() - earlier.updated_s > SAME_DAY_S + _open_rest_s(plan, earlier):
        return None
    if earlier.stop_reason == "completed":
        another_plan = earlier.plan != fresh.plan and earlier.first_difference(plan)
        return None if out or fresh.virtual_time or another_plan else directory
    if not any((directory / name).exists() for step in earlier.steps for name in step.records):
        return None
    if out:
        raise InputError(
            f"culture {fresh.culture!r} has an unfinished day in {directory}; leave out --out to "
            "go on with it, or add --new to start from the first step"
        )
    return directory


def _open_rest_s(plan: DayPlan, earlier: Progress) -> float:
    """A rest saves no progress as it goes, and may last for longer than a day is remembered."""
    last = plan.steps[len(earlier.steps) - 1 : len(earlier.steps)]
    actions = [step.action for step in last if not earlier.outcome_of(step)]
    return sum(60 * action.minutes for action in actions if isinstance(action, Rest))


def _require_same_day(plan: DayPlan, earlier: Progress, fresh: Progress, directory: Path) -> None:
    if earlier.stop_reason == "runaway":
        raise InputError(
            f"the day in {directory} was stopped for runaway firing, so the culture should rest "
            "until tomorrow"
        )
    clocks = {True: "virtual", False: "real"}
    if earlier.culture.strip().casefold() != fresh.culture.strip().casefold():
        problem = f"is of culture {earlier.culture!r}, and this one of {fresh.culture!r}"
    elif earlier.virtual_time != fresh.virtual_time:
        problem = f"ran in {clocks[earlier.virtual_time]} time"
    elif number := earlier.first_difference(plan):
        problem = f"has already had step {number}, which {plan.path} now has differently"
    else:
        return
    raise InputError(
        f"the day in {directory} {problem}. To start another from the first step, use --new"
    )


def _dated_folder(plan: DayPlan, rehearsal: bool) -> Path:
    words = [f"{datetime.now():%Y%m%d-%H%M%S}", plan.path.stem, *[STAND_IN] * rehearsal]
    names = ("-".join([*words, *[str(number)] * (number > 1)]) for number in count(1))
    days = (home() / "days").resolve()
    return next(days / name for name in names if not (days / name).exists())
