"""`bioloop agent train`: a run with limits, checkpoints and progress."""

import math
import os
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any

from bioloop.agent import checkpoint
from bioloop.agent.recipe import make_recipe
from bioloop.agent.trainer import Trainer
from bioloop.errors import InputError
from bioloop.record.manifest import check_unused
from bioloop.rig.stop import SIGNAL_REASONS
from bioloop.running import StopRequest
from bioloop.storage import Claim, home

USUAL_MINUTES = 3
CHECKPOINT_S, PROGRESS_S = 30, 5
Progress = Callable[[dict[str, Any]], None]


def train(
    out: str | os.PathLike[str] | None = None,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: str | os.PathLike[str] | None = None,
    progress: Progress = lambda _: None,
) -> dict[str, Any]:
    """Until this call has used `minutes` or `steps`, or a signal comes; see `stop_reason`.

    `resume` goes on exactly as an unbroken run would: in its own folder, or else in `out`.
    """
    for name, limit in (("minutes", minutes), ("steps", steps)):
        if limit is not None and not 0 < limit < math.inf:
            raise InputError(f"{name} is {limit}; allowed: a number above 0")
    if seed is not None and not 0 <= seed <= 2**53:
        raise InputError(f"seed is {seed}; allowed: 0 to 2^53")
    began_s, began_cpu_s = time.monotonic(), time.process_time()
    limit_s = 60 * (minutes or (math.inf if steps else USUAL_MINUTES))
    dated = home() / "agents" / f"{datetime.now():%Y%m%d-%H%M%S}"
    folder = Path(out or resume or dated).absolute()
    in_place = resume and folder.resolve() == Path(resume).resolve()
    if not in_place:
        if (folder / checkpoint.CHECKPOINT).exists():
            raise InputError(f"{folder} holds an agent; name a new folder, or go on with --resume")
        check_unused(folder)
    with ExitStack() as undo:
        if resume:
            trainer = _resumed(Path(resume), seed, settings or {})
        else:
            seed = secrets.randbelow(2**32) if seed is None else seed
            trainer = Trainer(make_recipe(settings or {}), seed)
        undo.callback(Claim(folder / ".lock", str(folder)).release)
        stop, first_step = undo.enter_context(StopRequest()), trainer.steps

        def status() -> dict[str, Any]:
            wall_s, played = time.monotonic() - began_s, trainer.steps - first_step
            return {
                "directory": str(folder),
                "seed": trainer.seed,
                "steps": trainer.steps,
                "updates": trainer.updates,
                "done": min(1.0, max(wall_s / limit_s, played / (steps or math.inf))),
                "wall_s": wall_s,
                "cpu_s": time.process_time() - began_cpu_s,
                "steps_per_s": played / wall_s,
                "lately": trainer.curve.lately(),
            }

        checkpoint.save(trainer, folder)
        saved_s = shown_s = time.monotonic()
        while not stop.requested():
            trainer.learn()
            now_s = time.monotonic()
            if now_s - began_s >= limit_s or trainer.steps - first_step >= (steps or math.inf):
                break
            if now_s - saved_s >= CHECKPOINT_S:
                checkpoint.save(trainer, folder)
                saved_s = time.monotonic()
            if now_s - shown_s >= PROGRESS_S or trainer.updates == 1:
                progress(status())
                shown_s = now_s
        checkpoint.save(trainer, folder)
    reason = SIGNAL_REASONS[stop.received] if stop.received else "completed"
    return status() | {"stop_reason": reason, "recipe": trainer.recipe.model_dump()}


def _resumed(folder: Path, seed: int | None, settings: Mapping[str, Any]) -> Trainer:
    trainer = checkpoint.load(folder)
    if seed not in (None, trainer.seed):
        raise InputError(f"seed is {seed}, and {folder} was begun with {trainer.seed}")
    if settings and make_recipe(settings) != trainer.recipe:
        raise InputError(f"{folder} was begun with other settings; leave out --set and --recipe")
    return trainer
