"""The normal posterior of a linearised model, with uniform priors approximated by expectation propagation.

Each coordinate's prior is a normal site, which for a bounded coordinate is fitted to the moments of the
truncated marginal (Cunningham, Hennig and Lacoste-Julien, 2011). Arrays start with axes (rows, points).
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy.linalg import lapack

from eigentwin.platform.parameters import EDGE

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(20)
_MIN_CAVITY_PRECISION = 1e-4
_MIN_SITE_PRECISION = 1e-3
_MAX_BATCHED_SIZE = 12
"""For larger matrices, a loop over LAPACK's triangular inverse is faster than NumPy's batched LU."""


@dataclass(frozen=True)
class _PointArrays:
    def take(self, rows: np.ndarray, points: np.ndarray) -> Self:
        """Select `points` (rows, selected) of the `rows` (rows,)."""
        return type(self)(*(getattr(self, field.name)[rows[:, None], points] for field in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the points of `parts`."""
        return cls(*(np.hstack([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True)
class Linearisation(_PointArrays):
    """The model linearised at `state`, and each coordinate's site exp(shift x - precision x² / 2)."""

    state: np.ndarray
    residual: np.ndarray
    jacobian: np.ndarray
    site_precision: np.ndarray
    site_shift: np.ndarray

    def extrapolate_residual(self, state: np.ndarray) -> np.ndarray:
        return self.residual - (self.jacobian @ (state - self.state)[..., None])[..., 0]


@dataclass(frozen=True)
class Gaussian(_PointArrays):
    """A posterior with precision `root @ root.T` and covariance `inverse_root.T @ inverse_root`."""

    mean: np.ndarray
    root: np.ndarray
    inverse_root: np.ndarray

    @classmethod
    def solve(cls, model: Linearisation, variance: np.ndarray) -> "Gaussian":
        """Return the posterior when the readings have independent errors of this `variance`."""
        std = np.sqrt(variance)
        whitened = model.jacobian / std[..., None]
        precision = whitened.mT @ whitened
        diagonal = np.einsum("...ii->...i", precision)
        diagonal += model.site_precision + 1e-13 * diagonal
        root = np.linalg.cholesky(precision)
        inverse_root = _invert_lower(root)
        gradient = (model.residual / std)[..., None, :] @ whitened
        gradient += (model.site_shift - model.site_precision * model.state)[..., None, :]
        return cls(model.state + (gradient @ inverse_root.mT @ inverse_root)[..., 0, :], root, inverse_root)

    @property
    def variance(self) -> np.ndarray:
        return np.einsum("...ij,...ij->...j", self.inverse_root, self.inverse_root)

    @property
    def half_log_determinant(self) -> np.ndarray:
        """Of the precision."""
        return np.log(np.einsum("...ii->...i", self.root)).sum(axis=-1)

    def compute_cavity(self, model: Linearisation) -> tuple[np.ndarray, np.ndarray]:
        """Return each coordinate's mean and precision without its own site: what the data alone say."""
        precision = np.maximum(1 / self.variance - model.site_precision, _MIN_CAVITY_PRECISION)
        return self.mean + (model.site_precision * self.mean - model.site_shift) / precision, precision

    def update_sites(self, model: Linearisation, bounded: np.ndarray, step: float = 1.0) -> Linearisation:
        """Move the `bounded` coordinates' sites a `step` towards their parallel update."""
        if not bounded.any():
            return model
        cavity_mean, cavity_precision = (values[..., bounded] for values in self.compute_cavity(model))
        mean, variance = compute_truncated_moments(cavity_mean, cavity_precision)
        new_precision = np.maximum(1 / variance - cavity_precision, _MIN_SITE_PRECISION)
        new_shift = new_precision * mean + cavity_precision * (mean - cavity_mean)
        precision = model.site_precision.copy()
        shift = model.site_shift.copy()
        precision[..., bounded] += step * (new_precision - precision[..., bounded])
        shift[..., bounded] += step * (new_shift - shift[..., bounded])
        return Linearisation(model.state, model.residual, model.jacobian, precision, shift)


def compute_truncated_moments(mean: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance of normal distributions truncated to ±EDGE.

    Quadrature about the mode stays accurate far outside the interval, where the closed form cancels.
    """
    mode = np.clip(mean, -EDGE, EDGE)
    slope = precision * (mean - mode)
    reach = 1 / (np.sqrt(precision) / 5.5 + np.abs(slope) / 16)
    low = np.maximum(-EDGE - mode, -reach)[..., None]
    high = np.minimum(EDGE - mode, reach)[..., None]
    offsets = (low + high) / 2 + (high - low) / 2 * _NODES
    weights = _WEIGHTS * np.exp(offsets * (slope[..., None] - precision[..., None] / 2 * offsets))
    weights /= weights.sum(axis=-1, keepdims=True)
    mean_offset = np.vecdot(weights, offsets)
    return mode + mean_offset, np.vecdot(weights, (offsets - mean_offset[..., None]) ** 2)


def _invert_lower(matrices: np.ndarray) -> np.ndarray:
    size = matrices.shape[-1]
    if size <= _MAX_BATCHED_SIZE:
        return np.linalg.inv(matrices)
    inverses = [lapack.dtrtri(matrix.T, lower=0)[0].T for matrix in matrices.reshape(-1, size, size)]
    return np.array(inverses).reshape(matrices.shape)
