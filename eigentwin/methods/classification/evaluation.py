"""The cross-validated scores of a classification and its baselines, and their report sections."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from eigentwin.methods.classification import figures
from eigentwin.methods.classification.classifier import Predictions, find_alarm_class
from eigentwin.methods.classification.classifier_settings import ClassifierSettings
from eigentwin.methods.classification.folds import CrossValidation
from eigentwin.methods.classification.samples import Samples
from eigentwin.methods.classification.scores import score
from eigentwin.platform.designs import Split, assign_splits
from eigentwin.platform.method import Cases, Evaluation, Section, Services, Table

if TYPE_CHECKING:
    from eigentwin.methods.classification.options import ClassificationOptions
    from eigentwin.platform.study.definition import Study


def evaluate(settings: ClassificationOptions, study: Study, cases: Cases, services: Services) -> Evaluation:
    """Cross-validate the study's preset and those in `compare`, all in the same folds."""
    samples = settings.measure(study, cases)
    folds = samples.assign_folds(settings.folds, settings.seed)
    cross_validation = CrossValidation(samples, folds, study.instrument, settings.miss_rate)
    baselines = {name: settings.get_preset(name) for name in settings.compare if name != settings.preset}
    presets: dict[str, ClassifierSettings] = {settings.preset: settings, **baselines}
    predictions = cross_validation.predict(presets, services)
    runs = {name: _describe_run(presets[name], cross_validation, predictions[name]) for name in presets}

    metrics = dict(runs[settings.preset]["metrics"])
    test_metrics = score(samples, predictions[settings.preset], assign_splits(cases.groups) == Split.TEST)
    metrics |= _select_metrics("test", test_metrics, "accuracy")
    for name in baselines:
        metrics |= _select_metrics(name, runs[name]["metrics"], "accuracy")
    report = _Report(settings, samples, predictions[settings.preset], metrics)
    sections = [report.describe_accuracy()]
    if baselines:
        sections.append(report.describe_baselines(runs))
    sections.append(report.describe_errors())
    quantities = dict(zip(study.parameters, cases.x.T, strict=True)) | cases.quantities
    for name, edges in settings.breakdown.items():
        section, band_metrics = report.describe_bands(name, quantities[name], edges)
        sections.append(section)
        metrics |= band_metrics
    return Evaluation(metrics, sections, runs=runs)


def format_percent(metrics: dict[str, float], name: str) -> str | None:
    """Format the metric `name` in per cent, with its interval if it has one."""
    if name not in metrics:
        return None
    bounds = [100 * metrics[key] for key in (f"{name}_low", f"{name}_high") if key in metrics]
    return f"{100 * metrics[name]:.1f}" + (" ({:.1f} to {:.1f})".format(*bounds) if bounds else "")


def _select_metrics(scope: str, metrics: dict[str, float], *prefixes: str) -> dict[str, float]:
    return {f"{scope}.{key}": value for key, value in metrics.items() if key.startswith(prefixes)}


def _describe_run(
    preset: ClassifierSettings, cross_validation: CrossValidation, predictions: Predictions
) -> dict[str, Any]:
    samples = cross_validation.samples
    fold_runs = {
        f"fold {fold + 1}": {"metrics": score(samples, predictions, cross_validation.folds == fold)}
        for fold in range(cross_validation.folds.max() + 1)
    }
    settings = {key: value for key, value in preset.dump().items() if key in ClassifierSettings.model_fields}
    return {"settings": settings, "metrics": score(samples, predictions), "runs": fold_runs}


@dataclass(frozen=True)
class _Report:
    settings: ClassificationOptions
    samples: Samples
    predictions: Predictions
    metrics: dict[str, float]

    def describe_accuracy(self) -> Section:
        samples = self.samples
        metrics = self.metrics
        settings = self.settings
        kinds = ("accuracy", "chance", "sensitivity", "specificity", "calibration_error", "test.accuracy")
        rows = [
            [name, *(format_percent(metrics, f"{kind}_{name}") for kind in kinds)] for name in samples.labels
        ]
        columns = ["Label", "Accuracy", "Chance", "Sensitivity", "Specificity", "Calibration error"]
        grouping = (
            f"Their {len(np.unique(samples.groups)):,} groups were kept whole."
            if settings.grouped
            else "Groups were not kept whole: correlated cases leak between folds, which inflates the scores."
        )
        text = (
            f"Each of {len(samples):,} cases was predicted by a model fitted to the other "
            f"{settings.folds - 1} of {settings.folds} folds. {grouping} Brackets hold 95 % intervals. "
            "Chance is the fraction of the most frequent class. The last column counts only the test rows, "
            "which tuning never uses."
        )
        if find_alarm_class(samples.labels):
            text += (
                f"\n\nThe alarm is set to miss at most {100 * settings.miss_rate:g} % of the cases that "
                f"are not healthy. It missed {format_percent(metrics, 'miss_rate')} %, and was false for "
                f"{format_percent(metrics, 'false_alarm_rate')} % of the healthy ones."
            )
        text += f" {format_percent(metrics, 'unfamiliar_rate')} % of the cases were flagged as unfamiliar."
        return Section("Accuracy", text, [Table([*columns, "On test rows"], rows, "Scores in folds, %")])

    def describe_baselines(self, runs: dict[str, dict[str, Any]]) -> Section:
        labels = list(self.samples.labels)
        rows = [
            [name, *(format_percent(run["metrics"], f"accuracy_{label}") for label in labels)]
            for name, run in runs.items()
        ]
        table = Table(["Preset", *labels], rows, "Accuracy, %")
        return Section("Baselines", "Each was fitted in the same folds, to the same measurements.", [table])

    def describe_errors(self) -> Section:
        rows = [
            [name, class_name, int((y == index).sum()), float(100 * (y == index).sum() / (y >= 0).sum())]
            for (name, label), y in zip(self.samples.labels.items(), self.samples.classes.T, strict=True)
            for index, class_name in enumerate(label.classes)
        ]
        return Section(
            "Errors and probabilities",
            "Probabilities are calibrated if the classes predicted with 80 % are right 80 % of the time.",
            [Table(["Label", "Class", "Cases", "Fraction, %"], rows, "Classes")],
            {
                "Confusion matrices, in cases": figures.plot_confusions(self.samples, self.predictions),
                "Stated probability against accuracy": figures.plot_reliability(
                    self.samples, self.predictions
                ),
            },
        )

    def describe_bands(
        self, name: str, values: np.ndarray, edges: list[float]
    ) -> tuple[Section, dict[str, float]]:
        """Return the scores in each band of `values`, as a section and as metrics `NAME_1.accuracy_LABEL`."""
        labels = list(self.samples.labels)
        kinds = [f"accuracy_{label}" for label in labels]
        kinds += ["miss_rate"] if find_alarm_class(self.samples.labels) else []
        rows = []
        metrics: dict[str, float] = {}
        for number, (low, high) in enumerate(pairwise([-np.inf, *edges, np.inf]), 1):
            mask = (values >= low) & (values < high)
            if mask.any():
                scores = score(self.samples, self.predictions, mask)
                metrics |= _select_metrics(f"{name}_{number}", scores, "accuracy_", "miss")
                band = (
                    f"under {high:g}" if number == 1 else f"{low:g} to {high:g}".replace("to inf", "and over")
                )
                rows.append([band, int(mask.sum()), *(format_percent(scores, kind) for kind in kinds)])
        columns = [name, "Cases", *labels, "Alarms missed"][: 2 + len(kinds)]
        return Section(f"Accuracy by {name}", tables=[Table(columns, rows, "Accuracy, %")]), metrics
