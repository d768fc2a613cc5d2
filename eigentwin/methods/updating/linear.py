"""The readings as a linear function of the standardised parameters, plus a normal residual.

The residual holds the noise, what is not linear, and whatever the parameters do not explain.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cholesky, eigh, solve, solve_triangular

from eigentwin.platform.storage import spill

_RIDGES = 10.0 ** np.arange(0, -13, -1)
_INFLATIONS = np.geomspace(1, 100, 95)
_MIN_LOG_RANGE = 2.5
_CHUNK_ROWS = 4096
_ROWS_PER_FEATURE = 3


@dataclass(frozen=True)
class LinearModel:
    """(readings - offset) / scale = t @ slope + N(0, covariance), with `slope` (targets, readings).

    The `logarithmic` columns enter by their logarithm.
    """

    offset: np.ndarray
    scale: np.ndarray
    slope: np.ndarray
    covariance: np.ndarray
    logarithmic: np.ndarray

    def centre(self, readings: np.ndarray) -> np.ndarray:
        return (apply_log(readings, self.logarithmic) - self.offset) / self.scale

    def restore(self, centred: np.ndarray) -> np.ndarray:
        return invert_log(centred * self.scale + self.offset, self.logarithmic)

    def inflate_covariance(self, ridge: float, inflation: float) -> "LinearModel":
        covariance = self.covariance * inflation
        covariance[np.diag_indices_from(covariance)] += ridge * inflation
        return replace(self, covariance=covariance)


@dataclass(frozen=True)
class ReadingNoise:
    """Each reading's typical noise variance: of its logarithm, in the `logarithmic` columns."""

    variance: np.ndarray
    logarithmic: np.ndarray

    @classmethod
    def from_readings(
        cls, clean: np.ndarray, noise_std: np.ndarray, given_mask: np.ndarray
    ) -> "ReadingNoise":
        """Model by its logarithm each reading with relative noise and a wide range.

        `given_mask` (readings,) marks the given values, for which the range alone decides.
        """
        relative_noise = noise_std / np.where(clean > 0, clean, np.nan)
        low = clean.min(axis=0)
        relative = (
            (np.ptp(relative_noise, axis=0) < 1e-9)
            & ((relative_noise[0] > 0) | given_mask)
            & (relative_noise[0] < 0.2)
        )
        columns = np.flatnonzero(relative & (clean.max(axis=0) > _MIN_LOG_RANGE * low))
        variance = np.mean(noise_std**2, axis=0)
        variance[columns] = relative_noise[0, columns] ** 2
        return cls(variance, columns)


