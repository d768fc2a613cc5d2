"""Tempered sequential Monte Carlo, from an approximate posterior to the exact one.

Particles live in the space where the approximation is the standard normal. They are tempered from it
to the exact posterior (Del Moral, Doucet and Jasra, 2006) and moved by preconditioned
Crank-Nicolson steps (Cotter et al., 2013), whose acceptance does not fall with the number of parameters.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from eigentwin.platform.method import Progress, discard_progress

MAX_STAGES = 40
MAX_MOVES = 40
_EFFECTIVE_FRACTION = 0.5
"""The effective fraction of the particles that each temperature step keeps."""
_MAX_CORRELATION = 0.25
"""Particles are moved until their weights' rank correlation with those they started from is below this."""

WeightFunction = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From normal draws (draws, targets) to their parameters, and log(exact posterior / approximation)."""


@dataclass(frozen=True)
class TemperedDraws:
    """`temperature` is 1 once the exact posterior is reached. `memory` is the mean correlation of the last
    stage's particles with where they began it, over the coordinates or of the weights, whichever is larger.
    """

    draws: np.ndarray
    temperature: float
    stages: int
    memory: float

    @property
    def converged(self) -> bool:
        return self.temperature == 1 and self.memory < 0.5


def sample_tempered(
    compute_weights: WeightFunction,
    shape: tuple[int, int],
    rng: np.random.Generator,
    progress: Progress = discard_progress,
) -> TemperedDraws:
    """Draws of `shape` (draws, targets) from the exact posterior."""
    count = shape[0]
    normal = rng.standard_normal(shape)
    draws, log_weight = compute_weights(normal)
    temperature = 0.0
    step = 0.7
    stages = 0
    memory = 1.0
    with progress("Refining against the simulator", 1000) as advance:
        while temperature < 1 and stages < MAX_STAGES and np.isfinite(log_weight).any():
            rise = _find_temperature_step(log_weight, 1 - temperature)
            advance(int(1000 * (temperature + rise)) - int(1000 * temperature))
            temperature = 1.0 if rise == 1 - temperature else temperature + rise
            ticks = (rng.random() + np.arange(count)) / count
            indices = np.minimum(np.searchsorted(softmax(rise * log_weight).cumsum(), ticks), count - 1)
            normal = normal[indices]
            draws = draws[indices]
            log_weight = log_weight[indices]
            start = normal.copy()
            start_weight = log_weight.copy()
            stages = stages + 1
            for _ in range(MAX_MOVES * (3 if temperature == 1 else 1)):
                # Steps of several sizes serve both the well-fitted particles and those in a narrow corner.
                size = np.minimum(step * np.exp(0.5 * rng.standard_normal((count, 1))), 1)
                proposal = np.sqrt(1 - size**2) * normal + size * rng.standard_normal(shape)
                proposed, proposed_weight = compute_weights(proposal)
                is_accepted = np.log(rng.random(count)) < temperature * (proposed_weight - log_weight)
                normal[is_accepted], draws[is_accepted], log_weight[is_accepted] = (
                    proposal[is_accepted],
                    proposed[is_accepted],
                    proposed_weight[is_accepted],
                )
                step = min(1.0, step * np.exp(2 * (is_accepted.mean() - 0.25)))
                memory = _compute_correlation(
                    *(w.argsort().argsort()[:, None] for w in (start_weight, log_weight))
                )
                if temperature == 1:
                    memory = max(memory, _compute_correlation(start, normal))
                if memory < _MAX_CORRELATION:
                    break
    return TemperedDraws(draws, temperature, stages, memory)


def _find_temperature_step(log_weight: np.ndarray, max_step: float) -> float:
    solved = log_weight[np.isfinite(log_weight)]

    def compute_excess(rise: float) -> float:
        return 1 / np.sum(softmax(rise * solved) ** 2) - _EFFECTIVE_FRACTION * len(solved)

    return (
        max_step
        if compute_excess(max_step) >= 0
        else brentq(compute_excess, 0, max_step, xtol=1e-300, rtol=1e-3)
    )


def _compute_correlation(before: np.ndarray, after: np.ndarray) -> float:
    """The mean correlation of the columns. Particles that all began as one have not been shown to mix."""
    before = before - before.mean(axis=0)
    after = after - after.mean(axis=0)
    sizes = np.sqrt((before**2).sum(axis=0) * (after**2).sum(axis=0))
    return float(np.mean((before * after).sum(axis=0) / sizes)) if sizes.all() else 1.0
