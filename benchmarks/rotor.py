"""The rotor's and the classification's targets, each beside what is measured.

    python benchmarks/rotor.py [solver folds grouped networks fresh control scatter novelty beams]

Solves and finished scores are kept in EIGENTWIN_WORKSPACE. `solver` needs CalculiX's ccx, and `beams` the
directory EIGENTWIN_REFERENCE_DATA. Brackets hold 95 % intervals.
"""

import argparse
import os
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from fitted import measure_cpu_s, print_score
from rotor_cases import (
    PAPER_LABELS,
    build_preset,
    cross_validate,
    format_accuracy,
    load_cases,
    measure_cases,
)

import eigentwin
from eigentwin.learning.context import LocalContext
from eigentwin.learning.training import train
from eigentwin.methods.classification.classifier import Classifier
from eigentwin.methods.classification.evaluation import format_percent
from eigentwin.methods.classification.scores import estimate_proportion, score
from eigentwin.structures.rotor.settings import RotorSettings
from eigentwin.testing.shells.problems import SPINNING_ANNULUS

FINE_MESH = {"simulator.rings": 27, "simulator.sectors": 144, "simulator.model_error": 0, "design.seed": 2}
"""Fresh rotors. Those of the seeds 0 and 1 were in view when the default was designed."""
FRESH = {
    "parameters.load": {"uniform": [8e3, 20e3]},
    "parameters.radius": {"uniform": [0.075, 0.225]},
    "parameters.angle": {"uniform": [0, 90]},
}
"""Nominal rotors with damage anywhere in the paper's ranges, so some lie close to a class boundary."""


def compute_ritz_errors(rings, sectors):
    """A thin isotropic rotor's lowest modes with 0 to 3 nodal diameters at three speeds, against Ritz's."""
    thickness = 1e-3
    errors = []
    modulus = 12 * 0.91 / thickness**3
    ply = {"e1": modulus, "e2": modulus, "g12": modulus / 2.6, "nu12": 0.3, "nu23": 0.3, "density": 1e3}
    disc = {"outer_radius_m": 1, "bore_radius_m": 0.1, "thickness_m": thickness, "ply": ply, "modes": 9}
    for speed, expected in SPINNING_ANNULUS.items():
        settings = RotorSettings(**disc, rings=rings, sectors=sectors, test_speed_rpm=speed * 30 / np.pi)
        result = settings.build([]).simulate_scenario({"load": 0})
        diameters = abs(np.fft.rfft(result["modes_shapes"][0, :, -1])).argmax(axis=1).tolist()
        errors.append(
            2 * np.pi * result["modes_hz"][0, [diameters.index(k) for k in range(4)]] / expected - 1
        )
    return np.array(errors)


def measure_solver(options):
    from shell_solver import compare_disc

    print_score(
        "Largest error against the spinning annulus", f"{100 * abs(compute_ritz_errors(18, 96)).max():.2f} %"
    )
    print("problem | nodes | CalculiX, s | prepared, s (10x wanted) | from scratch, s | difference, %")
    compare_disc()
    study = eigentwin.load_study("rotor")
    x = study.settings.design.rows(study.space, 18, 90)[0][:: options.every]
    study.solve(x[0])
    seconds = measure_cpu_s(lambda: study.solve(x))[0] * 72 / len(x)
    print_score(f"720 states, from {len(x)} of the 72 scenarios", f"{seconds:.0f} CPU s", "240 s on 2 cores")


def measure_folds(options):
    study = eigentwin.load_study("rotor-paper")
    metrics = cross_validate(study, measure_cases(study), build_preset(study, "default"))
    for label, target in zip(PAPER_LABELS, ("99.65", "", "98.5", "94.6"), strict=True):
        print_score(
            f"The paper's folds, one sensor, no noise: {label}", format_accuracy(metrics, label), target
        )


