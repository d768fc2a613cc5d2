"""The report's scores: on simulated fields that are known in full, and on the study's real readings."""

import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from eigentwin.methods.fusion.description import describe_result, has_estimates
from eigentwin.methods.fusion.domain import parse_real_readings
from eigentwin.methods.fusion.figures import plot_method_comparison, plot_stress_map
from eigentwin.methods.fusion.fuser import Fuser
from eigentwin.methods.fusion.options import FusionOptions, RealMeasurement
from eigentwin.methods.fusion.prediction import FieldPredictor
from eigentwin.methods.fusion.scores import (
    LEAVE_ONE_OUT,
    build_cross_validation_schemes,
    compute_accuracy,
    score_fields,
)
from eigentwin.methods.fusion.synthetic import generate_cases
from eigentwin.methods.fusion.variants import Variant
from eigentwin.platform.method import Cases, Evaluation, Request, Section, Services, Table

MAX_CASES = 60
LARGE_MESH_POINTS = 50_000
"""A field with this many points is scored on a third as many synthetic cases."""
MIN_CROSS_VALIDATION_ROSETTES = 6
"""The baselines are cross-validated on real readings only with this many rosettes."""
MIN_SIGNAL_TO_NOISE = 10
"""The report notes when no gauge reads this many times its noise."""
TITLES = {
    "default": "conditioned simulation",
    "paper": "transfer learning",
    "cokriging": "co-kriging",
    "hybrid": "hybrid bridge",
    "additive": "additive bridge",
    "multiplicative": "multiplicative bridge",
    "gauges": "gauges alone",
    "simulation": "simulation alone",
}
COLUMNS = {
    "field_error": "Field error, %",
    "gauged_face_error": "On the gauged face, %",
    "hot_spot_error": "Hot-spot error, %",
    "coverage_90": "Points in their interval, %",
    "hot_spot_coverage_90": "Hot spots in theirs, %",
    "interval_width": "Interval, ± %",
}
PresetScores = dict[str, dict[str, float]]
"""The metrics of each preset, by name."""


def evaluate_fusion(
    options: FusionOptions,
    predictor: FieldPredictor,
    fusers: Mapping[Variant, Fuser],
    fit_seconds: Mapping[Variant, float],
    test: Cases,
    services: Services,
) -> Evaluation:
    """Return the metrics of `options.preset`, then those of each baseline with its preset as a prefix."""
    primary_fusers = {
        variant.preset: fuser
        for variant, fuser in fusers.items()
        if variant.point_count in (0, options.points[0])
    }
    scores, section = _evaluate_simulated(options, predictor, primary_fusers, test, services)
    sections = [section]
    if options.measured:
        gauges = predictor.domain.gauges
        readings = parse_real_readings(options.measured, gauges)
        (result,) = predictor.predict(readings[None], Request())
        if leave_one_out := result["leave_one_out"]:
            metrics = {f"leave_one_out_{name}": leave_one_out[name] for name in ("error", "coverage_90")}
            scores["default"] = metrics | scores["default"]
        figures = (
            {"Von Mises stress": plot_stress_map(predictor.domain, result)} if has_estimates(result) else {}
        )
        title = "The hot spot under the real readings"
        sections.append(replace(describe_result(result)[0], title=title, figures=figures))
        if (readings[gauges.stresses] > 0).sum() >= MIN_CROSS_VALIDATION_ROSETTES:
            accuracies, section = _cross_validate(options.measured, readings, fusers, fit_seconds, services)
            scores = {preset: accuracies[preset] | scores[preset] for preset in scores}
            sections.insert(0, section)
        else:
            sections.reverse()
    ordered = sorted(
        scores.pop(options.preset).items(), key=lambda item: item[0].startswith("accuracy_without")
    )
    baseline_metrics = {
        f"{preset}_{name}": value for preset, metrics in scores.items() for name, value in metrics.items()
    }
    return Evaluation(dict(ordered) | baseline_metrics, sections)


def _evaluate_simulated(
    options: FusionOptions,
    predictor: FieldPredictor,
    fusers: Mapping[str, Fuser],
    test: Cases,
    services: Services,
) -> tuple[PresetScores, Section]:
    domain = predictor.domain
    prior = predictor.ensemble.field_prior
    model_error = prior.model_error.item()
    solves = None if prior.is_single_field or not len(test) else test.take(slice(MAX_CASES))
    case_count = MAX_CASES if len(domain.positions) < LARGE_MESH_POINTS else MAX_CASES // 3
    if solves and not model_error:
        case_count = len(solves)
    # Midpoints of four equal parts of the simulated range, without those that are almost unloaded.
    load_factors = np.interp([1, 3, 5, 7], [0, 8], prior.scale_range)
    load_factors = load_factors[abs(load_factors) > 0.1 * abs(load_factors).max()]
    readings, truths = generate_cases(domain, solves, [model_error] * case_count, load_factors, options.seed)
    scores: PresetScores = {}
    with services.progress("Fusing simulated readings", len(fusers)) as advance:
        for preset, fuser in fusers.items():
            scores[preset] = score_fields(fuser, predictor, readings, truths)
            advance(1)
    # Without test solves or a model error, the cases of an ensemble differ only in load and noise.
    has_distinct_cases = solves or model_error or prior.is_single_field
    scores[options.preset]["test_cases"] = case_count if has_distinct_cases else 1
    columns = {name: title for name, title in COLUMNS.items() if name in scores[options.preset]}
    rows = [
        [TITLES[preset], *(round(100 * metrics[name], 1) if name in metrics else None for name in columns)]
        for preset, metrics in scores.items()
    ]
    text = _describe_simulated(predictor, case_count, len(solves or ()))
    return scores, Section("Simulated fields", text, [Table(["Method", *columns.values()], rows)])


