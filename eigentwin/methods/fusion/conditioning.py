"""The posterior of a linear-Gaussian model of the stress at the gauges, with inferred variances.

The state at the gauges is `scale · (mean + basis @ weights + scatter)`. The weights form groups of one
variance each, and the scatter is independent between gauges. The iteration that infers the variances also
linearises readings of von Mises stress.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri

from eigentwin.instruments.gauges.instrument import Gauges
from eigentwin.methods.fusion.swaps import Swap, find_best_swap, group_exchangeable_gauges
from eigentwin.methods.fusion.variances import (
    VarianceEstimate,
    VariancePrior,
    compute_effective_dof,
    update_variances,
)

ITERATIONS = 10
SUSPECT_SCORE = 3.5
"""A reading this many standard deviations from its prediction takes no part in inferring the variances."""
OUTLIER_SCORE = 5.0
"""A reading that is still this far off under the inferred variances is excluded."""
LOCAL_TO_RMS_ERROR = 4.5
"""A local model error, relative to the largest strain, may be this many times the inferred one."""
SUSPECT_SWAP_GAIN = 8.0
"""An exchange of two gauges that lowers the chi-square by this much is tested with variances inferred
without them."""
MIN_SWAP_GAIN = OUTLIER_SCORE**2
"""Both gauges are excluded if their exchange then lowers the chi-square by this much."""
MIN_SWAP_TEST_GAUGES = 5
"""With fewer gauges, the others cannot predict an exchanged pair."""
INITIAL_INFLATION = 4.0
"""The iteration starts from this many times the expected errors, so that the modes do not absorb them."""
FIRST_ERROR_GROUP = 2
"""The groups before this one are the scale and the ensemble's modes."""


@dataclass(frozen=True)
class StatePrior:
    """The prior of the state at the gauges.

    Attributes:
        basis: (state, weights). Its first column is the mean.
        group_index: (weights,), the variance group of each weight.
        scatter: (state,), the size of each value's independent scatter, which is the last group.
        tolerance: a reading whose residual is below this fraction of the largest expected strain is never
            excluded. If the model error is inferred, its size sets the tolerance, and this one applies only
            to readings above their expected magnitude, which may be stress concentrations.
    """

    basis: np.ndarray
    group_index: np.ndarray
    scatter: np.ndarray
    variances: VariancePrior
    tolerance: float


@dataclass(frozen=True)
class ErrorSize:
    """Root mean squares at the gauges, relative to the expected readings.

    `model_error` has `dof` degrees of freedom. `noise` is the study's stated noise.
    """

    model_error: float
    dof: float
    noise: float


@dataclass(frozen=True)
class StatePosterior:
    """The posterior of the weights, given one measurement.

    Attributes:
        scale: the load level by which the state is multiplied.
        weights: (weights,), the mean. The first is near 1.
        prior_std: (weights,), under the inferred variances.
        whitened_loadings: (readings used, weights), the readings' sensitivity to the standardised weights,
            in units of the noise and the scatter.
        dof: the degrees of freedom of the predictive t distribution; infinite for a fixed `model_error`.
        outliers: for each excluded reading's index, the value that the other readings predict.
        swapped: for each outlier of two gauges that appear exchanged, the other gauge's index.
        loo_mean, loo_std: (readings,), each reading's prediction from the other gauges, at these variances.
    """

    scale: float
    weights: np.ndarray
    prior_std: np.ndarray
    whitened_loadings: np.ndarray
    variances: VarianceEstimate
    dof: float
    error_size: ErrorSize
    outliers: dict[int, float]
    swapped: dict[int, int]
    loo_mean: np.ndarray
    loo_std: np.ndarray

    def compute_covariance_root(self) -> np.ndarray:
        """Return R (weights, weights), where R Rᵀ is the posterior covariance of the weights."""
        precision = self.whitened_loadings.T @ self.whitened_loadings + np.eye(len(self.weights))
        return self.prior_std[:, None] * dtrtri(np.linalg.cholesky(precision), lower=True)[0].T

    def compute_covariance_reduction(self) -> np.ndarray:
        """Return V (readings used, weights), where the covariance is diag(`prior_std`)² − Vᵀ V (Woodbury)."""
        loadings = self.whitened_loadings
        factor = np.linalg.cholesky(loadings @ loadings.T + np.eye(len(loadings)))
        return dtrtri(factor, lower=True)[0] @ loadings * self.prior_std


