"""What random actions score in a session's game. It is played out in a process of its own."""

import time
from contextlib import closing, suppress
from typing import Any

import numpy as np

from bioloop.errors import Fault, InputError
from bioloop.worker import Channel, ChannelClosed, Worker, give_way

ENOUGH_BALLS, ENOUGH_EPISODES, LONGEST_CPU_S = 2000, 40, 5


class Chance:
    """The server's end. It asks again when the physics have changed, and never waits."""

    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._asked: object = None
        self._busy = False
        self._found: dict[str, float | None] = {}

    def of(self, manifest: dict[str, Any], physics: dict[str, float]) -> dict[str, float | None]:
        """The share of `balls` hit and the mean of `episodes`. Empty until they are known."""
        settings = manifest["settings"]
        if settings["game"] == "own":
            return {}
        job = [settings | {"pong": settings["pong"] | physics}, manifest["period_us"]]
        self._worker = self._worker or Worker("bioloop.dashboard.chance")
        with suppress(ChannelClosed):
            self._worker.push()
            if self._busy and (answer := self._worker.take()) is not None:
                self._found, self._busy = answer, False
            if job != self._asked and not self._busy:
                self._asked, self._busy, self._found = job, True, {}
                self._worker.post(job)
        return self._found if job == self._asked else {}

    def close(self) -> None:
        if self._worker:
            self._worker.end()


def played_at_random(settings: dict[str, Any], period_us: int) -> dict[str, float | None]:
    # The server imports this module too, and has no use for the games.
    from bioloop.games.match import Match, hit_rate
    from bioloop.session.game_choice import make_game
    from bioloop.session.own import NONE
    from bioloop.session.settings import SessionSettings
    from bioloop.settings import parse

    game, random = make_game(parse(SessionSettings, settings), NONE), np.random.default_rng(0)
    with closing(game.make_env(period_us)) as env:
        match, until_s = Match(env, seed=0), time.process_time() + LONGEST_CPU_S
        while time.process_time() < until_s:
            for action in random.integers(game.actions, size=200).tolist():
                match.step(action)
            balls = match.tally["hit"] + match.tally["miss"]
            if balls >= ENOUGH_BALLS or (not balls and len(match.scores) >= ENOUGH_EPISODES):
                break
    mean_score = match.total_score / len(match.scores) if match.scores else None
    return {"balls": hit_rate(match.tally["hit"], match.tally["miss"]), "episodes": mean_score}


def main() -> None:
    give_way(wholly=True)
    channel = Channel.to_parent()
    with suppress(ChannelClosed):
        while True:
            job, found = channel.take(None), {}
            # A replayed session's game may no longer be on this machine.
            with suppress(InputError, Fault):
                found = played_at_random(*job)
            channel.post(found, wait=True)


if __name__ == "__main__":
    main()
