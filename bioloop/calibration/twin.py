"""The twin: a differentiable model of one culture, from recent stimulation to counts.

Each site turns its pulses into a drive, through an amplitude curve and its fatigue. Counts are
linear in this step's and the last step's drives. The noise is the fit's own residuals, so it has
the culture's bursts, with their real size and spread over electrodes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from bioloop.calibration.twin_data import Probes
from bioloop.learning.adam import Adam
from bioloop.rig.wiring import Wiring

FATIGUE_TIMES_S = (0.3, 3.0)
_FIT_STEPS = 60
# Finer current steps than this make no difference to an amplitude curve.
_COARSE_STEP_UA = 0.1
# Every fifth block of this many steps is held out of the fit, and scores it.
_BLOCK_STEPS = 20


@dataclass(frozen=True)
class TwinScore:
    steps: int
    held_out_r2: float
    """Share of the held-out counts' variance that the twin explains."""
    held_out_r2_between_bursts: float
    """The same without the busiest tenth of steps."""


class Twin(nn.Module):
    gains: Tensor
    residuals: Tensor

    def __init__(self, wiring: Wiring, step_us: int, current_step_ua: float = 0) -> None:
        super().__init__()
        self._current_step_ua = current_step_ua
        sites = len(wiring.encoding)
        self.step_s = step_us / 1e6
        self._slots = step_us / wiring.slot_us
        self._top_ua = torch.tensor(wiring.max_amplitudes_ua)
        self.keeps = np.exp(-self.step_s / np.array(FATIGUE_TIMES_S))
        self.curves = nn.Parameter(torch.zeros(2, sites))
        self.fatigue = nn.Parameter(torch.zeros(1 + len(FATIGUE_TIMES_S), 1 + sites))

    def drive(self, pulses: Tensor, amplitudes_ua: Tensor, history: Tensor) -> Tensor:
        """`history` is step by fatigue time by site: the running mean of earlier steps' pulses."""
        if (step_ua := self._current_step_ua) >= _COARSE_STEP_UA:
            # The device rounds, but the gradient is that of the amplitude asked for.
            rounded_ua = (amplitudes_ua / step_ua).round() * step_ua
            amplitudes_ua = amplitudes_ua + (rounded_ua - amplitudes_ua).detach()
        steepness, midpoint = 6 * self.curves[0].exp(), 0.7 + 0.3 * self.curves[1]
        recruited = torch.sigmoid(steepness * (amplitudes_ua / self._top_ua - midpoint))
        # Sites share one fatigue and differ from it only as far as the data insist.
        tiring = 0.3 * (2 * self.fatigue[:, :1] + self.fatigue[:, 1:]).exp()
        load = (torch.cat([pulses[:, None], history], 1) * tiring).sum(1) / self._slots
        drive: Tensor = pulses * recruited / (1 + load)
        return drive

    def expected(self, drive: Tensor, last_drive: Tensor) -> Tensor:
        return _terms(drive, last_drive) @ self.gains

    def history_of(self, pulses: np.ndarray) -> np.ndarray:
        keeps = self.keeps[:, None]
        history = np.zeros((len(pulses), len(keeps), pulses.shape[1]))
        for step in range(1, len(pulses)):
            history[step] = keeps * history[step - 1] + (1 - keeps) * pulses[step - 1]
        return history


def fit_twin(runs: Sequence[Probes], wiring: Wiring, step_us: int) -> tuple[Twin, TwinScore]:
    twin = Twin(wiring, step_us, runs[-1].current_step_ua)

    def joined(parts: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.concatenate(parts)).float()

    pulses = joined([run.pulses for run in runs])
    amplitudes_ua = joined([run.amplitudes_ua for run in runs])
    history = joined([twin.history_of(run.pulses) for run in runs])
    # A run's first step has no step before it.
    usable = joined([run.usable & (np.arange(len(run.usable)) > 0) for run in runs]).bool()
    counts = joined([run.counts for run in runs])[usable]
    held_out = torch.arange(len(counts)) // min(_BLOCK_STEPS, 1 + len(counts) // 10) % 5 == 4

    def terms() -> Tensor:
        drive = twin.drive(pulses, amplitudes_ua, history)
        return _terms(drive, drive.roll(1, 0))[usable]

    optimizer = Adam((twin.parameters(), 0.08))
    trust = _trust(counts - counts.median(0).values)
    for _ in range(_FIT_STEPS):
        current, weights = terms(), trust * ~held_out
        errors = counts - current @ _gains(current.detach(), counts, weights)
        prior = sum(parameter.square().sum() for parameter in twin.parameters())
        optimizer.zero_grad()
        ((weights * errors.square().sum(1)).sum() + prior).backward()
        optimizer.step()
        trust = _trust(errors.detach())

    twin.requires_grad_(False)
    current = terms()
    errors = counts - current @ _gains(current, counts, trust * ~held_out)
    calm = counts.sum(1) <= counts.sum(1).quantile(0.9)
    score = TwinScore(len(counts), *(_r2(errors, counts, s) for s in (held_out, held_out & calm)))
    twin.gains = _gains(current, counts, trust)
    twin.residuals = counts - current @ twin.gains
    return twin, score


def _terms(drive: Tensor, last_drive: Tensor) -> Tensor:
    return torch.cat([torch.ones(len(drive), 1), drive, last_drive], 1)


def _trust(errors: Tensor) -> Tensor:
    """Cauchy weights: a network burst says little about what a pulse evokes."""
    size = errors.square().sum(1)
    return 1 / (1 + size / (3 * size.median() + 1e-3))


def _gains(terms: Tensor, counts: Tensor, weights: Tensor) -> Tensor:
    weighted = terms.T * weights
    gains: Tensor = torch.linalg.solve(
        weighted @ terms + torch.eye(len(weighted)), weighted @ counts
    )
    return gains


def _r2(errors: Tensor, counts: Tensor, steps: Tensor) -> float:
    if steps.sum() < 2 or not counts[steps].var(0).any():
        return 0.0
    return round(1 - float(errors[steps].var(0).sum() / counts[steps].var(0).sum()), 4)
