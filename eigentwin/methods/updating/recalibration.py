"""Fit the base distribution's location and scale to the 5 % and 95 % quantiles of held-out latents.

The flow maps the truth of a held-out case to a latent, which is standard normal if it is calibrated.
"""

from dataclasses import dataclass

import numpy as np

MIN_ROWS = 20
_UPPER_QUANTILE, _DENSITY = 1.6449, 0.10314
"""The standard normal's 95 % quantile, and its density there."""


@dataclass(frozen=True)
class Recalibration:
    """The mean and the standard deviation (targets,) of the flow's base distribution."""

    shift: np.ndarray
    stretch: np.ndarray

    @classmethod
    def build_identity(cls, target_count: int) -> "Recalibration":
        return cls(np.zeros(target_count), np.ones(target_count))

    @classmethod
    def fit(cls, latents: np.ndarray) -> "Recalibration":
        """Fit to `latents` (noisy copies, rows, targets). The scale is never below 1.

        The common scale is raised by its standard error, like a tolerance limit, so that few rows give wide
        intervals. The differences between targets are shrunk by the James-Stein estimator.
        """
        row_count, target_count = latents.shape[1:]
        if row_count < MIN_ROWS:
            return cls.build_identity(target_count)
        low, high = np.quantile(latents, [0.05, 0.95], axis=(0, 1))
        below = (latents < low).mean(axis=0)
        above = (latents > high).mean(axis=0)
        shift_variance = (above - below).var(axis=0).mean() / row_count / (2 * _DENSITY) ** 2
        outside = (above + below) / (2 * _DENSITY * _UPPER_QUANTILE)
        log_stretch = np.log(np.maximum(high - low, 1e-3) / (2 * _UPPER_QUANTILE))
        common = log_stretch.mean() + outside.mean(axis=1).std() / np.sqrt(row_count)
        deviations = _shrink_estimates(
            log_stretch - log_stretch.mean(), outside.var(axis=0).mean() / row_count
        )
        return cls(
            _shrink_estimates((low + high) / 2, shift_variance), np.exp(np.maximum(common + deviations, 0))
        )

    def __call__(self, latents: np.ndarray) -> np.ndarray:
        return self.shift + self.stretch * latents


def _shrink_estimates(estimates: np.ndarray, null_variance: float) -> np.ndarray:
    """`null_variance` is the variance that each estimate would have if all were truly zero."""
    return estimates * max(0.0, 1 - null_variance / max(float(np.mean(estimates**2)), 1e-300))
