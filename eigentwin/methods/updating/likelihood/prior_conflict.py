"""Scores of a conflict between a measurement and the priors: of each parameter, and of all together.

An inferred model error is independent between readings, so it does not account for a structure that differs
from the prior in the way that its parameters do. These scores detect that.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from eigentwin.methods.updating.faults import MIN_EDGE_SCORE, compute_normal_score
from eigentwin.methods.updating.likelihood.gaussian import Gaussian
from eigentwin.methods.updating.likelihood.observations import Observations
from eigentwin.methods.updating.likelihood.search import PosteriorModes
from eigentwin.platform.parameters import EDGE

MAX_UNEXPLAINED_VARIANCE = 0.1
"""A sensor or a prior is the cause only if the rest needs under this fraction of the allowed variance."""
_WIDE_PRIOR_STDS = (1.5, 3.0)
"""The alternatives to the priors, in prior standard deviations."""
_SURROGATE_ERROR_INFLATION = 3.0
"""The factor on the variance of the surrogate's error, whose heavy tails would set the joint threshold."""
_MIN_JOINT_DOF = 5
"""With fewer determined parameters, the scores of single priors suffice."""
_EDGE_EXCESS = 3.0
"""The edge score is most powerful at this many posterior standard deviations beyond a bound."""
_EDGE_DISTANCES = np.linspace(MIN_EDGE_SCORE, 12, 111)


@dataclass(frozen=True)
class PriorScores:
    """Normal deviates (rows, parameters) of each cavity, which is what the data say without that prior.

    Attributes:
        outside: For rejecting the prior.
        edge: For marking a parameter as beyond its bound. It allows for the number of parameters.
        bound_distance: The cavity's distance beyond the bound, in its standard deviations. Zero if unbounded.
    """

    outside: np.ndarray
    edge: np.ndarray
    bound_distance: np.ndarray


