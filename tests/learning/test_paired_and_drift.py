import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from eigentwin.learning.drift import measure_drift
from eigentwin.learning.paired import compute_brier_gain_std, compute_paired_interval
from eigentwin.platform.forecasts import LEVELS, Classes, Draws, Quantiles


def test_the_scaled_crps_of_a_normal_has_its_closed_form():
    draws = 3 + 2 * stats.norm.ppf((np.arange(4000) + 0.5) / 4000)
    y = np.array([3.0, 4.0, -5.0])
    mean_error = stats.foldnorm.mean(abs(y - 3) / 2, scale=2)
    mean_difference = 4 / np.sqrt(np.pi)
    expected = mean_error / mean_difference + np.log(mean_difference) / 2
    np.testing.assert_allclose(Draws(np.tile(draws, (3, 1))).loss(y), expected, rtol=1e-3)


@pytest.mark.parametrize(("shift", "width"), [(0.3, 1), (0, 0.7), (0, 1.4)])
def test_the_true_distribution_has_the_lowest_expected_loss(shift, width):
    y, normal = (stats.norm.ppf((np.arange(n) + 0.5) / n) for n in (1000, 256))

    def compute_losses(shift, width):
        quantiles = np.tile(shift + width * stats.norm.ppf(LEVELS)[:, None], (1000, 1, 1))
        probability = stats.norm.cdf(0.5, shift, width)
        return [
            Draws(np.tile(shift + width * normal, (1000, 1))).loss(y).mean(),
            Quantiles(np.zeros((1, 3)), quantiles, lambda truth: truth[:, None]).loss(y).mean(),
            Classes(("low", "high"), np.tile([probability, 1 - probability], (1000, 1)))
            .loss(np.where(y < 0.5, "low", "high"))
            .mean(),
        ]

    assert np.all(np.less(compute_losses(0, 1), compute_losses(shift, width)))


@given(st.floats(1e-9, 1e12), st.floats(-100, 100))
def test_a_gain_in_scaled_crps_has_no_unit(unit, origin):
    rng = np.random.default_rng(0)
    y, narrow, wide = rng.normal(size=5), rng.normal(size=(5, 50)), rng.normal(0, 2, (5, 50))

    def compute_gain(convert):
        return Draws(convert(narrow)).loss(convert(y)) - Draws(convert(wide)).loss(convert(y))

    np.testing.assert_allclose(
        compute_gain(lambda v: (v + origin) * unit), compute_gain(lambda v: v), atol=1e-9
    )


def test_the_brier_score_goes_by_name_and_an_unknown_class_was_ruled_out():
    loss = Classes(("b", "a"), np.tile([0.2, 0.8], (4, 1))).loss(np.array(["a", "b", "new", ""]))
    np.testing.assert_allclose(loss, [0.08, 1.28, 1.68, np.nan])


def test_the_paired_interval_is_students_on_the_groups_means():
    old, new = np.random.default_rng(0).normal(size=(2, 8, 3))
    interval = compute_paired_interval(old.ravel(), new.ravel(), np.repeat(list("hgfedcba"), 3), 0.9)
    expected = stats.ttest_rel(old.mean(axis=1), new.mean(axis=1)).confidence_interval(0.9)
    np.testing.assert_allclose([interval.low, interval.high, interval.groups], [*expected, 8])


def test_an_equal_challenger_wins_one_time_in_forty_however_alike_a_groups_cases_are():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(12), 10)
    pairs = rng.exponential(size=(2000, 2, 12))[..., groups] + 0.1 * rng.normal(size=(2000, 2, 120))
    assert 30 <= sum(compute_paired_interval(*pair, groups, 0.95).low > 0 for pair in pairs) <= 70


@pytest.mark.parametrize("count", [5, 20, 60, 300])
@pytest.mark.parametrize(
    ("old", "new", "true"), [(0.9, 1, 0.9), (0.9, 1, 0.95), (0.6, 1, 0.8), (0.5, 0.9, 0.7)]
)
def test_overconfidence_does_not_win_on_a_sample_that_lacks_its_errors(count, old, new, true):
    """The first challenger is worse and the others tie. The sum is over every number of its errors."""
    forecasts = [Classes(("a", "b"), np.tile([old, 1 - old], (count, 1)))]
    forecasts.append(Classes(("b", "a"), np.tile([1 - new, new], (count, 1))))
    np.testing.assert_allclose(
        gain_std := compute_brier_gain_std(*forecasts),
        2 * (new - old) * np.sqrt((old + new) * (2 - old - new)),
    )

    def is_win(errors):
        truth = np.where(np.arange(count) < errors, "b", "a")
        return (
            compute_paired_interval(
                *(forecast.loss(truth) for forecast in forecasts), np.arange(count), 0.95, gain_std
            ).low
            > 0
        )

    assert sum(stats.binom.pmf(k, count, 1 - true) for k in range(count + 1) if is_win(k)) <= 0.025
    assert is_win(0) or count < 300


def make_measurements(rng, rows, readings):
    """Skewed, and nearly confined to three directions, as the readings of few parameters are."""
    loadings = np.random.default_rng(1).normal(size=(3, readings))
    return 100 + rng.exponential(size=(rows, 3)) @ loadings + 0.02 * rng.standard_t(5, (rows, readings))


@pytest.mark.parametrize(("readings", "specimens"), [(1, 20), (8, 1), (8, 20), (120, 5)])
def test_false_alarms_keep_to_the_stated_rate(readings, specimens):
    rng = np.random.default_rng(0)
    p = np.array(
        [
            measure_drift(*np.split(make_measurements(rng, 90 + specimens, readings), [90]), 199).p_value
            for _ in range(400)
        ]
    )
    for rate in (0.01, 0.05, 0.2):
        assert (p <= rate).sum() <= stats.binom.ppf(0.99, 400, rate)
    assert (p <= 0.2).sum() >= 20


@pytest.mark.parametrize("readings", [8, 300])
def test_drift_is_found_and_a_narrow_fleet_is_none(readings):
    rng = np.random.default_rng(0)
    reference = make_measurements(rng, 300, readings)
    new = make_measurements(rng, 10, readings)
    assert measure_drift(reference, new).p_value > 0.01
    shifted = measure_drift(
        reference, new + 0.5 * (np.arange(readings) == 2)
    )  # well within that reading's own range
    assert (shifted.p_value <= 0.01, shifted.shifts.argmax()) == (True, 2)
    wide = measure_drift(
        reference, reference.mean(axis=0) + 4 * np.r_[1, -1].repeat(5)[:, None] * (new - new.mean(0))
    )
    assert wide.outlier_p_value <= 0.005
    narrow = reference.mean(axis=0) + 0.1 * (new - reference.mean(axis=0))
    assert measure_drift(reference, narrow).p_value > 0.5
    assert measure_drift(reference, new * 1e300).p_value <= 0.01
