"""The `blade` study, mostly at a seventh of its size, on blades that are not its nominal one."""

from itertools import product

import numpy as np
import pytest

from eigentwin import load_model, load_study
from eigentwin.formats.beamdyn import read_blade
from eigentwin.platform.method import Services
from eigentwin.structures.blade.sections import MASS_PROFILE, STIFFNESS_PROFILES, compute_matrix_profiles
from eigentwin.structures.blade.settings import get_packaged_turbine


@pytest.fixture(scope="module")
def model(fit_in_process):
    return fit_in_process(load_study("blade", {"design.samples": 4000, "method.training.epochs": 3}))[0]


def test_intervals_hold_fresh_blades_and_draws_stay_in_the_prior(model):
    study = model.study
    x = study.sample(100, seed=1)
    draws = model.sample(study.measure(study.solve(x), seed=2), 200, check=False)
    assert ((study.space.low <= draws) & (draws <= study.space.high)).all()
    low, high = np.quantile(draws, [0.05, 0.95], axis=1)
    assert 0.87 < np.mean((low <= x) & (x <= high)) < 0.93


def test_a_heavier_and_stiffer_blade_is_recognised_from_its_file_and_exported(model, tmp_path):
    study = model.study
    x = study.space.nominal.copy()
    x[[study.parameters.index("mass_factor"), study.parameters.index("stiffness_factor")]] = 1.05
    study.instrument.write(study.instrument.pack(study.measure(study.solve(x)))[0], tmp_path / "modes.csv")
    (result,) = model.predict(tmp_path / "modes.csv", export=str(tmp_path / "blade.dat"))["results"]
    assert result["fits_model"]
    sections = model.method.describe(result | {"truth": dict(zip(study.parameters, x, strict=True))}, True)
    assert sections[1].figures
    assert sections[2].figures
    assert not result["parameters"]["glass_triax_nu12_4"]["informed"]
    for name, nominal in study.simulator.profiles(study.space.nominal[None]).items():
        ratio = (result["profiles"][name]["median"] / nominal.values[0])[10:40]
        assert ratio.mean() == pytest.approx(1.05, abs=0.025)
    span, _, mass = read_blade(tmp_path / "blade.dat")
    profile = result["profiles"]["mass_kg_per_m"]
    assert np.interp(profile["position"][25], span, mass[:, 0, 0]) == pytest.approx(
        profile["median"][25], rel=0.02
    )


def test_one_wrong_reading_is_named_and_crossed_frequencies_raise_no_alarm(model):
    study = model.study
    instrument = study.instrument
    rng = np.random.default_rng(0)
    readings = model.readings(study.measure(study.solve(study.sample(200, seed=4))))
    corrupted = readings.copy()
    column = instrument.labels.index("edge_9 in clamped mode 3")
    corrupted[:, column] += 7 * instrument.deviation(readings)[:, column]
    faults = model.method.find_faults(instrument.align(corrupted), rng)
    assert np.mean([bool(f) and f[0].name == instrument.labels[column] for f in faults]) > 0.85
    for test, modes in instrument.split_tests(readings):
        modes.shapes[...] = np.nan
        modes.hz[:, np.argsort(instrument.nominal[test].hz)] = np.sort(modes.hz, axis=1)
    assert np.mean([bool(f) for f in model.method.find_faults(readings, rng)]) <= 0.02


@pytest.mark.parametrize(
    ("overrides", "case_count"),
    [
        ({"parameters.glass_triax_G12_*": {"fixed": 0.5}}, 20),
        ({"simulator.file": get_packaged_turbine("IEA-22-280-RWT.yaml")}, 3),
    ],
)
def test_a_blade_outside_the_priors_is_rejected_despite_the_inferred_model_error(
    model, overrides, case_count
):
    other = load_study("blade", overrides)
    readings = model.readings(other.measure(other.solve(other.sample(case_count, seed=9))))
    faults = model.method.find_faults(readings, np.random.default_rng(0))
    assert np.mean([bool(row) and row[0].cause == "prior" for row in faults]) >= 0.9


