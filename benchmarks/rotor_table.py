"""Table A1 of Scholz et al. (2021) on our simulated spectra, and what its order of augmenting costs.

    python benchmarks/rotor_table.py table [--rows NAME...] [--parallel N]
    python benchmarks/rotor_table.py leakage

Each finished cell is cached in EIGENTWIN_WORKSPACE, so the same command resumes. The cheapest rows come
first. The two augmented rows need a GPU, or about a day of CPU time.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
from rotor_cases import (
    PAPER_LABELS,
    build_preset,
    cross_validate,
    format_accuracy,
    measure_cases,
    select_label,
)

import eigentwin
from eigentwin.actors.connection import connect
from eigentwin.methods.classification.classifier_settings import ClassifierSettings
from eigentwin.methods.classification.evaluation import format_percent

ROWS = {  # the preset, its changes, and the paper's accuracy for RAD, ANG, MAGN and DAM
    "FC-OD-PCA+LDA": ("paper", {"reduction": "pca-lda"}, (98.6, None, 94.6, 84.2)),
    "FC-OD-SVD+LDA": ("paper", {"reduction": "svd-lda"}, (92.2, None, 77.1, 73.6)),
    "FC-OD-PCA": ("paper", {"reduction": "pca"}, (99.0, None, 95.8, 87.6)),
    "FC-OD-KPCA": ("paper", {"reduction": "kpca"}, (99.3, None, 96.4, 89.2)),
    "FC-OD-30thFreq": ("paper", {"reduction": "every-30th"}, (97.6, None, 97.1, 87.6)),
    "FC-OD-Pure": ("paper", {}, (99.2, 32.7, 94.0, 87.1)),
    "CNN-OD-Pure": ("paper-cnn", {}, (99.3, 32.6, 95.0, 87.2)),
    "FC-AD-Pure": ("paper", {"augment": True}, (99.5, 73.9, 97.3, 96.8)),
    "CNN-AD-Pure": ("paper-cnn", {"augment": True}, (99.5, 70.7, 95.3, 94.9)),
}


def print_table(options):
    study = eigentwin.load_study("rotor-paper")
    samples = measure_cases(study)
    folds = samples.assign_folds(5, 0)

    def format_cell(cell):
        name, label = cell
        preset_name, overrides, published = ROWS[name]
        preset = build_preset(study, preset_name, training={"epochs": options.epochs}, **overrides)
        metrics = cross_validate(study, select_label(samples, label), preset, folds)
        scores = [
            format_percent(metrics, f"{kind}_{label}") for kind in ("accuracy", "sensitivity", "specificity")
        ]
        paper_accuracy = published[PAPER_LABELS.index(label)] or "-"
        return f"{name}-{label} | {' | '.join(scores)} | {paper_accuracy} | {metrics['seconds']:.0f}"

    connect()
    print("model | accuracy, % | sensitivity | specificity | the paper's accuracy | seconds")
    with ThreadPoolExecutor(options.parallel) as executor:
        for line in executor.map(format_cell, product(options.rows, PAPER_LABELS)):
            print(line, flush=True)


def print_leakage(options):
    """One small network on every 30th line under three orders, scored on the original spectra.

    With damage switched off the spectra differ by their noise alone, so any score above chance is leakage.
    """
    training = {"epochs": options.leakage_epochs, "batch": 128, "learning_rate": 3e-3, "patience": 100}
    unaugmented = ClassifierSettings(members=["dense"], reduction="every-30th", holdouts=1, training=training)
    augmented = unaugmented.model_copy(update={"augment": True})
    print("damage | order | " + " | ".join(PAPER_LABELS))
    for damage in (True, False):
        changes = {"method.grouped": True, "measurement.noise": 0.04, "simulator.damage": damage}
        study = eigentwin.load_study("rotor-paper", changes)
        grouped = measure_cases(study)
        orders = {
            "augment, then split": (grouped.augment(np.random.default_rng(0)).drop_groups(), unaugmented),
            "split, then augment": (grouped.drop_groups(), augmented),
            "split by groups, then augment": (grouped, augmented),
        }
        for order, (samples, preset) in orders.items():
            metrics = cross_validate(study, samples, preset, mask=np.arange(len(samples)) < len(grouped))
            scores = " | ".join(format_accuracy(metrics, label) for label in PAPER_LABELS)
            print(f"{'on' if damage else 'off'} | {order} | {scores}", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", default="table", choices=["table", "leakage"])
    parser.add_argument("--rows", nargs="+", choices=list(ROWS), default=list(ROWS))
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--parallel", type=int, default=1, help="cells that are cross-validated at once")
    parser.add_argument("--leakage-epochs", type=int, default=10)
    options = parser.parse_args(arguments)
    {"table": print_table, "leakage": print_leakage}[options.part](options)


if __name__ == "__main__":
    main()
