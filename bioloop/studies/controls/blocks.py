"""Plays the arms in shuffled blocks through the one loop, and scores each from the record."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np

from bioloop.calibration.trials import Floats
from bioloop.games.game import Game
from bioloop.games.match import Match
from bioloop.loop.engagement import Engagement, engage
from bioloop.policy.config import PPOConfig
from bioloop.policy.features import window_ticks
from bioloop.record.session import Session
from bioloop.session.cultures import Dish
from bioloop.session.footing import Footing
from bioloop.session.request import Request
from bioloop.studies.controls.arms import INTACT, last_strength, schedule
from bioloop.studies.controls.players import Altered, Counts, DirectBinner, seated
from bioloop.studies.controls.probes import DirectSpikes
from bioloop.studies.controls.stored import Block

KIND = "controls"


class _Block(Match):
    """A new game, which will be cut short."""

    @property
    def score_so_far(self) -> float:
        return float(self.total_score + self._score)


def play_blocks(
    dish: Dish,
    request: Request,
    game: Game,
    footing: Footing,
    direct: DirectSpikes,
    design: tuple[Sequence[str], int, float],
    seed: int,
    directory: Path,
    progress: Callable[[float], None],
) -> Engagement:
    """`design` is the arms, the number of rounds, and the seconds in a block."""
    assert request.resumed
    plan, (arms, rounds, block_s) = footing.plan, design
    strength = last_strength(request.resumed)
    order = schedule(arms, rounds, np.random.default_rng([seed, 2]))
    block_ticks = max(1, int(block_s * 1e6 // plan.period_us))
    description = {
        "kind": KIND,
        "seed": seed,
        "settings": request.settings.model_dump(mode="json"),
        **asdict(plan),
        "limits": asdict(dish.array.limits),
    }
    timing = plan.period_us, plan.lead_us
    with closing(game.make_env(plan.period_us)) as env:
        seats = {arm: seated(arm, request, game, env, plan, seed, direct) for arm in arms}
        with engage(dish.array, dish.ledger, directory, description, *timing) as engagement:
            pacer = engagement.pacer
            binner = DirectBinner(direct, plan, pacer.window_us[0])

            def count_direct() -> Counts:
                assert pacer.reply
                start_us = pacer.time_us - pacer.period_us
                return binner.count(pacer.reply.spikes, start_us, pacer.time_us)

            loop = seats[INTACT].loop(pacer, footing.baseline, None, 0)
            if strength < loop.interventions.strength:
                loop.interventions.strength = strength
                pacer.note("strength", str(strength))
            for index, (number, arm, game_seed) in enumerate(order):
                loop.player = Altered(seats[arm].player, arm, count_direct)
                loop.match = match = _Block(env, game_seed)
                first_tick, played = pacer.tick, 0
                pacer.note("block_started", arm)
                while played < block_ticks:
                    played += not pacer.paused
                    done = (index + played / block_ticks) / len(order)
                    loop.tick(lambda _, done=done: progress(done))  # type: ignore[misc]
                facts = {"round": number, "arm": arm, "first_tick": first_tick}
                facts |= {"hits": match.tally["hit"], "misses": match.tally["miss"]}
                facts |= {"episodes": len(match.scores) + 1, "score": match.score_so_far}
                pacer.note("block_ended", json.dumps(facts))
    return engagement


def blocks_in(record: Session) -> list[Block]:
    """The finished ones, without any in which the array missed most of the ticks."""
    ticks, period_us = record.ticks, record.manifest["period_us"]
    statuses, rewards = ticks["status"].to_numpy(), ticks["reward"].to_numpy()
    kept, decoded = [], []
    for event in record.events_of("block_ended").to_pylist():
        facts = json.loads(event["detail"])
        span = np.arange(facts.pop("first_tick"), min(event["tick"], ticks.num_rows))
        span = span[statuses[span] != "paused"]
        if 2 * np.isin(statuses[span], ("ok", "feedback")).sum() > len(span):
            decoded.append(span[statuses[span] == "ok"])
            facts |= {"minutes": len(span) * period_us / 60e6, "reward": rewards[span].sum()}
            kept.append(facts | {"decoded": len(decoded[-1])})
    intact = [index for index, facts in enumerate(kept) if facts["arm"] == INTACT]
    if len(intact) > 1:
        spans = [decoded[index] for index in intact]
        for index, counts in zip(intact, _foretold(record, spans), strict=True):
            kept[index] |= dict(zip(("foretold", "guessed"), counts, strict=True))
    return [Block(**facts) for facts in kept]


def _foretold(record: Session, spans: Sequence[Counts]) -> list[tuple[int, int]]:
    """In each span, the actions told by the stimulus, and by always guessing the commonest.

    Both are fitted on the other spans alone.
    """
    manifest, actions = record.manifest, record.ticks["action"].to_numpy()
    ppo = PPOConfig(**manifest["settings"]["ppo"])
    # The decoder's window, its rounds, and a slot's delay all reach back past one tick.
    memory = window_ticks(ppo, manifest["period_us"]) * ppo.rounds
    memory += manifest["wiring"]["slot_us"] // manifest["period_us"]

    def stimuli(span: Counts) -> Floats:
        hz, ua = (
            np.array(record.ticks[name].take(span).to_pylist())
            for name in ("frequency_hz", "amplitude_ua")
        )
        now = np.hstack([hz, hz * ua])
        before = np.pad(now, ((memory + 1, 0), (0, 0))).cumsum(0)
        lately = (before[memory:-1] - before[: len(now)]) / memory
        return np.column_stack([now, lately, np.ones(len(span))])

    inputs = [stimuli(span) for span in spans]
    chosen = [np.eye(actions.max() + 1)[actions[span]] for span in spans]
    among, between = sum(x.T @ x for x in inputs), np.vstack(inputs).T @ np.vstack(chosen)
    totals, found = np.vstack(chosen).sum(0), []
    for x, y in zip(inputs, chosen, strict=True):
        weights = np.linalg.lstsq(among - x.T @ x, between - x.T @ y, rcond=1e-8)[0]
        told = ((x @ weights).argmax(1) == y.argmax(1)).sum()
        found.append((int(told), int(y[:, (totals - y.sum(0)).argmax()].sum())))
    return found
