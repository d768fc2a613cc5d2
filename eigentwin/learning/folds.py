"""Fold assignment for cross-validation. Rows of one group always share a fold."""

from collections.abc import Iterator

import numpy as np

_TIE_BREAK = 1e-12
"""Among folds that hold equally many of a group's classes, this weight selects the smallest fold."""


def assign_folds(groups: np.ndarray, fold_count: int, rng: np.random.Generator | None = None) -> np.ndarray:
    """Return each row's fold (rows,), assigning the groups to the folds in turn.

    Args:
        groups: Each row's group (rows,). Pass `np.arange(rows)` for independent rows.
        fold_count: The number of folds. With fewer groups, the last folds are empty.
        rng: Shuffles the groups. Without it they are assigned in sorted order.
    """
    group_names, group_index = np.unique(groups, return_inverse=True)
    order = np.arange(len(group_names)) if rng is None else rng.permutation(len(group_names))
    return (order % fold_count)[group_index]


def assign_stratified_folds(
    groups: np.ndarray, classes: np.ndarray, fold_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return each row's fold (rows,), distributing the `classes` (rows, labels) of all labels evenly.

    Groups are assigned by decreasing size, each to the fold that holds the least of its classes.
    scikit-learn's `StratifiedGroupKFold` does so for a single label only.
    """
    group_index = np.unique(groups, return_inverse=True)[1]
    group_sizes = np.bincount(group_index)
    indicators = np.hstack([column[:, None] == np.unique(column) for column in classes.T])
    group_fractions = np.zeros((len(group_sizes), indicators.shape[1]))
    np.add.at(group_fractions, group_index, indicators / indicators.sum(axis=0))
    shuffled_groups = rng.permutation(len(group_sizes))
    fold_fractions = np.zeros((fold_count, indicators.shape[1]))
    group_folds = np.empty(len(group_sizes), int)
    for group in shuffled_groups[np.argsort(-group_sizes[shuffled_groups], kind="stable")]:
        overlap = fold_fractions @ group_fractions[group]
        group_folds[group] = np.argmin(overlap + _TIE_BREAK * fold_fractions.sum(axis=1))
        fold_fractions[group_folds[group]] += group_fractions[group]
    return group_folds[group_index]


def iter_fold_masks(folds: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the validation mask (rows,) of each non-empty fold, given each row's fold."""
    for fold in np.unique(folds):
        yield folds == fold
