"""The first two questions: what the culture and the software each add to play."""

from collections.abc import Iterator, Sequence
from math import ceil

from bioloop.studies.controls.arms import ARMS, BY_LATENCY, CUT
from bioloop.studies.controls.contrasts import Contrasts
from bioloop.studies.controls.findings import UNKNOWN, Finding, in_words, sized
from bioloop.studies.controls.probes import DIRECT_US, LATE_US, MINUTES
from bioloop.studies.controls.stored import Volleys
from bioloop.studies.methods import counted
from bioloop.studies.scores import NAMES, shown

# A relay's late spikes are surely fewer than this share of its early ones.
RELAY_SHARE = 0.05
# The network answers if its late spikes are this many margins of their interval above none.
NETWORK_MARGINS = 1.5


def _against(found: Contrasts, arm: str) -> str:
    contrast, measure = found.by_arm[arm], found.measure
    return (
        f"The {NAMES[measure]} was {shown(contrast.intact, measure)} intact and "
        f"{shown(contrast.altered, measure)} with {ARMS[arm]}, a lead of "
        f"{in_words(contrast.loss.interval, measure)}."
    )


def carries_signal(found: Contrasts, artifacts_leak: bool) -> Finding:
    """Intact play must beat every cut, so a dish that carries nothing passes at most 1 in 40."""
    name, played = "carries_signal", [arm for arm in CUT if arm in found.by_arm]
    open_arms = [arm for arm in CUT if arm not in played or not found.is_lost(arm)]
    if not played:
        words, more = found.more(CUT)
        return Finding(
            1, name, UNKNOWN, f"Not enough data: too few blocks were played. {words}", **more
        )
    kept = [arm for arm in played if found.is_kept(arm)]
    closest = min(kept or played, key=lambda arm: found.by_arm[arm].loss.interval.low)
    figures, size = (
        _against(found, closest),
        sized(found.measure, found.by_arm[closest].loss.interval),
    )
    if artifacts_leak:
        sentence = (
            "Unreliable: artifacts outlast the blanking, so the decoder may be reading the pulses "
            f"themselves. Calibrate again. {figures}"
        )
        return Finding(1, name, "unreliable", sentence, **size)
    if not open_arms:
        sentence = (
            "Yes: play needs the culture's response, and fell under all four ways of cutting it "
            f"out. {figures} That is the closest of the four."
        )
        return Finding(1, name, "yes", sentence, **size)
    if kept:
        sentence = f"No: play is little or no better with the response than without. {figures}"
        return Finding(1, name, "no", sentence, **size)
    words, more = found.more(open_arms)
    return Finding(1, name, UNKNOWN, f"Not enough data. {figures} {words}", **size, **more)


def direct_spikes(found: Contrasts) -> Iterator[Finding]:
    if all(arm in found.by_arm for arm in BY_LATENCY):
        alone, removed = (found.by_arm[arm] for arm in BY_LATENCY)
        sentence = (
            f"{_against(found, 'late')} With direct spikes alone it was "
            f"{shown(alone.altered, found.measure)}."
        )
        size = sized(found.measure, removed.loss.interval)
        yield Finding(1, "direct_spikes", "measured", sentence, **size)


def mere_relay(volleys: Volleys | None, cultures: int | None) -> Finding:
    """`cultures` is the number that the intervals are across, if they are."""
    name, measure = "mere_relay", "spikes_per_volley"
    if volleys is None:
        sentence = "Not enough data to tell a relay from a network: it takes sound probes."
        return Finding(1, name, UNKNOWN, sentence)
    early, late = volleys.early, volleys.late
    figures = (
        f"A pulse on all sites added {shown(early.effect, measure)} spikes within "
        f"{DIRECT_US // 1000} ms, and {in_words(late, measure)} from then to "
        f"{LATE_US // 1000} ms, which only synapses can give."
    )
    size, ceiling = sized(measure, late), RELAY_SHARE * early.effect
    if early.low <= 0:
        return Finding(1, name, "no", f"No response to pulses is shown. {figures}", **size)
    if late.effect > NETWORK_MARGINS * (margin := late.effect - late.low):
        return Finding(1, name, "no", f"The network answers through synapses. {figures}", **size)
    # A wide interval across a few cultures may hide an answer that each of them shows.
    if volleys.bursts and not (cultures and late.high >= ceiling):
        sentence = (
            "Network bursts show working synapses, but no answer to pulses through them is "
            f"shown. {figures}"
        )
        return Finding(1, name, "no", sentence, **size)
    if late.high < ceiling:
        sentence = f"A mere relay: the cells that a pulse fires pass nothing on. {figures}"
        return Finding(1, name, "yes", sentence, **size)
    # The margin must shrink until either a relay or a network would show.
    times = max(ceil(((1 + NETWORK_MARGINS) * margin / ceiling) ** 2), 2)
    start = f"Not enough data to tell a relay from a network. {figures} About"
    if cultures:
        more = cultures * (times - 1)
        sentence = f"{start} {counted(more, 'more culture')} should tell."
        return Finding(1, name, UNKNOWN, sentence, **size, more_cultures=more)
    sentence = f"{start} {counted(times - 1, 'more run')} with --minutes 0 should tell."
    return Finding(1, name, UNKNOWN, sentence, **size, more_minutes=ceil((times - 1) * MINUTES))


def training_matters(found: Contrasts, trained: Sequence[str], own: Sequence[str]) -> Finding:
    name = "training_matters"
    unknown = f" Your own {' and '.join(own)} cannot be untrained here." * bool(own)
    if not trained:
        if own:
            sentence = f"Not enough data.{unknown} Run a session with an untrained copy."
            return Finding(2, name, UNKNOWN, sentence)
        sentence = "No software was trained, so training adds nothing to this score."
        return Finding(2, name, "no", sentence, found.measure, 0, 0, 0)
    if "untrained" not in found.by_arm:
        words, more = found.more(["untrained"])
        sentence = f"Not enough data: too few blocks had untrained software. {words}"
        return Finding(2, name, UNKNOWN, sentence, **more)
    figures = _against(found, "untrained") + unknown
    size = sized(found.measure, found.by_arm["untrained"].loss.interval)
    if found.is_lost("untrained"):
        return Finding(2, name, "yes", f"Training the software made it play. {figures}", **size)
    if found.is_kept("untrained"):
        return Finding(2, name, "no", f"Training the software added little. {figures}", **size)
    words, more = found.more(["untrained"])
    return Finding(2, name, UNKNOWN, f"Not enough data. {figures} {words}", **size, **more)


def stimulus_fixes_action(found: Contrasts) -> Iterator[Finding]:
    if found.foretold:
        told = found.foretold.interval
        sentence = (
            f"The stimulus alone predicts {in_words(told, 'share', False)} of the actions; "
            f"always guessing the commonest gets {found.guessed:.1%}. The nearer to 100%, the "
            "more the encoder has already chosen the action."
        )
        yield Finding(2, "stimulus_fixes_action", "measured", sentence, **sized("share", told))
