"""Draws for a larger problem, from the model linearised at its modes, over the levels of the model error."""

import numpy as np

from eigentwin.methods.updating.likelihood.error_model import compute_log_density
from eigentwin.methods.updating.likelihood.gaussian import Gaussian, Linearisation
from eigentwin.methods.updating.likelihood.importance import resample_indices
from eigentwin.methods.updating.likelihood.observations import Observations
from eigentwin.methods.updating.likelihood.search import PosteriorModes
from eigentwin.methods.updating.truncated import TruncatedNormal

_MAX_COLLAPSED_READINGS = 64
"""A kind with more readings fixes its level so well that the parameters need not be integrated out."""
_MAX_COMPONENTS = 32
_MIN_COMPONENTS = 6
_COMPONENT_FLOPS = 6e6
"""The components of one measurement are limited to about this much work."""


def compute_level_likelihood(observations: Observations, best: PosteriorModes) -> np.ndarray:
    """Return the log likelihood (rows, 1, kinds, levels) with the parameters integrated out.

    Each kind's level varies in turn while the others stay at the mode's. Changing the variances by D, where
    the readings' marginal precision is P and g = P y, adds (g' (I + D P)⁻¹ D g - log det(I + D P)) / 2.
    """
    log_likelihood = observations.compute_level_likelihood(best.residual)
    kind_count, level_count = observations.error_model.sizes.shape
    if level_count == 1:
        return log_likelihood
    levels = np.broadcast_to(np.arange(level_count)[:, None], (len(observations), level_count, kind_count))
    for kind in range(kind_count):
        columns = np.flatnonzero(observations.kinds == kind)
        if not 0 < len(columns) <= _MAX_COLLAPSED_READINGS:
            continue
        subset = observations.select_readings(columns)
        precision, gradient = _compute_marginal_precision(best.model, best.gaussian, best.variance, columns)
        residual = best.residual[..., columns]
        variance = subset.compute_robust_variance(residual, levels)
        change = variance - best.variance[..., columns]
        matrix = np.eye(len(columns)) + change[..., None] * precision
        solution = np.linalg.solve(matrix, (change * gradient)[..., None])[..., 0]
        normal_evidence = (np.vecdot(gradient, solution) - np.linalg.slogdet(matrix)[1]) / 2
        # The ratio of the heavy-tailed density to the normal one that stands in for it.
        heavy = compute_log_density(
            residual, subset.base_variance[:, None], subset.compute_error_variance(levels)
        )
        correction = (heavy + 0.5 * (np.log(variance) + residual**2 / variance)).sum(axis=-1)
        log_likelihood[:, 0, kind] = normal_evidence + correction
    return log_likelihood


def estimate_levels(observations: Observations, modes: PosteriorModes) -> np.ndarray:
    """Return the posterior median (rows, 1, kinds) of each kind's level, at the best of `modes`."""
    log_likelihood = compute_level_likelihood(observations, modes.select_best())
    posterior = observations.error_model.compute_level_posterior(log_likelihood)
    return (posterior.cumsum(axis=-1) < 0.5).sum(axis=-1)


