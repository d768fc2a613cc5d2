"""The posterior of local defects, with the structure's parameters integrated out.

At each level of the prior's scale, the readings of an undamaged structure are y ~ N(mean, Σ), where Σ holds
the noise and the variation of all parameters. A defect with signature s adds s to y, so its log likelihood
ratio is sᵀ Σ⁻¹ (y - mean) - sᵀ Σ⁻¹ s / 2: the matched filter in coloured noise.

With the basis B, Σ = N + B C Bᵀ. By the Woodbury identity the projection z = Bᵀ N⁻¹ (y - mean) is
sufficient, and Bᵀ Σ⁻¹ (y - mean) = (I + G C)⁻¹ z, where G = Bᵀ N⁻¹ B.

The levels are the components of a mixture. If a measurement favours a frequency error, each level gets a
second component whose Σ includes that error, both with and without a defect.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest

import numpy as np

from eigentwin.methods.updating.defects_frequency_error import FrequencyErrorFilters, FrequencyErrorPrior
from eigentwin.methods.updating.defects_table import DefectHypotheses, ReadingModel

MAX_DEFECTS = 3
SIGNATURE_ERROR = 0.15
"""The relative standard deviation of a signature between structures, including its sampling error."""
_MIN_PEAK_LOG_RATIO = 2.0
"""A hypothesis whose log likelihood ratio stays below this at every size adds nothing to a detection."""
_BATCH_ROWS = 64
_CHI_SQUARE_MEDIAN = 0.4549
_NEGLIGIBLE_LOG_WEIGHT = -40.0


@dataclass(frozen=True)
class DefectPosterior:
    """`log_weights` (hypotheses, sizes) is the prior times the likelihood ratio against no defect."""

    log_weights: np.ndarray

    @cached_property
    def log_bayes_factor(self) -> float:
        return float(_log_sum_exp(self.log_weights.ravel()))

    @cached_property
    def probabilities(self) -> np.ndarray:
        """(hypotheses, sizes), given that there is a defect."""
        return np.exp(np.maximum(self.log_weights - self.log_bayes_factor, _NEGLIGIBLE_LOG_WEIGHT))

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return row and column indices (count,) into `log_weights`, stratified and in random order."""
        cumulative = self.probabilities.cumsum()
        levels = (rng.permutation(count) + 0.5) / count * cumulative[-1]
        return np.divmod(np.searchsorted(cumulative, levels), self.log_weights.shape[1])


@dataclass(frozen=True)
class DetectedDefect:
    """`log_bayes_factor` is the evidence for it, and `signature` (rank,) the mean under its `posterior`."""

    posterior: DefectPosterior
    log_bayes_factor: float
    signature: np.ndarray


@dataclass(frozen=True)
class FilterOutputs:
    """The matched filters' response to `projection` (rank,).

    Attributes:
        correlations: (components, hypotheses, knots), sᵀ Σ⁻¹ (y - mean).
        exponents: (components,), -(y - mean)ᵀ Σ⁻¹ (y - mean) / 2, up to a constant.
        log_normalisers: (components,), the log prior less log det Σ / 2, up to a constant.
        knot_norms: (components, hypotheses, knots), the square root of sᵀ Σ⁻¹ s.
        energies: (components, hypotheses, sizes), sᵀ Σ⁻¹ s: each defect's squared signal-to-noise ratio.
        error_filters: Those of the measurement's frequency error, if it may have one.
        error_size: The relative size of that error in the second half of the components, or 0 if it has none.
    """

    projection: np.ndarray
    correlations: np.ndarray
    exponents: np.ndarray
    log_normalisers: np.ndarray
    knot_norms: np.ndarray
    energies: np.ndarray
    error_filters: FrequencyErrorFilters | None = None
    error_size: float = 0.0


@dataclass(frozen=True)
class SearchResult:
    """The detected `defects`, the filters' outputs without them, and the factor `variance` on Σ."""

    defects: list[DetectedDefect]
    remainder: FilterOutputs
    variance: float


