"""Cross-validation, with everything fitted inside the folds, and the objective that `tune` minimises."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from eigentwin.methods.classification.architecture import ArchitectureError
from eigentwin.methods.classification.calibration import compute_log_losses
from eigentwin.methods.classification.classifier import Classifier, Predictions
from eigentwin.methods.classification.classifier_settings import ClassifierSettings
from eigentwin.methods.classification.samples import Samples
from eigentwin.platform.errors import EigentwinError
from eigentwin.platform.instrument import Instrument
from eigentwin.platform.method import Cases, Problem, Services

if TYPE_CHECKING:
    from eigentwin.learning.training import Trainer
    from eigentwin.methods.classification.options import ClassificationOptions


@dataclass(frozen=True)
class CrossValidation:
    """Labelled measurements, and the fold of each in `folds`."""

    samples: Samples
    folds: np.ndarray
    instrument: Instrument
    miss_rate: float = 0.01

    def predict_fold(
        self, task: tuple[ClassifierSettings, int], trainer: Trainer | None = None
    ) -> Predictions:
        """Fit a classifier without one fold, and predict that fold."""
        settings, fold = task
        classifier = Classifier(settings, self.samples.labels, self.instrument)
        classifier.fit(self.samples.take(self.folds != fold), self.miss_rate, trainer)
        return classifier.predict(self.samples.readings[self.folds == fold])

    def predict(
        self, presets: Mapping[str, ClassifierSettings], services: Services
    ) -> dict[str, Predictions]:
        """Return each preset's out-of-fold predictions of all cases, in their order."""
        fold_count = int(self.folds.max()) + 1
        tasks = [(settings, fold) for settings in presets.values() for fold in range(fold_count)]
        results = []
        with services.progress("Cross-validating", len(tasks)) as advance:
            for result in services.map(partial(self.predict_fold, trainer=services.trainer), tasks):
                results.append(result)
                advance(1)
        order = np.argsort(np.argsort(self.folds, kind="stable"))
        return {
            name: _join_predictions(results[index * fold_count : (index + 1) * fold_count], order)
            for index, name in enumerate(presets)
        }


def _join_predictions(results: list[Predictions], order: np.ndarray) -> Predictions:
    by_label = zip(*(result.probabilities for result in results), strict=True)
    return Predictions(
        [np.concatenate(probabilities)[order] for probabilities in by_label],
        np.concatenate([result.alarms for result in results])[order],
        np.concatenate([result.novelty for result in results])[order],
    )


def build_objective(settings: ClassificationOptions, problem: Problem) -> Callable[[Any, Services], float]:
    """Return the objective of a search: the mean held-out log loss, summed over the labels.

    The mean pools the validation rows with the training rows' inner out-of-fold predictions. A data set of
    30 groups has only four or five in its validation rows, which alone would rank trials mostly by chance.
    """
    study = problem.study
    cases = Cases.join([problem.train, problem.validation])
    samples = Samples.measure(cases, study.instrument, settings.select_labels(study), settings.seed)
    train_mask = np.arange(len(cases)) < len(problem.train)
    train = samples.take(train_mask) if settings.grouped else samples.take(train_mask).drop_groups()
    return partial(_compute_objective, train, samples.take(~train_mask), study.instrument)


def _compute_objective(
    train: Samples,
    validation: Samples,
    instrument: Instrument,
    trial: ClassificationOptions,
    services: Services,
) -> float:
    try:
        classifier = Classifier(trial, train.labels, instrument).fit(train, trial.miss_rate, services.trainer)
    except ArchitectureError as error:  # it fails this trial, where an InputError would end the search
        raise EigentwinError(str(error)) from None
    probabilities = classifier.predict(validation.readings).probabilities
    label_losses = [
        np.concatenate([holdout_losses, compute_log_losses(label_probabilities, y)])
        for holdout_losses, label_probabilities, y in zip(
            classifier.holdout_losses, probabilities, validation.classes.T, strict=True
        )
    ]
    return float(sum(losses.mean() for losses in label_losses if len(losses)))
