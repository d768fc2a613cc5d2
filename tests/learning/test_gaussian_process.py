import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, Matern

from eigentwin.learning.gaussian_process import (
    GaussianProcess,
    HyperparameterSearch,
    build_affine_trend,
    compute_deviance,
    fit_hyperparameters,
)
from eigentwin.learning.matern import compute_matern32

SEARCH = HyperparameterSearch((3.0,), (1e-3,), (0.1, 1000.0), (1e-10, 10.0), 1e-4, 30, normalise=True)


def evaluate_test_function(inputs):
    """Two nonlinear outputs of the first two inputs. Further inputs have no effect."""
    return np.column_stack([np.sin(4 * inputs[:, 0]) + inputs[:, 1] ** 2, inputs[:, 0] * inputs[:, 1]])


def test_the_posterior_mean_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    inputs = rng.random((40, 2))
    queries = rng.random((9, 2))
    outputs = evaluate_test_function(inputs) + 0.05 * rng.standard_normal((40, 2))
    length_scales = np.array([0.5, 1.5])
    process = GaussianProcess.fit(inputs, outputs, build_affine_trend(inputs), length_scales, 0.01)
    kernel = Matern(length_scales, nu=2.5) + 1e6 * DotProduct()
    reference = GaussianProcessRegressor(kernel, alpha=0.01, optimizer=None).fit(inputs, outputs)
    assert_allclose(
        process.predict(queries, build_affine_trend(queries)), reference.predict(queries), atol=1e-4
    )


def test_matern32_agrees_with_scikit_learn():
    distance = np.linspace(0, 4, 9)
    assert_allclose(compute_matern32(distance), Matern(1, nu=1.5)(np.zeros((1, 1)), distance[:, None])[0])


def test_the_gradient_of_the_deviance_matches_finite_differences():
    rng = np.random.default_rng(0)
    inputs = rng.random((30, 2))
    data = (inputs, rng.random((30, 3)), build_affine_trend(inputs[:, :1]))
    log_values = np.log([0.3, 0.6, 0.05])
    expected = approx_fprime(log_values, lambda values: compute_deviance(values, *data)[0])
    assert_allclose(compute_deviance(log_values, *data)[1], expected, rtol=1e-4, atol=1e-4)


def test_the_search_gives_an_inactive_input_a_long_length_scale():
    inputs = np.random.default_rng(0).random((120, 3))
    outputs = np.column_stack([evaluate_test_function(inputs), inputs @ [1, 2, 3]])
    length_scales, nugget = fit_hyperparameters(inputs, outputs, build_affine_trend(inputs), SEARCH)
    assert length_scales[2] > 10 * length_scales[0]
    assert nugget < 1e-5


def test_linear_outputs_leave_the_initial_hyperparameters():
    inputs = np.random.default_rng(0).random((20, 2))
    length_scales, nugget = fit_hyperparameters(
        inputs, inputs @ [[1], [2]], build_affine_trend(inputs), SEARCH
    )
    assert_allclose(length_scales, 3)
    assert nugget == pytest.approx(1e-3)


def test_the_leave_one_out_residual_is_that_of_a_refit():
    inputs = np.random.default_rng(0).random((60, 2))
    outputs = evaluate_test_function(inputs)
    trend = build_affine_trend(inputs)
    residuals = GaussianProcess.fit_nuggets(inputs, outputs, trend, np.ones(2))[1]
    refitted = GaussianProcess.fit_nuggets(inputs[1:], outputs[1:], trend[1:], np.ones(2))[0]
    assert_allclose(
        residuals[0], outputs[0] - refitted.predict(inputs[:1], trend[:1])[0], rtol=0.02, atol=1e-8
    )
