"""Updating when the structure is not the model: model error, the goodness-of-fit test and the summaries."""

import json

import numpy as np
import pytest
from departure_problems import STUDIES, infer, remove_model_error, simulate_tests, solve
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from eigentwin import InputError, load_model, load_study
from eigentwin.methods.updating.faults import WHOLE
from eigentwin.methods.updating.kriging import MultiOutputKriging
from eigentwin.methods.updating.likelihood import error_model as errors
from eigentwin.methods.updating.likelihood.gaussian import compute_truncated_moments
from eigentwin.methods.updating.likelihood.prior_conflict import score_edges
from eigentwin.methods.updating.likelihood.surrogate import Perceptron, Surrogate
from eigentwin.methods.updating.quantiles import compute_quantiles
from eigentwin.methods.updating.summaries import find_peaks
from eigentwin.platform.parameters import EDGE, ParameterSpace, Prior

QUICK = {"emulate": False, "network": {"couplings": 0}, "training": {"epochs": 1}}
LINE = """
import numpy as np
def simulate(p, rng):
    return {"y": 10 + np.outer(p["a"], np.linspace(1, 2, COUNT))}
"""


@pytest.fixture(scope="module")
def crack(fit_in_process, tmp_path_factory):
    overrides = {"design.samples": 1500} | {f"method.{key}": value for key, value in QUICK.items()}
    directory = tmp_path_factory.mktemp("crack")
    fit_in_process(load_study(STUDIES / "crack.yaml", overrides))[0].save(directory)
    return load_model(directory)


def predict(model, readings, **request):
    return model.predict(model.study.instrument.unpack(readings), **request)["results"][0]


def compute_exact_line_posterior(error_model, y, slopes, grid):
    """Return the posterior of `a` on `grid`, summed over the model error's sizes and mixture components."""
    prior = (1 - errors.EXACT_PROBABILITY) * error_model.size_prior[0]
    prior[0] += errors.EXACT_PROBABILITY
    variance = 0.02**2 + errors.TAIL_VARIANCES * (error_model.sizes[0][:, None, None] * y[:, None]) ** 2
    residual = (y - 10 - np.outer(grid, slopes))[:, None, :, None]
    density = (stats.norm.pdf(residual, scale=np.sqrt(variance)) @ errors.TAIL_PROBABILITIES).prod(axis=2)
    return density @ prior


@pytest.mark.parametrize("sampler", ["surrogate", "flow"])
@pytest.mark.parametrize("reading_count", [5, 70])  # importance sampling, and the linearised posterior
def test_the_posterior_integrates_over_the_model_error(
    make_python_study, fit_in_process, reading_count, sampler
):
    study = make_python_study(
        LINE.replace("COUNT", str(reading_count)),
        simulator={"batched": True},
        parameters={"a": {"uniform": [0, 1]}},
        design={"samples": 4000},
        measurement={"kind": "vector", "noise": 0.02, "complete": True},
        method={"kind": "updating"} | QUICK,
    )
    model = fit_in_process(study)[0]
    model.method.engine.sampler = sampler
    slopes = np.linspace(1, 2, reading_count)
    grid = np.linspace(0, 1, 1001)
    y = 10 + 0.4 * slopes + 0.1 * np.random.default_rng(0).standard_normal(reading_count)
    density = compute_exact_line_posterior(model.method.error_model, y, slopes, grid)
    low, high = np.quantile(grid, [0.05, 0.95], weights=density, method="inverted_cdf")
    result = predict(model, y, draws=4000)
    summary = result["parameters"]["a"]
    assert_allclose([summary["low"], summary["high"]], [low, high], atol=0.1 * (high - low))
    assert (summary["prior_low"], summary["prior_high"]) == pytest.approx((0.05, 0.95), abs=1e-12)
    assert result["model_error"]["y"]["low"] < 0.1 / 10.6 < 1.2 * result["model_error"]["y"]["high"]
    assert result["model_error"]["y"]["noise"] == pytest.approx(0.02 / 10.6, rel=0.02)


