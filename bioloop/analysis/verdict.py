"""Whether spikes come from a living, connected network that is worth a session."""

from dataclasses import dataclass

from bioloop.analysis.bursts import FEWEST_ELECTRODES
from bioloop.analysis.measures import ACTIVE_ABOVE_HZ, Activity

COUNTING_ERRORS = 3
SIGNIFICANT_P = 0.01
LEAST_SYNCHRONY = 0.02
FEWEST_BURSTS_PER_MIN = 0.5
MOST_SIMULTANEOUS = 0.5
# A week-old culture bursts about once a minute, so a shorter recording may miss every burst.
CONCLUSIVE_S = 300


@dataclass(frozen=True)
class Verdict:
    firing: bool
    """Enough electrodes are active, and their spikes are not electrical pickup."""
    connected: bool
    """They also fire together. Noisy electrodes do not, nor do cells with blocked synapses."""
    reasons: tuple[str, ...]

    @property
    def usable(self) -> bool:
        return self.firing and self.connected

    @property
    def sentence(self) -> str:
        return f"{'Usable' if self.usable else 'Not usable'}: {'; '.join(self.reasons)}."


def judge(activity: Activity) -> Verdict:
    """Needs no minimum duration: the test for synchrony allows for how much was recorded."""
    count = activity.active_electrodes
    active = f"{count} active electrode{'s' * (count != 1)} (above {ACTIVE_ABOVE_HZ} Hz)"
    advice = [
        f"{activity.duration_s:.0f} s can miss a young culture's bursts, "
        f"so record {CONCLUSIVE_S // 60} minutes to be sure"
    ] * (activity.duration_s < CONCLUSIVE_S)
    if count < FEWEST_ELECTRODES:
        return Verdict(
            False, False, (active, f"a network needs at least {FEWEST_ELECTRODES}", *advice)
        )
    # In a short recording, one small burst lifts a nearly silent dish over the line.
    line = ACTIVE_ABOVE_HZ * activity.duration_s
    clear_hz = (line + COUNTING_ERRORS * line**0.5) / activity.duration_s
    if (clearly := int((activity.rates_hz > clear_hz).sum())) < FEWEST_ELECTRODES:
        barely = (
            f"only {clearly} of them clearly so (above {clear_hz:.2f} Hz for this duration), "
            f"and a network needs at least {FEWEST_ELECTRODES}"
        )
        return Verdict(False, False, (active, barely, *advice))
    if activity.simultaneous_share > MOST_SIMULTANEOUS:
        pickup = (
            f"{activity.simultaneous_share:.0%} of spikes reach half the active electrodes within "
            "0.1 ms, like stimulus artifacts or electrical pickup and unlike cells"
        )
        return Verdict(False, False, (active, pickup))

    synchrony = activity.synchrony or 0.0
    figures = f"{activity.bursts_per_min:.1f} network bursts/min, synchrony {synchrony:z.2f}"
    strong = synchrony >= LEAST_SYNCHRONY or activity.bursts_per_min >= FEWEST_BURSTS_PER_MIN
    if strong and activity.synchrony_p < SIGNIFICANT_P:
        return Verdict(True, True, (active, f"they fire together ({figures})"))
    apart = (
        f"they hardly fire together more than by chance ({figures}), "
        "like noisy electrodes or unconnected cells"
    )
    return Verdict(True, False, (active, apart, *advice))
