"""Everything that a session file, a preset or `--set` can say."""

from typing import Annotated, Any, Literal

from pydantic import Field

from bioloop.calibration.pretrain_settings import PretrainSettings
from bioloop.calibration.settings import CalibrationSettings
from bioloop.feedback.settings import FeedbackSettings
from bioloop.games.doom.settings import DoomSettings
from bioloop.games.gym_settings import GymSettings
from bioloop.games.pong.settings import PongSettings
from bioloop.policy.config import PPOConfig
from bioloop.policy.fixed_settings import FixedSettings
from bioloop.rig.geometry import MAX_ELECTRODES
from bioloop.rig.limits import Limits
from bioloop.settings import Settings

Electrodes = Annotated[tuple[int, ...], Field(min_length=1, max_length=MAX_ELECTRODES)]


class StimulationSettings(Settings):
    """Each of these, if given, replaces what calibration chose."""

    min_frequency_hz: float | None = Field(None, ge=0, le=100)
    """The encoder's lowest pulse rate; 4 unless calibrated otherwise."""
    max_frequency_hz: float | None = Field(None, ge=5, le=100)
    """Its highest; 40 unless calibrated otherwise. One slot lasts 1 / this."""
    min_amplitude_ua: float | None = Field(None, gt=0, le=Limits.amplitude_ua)
    """The encoder's weakest pulse, on every site."""
    max_amplitude_ua: float | None = Field(None, gt=0, le=Limits.amplitude_ua)
    """Its strongest. Feedback is no stronger, unless set below."""
    feedback_amplitude_ua: float | None = Field(None, gt=0, le=Limits.amplitude_ua)
    """Of feedback pulses."""
    phase_us: int | None = Field(None, gt=0, le=int(Limits.phase_us))
    """The width of each of a pulse's two phases."""
    blank_ms: float | None = Field(None, ge=0, le=100)
    """Spikes are ignored this long into every slot."""
    count_until_ms: float | None = Field(None, gt=0, le=200)
    """And counted until this long into it."""
    encoding_electrodes: Electrodes | None = None
    """The sites that carry the game."""
    feedback_electrodes: Electrodes | None = None
    """The sites that carry feedback."""
    readout_electrodes: Electrodes | None = None
    """The electrodes that the decoder reads."""


class SessionSettings(Settings):
    array: str = "sim:mature"
    """The array's SPEC."""
    culture: str | None = None
    """The culture's id. A live array needs one."""
    control: str | None = None
    """Play this dish with the profile and weights of the culture with this id."""
    condition: str | None = None
    """One of the preset's named conditions, each a set of settings. `dishbrain` has four."""
    minutes: float = Field(10, gt=0, le=100_000)
    """Of play. Only virtual time can run for longer than a day's limit."""
    seed: int | None = Field(None, ge=0, le=2**53)
    """Of the game, the policy and the feedback. Drawn afresh and recorded if not given."""
    frozen: bool = False
    """Keep the weights as they are, and take the most likely stimulus and action."""
    tick_hz: float = Field(10, ge=1, le=2000)
    """Decisions a second. The period is rounded to the array's time step."""
    lead_ms: float | None = Field(None, gt=0, le=200)
    """From the end of one count to the start of the next pulses; 5, or 10 across a link."""
    drift_check: bool = True
    """Compare a calibrated culture with its profile before play."""
    game: Literal["pong", "doom", "gym", "own"] = "pong"
    """Chosen by the preset. `own` is an environment given from Python."""
    episode_rest_s: float = Field(0, ge=0, le=60)
    """Without stimulation, between episodes."""
    start_from: str | None = None
    """A session, on any culture, whose checkpoint the networks start from."""
    pong: PongSettings = PongSettings()
    doom: DoomSettings = DoomSettings()
    gym: GymSettings = GymSettings()
    ppo: PPOConfig = PPOConfig()
    fixed: FixedSettings = FixedSettings()
    pretrain: PretrainSettings = PretrainSettings()
    stimulation: StimulationSettings = StimulationSettings()
    feedback: FeedbackSettings = FeedbackSettings()
    calibration: CalibrationSettings = CalibrationSettings()
    limits: Limits = Limits()
    driver: dict[str, Any] = Field(default_factory=dict)
    """The array driver's own options."""

    @property
    def has_rule(self) -> bool:
        return self.fixed.encoder != "off" or self.fixed.decoder != "off"

    @property
    def network_config(self) -> PPOConfig:
        """`ppo`, with each network that a rule replaces held still."""
        held: dict[str, bool] = {}
        if self.has_rule:
            held |= {"encoder_same_frame_encoding": False}
        if self.fixed.encoder != "off":
            held |= {"encoder_trainable": False}
        if self.fixed.decoder != "off":
            held |= {"decoder_freeze_weights": True, "center_spike_features": False}
        return self.ppo.model_copy(update=held)

    @property
    def trainable(self) -> bool:
        config = self.network_config
        return config.encoder_trainable or not config.decoder_freeze_weights

    @property
    def learns(self) -> bool:
        return self.trainable and not self.frozen
