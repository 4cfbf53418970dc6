"""One run of the controls on a session's dish: the probes, and then the blocks."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from bioloop.calibration import artifacts
from bioloop.errors import InputError
from bioloop.games.game import Game
from bioloop.record.dose import Dose
from bioloop.record.manifest import check_unused, new_directory, timestamp
from bioloop.record.session import Session
from bioloop.session.cultures import SIMULATED_CULTURE, Confirm, Dish, take_up
from bioloop.session.footing import Footing, find_footing
from bioloop.session.game_choice import checked_game
from bioloop.session.observer import Observer
from bioloop.session.own import NONE, OwnParts
from bioloop.session.request import Request
from bioloop.session.run import vet_weights
from bioloop.session.settings import SessionSettings
from bioloop.settings import parse
from bioloop.studies.controls import probes
from bioloop.studies.controls.arms import BLOCK_S, FEWEST_ROUNDS, MINUTES, arms_for, last_strength
from bioloop.studies.controls.change import since_before
from bioloop.studies.controls.stored import Run, load_runs, next_folder, run_folders, save_run
from bioloop.studies.methods import interference

BLOCK_RANGE_S = 2, 600
# Between the probes and the blocks, while a device's session clock runs on.
PAUSE_MINUTES = 1
# Such artifacts would pass for a relay's spikes, and a longer tail for a change in the culture.
_LEAKING = {
    "artifacts_leak": True,
    "no_change_because": "the probes' artifacts outlast the blanking",
    "caveats": ("Artifacts outlast the blanking, so the probes are left out. Calibrate again.",),
}


@dataclass(frozen=True)
class Options:
    """Those of `bioloop controls`."""

    minutes: float = MINUTES
    block_s: float = BLOCK_S
    arms: Sequence[str] | None = None
    array: str | None = None
    seed: int | None = None
    fast: bool = False
    yes: bool | Confirm = False
    observer: Observer = field(default_factory=Observer)
    own: OwnParts = NONE

    def design(self, session: Session) -> tuple[list[str], int, float]:
        """The arms, the number of rounds, and the seconds in a block."""
        arms, (shortest_s, longest_s) = arms_for(session, self.arms), BLOCK_RANGE_S
        if not shortest_s <= self.block_s <= longest_s:
            raise InputError(f"block_s is {self.block_s:g}; allowed: {shortest_s} to {longest_s}")
        if self.seed is not None and not 0 <= self.seed < 2**63:
            raise InputError(f"the seed is {self.seed}; allowed: a whole number from 0, below 2^63")
        if self.minutes and session.manifest["settings"]["pong"]["opponent"] == "person":
            raise InputError(
                f"{session.directory} was played against a person, who would not play every arm "
                "alike; allowed: minutes 0, for the probes alone"
            )
        round_minutes = len(arms) * self.block_s / 60
        fewest = FEWEST_ROUNDS * round_minutes
        most = session.manifest["limits"]["session_minutes"] - probes.MINUTES - PAUSE_MINUTES
        if self.minutes and not fewest - 1e-9 <= self.minutes <= most:
            raise InputError(
                f"minutes is {self.minutes:g}; allowed: 0 for the probes alone, or from "
                f"{fewest:.4g} ({FEWEST_ROUNDS} rounds of {len(arms)} arms) up to "
                f"{most * 10 // 1 / 10:g} (limits.session_minutes, less the probes)"
            )
        return arms, int(self.minutes / round_minutes + 1e-9), self.block_s


def run_controls(session: Session, options: Options) -> Run:
    """Bad input raises `InputError` before the first pulse. What an early stop leaves is kept."""
    arms, rounds, block_s = design = options.design(session)
    minutes = probes.MINUTES + len(arms) * rounds * block_s / 60
    request = _request(session, options, minutes)
    settings, observer = request.settings, options.observer
    earlier, folder = run_folders(session.directory), next_folder(session.directory)
    check_unused(folder)
    # A second run with the same seed must not meet the same games again.
    seed = secrets.randbelow(2**32) if options.seed is None else options.seed + len(earlier)
    game = checked_game(request)
    opening: dict[str, Any] = {"options": settings.driver, "limits": settings.limits}
    with take_up(
        settings.array, settings.culture, fast=options.fast, yes=options.yes, **opening
    ) as dish:
        kept = [
            path for path in (session.directory, *earlier) if (path / SIMULATED_CULTURE).exists()
        ]
        if dish.in_process and not dish.profile and not kept:
            raise InputError(f"{session.directory} did not keep its simulated dish as it left it")
        footing = find_footing(dish, request, seed, observer)
        if rounds:
            vet_weights(request, game, footing)
        if not dish.profile and len(kept) > 1:
            dish.restore(kept[-1])
            used_s = 60 * sum(run.minutes for run in load_runs(session.directory))
            now_s = dish.ledger.now_s()
            dish.ledger.write(Dose(str(folder.parent), now_s - used_s, now_s, settled=True))
        with dish.in_virtual_time():
            dish.allow(minutes)
        observer.notice(
            f"{minutes:.1f} minutes on the culture: probes"
            + f", then {rounds} rounds of {len(arms)} arms in {block_s:g} s blocks" * bool(rounds)
            + "."
        )
        if (strength := last_strength(session)) < 1:
            observer.notice(
                f"The session ended with its pulses lowered to {strength:.0%}, and the blocks keep "
                "to that. The probes, like a drift check, are given at full strength."
            )
        run = _measure(dish, request, game, footing, design, seed, folder, observer)
        save_run(run, folder)
        # After a full disk, the results matter more than these.
        with suppress(*(() if run.stop_reason == "completed" else (OSError,))):
            dish.save_to(folder)
            if dish.profile:
                text = f"{run.stop_reason}: controls for {session.directory.absolute().name}"
                dish.profile.add_controls(folder, run.minutes, text)
    return run


def _request(session: Session, options: Options, minutes: float) -> Request:
    """The session's own settings, frozen and without feedback.

    Feedback would punish the arms that miss more, and could train the culture under test.
    The drift check gives way to the probes, since it would refuse a culture that has changed.
    """
    if session.stop_reason == "unfinished" and not session.manifest["culture"]:
        raise InputError(f"{session.directory} is still running, or was killed")
    stored = session.manifest["settings"]
    if options.array and not stored["culture"]:
        raise InputError(f"{session.directory} has no culture id, so it can use no other array")
    changes: dict[str, Any] = {"minutes": minutes, "frozen": True, "drift_check": False}
    changes |= {
        "start_from": None,
        "feedback": {"enabled": False},
        "array": options.array or stored["array"],
    }
    settings = parse(SessionSettings, stored | changes)
    own = replace(options.own, feedback=None)
    own.check(settings)
    return Request(session.manifest["preset"], settings, frozenset(), session, own=own)


def _measure(
    dish: Dish,
    request: Request,
    game: Game,
    footing: Footing,
    design: tuple[list[str], int, float],
    seed: int,
    folder: Path,
    observer: Observer,
) -> Run:
    assert request.resumed
    wiring, found = footing.plan.wiring, dict[str, Any](started=timestamp(), seed=seed)
    directory = new_directory(probes.KIND, folder / "probes")
    ended = [probes.probe(dish, footing, directory, seed, partial(observer.preparing, "Probing"))]
    records = [Session(directory)]
    if ended[0].stop_reason == "completed":
        trials, volleys = (probes.trials_in(records[0], stage) for stage in probes.STAGES)
        assert trials and volleys
        if artifacts.tail_us(trials, dish.array.info.geometry, in_play=True) > wiring.blank_us:
            found |= _LEAKING
        else:
            found |= since_before(request.resumed, records[0], dish.profile)
            found["volleys"] = probes.measure_volleys(volleys, wiring)
        if design[1]:
            # Only now torch, which the probes alone do without.
            from bioloop.studies.controls import blocks

            directory = new_directory(blocks.KIND, folder / "blocks")
            direct = probes.DirectSpikes.of(trials, wiring)
            progress = partial(observer.preparing, "Playing control blocks")
            setting = dish, request, game, footing, direct, design, seed, directory, progress
            ended.append(blocks.play_blocks(*setting))
            records.append(Session(directory))
            if ended[1].stop_reason != "record_failed":
                found["blocks"] = blocks.blocks_in(records[1])
    if changed := sorted({kind for record in records for kind in interference(record)}):
        during = f"The operator changed the {' and '.join(changed)} during the controls."
        found["caveats"] = (*found.get("caveats", ()), during)
    return Run(
        **found,
        stop_reason=ended[-1].stop_reason,
        stop_detail=ended[-1].stop_detail,
        minutes=sum(each.pacer.tick * each.pacer.period_us for each in ended) / 60e6,
    )