class Regression:
    """Least squares of clean readings on features `t` (rows, features), with or without a fold of rows."""

    def __init__(self, t: np.ndarray, clean: np.ndarray, noise: ReadingNoise) -> None:
        self.logarithmic = noise.logarithmic
        if len(noise.logarithmic):
            clean = spill.apply_in_chunks(lambda rows: apply_log(rows, noise.logarithmic), clean)
        self.t = t
        self.clean = clean
        self.noise_variance = noise.variance
        self.mean = clean.mean(axis=0)
        variance = sum(((part - self.mean) ** 2).sum(axis=0) for part in _split_chunks(clean)) / len(clean)
        scale = np.maximum(np.sqrt(variance + noise.variance), 1e-6 * np.abs(self.mean))
        self.scale = np.where(scale > 0, scale, 1)
        self.gram = self._compute_gram(np.arange(len(t)))

    def _compute_gram(self, rows: np.ndarray) -> np.ndarray:
        gram = np.zeros((1 + self.t.shape[1] + len(self.mean),) * 2)
        for part in _split_chunks(rows):
            columns = np.hstack(
                [np.ones((len(part), 1)), self.t[part], (self.clean[part] - self.mean) / self.scale]
            )
            gram += columns.T @ columns
        return gram

    def fit(self, without: np.ndarray | None = None) -> LinearModel:
        gram = self.gram if without is None else self.gram - self._compute_gram(without)
        rows = gram[0, 0]
        count = 1 + self.t.shape[1]
        if rows < _ROWS_PER_FEATURE * count:
            weights, covariance = self._fit_ridge(
                np.delete(np.arange(len(self.t)), [] if without is None else without)
            )
        else:
            inputs = gram[:count, :count]
            cross = gram[:count, count:]
            weights = solve(inputs + 1e-12 * rows * np.eye(count), cross, assume_a="sym")
            explained = weights.T @ (cross - inputs @ weights / 2)
            covariance = (gram[count:, count:] - explained - explained.T) / (rows - count)
        covariance[np.diag_indices_from(covariance)] += self.noise_variance / self.scale**2
        return LinearModel(
            self.mean + weights[0] * self.scale, self.scale, weights[1:], covariance, self.logarithmic
        )

    def _fit_ridge(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ridge regression's weights and residual covariance, both by its leave-one-out errors.

        With about as many rows as features, least squares would mistake what is not linear for slopes.
        """
        t = self.t[rows]
        values = (self.clean[rows] - self.mean) / self.scale
        left, singular_values, right = np.linalg.svd(t - t.mean(axis=0), full_matrices=False)
        centred = values - values.mean(axis=0)
        projected = left.T @ centred
        floor = self.noise_variance / self.scale**2 + 1e-20

        def compute_loo_residuals(ridge: float) -> np.ndarray:
            shrinkage = singular_values**2 / (singular_values**2 + ridge)
            return (centred - (left * shrinkage) @ projected) / (1 - 1 / len(t) - left**2 @ shrinkage)[
                :, None
            ]

        ridges = len(t) * np.logspace(-8, 1, 19)
        ridge = min(
            ridges, key=lambda ridge: np.log(np.mean(compute_loo_residuals(ridge) ** 2, axis=0) + floor).sum()
        )
        slope = (right.T * (singular_values / (singular_values**2 + ridge))) @ projected
        loo_residuals = compute_loo_residuals(ridge)
        return np.vstack(
            [values.mean(axis=0) - t.mean(axis=0) @ slope, slope]
        ), loo_residuals.T @ loo_residuals / len(t)

    def compute_components(self, count: int, over_noise: bool) -> np.ndarray:
        """The leading principal directions of the readings, (readings, count), scaled to unit variance.

        Each reading is measured by its spread or, with `over_noise`, by its noise.
        """
        size = len(self.mean)
        noise = self.noise_variance / self.scale**2
        weight = np.maximum(noise, 1e-4) ** -0.5 if over_noise else np.ones(size)
        covariance = self.gram[-size:, -size:] * np.outer(weight, weight / len(self.t))
        variance, vectors = eigh(covariance, subset_by_index=(size - count, size - 1))
        vectors *= weight[:, None]
        return vectors / np.sqrt(variance + noise @ vectors**2 + 1e-10)


def select_inflation(model: LinearModel, t: np.ndarray, readings: np.ndarray) -> tuple[float, float]:
    """Return the ridge and the inflation that maximise the posterior density of held-out rows.

    A fitted covariance underestimates the residuals of new rows in some directions.
    """
    centred = model.centre(readings)
    best = (-np.inf, 1.0, 1.0)
    for ridge in _RIDGES:
        try:
            root = cholesky(
                model.inflate_covariance(ridge, 1).covariance,
                lower=True,
                overwrite_a=True,
                check_finite=False,
            )
        except np.linalg.LinAlgError:
            break
        whitened = solve_triangular(root, model.slope.T, lower=True, check_finite=False)
        information, basis = eigh(whitened.T @ whitened)
        projection = centred @ solve_triangular(
            root, whitened @ basis, lower=True, trans="T", check_finite=False
        )
        information = np.maximum(information, 0)
        truth = t @ basis
        # Each inflation moves the estimate along a line. Measured from its first, nothing large cancels.
        estimate = projection / (1 + information)
        error = estimate - truth
        precision = 1 + information / _INFLATIONS[:, None]
        shrink = (_INFLATIONS[:, None] - 1) / (_INFLATIONS[:, None] + information)
        squares = np.mean(error**2, axis=0) - 2 * shrink * np.mean(error * estimate, axis=0)
        squares += shrink**2 * np.mean(estimate**2, axis=0)
        scores = (np.log(precision) - precision * squares).sum(axis=1)
        if max(scores) <= best[0] + 1e-3 and ridge < 1e-5:
            break
        best = max(best, (max(scores), float(ridge), float(_INFLATIONS[np.argmax(scores)])))
    return best[1:]


def apply_log(readings: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Take the logarithm of `columns`. A reading that is not positive becomes an outlier."""
    if len(columns):
        readings = readings.copy()
        readings[:, columns] = np.log(np.maximum(readings[:, columns], 1e-300))
    return readings


def invert_log(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    readings = values.copy()
    readings[:, columns] = np.exp(readings[:, columns])
    return readings


def _split_chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, 1 + len(rows) // _CHUNK_ROWS)