@pytest.mark.parametrize("pair", [[0, 2], [3, 8], [4, 5]])
def test_two_shapes_exchanged_between_their_frequencies_are_named(model, pair):
    study = model.study
    measured = study.measure(study.solve(study.sample(1, seed=10)))
    measured["clamped_shapes"][:, pair] = measured["clamped_shapes"][:, pair[::-1]]
    fault = model.predict(measured)["results"][0]["faults"][0]
    assert fault["name"].startswith("an exchange of")
    assert all(f"clamped mode {mode + 1}" in fault["name"] for mode in pair)


def simulate_defects(study, factors, seed, row_count=1):
    """Return measurements of blades from the prior with `factors` (stations,), and their true profiles."""
    x = study.sample(row_count, seed=seed)
    factors = {name: np.tile(values, (row_count, 1)) for name, values in factors.items()}
    truth = {
        name: profile.values * factors.get(name, 1) for name, profile in study.simulator.profiles(x).items()
    }
    return study.measure(study.simulator.solve_with_defects(x, factors), seed=seed), truth


def make_factors(stations, factor):
    factors = np.ones(50)
    factors[stations] = factor
    return factors


def test_a_local_loss_is_located_bounded_and_exported_by_a_reloaded_model(model, tmp_path):
    model.save(tmp_path / "model")
    reloaded = load_model(tmp_path / "model")
    factors = dict.fromkeys(STIFFNESS_PROFILES, make_factors(slice(31, 34), 0.6))
    measured, truth = simulate_defects(model.study, factors, seed=5, row_count=10)

    results = reloaded.predict(measured, draws=200, force=True)["results"]

    assert sum(result["fits_model"] for result in results) >= 9
    flap = "flap_stiffness_nm2"
    assert all(result["local_defects"][0]["position"] == pytest.approx(0.7, abs=0.05) for result in results)
    defects = [
        defect for result in results for defect in result["local_defects"] if defect["quantity"] == flap
    ]
    assert sum(defect["loss_low"] <= 0.4 <= defect["loss_high"] for defect in defects) >= 8
    local_lows = np.array([result["profiles"][flap]["local_low"][32] for result in results])
    assert (local_lows < truth[flap][:, 32]).sum() >= 9
    assert results[0]["weakest_station"]["position"] == pytest.approx(0.7, abs=0.05)
    section = reloaded.method.describe(results[0], True)[1]
    assert "DETECTED" in section.title
    assert "weakest station" in section.text
    assert section.figures

    first = {name: values[0] for name, values in measured.items()}
    reloaded.predict(first, export=tmp_path / "blade.dat")
    exported = compute_matrix_profiles(*read_blade(tmp_path / "blade.dat")[1:])[flap][1:-1]
    assert np.sum(1 / exported[30:35]) == pytest.approx(np.sum(1 / truth[flap][0, 30:35]), rel=0.12)


def test_two_defects_are_found_even_with_a_mode_missing(model):
    factors = dict.fromkeys(STIFFNESS_PROFILES, make_factors(slice(31, 34), 0.5))
    factors[MASS_PROFILE] = make_factors(slice(20, 22), 2.0)
    measured, _ = simulate_defects(model.study, factors, seed=6)
    measured["free_hz"][:, 1] = np.nan
    measured["free_shapes"][:, 1] = np.nan
    (result,) = model.predict(measured, force=True)["results"]
    defects = {defect["quantity"]: defect for defect in result["local_defects"]}
    assert defects["flap_stiffness_nm2"]["position"] == pytest.approx(0.70, abs=0.04)
    assert defects[MASS_PROFILE]["position"] == pytest.approx(0.39, abs=0.04)
    assert defects[MASS_PROFILE]["loss"] < -0.3


