"""The hierarchical prior on the variances of the error groups, and its update from one measurement.

Each group's variance has a scaled inverse chi-square prior, so its weights are t-distributed. The scales of
the model-error groups share one unknown factor, with a prior of the same heavy-tailed family.
"""

from dataclasses import dataclass

import numpy as np

_LOG_FACTORS = np.linspace(np.log(1 / 64), np.log(1024), 49)
"""The quadrature nodes of the shared variance factor: an eighth of the expected size to 32 times it."""


@dataclass(frozen=True)
class VariancePrior:
    """The prior of each group's variance. Arrays are (groups,).

    Attributes:
        expected: the prior's scale.
        dof: its degrees of freedom, which is the number of readings that it is worth.
        upper_dof: the same where the readings indicate a larger variance. It may be smaller.
        is_model_error: the groups whose `expected` is multiplied by the shared factor.
        can_shrink: those of them to which a factor below 1 applies too.
        factor_dof: the degrees of freedom of the shared factor's prior. Infinity fixes the factor at 1.
    """

    expected: np.ndarray
    dof: np.ndarray
    upper_dof: np.ndarray
    is_model_error: np.ndarray
    can_shrink: np.ndarray
    factor_dof: float

    @property
    def infers_factor(self) -> bool:
        return bool(np.isfinite(self.factor_dof))


@dataclass(frozen=True)
class VarianceEstimate:
    """The inferred variances. Arrays are (groups,).

    Attributes:
        variance: what the predictions use.
        observed_variance: the same if every model-error group could shrink. It describes the error at the
            gauges, without the allowance for other locations.
        dof: the posterior degrees of freedom.
        explained_count: the effective number of readings that each group explains.
        factor: the shared factor.
    """

    variance: np.ndarray
    observed_variance: np.ndarray
    dof: np.ndarray
    explained_count: np.ndarray
    factor: float = 1.0


def update_variances(prior: VariancePrior, squares: np.ndarray, counts: np.ndarray) -> VarianceEstimate:
    """Take one step of MacKay's (1992) fixed point.

    Args:
        squares: (groups,), the sum of squares of each group's posterior mean weights.
        counts: (groups,), the effective number of its weights that the readings determine.
    """
    factor = _infer_shared_factor(prior, squares, counts) if prior.infers_factor else 1.0
    expected = _scale_expected(prior, factor)
    dof = np.where(squares > counts * expected, prior.upper_dof, prior.dof)
    variance = (dof * expected + squares) / (dof + counts)
    shrunk = prior.expected * np.where(prior.is_model_error, factor, 1)
    observed_variance = (dof * shrunk + squares) / (dof + counts)
    return VarianceEstimate(variance, observed_variance, dof + counts, counts, factor)


def compute_effective_dof(variances: np.ndarray, dof: np.ndarray, total: float) -> float:
    """Return the degrees of freedom of a `total` variance with uncertain parts (Satterthwaite, 1946)."""
    return float(total**2 / max((variances**2 / dof).sum(), 1e-12 * total**2, 1e-300))


def _scale_expected(prior: VariancePrior, factor: float | np.ndarray) -> np.ndarray:
    factors = np.where(prior.can_shrink, factor, np.maximum(factor, 1))
    return prior.expected * np.where(prior.is_model_error, factors, 1)


def _infer_shared_factor(prior: VariancePrior, squares: np.ndarray, counts: np.ndarray) -> float:
    """Return the geometric posterior mean of the shared factor, with the groups' variances integrated out.

    A group contributes the Student-t likelihood of `counts` values with the sum of squares `squares`,
    relative to its maximum.
    """
    groups = prior.is_model_error & (counts > 1e-6) & (squares > 0)
    counts = counts[groups]
    ratios = _scale_expected(prior, np.exp(_LOG_FACTORS)[:, None])[:, groups] * counts / squares[groups]
    dof = np.where(ratios < 1, prior.upper_dof[groups], prior.dof[groups])
    log_likelihood = dof * np.log(ratios) - (dof + counts) * np.log((dof * ratios + counts) / (dof + counts))
    log_prior = -prior.factor_dof * (_LOG_FACTORS + np.exp(-_LOG_FACTORS))
    log_posterior = (log_likelihood.sum(axis=1) + log_prior) / 2
    return float(np.exp(np.average(_LOG_FACTORS, weights=np.exp(log_posterior - log_posterior.max()))))
