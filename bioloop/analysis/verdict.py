"""Whether spikes come from a living, connected network that is worth a session."""

from dataclasses import dataclass

from bioloop.analysis.bursts import FEWEST_ELECTRODES
from bioloop.analysis.measures import ACTIVE_ABOVE_HZ, Activity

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
    if count < FEWEST_ELECTRODES:
        return Verdict(False, False, (f"{active}; a network needs at least {FEWEST_ELECTRODES}",))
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
    reasons = [
        active,
        f"they hardly fire together more than by chance ({figures}), "
        "like noisy electrodes or unconnected cells",
    ]
    if activity.duration_s < CONCLUSIVE_S:
        reasons.append(
            f"{activity.duration_s:.0f} s can miss a young culture's bursts; "
            f"record {CONCLUSIVE_S // 60} minutes to be sure"
        )
    return Verdict(True, False, tuple(reasons))
