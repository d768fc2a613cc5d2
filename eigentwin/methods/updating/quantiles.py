"""Quantiles of posterior draws."""

from collections.abc import Sequence

import numpy as np


def compute_quantiles(draws: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Return `np.quantile(draws, levels, axis=0)` of finite draws. Sorting is faster than its partition."""
    ordered = np.sort(draws, axis=0)
    positions = np.multiply(levels, len(draws) - 1)
    lower = ordered[np.floor(positions).astype(int)]
    upper = ordered[np.ceil(positions).astype(int)]
    return lower + ((positions % 1) * (upper - lower).T).T
