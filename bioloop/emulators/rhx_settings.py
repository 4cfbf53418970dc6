"""RHX 3.4's settings, as its command port shows them."""

from dataclasses import dataclass

Choices = tuple[str, ...]
FLAG: Choices = ("False", "True")
_SOURCES = (
    *(f"DigitalIn{n:02}" for n in range(1, 17)),
    *(f"AnalogIn{n:02}" for n in range(1, 9)),
    *(f"KeyPressF{n}" for n in range(1, 9)),
)


@dataclass
class Item:
    name: str
    value: str
    allowed: Choices | float | None = None
    """The words that it takes, or its highest number. None if it is read-only."""

    def set(self, typed: str) -> str:
        """The complaint, if there is one."""
        if self.allowed is None:
            return "cannot be changed through software after startup."
        if isinstance(self.allowed, tuple):
            taken = next((word for word in self.allowed if word.lower() == typed), None)
        else:
            try:
                taken = f"{float(typed):g}" if 0 <= float(typed) <= self.allowed else None
            except ValueError:
                taken = None
        self.value = taken or self.value
        return "" if taken else f"Invalid value for {self.name} command. Acceptable: {self.allowed}"


def by_name(*items: Item) -> dict[str, Item]:
    return {item.name.lower(): item for item in items}


def output_settings() -> dict[str, Item]:
    return by_name(
        Item("TCPDataOutputEnabled", "False", FLAG),
        Item("StimEnabled", "False", FLAG),
        Item("Source", "DigitalIn01", _SOURCES),
        Item("TriggerEdgeOrLevel", "Edge", ("Edge", "Level")),
        Item("TriggerHighOrLow", "High", ("High", "Low")),
        Item("PulseOrTrain", "SinglePulse", ("SinglePulse", "PulseTrain")),
        Item("NumberOfStimPulses", "2", 256),
        Item("FirstPhaseDurationMicroseconds", "100", 5000),
        Item("PostTriggerDelayMicroseconds", "0", 500_000),
        Item("PulseTrainPeriodMicroseconds", "10000", 1e6),
        Item("RefractoryPeriodMicroseconds", "1000", 1e6),
    )


def amplifier_settings() -> dict[str, Item]:
    return output_settings() | by_name(
        Item("TCPDataOutputEnabledSpike", "False", FLAG),
        Item("TCPDataOutputEnabledStim", "False", FLAG),
        Item("Shape", "Biphasic", ("Biphasic", "BiphasicWithInterphaseDelay", "Triphasic")),
        Item("Polarity", "NegativeFirst", ("NegativeFirst", "PositiveFirst")),
        Item("SecondPhaseDurationMicroseconds", "100", 5000),
        Item("FirstPhaseAmplitudeMicroAmps", "0", 2550),
        Item("SecondPhaseAmplitudeMicroAmps", "0", 2550),
        Item("EnableAmpSettle", "True", FLAG),
        Item("EnableChargeRecovery", "False", FLAG),
        Item("PreStimAmpSettleMicroseconds", "0", 500_000),
        Item("PostStimAmpSettleMicroseconds", "1000", 500_000),
    )
