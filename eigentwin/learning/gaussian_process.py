"""Gaussian process regression with a linear trend (universal kriging) and a Matérn 5/2 kernel.

The hyperparameters maximise the restricted likelihood (Harville, 1974). scikit-learn's regressor has no
trend, no closed-form leave-one-out residuals and no nugget per output.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import eigh, null_space
from scipy.linalg.lapack import dposv

from eigentwin.learning.matern import compute_length_scale_gradient, compute_matern52

NUGGET_GRID = 10.0 ** np.arange(-11, 3, 0.5)
"""The nuggets from which each output takes its own: from interpolation to nothing but noise."""
_PREDICTION_ROWS = 512
"""Rows per block of a prediction, which bounds the size of the cross-correlation matrix."""


@dataclass(frozen=True)
class GaussianProcess:
    """A fitted regression of several outputs that share one kernel.

    Attributes:
        inputs: (rows, axes).
        length_scales: (axes,). An infinite one disables its axis.
        coefficients: (terms, outputs), of the trend.
        weights: (rows, outputs), of the correlation with each training row.
    """

    inputs: np.ndarray
    length_scales: np.ndarray
    coefficients: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(
        cls,
        inputs: np.ndarray,
        outputs: np.ndarray,
        trend: np.ndarray,
        length_scales: np.ndarray,
        nugget: float,
    ) -> GaussianProcess:
        """Fit `outputs` (rows, outputs) with a known `nugget` and the regressors `trend` (rows, terms)."""
        solution = _solve_correlation(inputs / length_scales, nugget, np.column_stack([outputs, trend]))[0]
        solved_outputs, solved_trend = np.hsplit(solution, [outputs.shape[1]])
        coefficients = np.linalg.solve(_compute_information(trend, solved_trend), trend.T @ solved_outputs)
        return cls(inputs, length_scales, coefficients, solved_outputs - solved_trend @ coefficients)

    @classmethod
    def fit_nuggets(
        cls, inputs: np.ndarray, outputs: np.ndarray, trend: np.ndarray, length_scales: np.ndarray
    ) -> tuple[GaussianProcess, np.ndarray]:
        """Fit each output with its most likely nugget of `NUGGET_GRID`, from one eigendecomposition.

        Returns:
            The process, and the leave-one-out residuals (rows, outputs): each row minus its prediction
            from the other rows (Dubrule, 1983).
        """
        correlation = compute_matern52(inputs / length_scales, inputs / length_scales)
        contrasts = null_space(trend.T)
        eigenvalues, eigenvectors = eigh(contrasts.T @ correlation @ contrasts, driver="evd")
        eigenvectors = contrasts @ eigenvectors
        projected = eigenvectors.T @ outputs
        precisions = 1 / (np.maximum(eigenvalues, 0)[:, None] + NUGGET_GRID)
        deviance = np.log(precisions.T @ projected**2 + 1e-300) - np.log(precisions).mean(axis=0)[:, None]
        best = deviance.argmin(axis=0)
        weights = eigenvectors @ (precisions[:, best] * projected)
        coefficients = np.linalg.lstsq(trend, outputs - correlation @ weights - NUGGET_GRID[best] * weights)[
            0
        ]
        loo_residuals = weights / (eigenvectors**2 @ precisions)[:, best]
        return cls(inputs, length_scales, coefficients, weights), loo_residuals

    def predict(self, inputs: np.ndarray, trend: np.ndarray) -> np.ndarray:
        """Return the posterior mean (rows, outputs) at `inputs` (rows, axes) with `trend` (rows, terms)."""
        training_points = self.inputs / self.length_scales
        blocks = np.array_split(inputs / self.length_scales, 1 + len(inputs) // _PREDICTION_ROWS)
        residuals = [compute_matern52(block, training_points) @ self.weights for block in blocks]
        return trend @ self.coefficients + np.concatenate(residuals)


@dataclass(frozen=True)
class HyperparameterSearch:
    """The settings of `fit_hyperparameters`.

    Attributes:
        initial_length_scales, initial_nuggets: L-BFGS-B starts from their most likely combination.
        length_scale_bounds, nugget_bounds: the limits of the search.
        tolerance, max_evaluations: L-BFGS-B's `ftol` and `maxfun`.
        normalise: whether the deviance is divided by the degrees of freedom. That shortens the first step,
            which matters when `max_evaluations` is small.
    """

    initial_length_scales: tuple[float, ...]
    initial_nuggets: tuple[float, ...]
    length_scale_bounds: tuple[float, float]
    nugget_bounds: tuple[float, float]
    tolerance: float = 1e-6
    max_evaluations: int = 15_000
    normalise: bool = False


def fit_hyperparameters(
    inputs: np.ndarray, outputs: np.ndarray, trend: np.ndarray, search: HyperparameterSearch
) -> tuple[np.ndarray, float]:
    """Return the length scales (axes,) and the nugget of maximum restricted likelihood.

    Each output has its own process variance and an equal weight. The cost is cubic in the rows, so pass a
    few hundred at most. If the trend explains every output, the first initial values are returned.
    """
    from scipy.optimize import minimize

    axis_count = inputs.shape[1]
    residuals = outputs - trend @ np.linalg.lstsq(trend, outputs)[0]
    is_nonlinear = residuals.std(axis=0) > 1e-6 * outputs.std(axis=0) + 1e-12 * np.abs(outputs).max(axis=0)
    if not is_nonlinear.any():
        return np.full(axis_count, float(search.initial_length_scales[0])), search.initial_nuggets[0]
    divisor = len(inputs) - trend.shape[1] if search.normalise else 1

    def compute_loss(log_values: np.ndarray) -> tuple[float, np.ndarray]:
        deviance, gradient = compute_deviance(log_values, inputs, residuals[:, is_nonlinear], trend)
        return deviance / divisor, gradient / divisor

    starts = [
        np.log([length_scale] * axis_count + [nugget])
        for length_scale, nugget in product(search.initial_length_scales, search.initial_nuggets)
    ]
    start = starts[0] if len(starts) == 1 else min(starts, key=lambda values: compute_loss(values)[0])
    bounds = np.log([search.length_scale_bounds] * axis_count + [search.nugget_bounds])
    options = {"ftol": search.tolerance, "maxfun": search.max_evaluations}
    optimum = np.exp(minimize(compute_loss, start, jac=True, bounds=bounds, options=options).x)
    return optimum[:-1], float(optimum[-1])


def compute_deviance(
    log_values: np.ndarray, inputs: np.ndarray, outputs: np.ndarray, trend: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return twice the negative restricted log likelihood, averaged over the outputs, and its gradient.

    `log_values` (axes + 1,) holds the log length scales and the log nugget. The process variances are
    profiled out, and constants are dropped.
    """
    points = inputs / np.exp(log_values[:-1])
    nugget = np.exp(log_values[-1])
    dof = len(inputs) - trend.shape[1]
    precision, log_determinant = _solve_correlation(points, nugget, np.eye(len(points)))
    solved_trend = precision @ trend
    information = _compute_information(trend, solved_trend)
    precision -= solved_trend @ np.linalg.solve(information, solved_trend.T)
    residuals = outputs - trend @ np.linalg.solve(information, solved_trend.T @ outputs)
    weights = precision @ residuals
    squares = np.maximum(np.vecdot(weights.T, residuals.T), 1e-300)
    deviance = dof * np.log(squares).mean() + log_determinant + np.linalg.slogdet(information)[1]
    kernel_gradient = precision - dof / len(squares) * (weights / squares) @ weights.T
    length_scale_gradient = compute_length_scale_gradient(points, kernel_gradient)
    return deviance, np.append(length_scale_gradient, nugget * np.trace(kernel_gradient))


def build_affine_trend(inputs: np.ndarray) -> np.ndarray:
    """Return the regressors (rows, 1 + axes) of a constant plus a linear function of `inputs`."""
    return np.column_stack([np.ones(len(inputs)), inputs])


def _solve_correlation(points: np.ndarray, nugget: float, right_side: np.ndarray) -> tuple[np.ndarray, float]:
    """Return (K + nugget I)⁻¹ `right_side` and ln det(K + nugget I), for the correlation K of `points`."""
    correlation = compute_matern52(points, points)
    correlation.flat[:: len(points) + 1] += nugget
    factor, solution, status = dposv(correlation.T, right_side, overwrite_a=True)
    if status:
        raise np.linalg.LinAlgError(f"The correlation matrix is not positive definite at nugget {nugget:g}.")
    return solution, 2 * np.log(factor.diagonal()).sum()


def _compute_information(trend: np.ndarray, solved_trend: np.ndarray) -> np.ndarray:
    """Return Fᵀ K⁻¹ F (terms, terms), with a ridge for collinear regressors such as a uniform field."""
    information = trend.T @ solved_trend
    return information + 1e-12 * np.diag(information.diagonal())
