"""Validate the `blade` posterior: coverage, error, the goodness-of-fit test, and blades outside the prior.

    python benchmarks/blade_trust.py [cases=1000]

`blade_defects.py` scores local defects and another solver's sections.
"""

import time

import numpy as np
from fitted import (
    ensure_model,
    fit_ridge,
    parse_overrides,
    print_score,
    read_training_cases,
    simulate_test_cases,
)

import eigentwin
from eigentwin.platform.hooks import get_fault_hypotheses, sample_observed_mask
from eigentwin.structures.blade.settings import get_packaged_turbine

CASE_COUNT = 1000
DRAW_COUNT = 1000
BATCH_ROWS = 50
FACTORS = ("mass_factor", "stiffness_factor")


def score_intervals(model, readings, x, draw_count=DRAW_COUNT):
    """Return which 90 % intervals cover `x`, the standardised means, and whether all draws are in bounds."""
    space = model.study.space
    covered = []
    means = []
    is_inside = True
    for seed, rows in enumerate(np.array_split(np.arange(len(x)), 1 + len(x) // BATCH_ROWS)):
        draws = model.sample(model.study.instrument.unpack(readings[rows]), draw_count, seed, check=False)
        low, high = np.quantile(draws, [0.05, 0.95], axis=1, method="weibull")
        covered.append((low <= x[rows]) & (x[rows] <= high))
        means.append(space.standardise(draws.mean(axis=1)))
        is_inside &= bool(((space.low <= draws) & (draws <= space.high)).all())
    return np.concatenate(covered), np.concatenate(means), is_inside


def describe_rejections(model, readings, expected_names=None):
    """Return the rejection rate and, with `expected_names` for each row, how often one is named first."""
    faults = model.method.find_faults(readings, np.random.default_rng(0))
    text = f"{100 * np.mean([bool(row_faults) for row_faults in faults]):.1f} % rejected"
    if expected_names:
        pairs = zip(faults, expected_names, strict=True)
        is_named = [bool(row_faults) and row_faults[0].name.endswith(names) for row_faults, names in pairs]
        text += f", {100 * np.mean(is_named):.1f} % named"
    return text


def report_accuracy(model, x, readings):
    study = model.study
    covered, means, is_inside = score_intervals(model, readings, x)
    coverage = 100 * covered.mean(axis=0)
    print_score("90 % intervals cover, mean", f"{coverage.mean():.1f} %", "88-92 %")
    print_score(
        "90 % intervals cover, each parameter", f"{coverage.min():.1f}-{coverage.max():.1f} %", "85-95 %"
    )
    print_score("every draw inside the prior", str(is_inside), "True")
    truth = study.space.standardise(x)
    baseline = fit_ridge(study, *read_training_cases(study))(readings)
    error, baseline_error = (np.sqrt(np.mean((estimate - truth) ** 2)) for estimate in (means, baseline))
    print_score(
        "RMSE of the posterior mean, in prior standard deviations",
        f"{error:.4f}",
        f"ridge: {baseline_error:.4f}",
    )

    rng = np.random.default_rng(1)
    patterns = np.array([sample_observed_mask(study.instrument, rng) for _ in range(50)])
    observed_mask = patterns.repeat(len(x) // len(patterns), axis=0)
    incomplete = np.where(observed_mask, readings[: len(observed_mask)], np.nan)
    coverage = 100 * score_intervals(model, incomplete, x[: len(incomplete)], 200)[0].mean(axis=0)
    summary = f"{coverage.mean():.1f}, {coverage.min():.1f}-{coverage.max():.1f} %"
    print_score("with modes and sensors missing: mean, each", summary, "85-95 %")
    print_score("with modes and sensors missing", describe_rejections(model, incomplete), "at most 2 %")


def report_false_alarms(model, readings):
    instrument = model.study.instrument
    print_score("valid tests", describe_rejections(model, readings), "at most 2 %")
    frequencies_only = readings.copy()
    for test, modes in instrument.split_tests(frequencies_only):
        # A file without shapes can only list the frequencies in increasing order.
        modes.shapes[...] = np.nan
        modes.hz[:, np.argsort(instrument.nominal[test].hz)] = np.sort(modes.hz, axis=1)
    print_score(
        "valid tests of only frequencies and weighings",
        describe_rejections(model, frequencies_only),
        "at most 2 %",
    )


def report_faults(model, readings):
    instrument = model.study.instrument
    rng = np.random.default_rng(2)
    noise_std = instrument.deviation(readings)
    sensors = [fault for fault in get_fault_hypotheses(instrument) if fault.family == "sensor"]
    for title, mode_count in (("in every mode", None), ("in a single mode", 1)):
        corrupted = readings.copy()
        expected_names = []
        for row in range(len(readings)):
            sensor = sensors[rng.integers(len(sensors))]
            columns = rng.permutation(sensor.columns)[:mode_count]
            corrupted[row, columns] += rng.choice([-5, 5]) * noise_std[row, columns]
            expected_names.append((sensor.name, *(instrument.labels[column] for column in columns)))
        outcome = describe_rejections(model, instrument.align(corrupted), expected_names)
        print_score(f"a sensor off by five standard deviations {title}", outcome)

    corrupted = readings.copy()
    expected_names = []
    for row in corrupted:
        test, modes = list(instrument.split_tests(row))[rng.integers(2)]
        pair = rng.choice(len(modes.hz), 2, replace=False)
        modes.shapes[pair] = modes.shapes[pair[::-1]]
        expected_names.append(tuple(f"{test} mode {mode + 1}" for mode in pair))
    outcome = describe_rejections(model, instrument.align(corrupted), expected_names)
    print_score("two modes' shapes mispaired with their frequencies", outcome, "at least 95 %")

    for title, overrides in (
        ("the 22 MW blade", {"simulator.file": get_packaged_turbine("IEA-22-280-RWT.yaml")}),
        ("this blade with half its skins' shear modulus", {"parameters.glass_triax_G12_*": {"fixed": 0.5}}),
    ):
        other_readings = simulate_test_cases(eigentwin.load_study("blade", overrides), len(readings), 3)[1]
        print_score(f"a wrong blade: {title}", describe_rejections(model, other_readings), "at least 95 %")


def report_outside_prior(model, case_count):
    """Score blades from the prior in which one factor lies slightly beyond its bounds of 0.9 and 1.1."""
    study = model.study
    for name, value in ((None, None), ("stiffness_factor", 1.15), ("mass_factor", 0.85)):
        x = study.sample(case_count, seed=6)
        if name:
            x[:, study.parameters.index(name)] = value
        results = model.predict(study.measure(study.solve(x), seed=6), draws=200, force=True)["results"]
        low, high, at_edge = (
            np.array([[summary[key] for summary in result["parameters"].values()] for result in results])
            for key in ("low", "high", "at_edge")
        )
        if not name:
            flagged = f"{100 * at_edge.any(axis=1).mean():.0f} % ({at_edge.sum(axis=1).mean():.1f})"
            print_score("valid tests with a parameter at its edge (parameters a test)", flagged)
            continue
        column = study.parameters.index(name)
        rejected = 100 * np.mean([not result["fits_model"] for result in results])
        named = 100 * at_edge[:, column].mean()
        print_score(f"{name} {value}: rejected, named at its edge", f"{rejected:.0f} %, {named:.0f} %")
        coverage = 100 * np.delete((low <= x) & (x <= high), column, axis=1).mean(axis=0)
        print_score(
            "  the other intervals cover: mean, worst", f"{coverage.mean():.1f} %, {coverage.min():.0f} %"
        )


def report_scaled_blade(model):
    """Score a blade 5 % heavier and stiffer, which has the nominal modes."""
    study = model.study
    x = study.space.nominal.copy()
    x[[study.parameters.index(name) for name in FACTORS]] = 1.05
    draws = model.sample(study.measure(study.solve(x), seed=4), check=False)[0]
    nominal = study.simulator.profiles(study.space.expand(study.space.nominal[None]))
    ratios = {name: draws[:, study.parameters.index(name)] for name in FACTORS}
    for name, profile in study.simulator.profiles(study.space.expand(draws)).items():
        is_scored = (profile.position > 0.1) & (profile.position < 0.9)
        ratios[f"mean {name}"] = (profile.values / nominal[name].values)[:, is_scored].mean(axis=1)
    for name, values in ratios.items():
        low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
        print_score(f"5 % heavier and stiffer: {name}", f"{median:.3f} ({low:.3f}-{high:.3f})", "1.05")


def report_speed(model, readings):
    durations = []
    for row in readings[:20]:
        start = time.process_time()
        model.predict(model.study.instrument.unpack(row))
        durations.append(time.process_time() - start)
    print_score(
        "a default prediction, median CPU time of 20", f"{1000 * np.median(durations):.0f} ms", "under 200 ms"
    )


if __name__ == "__main__":
    blade = ensure_model(eigentwin.load_study("blade"))
    parameters, measurements = simulate_test_cases(
        blade.study, parse_overrides().get("cases", CASE_COUNT), seed=1
    )
    report_speed(blade, measurements)
    report_scaled_blade(blade)
    report_outside_prior(blade, len(measurements) // 5)
    report_false_alarms(blade, measurements)
    report_faults(blade, measurements[: len(measurements) // 5])
    report_accuracy(blade, parameters, measurements)
