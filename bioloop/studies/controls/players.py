"""A session's frozen software, once for each arm, with that arm's alteration."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bioloop.games.game import Env, Game
from bioloop.learning.checkpoint import Checkpoint, load_weights, version_path
from bioloop.policy.player import Player, Stimulus
from bioloop.record.session import Session
from bioloop.rig.signals import Spikes
from bioloop.rig.slots import Binner
from bioloop.session.parts import Parts, Seeds
from bioloop.session.plan import Plan
from bioloop.session.request import Request
from bioloop.studies.controls.probes import PEAK_BIN_US, DirectSpikes
from bioloop.studies.methods import trained_networks

Counts = NDArray[np.int64]


def seated(
    arm: str, request: Request, game: Game, env: Env, plan: Plan, seed: int, direct: DirectSpikes
) -> Parts:
    """Each arm has a player of its own, so that no running mean passes from one to the next."""
    session, settings = request.resumed, request.settings
    assert session
    if arm in ("zero", "random", "shuffled"):
        ablated = settings.ppo.model_copy(update={"decoder_ablation_mode": arm})
        settings = settings.model_copy(update={"ppo": ablated})
    seeds = Seeds(**session.manifest["seeds"])._replace(policy=seed)
    parts = Parts(settings, request.own, replace(game, make_env=lambda _: env), plan, seeds)
    mean_counts = _load_weights(arm, session, parts)
    # A running mean starts where this arm's input will hold it.
    shares = {"direct": direct.shares} | dict.fromkeys(("late", "withheld"), 1 - direct.shares)
    if mean_counts is not None:
        mean_counts = (shares.get(arm, 1) * np.array(mean_counts)).tolist()
    parts.take_seats(None if arm in ("zero", "random") else mean_counts, session.geometry)
    return parts


def _load_weights(arm: str, session: Session, parts: Parts) -> list[float] | None:
    networks = parts.networks
    blank = {
        name: weight.clone()
        for name, weight in networks.state_dict().items()
        for part in trained_networks(session)
        if arm in ("untrained", f"untrained_{part}") and name.startswith(f"{part}.")
    }
    checkpoint = Checkpoint.load(session.directory, networks)
    networks.load_state_dict(blank, strict=False)
    if arm == "first_weights":
        first = version_path(session.directory, session.manifest["first_weights_version"])
        load_weights(first, networks.acting_weights())
    return checkpoint.mean_counts


class Altered(Player):
    """Withholds another player's pulses, or gives it only some of the spikes."""

    def __init__(self, player: Player, arm: str, count_direct: Callable[[], Counts]) -> None:
        self._inner, self._arm, self._count_direct = player, arm, count_direct

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def encode(self, observation: NDArray[np.float32]) -> Stimulus:
        stimulus = self._inner.encode(observation)
        return self.silence if self._arm == "withheld" else stimulus

    def decode(self, counts: Counts) -> int | None:
        if self._arm == "direct":
            counts = self._count_direct()
        elif self._arm == "late":
            counts = counts - self._count_direct()
        return self._inner.decode(counts)


class DirectBinner:
    """Counts as the loop does, but only at the times of direct spikes."""

    def __init__(self, direct: DirectSpikes, plan: Plan, origin_us: int) -> None:
        self._times, self._grid = direct.times, plan.wiring.grid(origin_us)
        self._binner = Binner(self._grid, plan.wiring.readout, len(direct.times))

    def count(self, spikes: Spikes, start_us: int, end_us: int) -> Counts:
        times_us, electrodes = spikes
        latencies_us = (times_us - self._grid.origin_us) % self._grid.slot_us
        kept = self._times[electrodes, latencies_us // PEAK_BIN_US]
        return self._binner.count(Spikes(times_us[kept], electrodes[kept]), start_us, end_us)
