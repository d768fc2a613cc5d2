"""Accuracy, sensitivity, specificity and calibration, with confidence intervals that respect the groups."""

import numpy as np

from eigentwin.methods.classification.calibration import compute_log_losses
from eigentwin.methods.classification.classifier import Predictions, find_alarm_class
from eigentwin.methods.classification.samples import Samples

BOOTSTRAP_RESAMPLES = 2000
RELIABILITY_BINS = 10
_Z = 1.959964
"""The standard normal's 97.5 % quantile."""


def estimate_proportion(successes: np.ndarray, groups: np.ndarray) -> tuple[float, float, float]:
    """Return the fraction of true `successes`, and the bounds of its 95 % interval.

    Errors within a group are correlated, so the bootstrap resamples whole groups. That interval has no width
    where all groups agree, so it is widened to Wilson's interval for independent cases.
    """
    if not (count := len(successes)):
        return np.nan, np.nan, np.nan
    value = float(successes.mean())
    centre = (value + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    half_width = _Z * np.sqrt(value * (1 - value) / count + _Z**2 / (4 * count**2)) / (1 + _Z**2 / count)
    low = max(centre - half_width, 0.0)
    high = min(centre + half_width, 1.0)
    group_index = np.unique(groups, return_inverse=True)[1]
    if group_index.max() + 1 < count:
        # Groups with equal counts are interchangeable, which keeps the draws small.
        group_counts = np.c_[np.bincount(group_index, successes), np.bincount(group_index)]
        distinct_counts, frequencies = np.unique(group_counts, axis=0, return_counts=True)
        rng = np.random.default_rng(0)
        draws = rng.multinomial(len(group_counts), frequencies / len(group_counts), BOOTSTRAP_RESAMPLES)
        totals = draws @ distinct_counts
        bootstrap_low, bootstrap_high = np.quantile(totals[:, 0] / totals[:, 1], [0.025, 0.975])
        low = min(low, bootstrap_low)
        high = max(high, bootstrap_high)
    return value, float(low), float(high)


def compute_confusion(y: np.ndarray, predicted: np.ndarray, class_count: int) -> np.ndarray:
    """Return the confusion matrix (true class, predicted class)."""
    return np.bincount(class_count * y + predicted, minlength=class_count**2).reshape(class_count, -1)


def compute_rates(confusion: np.ndarray, negative_class: int = 0) -> tuple[float, float]:
    """Return sensitivity and specificity. For more than two classes they are the one-vs-rest means."""
    correct = np.diag(confusion)
    true_counts = confusion.sum(axis=1)
    recalls = np.divide(correct, true_counts, out=np.full(len(correct), np.nan), where=true_counts > 0)
    if len(confusion) == 2:
        return float(recalls[1 - negative_class]), float(recalls[negative_class])
    false_positive_rates = (confusion.sum(axis=0) - correct) / (confusion.sum() - true_counts).clip(1)
    return float(np.nanmean(recalls)), float(np.mean(1 - false_positive_rates[true_counts > 0]))


def compute_reliability(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return (bins, 3): the mean confidence, the accuracy and the case count of each non-empty bin."""
    confidence = probabilities.max(axis=1)
    is_correct = probabilities.argmax(axis=1) == y
    bins = (confidence * RELIABILITY_BINS).astype(int).clip(max=RELIABILITY_BINS - 1)
    masks = [bins == index for index in np.unique(bins)]
    return np.array([[confidence[mask].mean(), is_correct[mask].mean(), mask.sum()] for mask in masks])


def score(samples: Samples, predictions: Predictions, mask: np.ndarray | None = None) -> dict[str, float]:
    """Return the metrics of the cases in `mask`, or of all.

    A label's metrics end in its name, and the bounds of an interval in `_low` and `_high`.
    """
    mask = np.ones(len(samples), bool) if mask is None else mask
    headline: dict[str, float] = {}
    metrics: dict[str, float] = {}
    skills = []
    overconfidences = []

    def add_proportion(name: str, successes: np.ndarray, rows: np.ndarray) -> None:
        estimate = estimate_proportion(successes[rows], samples.groups[rows])
        headline[name], metrics[f"{name}_low"], metrics[f"{name}_high"] = estimate

    by_label = zip(samples.labels.items(), predictions.probabilities, samples.classes.T, strict=True)
    for (name, label), probabilities, y in by_label:
        rows = mask & (y >= 0)
        if not rows.any():
            continue
        add_proportion(f"accuracy_{name}", probabilities.argmax(axis=1) == y, rows)
        negative_class = label.classes.index(label.healthy) if label.healthy else 0
        label_metrics = _score_label(probabilities[rows], y[rows], negative_class)
        metrics |= {f"{kind}_{name}": value for kind, value in label_metrics.items()}
        skills.append(metrics[f"accuracy_{name}_low"] - label_metrics["chance"])
        overconfidences.append(
            float(probabilities[rows].max(axis=1).mean()) - metrics[f"accuracy_{name}_high"]
        )
    metrics["accuracy"] = float(np.mean(list(headline.values()))) if headline else np.nan
    if alarm := find_alarm_class(samples.labels):
        label_index, healthy_class = alarm
        y = samples.classes[:, label_index]
        add_proportion("miss_rate", ~predictions.alarms, mask & (y >= 0) & (y != healthy_class))
        add_proportion("false_alarm_rate", predictions.alarms, mask & (y == healthy_class))
    metrics["unfamiliar_rate"] = float((predictions.novelty[mask] > 1).mean()) if mask.any() else np.nan
    metrics["test_cases"] = int((mask & (samples.classes >= 0).any(axis=1)).sum())
    metrics["skill_low"] = skills[0] if skills else np.nan
    metrics["overconfidence_low"] = max(overconfidences, default=np.nan)
    return {name: value for name, value in (headline | metrics).items() if not np.isnan(value)}


def _score_label(probabilities: np.ndarray, y: np.ndarray, negative_class: int) -> dict[str, float]:
    confusion = compute_confusion(y, probabilities.argmax(axis=1), probabilities.shape[1])
    sensitivity, specificity = compute_rates(confusion, negative_class)
    confidence, accuracy, case_counts = compute_reliability(probabilities, y).T
    return {
        "chance": float(np.bincount(y).max() / len(y)),
        "sensitivity": sensitivity,
        "specificity": specificity,
        "log_loss": float(compute_log_losses(probabilities, y).mean()),
        "calibration_error": float(np.abs(confidence - accuracy) @ case_counts / len(y)),
    }