def _describe_simulated(predictor: FieldPredictor, case_count: int, solve_count: int) -> str:
    prior = predictor.ensemble.field_prior
    source = f"{solve_count} solves that took no part in fitting" if solve_count else "the nominal field"
    text = "The study's solves are one field at different loads. " if prior.is_single_field else ""
    text += f"{case_count} true fields were made from {source}"
    if prior.model_error:
        text += f", each with a smooth random error of {100 * prior.model_error:.2g} % (model_error)"
    length = predictor.hot_spot_length
    hot_spot = f"averaged over {1e3 * length:g} mm" if length else "the highest value at any point"
    text += (
        ". They were read with the study's noise and fused. A field's error is the root mean square error in "
        f"von Mises stress over all points, relative to the true field's. The hot spot is {hot_spot}. "
        "Intervals are 90 % ones. The simulation alone is the nominal field, scaled to the load.\n\n"
    )
    if prior.model_error:
        text += (
            "The scores show what these gauges can reveal if the simulation errs by about that much. Only "
            "real readings can show whether it does."
        )
    else:
        text += (
            "These solves come from the same model as the ensemble. That favours the conditioned simulation, "
            "and its intervals, which allow for model error, should cover more than 90 % here."
        )
    gauges = predictor.domain.gauges
    nominal = predictor.domain.nominal_readings
    signal_to_noise = (abs(nominal) / gauges.deviation(nominal))[gauges.strains].max()
    if signal_to_noise < MIN_SIGNAL_TO_NOISE:
        text += f" At the nominal load no gauge reads more than {signal_to_noise:.2g} times its noise."
    return text


def _cross_validate(
    measured: RealMeasurement,
    readings: np.ndarray,
    fusers: Mapping[Variant, Fuser],
    fit_seconds: Mapping[Variant, float],
    services: Services,
) -> tuple[PresetScores, Section]:
    """Cross-validate every variant by single rosettes, and each preset's first by the other schemes."""
    domain = next(iter(fusers.values())).domain
    schemes = build_cross_validation_schemes(domain, readings)
    single_folds = schemes.pop(LEAVE_ONE_OUT)
    scores: PresetScores = {}
    single_rows = []
    grouped_rows = []
    fields = {}
    with services.progress("Cross-validating the real readings", len(fusers)) as advance:
        for variant, fuser in fusers.items():
            title = TITLES[variant.preset]
            start_time = time.perf_counter()
            accuracy = compute_accuracy(fuser, readings, single_folds)
            fold_ms = 1e3 * (time.perf_counter() - start_time) / len(single_folds)
            times = [round(fit_seconds[variant], 2), round(fold_ms, 1)]
            single_rows.append([title, variant.point_count or None, f"{accuracy:.4f}", *times])
            if variant.preset not in scores:
                grouped = {
                    _get_metric_name(name): compute_accuracy(fuser, readings, folds)
                    for name, folds in schemes.items()
                }
                scores[variant.preset] = {"leave_one_out_accuracy": accuracy} | grouped
                grouped_rows.append([title, *(f"{value:.4f}" for value in grouped.values())])
                fields[title] = fuser.estimate_field(readings, domain.mesh_slice).stress
            advance(1)
    text = (
        f"The readings are from {measured.source}. Each of the {len(single_folds)} rosettes is left out in "
        "turn and predicted from the rest. Accuracy is one minus the mean relative error in von Mises "
        "stress. The left-out rosette takes part in no choice: a search uses simulated readings only, and "
        "whatever is estimated from gauges is estimated again without it. Times are wall-clock.\n\n"
        f"{measured.caveat}"
    )
    columns = ["Method", "Points", "Accuracy", "Fitting, s", "Each fold, ms"]
    tables = [Table(columns, single_rows, "One gauge left out")]
    if schemes:
        columns = ["Method", *(f"Without {name}" for name in schemes)]
        tables.append(Table(columns, grouped_rows, "Accuracy with more left out"))
    figures = {"Each method's field from all the real readings": plot_method_comparison(domain, fields)}
    return scores, Section("Real readings", text.strip(), tables, figures)


def _get_metric_name(scheme: str) -> str:
    name = scheme.removeprefix("a gauge and its ").removeprefix("a ").replace(" image in", "")
    return f"accuracy_without_{name.replace(' ', '_')}"