@pytest.mark.parametrize(("noise_factor", "outlier"), [(3, 0), (1, 10)])
def test_intervals_cover_with_understated_noise_or_an_outlier(crack, noise_factor, outlier):
    x = crack.study.sample(60, seed=1)
    readings = simulate_tests(crack.study, x, np.random.default_rng(0), noise_factor, outlier)
    diagnoses, (low, high) = infer(crack, readings)
    assert np.mean([not diagnosis.faults for diagnosis in diagnoses]) >= 0.95
    assert np.mean((low <= x) & (x <= high)) >= 0.85


def test_without_model_error_the_test_is_the_chi_square_of_the_best_fit(crack):
    truth = np.array([0.3, 0.05, 1.0])
    clean = solve(crack.study, truth)[0]
    jacobian = (np.log(solve(crack.study, truth + 1e-6 * np.eye(3))) - np.log(clean)) / 1e-6
    orthogonal = np.linalg.svd(jacobian)[2][3:].sum(axis=0) / np.sqrt(3)
    for chi_square, fits in ((8, True), (16, False)):
        result = predict(remove_model_error(crack), clean * np.exp(0.002 * np.sqrt(chi_square) * orthogonal))
        assert result["chi_square"]["value"] == pytest.approx(chi_square, rel=0.1)
        assert result["chi_square"]["dof"] == pytest.approx(3, abs=0.1)
        assert result["fits_model"] == fits


def test_a_bad_reading_is_distinguished_from_a_wrong_model(crack):
    clean = solve(crack.study, [0.3, 0.05, 1.0])[0]
    mistyped = predict(crack, clean * [1, 1, 1, 10, 1, 1])
    assert (mistyped["faults"][0]["name"], mistyped["faults"][0]["cause"]) == ("f_hz_4", "measurement")
    wrong_model = predict(crack, clean * np.arange(1, 7) ** -0.6 * 2)
    assert [(fault["name"], fault["cause"]) for fault in wrong_model["faults"]] == [(WHOLE, "model")]
    assert "keep every reading" in crack.method.describe(wrong_model)[0].text


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("value", [1e10, 9.9e37, 1e200, -1e200])
def test_an_overload_value_is_rejected(crack, value):
    readings = solve(crack.study, [0.3, 0.05, 1.0])[0]
    readings[3] = value
    result = predict(crack, readings, force=True)
    assert result["faults"][0]["name"] == "f_hz_4"
    json.dumps(result, allow_nan=False)


def test_edge_scores_have_their_false_alarm_rate_and_ignore_undetermined_parameters():
    rng = np.random.default_rng(0)
    std = np.repeat([0.2, 5.0], [10, 30])
    threshold = stats.norm.isf(0.04)
    estimates = rng.uniform(-EDGE, EDGE, (2000, 40)) + std * rng.standard_normal((2000, 40))
    distances = np.maximum(np.abs(estimates) - EDGE, 0) / std
    assert np.mean([score_edges(row, std).max() > threshold for row in distances]) == pytest.approx(
        0.04, abs=0.012
    )
    distances[:, 0] = 3 / np.hypot(1, std[0]) + rng.standard_normal(2000)
    assert np.mean([score_edges(row, std)[0] > threshold for row in distances[:500]]) > 0.9


@given(st.integers(1, 50), st.lists(st.floats(0, 1), min_size=1, max_size=3))
def test_quantiles_are_numpys(draw_count, levels):
    draws = np.random.default_rng(0).standard_normal((draw_count, 2, 3))
    assert_allclose(compute_quantiles(draws, levels), np.quantile(draws, levels, axis=0), atol=1e-12)


def test_two_peaks_are_reported_without_a_mean_between_them(crack):
    result = predict(crack, solve(crack.study, [0.28, 0.05, 1.0])[0])
    position = result["parameters"]["x"]
    assert (position["mean"], position["median"]) == (None, None)
    assert_allclose([peak["median"] for peak in position["peaks"]], [0.28, 0.72], atol=0.01)
    assert_allclose([peak["probability"] for peak in position["peaks"]], 0.5, atol=0.06)
    assert result["parameters"]["E"]["peaks"] == []
    assert crack.method.describe(result, figures=True)[-1].tables[0].rows[1][0].startswith("x, peak 2")
    json.dumps(result, allow_nan=False)


