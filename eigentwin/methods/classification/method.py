"""A fitted classification, its predictions and its stored form."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from eigentwin.methods.classification.classifier import Classifier, Predictions
from eigentwin.methods.classification.options import ClassificationOptions
from eigentwin.platform.errors import InputError
from eigentwin.platform.forecasts import Classes, Forecast
from eigentwin.platform.method import Cases, Evaluation, Method, Problem, Request, Section, Services, Table
from eigentwin.platform.model import save_arrays
from eigentwin.platform.protocols import Label
from eigentwin.platform.study.definition import Study

NOVELTY_LIMIT = 1.0
"""Novelty is in units of the largest distance ratio that is usual in the training data."""


class Classification(Method):
    def __init__(self, settings: ClassificationOptions, study: Study, classifier: Classifier) -> None:
        self.settings = settings
        self.study = study
        self.classifier = classifier

    @classmethod
    def fit(cls, settings: ClassificationOptions, problem: Problem, services: Services) -> Classification:
        study = problem.study
        samples = settings.measure(study, Cases.join([problem.train, problem.validation]))
        classifier = Classifier(settings, samples.labels, study.instrument)
        classifier.fit(samples, settings.miss_rate, services.trainer)
        return cls(settings, study, classifier)

    def predict(self, readings: np.ndarray, request: Request, services: Services) -> list[dict[str, Any]]:
        if request.refine or request.export:
            raise InputError("A classification has no parameters to refine or export. Predict without that.")
        predictions = self._classify(readings)
        return [self._build_result(predictions, row, request.force) for row in range(len(readings))]

    def find_rejected(self, readings: np.ndarray, seed: int) -> np.ndarray:
        return ~(self._classify(readings).novelty <= NOVELTY_LIMIT)

    def _classify(self, readings: np.ndarray) -> Predictions:
        used_columns = np.arange(readings.shape[1])[self.classifier.features.columns]
        missing = np.argwhere(np.isnan(readings[:, used_columns]))
        if len(missing):
            row, column = missing[0]
            raise InputError(
                f"Measurement {row + 1} lacks {self.study.instrument.labels[used_columns[column]]}, and a "
                "classification needs every reading. Measure it, or train a model without it."
            )
        return self.classifier.predict(readings)

    def forecast(self, readings: np.ndarray, rng: np.random.Generator) -> dict[str, Forecast]:
        by_label = zip(
            self.classifier.labels.items(), self.classifier.predict(readings).probabilities, strict=True
        )
        return {name: Classes(label.classes, probabilities) for (name, label), probabilities in by_label}

    def _build_result(self, predictions: Predictions, row: int, force: bool) -> dict[str, Any]:
        """Return the result of one row. The estimates of an unfamiliar one are None, unless `force`."""
        novelty = float(predictions.novelty[row])
        familiar = novelty <= NOVELTY_LIMIT
        estimates = self._build_estimates(predictions, row)
        if not (familiar or force):
            estimates = dict.fromkeys(estimates)
        return estimates | {"familiar": familiar, "novelty": novelty}

    def _build_estimates(self, predictions: Predictions, row: int) -> dict[str, Any]:
        classifier = self.classifier
        is_below_threshold = classifier.alarm is not None and not predictions.alarms[row]
        result: dict[str, Any] = {"labels": {}, "probabilities": {}}
        for index, (name, label) in enumerate(classifier.labels.items()):
            probability = predictions.probabilities[index][row]
            applies = not (is_below_threshold and classifier.state[f"conditional.{index}"][0])
            result["labels"][name] = label.classes[probability.argmax()] if applies else None
            result["probabilities"][name] = dict(zip(label.classes, probability.tolist(), strict=True))
        if classifier.alarm:
            threshold, groups = classifier.state["alarm"].tolist()
            result["alarm"] = {
                "raised": not is_below_threshold,
                "probability": float(
                    1 - predictions.probabilities[classifier.alarm[0]][row, classifier.alarm[1]]
                ),
                "threshold": threshold,
                "miss_rate": max(self.settings.miss_rate, 1 / (groups + 1)),
            }
        return result

    def describe(self, result: dict[str, Any], figures: bool = False) -> list[Section]:
        lines = []
        if not result["familiar"]:
            lines.append(
                "This measurement is unlike any that the model was trained on: it lies "
                f"{result['novelty']:.3g} times as far from them as is usual at most. That shows neither "
                "damage nor its absence. Check the units and the sensors. If they are right, the structure "
                "is not one that the model knows: train on data that includes its material and supports."
            )
            if result["labels"] is None:
                lines.append("The labels and the alarm are withheld. --force gives them.")
                return [Section("Unfamiliar measurement", "\n".join(lines))]
            lines.append("Do not rely on the forced labels below.")
        if alarm := result.get("alarm"):
            lines.append(
                f"{'Alarm' if alarm['raised'] else 'No alarm'}: the probability of a fault is "
                f"{alarm['probability']:.1%}. The alarm is raised from {alarm['threshold']:.1%}, so as to "
                f"miss at most {alarm['miss_rate']:.1%} of faults like those in the training data."
            )
        rows = []
        for name, predicted_class in result["labels"].items():
            probabilities = result["probabilities"][name]
            other_classes = ", ".join(
                f"{other} {probability:.1%}"
                for other, probability in probabilities.items()
                if other != predicted_class
            )
            rows.append(
                [name, predicted_class, f"{probabilities[predicted_class]:.1%}", other_classes]
                if predicted_class
                else [name, None, None, None]
            )
        columns = ["Label", "Class", "Probability", "Other classes"]
        if truth := result.get("true_labels"):
            columns.append("Truth")
            rows = [[*row, truth[row[0]]] for row in rows]
        table = Table(columns, rows)
        return [Section("Labels", "\n".join(lines), [table])]

    def evaluate(self, test: Cases, services: Services) -> Evaluation:
        from eigentwin.methods.classification.evaluation import evaluate

        return evaluate(self.settings, self.study, test, services)

    def save(self, directory: Path) -> None:
        save_arrays(self.classifier.state, directory / "classification.safetensors")
        labels = {
            name: {"classes": label.classes, "healthy": label.healthy}
            for name, label in self.classifier.labels.items()
        }
        (directory / "classification.json").write_text(json.dumps(labels), encoding="utf-8")

    @classmethod
    def load(cls, settings: ClassificationOptions, study: Study, directory: Path) -> Classification:
        stored = json.loads((directory / "classification.json").read_text(encoding="utf-8"))
        labels = {name: Label(tuple(label["classes"]), label["healthy"]) for name, label in stored.items()}
        state = load_file(directory / "classification.safetensors")
        return cls(settings, study, Classifier(settings, labels, study.instrument, state))
