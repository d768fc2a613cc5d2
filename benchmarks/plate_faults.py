"""Fusion on departures from its model, for `python benchmarks/plate.py departures`."""

import numpy as np
from fitted import print_score

from eigentwin.methods.fusion.domain import parse_real_readings
from eigentwin.methods.fusion.fuser import compute_interval_factor
from eigentwin.methods.fusion.scores import score_fields
from eigentwin.methods.fusion.synthetic import generate_cases
from eigentwin.platform.method import Request, Services


def show_model_error_rates(fusion, solves):
    """Print acceptance and coverage on the real readings, and on `solves` with a smooth error."""
    gauges = fusion.domain.gauges
    predictor = fusion.predictor
    readings = parse_real_readings(fusion.settings.measured, gauges)
    (result,) = fusion.predict(readings[None], Request(), Services())
    print_score(
        "real readings: accepted, and readings excluded", f"{result['fits_model']}, {len(result['left_out'])}"
    )
    print_score(
        "real readings: model error",
        ", ".join(f"{name} {size:.1%}" for name, size in result["model_error"]["stress"].items()),
    )
    print_score(
        "real readings: left-out gauges covered, as `predict` states it",
        f"{result['leave_one_out']['coverage_90']:.1%}",
        "85 to 95 %",
    )
    is_covered = [is_covered_without_gauge(predictor.ensemble, readings, site) for site in gauges.rosettes]
    print_score(
        "real readings: the same, with everything inferred without the gauge",
        f"{np.mean(is_covered):.1%}",
        "85 to 95 %",
    )
    for size in (0.0, 0.1, 0.2):
        readings, truths = generate_cases(fusion.domain, solves, [size] * len(solves), [], 1)
        diagnoses = predictor.diagnose_steps(readings)
        scores = score_fields(predictor.ensemble, predictor, readings, truths)
        rates = {
            "accepted": np.mean([not diagnosis.warnings for diagnosis in diagnoses]),
            "gauges covered": np.mean([diagnosis.leave_one_out["coverage_90"] for diagnosis in diagnoses]),
            "points covered": scores["coverage_90"],
            "hot spots covered": scores["hot_spot_coverage_90"],
        }
        print_score(
            f"smooth error of {size:.0%}", ", ".join(f"{name} {rate:.0%}" for name, rate in rates.items())
        )


def is_covered_without_gauge(ensemble, readings, site):
    """Return whether a rosette lies in the interval, with noise, of the field that is fused without it."""
    gauges = ensemble.gauges
    field = ensemble.estimate_field(
        np.where(gauges.site_of == site, np.nan, readings), ensemble.domain.gauge_slice
    )
    index = np.flatnonzero(gauges.site_of == site)[-1]
    std = np.hypot(field.std[site], gauges.deviation(readings)[index])
    return abs(readings[index] - field.stress[site]) <= compute_interval_factor(field.dof) * std


def inject_faults(gauges, readings, rng):
    """Return copies of `readings` by fault. A faulty channel is in an inner column of gauges."""
    outer = gauges.site_of == 4 * rng.integers(6) + rng.choice([0, 3])
    inner = gauges.site_of == 4 * rng.integers(6) + rng.choice([1, 2])
    channel = np.arange(len(readings)) == np.flatnonzero(inner & ~np.isnan(readings))[0]
    swapped = readings.copy()
    swapped[outer] = readings[inner]
    swapped[inner] = readings[outer]
    order = rng.permutation(len(gauges.sites))
    permuted = readings.copy()
    permuted[gauges.strains] = readings[gauges.strains].reshape(-1, 3)[order].ravel()
    permuted[gauges.stresses] = readings[gauges.stresses][order]
    return {
        "no fault": readings,
        "one channel 30 % high": np.where(channel, 1.3, 1) * readings,
        "one channel 50 % high": np.where(channel, 1.5, 1) * readings,
        "one channel dead, near zero": np.where(channel, 0.003, 1) * readings,
        "one channel of the wrong sign": np.where(channel, -1, 1) * readings,
        "an inner and an outer gauge swapped": swapped,
        "all gauges permuted": permuted,
        "all gauges in ksi, read as MPa": np.where(gauges.site_of >= 0, 1 / 6.895, 1) * readings,
    }


def show_fault_rates(fusion, solves):
    """Print how often a fault is diagnosed, by excluding a reading or by rejecting the measurement."""
    gauges = fusion.domain.gauges
    rng = np.random.default_rng(1)
    strains = gauges.disturb(solves.clean, rng)
    stresses = strains.copy()
    stresses[:, gauges.strains] = np.nan
    for form, rows in (("strains", strains), ("von Mises only", stresses)):
        cases = [inject_faults(gauges, row, rng) for row in rows]
        for fault in cases[0]:
            diagnoses = fusion.predictor.diagnose_steps(np.array([case[fault] for case in cases]))
            count = sum(bool(diagnosis.warnings or diagnosis.exclusions) for diagnosis in diagnoses)
            print_score(f"{form}, {fault}: diagnosed", f"{count} of {len(cases)}")
