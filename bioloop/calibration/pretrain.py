"""Trains the encoder and decoder through a culture's twin, at no cost in culture time."""

import copy
from collections.abc import Callable
from contextlib import closing
from functools import partial

import torch
from torch import Tensor

from bioloop.calibration.demonstrations import Demonstrations
from bioloop.calibration.pretrain_settings import PretrainSettings
from bioloop.calibration.sight import find_sight, sight_name
from bioloop.calibration.teacher import HIDDEN, Teacher, find_teacher
from bioloop.calibration.twin import Twin
from bioloop.games.game import Batch, Game
from bioloop.learning.adam import Adam
from bioloop.learning.joint import betas_of
from bioloop.learning.offline import ROLLOUT_STEPS, sample, train_by_reward
from bioloop.policy.networks import Encoder, Networks, seeded
from bioloop.policy.player import Ranges

# Each simulated game has its own site gains, so that play does not hang on one site not drifting.
_GAIN_SPREAD = 0.25
_LEARNING_RATES = {"teacher": 1e-2, "reward": 3e-3}
_STEPS = {"teacher": 400, "reward": 3200}
# Steps of a slow game that are recorded for each step of imitation, and in all.
_DEMONSTRATED_PER_STEP, _MOST_DEMONSTRATED = 15, 40_000


