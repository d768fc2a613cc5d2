from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from eigentwin.methods.fusion import discrepancy
from eigentwin.methods.fusion.conditioning import GaugeReadingModel, condition_on_readings
from eigentwin.methods.fusion.diagnosis import summarise_model_error
from eigentwin.methods.fusion.ensemble import ConditionedEnsemble
from eigentwin.methods.fusion.swaps import find_best_swap
from eigentwin.methods.fusion.synthetic import generate_cases
from eigentwin.methods.fusion.variances import VariancePrior, update_variances


@pytest.fixture
def ensemble(plate_model):
    return plate_model.method.predictor.ensemble


def test_conditioning_is_the_exact_gaussian_posterior_at_fixed_variances(ensemble):
    gauges = ensemble.gauges
    rng = np.random.default_rng(0)
    prior = ensemble.state_prior
    dof = np.full(len(prior.variances.dof), 1e12)
    prior = replace(prior, variances=replace(prior.variances, dof=dof, upper_dof=dof, factor_dof=np.inf))
    variance = prior.variances.expected
    weight_std = np.sqrt(variance[prior.group_index]) * (prior.group_index > 0)
    whitened_errors = []
    for _ in range(20):
        weights = np.eye(len(weight_std))[0] + weight_std * rng.standard_normal(len(weight_std))
        scatter = np.sqrt(variance[-1]) * prior.scatter * rng.standard_normal(len(prior.scatter))
        readings = gauges.disturb(gauges.expected(prior.basis @ weights + scatter), rng)
        posterior = condition_on_readings(prior, gauges, gauges.mask_dependent_readings(readings))
        errors = posterior.weights - weights / posterior.scale
        whitened_errors.append(np.linalg.solve(posterior.compute_covariance_root(), errors))
    assert np.std(whitened_errors) == pytest.approx(1, abs=0.07)


def test_the_standard_deviation_is_that_of_fields_sampled_from_the_posterior(ensemble, plate_readings):
    posterior = ensemble.condition(plate_readings)
    locations = slice(100, 300)
    root = posterior.compute_covariance_root()
    exact = replace(posterior, prior_std=0 * posterior.prior_std, whitened_loadings=np.zeros((1, len(root))))
    samples = posterior.weights + np.random.default_rng(0).standard_normal((500, len(root))) @ root.T
    fields = [
        ensemble.compute_field(replace(exact, weights=weights), locations).stress for weights in samples
    ]
    total_std, local_std = (
        ensemble.compute_field(distribution, locations).std for distribution in (posterior, exact)
    )
    assert_allclose(np.std(fields, axis=0), np.sqrt(total_std**2 - local_std**2), rtol=0.15)


def test_the_closed_form_of_leave_one_out_equals_conditioning_without_the_gauge(ensemble, plate_readings):
    gauges = ensemble.gauges
    model = GaugeReadingModel(
        ensemble.state_prior, gauges, gauges.select_informative_readings(plate_readings)
    )
    is_left_out = gauges.site_of[model.observed] == 2
    closed_form = np.array(model.predict_leave_one_out(np.ones(len(is_left_out), bool)))
    assert_allclose(
        closed_form[:, is_left_out], np.array(model.predict(~is_left_out))[:, is_left_out], rtol=1e-5
    )


def test_the_inferred_model_error_follows_the_true_one_and_gauges_stay_covered(plate_model, plate_solves):
    """The true errors are sums of plane waves, which the method's prior does not contain."""
    predictor = plate_model.method.predictor
    medians = []
    for size in (0.0, 0.1, 0.25):
        readings = generate_cases(predictor.domain, plate_solves.take(slice(40, None)), [size] * 8, [], 0)[0]
        diagnoses = predictor.diagnose_steps(readings)
        warnings = [warning for diagnosis in diagnoses for warning in diagnosis.warnings]
        assert all("times the largest" in warning for warning in warnings)  # an error can scale the load
        assert 0.85 < np.mean([diagnosis.leave_one_out["coverage_90"] for diagnosis in diagnoses]) < 0.98
        sizes = [summarise_model_error(diagnosis.posterior.error_size)["median"] for diagnosis in diagnoses]
        medians.append(np.median(sizes))
    assert medians[0] < 0.05 < medians[1] < 0.12 < medians[2] < 0.3


@given(st.floats(0.05, 50))
def test_well_determined_groups_give_their_variance_to_an_unobserved_one(ratio):
    is_model_error = np.array([True, True, True, False])
    prior = VariancePrior(
        np.full(4, 0.01), np.full(4, 100.0), np.full(4, 100.0), is_model_error, is_model_error, 1.0
    )
    counts = np.array([500.0, 500, 0, 0])
    estimate = update_variances(prior, 0.01 * ratio * counts, counts)
    assert_allclose(estimate.variance, 0.01 * np.array([ratio, ratio, ratio, 1]), rtol=0.15)


@given(st.integers(0, 1000))
def test_the_gain_of_a_swap_is_the_drop_in_chi_square(seed):
    rng = np.random.default_rng(seed)
    values, mean = rng.standard_normal((2, 8))
    noise_std = rng.uniform(0.5, 2, 8)
    root = rng.standard_normal((8, 8))
    precision = root @ root.T
    swap = find_best_swap([np.arange(8).reshape(4, 2)], values, noise_std, values - mean, precision)
    exchanged = values * noise_std
    exchanged[np.r_[swap.first, swap.second]] = exchanged[np.r_[swap.second, swap.first]]
    before, after = (
        residual @ precision @ residual for residual in (values - mean, exchanged / noise_std - mean)
    )
    assert swap.gain == pytest.approx(before - after)


def test_one_simulated_field_is_enough_to_fuse(plate_model, plate_readings, plate_truth):
    domain = plate_model.method.domain
    nominal_loads = domain.nominal_readings[None, -1:]
    single = ConditionedEnsemble.fit(
        domain, domain.nominal_stress[None], nominal_loads, plate_model.method.settings
    )
    fused = single.estimate_field(plate_readings, domain.mesh_slice).stress
    simulated = plate_readings[-1] / domain.nominal_readings[-1] * domain.nominal_mises[domain.mesh_slice]
    is_gauged = domain.mesh.face == 0
    fused_error, simulated_error = (
        np.linalg.norm((field - plate_truth)[is_gauged]) for field in (fused, simulated)
    )
    assert fused_error < 0.8 * simulated_error


def test_sampled_points_are_distinct_and_mirror_axes_are_detected(plate_model):
    domain = plate_model.method.domain
    assert len(np.unique(domain.sample_points(700, 0))) == 700
    assert discrepancy.find_mirror_axes(domain.mesh.points) == [0, 1]
    assert discrepancy.find_mirror_axes(domain.mesh.points ** [1, 2, 1]) == [0]
