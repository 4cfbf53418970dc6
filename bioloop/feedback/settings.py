"""The `[feedback]` settings. The bursts' defaults are doom-neuron's."""

from typing import Annotated, Literal

from pydantic import Field

from bioloop.rig.limits import Limits
from bioloop.rig.wiring import Wiring
from bioloop.settings import Settings

MAX_BURST_PULSES, MAX_BURST_S = 400, 10
# A burst is followed by enough quiet to keep its electrodes to this rate, which bounds the dose.
MEAN_BURST_HZ = 30
# Hits and misses answered, which bounds their dose. Pong at its usual speed has under 30.
MAX_EVENTS_PER_MINUTE = 90
Hertz = Annotated[float, Field(ge=1, le=Limits.pulse_rate_hz)]
Pulses = Annotated[int, Field(ge=0, le=MAX_BURST_PULSES)]
Gain = Annotated[float, Field(ge=0, le=10)]
Cap = Annotated[float, Field(ge=1, le=10)]


class Burst(Settings):
    """One feedback signal. The game waits for it."""

    frequency_hz: Hertz = 20
    """Pulse rate; the mean rate if unpredictable."""
    pulses: Pulses = 30
    """With 0, nothing is sent."""
    amplitude_ua: float | None = Field(None, gt=0, le=Limits.amplitude_ua)
    """If not given, 80% of the feedback amplitude, which no burst exceeds."""
    unpredictable: bool = False
    """Each pulse at a random time on one random electrode, not regularly on all. A punishment."""
    electrodes: tuple[int, ...] | None = Field(None, min_length=1)
    """Some of the feedback electrodes; all if not given."""
    followers: tuple[int, ...] = ()
    """Others of them, pulsed after each of those pulses, to pair two places in the culture."""
    lag_ms: float = Field(10, gt=0, le=100)
    """How long after."""


class Signal(Burst):
    """A burst that surprise can scale."""

    gains: tuple[Gain, Gain, Gain] = (0.65, 0.35, 0.65)
    """How much surprise changes the frequency, the amplitude and the pulses."""
    caps: tuple[Cap, Cap, Cap] = (2, 1.5, 2)
    """The largest factor for each."""


class NegativeSignal(Signal):
    frequency_hz: Hertz = 60
    pulses: Pulses = 90
    unpredictable: bool = True


class WonSignal(Signal):
    frequency_hz: Hertz = 40
    pulses: Pulses = 80


class LostSignal(NegativeSignal):
    frequency_hz: Hertz = 120
    pulses: Pulses = 160


class EventSignal(Signal):
    sign: Literal["positive", "negative", "absolute"] = "positive"
    """Which surprises count: better than expected, worse, or both."""


class FeedbackSettings(Settings):
    enabled: bool = True
    """Without it, nothing that happens in the game stimulates or pauses anything."""
    trigger: Literal["hit_miss", "reward", "event", "own", "none"] = "hit_miss"
    """What is answered within an episode. `own` is a rule given from Python."""
    sites: Literal["feedback", "encoding"] = "feedback"
    """Which electrodes carry it. Each encoding electrode keeps to its own highest amplitude."""
    hit_hz: float = Field(100, ge=1, le=200)
    """Rate of the regular burst that all feedback electrodes give together after a hit."""
    hit_ms: float = Field(100, ge=0, le=4000)
    """Length of that burst. With 0, a hit is not answered."""
    miss_hz: float = Field(20, ge=1, le=100)
    """Mean rate of the pulses after a miss, each at a random time on a random electrode."""
    miss_ms: float = Field(500, ge=0, le=10_000)
    """How long those last. The game waits meanwhile."""
    miss_quiet_ms: float = Field(0, ge=0, le=20_000)
    """Then the game waits this much longer, with no pulses at all."""
    reward_threshold: float = Field(0, ge=0)
    """A step's reward is answered if it is further from 0 than this."""
    positive: Signal = Signal()
    negative: NegativeSignal = NegativeSignal()
    events: dict[str, EventSignal] = Field(default_factory=dict, max_length=64)
    """By the event's name."""
    episodes: bool = False
    """Also answer each episode, by the sign of its total reward."""
    episode_positive: WonSignal = WonSignal()
    episode_negative: LostSignal = LostSignal()
    surprise_scaling: bool = True
    """Scale reward, event and episode bursts by how unexpected the reward was."""
    replay_from: str | None = None
    """A session whose feedback is given again, whatever happens in this game. A control."""

    def answers(self, trigger: str) -> bool:
        return self.enabled and self.trigger == trigger

    def tops_ua(self, wiring: Wiring) -> dict[int, float]:
        """The electrodes that carry feedback, each with the most that it is given."""
        if self.sites == "encoding":
            return dict(zip(wiring.encoding, wiring.max_amplitudes_ua, strict=True))
        return dict.fromkeys(wiring.feedback, wiring.feedback_amplitude_ua)

    def shares_sites(self, wiring: Wiring) -> bool:
        """Whether any of them carries the game too: by `sites`, or on a rig that has few."""
        return not self.tops_ua(wiring).keys().isdisjoint(wiring.encoding)

    def signals(self) -> dict[str, Signal]:
        """Those in use, by their key."""
        found: dict[str, Signal] = {}
        if self.answers("reward"):
            found |= {"positive": self.positive, "negative": self.negative}
        if self.answers("event"):
            found |= {f"events.{name}": signal for name, signal in self.events.items()}
        if self.enabled and self.episodes:
            found["episode_positive"] = self.episode_positive
            found["episode_negative"] = self.episode_negative
        return found
