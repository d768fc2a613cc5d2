import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from eigentwin.methods.fusion import scores
from eigentwin.methods.fusion.baselines import AdditiveBridge, CoKriging, HybridBridge, MultiplicativeBridge
from eigentwin.methods.fusion.domain import parse_real_readings
from eigentwin.methods.fusion.options import TransferNetworkSettings
from eigentwin.methods.fusion.variants import Variant
from eigentwin.platform.method import Services


def test_a_left_out_gauge_does_not_affect_its_prediction(plate_model):
    fusion = plate_model.method
    gauges = fusion.domain.gauges
    readings = parse_real_readings(fusion.settings.measured, gauges)
    corrupted = np.where(gauges.site_of == 5, 3 * readings, readings)
    for fuser in map(fusion.build_fuser, fusion.states):
        predictions = (
            scores.predict_out_of_fold(fuser, row, [np.array([5])]) for row in (readings, corrupted)
        )
        assert_array_equal(*predictions)
    schemes = scores.build_cross_validation_schemes(fusion.domain, readings)
    assert [len(folds) for folds in schemes.values()] == [24, 6, 12, 12, 6]


@pytest.mark.parametrize(
    ("baseline", "factor", "shift"),
    [(AdditiveBridge, 1, 3e6), (MultiplicativeBridge, 1.3, 0), (HybridBridge, 1.3, 0), (CoKriging, 1.3, 3e6)],
)
def test_each_baseline_removes_the_error_that_it_models(plate_model, baseline, factor, shift):
    domain = plate_model.method.domain
    truth = factor * domain.nominal_mises + shift
    readings = domain.nominal_readings.copy()
    readings[domain.gauges.stresses] = truth[domain.gauge_slice]
    fused = baseline(domain, {"low": domain.nominal_mises}).estimate_field(readings, domain.mesh_slice)
    assert_allclose(fused.stress, truth[domain.mesh_slice], rtol=1e-5)


def test_heads_that_are_fine_tuned_together_equal_those_fine_tuned_alone(plate_model, plate_solves):
    network = plate_model.method.build_fuser(Variant("paper", 300))
    locations = network.domain.gauge_slice
    readings = plate_solves.clean[40:44].copy()
    readings[1, network.gauges.site_of < 4] = np.nan
    readings[2] = 0
    expected = [network.estimate_field(row, locations).stress for row in readings]
    assert_allclose(network.estimate_stresses(readings, locations), expected, rtol=1e-3)


def test_the_search_objective_scores_the_fine_tuning_and_no_real_reading(plate_problem):
    settings = plate_problem.study.settings.method
    compute_loss = settings.objective(plate_problem)
    loss = compute_loss(settings, Services())
    untuned = settings.network.model_copy(update={"tuning_steps": 1})
    assert loss < compute_loss(settings.model_copy(update={"network": untuned}), Services())
    unmeasured = settings.model_copy(update={"measured": None})
    assert unmeasured.objective(plate_problem)(unmeasured, Services()) == loss


@pytest.mark.parametrize(("preset", "expected_count"), [("default", 0), ("paper", 1)])
def test_only_the_network_that_predicts_is_given_to_the_trainer(plate_problem, preset, expected_count):
    from eigentwin.learning.training import train

    trainings = []

    def record_training(training):
        trainings.append(training)
        return train(training)

    network = TransferNetworkSettings(steps=2, depth=2)
    update = {"preset": preset, "compare": ["paper"], "points": [100, 200], "network": network}
    settings = plate_problem.study.settings.method.model_copy(update=update)
    settings.fit(plate_problem, Services(trainer=record_training))
    assert len(trainings) == expected_count
