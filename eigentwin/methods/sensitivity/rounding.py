"""Detection of outputs whose variance is only rounding error.

A Sobol' index is a fraction of the output's variance, however small that is, so rounding error has large
indices too.
"""

import numpy as np

MAX_ROUNDING_ULPS = 4  # a standard deviation of at most this many units in the last place is rounding error
MAX_CANCELLATION_STD = 1e-4  # relative to the response's magnitude; cancellation error stays below it
MIN_ROUGHNESS = (
    0.25  # mean square change in small steps over that in all steps: 1 for noise, near 0 if smooth
)
_SMALL_STEP_DIVISOR = 16  # the smallest sixteenth of a parameter's steps count as small


def find_small_steps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the indices (blocks / 16, parameters) of the blocks where a parameter's rank changes least.

    Args:
        a, b: (blocks, parameters), the design's matrices A and B.
    """
    a_ranks, b_ranks = np.split(np.r_[a, b].argsort(axis=0).argsort(axis=0), 2)
    return np.abs(a_ranks - b_ranks).argsort(axis=0)[: max(2, len(a) // _SMALL_STEP_DIVISOR)]


def detect_varying_outputs(
    y: np.ndarray, total_indices: np.ndarray, small_steps: np.ndarray, magnitude: float
) -> np.ndarray:
    """Return a mask (outputs,) of the outputs that vary by more than rounding error.

    The error from cancellation of large terms is not confined to the last digits. It is recognised by being
    both small relative to `magnitude` and rough: small parameter steps change it as much as large ones.

    Args:
        y: (blocks, parameters + 2, outputs), as for `compute_sobol_indices`.
        total_indices: (outputs, parameters).
        small_steps: the result of `find_small_steps`.
        magnitude: the largest absolute value of the response to which the outputs belong.
    """
    samples = np.r_[y[:, 0], y[:, -1]].astype(float)
    std = samples.std(axis=0)
    is_single_precision = (samples == samples.astype(np.float32)).all(axis=0)
    epsilon = np.where(is_single_precision, np.finfo(np.float32).eps, np.finfo(float).eps)
    is_constant = std <= MAX_ROUNDING_ULPS * epsilon * np.abs(samples).max(axis=0)

    small_changes = y[small_steps, 1 + np.arange(small_steps.shape[1])].astype(float) - y[small_steps, 0]
    mean_square_change = 2 * std**2 * total_indices.sum(axis=1)  # Jansen's estimator, inverted
    is_rough = (small_changes**2).mean(axis=0).sum(axis=0) > MIN_ROUGHNESS * mean_square_change
    is_cancellation_error = is_rough & (std <= MAX_CANCELLATION_STD * max(magnitude, 1))
    return ~(is_constant | is_cancellation_error)