@pytest.mark.parametrize(("modulus", "is_at_edge"), [(0.888, True), (0.905, False)])
def test_a_parameter_beyond_its_bound_is_named(crack, modulus, is_at_edge):
    result = predict(crack, solve(crack.study, [0.28, 0.05, modulus])[0])
    assert [summary["at_edge"] for summary in result["parameters"].values()] == [False, False, is_at_edge]


def test_the_export_reproduces_the_measurement(fit_in_process, tmp_path):
    overrides = {"design.samples": 200, "measurement.noise": "0.5%"}
    model = fit_in_process(load_study("frame", overrides | {f"method.{k}": v for k, v in QUICK.items()}))[0]
    clean = solve(model.study, [0.6, 1.7, 0.9])[0]
    fit = predict(model, clean, export=tmp_path / "frame.csv")["export_fit"]
    assert fit["chi_square"] < 1 < fit["limit"] < fit["nominal_chi_square"]
    exported = load_study("frame", {"simulator.file": str(tmp_path / "frame.csv")})
    assert_allclose(exported.nominal["sway_hz"][0], clean[:3], rtol=0.002)


@pytest.mark.parametrize(
    ("value", "expected"), [("auto", "auto"), ("2%", 0.02), (0, 0), (5, None), ("x", None)]
)
def test_the_model_error_setting(value, expected):
    if expected is None:
        with pytest.raises(InputError, match=r"method\.model_error.*give auto"):
            load_study("frame", {"method.model_error": value})
    else:
        assert load_study("frame", {"method.model_error": value}).settings.method.model_error == expected


@pytest.mark.parametrize("kind", ["polynomial", "kriging", "network"])
def test_a_surrogates_jacobian_is_its_derivative_after_reloading(kind):
    rng = np.random.default_rng(0)
    t = rng.uniform(-1.5, 1.5, (30, 3))
    layers = [rng.standard_normal(shape, dtype=np.float32) / 2 for shape in ((4, 8), (9, 8), (9, 2))]
    corrections = {
        "kriging": MultiOutputKriging.fit(t, np.sin(t[:, :2]), np.array([1.0, 2, 3])),
        "network": Perceptron(layers),
    }
    ones = np.ones(2)
    trend = rng.standard_normal((13, 2))
    original = Surrogate(
        np.array([True, False, True]),
        np.empty(0, int),
        ones,
        ones,
        trend,
        corrections.get(kind),
        np.empty((2, 0)),
        ones,
    )
    surrogate = Surrogate.from_arrays(original.to_arrays())
    values, jacobian = surrogate.linearise(t)
    differences = [
        (original.predict(t + step) - original.predict(t - step)) / 2e-3 for step in 1e-3 * np.eye(3)
    ]
    assert surrogate.kind == kind
    assert_allclose(values, original.predict(t), atol=1e-6)
    assert_allclose(jacobian, np.stack(differences, axis=2), atol=2e-3)


@given(st.floats(-6, 6), st.floats(0.2, 30))
def test_truncated_moments_are_scipys(mean, std):
    expected = stats.truncnorm((-EDGE - mean) / std, (EDGE - mean) / std, mean, std).stats()
    assert_allclose(
        compute_truncated_moments(np.array(mean), np.array(std**-2)), expected, rtol=2e-3, atol=1e-4
    )


@pytest.mark.parametrize(
    "law", [stats.norm(), stats.uniform(), stats.t(2), stats.lognorm(1.5), stats.beta(0.9, 4)]
)
@pytest.mark.parametrize("draw_count", [100, 1000])
def test_a_unimodal_posterior_has_no_peaks(law, draw_count):
    assert not any(find_peaks(draws, draws) for draws in law.rvs((20, draw_count), random_state=0))


def test_prior_quantiles_integrate_over_a_scale_parameter():
    space = ParameterSpace({"size": Prior(loguniform=(0.1, 2)), "error": Prior(normal=(1, 3), scale="size")})
    draws = space.from_unit(np.random.default_rng(0).random((400_000, 2)))
    assert_allclose(
        space.compute_quantiles([0.05, 0.95]), np.quantile(draws, [0.05, 0.95], axis=0), rtol=0.02
    )
