"""The figures of a sensitivity analysis."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

_WIDTH_INCHES = 9


def _compute_height(parameter_count: int) -> float:
    return 1.6 + 0.17 * max(parameter_count, 8)


def plot_largest_indices(scores: Mapping[str, Mapping[str, Any]], threshold: float) -> Figure:
    """Plot each parameter's largest first-order and total index, from entries of `Analysis.scores`."""
    figure = Figure((_WIDTH_INCHES, _compute_height(len(scores))), layout="constrained")
    axes = figure.subplots()
    positions = np.arange(len(scores))
    total = [score["total"] for score in scores.values()]
    first = [score["first"] for score in scores.values()]
    margins = [score["first_margin"] for score in scores.values()]
    axes.barh(positions, total, color="0.85", label="total")
    axes.barh(positions, first, 0.5, xerr=margins, error_kw={"lw": 0.7}, label="first-order")
    axes.axvline(threshold, color="C3", lw=1, ls="--", label="threshold")
    axes.set_yticks(positions, list(scores), fontsize=8)
    axes.set(xlabel="Largest Sobol' index over the outputs", ylim=(len(scores) - 0.5, -0.5), xlim=(0, None))
    axes.legend(loc="lower right")
    return figure


def plot_total_indices(mean_indices: np.ndarray, parameters: list[str], groups: list[str]) -> Figure:
    """Plot a heat map of the mean total indices (parameters, groups of outputs)."""
    figure = Figure((_WIDTH_INCHES, _compute_height(len(parameters)) + 1.2), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(mean_indices, aspect="auto", vmin=0, cmap="Blues"), label="Mean total index")
    axes.set_xticks(range(len(groups)), groups, rotation=90, fontsize=8)
    axes.set_yticks(range(len(parameters)), parameters, fontsize=8)
    axes.grid(False)
    return figure
