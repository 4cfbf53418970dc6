"""Trains the encoder and decoder through a culture's twin, at no cost in culture time."""

from collections.abc import Callable
from contextlib import closing

import torch
from torch import Tensor

from bioloop.calibration.pretrain_settings import PretrainSettings
from bioloop.calibration.teacher import HIDDEN, Teacher, find_teacher
from bioloop.calibration.twin import Twin
from bioloop.games.game import Batch, Game
from bioloop.learning.joint import betas_of
from bioloop.learning.offline import ROLLOUT_STEPS, sample, train_by_reward
from bioloop.policy.networks import Networks, seeded
from bioloop.policy.player import Ranges

# Each simulated game has its own site gains, so that play does not hang on one site not drifting.
_GAIN_SPREAD = 0.25
_LEARNING_RATES = {"teacher": 1e-2, "reward": 3e-3}
_STEPS = {"teacher": 400, "reward": 3200}


class Student:
    """The whole path from frame to action, with the twin in the culture's place."""

    def __init__(self, networks: Networks, twin: Twin, ranges: Ranges, games: int) -> None:
        self._networks, self._twin = networks, twin
        self._low, self._span = (torch.tensor(part).float() for part in ranges)
        sites, readouts = networks.shape.sites, networks.shape.readouts
        self._keeps = torch.tensor(twin.keeps).float()[:, None]
        self._history = torch.zeros(games, len(self._keeps), sites)
        self._last_drive = torch.zeros(games, sites)
        self._site_gains = (_GAIN_SPREAD * torch.randn(games, sites)).exp()
        self._widths = [len(self._keeps) * sites, sites, sites, 2 * sites, sites, readouts]
        self._steps = 0
        self.mean_counts = torch.zeros(games, readouts)

    def act(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        games, sites = self._last_drive.shape
        residuals = self._twin.residuals[torch.randint(len(self._twin.residuals), (games,))]
        # A few minutes hold few bursts; jitter keeps the decoder from learning them by heart.
        noise = residuals + 0.5 * residuals.abs().sqrt() * torch.randn_like(residuals)
        draws = [torch.randn(games, 2 * sites), torch.rand(games, sites), noise - self.mean_counts]
        context = torch.cat(
            [self._history.flatten(1), self._last_drive, self._site_gains, *draws], 1
        )
        features, pulses, drive = self._respond(observations, context)
        with torch.no_grad():
            self._history = torch.lerp(pulses[:, None], self._history, self._keeps)
            self._last_drive = drive.detach()
            self._steps += 1
            config = self._networks.config
            if config.center_spike_features:
                self.mean_counts += max(1 / self._steps, 1 - config.spike_centering_beta) * features
        return self._networks.decoder(features), context

    def logits(self, observations: Tensor, context: Tensor) -> Tensor:
        logits: Tensor = self._networks.decoder(self._respond(observations, context)[0])
        return logits

    def penalty(self) -> Tensor | float:
        return self._networks.decoder.penalty()

    def _respond(self, observations: Tensor, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        history, last_drive, site_gains, spread, phase, offset = context.split(self._widths, 1)
        levels = self._networks.encoder(observations)
        if self._networks.config.encoder_trainable:
            betas = betas_of(levels)
            levels = (betas.mean + betas.stddev * spread).clamp(0, 1)
        frequencies_hz, amplitudes_ua = (self._low + levels * self._span).chunk(2, 1)
        due = frequencies_hz * self._twin.step_s
        # Whole pulses go out, but the gradient is that of their mean number.
        pulses = due + ((due + phase).floor() - due).detach()
        history = history.view(len(pulses), len(self._keeps), -1)
        drive = site_gains * self._twin.drive(pulses, amplitudes_ua, history)
        return self._twin.expected(drive, last_drive) + offset, pulses, drive


def pretrain(
    networks: Networks,
    twin: Twin,
    ranges: Ranges,
    game: Game,
    settings: PretrainSettings,
    seed: int,
    progress: Callable[[str, float], None],
) -> list[float]:
    """Train `networks` in place. Returns the mean counts to start centring from."""
    config, step_us = networks.config, round(twin.step_s * 1e6)
    steps, rate = settings.steps or _STEPS[settings.method], _LEARNING_RATES[settings.method]

    def report(done: float) -> None:
        progress("Pretraining through the twin", done)

    with seeded(seed), closing(game.make_batch(settings.games, step_us, True)) as games:
        student = Student(networks, twin, ranges, settings.games)
        optimizer = torch.optim.Adam(networks.parameters(), rate, fused=True)
        if settings.method == "teacher":
            teacher = find_teacher(
                game, step_us, config.gamma, lambda done: progress("Training a teacher", done)
            )
            _borrow_features(networks, teacher)
            _imitate(games, student, teacher, optimizer, steps, seed, report)
        else:
            recipe = config.model_copy(update={"batch_size": 4 * settings.games, "num_epochs": 2})
            rollouts = steps // ROLLOUT_STEPS
            train_by_reward(
                games, student, networks.critic, optimizer, recipe, rollouts, seed, report
            )
    return list(student.mean_counts.mean(0).tolist())


def _borrow_features(networks: Networks, teacher: Teacher) -> None:
    """An encoder of the teacher's width starts from its hidden layers, and ignores any frame."""
    if networks.config.hidden_size == HIDDEN and networks.config.encoder_trainable:
        ours = networks.encoder.trunk[:-1].state_dict()
        for name, learned in teacher.trunk[:-1].state_dict().items():
            ours[name].zero_()[..., : learned.shape[-1]] = learned


def _imitate(
    games: Batch,
    student: Student,
    teacher: Teacher,
    optimizer: torch.optim.Optimizer,
    steps: int,
    seed: int,
    report: Callable[[float], None],
) -> None:
    """The student plays, so it is taught in the states that its own mistakes lead to."""
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    observed = games.reset(seed=seed)[0]
    for step in range(steps):
        observations = torch.as_tensor(observed, dtype=torch.float32)
        with torch.no_grad():
            wanted = teacher(observations).softmax(1)
        logits = student.act(observations)[0]
        # From cross-entropy to the error rate, which gives up on ticks that a burst has drowned.
        power = 0.2 + 0.8 * step / steps
        agreement = (wanted * (power * logits.log_softmax(1)).exp()).sum(1).mean()
        optimizer.zero_grad()
        ((1 - agreement) / power + student.penalty()).backward()
        optimizer.step()
        schedule.step()
        observed = games.step(sample(logits.detach()).numpy())[0]
        report((step + 1) / steps)
