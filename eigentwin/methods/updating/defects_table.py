"""The stored statistics from which local defects are inferred.

A defect hypothesis is a kind of defect on a window of adjacent stations. Its size runs from 0 to 1, and it
multiplies the kind's profiles by `extreme_factor ** size`. Its signature is the change that it causes in the
readings. Readings are standardised by their noise, and expressed in one orthonormal basis.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file
from scipy.interpolate import CubicSpline

from eigentwin.platform.model import save_arrays

SIZE_COUNT = 80
SIZES = (np.arange(SIZE_COUNT) + 0.5) / SIZE_COUNT
"""The sizes at which the likelihood is evaluated."""
_TYPICAL_CHANGE = 0.25


@dataclass(frozen=True)
class DefectHypotheses:
    """The defects to search for.

    Attributes:
        windows: (hypotheses, 2), the first station and the one after the last.
        log_factors: (hypotheses, profiles), at size 1. Zero for a profile that the defect leaves unchanged.
        weights: (hypotheses,), the prior probabilities given that there is a defect.
        size_knots: (knots,), the sizes that are solved.
    """

    windows: np.ndarray
    log_factors: np.ndarray
    weights: np.ndarray
    size_knots: np.ndarray

    @cached_property
    def knot_weights(self) -> np.ndarray:
        """(SIZE_COUNT, knots): cubic spline weights that interpolate signatures, which are 0 at size 0."""
        knots = np.append(0, self.size_knots)
        return CubicSpline(knots, np.eye(len(knots)))(SIZES)[:, 1:]

    @cached_property
    def widths(self) -> np.ndarray:
        return self.windows[:, 1] - self.windows[:, 0]

    @cached_property
    def station_mask(self) -> np.ndarray:
        """(hypotheses, stations): whether the window covers the station."""
        stations = np.arange(self.windows.max())
        return (self.windows[:, :1] <= stations) & (stations < self.windows[:, 1:])

    @cached_property
    def log_prior(self) -> np.ndarray:
        """(hypotheses, SIZE_COUNT), for sizes and bounds.

        The factor is uniform between 1 and its extreme, and each width is equally likely to cover a station.
        """
        return self._compute_log_prior(self.weights / self.widths, np.inf)

    @cached_property
    def detection_log_prior(self) -> np.ndarray:
        """(hypotheses, SIZE_COUNT), for detection, in which small defects are more common than large ones."""
        return self._compute_log_prior(self.weights, _TYPICAL_CHANGE)

    def _compute_log_prior(self, weights: np.ndarray, scale: float) -> np.ndarray:
        """Return the normalised prior under which |factor - 1| is truncated exponential with `scale`."""
        extreme_logs = self.log_factors.sum(axis=1) / np.count_nonzero(self.log_factors, axis=1)
        factors = np.exp(extreme_logs[:, None] * SIZES)
        densities = factors * np.exp(-abs(factors - 1) / scale)
        return np.log(weights[:, None] / weights.sum() * densities / densities.sum(axis=1, keepdims=True))

    def compute_log_factors(self, indices: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return the log factors (rows, profiles, stations) of hypotheses `indices` at `sizes` (rows,)."""
        return (self.log_factors[indices] * sizes[:, None])[..., None] * self.station_mask[indices, None]


@dataclass(frozen=True)
class ReadingModel:
    """A Gaussian mixture of the standardised readings of undamaged structures, and the defects' signatures.

    Attributes:
        mean: (readings,).
        covariances: (levels, rank, rank), less the identity, for equally likely levels of the prior's scale.
        profile_covariance: (profiles, stations, rank), between the log profiles and the readings.
        signatures: (hypotheses, knots, rank).
        base_variance: The factor by which the covariances underestimate those of held-out structures.
        variance_limit: A test whose score variance exceeds this has its covariance inflated in proportion.
        log_threshold: The log Bayes factor at which a defect has a probability of one half.
    """

    mean: np.ndarray
    covariances: np.ndarray
    profile_covariance: np.ndarray
    signatures: np.ndarray
    base_variance: float = 1.0
    variance_limit: float = 1.0
    log_threshold: float = 0.0


@dataclass(frozen=True)
class DefectTable:
    """Everything that `DefectDetector` stores.

    Attributes:
        noise_std: (readings,), each reading's typical noise.
        basis: (readings, rank), orthonormal.
        positions: (stations,).
        nominal_profiles: (profiles, stations), in the order of the simulator's profiles.
        complete_model: For tests with all readings, which the instrument has linearised if it can.
        incomplete_model: For any other test.
    """

    noise_std: np.ndarray
    basis: np.ndarray
    positions: np.ndarray
    nominal_profiles: np.ndarray
    hypotheses: DefectHypotheses
    complete_model: ReadingModel
    incomplete_model: ReadingModel

    def save(self, path: Path) -> None:
        parts = {
            "": (self, _TABLE_KEYS),
            "hypotheses.": (self.hypotheses, _HYPOTHESIS_KEYS),
            "complete.": (self.complete_model, _MODEL_KEYS),
            "incomplete.": (self.incomplete_model, _MODEL_KEYS),
        }
        arrays = {
            prefix + key: getattr(part, attribute)
            for prefix, (part, keys) in parts.items()
            for key, attribute in keys.items()
        }
        save_arrays(arrays, path)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = load_file(path)

        def select(prefix: str, keys: dict[str, str]) -> dict[str, Any]:
            return {attribute: arrays[prefix + key][()] for key, attribute in keys.items()}

        return cls(
            **select("", _TABLE_KEYS),
            hypotheses=DefectHypotheses(**select("hypotheses.", _HYPOTHESIS_KEYS)),
            complete_model=ReadingModel(**select("complete.", _MODEL_KEYS)),
            incomplete_model=ReadingModel(**select("incomplete.", _MODEL_KEYS)),
        )


# From each stored key, which must never change, to its attribute.
_TABLE_KEYS = {
    "noise_std": "noise_std",
    "basis": "basis",
    "positions": "positions",
    "nominal_profiles": "nominal_profiles",
}
_HYPOTHESIS_KEYS = {
    "windows": "windows",
    "log_factors": "log_factors",
    "weights": "weights",
    "size_knots": "size_knots",
}
_MODEL_KEYS = {
    "mean": "mean",
    "covariances": "covariances",
    "profile_covariance": "profile_covariance",
    "signatures": "signatures",
    "base_variance": "base_variance",
    "variance_limit": "variance_limit",
    "log_threshold": "log_threshold",
}
