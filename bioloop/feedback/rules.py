"""Which bursts answer a step: by reward, event and episode, scaled by surprise."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bioloop.errors import Fault
from bioloop.feedback.settings import Burst, FeedbackSettings, Signal
from bioloop.games.match import Outcome
from bioloop.overrides import normal_key

DEFAULT_STRENGTH = 0.8
MAX_OWN_BURSTS = 8
_TINY = 1e-3
_VALUE_RATE = 0.05


class Moment(NamedTuple):
    """What a feedback rule is told after each step of the game."""

    reward: float
    events: Sequence[str]
    episode_ended: bool
    episode_reward: float
    """So far, this step's included."""
    surprise: float
    """The temporal-difference error: above 0 when the step went better than expected."""


Rule = Callable[[Moment], Burst | Iterable[Burst] | None]


class Expectation:
    """A linear value function, learned as play goes.

    Not PPO's critic: this one runs in frozen sessions too, and a replay can repeat it exactly.
    """

    def __init__(self, scalars: int, gamma: float) -> None:
        self._gamma = gamma
        self._weights = np.zeros(scalars + 1)
        self._state = np.append(np.zeros(scalars), 1)

    def value(self) -> float:
        return float(self._weights @ self._state)

    def error(self, outcome: Outcome, following: NDArray[np.float32]) -> float:
        state, expected = self._state, self.value()
        self._state = np.append(np.tanh(following[: len(state) - 1]), 1)
        ahead = 0 if outcome.episode_ended else self._gamma * self.value()
        error = outcome.reward + ahead - expected
        if math.isnan(error):
            raise Fault("the game gave an observation with NaN in it")
        self._weights += _VALUE_RATE * error * state / (state @ state)
        return error


class Rules:
    def __init__(
        self,
        settings: FeedbackSettings,
        expectation: Expectation,
        top_ua: float,
        own: Rule | None = None,
    ) -> None:
        self._settings, self._expectation, self._top_ua = settings, expectation, top_ua
        self._own = own if settings.answers("own") else None
        self._usual_error = self._episode_reward = self._first_value = 0.0
        self._usual: defaultdict[str, float] = defaultdict(float)

    def answer(self, outcome: Outcome, following: NDArray[np.float32]) -> list[tuple[str, Burst]]:
        """Each burst with its name. `following` is the observation after the step."""
        error = self._expectation.error(outcome, following)
        self._episode_reward += outcome.reward
        ended = outcome.episode_ended
        bursts = list(
            self._bursts(Moment(outcome.reward, outcome.events, ended, self._episode_reward, error))
        )
        self._usual_error += 0.001 * (abs(error) - self._usual_error)
        if ended:
            self._episode_reward, self._first_value = 0, self._expectation.value()
        return [(name, burst) for name, burst in bursts if burst.pulses]

    def _bursts(self, moment: Moment) -> Iterator[tuple[str, Burst]]:
        settings = self._settings
        if self._own:
            answer = self._own(moment) or ()
            for burst in islice([answer] if isinstance(answer, Burst) else answer, MAX_OWN_BURSTS):
                if not isinstance(burst, Burst):
                    raise Fault(f"the feedback rule gave {burst!r:.60}; allowed: bioloop.Burst")
                yield "own", burst
        elif settings.trigger == "reward" and abs(moment.reward) > settings.reward_threshold:
            yield self._for_reward(moment.reward, moment.surprise)
        elif settings.trigger == "event":
            for name in dict.fromkeys(moment.events):
                if (key := normal_key(name)) in settings.events:
                    yield name, self._for_event(key, moment.surprise)
        if settings.episodes and moment.episode_ended and moment.episode_reward:
            yield self._for_episode(moment.episode_reward)

    def _for_reward(self, reward: float, error: float) -> tuple[str, Burst]:
        agrees = error * reward > 0
        size = abs(error if agrees else reward) / max(self._usual_error, _TINY)
        surprise = 1 - math.exp(-min(size, 2))
        quickening = surprise if agrees else surprise / (1 + abs(error))
        if reward > 0:
            return "reward_positive", self._scaled(self._settings.positive, -quickening, surprise)
        return "reward_negative", self._scaled(self._settings.negative, quickening, surprise)

    def _for_event(self, name: str, error: float) -> Burst:
        signal = self._settings.events[name]
        size = max(0, {"positive": error, "negative": -error, "absolute": abs(error)}[signal.sign])
        usual = self._usual[name] = 0.99 * self._usual[name] + 0.01 * size
        surprise = 1 - math.exp(-size / max(usual, self._usual_error, _TINY))
        good = signal.sign == "positive" or (signal.sign == "absolute" and error > 0)
        return self._scaled(signal, -surprise if good else surprise, surprise)

    def _for_episode(self, total: float) -> tuple[str, Burst]:
        size = abs(total - self._first_value)
        usual = self._usual[""] = 0.9 * self._usual[""] + 0.1 * size
        surprise = min(size / max(usual, _TINY), 2)
        name = "episode_positive" if total > 0 else "episode_negative"
        return name, self._scaled(getattr(self._settings, name), surprise, surprise)

    def _scaled(self, signal: Signal, quickening: float, surprise: float) -> Burst:
        if not self._settings.surprise_scaling:
            return signal
        changes = zip((quickening, surprise, surprise), signal.gains, signal.caps, strict=True)
        faster, stronger, longer = (min(max(1 + by * gain, 0.5), cap) for by, gain, cap in changes)
        return signal.model_copy(
            update={
                "frequency_hz": signal.frequency_hz * faster,
                "amplitude_ua": (signal.amplitude_ua or DEFAULT_STRENGTH * self._top_ua) * stronger,
                "pulses": int(signal.pulses * longer),
            }
        )
