"""First-order and total Sobol' indices, vectorised over outputs and bootstrap resamples.

The estimators are those of Saltelli et al., Comput. Phys. Commun. 181 (2010), table 2 (b) and (f), with
SALib's centring and bootstrap, so the results equal SALib's. A resample is a weight for each block of the
design, so all resamples of all outputs are one matrix product.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

CONFIDENCE_LEVEL = 0.95
_CHUNK_VALUES = 2**17  # a chunk of this size stays in the processor's cache


@dataclass(frozen=True)
class SobolIndices:
    """Arrays (outputs, parameters). A margin is the half-width of the 95 % confidence interval."""

    first: np.ndarray
    first_margin: np.ndarray
    total: np.ndarray
    total_margin: np.ndarray


def draw_bootstrap_weights(block_count: int, resample_count: int, seed: int) -> np.ndarray:
    """Return the blocks' weights (1 + resamples, blocks): uniform in row 0, then one row per resample."""
    resamples = np.random.default_rng(seed).integers(block_count, size=(block_count, resample_count))
    counts = [np.bincount(resample, minlength=block_count) for resample in resamples.T]
    return np.array([np.ones(block_count), *counts]) / block_count


def compute_sobol_indices(y: np.ndarray, weights: np.ndarray) -> SobolIndices:
    """Estimate the indices and their bootstrap margins. A constant output has indices of zero.

    Args:
        y: (blocks, parameters + 2, outputs). A block holds the outputs at A, at A with each parameter in turn
            taken from B, and at B.
        weights: the result of `draw_bootstrap_weights`.
    """
    block_count, block_size, output_count = y.shape
    parameter_count = block_size - 2
    y_a = y[:, 0].astype(float)
    mean = y.mean(axis=(0, 1), dtype=float)
    centred_a = y_a - mean
    centred_b = y[:, -1] - mean
    variance = weights @ (centred_a**2 + centred_b**2) / 2 - (weights @ (centred_a + centred_b) / 2) ** 2
    has_range = np.ptp(np.r_[centred_a, centred_b], axis=0) > 0
    has_variance = has_range & (variance > np.finfo(float).eps * variance[0])
    inverse_variance = np.divide(1, variance, out=np.zeros_like(variance), where=has_variance)[:, None]
    z_score = NormalDist().inv_cdf((1 + CONFIDENCE_LEVEL) / 2)

    def estimate_index(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean of `terms` (blocks, parameters, outputs) over the variance, and its margin."""
        estimates = (weights @ terms.reshape(block_count, -1)).reshape(len(weights), -1, output_count)
        estimates *= inverse_variance
        return estimates[0], z_score * estimates[1:].std(axis=0, ddof=1)

    first, first_margin, total, total_margin = np.empty((4, parameter_count, output_count))
    chunk_size = max(1, _CHUNK_VALUES // (max(weights.shape) * output_count))
    for start in range(0, parameter_count, chunk_size):
        chunk = slice(start, start + chunk_size)
        differences = y[:, 1:-1][:, chunk].astype(float)
        differences -= y_a[:, None]
        first[chunk], first_margin[chunk] = estimate_index(differences * centred_b[:, None])
        total[chunk], total_margin[chunk] = estimate_index(np.square(differences, out=differences))
    return SobolIndices(first.T, first_margin.T, total.T / 2, total_margin.T / 2)
