"""Where in parameter space solves failed, and what that means for a prediction."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from eigentwin.learning.failure_regions import BIN_COUNT, assign_bins, measure_dependence
from eigentwin.platform.method import Section, Table
from eigentwin.platform.parameters import ParameterSpace

if TYPE_CHECKING:
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

MAX_SHOWN_PARAMETERS = 6
MAX_PLOTTED_ROWS = 3000
LOG_AXIS_RATIO = 20
"""A logarithmic prior whose values span more than this ratio gets a logarithmic axis."""
_SOLVED_COLOUR = "#9aa7b5"
_FAILED_COLOUR = "#b3352b"


def build_failures_section(
    space: ParameterSpace, x: np.ndarray, failed: np.ndarray, reasons: Mapping[str, int]
) -> Section:
    """`x` (rows, parameters) are the design's rows, or an even sample of them, and `failed` marks some."""
    reason_table = Table(["Reason", "Rows"], [list(item) for item in reasons.items()], "Reasons")
    if failed.all() or not failed.any():
        return Section("Failed solves", "They are too rare to tell where they lie.", [reason_table])
    bins = assign_bins(x)
    dependence = measure_dependence(bins, failed)
    columns = dependence.ranking[:MAX_SHOWN_PARAMETERS]
    rows = [[space.names[i], *_describe_worst_bin(x[:, i], failed, bins[:, i])] for i in columns]
    if dependence.significant:
        name, value_range, percent_inside, percent_outside, _ = rows[0]
        text = (
            f"The failures depend on the parameters. Where {name} is {value_range}, "
            f"{percent_inside:.0f} % of the solves failed, and elsewhere {percent_outside:.0f} %.\n\n"
            "The model has learnt from no structure like those that failed, and no score tests one. If the "
            "real structure lies among them, its estimate is extrapolated or pulled towards values that "
            "solve, and a posterior's intervals may miss the truth. A prediction near that region says so. "
            "If such structures cannot exist, narrow the priors. If they can, fix the solver there."
        )
    else:
        text = (
            f"These {failed.sum():,} failures show no dependence on the parameters, though a few cannot rule "
            "it out. Failures that strike at random only cost rows: they do not bias a posterior."
        )
    header = ["Parameter", "Worst band", "Failed in it, %", "Failed elsewhere, %", "All failures lie within"]
    rates = _plot_failure_rates(space, x, failed, bins, columns)
    figures = {"The percentage of solves that failed, by fifths of each parameter's rows": rates}
    if len(columns) > 1:
        figures["The two parameters that say most about failure"] = _plot_rows(space, x, failed, columns[:2])
    return Section("Failed solves", text, [Table(header, rows, "Where"), reason_table], figures)


def _compute_failure_percentages(failed: np.ndarray, bins: np.ndarray) -> np.ndarray:
    return 100 * np.bincount(bins, failed, BIN_COUNT) / np.maximum(np.bincount(bins, minlength=BIN_COUNT), 1)


def _describe_worst_bin(values: np.ndarray, failed: np.ndarray, bins: np.ndarray) -> list:
    """Return the worst bin's range, the percentages failed in and outside it, and the range of failures."""

    def format_range(mask: np.ndarray) -> str:
        return f"{values[mask].min():.4g} to {values[mask].max():.4g}"

    inside = bins == _compute_failure_percentages(failed, bins).argmax()
    percentages = [
        round(100 * float(failed[mask].sum() / max(mask.sum(), 1)), 1) for mask in (inside, ~inside)
    ]
    return [format_range(inside), *percentages, format_range(failed)]


def _format_axis(axis: Axis, space: ParameterSpace, x: np.ndarray, column: int) -> None:
    name = space.names[column]
    low = x[:, column].min()
    high = x[:, column].max()
    axis.set_label_text(", ".join(filter(None, [name, space.priors[name].unit])))
    if space.logarithmic[column] and high > LOG_AXIS_RATIO * low:
        letter = axis.axis_name  # type: ignore[attr-defined]
        axis.axes.set(**{f"{letter}scale": "log", f"{letter}lim": (low / 1.2, high * 1.2)})
        axis.set_minor_formatter("")


def _plot_failure_rates(
    space: ParameterSpace, x: np.ndarray, failed: np.ndarray, bins: np.ndarray, columns: list[int]
) -> Figure:
    from matplotlib.figure import Figure

    column_count = min(3, len(columns))
    row_count = math.ceil(len(columns) / column_count)
    figure = Figure(figsize=(3 * column_count + 0.5, 2.4 * row_count), layout="constrained")
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False)
    for axes, column in zip(panels.flat, columns, strict=False):
        occupied_bins = np.unique(bins[:, column])
        medians = [np.median(x[bins[:, column] == index, column]) for index in occupied_bins]
        percentages = _compute_failure_percentages(failed, bins[:, column])[occupied_bins]
        axes.plot(medians, percentages, "o-", color=_FAILED_COLOUR, clip_on=False)
        axes.axhline(100 * failed.mean(), color=_SOLVED_COLOUR, linestyle="--", label="all rows")
        _format_axis(axes.xaxis, space, x, column)
        axes.spines[["top", "right"]].set_visible(False)
    for axes in panels.flat[len(columns) :]:
        axes.set_visible(False)
    for axes in panels[:, 0]:
        axes.set(ylabel="failed, %", ylim=(0, None))
    panels[0, 0].legend(frameon=False)
    return figure


def _plot_rows(space: ParameterSpace, x: np.ndarray, failed: np.ndarray, pair: list[int]) -> Figure:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.5, 4.2), layout="constrained")
    axes = figure.subplots()
    rng = np.random.default_rng(0)
    series = ((~failed, "solved", ".", _SOLVED_COLOUR), (failed, "failed", "x", _FAILED_COLOUR))
    for mask, label, marker, colour in series:
        rows = rng.permutation(np.flatnonzero(mask))[:MAX_PLOTTED_ROWS]
        axes.plot(*x[rows][:, pair].T, marker, color=colour, markersize=4, label=label)
    _format_axis(axes.xaxis, space, x, pair[0])
    _format_axis(axes.yaxis, space, x, pair[1])
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside upper center", ncols=2)
    return figure
