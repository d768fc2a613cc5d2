"""The frequencies' model error, which competes with local defects to explain a measurement.

Independent relative errors of standard deviation `size` add size² Dᵀ D to the covariance Σ of the readings,
where row k of D is the readings' derivative by the logarithm of frequency k. With D Σ⁻¹ Dᵀ = V Λ Vᵀ, the
Woodbury identity subtracts Σ⁻¹ Dᵀ V W Vᵀ D Σ⁻¹ from Σ⁻¹, where W = size² / (1 + size² Λ).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from eigentwin.methods.updating.likelihood.error_model import FREQUENCY, ErrorModel

_MIN_PROBABILITY = 1e-300
"""Keeps the logarithm finite if the setting `model_error` excludes a size of 0."""


@dataclass(frozen=True)
class FrequencyErrorPrior:
    """The relative `sizes` (sizes,) of the error on the readings `columns`, and their `log_probabilities`.

    The first size is 0.
    """

    columns: np.ndarray
    sizes: np.ndarray
    log_probabilities: np.ndarray

    @classmethod
    def from_error_model(cls, error_model: ErrorModel, signal_to_noise: np.ndarray) -> Self | None:
        """Return the posterior's own prior, or None if it allows no frequency error above the noise.

        `signal_to_noise` (readings,) is each reading's mean over its noise. Smaller sizes count as 0.
        """
        if FREQUENCY not in error_model.kind_names:
            return None
        kind = error_model.kind_names.index(FREQUENCY)
        columns = np.flatnonzero(error_model.kinds == kind)
        probabilities = error_model.compute_level_posterior(np.zeros(error_model.sizes.shape))[kind]
        exceeds_noise = error_model.sizes[kind] * np.median(signal_to_noise[columns]) > 1
        if not exceeds_noise.any():
            return None
        zero_probability = max(probabilities[~exceeds_noise].sum(), _MIN_PROBABILITY)
        return cls(
            columns,
            np.append(0, error_model.sizes[kind, exceeds_noise]),
            np.log(np.append(zero_probability, probabilities[exceeds_noise])),
        )


@dataclass(frozen=True)
class FrequencyErrorFilters:
    """The matched filters of one measurement's frequency errors, in the eigenvectors V of each level.

    Attributes:
        eigenvalues: (levels, frequencies), Λ.
        basis_responses: (levels, frequencies, rank), Vᵀ D Σ⁻¹ B.
        scores: (levels, frequencies), Vᵀ D Σ⁻¹ (y - mean).
        signatures: (hypotheses, knots, rank), those of the defects.
    """

    prior: FrequencyErrorPrior
    eigenvalues: np.ndarray
    basis_responses: np.ndarray
    scores: np.ndarray
    signatures: np.ndarray

    def add_signature(self, signature: np.ndarray) -> Self:
        """Return the filters of the measurement plus `signature` (rank,)."""
        return replace(self, scores=self.scores + self.basis_responses @ signature)

    @cached_property
    def signature_responses(self) -> np.ndarray:
        """(levels, hypotheses, knots, frequencies): Vᵀ D Σ⁻¹ s."""
        flat_signatures = self.signatures.reshape(-1, self.signatures.shape[2])
        responses = flat_signatures @ self.basis_responses.astype(self.signatures.dtype).mT
        return responses.reshape(len(responses), *self.signatures.shape[:2], -1).astype(float)

    @cached_property
    def weights(self) -> np.ndarray:
        """(sizes, levels, frequencies): W."""
        variances = self.prior.sizes[:, None, None] ** 2
        return variances / (1 + variances * self.eigenvalues)

    @cached_property
    def log_determinant_changes(self) -> np.ndarray:
        """(sizes, levels): what the error adds to log det Σ."""
        return np.log1p(self.prior.sizes[:, None, None] ** 2 * self.eigenvalues).sum(axis=2)