class DefectLikelihood:
    """The matched filters of `model` for the readings `columns`.

    `basis` (readings, rank) is the table's. Along the `free_directions` (directions, readings) the readings
    have a further variance of 1, so N = I + Fᵀ F.
    """

    def __init__(
        self,
        hypotheses: DefectHypotheses,
        model: ReadingModel,
        basis: np.ndarray,
        columns: np.ndarray,
        free_directions: np.ndarray,
    ) -> None:
        self.hypotheses = hypotheses
        self.model = model
        self.columns = columns
        directions = free_directions[:, columns]
        self._directions = directions
        self._solved_directions = np.linalg.solve(
            np.eye(len(directions)) + directions @ directions.T, directions
        )
        observed_basis = basis[columns].astype(float)
        self._weighted_basis = observed_basis - directions.T @ (self._solved_directions @ observed_basis)
        self._gram = observed_basis.T @ self._weighted_basis
        systems = np.eye(len(self._gram)) + self._gram @ model.covariances
        self._inverses = np.linalg.inv(systems)
        self._log_determinants = np.linalg.slogdet(systems)[1]
        self._flat_signatures = model.signatures.reshape(-1, model.signatures.shape[2])
        informations = (self._inverses @ self._gram).astype(model.signatures.dtype)
        weighted = (self._flat_signatures @ informations).reshape(-1, *model.signatures.shape)
        self._knot_products = (weighted @ model.signatures.mT).astype(float)
        self._knot_norms, self._energies = self._compute_norms_and_energies(self._knot_products)

    def _compute_norms_and_energies(self, knot_products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `knot_norms` and `energies` of sᵀ Σ⁻¹ s' (levels, hypotheses, knots, knots)."""
        weights = self.hypotheses.knot_weights
        weight_products = (weights[:, :, None] * weights[:, None]).reshape(len(weights), -1)
        norms = np.sqrt(np.diagonal(knot_products, axis1=2, axis2=3).clip(min=1e-12))
        return norms, knot_products.reshape(*knot_products.shape[:2], -1) @ weight_products.T

    @cached_property
    def precision(self) -> np.ndarray:
        """Σ⁻¹ (columns, columns) at the highest level."""
        noise_precision = np.eye(len(self.columns)) - self._directions.T @ self._solved_directions
        posterior_covariance = self.model.covariances[-1] @ self._inverses[-1]
        return noise_precision - self._weighted_basis @ posterior_covariance @ self._weighted_basis.T

    @cached_property
    def profile_gain(self) -> np.ndarray:
        """(profiles, stations, rank): the change in the estimated log profiles per change in the readings."""
        system = np.eye(len(self._gram)) + self._gram @ self.model.covariances.mean(axis=0)
        return self.model.profile_covariance @ np.linalg.solve(system, self._gram)

    def compute_residual(self, standardised: np.ndarray) -> np.ndarray:
        """Return y - mean (..., columns) of standardised readings (..., readings)."""
        return (standardised - self.model.mean)[..., self.columns]

    def project(self, standardised: np.ndarray) -> np.ndarray:
        """Return z (..., rank) of standardised readings (..., readings)."""
        return self.compute_residual(standardised) @ self._weighted_basis

    def create_error_filters(
        self, prior: FrequencyErrorPrior, derivatives: np.ndarray, standardised: np.ndarray
    ) -> FrequencyErrorFilters:
        """Return the filters of `standardised` (readings,), with D = `derivatives` (errors, readings)."""
        derivatives = derivatives[:, self.columns]
        vectors = np.vstack([derivatives, self.compute_residual(standardised)])
        weighted = derivatives - derivatives @ self._directions.T @ self._solved_directions
        projections = vectors @ self._weighted_basis
        responses = projections[:-1] @ self._inverses.mT
        products = weighted @ vectors.T - responses @ self.model.covariances @ projections.T
        eigenvalues, eigenvectors = np.linalg.eigh(products[..., :-1])
        return FrequencyErrorFilters(
            prior,
            eigenvalues.clip(min=0),
            eigenvectors.mT @ responses,
            (eigenvectors.mT @ products[..., -1:])[..., 0],
            self.model.signatures,
        )

    def _add_error_components(
        self, outputs: FilterOutputs, filters: FrequencyErrorFilters | None
    ) -> FilterOutputs:
        """Add the most probable size of frequency error without a defect, unless that size is 0.

        Its components take the posterior probability of all nonzero sizes.
        """
        if filters is None:
            return outputs
        prior = filters.prior
        exponents = outputs.exponents + np.vecdot(filters.weights, filters.scores**2) / 2
        log_normalisers = (
            outputs.log_normalisers + prior.log_probabilities[:, None] - filters.log_determinant_changes / 2
        )
        log_evidence = _log_sum_exp((exponents / self.model.base_variance + log_normalisers).T)
        best = log_evidence.argmax()
        if best == 0:
            return replace(outputs, error_filters=filters)
        log_normalisers[best] += _log_sum_exp(log_evidence[1:]) - log_evidence[best]
        weighted = filters.signature_responses * filters.weights[best, :, None, None]
        correlations = outputs.correlations - np.vecdot(weighted, filters.scores[:, None, None])
        knot_norms, energies = self._compute_norms_and_energies(
            self._knot_products - weighted @ filters.signature_responses.mT
        )
        return FilterOutputs(
            outputs.projection,
            np.concatenate([outputs.correlations, correlations]),
            exponents[[0, best]].ravel(),
            log_normalisers[[0, best]].ravel(),
            np.concatenate([outputs.knot_norms, knot_norms]),
            np.concatenate([outputs.energies, energies]),
            filters,
            float(prior.sizes[best]),
        )

    def _apply_filters(self, projections: np.ndarray) -> list[FilterOutputs]:
        """Filter each row of `projections` (rows, rank), without a frequency error."""
        scores = projections @ self._inverses.mT
        exponents = np.vecdot(projections @ self.model.covariances, scores) / 2
        flat_scores = scores.reshape(-1, scores.shape[2]).astype(self._flat_signatures.dtype)
        correlations = (flat_scores @ self._flat_signatures.T).reshape(
            *exponents.shape, *self._knot_norms.shape[1:]
        )
        return [
            FilterOutputs(
                projection,
                correlations[:, row],
                exponents[:, row],
                -self._log_determinants / 2,
                self._knot_norms,
                self._energies,
            )
            for row, projection in enumerate(projections)
        ]

    def _iterate_outputs(self, projections: np.ndarray) -> Iterator[FilterOutputs]:
        for start in range(0, len(projections), _BATCH_ROWS):
            yield from self._apply_filters(projections[start : start + _BATCH_ROWS])

    def _add_signature(self, outputs: FilterOutputs, signature: np.ndarray) -> FilterOutputs:
        filters = outputs.error_filters
        return self.filter_projection(
            outputs.projection + self._gram @ signature, filters.add_signature(signature) if filters else None
        )

    def _compute_component_log_weights(self, outputs: FilterOutputs, variance: float) -> np.ndarray:
        """Return the log posterior (components,) if there is no defect."""
        log_weights = outputs.exponents / variance + outputs.log_normalisers
        return log_weights - _log_sum_exp(log_weights)

    def _estimate_score_variance(self, outputs: FilterOutputs) -> float:
        component = self._compute_component_log_weights(outputs, 1).argmax()
        z_scores = outputs.correlations[component, :, 0] / outputs.knot_norms[component, :, 0]
        return float(np.median(z_scores**2) / _CHI_SQUARE_MEDIAN)

    def estimate_score_variances(self, projections: np.ndarray) -> np.ndarray:
        """Return a robust variance (rows,) of the filters' standardised outputs: 1 if the model holds."""
        return np.array(
            [self._estimate_score_variance(outputs) for outputs in self._iterate_outputs(projections)]
        )

    def filter_projection(
        self, projection: np.ndarray, error_filters: FrequencyErrorFilters | None = None
    ) -> FilterOutputs:
        """Return the filters' response to `projection` (rank,)."""
        return self._add_error_components(self._apply_filters(projection[None])[0], error_filters)

    def compute_posterior(self, outputs: FilterOutputs, variance: float) -> DefectPosterior:
        """Return the posterior of one defect, with Σ multiplied by `variance`."""
        log_ratios = (outputs.correlations @ self.hypotheses.knot_weights.T - outputs.energies / 2) / variance
        log_ratios += self._compute_component_log_weights(outputs, variance)[:, None, None]
        return DefectPosterior(self.hypotheses.log_prior + _log_sum_exp(log_ratios))

    def _compute_log_bayes_factor(self, outputs: FilterOutputs, variance: float) -> float:
        """Return the evidence for a defect, summed over the few hypotheses that the measurement favours."""
        component_log_weights = self._compute_component_log_weights(outputs, variance)
        z_scores = np.maximum.reduce(
            np.moveaxis(outputs.correlations / outputs.knot_norms, 2, 0).copy(), initial=0
        )
        peaks = z_scores**2 / (2 * variance) + component_log_weights[:, None]
        components, indices = np.nonzero(peaks > _MIN_PEAK_LOG_RATIO)
        if not len(indices):
            return -np.inf
        correlations = outputs.correlations[components, indices] @ self.hypotheses.knot_weights.T
        log_ratios = (correlations - outputs.energies[components, indices] / 2) / variance
        log_weights = (
            self.hypotheses.detection_log_prior[indices]
            + component_log_weights[components, None]
            + log_ratios
        )
        return float(_log_sum_exp(log_weights.ravel()))

    def _detect(self, outputs: FilterOutputs, variance: float) -> DetectedDefect | None:
        log_bayes_factor = self._compute_log_bayes_factor(outputs, variance)
        if log_bayes_factor <= self.model.log_threshold:
            return None
        # The signature's own error limits how precisely a strong defect is sized and located.
        energy = np.sum(self.compute_posterior(outputs, variance).probabilities * self._energies.mean(axis=0))
        posterior = self.compute_posterior(outputs, variance + SIGNATURE_ERROR**2 * energy)
        return DetectedDefect(
            posterior, log_bayes_factor, average_signature(self.hypotheses, self.model, posterior)
        )

    def _select_defects(
        self, outputs: FilterOutputs, variance: float
    ) -> tuple[list[DetectedDefect], FilterOutputs]:
        """Add defects by forward selection, then refit each one given the others. Return what remains too."""
        defects: list[DetectedDefect] = []
        while len(defects) < MAX_DEFECTS and (defect := self._detect(outputs, variance)):
            defects.append(defect)
            outputs = self._add_signature(outputs, -defect.signature)
        refit_count = len(defects) if len(defects) > 1 else 0
        for _ in range(refit_count):
            outputs = self._add_signature(outputs, defects.pop(0).signature)
            if defect := self._detect(outputs, variance):
                defects.append(defect)
                outputs = self._add_signature(outputs, -defect.signature)
        return defects, outputs

    def search(
        self, projections: np.ndarray, error_filters: Iterable[FrequencyErrorFilters] = ()
    ) -> Iterator[SearchResult]:
        """Yield the defects in each row of `projections` (rows, rank), with its `error_filters` if any.

        If the filters' outputs scatter unusually even without the defects, the test has more noise or model
        error than the model, and the search is repeated with a larger Σ.
        """
        for exact_outputs, filters in zip_longest(self._iterate_outputs(projections), error_filters):
            outputs = self._add_error_components(exact_outputs, filters)
            variance = self.model.base_variance
            defects, remainder = self._select_defects(outputs, variance)
            excess = self._estimate_score_variance(remainder) / self.model.variance_limit
            if excess > 1:
                variance *= excess
                defects, remainder = self._select_defects(outputs, variance)
            yield SearchResult(defects, remainder, variance)


def average_signature(
    hypotheses: DefectHypotheses, model: ReadingModel, posterior: DefectPosterior
) -> np.ndarray:
    """Return the mean (rank,) of the signatures of `model` under `posterior`."""
    weights = (posterior.probabilities @ hypotheses.knot_weights).astype(model.signatures.dtype)
    return np.tensordot(weights, model.signatures, 2).astype(float)


def _log_sum_exp(values: np.ndarray) -> np.ndarray:
    """Reduce axis 0. Clipping avoids the slow underflow of `scipy.special.logsumexp` on these arrays."""
    maximum = values.max(axis=0)
    return maximum + np.log(np.exp(np.maximum(values - maximum, _NEGLIGIBLE_LOG_WEIGHT)).sum(axis=0))
