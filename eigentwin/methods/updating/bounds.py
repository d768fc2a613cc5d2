"""Scores of positive derived targets, such as a capacity: their relative error and lower bound."""

import numpy as np
from matplotlib.figure import Figure

from eigentwin.methods.updating.fitted_model import FittedUpdating
from eigentwin.platform.method import Cases, Section, Table

DRAWS = 500


def compute_bound_scores(truth: np.ndarray, low: np.ndarray, median: np.ndarray) -> dict[str, float]:
    """`low` is the posterior's 5 % quantile. The error and the gap are medians, as shares of the truth."""
    return {
        "median_error": float(np.median(np.abs(median / truth - 1))),
        "low_holds": float(np.mean(low <= truth)),
        "low_gap": float(np.median(1 - low / truth)),
    }


def evaluate_lower_bounds(
    method: FittedUpdating, test: Cases, readings: np.ndarray, rng: np.random.Generator
) -> tuple[dict[str, float], list[Section]]:
    """Metrics named SCORE_TARGET, and a section if any target is a positive derived quantity."""
    names = [name for name, quantiles in method.targets.quantiles.items() if quantiles[0] > 0]
    if not names:
        return {}, []
    draws = method.sample(readings, DRAWS, rng)
    lows, medians = np.quantile(draws, [0.05, 0.5], axis=1)
    metrics: dict[str, float] = {}
    rows = []
    figures = {}
    margin = 2 * float(np.sqrt(0.05 * 0.95 / len(test)))
    for name in names:
        column = method.space.names.index(name)
        estimates = test.quantities[name], lows[:, column], medians[:, column]
        scores = compute_bound_scores(*estimates)
        metrics |= {f"{key}_{name}": value for key, value in scores.items()}
        metrics[f"low_holds_upper_{name}"] = min(1.0, scores["low_holds"] + margin)
        rows.append([name, *(round(100 * value, 2) for value in scores.values())])
        figures[f"The median and the 95 % lower bound of {name} against the truth"] = _plot_bounds(
            name, *estimates
        )
    text = (
        "An interval's low end is the 5 % quantile: a lower bound that should hold in 95 % of the cases. On "
        f"{len(test):,} cases, chance alone moves that by ±{100 * margin:.1f} points."
    )
    columns = ["Quantity", "Median error, %", "Lower bound holds, %", "Its median gap, %"]
    return metrics, [Section("Lower bounds", text, [Table(columns, rows)], figures)]


def _plot_bounds(name: str, truth: np.ndarray, low: np.ndarray, median: np.ndarray) -> Figure:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(truth, 100 * (median / truth - 1), ".", label="median")
    axes.plot(truth, 100 * (low / truth - 1), "_", label="lower bound")
    axes.axhline(0, color="k", linewidth=0.8)
    axes.set(xlabel=f"true {name}", ylabel="above the truth (%)")
    figure.legend(frameon=False, ncols=2, loc="outside upper center")
    return figure