def test_noise_and_a_faulty_sensor_are_not_reported_as_defects(model):
    study = model.study
    instrument = study.instrument
    rng = np.random.default_rng(0)
    clean = instrument.sense(study.solve(study.sample(200, seed=7)))
    readings = instrument.disturb(clean, rng)
    noisy = instrument.align(clean + 3 * (readings - clean))[:30]
    miscalibrated = readings[:30].copy()
    miscalibrated[:, [label.startswith("flap_leading_12 ") for label in instrument.labels]] *= 0.7
    for tests, max_alarm_count in ((readings, 8), (noisy, 3), (instrument.align(miscalibrated), 3)):
        corrected = model.method.defect_detector.remove_defects(tests)
        assert (corrected != tests).any(axis=1).sum() <= max_alarm_count


@pytest.mark.parametrize("error_size", [0.03, 0.08])
def test_a_frequency_error_is_not_reported_as_a_defect_and_does_not_mask_one(model, error_size):
    study = model.study
    detector = model.method.defect_detector
    rng = np.random.default_rng(0)

    def simulate_readings(factors, row_count):
        measured, _ = simulate_defects(study, factors, seed=11, row_count=row_count)
        for name in ("clamped_hz", "free_hz"):
            measured[name] *= 1 + error_size * rng.standard_normal(measured[name].shape)
        return study.instrument.align(study.instrument.pack(measured))

    undamaged = simulate_readings({}, 40)
    damaged = simulate_readings(dict.fromkeys(STIFFNESS_PROFILES, make_factors(slice(31, 34), 0.6)), 5)

    assert (detector.remove_defects(undamaged) != undamaged).any(axis=1).sum() <= 3
    for row in damaged:
        defects = detector.analyse(row).list_defects([MASS_PROFILE, *STIFFNESS_PROFILES])
        assert defects[0]["position"] == pytest.approx(0.7, abs=0.05)


def test_local_low_is_informative_at_mid_span_and_low_where_the_test_is_insensitive(model):
    measured, truth = simulate_defects(model.study, {}, seed=8)
    (result,) = model.predict(measured)["results"]
    ratios = result["profiles"]["flap_stiffness_nm2"]["local_low"] / truth["flap_stiffness_nm2"][0]
    assert result["local_defects"] == []
    assert 0.55 < ratios[25] < 1
    assert ratios[-1] < 0.4


def test_the_evaluation_scores_the_sections_and_the_resimulated_modes(model):
    study = model.study
    x = study.sample(40, seed=3)
    metrics = model.method.evaluate(study.build_cases(x, study.solve(x)), Services()).metrics
    assert 0.8 < metrics["coverage_90_flap_stiffness_nm2"] < 0.97
    assert metrics["median_error_flap_stiffness_nm2"] < 0.04
    assert metrics["resimulated_mac_worst_mode"] > metrics["not_updated_mac_worst_mode"]


@pytest.mark.slow
def test_at_full_size_intervals_hold_the_sections_of_another_solver(fit_in_process, reference_data):
    model = fit_in_process(study := load_study("blade"))[0]
    span, stiffness, mass = read_blade(reference_data / "blade" / "IEA-15-240-RWT_BeamDyn_blade.dat")
    ten_tests = study.simulator.solve_matrices(span, stiffness, mass).take(np.zeros(10, dtype=int))
    results = model.predict(study.measure(ten_tests))["results"]
    covered = []
    for result, (name, truth) in product(results, compute_matrix_profiles(stiffness, mass).items()):
        profile = result["profiles"][name]
        low, high = (
            np.exp(np.interp(span, profile["position"], np.log(profile[end]))) for end in ("low", "high")
        )
        covered.append(((low <= truth) & (truth <= high))[(span >= 0.1) & (span <= 0.9)])
    assert np.mean(covered) >= 0.8


def test_a_negative_frequency_does_not_break_the_defect_search(model):
    study = model.study
    readings = model.readings(study.measure(study.solve(study.sample(2, seed=7))))
    readings[0, study.instrument.labels.index("frequency of clamped mode 3")] *= -0.2
    assert np.isfinite(model.method.defect_detector.remove_defects(readings)).all()