class Student:
    """The whole path from frame to action, with the twin in the culture's place."""

    def __init__(self, networks: Networks, twin: Twin, ranges: Ranges, games: int) -> None:
        self._networks, self._twin, self._rounds = networks, twin, networks.config.rounds
        self.see: Callable[[Tensor], Tensor] = networks.encoder.see
        self._low, self._span = (torch.tensor(part).float() for part in ranges)
        sites, readouts = networks.shape.sites, networks.shape.readouts
        self._keeps = torch.tensor(twin.keeps).float()[:, None]
        self._history = torch.zeros(games, len(self._keeps), sites)
        self._last_drive = torch.zeros(games, sites)
        self._site_gains = (_GAIN_SPREAD * torch.randn(games, sites)).exp()
        drawn = [self._rounds * width for width in (2 * sites, sites, readouts)]
        self._widths = [len(self._keeps) * sites, sites, sites, *drawn]
        self._steps = 0
        self.mean_counts = torch.zeros(games, readouts)

    def act(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        (games, sites), rounds = self._last_drive.shape, self._rounds
        residuals = self._twin.residuals[torch.randint(len(self._twin.residuals), (games, rounds))]
        # A few minutes hold few bursts; jitter keeps the decoder from learning them by heart.
        noise = residuals + 0.5 * residuals.abs().sqrt() * torch.randn_like(residuals)
        draws = [torch.randn(games, rounds * 2 * sites), torch.rand(games, rounds * sites)]
        draws.append((noise - self.mean_counts[:, None]).flatten(1))
        context = torch.cat(
            [self._history.flatten(1), self._last_drive, self._site_gains, *draws], 1
        )
        features, self._history, drive = self._respond(observations, context)
        with torch.no_grad():
            self._last_drive = drive.detach()
            self._steps += 1
            config = self._networks.config
            if config.center_spike_features:
                share = max(1 / self._steps, 1 - config.spike_centering_beta)
                self.mean_counts += share * features.view(games, rounds, -1).mean(1)
        return self._networks.decoder(features), context

    def logits(self, observations: Tensor, context: Tensor) -> Tensor:
        logits: Tensor = self._networks.decoder(self._respond(observations, context)[0])
        return logits

    def penalty(self) -> Tensor | float:
        return self._networks.decoder.penalty()

    def _respond(self, observations: Tensor, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The features of every round, and the history and drive after the last."""
        history, drive, site_gains, spread, phases, offsets = context.split(self._widths, 1)
        levels = self._networks.encoder.respond(self.see(observations))
        if self._networks.config.encoder_trainable:
            betas = betas_of(levels)
            levels = (betas.mean + betas.stddev * spread).clamp(0, 1)
        history, features = history.view(len(levels), len(self._keeps), -1), []
        by_round = (part.chunk(self._rounds, 1) for part in (levels, phases, offsets))
        for level, phase, offset in zip(*by_round, strict=True):
            frequencies_hz, amplitudes_ua = (self._low + level * self._span).chunk(2, 1)
            due = frequencies_hz * self._twin.step_s
            # Whole pulses go out, but the gradient is that of their mean number.
            pulses = due + ((due + phase).floor() - due).detach()
            last_drive, drive = drive, site_gains * self._twin.drive(pulses, amplitudes_ua, history)
            features.append(self._twin.expected(drive, last_drive) + offset)
            history = torch.lerp(pulses.detach()[:, None], history, self._keeps)
        return torch.cat(features, 1), history, drive


def pretrain(
    networks: Networks,
    twin: Twin,
    ranges: Ranges,
    game: Game,
    settings: PretrainSettings,
    seed: int,
    progress: Callable[[str, float], None],
    blank: bool = True,
) -> list[float]:
    """Train `networks` in place. Returns the mean counts to start centring from.

    Networks that are not `blank` keep what they know, and are not set to the teacher's features.
    """
    config, step_us = networks.config, round(twin.step_s * 1e6)
    steps, rate = settings.steps or _STEPS[settings.method], _LEARNING_RATES[settings.method]
    report = partial(progress, "Pretraining through the twin")
    optimizer = Adam((networks.parameters(), rate))
    if settings.method == "reward":
        at_once = min(settings.games, game.most_at_once or settings.games)
        with seeded(seed), closing(game.make_batch(at_once, step_us, True)) as games:
            student = Student(networks, twin, ranges, at_once)
            recipe = config.model_copy(update={"batch_size": 4 * max(at_once, 32), "num_epochs": 2})
            rollouts = steps // ROLLOUT_STEPS
            train_by_reward(
                games, student, networks.critic, optimizer, recipe, rollouts, seed, report
            )
        return list(student.mean_counts.mean(0).tolist())

    gamma = settings.discount(config.gamma)
    teacher = find_teacher(game, step_us, gamma, partial(progress, "Training a teacher"))
    encoder, fresh = networks.encoder, blank and config.encoder_trainable
    # The teacher's choices follow from the scalars, so a frame is left for live play to bring in.
    frames = bool(encoder.cnn) and not (fresh and config.encoder_use_scalars)

    def make_games(count: int, seed: int = 0) -> Batch:
        if not game.most_at_once:
            return game.make_batch(count, step_us, frames)
        recorded = min(_DEMONSTRATED_PER_STEP * steps, _MOST_DEMONSTRATED)
        recording = partial(progress, "Recording the teacher")
        return Demonstrations(game, teacher, step_us, frames, count, recorded, seed, recording)

    scalars_from = torch.eye(game.scalars, encoder.inputs), torch.zeros(game.scalars)
    if frames and fresh:
        seeing = partial(progress, "Learning to read frames")
        name = sight_name(networks, game, step_us, gamma)
        found = find_sight(networks, teacher, name, make_games, seeing)
        scalars_from = found.weight.detach(), found.bias.detach()
    with seeded(seed), closing(make_games(settings.games, seed)) as games:
        student = Student(networks, twin, ranges, settings.games)
        if frames:
            student.see = _unchanging_sight(encoder)
        elif encoder.cnn:
            encoder.trunk.state_dict()["0.weight"][:, game.scalars :] = 0
            spread = scalars_from[0].repeat(1, len(encoder.views))
            student.see = lambda observations: observations @ spread
        if fresh and config.hidden_size == HIDDEN:
            _borrow_features(encoder, teacher, *scalars_from)
        _imitate(games, student, teacher, optimizer, steps, seed, report)
    return list(student.mean_counts.mean(0).tolist())


def _unchanging_sight(encoder: Encoder) -> Callable[[Tensor], Tensor]:
    """The twin's noise would teach a CNN little. Small pieces of a batch stay in the cache."""
    still = copy.deepcopy(encoder).requires_grad_(False)
    still.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return lambda observations: torch.cat([still.see(piece) for piece in observations.split(32)])


def _borrow_features(encoder: Encoder, teacher: Teacher, weight: Tensor, bias: Tensor) -> None:
    """Start from the teacher's hidden layers, given the map from the trunk's input to scalars."""
    learned = teacher.trunk[:-1].state_dict()
    learned["0.bias"] = learned["0.bias"] + learned["0.weight"] @ bias
    learned["0.weight"] = learned["0.weight"] @ weight
    encoder.trunk[:-1].load_state_dict(learned)


def _imitate(
    games: Batch,
    student: Student,
    teacher: Teacher,
    optimizer: Adam,
    steps: int,
    seed: int,
    report: Callable[[float], None],
) -> None:
    """The student plays, so it is taught in the states that its own mistakes lead to."""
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
        optimizer.rate_share = 1 - step / steps
        optimizer.step()
        observed = games.step(sample(logits.detach()).numpy())[0]
        report((step + 1) / steps)
