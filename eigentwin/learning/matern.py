"""Matérn correlation functions (Rasmussen and Williams, 2006, Eq. 4.17)."""

import numpy as np
from scipy.spatial.distance import cdist

_BLOCK_SIZE = 2**15
"""Matrix entries per block, so that the intermediate arrays stay in the processor's cache."""


def compute_matern32(distance: np.ndarray) -> np.ndarray:
    """Return the Matérn 3/2 correlation at each `distance`, given in length scales."""
    return (1 + 3**0.5 * distance) * np.exp(-(3**0.5) * distance)


def compute_matern52(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the Matérn 5/2 correlation (n, m) of points (n, axes) and (m, axes), given in length scales."""
    correlation = cdist(5**0.5 * first, 5**0.5 * second)
    block_rows = 1 + _BLOCK_SIZE // len(second)
    for start in range(0, len(first), block_rows):
        block = correlation[start : start + block_rows]
        block[:] = (1 + block * (1 + block / 3)) * np.exp(-block)
    return correlation


def compute_length_scale_gradient(points: np.ndarray, kernel_gradient: np.ndarray) -> np.ndarray:
    """Return a function's gradient (axes,) with respect to the log length scales of a Matérn 5/2 kernel.

    Args:
        points: (n, axes), in length scales.
        kernel_gradient: (n, n), symmetric: the function's gradient with respect to the correlation matrix.
    """
    distance = 5**0.5 * cdist(points, points)
    pair_weights = 5 / 3 * (1 + distance) * np.exp(-distance) * kernel_gradient
    return 2 * (pair_weights.sum(axis=1) @ points**2 - np.vecdot(points.T, (pair_weights @ points).T))
