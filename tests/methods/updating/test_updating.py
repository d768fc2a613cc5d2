"""The whole updating method, on problems whose posterior is known."""

import json
import subprocess
import sys
from copy import copy

import numpy as np
import pytest
from scipy import stats

from eigentwin import InputError, load_study
from eigentwin.methods.updating.faults import FALSE_ALARM_RATE, TOGETHER
from eigentwin.platform.method import Services
from eigentwin.platform.model import Model

SOURCE = """
import numpy as np
MATRIX = np.array([[1, 0.5, 0], [0, 1, 0], [1, -1, 0], [2, 1, 0], [0.3, 0.2, 0], [-1, 2, 0]])
def linear(p, rng):
    y = np.column_stack([p["a"], p["b"], p["c"]]) @ MATRIX.T
    return {"y": y, "total": 5 + p["a"] + p["b"]}
def square(p, rng):
    return {"y": p["a"] ** 2}
def scattered(p, rng):
    return {"y": p["a"] + 0.5 * rng.normal(size=len(rng))}
def many(p, rng):
    x = np.column_stack(list(p.values()))
    y = x @ np.random.default_rng(0).standard_normal((100, 120))
    return {"y": y + 3 * np.outer(y[:, 0] * x[:, 0], np.arange(120) < 9)}
def curved(p, rng):
    return {"y": np.exp(-np.outer(p["a"], np.arange(1, 9) / 2)) * p["b"][:, None]}
"""
MATRIX = np.array([[1, 0.5, 0], [0, 1, 0], [1, -1, 0], [2, 1, 0], [0.3, 0.2, 0], [-1, 2, 0]])
NORMAL = {name: {"normal": [0, 1]} for name in "abc"}


@pytest.fixture(scope="module")
def fit(tmp_path_factory, fit_in_process):
    directory = tmp_path_factory.mktemp("updating")
    (directory / "model.py").write_text(SOURCE)

    def make(function, parameters, noise, samples=10_000, complete=False, **method):
        document = {
            "simulator": {"kind": "python", "function": f"model.py:{function}", "batched": True},
            "parameters": parameters,
            "design": {"samples": samples},
            "measurement": {"kind": "vector", "noise": {"y": noise}, "complete": complete},
            "method": {"kind": "updating", "emulate": False, "model_error": 0, "training": {"epochs": 4}}
            | method,
        }
        (directory / "study.yaml").write_text(json.dumps(document))
        return fit_in_process(load_study(directory / "study.yaml"))

    return make


@pytest.fixture(scope="module")
def linear(fit):
    return fit("linear", NORMAL, 0.5)


@pytest.fixture(scope="module")
def curved(fit):
    return fit(
        "curved", {"a": {"uniform": [0.2, 2]}, "b": {"uniform": [1, 2]}}, 0.01, training={"epochs": 12}
    )[0]


def compute_exact_posterior(y):
    observed_mask = ~np.isnan(y)
    covariance = np.linalg.inv(np.eye(3) + MATRIX[observed_mask].T @ MATRIX[observed_mask] / 0.25)
    return covariance @ MATRIX[observed_mask].T @ y[observed_mask] / 0.25, covariance


@pytest.mark.parametrize("lost", [[], [3], [0, 2, 3, 5]])
def test_a_linear_problem_gets_its_normal_posterior_from_any_subset(linear, lost):
    y = MATRIX @ [0.7, -0.4, 0] + [0.2, -0.3, 0.1, 0.4, 0, -0.2]
    y[lost] = np.nan
    draws = linear[0].sample({"y": y}, 20_000)[0]
    (mean, covariance) = compute_exact_posterior(y)
    deviation = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / deviation, 0, atol=0.1)
    np.testing.assert_allclose(
        np.cov(draws.T) / np.outer(deviation, deviation),
        covariance / np.outer(deviation, deviation),
        atol=0.1,
    )


def test_an_answer_marks_what_the_measurement_says_nothing_about(linear):
    model = linear[0]
    (result,) = model.predict({"y": MATRIX @ [0.7, -0.4, 0]})["results"]
    assert result["fits_model"]
    assert [p["informed"] for p in result["parameters"].values()] == [True, True, False]
    assert "nothing about c" in model.method.describe(result, figures=True)[-1].text
    json.dumps(result, allow_nan=False)


def test_evaluation_finds_a_calibrated_model_calibrated(linear):
    evaluation = linear[0].method.evaluate(linear[1], Services())
    metrics = evaluation.metrics
    assert metrics["coverage_90_lower"] < 0.9 < metrics["coverage_90_upper"]
    assert metrics["r2_above_0.9"] == 2
    assert metrics["skill"] == pytest.approx(
        1 - np.sqrt(compute_exact_posterior(np.zeros(6))[1][0, 0]), abs=0.03
    )
    assert metrics["resimulated_error_rms"] < 0.3 * metrics["not_updated_error_rms"]
    assert evaluation.selected == ["a", "b"]