def condition_on_readings(prior: StatePrior, gauges: Gauges, readings: np.ndarray) -> StatePosterior:
    """Return the posterior given one measurement (readings,), with NaN for the readings not to be used."""
    model = GaugeReadingModel(prior, gauges, readings)
    initial_inliers = model.find_inliers(np.ones(len(model.observed), bool))
    model.infer_variances(initial_inliers)
    inliers = model.find_inliers(initial_inliers)
    if (inliers != initial_inliers).any():
        model.infer_variances(inliers)
    swap = model.detect_swap(inliers) if prior.variances.infers_factor else None
    is_swapped = np.zeros(len(inliers), bool)
    swapped = {}
    if swap:
        is_swapped[np.r_[swap.first, swap.second]] = True
        inliers = inliers & ~is_swapped
        partners = gauges.site_of[model.observed[np.r_[swap.second, swap.first]]]
        swapped = dict(
            zip(model.observed[np.r_[swap.first, swap.second]].tolist(), partners.tolist(), strict=True)
        )
    predicted, std = model.predict(inliers)
    is_close = abs(model.values - predicted) < np.maximum(OUTLIER_SCORE * std, model.tolerance)
    is_plausible = inliers | (is_close & ~is_swapped)
    if (is_plausible != inliers).any():
        model.infer_variances(is_plausible)
    outliers = {
        int(model.observed[index]): predicted[index] * model.noise_std[index]
        for index in np.flatnonzero(~is_plausible)
    }
    return model.build_posterior(is_plausible, outliers, swapped)


