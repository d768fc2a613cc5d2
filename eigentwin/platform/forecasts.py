"""A method's predictive distribution of one target, with its proper scoring rule. A lower loss is better.

Under a proper rule no forecast has a lower expected loss than the true distribution (Gneiting and Raftery,
JASA 102, 2007), so a model gains nothing by claiming more or less certainty than it has.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

DRAWS = 256
"""Posterior draws for each case."""
LEVELS = (0.05, 0.5, 0.95)


@dataclass(frozen=True)
class Draws:
    """Draws of a number, (rows, draws)."""

    values: np.ndarray

    def loss(self, truth: np.ndarray) -> np.ndarray:
        """The scaled CRPS, E|X - y| / E|X - X'| + ln E|X - X'| / 2 (Bolin and Wallin, 2023), for y (rows,).

        Its differences have no unit, and halving an error counts the same for a well and a poorly known one.
        """
        ordered = np.sort(self.values.astype(float), axis=1)
        count = self.values.shape[1]
        centred = ordered - ordered[:, :1]
        mean_difference = centred @ (2 * np.arange(count) + 1 - count) * 2 / (count * (count - 1))
        mean_difference = np.maximum(mean_difference, 1e-12 * np.abs(ordered).max(axis=1) + 1e-100)
        return np.abs(ordered - truth[:, None]).mean(axis=1) / mean_difference + np.log(mean_difference) / 2


@dataclass(frozen=True)
class Classes:
    """The `probabilities` (rows, classes) of the classes with these `names`."""

    names: tuple[str, ...]
    probabilities: np.ndarray

    def loss(self, truth: np.ndarray) -> np.ndarray:
        """The Brier score for class names (rows,), or NaN where the name is empty and no class applies.

        A class that the model does not know counts as one that it ruled out.
        """
        is_true_class = truth[:, None] == np.array(self.names)
        brier = ((self.probabilities - is_true_class) ** 2).sum(axis=1) + ~is_true_class.any(axis=1)
        return np.where(truth == "", np.nan, brier)


@dataclass(frozen=True)
class Quantiles:
    """A field's `LEVELS` quantiles (rows, 3, points) at `points` (points, 3). A bare value is all three.

    `of` turns the true quantity into the field, (rows, points).
    """

    points: np.ndarray
    values: np.ndarray
    of: Callable[[np.ndarray], np.ndarray]

    def loss(self, truth: np.ndarray) -> np.ndarray:
        """The pinball loss, averaged over the levels and the points, in the field's unit."""
        error = self.of(truth)[:, None] - self.values
        return (error * (np.array(LEVELS)[:, None] - (error < 0))).mean(axis=(1, 2))


Forecast = Draws | Classes | Quantiles
