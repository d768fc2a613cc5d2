"""The matched filters against dense Gaussian densities, and the linearisation of veering modes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from eigentwin.instruments.modal.linearisation import ModeLinearisation
from eigentwin.instruments.modal.pairing import ModeArrays, compute_mac
from eigentwin.methods.updating.defects_fitting import create_hypotheses
from eigentwin.methods.updating.defects_frequency_error import FrequencyErrorPrior
from eigentwin.methods.updating.defects_likelihood import DefectLikelihood
from eigentwin.methods.updating.defects_table import SIZES, ReadingModel
from eigentwin.platform.protocols import DefectKind


@pytest.mark.parametrize("error_size", [0, 20])
@pytest.mark.parametrize("seed", range(3))
def test_the_posterior_is_that_of_the_dense_gaussian_mixture(seed, error_size):
    rng = np.random.default_rng(seed)
    hypotheses = create_hypotheses([DefectKind(("stiffness",), 0.1)], ["stiffness"], 5)
    basis = np.linalg.qr(rng.normal(size=(12, 6)))[0]
    roots = rng.normal(size=(2, 6, 3))
    slopes = 4 * rng.normal(size=(len(hypotheses.windows), 1, 6))
    signatures = hypotheses.size_knots[:, None] * slopes
    model = ReadingModel(rng.normal(size=12), roots @ roots.mT, np.zeros((1, 5, 6)), signatures)
    columns = np.sort(rng.choice(12, 9, replace=False))
    free_directions = rng.normal(size=(2, 12))
    readings = model.mean + 2 * rng.normal(size=12)
    derivatives = rng.normal(size=(3, 12))
    readings += error_size * derivatives.sum(axis=0)
    likelihood = DefectLikelihood(hypotheses, model, basis, columns, free_directions)
    prior = FrequencyErrorPrior(np.arange(3), np.array([0, error_size]), np.log([0.5, 0.5]))
    filters = likelihood.create_error_filters(prior, derivatives, readings) if error_size else None

    outputs = likelihood.filter_projection(likelihood.project(readings), filters)
    posterior = likelihood.compute_posterior(outputs, 1.0)

    def compute_log_density(residuals):
        covariances = np.eye(12) + free_directions.T @ free_directions + basis @ model.covariances @ basis.T
        covariances = [*covariances, *(covariances + error_size**2 * derivatives.T @ derivatives)]
        levels = [multivariate_normal(cov=matrix[np.ix_(columns, columns)]) for matrix in covariances]
        return logsumexp([level.logpdf(residuals[..., columns]) for level in levels], axis=0)

    residual = readings - model.mean
    log_ratios = compute_log_density(residual - (SIZES[:, None] * slopes) @ basis.T) - compute_log_density(
        residual
    )
    assert outputs.error_size == error_size
    assert_allclose(posterior.log_weights, hypotheses.log_prior + log_ratios, atol=1e-8)
    assert np.exp(hypotheses.log_prior).sum() == pytest.approx(1)


def test_veering_modes_become_linear_and_are_restored():
    rng = np.random.default_rng(0)
    nominal = ModeArrays(np.array([4.0, 4.1, 9.0]), rng.normal(size=(3, 12)))
    coupling = np.array([[0.5, 1, 0.2], [1, -0.5, 0], [0.2, 0, 0.1]])
    operators = np.diag(np.log(nominal.hz)) + np.linspace(-0.05, 0.05, 11)[:, None, None] * coupling
    log_frequencies, vectors = np.linalg.eigh(operators)
    modes = ModeArrays(np.exp(log_frequencies), vectors.mT @ nominal.shapes)
    transform = ModeLinearisation(nominal)

    linearised = transform.apply(modes)
    restored = transform.invert(linearised)

    assert np.diagonal(compute_mac(modes.shapes, nominal.shapes), axis1=1, axis2=2).min() < 0.7
    assert_allclose(np.diff(linearised.shapes, 2, axis=0), 0, atol=1e-6)
    assert_allclose(np.diff(np.log(linearised.hz), 2, axis=0), 0, atol=1e-7)
    assert_allclose(linearised.shapes[5], nominal.shapes, atol=1e-6)
    restored = restored.reorder(np.argsort(restored.hz))
    assert_allclose(restored.hz, modes.hz, rtol=1e-7)
    assert_allclose(np.diagonal(compute_mac(restored.shapes, modes.shapes), axis1=1, axis2=2), 1)
    singular = ModeArrays(modes.hz, modes.shapes[:, [0, 0, 2]])
    assert_allclose(transform.apply(singular).shapes, singular.shapes)
    assert not ModeLinearisation(ModeArrays(nominal.hz, nominal.shapes[:, :2])).is_stable
