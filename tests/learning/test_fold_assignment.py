import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from eigentwin.learning.folds import assign_folds, assign_stratified_folds, iter_fold_masks


@given(st.integers(0, 999), st.integers(2, 7), st.booleans())
def test_groups_stay_in_one_fold_and_no_fold_is_empty(seed, fold_count, stratified):
    rng = np.random.default_rng(seed)
    groups = np.r_[np.arange(7), rng.integers(0, 30, 100)]
    if stratified:
        folds = assign_stratified_folds(groups, rng.integers(-1, 3, (107, 2)), fold_count, rng)
    else:
        folds = assign_folds(groups, fold_count, rng)
    assert set(folds) == set(range(fold_count))
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert (sum(iter_fold_masks(folds)) == 1).all()


def test_groups_are_assigned_in_turn_without_a_generator():
    assert assign_folds(np.array([7, 7, 3, 9, 12]), 3).tolist() == [1, 1, 0, 2, 0]


def test_stratified_folds_hold_equal_counts_of_a_rare_class():
    classes = (np.arange(100) < 10).astype(int)[:, None]
    folds = assign_stratified_folds(np.arange(100), classes, 5, np.random.default_rng(0))
    assert np.bincount(folds[:10]).tolist() == [2] * 5
