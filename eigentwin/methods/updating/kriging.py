"""Kriging of many outputs with one kernel, and the distribution of its errors on held-out rows."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist

from eigentwin.learning.folds import assign_folds, iter_fold_masks
from eigentwin.learning.gaussian_process import (
    GaussianProcess,
    HyperparameterSearch,
    build_affine_trend,
    fit_hyperparameters,
)

FOLD_COUNT = 5
_MAX_HYPERPARAMETER_ROWS = 300


@dataclass(frozen=True)
class MultiOutputKriging:
    """A Gaussian process with an affine trend. `loo_residuals` (rows, outputs) are not stored."""

    process: GaussianProcess
    loo_residuals: np.ndarray

    @classmethod
    def fit(cls, inputs: np.ndarray, outputs: np.ndarray, length_scales: np.ndarray) -> "MultiOutputKriging":
        return cls(*GaussianProcess.fit_nuggets(inputs, outputs, build_affine_trend(inputs), length_scales))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self.process.predict(inputs, build_affine_trend(inputs))

    def linearise(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs (rows, outputs) and their gradients (rows, inputs, outputs)."""
        process = self.process
        scale = 5**0.5 / process.length_scales
        distance = cdist(inputs * scale, process.inputs * scale)
        decay = np.exp(-distance)
        rate = (1 + distance) * decay
        outputs = build_affine_trend(inputs) @ process.coefficients
        outputs += (rate + distance**2 / 3 * decay) @ process.weights
        slopes = rate[:, None] * (np.ascontiguousarray(process.inputs.T) - inputs[..., None])
        gradient = (slopes.reshape(inputs.size, -1) @ process.weights).reshape(*inputs.shape, -1)
        return outputs, gradient * scale[:, None] ** 2 / 3 + process.coefficients[1:]


def fit_cross_validated(inputs: np.ndarray, outputs: np.ndarray) -> tuple[MultiOutputKriging, np.ndarray]:
    """Return the fit to all rows, and each row's residual from a fit that excludes it."""
    residuals = np.empty_like(outputs)
    for mask in iter_fold_masks(assign_folds(np.arange(len(inputs)), FOLD_COUNT)):
        length_scales = fit_length_scales(inputs[~mask], outputs[~mask])
        residuals[mask] = MultiOutputKriging.fit(inputs, outputs, length_scales).loo_residuals[mask]
    return MultiOutputKriging.fit(inputs, outputs, fit_length_scales(inputs, outputs)), residuals


def fit_length_scales(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Return a length scale for each of the standardised `inputs`, from the first rows."""
    search = HyperparameterSearch(
        initial_length_scales=(2 * np.sqrt(inputs.shape[1]),),
        initial_nuggets=(1e-3,),
        length_scale_bounds=(0.1, 1000),
        nugget_bounds=(1e-10, 10),
        tolerance=1e-4,
        max_evaluations=30,
        normalise=True,
    )
    rows = slice(_MAX_HYPERPARAMETER_ROWS)
    return fit_hyperparameters(inputs[rows], outputs[rows], build_affine_trend(inputs[rows]), search)[0]


class ErrorDistribution:
    """An elliptical distribution with the covariance and the sizes of `errors` (rows, outputs).

    New errors leave the span of the known ones. A ridge, chosen on held-out rows, allows for that. An output
    whose error is below its `floor` counts as exact.
    """

    def __init__(self, errors: np.ndarray, floor: np.ndarray) -> None:
        self.scale = np.maximum(np.sqrt(np.mean(errors**2, axis=0)), floor)
        normalised = errors / self.scale
        ridges = 10.0 ** np.arange(-9, 0.1, 0.5)
        deviance = np.zeros(19)
        for validation_mask in iter_fold_masks(assign_folds(np.arange(len(errors)), FOLD_COUNT)):
            spectrum, vectors = eigh(
                normalised[~validation_mask].T @ normalised[~validation_mask] / (~validation_mask).sum()
            )
            variance = np.maximum(spectrum, 0) + ridges[:, None]
            deviance += (
                np.log(variance) + np.mean((normalised[validation_mask] @ vectors) ** 2, axis=0) / variance
            ).sum(1)
        self.ridge = ridges[deviance.argmin()]
        left, singular_values, right = np.linalg.svd(
            normalised / np.sqrt(len(normalised)), full_matrices=False
        )
        rank = max(1, int((singular_values**2 > self.ridge).sum()))
        self.root = singular_values[:rank, None] * right[:rank]
        self.radii = np.sqrt(len(normalised)) * np.linalg.norm(left[:, :rank], axis=1)

    @property
    def covariance(self) -> np.ndarray:
        normalised = self.root.T @ self.root + self.ridge * np.eye(len(self.scale))
        return normalised * np.outer(self.scale, self.scale)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        direction = rng.standard_normal((count, len(self.root)))
        direction /= np.linalg.norm(direction, axis=1, keepdims=True)
        outside = np.sqrt(self.ridge / len(self.root)) * rng.standard_normal((count, len(self.scale)))
        return rng.choice(self.radii, (count, 1)) * (direction @ self.root + outside) * self.scale