def test_a_stored_model_answers_the_same_in_a_fresh_process(linear, tmp_path):
    linear[0].save(tmp_path)
    script = (
        "import sys, eigentwin; print(eigentwin.load_model(sys.argv[1]).sample({'y': [1] * 6}, 5).tolist())"
    )
    printed = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, check=True).stdout
    np.testing.assert_allclose(json.loads(printed), linear[0].sample({"y": np.ones(6)}, 5), atol=1e-5)


def test_a_scalar_response_can_be_the_target(fit, tmp_path):
    fit("linear", NORMAL, 0.5, targets=["total"], training={"epochs": 15})[0].save(tmp_path)
    y = MATRIX @ [0.7, -0.4, 0]
    mean, covariance = compute_exact_posterior(y)
    total = Model.load(tmp_path).predict({"y": y}, draws=5000)["results"][0]["parameters"]["total"]
    assert total["mean"] == pytest.approx(5 + mean[:2].sum(), abs=0.06)
    assert total["std"] == pytest.approx(np.sqrt(covariance[:2, :2].sum()), rel=0.15)


def test_a_single_parameter_gets_both_its_modes_and_stays_in_the_prior(fit):
    model = fit("square", {"a": {"uniform": [-1, 1]}}, 0.05, 200, emulate=True, training={"epochs": 1})[0]
    grid = np.linspace(-1, 1, 4001)
    for y in (0.4, 1.0):
        exact = stats.norm(grid**2, 0.05).pdf(y).cumsum()
        draws = model.sample({"y": y}, 5000)[0, :, 0]
        assert np.abs(draws).max() <= 1
        assert stats.kstest(draws, lambda a, c=exact: np.interp(a, grid, c / c[-1])).statistic < 0.08
    assert model.predict({"y": 0.8})["results"][0]["parameters"]["a"]["informed"]


@pytest.mark.slow
def test_the_flow_alone_finds_both_modes(fit):
    model = fit("square", {"a": {"uniform": [-1, 1]}}, 0.05, 200, emulate=True, training={"epochs": 16})[0]
    grid = np.linspace(-1, 1, 4001)
    exact = stats.norm(grid**2, 0.05).pdf(0.4).cumsum()
    t = model.method.posterior.sample(np.array([[0.4]]), 5000, np.random.default_rng(0))
    draws = model.method.space.restore(t)[0, :, 0]
    assert stats.kstest(draws, lambda a: np.interp(a, grid, exact / exact[-1])).statistic < 0.08


def test_a_simulator_that_draws_random_numbers_is_imitated_by_a_flow(fit):
    model = fit("scattered", {"a": {"normal": [0, 1]}}, 0, 3000, emulate=True, training={"epochs": 1})[0]
    draws = model.sample({"y": 1.0}, 5000)
    assert not model.method.metadata.curve["emulated"]  # kriging was not exact
    assert (draws.mean(), draws.std()) == (pytest.approx(0.8, abs=0.05), pytest.approx(0.2**0.5, rel=0.1))


def test_relative_noise_is_right_at_both_ends_of_a_wide_range(fit):
    model = fit("square", {"a": {"loguniform": [1, 100]}}, "2%")[0]
    for a in (1.5, 70):
        draws = np.log(model.sample({"y": a**2}, 5000) / a)
        assert (draws.mean(), draws.std()) == (pytest.approx(0, abs=0.002), pytest.approx(0.01, rel=0.15))
    assert not model.predict({"y": -20})["results"][0]["fits_model"]


def test_the_size_of_an_error_is_inferred(fit):
    parameters = {"size": {"uniform": [0.1, 2]}} | {
        name: {"normal": [0, 1], "scale": "size"} for name in "abc"
    }
    model = fit("linear", parameters, 0.1)[0]
    grid = np.linspace(0.1, 2, 400)
    for truth in ([0.1, -0.15, 0], [1.5, -1, 0]):
        y = MATRIX @ truth
        evidence = [
            stats.multivariate_normal(cov=s**2 * MATRIX @ MATRIX.T + 0.01 * np.eye(6)).pdf(y) for s in grid
        ]
        assert model.sample({"y": y}, 5000)[0, :, 0].mean() == pytest.approx(
            np.average(grid, weights=evidence), abs=0.1
        )


def test_the_check_passes_sound_tests_and_names_a_bad_sensor(curved):
    study = curved.study
    rng = np.random.default_rng(0)
    y = study.measure(study.solve(study.sample(1000, seed=1)))["y"]
    assert np.mean([bool(faults) for faults in curved.method.find_faults(y, rng)]) <= 0.02
    y[:, 4] += 0.07
    assert np.mean([bool(f) and f[0].name == "y_5" for f in curved.method.find_faults(y, rng)]) > 0.95


