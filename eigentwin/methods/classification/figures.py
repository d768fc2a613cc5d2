"""Confusion matrices and reliability diagrams."""

import math

import numpy as np
from matplotlib.figure import Figure

from eigentwin.methods.classification.classifier import Predictions
from eigentwin.methods.classification.samples import Samples
from eigentwin.methods.classification.scores import compute_confusion, compute_reliability

PANELS_PER_ROW = 3


def plot_confusions(samples: Samples, predictions: Predictions) -> Figure:
    row_count = math.ceil(len(samples.labels) / PANELS_PER_ROW)
    column_count = min(len(samples.labels), PANELS_PER_ROW)
    side = 1.9 + 0.4 * min(12, max(len(label.classes) for label in samples.labels.values()))
    figure = Figure(figsize=(side * column_count + 0.6, side * row_count), layout="constrained")
    for index, (name, label) in enumerate(samples.labels.items()):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        y = samples.classes[:, index]
        class_count = len(label.classes)
        matrix = compute_confusion(
            y[y >= 0], predictions.probabilities[index][y >= 0].argmax(axis=1), class_count
        )
        fractions = matrix / matrix.sum(axis=1, keepdims=True).clip(1)
        axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        for (true_class, predicted_class), case_count in np.ndenumerate(matrix):
            colour = "white" if fractions[true_class, predicted_class] > 0.5 else "black"
            axes.text(predicted_class, true_class, f"{case_count:,}", ha="center", va="center", color=colour)
        axes.set_xticks(range(class_count), label.classes, rotation=30, ha="right", parse_math=False)
        axes.set_yticks(range(class_count), label.classes, parse_math=False)
        axes.set(xlabel="predicted", ylabel="true")
        axes.set_title(name, parse_math=False)
    return figure


def plot_reliability(samples: Samples, predictions: Predictions) -> Figure:
    figure = Figure(figsize=(6.0, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    for name, probabilities, y in zip(
        samples.labels, predictions.probabilities, samples.classes.T, strict=True
    ):
        confidence, accuracy, case_counts = compute_reliability(probabilities[y >= 0], y[y >= 0]).T
        sizes = 10 + 300 * np.sqrt(case_counts / case_counts.sum())
        axes.scatter(confidence, accuracy, sizes, alpha=0.55, label=name)
    axes.set(xlabel="stated probability (larger dots hold more cases)", ylabel="accuracy")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, markerscale=0.5)
    return figure
