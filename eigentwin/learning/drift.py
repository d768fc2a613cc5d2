"""Whether new measurements are like reference ones: two permutation tests, exact for any distribution.

A third of the reference sets the coordinates. The rest is pooled with the new measurements, and the pool is
permuted many times (Phipson and Smyth, 2010). A smaller variance about the same mean is no drift.
"""

from dataclasses import dataclass

import numpy as np

MIN_REFERENCE_ROWS = 12
MAX_COMPONENTS = 20
PERMUTATIONS = 3999
CLIPPED_DISTANCE = 4
"""Squared distances are clipped at this multiple of their median, so that outliers do not mimic a shift."""


@dataclass(frozen=True)
class Drift:
    """The p-values that the measurements lie further out, and that their mean has moved.

    `shifts` (readings,) is each reading's mean distance from what the others imply, in standard deviations.
    """

    outlier_p_value: float
    shift_p_value: float
    shifts: np.ndarray

    @property
    def p_value(self) -> float:
        """The p-value of either, by Bonferroni's bound."""
        return min(1.0, 2 * min(self.outlier_p_value, self.shift_p_value))


def measure_drift(reference: np.ndarray, new: np.ndarray, permutations: int = PERMUTATIONS) -> Drift:
    """Test `new` against `reference`. Both are (rows, readings) with independent rows."""
    rng = np.random.default_rng(0)
    basis, remainder = np.split(rng.permutation(reference.astype(float)), [len(reference) // 3])
    mean = basis.mean(axis=0)
    scale = np.maximum(basis.std(axis=0), 1e-6 * np.abs(mean) + 1e-100)
    pool = (np.concatenate([new, remainder]) - mean).clip(-1e50 * scale, 1e50 * scale) / scale
    features, shifts = _whiten_pool((basis - mean) / scale, pool, len(new))
    distances = np.vecdot(features, features)
    surprisals = -np.log((distances >= distances[:, None]).mean(axis=1))  # Fisher's method, on the ranks

    order = np.argsort(rng.random((1 + permutations, len(pool))), axis=1)
    order[0] = np.arange(len(pool))  # the observed assignment
    assignments = (order < len(new)).astype(float)
    limit = CLIPPED_DISTANCE * np.median(distances)
    features *= np.sqrt(np.minimum(1, limit / np.maximum(distances, 1e-300)))[:, None]
    features -= features.mean(axis=0)
    sums = assignments @ (np.linalg.qr(features.T).R.T if features.shape[1] > len(pool) else features)
    return Drift(_compute_p_value(assignments @ surprisals), _compute_p_value(np.vecdot(sums, sums)), shifts)


def _compute_p_value(statistics: np.ndarray) -> float:
    """Return the fraction of `statistics` that reach the first, which is the observed one."""
    return float(np.mean(statistics >= statistics[0] * (1 - 1e-9)))


def _whiten_pool(basis: np.ndarray, pool: np.ndarray, new_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the features of `pool`, and `Drift.shifts` of its first `new_count` rows.

    The features are the scores on the leading principal axes of `basis`, and the residuals, scaled to the
    same typical norm.
    """
    axes = np.linalg.svd(basis, full_matrices=False)[2][: min(MAX_COMPONENTS, len(basis) // 3)]
    whitening = axes / np.maximum((basis @ axes.T).std(axis=0), 1e-4)[:, None]
    scores = pool @ whitening.T
    residuals = pool - pool @ axes.T @ axes
    weight = 0.0
    if len(axes) < pool.shape[1]:
        weight = len(axes) / max(np.median(np.vecdot(residuals, residuals)), 1e-8)
    score_shift = scores[:new_count].mean(axis=0) - scores[new_count:].mean(axis=0)
    residual_shift = residuals[:new_count].mean(axis=0) - residuals[new_count:].mean(axis=0)
    precision = (whitening**2).sum(axis=0) + weight * (1 - (axes**2).sum(axis=0)).clip(0)
    shifts = (score_shift @ whitening + weight * residual_shift) / np.sqrt(precision)
    return np.hstack([scores, np.sqrt(weight) * residuals]) if weight else scores, shifts
