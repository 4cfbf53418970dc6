"""The conditions that a session's software is played under, and the order in which they come."""

from collections.abc import Sequence

import numpy as np

from bioloop.errors import InputError
from bioloop.record.session import Session
from bioloop.studies.methods import trained_networks

INTACT = "intact"
ARMS = {
    INTACT: "nothing changed",
    "zero": "spikes zeroed",
    "random": "random numbers for spikes",
    "shuffled": "spikes shuffled in time",
    "withheld": "stimulation withheld",
    "direct": "direct spikes alone",
    "late": "direct spikes removed",
    "untrained": "untrained software",
    "untrained_encoder": "an untrained encoder",
    "untrained_decoder": "an untrained decoder",
    "first_weights": "the weights that the session began with",
}
CUT = ("zero", "random", "shuffled", "withheld")
"""Each of these breaks the path through the culture."""
BY_LATENCY = ("direct", "late")
MINUTES, BLOCK_S, FEWEST_ROUNDS = 12.0, 12.0, 3


def arms_for(session: Session, wanted: Sequence[str] | None = None) -> list[str]:
    """All that mean something for this session's software, or the wanted ones and `intact`."""
    trained, possible = trained_networks(session), [INTACT, *CUT, *BY_LATENCY]
    if trained:
        possible.append("untrained")
    if len(trained) > 1:
        possible += [f"untrained_{part}" for part in trained]
    if session.events_of("update").num_rows:
        possible.append("first_weights")
    if wanted is None:
        return possible
    names = {name.strip().lower().replace("-", "_") for name in wanted} - {INTACT, ""}
    if not names or names - set(possible):
        raise InputError(
            f"arms is {', '.join(wanted)!r}; allowed for this session: some of "
            + ", ".join(possible[1:])
        )
    return [arm for arm in possible if arm == INTACT or arm in names]


def last_strength(session: Session) -> float:
    """The share of the planned stimulation that the operator left it at."""
    return float([1, *session.events_of("strength")["detail"].to_pylist()][-1])


def schedule(
    arms: Sequence[str], rounds: int, random: np.random.Generator
) -> list[tuple[int, str, int]]:
    """Each block's round, arm and game seed. A round's arms meet the same game, in a new order."""
    return [
        (number, arms[index], game_seed)
        for number, game_seed in enumerate(random.integers(2**32, size=rounds).tolist())
        for index in random.permutation(len(arms))
    ]