def _compute_marginal_precision(
    model: Linearisation, gaussian: Gaussian, variance: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the block for `columns` of the readings' marginal precision P, and those entries of P y."""
    variance = variance[..., columns]
    weighted = model.jacobian[..., columns, :] @ gaussian.inverse_root.mT / variance[..., None]
    precision = np.eye(len(columns)) / variance[..., None] - weighted @ weighted.mT
    return precision, model.extrapolate_residual(gaussian.mean)[..., columns] / variance


def _sample_component_levels(
    observations: Observations, level_likelihood: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    return observations.error_model.sample_levels(np.repeat(level_likelihood, count, axis=1), rng)


def sample_parameters(
    observations: Observations,
    modes: PosteriorModes,
    level_likelihood: np.ndarray,
    draw_count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return draws (rows, draws, parameters) inside the prior, and their levels (rows, draws, kinds)."""
    row_count, _, reading_count, state_size = modes.model.jacobian.shape
    affordable_count = _COMPONENT_FLOPS / (state_size**2 * (reading_count + state_size))
    count = int(np.clip(affordable_count, _MIN_COMPONENTS, _MAX_COMPONENTS))
    components = modes.take(np.arange(row_count), resample_indices(modes.compute_weights(), count, rng))
    levels = _sample_component_levels(observations, level_likelihood, count, rng)
    model = components.model
    gaussian = components.gaussian
    if not observations.error_model.is_zero:
        variance = observations.sample_variance(components.residual, levels, rng)
        model = Gaussian.solve(model, variance).update_sites(model, observations.bounded, step=0.7)
        gaussian = Gaussian.solve(model, variance)
    draws_each = -(-draw_count // count)
    draws = _sample_truncated(observations, model, gaussian, draws_each, rng)
    selected = rng.permutation(count * draws_each)[:draw_count]
    return draws.reshape(row_count, count * draws_each, -1)[:, selected], levels[:, selected // draws_each]


def _sample_truncated(
    observations: Observations, model: Linearisation, gaussian: Gaussian, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw (rows, components, count, parameters) one parameter after another, the least determined first.

    Each conditional has its site exchanged for the uniform prior (the Geweke-Hajivassiliou-Keane simulator).
    """
    size = observations.parameter_count
    order = np.argsort(-gaussian.variance[..., :size], axis=-1)
    factor = np.take_along_axis(gaussian.inverse_root[..., :size], order[..., None, :], axis=-1)
    root = np.asarray(np.linalg.qr(factor, mode="r")).mT
    root *= np.copysign(1, np.einsum("...ii->...i", root))[..., None, :]
    mean, site_precision, site_shift = (
        np.take_along_axis(values[..., :size], order, axis=-1)[..., None]
        for values in (gaussian.mean, model.site_precision, model.site_shift)
    )
    bounded = observations.bounded[order][..., None]
    normal = rng.standard_normal((*order.shape, count))
    draws = np.empty_like(normal)
    for index in range(size):
        centre = mean[..., index, :] + (root[..., index, None, :index] @ normal[..., :index, :])[..., 0, :]
        std = root[..., index, index, None]
        precision = np.maximum(std**-2 - site_precision[..., index, :], 1e-4)
        free_mean = centre + (site_precision[..., index, :] * centre - site_shift[..., index, :]) / precision
        truncated = TruncatedNormal(free_mean, precision**-0.5).from_normal(normal[..., index, :])[0]
        draws[..., index, :] = np.where(
            bounded[..., index, :], truncated, centre + std * normal[..., index, :]
        )
        normal[..., index, :] = (draws[..., index, :] - centre) / std
    return np.take_along_axis(draws, np.argsort(order, axis=-1)[..., None], axis=-2).mT


def sample_model_errors(
    observations: Observations,
    best: PosteriorModes,
    level_likelihood: np.ndarray,
    draw_count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return normalised model errors (rows, draws, readings), and their levels (rows, draws, kinds).

    Kinds with few readings draw their levels. The others keep the mode's variances, so that one
    factorisation serves every draw.
    """
    row_count = len(observations)
    kinds = observations.kinds
    base_variance = observations.base_variance[:, None]
    is_drawn = np.bincount(kinds, minlength=best.levels.shape[2]) <= _MAX_COLLAPSED_READINGS
    columns = np.flatnonzero(is_drawn[kinds])
    variance = np.where(is_drawn[kinds], base_variance, best.variance)
    is_unchanged = np.allclose(variance, best.variance, rtol=1e-9, atol=0)
    gaussian = best.gaussian if is_unchanged else Gaussian.solve(best.model, variance)
    levels = _sample_component_levels(observations, level_likelihood, _MAX_COMPONENTS, rng)
    levels = np.where(is_drawn, levels, best.levels)
    draws_each = -(-draw_count // _MAX_COMPONENTS)
    errors = np.zeros((row_count, _MAX_COMPONENTS * draws_each, len(kinds)))
    if len(columns):
        subset = observations.select_readings(columns)
        total_variance = subset.sample_variance(best.residual[..., columns], levels, rng)
        std = np.sqrt(np.maximum(total_variance - subset.base_variance[:, None], 0))
        precision, gradient = _compute_marginal_precision(best.model, gaussian, variance, columns)
        values, vectors = np.linalg.eigh(std[..., None] * precision * std[..., None, :])
        shrinkage = 1 / (1 + np.maximum(values, 0))[..., None, :]
        normal = rng.standard_normal((row_count, _MAX_COMPONENTS, draws_each, len(columns)))
        rotated = (std * gradient)[..., None, :] @ vectors * shrinkage + normal * np.sqrt(shrinkage)
        errors[..., columns] = (rotated @ vectors.mT * std[..., None, :]).reshape(row_count, -1, len(columns))
    error_fraction = np.maximum(1 - base_variance / variance, 0)
    if error_fraction.max() > 1e-9:
        whitened = (best.model.jacobian @ gaussian.inverse_root.mT)[:, 0]
        normal = rng.standard_normal((*errors.shape[:2], whitened.shape[2]))
        residual = (
            best.model.extrapolate_residual(gaussian.mean)
            + (errors / variance @ whitened - normal) @ whitened.mT
        )
        errors += error_fraction * residual + np.sqrt(error_fraction * base_variance) * rng.standard_normal(
            errors.shape
        )
    selected = rng.permutation(errors.shape[1])[:draw_count]
    return errors[:, selected], levels[:, selected // draws_each]
