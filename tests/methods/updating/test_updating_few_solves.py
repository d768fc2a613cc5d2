"""Kriging, the recalibration and the learning curve, and the whole method on 300 solves."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from eigentwin import InputError, load_study
from eigentwin.methods.updating.kriging import (
    ErrorDistribution,
    MultiOutputKriging,
    fit_cross_validated,
    fit_length_scales,
)
from eigentwin.methods.updating.learning_curve import LearningCurve
from eigentwin.methods.updating.linear import ReadingNoise, Regression
from eigentwin.methods.updating.recalibration import Recalibration
from eigentwin.methods.updating.scores import Scores
from eigentwin.platform.method import Services


def evaluate_oscillatory_function(x):
    return np.column_stack([np.sin(2 * x[:, 0]) * x[:, 1], 3 - 2 * x[:, 2]])


def test_kriging_finds_the_inputs_that_matter_and_knows_its_own_error():
    x, fresh = np.random.default_rng(0).uniform(-1.7, 1.7, (2, 1000, 3))
    kriging, errors = fit_cross_validated(x[:120], evaluate_oscillatory_function(x[:120]))
    assert kriging.process.length_scales[2] > 10 * kriging.process.length_scales[0]
    missed = np.abs(kriging(fresh) - evaluate_oscillatory_function(fresh))
    assert missed[:, 1].max() < 1e-8
    assert missed[:, 0].mean() < 0.01
    assert 0.83 < np.mean(missed[:, 0] < np.quantile(np.abs(errors[:, 0]), 0.9)) < 0.97


def test_the_closed_form_errors_are_those_of_leaving_a_row_out():
    x = np.random.default_rng(1).uniform(-1, 1, (60, 3))
    values = evaluate_oscillatory_function(x)
    lengths = fit_length_scales(x, evaluate_oscillatory_function(x))
    left_out = values[0] - MultiOutputKriging.fit(x[1:], values[1:], lengths)(x[:1])[0]
    assert_allclose(
        MultiOutputKriging.fit(x, values, lengths).loo_residuals[0], left_out, rtol=0.02, atol=1e-8
    )


def test_drawn_errors_keep_the_covariance_and_the_tails_and_leave_the_known_span():
    rng = np.random.default_rng(0)
    known = rng.standard_normal((400, 3)) @ rng.standard_normal((3, 3)) / np.sqrt(rng.chisquare(8, (400, 1)))
    drawn = ErrorDistribution(known, np.zeros(3)).draw(100_000, rng)
    assert_allclose(np.cov(drawn.T), known.T @ known / 400, atol=0.05 * known.var())
    assert stats.kurtosis(drawn).min() > 0.4
    few = rng.standard_normal((20, 50))
    unseen = np.linalg.svd(few)[2][-1]
    assert 0.7 < (ErrorDistribution(few, np.zeros(50)).draw(5000, rng) @ unseen).std() < 1.3


@given(st.floats(-1, 1), st.floats(1.1, 3))
def test_recalibration_undoes_a_bias_and_overconfidence_in_one_target_alone(shift, stretch):
    normal = np.random.default_rng(0).standard_normal((2, 5000, 3)) * [stretch, 1, 0.5] + [shift, 0, 0]
    estimate = Recalibration.fit(normal)
    assert_allclose(estimate.shift, [shift, 0, 0], atol=0.1)
    assert_allclose(estimate.stretch, [stretch, 1, 1], rtol=0.05)


def test_recalibration_on_few_rows_errs_on_the_wide_side():
    samples = 1.5 * np.random.default_rng(0).standard_normal((300, 1, 200, 1))
    stretches = np.array([Recalibration.fit(normal).stretch[0] for normal in samples])
    assert 0.7 < np.mean(stretches > 1.5) < 0.9


def test_a_linear_model_with_as_many_rows_as_parameters_knows_its_error():
    rng = np.random.default_rng(0)
    t = rng.standard_normal((1100, 99))
    clean = t @ rng.standard_normal((99, 20)) / 10 + 0.5 * rng.standard_normal((1100, 20))
    model = Regression(t[:100], clean[:100], ReadingNoise(np.zeros(20), np.empty(0, int))).fit()
    missed = np.mean((model.centre(clean[100:]) - t[100:] @ model.slope) ** 2)
    assert missed < 0.75  # of the readings' own variance
    assert np.diag(model.covariance).mean() == pytest.approx(missed, rel=0.15)


def test_more_solves_pay_only_where_they_and_not_the_network_are_the_limit():
    curve = LearningCurve([100, 200], [[0.4, 1], [0.2, 1], [0.1, 1]], emulated=True)
    assert curve.compute_gain(np.array([0.2, 1])) == pytest.approx(0.5)
    assert "would pay" in curve.build_section(np.array([0.2, 1])).text
    assert "would not pay" in curve.build_section(np.array([0.8, 1])).text


SOURCE = """
import numpy as np
def simulate(p, rng):
    x = np.array(list(p.values()))
    return {"y": np.sin(np.random.default_rng(0).standard_normal((3 * len(x), len(x))) @ x * RATE)}
"""


@pytest.mark.parametrize(("count", "rate", "emulate"), [(4, 1.0, True), (12, 0.5, False)])
def test_300_solves_without_noise_give_honest_intervals(
    make_python_study, fit_in_process, count, rate, emulate
):
    study = make_python_study(
        SOURCE.replace("RATE", str(rate)),
        parameters={f"x{i}": {"uniform": [0, 1]} for i in range(count)},
        design={"samples": 300},
        measurement={"kind": "vector", "noise": 1e-6, "complete": True},
        method={
            "kind": "updating",
            "emulate": emulate,
            "model_error": 0,
            "network": {"couplings": 0},
            "training": {"epochs": 2},
        },
    )
    (model, test) = fit_in_process(study)
    x = study.sample(600, seed=1)
    rng = np.random.default_rng(0)
    readings = model.readings(study.measure(study.solve(x)))
    scores = Scores.from_samples(study.space.standardise(x), model.method.iter_draws(readings, 41, rng), rng)
    assert 0.87 < scores.is_covered().mean() < 0.96
    assert scores.r2.min() > 0.9
    assert np.mean([bool(faults) for faults in model.method.find_faults(readings, rng)]) < 0.025
    assert model.method.metadata.curve["emulated"] == emulate
    assert "Would more solves pay?" in [s.title for s in model.method.evaluate(test, Services()).sections]


def test_a_table_is_scored_and_answers_without_solving(tmp_path, fit_in_process):
    a = np.random.default_rng(0).random(100)
    np.savetxt(tmp_path / "runs.csv", np.c_[a, np.exp(a)], delimiter=",", header="a,y", comments="")
    (tmp_path / "runs.yaml").write_text(
        "simulator: {kind: table, file: runs.csv, responses: [y]}\n"
        "parameters: {a: {uniform: [0, 1]}}\n"
        "measurement: {kind: vector, noise: 0.02}\n"
        "method: {kind: updating, network: {couplings: 0}, training: {epochs: 2}}\n"
    )
    model, test = fit_in_process(load_study(tmp_path / "runs.yaml"))
    assert "Resimulation" not in [
        section.title for section in model.method.evaluate(test, Services()).sections
    ]
    assert model.sample({"y": 2.0}).mean() == pytest.approx(np.log(2), abs=0.01)
    for option in ("refine", "resimulate"):
        with pytest.raises(InputError, match="cannot solve other parameters"):
            model.predict({"y": 2.0}, **{option: True})