def test_families_that_alarm_together_share_their_false_alarms(fit):
    model = fit(
        "scattered", {"a": {"normal": [0, 1]}}, 0, 100, network={"couplings": 0}, training={"epochs": 1}
    )[0]
    check = copy(model.method.engine)
    rng = np.random.default_rng(0)
    known, new = np.repeat(3 * rng.exponential(size=(2, 50_000, 1)), len(check.names), axis=2)
    check.calibrate(known, len(known))
    assert (new > check.thresholds[check.family]).any(axis=1).mean() == pytest.approx(
        FALSE_ALARM_RATE, rel=0.2
    )


def test_a_structure_outside_the_prior_does_not_fit(curved, tmp_path):
    measured = curved.study.measure(curved.study.solve([1.0, 2.4]))
    (result,) = curved.predict(measured)["results"]
    assert not result["fits_model"]
    assert (result["parameters"], result["profiles"]) == (None, None)
    assert len(curved.method.describe(result, figures=True)) == 1
    assert curved.method.find_rejected(curved.readings(measured), seed=0).tolist() == [True]
    assert curved.predict(measured, force=True)["results"][0]["parameters"]["b"]["median"] > 1.9
    assert "b lies outside its prior" in [fault["name"] for fault in result["faults"]]
    with pytest.raises(InputError, match="cannot explain"):
        curved.predict(measured, export=(tmp_path / "updated.yaml",))


def test_refining_mends_a_barely_trained_network(fit):
    model = fit(
        "curved", {"a": {"uniform": [0.2, 2]}, "b": {"uniform": [1, 2]}}, 0.002, 300, training={"epochs": 1}
    )[0]
    study = model.study
    measured = study.measure(study.solve([0.4, 1.8]))
    grid = np.stack(np.meshgrid(np.linspace(0.39, 0.41, 200), np.linspace(1.78, 1.82, 200)), -1).reshape(
        -1, 2
    )
    weights = stats.norm(study.solve(grid)["y"], 0.002).pdf(measured["y"]).prod(axis=1)
    mean = np.average(grid, 0, weights)
    deviation = np.sqrt(np.diag(np.cov(grid.T, aweights=weights, ddof=0)))
    (result,) = model.predict(measured, refine=True)["results"]
    assert result["refinement"]["converged"]
    estimate = np.array([[p["mean"], p["std"]] for p in result["parameters"].values()])
    np.testing.assert_allclose((estimate[:, 0] - mean) / deviation, 0, atol=0.15)
    np.testing.assert_allclose(estimate[:, 1], deviation, rtol=0.1)


def test_the_paper_preset_has_the_papers_settings_and_needs_every_reading(fit):
    model = fit("linear", NORMAL, 0.5, 100, preset="paper", training={"epochs": 1})[0]
    schedule = model.study.settings.method.training
    assert (schedule.optimiser, schedule.learning_rate, schedule.batch) == ("adagrad", 0.3, 64)
    assert len(model.method.posterior.flow.inn) == 15
    with pytest.raises(InputError, match="lacks y_2"):
        model.sample({"y": [1, np.nan, 1, 1, 1, 1]})


def test_a_posterior_that_leans_on_a_bound_says_so(curved):
    for b, leans in ((2.08, True), (1.98, False), (1.5, False)):
        (result,) = curved.predict({"y": curved.study.solve([1.0, b])["y"]}, force=True)["results"]
        assert [p["at_edge"] for p in result["parameters"].values()] == [False, leans]
        assert ("edge of its prior: b" in curved.method.describe(result)[0].text) == leans


def test_many_parameters_get_a_focused_flow_and_a_check_of_all_together(fit, tmp_path):
    parameters = {f"p{i}": {"uniform": [-1, 1]} for i in range(100)}
    model, test = fit("many", parameters, 6.0, 6000, complete=True, training={"epochs": 2})
    model.save(tmp_path)
    model = Model.load(tmp_path)
    rng = np.random.default_rng(0)
    assert model.method.posterior.basis.flow_dimension == 48
    y = model.study.instrument.disturb(test.clean, rng)
    low, high = np.quantile(model.sample({"y": y}, 99, check=False), [0.05, 0.95], axis=1, method="weibull")
    assert np.mean((low < test.x) & (test.x < high)) == pytest.approx(0.9, abs=0.02)
    assert np.mean([bool(faults) for faults in model.method.find_faults(y, rng)]) <= 0.03
    beyond = model.study.measure(model.study.solve(1.3 * rng.choice([-1, 1], (20, 100))))["y"]
    names = [[fault.name for fault in faults] for faults in model.method.find_faults(beyond, rng)]
    assert all(TOGETHER in row for row in names)


def test_a_model_that_returns_the_prior_fails_the_skill_gate(fit):
    fast_overrides = {"resimulate": 0, "network": {"couplings": 0}, "training": {"epochs": 1}}
    model, test = fit("linear", NORMAL, 1e3, 400, **fast_overrides)
    evaluation = model.method.evaluate(test, Services())
    assert not model.study.settings.method.gates()["skill_lower"].passes(evaluation.metrics["skill_lower"])
    assert evaluation.metrics["flow_gain"] == model.method.metadata.stages["flow_gain"] < 0.05
