"""Find the posterior's modes by Gauss-Newton iterations from several starts, with robust weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from eigentwin.methods.updating.likelihood.gaussian import Gaussian, Linearisation
from eigentwin.methods.updating.likelihood.observations import Observations
from eigentwin.platform.parameters import EDGE

_MIN_REDUNDANCY = 0.1
"""A residual is divided by the square root of 1 - leverage, which is at least this."""
_DAMPED_SITE_STEP = 0.6
"""Parallel site updates oscillate between correlated parameters, so the last iterations damp them."""


@dataclass(frozen=True)
class PosteriorModes:
    """Where each start ended. Arrays begin with axes (rows, starts).

    Attributes:
        residual: Of each reading, scaled up to the size that it would have had without the fit.
        levels: The most probable level of each kind's model error.
        variance: Of each reading, at those levels, by iteratively reweighted least squares.
        log_density: The posterior's, up to a constant.
    """

    model: Linearisation
    gaussian: Gaussian
    residual: np.ndarray
    levels: np.ndarray
    variance: np.ndarray
    log_density: np.ndarray

    def take(self, rows: np.ndarray, points: np.ndarray) -> "PosteriorModes":
        arrays = (self.residual, self.levels, self.variance, self.log_density)
        selected = (array[rows[:, None], points] for array in arrays)
        return PosteriorModes(self.model.take(rows, points), self.gaussian.take(rows, points), *selected)

    @classmethod
    def concatenate(cls, parts: Sequence["PosteriorModes"]) -> "PosteriorModes":
        """Join the starts of `parts`."""
        return cls(
            Linearisation.concatenate([part.model for part in parts]),
            Gaussian.concatenate([part.gaussian for part in parts]),
            np.hstack([part.residual for part in parts]),
            np.hstack([part.levels for part in parts]),
            np.hstack([part.variance for part in parts]),
            np.hstack([part.log_density for part in parts]),
        )

    def select_best(self) -> "PosteriorModes":
        if self.log_density.shape[1] == 1:
            return self
        return self.take(np.arange(len(self.log_density)), self.log_density.argmax(axis=1)[:, None])

    def compute_weights(self) -> np.ndarray:
        """Return each start's share (rows, starts) of the posterior mass, by Laplace's approximation."""
        mean = self.gaussian.mean
        offsets = (mean[:, None] - mean[:, :, None]) @ self.gaussian.root
        multiplicity = np.exp(-0.5 * np.vecdot(offsets, offsets) / np.sqrt(mean.shape[2])).sum(axis=2)
        log_mass = self.log_density - self.gaussian.half_log_determinant
        weights = np.exp(log_mass - log_mass.max(axis=1, keepdims=True)) / multiplicity
        return weights / weights.sum(axis=1, keepdims=True)


def linearise_starts(observations: Observations, starts: np.ndarray) -> Linearisation:
    """Linearise at `starts` (rows, starts, parameters), with standard normal sites."""
    state = np.pad(starts, ((0, 0), (0, 0), (0, len(observations.bounded) - starts.shape[2])))
    return Linearisation(state, *observations.linearise(state), np.ones_like(state), np.zeros_like(state))


def find_modes(
    observations: Observations,
    model: Linearisation,
    iteration_count: int,
    fixed_levels: np.ndarray | None = None,
) -> PosteriorModes:
    """Iterate from each point of `model`.

    Unless the levels (rows, 1, kinds) are fixed, each iteration fits them to the current residuals. Those
    are large at first, which anneals the search.
    """
    is_linear = observations.surrogate.kind == "linear" and not observations.sorted_groups
    step = np.ones(model.state.shape[:2])
    residual = np.zeros_like(model.residual) if is_linear else model.residual
    for iteration in range(iteration_count):
        levels, variance = _fit_variance(observations, residual, fixed_levels)
        gaussian = Gaussian.solve(model, variance)
        if is_linear:  # which may be large, so the leverage is averaged over the readings
            leverage = (1 - model.site_precision * gaussian.variance).sum(
                axis=-1, keepdims=True
            ) / residual.shape[2]
            model = replace(model, state=gaussian.mean, residual=model.extrapolate_residual(gaussian.mean))
        else:
            loadings = model.jacobian @ gaussian.inverse_root.mT
            leverage = np.vecdot(loadings, loadings) / variance
            model, is_better = _try_step(
                observations, model, variance, step[..., None] * (gaussian.mean - model.state)
            )
            step = np.where(is_better, np.minimum(2 * step, 1), step / 3)
        residual = model.residual / np.sqrt(np.maximum(1 - leverage, _MIN_REDUNDANCY))
        # The first linear solve assumes the stated noise, under which a model error would distort the sites.
        if is_linear <= iteration < iteration_count - 1:
            is_early = fixed_levels is None and iteration < iteration_count / 2
            model = gaussian.update_sites(model, observations.bounded, 1.0 if is_early else _DAMPED_SITE_STEP)
    log_likelihood = observations.compute_level_likelihood(model.residual)
    log_density = observations.error_model.marginalise_levels(log_likelihood)[0]
    log_density += compute_log_prior(model.state, observations.bounded, tolerance=gaussian.variance)
    return PosteriorModes(model, gaussian, residual, levels, variance, log_density)


def compute_log_prior(state: np.ndarray, bounded: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    """Return the prior's log density, with a normal tail of variance `tolerance` beyond each bound."""
    excess = np.maximum(np.abs(state) - EDGE, 0)
    return -0.5 * np.where(bounded, excess**2 / tolerance, state**2).sum(axis=-1)


def _fit_variance(
    observations: Observations, residual: np.ndarray, fixed_levels: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    error_model = observations.error_model
    levels = np.zeros((*residual.shape[:2], len(error_model.sizes)), dtype=int)
    if error_model.is_zero:
        return levels, np.broadcast_to(observations.base_variance[:, None], residual.shape)
    if fixed_levels is not None:
        levels += fixed_levels
    elif error_model.is_inferred:
        levels = error_model.compute_level_posterior(observations.compute_level_likelihood(residual)).argmax(
            axis=-1
        )
    return levels, observations.compute_robust_variance(residual, levels)


def _try_step(
    observations: Observations, model: Linearisation, variance: np.ndarray, step: np.ndarray
) -> tuple[Linearisation, np.ndarray]:
    """Take each point's `step` if it lowers the weighted misfit. Return the model, and where it did."""
    state = model.state + step
    residual, jacobian = observations.linearise(state)
    change = ((residual**2 - model.residual**2) / variance).sum(axis=-1)
    change += (step * (model.site_precision * (state + model.state) - 2 * model.site_shift)).sum(axis=-1)
    is_worse = ~(change <= 1e-6)
    state[is_worse] = model.state[is_worse]
    residual[is_worse] = model.residual[is_worse]
    jacobian[is_worse] = model.jacobian[is_worse]
    return replace(model, state=state, residual=residual, jacobian=jacobian), ~is_worse