def measure_grouped(options):
    study = eigentwin.load_study("rotor")
    samples = measure_cases(study)
    default_metrics = cross_validate(study, samples, build_preset(study, "default"))
    for label in samples.labels:
        print_score(
            f"Grouped folds, four sensors, noise: {label}",
            format_accuracy(default_metrics, label),
            "90" * (label == "ANG"),
        )
    for rate in ("miss_rate", "false_alarm_rate", "unfamiliar_rate"):
        print_score(f"  {rate}", format_percent(default_metrics, rate))
    print_score(
        "  largest calibration error",
        f"{100 * max(default_metrics[f'calibration_error_{n}'] for n in samples.labels):.1f}",
    )
    print_score("  summed error", f"{sum_errors(default_metrics):.1f}")


def sum_errors(metrics):
    return sum(100 * (1 - metrics[f"accuracy_{label}"]) for label in PAPER_LABELS)


def show_scores(title, metrics):
    accuracies = " | ".join(format_accuracy(metrics, label) for label in PAPER_LABELS)
    print(f"{title} | {accuracies} | {sum_errors(metrics):.1f} | {metrics['seconds']:.0f} s", flush=True)


def compare_networks(options):
    """Each preset in the grouped folds: its accuracies, its summed error, and the time of all five folds."""
    study = eigentwin.load_study("rotor")
    samples = measure_cases(study)
    for name in options.presets:
        show_scores(name, cross_validate(study, samples, build_network_preset(study, name)))


def build_network_preset(study, name):
    if name == "default-with-cnn":
        return build_preset(study, "tuned-cnn", members=["discriminant", "kernel", "cnn"], reduction="auto")
    return build_preset(study, name)


def score_fresh_rotors(options):
    """Each preset, fitted to all of `rotor`, on damage at random positions that no search has used."""
    study = eigentwin.load_study("rotor")
    samples = measure_cases(study)
    fresh_study = eigentwin.load_study(
        "rotor", FRESH | {"design": {"kind": "sobol", "samples": 64, "seed": 11}}
    )
    test = measure_cases(fresh_study, seed=1)
    trainer = partial(train, context=LocalContext("auto"))
    for name in options.presets:
        start = time.monotonic()
        classifier = Classifier(build_network_preset(study, name), samples.labels, study.instrument)
        classifier.fit(samples, study.settings.method.miss_rate, trainer)
        seconds = time.monotonic() - start
        show_scores(f"fresh, {name}", score(test, classifier.predict(test.readings)) | {"seconds": seconds})


def measure_control(options):
    study = eigentwin.load_study("rotor", {"simulator.damage": False})
    metrics = cross_validate(study, samples := measure_cases(study), build_preset(study, "default"))
    for label in samples.labels:
        print_score(
            f"Damage off: {label}",
            format_accuracy(metrics, label),
            f"chance {format_percent(metrics, f'chance_{label}')}",
        )


def fit_classifier(study):
    samples = measure_cases(study)
    method = study.settings.method
    return Classifier(method, samples.labels, study.instrument).fit(samples, method.miss_rate)


def show_proportion(title, hits, groups):
    result = "{:.1f} ({:.1f} to {:.1f})".format(*100 * np.array(estimate_proportion(hits, groups)))
    print_score(f"  {title}", result, f"of {len(hits)} cases of {len(set(groups))} rotors")


def show_warnings(predictions, damaged, groups):
    is_misclassified = predictions.alarms != damaged
    warned = predictions.novelty > 1
    for kind, rows in (("new", ~damaged), ("damaged", damaged)):
        shares = {
            "warned of": warned,
            "alarm wrong": is_misclassified,
            "and no warning": is_misclassified & ~warned,
        }
        for title, hits in shares.items() if rows.any() else ():
            show_proportion(f"{kind}: {title}", hits[rows], groups[rows])


def measure_novelty(options):
    """New rotors with 3 % scatter, on the training mesh, so that only their material gives them away."""
    study = eigentwin.load_study("rotor-scatter", {"simulator.model_error": 0, "design.seed": 7})
    x, seeds = study.settings.design.rows(study.space, 0, study.rows)
    new = x[:, study.parameters.index("loaded")] == 0
    cases = study.build_cases(x[new], study.solve(x[new], seeds[new]))
    readings = study.instrument.disturb(cases.clean, np.random.default_rng(1))
    predictions = fit_classifier(eigentwin.load_study("rotor")).predict(readings)
    show_warnings(predictions, np.zeros(len(cases), bool), cases.groups)


