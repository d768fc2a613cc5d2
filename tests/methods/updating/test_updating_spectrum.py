"""Sorted frequencies as the eigenvalues of a fitted matrix, and the annealed search on that surrogate."""

import numpy as np
import pytest
from departure_problems import infer, remove_model_error, simulate_tests, solve
from numpy.testing import assert_allclose
from scipy.linalg import eigh

from eigentwin import load_model
from eigentwin.methods.updating.likelihood.spectrum import fit_spectrum
from eigentwin.platform.parameters import ParameterSpace, Prior

STOREY_COUNT = 9
DRIFT_MATRIX = np.eye(STOREY_COUNT) - np.eye(STOREY_COUNT, k=-1)
TAPER = np.linspace(2, 1, STOREY_COUNT)
TOWER = """
import numpy as np
def simulate(parameters, rng):
    stiffness = np.column_stack([parameters[f"k{index}"] for index in range(len(parameters))])
    size = stiffness.shape[1]
    drift_matrix = np.eye(size) - np.eye(size, k=-1)
    scaled = drift_matrix / np.sqrt(np.linspace(2, 1, size))
    eigenvalues = np.linalg.eigvalsh(scaled.T * stiffness[:, None] @ scaled)
    return {"u": np.cumsum(np.linspace(1, 0.1, size) / stiffness, axis=1), "f_hz": np.sqrt(eigenvalues)}
"""


def solve_chain(stiffness, mass):
    return np.sqrt(eigh(DRIFT_MATRIX.T * stiffness @ DRIFT_MATRIX, np.diag(mass), eigvals_only=True))


def fit_frequencies(prior, solve_row):
    """Return the fitted model, and held-out standardised parameters and frequencies."""
    space = ParameterSpace({f"p{index}": Prior(**prior) for index in range(STOREY_COUNT)})
    x = space.from_unit(np.random.default_rng(0).random((400, STOREY_COUNT)))
    frequencies = np.array([solve_row(row) for row in x])
    model = fit_spectrum(space, x[:300], frequencies[:300], np.arange(frequencies.shape[1]))
    return model, space.standardise(x[300:]), frequencies[300:]


@pytest.mark.parametrize("prior", [{"uniform": (0.3, 1.2)}, {"loguniform": (1e7, 5e7)}])
@pytest.mark.parametrize("mode_count", [4, STOREY_COUNT])
@pytest.mark.parametrize("quantity", ["stiffness", "mass"])
def test_fitted_eigenvalues_match_held_out_frequencies(prior, mode_count, quantity):
    fixed = {"stiffness": TAPER, "mass": TAPER}
    model, t, expected = fit_frequencies(
        prior, lambda row: solve_chain(**fixed | {quantity: row})[:mode_count]
    )
    assert_allclose(np.exp(model.predict(t)), expected[:, model.columns], rtol=3e-4)


def test_frequencies_of_another_form_get_no_spectrum():
    model = fit_frequencies({"uniform": (0.3, 1.2)}, lambda row: solve_chain(row * row[::-1], TAPER))[0]
    assert model is None


@pytest.mark.slow
@pytest.mark.parametrize("storey_count", [10, 22])  # importance sampling, and the linearised posterior
def test_a_towers_intervals_are_narrow_and_cover(make_python_study, fit_in_process, tmp_path, storey_count):
    study = make_python_study(
        TOWER,
        simulator={"batched": True},
        parameters={f"k{index}": {"uniform": [0.3, 1.2]} for index in range(storey_count)},
        design={"samples": 2500},
        measurement={"kind": "vector", "noise": "0.2%"},
        method={"kind": "updating", "emulate": False, "network": {"couplings": 0}, "training": {"epochs": 1}},
    )
    fit_in_process(study)[0].save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    surrogate = model.method.engine.surrogate
    assert surrogate.kind == "eigenvalues"

    x = study.sample(25, seed=1)
    clean = solve(study, x)
    t = study.space.standardise(x)
    values, jacobian = surrogate.linearise(t)
    steps = 1e-6 * np.eye(storey_count)
    differences = [(surrogate.predict(t + step) - surrogate.predict(t - step)) / 2e-6 for step in steps]
    assert_allclose(surrogate.restore(values), clean, rtol=2e-3)
    assert_allclose(jacobian, np.stack(differences, axis=2), atol=1e-5)

    rng = np.random.default_rng(0)
    low, high = infer(remove_model_error(model), simulate_tests(study, x, rng))[1]
    noise_std = 0.002 * clean * surrogate.compute_derivative(clean)
    whitened = jacobian / noise_std[..., None]
    covariance = np.linalg.inv(whitened.mT @ whitened + np.eye(storey_count))
    laplace_widths = 3.29 * np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    assert np.median((study.space.standardise(high) - study.space.standardise(low)) / laplace_widths) < 1.3
    assert np.mean((low <= x) & (x <= high)) > 0.85

    diagnoses, (low, high) = infer(model, simulate_tests(study, x, rng, noise_factor=3))
    assert sum(bool(diagnosis.faults) for diagnosis in diagnoses) <= 2
    assert np.mean((low <= x) & (x <= high)) > 0.85
