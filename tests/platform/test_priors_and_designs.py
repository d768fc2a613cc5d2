import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.stats import qmc

from eigentwin.platform.designs import Design, Split, assign_splits
from eigentwin.platform.errors import InputError
from eigentwin.platform.parameters import ParameterSpace, Prior, merge_priors

SPACE = ParameterSpace(
    {
        "flat": Prior(uniform=(2, 5)),
        "decades": Prior(loguniform=(1e3, 1e7)),
        "bell": Prior(normal=(-1, 0.3)),
        "skew": Prior(lognormal=(4, 0.5)),
        "size": Prior(uniform=(0.1, 1)),
        "error": Prior(normal=(0, 2), scale="size"),
        "held": Prior(fixed=7.0),
        "twin": Prior(tied="flat"),
    }
)
X = Design(samples=20_000).rows(SPACE, 0, 20_000)[0]


def test_draws_follow_their_priors():
    laws = [stats.uniform(2, 3), stats.loguniform(1e3, 1e7), stats.norm(-1, 0.3), stats.lognorm(0.5, scale=4)]
    for column, law in enumerate(laws):
        assert stats.kstest(X[:, column], law.cdf).pvalue > 1e-3
    assert stats.kstest(X[:, 5] / X[:, 4], stats.norm(0, 2).cdf).pvalue > 1e-3


def test_standard_coordinates_have_unit_variance_and_map_back():
    t = SPACE.standardise(X)
    np.testing.assert_allclose(t.mean(axis=0), 0, atol=0.03)
    np.testing.assert_allclose(t.std(axis=0), 1, atol=0.03)
    np.testing.assert_allclose(SPACE.restore(t), X, rtol=1e-9)


def test_log_density_is_the_priors():
    x = X[:50]
    known = stats.norm(-1, 0.3).logpdf(x[:, 2]) + stats.norm(np.log(4), 0.5).logpdf(np.log(x[:, 3]))
    known += stats.norm(0, 2 * x[:, 4]).logpdf(x[:, 5])
    assert np.ptp(SPACE.log_density(SPACE.standardise(x)) - known) < 1e-9


def test_fixed_and_tied_parameters_reach_the_simulator():
    full = SPACE.expand(X[:3])
    np.testing.assert_array_equal(full, np.column_stack([X[:3], np.full(3, 7), X[:3, 0]]))


def test_a_pattern_ties_or_fixes_a_family():
    defaults = {f"{layer}_{i}": Prior(uniform=(0, 4), nominal=1) for layer in "abc" for i in range(2)}
    space = ParameterSpace(merge_priors(defaults, {"b_*": Prior(tied="a_*"), "c_*": Prior(fixed="nominal")}))
    assert space.names == ["a_0", "a_1"]
    assert space.expand(np.array([[2.0, 3.0]])).tolist() == [[2, 3, 2, 3, 1, 1]]
    with pytest.raises(InputError, match="Did you mean 'a_0'"):
        merge_priors(defaults, {"a_00": Prior(fixed=1.0)})


@given(
    st.sampled_from(["random", "lhs", "sobol", "factorial", "saltelli"]),
    st.integers(1, 63),
    st.integers(0, 9),
)
def test_rows_do_not_depend_on_where_a_shard_starts(kind, cut, seed):
    design = Design(kind=kind, samples=64, seed=seed)
    whole = design.rows(SPACE, 0, 64)
    pieces = (design.rows(SPACE, 0, cut), design.rows(SPACE, cut, 64))
    for all_rows, *parts in zip(whole, *pieces, strict=True):
        np.testing.assert_array_equal(all_rows, np.concatenate(parts))


@pytest.mark.parametrize("kind", ["lhs", "sobol"])
def test_stratified_designs_fill_every_stratum(kind):
    x = Design(kind=kind, samples=64).rows(SPACE, 0, 64)[0]
    assert sorted(((x[:, 0] - 2) / 3 * 64).astype(int)) == list(range(64))


def test_a_factorial_design_has_every_combination_once():
    space = ParameterSpace({"a": Prior(uniform=(0, 1)), "b": Prior(loguniform=(1, 100))})
    design = Design(kind="factorial", levels={"a": 2})
    x = design.rows(space, 0, design.size(space))[0]
    np.testing.assert_allclose(x, [[a, b] for a in (0, 1) for b in (1, 10, 100)], atol=1e-12)


def test_splits_hold_their_shares():
    splits = assign_splits(np.arange(30_000))
    assert np.bincount(splits[:1000]).tolist() == pytest.approx([700, 150, 150], abs=2)
    assert np.mean(splits[1000:] == Split.TEST) == pytest.approx(0.04, abs=1e-3)


@given(st.integers(0, 30), st.integers(1, 20), st.integers(0, 9))
def test_saltelli_rows_are_blocks_of_one_scrambled_sobol_sequence(start, row_count, seed):
    """Stored data sets hold these rows."""
    space = ParameterSpace({name: Prior(uniform=(0, 1)) for name in "ab"})
    base = qmc.Sobol(4, seed=seed).random(16)
    expected = space.from_unit(base[:, [[0, 1], [2, 1], [0, 3], [2, 3]]].reshape(-1, 2))
    x, _ = Design(kind="saltelli", samples=16, seed=seed).rows(space, start, start + row_count)
    np.testing.assert_array_equal(x, expected[start : start + row_count])