def measure_scatter(options):
    """Fresh rotors on a mesh 1.5 times as fine each way, each with its own 3 % errors."""
    study = eigentwin.load_study("rotor-scatter", {"design.samples": options.training_rows})
    classifier = fit_classifier(study)
    fine = eigentwin.load_study("rotor-scatter", FINE_MESH | {"design.samples": options.fine_rows})
    test = measure_cases(fine, cases := load_cases(fine), seed=1)
    predictions = classifier.predict(test.readings)
    metrics = score(test, predictions)
    for label in test.labels:
        print_score(
            f"Finer mesh: {label}",
            format_accuracy(metrics, label),
            {"RAD": "95", "damaged": "90"}.get(label, ""),
        )
    for rate in ("miss_rate", "false_alarm_rate", "unfamiliar_rate"):
        print_score(f"  {rate}", format_percent(metrics, rate))
    damaged = test.classes[:, 0] == 1
    radius = cases.x[:, fine.parameters.index("radius")]
    clear = damaged & (abs(radius - study.settings.simulator.classes.tip_from_m) >= 0.015)
    right = predictions.probabilities[1].argmax(axis=1) == test.classes[:, 1]
    show_proportion("RAD, 15 mm or more from its boundary, as in the paper", right[clear], test.groups[clear])
    print("The same rotors, answered by `rotor`, which knows only the nominal disc")
    nominal = fit_classifier(eigentwin.load_study("rotor")).predict(test.readings)
    show_warnings(nominal, damaged, test.groups)
    print("The smallest damage that `rotor-scatter` finds")
    light = {"parameters.load": {"uniform": [2e3, 10e3]}, "parameters.loaded": {"fixed": 1}}
    light |= {"simulator.spins_percent": [0], "design.samples": options.light_rows}
    small = eigentwin.load_study("rotor-scatter", FINE_MESH | light)
    for title, source in (("indented and spun", cases), ("indented only, 2 to 10 kN", load_cases(small))):
        alarms = classifier.predict(fine.instrument.disturb(source.clean, np.random.default_rng(1))).alarms
        loss = 100 * source.quantities["stiffness_loss"]
        for low, high in pairwise([0, 0.1, 0.3, 1, 3, 100]):
            if (rows := (loss > low) & (loss <= high)).any():
                show_proportion(f"alarms, {title}, {low} to {high} % lost", alarms[rows], source.groups[rows])


def measure_beams(options):
    table = Path(os.environ["EIGENTWIN_REFERENCE_DATA"], "measured/damage/beam_masses/spectra.csv")
    study = eigentwin.load_study("spectra", {"simulator.file": str(table), "simulator.group": "layout"})
    samples = measure_cases(study)
    for preset in ("default", "logistic"):
        each = [
            cross_validate(study, samples, build_preset(study, preset), samples.assign_folds(5, n))
            for n in range(10)
        ]
        scores = 100 * np.array([metrics["accuracy_label"] for metrics in each])
        print_score(
            f"Measured beams, {preset}", format_accuracy(each[0], "label"), "96" * (preset == "default")
        )
        print_score(
            "  mean and range of ten deals into folds",
            f"{scores.mean():.1f}, {min(scores):.1f} to {max(scores):.1f}",
        )


def main(arguments=None):
    parts = {
        "solver": measure_solver,
        "folds": measure_folds,
        "grouped": measure_grouped,
        "networks": compare_networks,
        "fresh": score_fresh_rotors,
        "control": measure_control,
        "scatter": measure_scatter,
        "novelty": measure_novelty,
        "beams": measure_beams,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument(
        "--presets", nargs="+", default=["default", "paper-cnn", "tuned-cnn", "default-with-cnn"]
    )
    parser.add_argument("--every", type=int, default=1, help="time only every n-th scenario")
    parser.add_argument("--training-rows", type=int, default=512)
    parser.add_argument("--fine-rows", type=int, default=192)
    parser.add_argument("--light-rows", type=int, default=32)
    options = parser.parse_args(arguments)
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
