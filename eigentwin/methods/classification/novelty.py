"""Novelty detection: how far a measurement lies from the training cases.

The distance to the nearest case is divided by the nearest-neighbour distances of the surrounding cases, as in
the local outlier factor (Breunig et al., 2000). Healthy cases lie far closer together than damaged ones, so
one global limit would accept a changed structure as healthy, or as slightly damaged.
"""

import numpy as np

from eigentwin.methods.classification.reductions import (
    apply_reduction,
    compute_squared_distances,
    fit_standardisation,
    sample_evenly,
)
from eigentwin.methods.classification.samples import Arrays

NEIGHBOUR_COUNT = 10
MAX_REFERENCE_CASES = 2000
SKETCH_WIDTH = 1024
MARGIN = 1.1
"""The factor on the ratio that 99 % of the training cases stay within, each compared with other groups."""


def fit_novelty(x: np.ndarray, groups: np.ndarray) -> Arrays:
    """Store features `x` (rows, features) as `known`, and their distances to other groups as `gaps`."""
    x = sample_evenly(x, MAX_REFERENCE_CASES)
    groups = sample_evenly(groups, MAX_REFERENCE_CASES)
    state = fit_standardisation(x)
    references = _project(state, x)
    squares = np.where(groups[:, None] == groups, np.inf, compute_squared_distances(references, references))
    gaps = np.sqrt(squares.min(axis=1))
    state |= {"known": references.astype(np.float32), "gaps": gaps.clip(1e-3 * max(gaps.mean(), 1))}
    return state | {"limit": np.array([MARGIN * max(np.quantile(_compute_ratios(state, squares), 0.99), 1)])}


def compute_novelty(state: Arrays, x: np.ndarray) -> np.ndarray:
    """Return each row's distance ratio (rows,), in units of the limit."""
    squares = compute_squared_distances(_project(state, x), state["known"].astype(float))
    return _compute_ratios(state, squares) / state["limit"]


def _compute_ratios(state: Arrays, squares: np.ndarray) -> np.ndarray:
    neighbour_count = min(NEIGHBOUR_COUNT, squares.shape[1])
    nearest = np.argpartition(squares, neighbour_count - 1, axis=1)[:, :neighbour_count]
    is_other_group = np.isfinite(np.take_along_axis(squares, nearest, axis=1))
    return np.sqrt(squares.min(axis=1)) / state["gaps"][nearest].mean(axis=1, where=is_other_group)


def _project(state: Arrays, x: np.ndarray) -> np.ndarray:
    """Standardise `x` and reduce it by a count sketch, which preserves distances to a few per cent."""
    standardised = apply_reduction(state, x)
    width = min(SKETCH_WIDTH, x.shape[1])
    signs = np.random.RandomState(0).choice([-1.0, 1.0], x.shape[1])  # this generator's stream never changes
    sums = np.zeros((len(x), width))
    for start in range(0, x.shape[1], width):
        block = standardised[:, start : start + width] * signs[start : start + width]
        sums[:, : block.shape[1]] += block
    return sums