def compute_chi_square(
    observations: Observations, best: PosteriorModes, gaussian: Gaussian, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the chi-square (rows,), its degrees of freedom, and the whitened residuals (rows, readings).

    A normal prior counts as one more reading. A bounded parameter takes a degree of freedom as far as the
    data, and not its bounds, determine it.
    """
    bounded = observations.bounded
    residual = best.model.extrapolate_residual(gaussian.mean)[:, 0] / np.sqrt(variance)
    normal = gaussian.mean[:, 0, ~bounded]
    fitted_count = (1 - best.model.site_precision * gaussian.variance)[:, 0, bounded].sum(axis=1)
    dof = residual.shape[1] - fitted_count - observations.arbitrary_count
    return np.vecdot(residual, residual) + np.vecdot(normal, normal), dof, residual


def score_priors(observations: Observations, best: PosteriorModes) -> PriorScores:
    count = observations.parameter_count
    bounded = observations.bounded[:count]
    mean, precision = (values[:, 0, :count] for values in best.gaussian.compute_cavity(best.model))
    distance = np.where(
        bounded, (np.abs(mean) - EDGE) * np.sqrt(precision), np.abs(mean) / np.sqrt(1 + 1 / precision)
    )
    distance = np.maximum(distance, 0)
    outside_scores = distance
    bound_distance = distance * bounded
    if observations.error_model.is_inferred:
        # A wrong prior inflates the inferred model error, so the residual without that prior sets the scale.
        variance = best.variance[:, 0]
        total, dof, _ = compute_chi_square(observations, best, best.gaussian, variance)
        is_noisy = observations.error_model.sizes[observations.kinds, -1] > 0
        log_ratio = np.log(observations.base_variance / variance) * is_noisy
        noise_ratio = np.exp(log_ratio.sum(axis=1) / max(is_noisy.sum(), 1))[:, None]
        rest_dof = np.maximum(dof[:, None] - 1, 0.5)
        ratio = np.maximum((total[:, None] - distance**2) / rest_dof, noise_ratio)
        distance = distance / np.sqrt(np.where(rest_dof >= 1, ratio, 1))
        precision = precision / ratio
        # The normal deviate of Student's t, by Wallace's approximation.
        student_scores = np.sqrt(rest_dof * np.log1p(distance**2 / rest_dof))
        is_sole_cause = ratio <= np.maximum(MAX_UNEXPLAINED_VARIANCE, 2 * noise_ratio)
        outside_scores = np.where(is_sole_cause, student_scores, 0)
    edge_scores = np.zeros_like(distance)
    for row in np.flatnonzero((distance[:, bounded] > MIN_EDGE_SCORE).any(axis=1)):
        edge_scores[row, bounded] = score_edges(distance[row, bounded], precision[row, bounded] ** -0.5)
    return PriorScores(outside_scores, edge_scores, bound_distance)


def score_edges(distance: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Return the Neyman-Pearson scores (parameters,) of estimates `distance` times `std` beyond a bound.

    A parameter's likelihood ratio compares a value _EDGE_EXCESS posterior standard deviations beyond the
    bound with a draw from its uniform prior. Its score is the normal deviate of the expected number of
    parameters from the prior with a larger ratio, so undetermined ones use up few of the false alarms.
    """
    std = std[:, None]
    width = 2 * EDGE / std

    def integrate_tail(d: np.ndarray) -> np.ndarray:
        return np.exp(-(d**2) / 2) / np.sqrt(2 * np.pi) - d * ndtr(-d)

    def compute_log_ratio(d: np.ndarray) -> np.ndarray:
        null_density = (ndtr(-d) - ndtr(-d - width)) / width
        return -((d - _EDGE_EXCESS / np.hypot(1, std)) ** 2) / 2 - np.log(null_density)

    tail = 2 * (integrate_tail(_EDGE_DISTANCES) - integrate_tail(_EDGE_DISTANCES + width)) / width
    log_ratios = compute_log_ratio((_EDGE_DISTANCES[1:] + _EDGE_DISTANCES[:-1]) / 2).ravel()
    order = np.argsort(-log_ratios)
    probabilities = -np.diff(tail).ravel()[order]
    clipped = np.minimum(distance, _EDGE_DISTANCES[-1])[:, None]
    expected_count = np.interp(
        -compute_log_ratio(clipped)[:, 0], -log_ratios[order], probabilities.cumsum() - probabilities / 2
    )
    return np.where(distance > MIN_EDGE_SCORE, -ndtri(np.clip(expected_count, 1e-300, 0.5)), 0)


def score_bounded_priors(
    observations: Observations, best: PosteriorModes, max_prior_std: np.ndarray
) -> np.ndarray:
    """Return the score (rows,) of all bounded parameters together, under the fitted model error.

    All other coordinates are integrated out, each parameter at its `max_prior_std` (parameters,). Along an
    eigenvector of the remaining information, with eigenvalue l, the standardised estimate z has unit variance
    under the prior. The statistic is the log likelihood ratio of a prior with v more variance,
    sum(z² v l / (1 + l + v l)), which is nearly a scaled chi-square (Satterthwaite, 1946).
    """
    bounded = observations.bounded
    identity = np.eye(len(bounded))
    root = best.gaussian.root[:, 0]
    precision = root @ root.mT
    gradient = precision @ best.gaussian.mean[:, 0, :, None] - best.model.site_shift[:, 0, :, None]
    system = np.concatenate([precision - best.model.site_precision * identity, gradient], axis=2)
    error_count = observations.surrogate.error_factor.shape[1]
    variance = np.concatenate(
        [
            max_prior_std**2,
            np.ones(observations.arbitrary_count),
            np.full(error_count, _SURROGATE_ERROR_INFLATION),
        ]
    )
    nuisance_precision = (system[..., :-1] + identity / variance)[:, ~bounded][..., ~bounded]
    tested = system[..., np.append(bounded, True)]
    coupling = tested[:, ~bounded]
    reduced = tested[:, bounded] - coupling[..., :-1].mT @ np.linalg.solve(nuisance_precision, coupling)
    information, directions = np.linalg.eigh(reduced[..., :-1])
    information = np.maximum(information, 1e-9)
    squares = (directions.mT @ reduced[..., -1:])[..., 0] ** 2 / (information * (1 + information))
    added = _WIDE_PRIOR_STDS[-1] ** 2 * information
    weights = added / (1 + information + added)
    unit = np.vecdot(weights, weights) / weights.sum(axis=1)
    dof = weights.sum(axis=1) / unit
    return np.where(dof >= _MIN_JOINT_DOF, compute_normal_score(np.vecdot(weights, squares) / unit, dof), 0)


def score_wide_priors(
    observations: Observations, best: PosteriorModes, stated_variance: np.ndarray, whole_threshold: float
) -> np.ndarray:
    """Return sqrt(2 log Bayes factor) of wider priors and no model error, against the best fit.

    Both sides have normal priors. If the best fit has no model error to compete with, the score (rows,) is
    zero unless the wider priors fit the measurement.
    """
    is_parameter = np.arange(len(observations.bounded)) < observations.parameter_count

    def compute_evidence(prior_std: float, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        precision = np.broadcast_to(np.where(is_parameter, prior_std**-2, 1), best.model.state.shape)
        model = replace(best.model, site_precision=precision, site_shift=np.zeros(precision.shape))
        gaussian = Gaussian.solve(model, variance)
        chi_square = (model.extrapolate_residual(gaussian.mean) ** 2 / variance).sum(axis=(1, 2))
        chi_square += (precision * gaussian.mean**2).sum(axis=(1, 2))
        log_scale = np.log(variance).sum(axis=(1, 2)) - np.log(precision).sum(axis=(1, 2))
        return -(chi_square + log_scale) / 2 - gaussian.half_log_determinant[:, 0], chi_square

    fitted_evidence = np.maximum(
        compute_evidence(1.0, best.variance)[0], compute_evidence(1.0, stated_variance[:, None])[0]
    )
    log_factor = np.zeros(len(observations))
    for prior_std in _WIDE_PRIOR_STDS:
        evidence, chi_square = compute_evidence(prior_std, stated_variance[:, None])
        fits = compute_normal_score(chi_square, len(observations.columns)) < whole_threshold
        fits |= observations.error_model.is_inferred
        log_factor = np.maximum(log_factor, fits * (evidence - fitted_evidence))
    return np.sqrt(2 * log_factor)
