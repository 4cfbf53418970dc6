from dataclasses import replace

import numpy as np
import pytest
from audit import breaches
from hypothesis import given, settings
from hypothesis import strategies as st

import bioloop
from bioloop.feedback.outcome import Feedback
from bioloop.feedback.rules import Expectation, Rules
from bioloop.feedback.settings import MAX_BURST_PULSES, MEAN_BURST_HZ, FeedbackSettings
from bioloop.games.match import Outcome
from bioloop.rig.driver import Capabilities
from bioloop.rig.geometry import Geometry
from bioloop.rig.limits import Limits
from bioloop.rig.wiring import Wiring
from bioloop.session.plan import heaviest_doses
from bioloop.session.settings import SessionSettings

WIRING = Wiring((0,), (1,), (2, 3), (1,), (2.5,), 2.5, 120, 25_000, 4000, 25_000)
GEOMETRY = Geometry("four", ((0, 0), (0, 1), (1, 0), (1, 1)), (), 700, "TiN")
SEEN = np.zeros(1, np.float32)


def rules(own=None, **options):
    return Rules(FeedbackSettings(**options), Expectation(1, 0), 2.5, own)


def test_rewards_are_answered_by_their_sign():
    plain = rules(trigger="reward", surprise_scaling=False, reward_threshold=0.5)
    answers = [plain.answer(Outcome(reward), SEEN) for reward in (1, -1, 0.4)]
    told = [[(n, b.frequency_hz, b.pulses, b.unpredictable) for n, b in one] for one in answers]
    assert told == [[("reward_positive", 20, 30, False)], [("reward_negative", 60, 90, True)], []]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_reward_that_has_become_usual_is_answered_more_mildly(sign):
    scaled = rules(trigger="reward")
    bursts = [scaled.answer(Outcome(sign), SEEN)[0][1] for _ in range(150)]
    first, usual = bursts[0], bursts[-1]
    surprise = 1 - np.exp(-2)
    base_hz, base_pulses = (20, 30) if sign > 0 else (60, 90)
    assert first.frequency_hz == pytest.approx(base_hz * max(0.5, 1 - sign * 0.65 * surprise))
    assert first.amplitude_ua == pytest.approx(2 * (1 + 0.35 * surprise))
    assert first.pulses == int(base_pulses * (1 + 0.65 * surprise))
    assert (usual.frequency_hz, usual.amplitude_ua) == pytest.approx((base_hz, 2), rel=0.03)


def test_an_event_is_scaled_only_by_surprise_of_its_own_sign():
    def answer(reward, **signal):
        events = {"kill": {"pulses": 10} | signal, "off": {"pulses": 0}}
        outcome = Outcome(reward, False, ["kill", "off", "other"])
        ((name, burst),) = rules(trigger="event", events=events).answer(outcome, SEEN)
        return name, burst.pulses

    assert answer(1) == answer(-1, sign="negative") == answer(-1, sign="absolute") == ("kill", 16)
    assert answer(-1) == answer(1, gains=(1, 1, 0)) == ("kill", 10)
    assert answer(1, caps=(2, 2, 1.2)) == ("kill", 12)


def test_an_episode_is_answered_by_its_total():
    by_episode = rules(trigger="none", episodes=True)
    assert by_episode.answer(Outcome(3), SEEN) == []
    ((name, burst),) = by_episode.answer(Outcome(-1, True), SEEN)
    assert (name, burst.frequency_hz, burst.pulses) == ("episode_positive", 80, 160)
    assert by_episode.answer(Outcome(-1, True), SEEN)[0][0] == "episode_negative"


def delivered(burst, seconds, tick_us=70_000):
    """A rule that asks for this burst again the moment that the last one ends."""
    config, device = FeedbackSettings(trigger="own"), Capabilities(**DEVICE)
    feedback = Feedback(config, WIRING, device, 5000, 0, rules(lambda _: [burst], trigger="own"))
    pulses = []
    for start_us in range(0, seconds * 1_000_000, tick_us):
        if not feedback.running:
            feedback.react(Outcome(), SEEN, lambda *_: None)
        pulses += feedback.pulses(start_us, start_us + tick_us)
        feedback.advance(tick_us)
    return pulses


DEVICE = {"time_step_us": 40, "phase_step_us": 20, "current_step_ua": 0.1, "min_lead_us": 80}


def hit_answered(config, wiring):
    feedback = Feedback(config, wiring, Capabilities(**DEVICE), 5000, 0)
    feedback.react(Outcome(events=["hit"]), SEEN, lambda *_: None)
    return feedback.pulses(0, 1_000_000)


def test_feedback_keeps_its_distance_from_sensory_pulses_on_a_rig_with_few_sites():
    shared = replace(WIRING, feedback=WIRING.encoding)
    assert [hit_answered(FeedbackSettings(), w)[0].time_us for w in (WIRING, shared)] == [0, 5000]


@pytest.mark.parametrize(("hz", "ms"), [(100, 100), (100, 11), (1, 100)])
def test_the_plan_counts_every_pulse_of_a_hit(hz, ms):
    config = FeedbackSettings(hit_hz=hz, hit_ms=ms, miss_ms=0)
    _, _, planned = heaviest_doses(SessionSettings(feedback=config), WIRING)[-1]
    assert planned == 90 * len(hit_answered(config, WIRING)) / len(WIRING.feedback)


@settings(max_examples=12)
@given(st.floats(1, 200), st.integers(1, 400), st.floats(0.01, 3), st.booleans())
def test_no_run_of_bursts_passes_what_the_plan_allowed_for(hz, count, ua, unpredictable):
    burst = bioloop.Burst(
        frequency_hz=hz, pulses=count, amplitude_ua=ua, unpredictable=unpredictable
    )
    pulses = delivered(burst, 62)
    planned_nc = (60 * MEAN_BURST_HZ + MAX_BURST_PULSES) * 2.5 * 0.12
    assert pulses
    assert not breaches(pulses, Limits(amplitude_ua=2.5, dose_per_minute_nc=planned_nc), GEOMETRY)


def test_a_burst_keeps_to_its_electrodes_and_its_rhythm():
    regular = delivered(bioloop.Burst(frequency_hz=20, pulses=40, electrodes=(3,)), 1)
    assert {pulse.electrode for pulse in regular} == {3}
    assert set(np.diff([pulse.time_us for pulse in regular])) == {50_000}
    irregular = delivered(bioloop.Burst(frequency_hz=20, pulses=150, unpredictable=True), 5)
    gaps_us = np.diff([pulse.time_us for pulse in irregular])
    assert gaps_us.mean() == pytest.approx(50_000, rel=0.25) and gaps_us.std() > 25_000
    with pytest.raises(bioloop.Fault, match=r"allowed: some of \(2, 3\)"):
        delivered(bioloop.Burst(electrodes=(1,)), 1)
