"""The `[pretrain]` settings, apart from the code so that checking them needs no torch."""

from typing import Literal

from pydantic import Field

from bioloop.settings import Settings


class PretrainSettings(Settings):
    method: Literal["teacher", "reward", "off"] = "teacher"
    """Imitate a teacher trained on the game alone, learn from the game's reward, or start blank."""
    steps: int | None = Field(None, ge=32, le=1_000_000)
    """Steps of play through the twin, in each game: 400 with a teacher, 3,200 from reward."""
    games: int = Field(256, ge=2, le=4096)
    """Games played at once."""
    teacher_gamma: float | None = Field(None, ge=0, le=1)
    """The discount that the teacher is trained with; `ppo.gamma` if not given."""
    fine_tune_scale: float = Field(0.03, gt=0, le=1)
    """After pretraining, live PPO uses this share of `ppo.learning_rate`."""

    def discount(self, ppo_gamma: float) -> float:
        return ppo_gamma if self.teacher_gamma is None else self.teacher_gamma