class GaugeReadingModel:
    """The Gaussian model of one measurement. Readings are in units of their noise, the state of `scale`.

    A `mask` (observed,) selects the readings that are used among those with the indices `observed`.
    """

    def __init__(self, prior: StatePrior, gauges: Gauges, readings: np.ndarray) -> None:
        self.prior = prior
        self.gauges = gauges
        self.observed = np.flatnonzero(~np.isnan(readings))
        self.is_nonlinear = not np.isnan(readings[gauges.stresses]).all()
        # With an inferred model error, the first screening is strict, so that a fault cannot inflate it.
        is_inferred = prior.variances.infers_factor
        self.estimate = self._initialise_variances(1.0 if is_inferred else INITIAL_INFLATION)
        self._tolerance_fraction = 0.0 if is_inferred else prior.tolerance

        unit_readings = gauges.expected(prior.basis[:, 0])
        self.scale = _estimate_scale(gauges, readings, unit_readings)
        expected = self.scale * unit_readings
        self.noise_std = (gauges.deviation(expected) + 1e-4 * abs(expected))[self.observed]
        self.values = readings[self.observed] / self.noise_std
        self._to_strain = gauges.as_strains(np.ones(len(readings)))[self.observed]
        largest_strain = np.nanmax(abs(expected[self.observed]) * self._to_strain)
        self._largest_reading = np.nan_to_num(largest_strain / self._to_strain) / self.noise_std
        self._group_order = np.argsort(prior.group_index, kind="stable")
        self._group_ends = np.cumsum(np.bincount(prior.group_index, minlength=len(prior.variances.dof) - 1))
        self._linearise(prior.basis[:, 0])

    @property
    def tolerance(self) -> np.ndarray:
        """(observed,): the residuals that a local model error explains."""
        is_high = self._residual * self._loadings[:, 0] > 0
        fraction = np.maximum(self._tolerance_fraction, self.prior.tolerance * is_high)
        return fraction.clip(max=1) * self._largest_reading

    def _initialise_variances(self, inflation: float) -> VarianceEstimate:
        variance = self.prior.variances.expected.copy()
        variance[FIRST_ERROR_GROUP:] *= inflation**2
        return VarianceEstimate(variance, variance, self.prior.variances.dof, np.zeros(len(variance)))

    def _linearise(self, state: np.ndarray) -> None:
        jacobian = self.scale * self.gauges.compute_jacobian(state)[self.observed] / self.noise_std[:, None]
        self._loadings = jacobian @ self.prior.basis
        self._scatter_loadings = jacobian * self.prior.scatter
        self._residual = self.values - self._loadings[:, 0]
        blocks = np.vsplit(self._loadings.T[self._group_order], self._group_ends[:-1])
        # (groups, observed, observed): each group's covariance at unit variance
        self._components = np.array([block.T @ block for block in (*blocks, self._scatter_loadings.T)])

    def _compute_covariance(self) -> np.ndarray:
        return np.tensordot(self.estimate.variance, self._components, 1) + np.eye(len(self.observed))

    def _compute_precision(self, mask: np.ndarray) -> np.ndarray:
        """Return the inverse covariance of the readings in `mask`, padded with zeros for the others."""
        if mask.all():
            return np.linalg.inv(self._compute_covariance())
        block = np.ix_(mask, mask)
        precision = np.zeros((len(mask), len(mask)))
        precision[block] = np.linalg.inv(self._compute_covariance()[block])
        return precision

    def find_inliers(self, mask: np.ndarray) -> np.ndarray:
        """Remove the reading with the largest leave-one-out score from `mask`, until none is suspect.

        At most a third of the readings is removed.
        """
        mask = mask.copy()
        for _ in range(len(mask) // 3 - (~mask).sum()):
            precision = self._compute_precision(mask)
            loo_precision = precision.diagonal() + ~mask
            loo_residual = abs(precision @ self._residual) / loo_precision
            score = loo_residual * np.sqrt(loo_precision) * (loo_residual >= self.tolerance)
            if score.max() < SUSPECT_SCORE:
                break
            mask[score.argmax()] = False
        return mask

    def detect_swap(self, mask: np.ndarray) -> Swap | None:
        """Return two gauges whose readings fit only each other's position, if there are any.

        The variances are then those inferred from `mask` without the two; otherwise they are unchanged.
        """
        if len(set(self.gauges.site_of[self.observed]) - {-1}) < MIN_SWAP_TEST_GAUGES:
            return None
        groups = group_exchangeable_gauges(self.gauges, self.observed)
        precision = self._compute_precision(np.ones(len(mask), bool))
        suspect = find_best_swap(groups, self.values, self.noise_std, self._residual, precision)
        if suspect is None or suspect.gain < SUSPECT_SWAP_GAIN:
            return None
        pair = np.r_[suspect.first, suspect.second]
        reduced_mask = mask.copy()
        reduced_mask[pair] = False
        refitted = copy(self)
        refitted.infer_variances(reduced_mask)
        predicted, std = refitted.predict(reduced_mask)
        exchanged = (self.values * self.noise_std)[np.r_[suspect.second, suspect.first]] / self.noise_std[
            pair
        ]
        exchanged_scores = (exchanged - predicted[pair]) / std[pair]
        measured_scores = (self.values - predicted)[pair] / std[pair]
        gain = measured_scores @ measured_scores - exchanged_scores @ exchanged_scores
        if gain < MIN_SWAP_GAIN or abs(exchanged_scores).max() > SUSPECT_SCORE:
            return None
        self.infer_variances(reduced_mask)
        return suspect

    def infer_variances(self, mask: np.ndarray) -> None:
        """Update `estimate` from the readings in `mask`."""
        prior = self.prior
        if prior.variances.infers_factor:
            self.estimate = self._initialise_variances(INITIAL_INFLATION)
        for _ in range(ITERATIONS):
            variance = self.estimate.variance
            precision = self._compute_precision(mask)
            dual = precision @ self._residual
            squares = variance**2 * (self._components @ dual @ dual)
            counts = variance * np.tensordot(self._components, precision, 2)
            self.estimate = update_variances(prior.variances, squares, counts)
            if self.is_nonlinear:
                weights = variance[prior.group_index] * (dual @ self._loadings)
                scatter = variance[-1] * (dual @ self._scatter_loadings)
                self._linearise(prior.basis[:, 0] + prior.basis @ weights + prior.scatter * scatter)
        if prior.variances.infers_factor:
            self._tolerance_fraction = LOCAL_TO_RMS_ERROR * self._compute_error_size(mask).model_error

    def predict(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation (observed,) of every reading, given those in `mask`."""
        covariance = self._compute_covariance()
        gain = covariance @ self._compute_precision(mask)
        variance = covariance.diagonal() - (gain * covariance).sum(axis=1)
        return self._loadings[:, 0] + gain @ self._residual, np.sqrt(variance.clip(0))

    def predict_leave_one_out(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `predict` without each reading's own gauge (Rasmussen and Williams, 2006, Eq. 5.12)."""
        mean, std = self.predict(mask)
        site = self.gauges.site_of[self.observed][mask]
        precision = self._compute_precision(mask)[np.ix_(mask, mask)]
        site_covariance = np.linalg.inv(precision * (site[:, None] == site))
        mean[mask] = self.values[mask] - site_covariance @ (precision @ self._residual[mask])
        std[mask] = np.sqrt(site_covariance.diagonal())
        return mean, std

    def _compute_error_size(self, mask: np.ndarray) -> ErrorSize:
        weights = np.nan_to_num(self.noise_std * self._to_strain) ** 2 * mask
        weights /= max(weights @ self._loadings[:, 0] ** 2, 1e-300)
        groups = slice(FIRST_ERROR_GROUP, None)
        variances = (self.estimate.observed_variance * (self._components.diagonal(0, 1, 2) @ weights))[groups]
        dof = compute_effective_dof(variances, self.estimate.dof[groups], variances.sum())
        return ErrorSize(float(np.sqrt(variances.sum())), dof, float(np.sqrt(weights.sum())))

    def build_posterior(
        self, mask: np.ndarray, outliers: dict[int, float], swapped: dict[int, int]
    ) -> StatePosterior:
        estimate = self.estimate
        prior_std = np.sqrt(estimate.variance[self.prior.group_index])
        dual = self._compute_precision(mask) @ self._residual
        weights = prior_std**2 * (dual @ self._loadings)
        weights[0] += 1
        independent = (estimate.variance[-1] * self._components[-1] + np.eye(len(mask)))[np.ix_(mask, mask)]
        whitening = dtrtri(np.linalg.cholesky(independent), lower=True)[0]
        dof = np.inf
        if self.prior.variances.infers_factor:
            # A group's part of the mean leave-one-out variance is the number of readings that it explains.
            dof = compute_effective_dof(estimate.explained_count, estimate.dof, mask.sum())
        loo = np.full((2, len(self.gauges.labels)), np.nan)
        loo[:, self.observed] = np.array(self.predict_leave_one_out(mask)) * self.noise_std
        return StatePosterior(
            scale=self.scale,
            weights=weights,
            prior_std=prior_std,
            whitened_loadings=whitening @ self._loadings[mask] * prior_std,
            variances=estimate,
            dof=dof,
            error_size=self._compute_error_size(mask),
            outliers=outliers,
            swapped=swapped,
            loo_mean=loo[0],
            loo_std=loo[1],
        )


def _estimate_scale(gauges: Gauges, readings: np.ndarray, unit_readings: np.ndarray) -> float:
    """Return the median ratio of the gauges' `readings` to `unit_readings`, weighted by signal to noise."""
    indices = np.flatnonzero(~np.isnan(readings) & (gauges.site_of >= 0))
    signal_to_noise = abs(unit_readings[indices]) / gauges.deviation(np.zeros(len(readings)))[indices]
    ratios = readings[indices] / np.where(signal_to_noise > 0, unit_readings[indices], np.inf)
    median = np.quantile(ratios, 0.5, weights=signal_to_noise + 1e-300, method="inverted_cdf")
    # An unloaded structure still has the uncertainty of the noise floor.
    return float(np.copysign(max(abs(median), 1 / signal_to_noise.max()), median))
