"""The updating method's figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from eigentwin.methods.updating.scores import LEVELS, Scores
from eigentwin.platform.protocols import Profile

BLUE, ORANGE, GREY = "#1f66a8", "#d9730d", "#9aa3ad"


def _create_panels(count: int, columns: int, height: float = 2.2) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure(figsize=(min(10, 4.5 * columns), 0.4 + height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for ax in axes:
        ax.tick_params(labelsize=8)
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _set_title(ax: Axes, text: str) -> None:
    ax.set_title(text, fontsize=9, parse_math=False)


def plot_calibration(scores: Scores) -> Figure:
    figure, (each, joint) = _create_panels(2, 2, 3)
    margin = 200 * np.sqrt(0.09 / len(scores.rank))
    each.axhspan(90 - margin, min(100, 90 + margin), color=GREY, alpha=0.3, lw=0, label="range of chance")
    each.plot(np.arange(scores.rank.shape[1]) + 1, 100 * scores.is_covered().mean(axis=0), ".", color=BLUE)
    each.set(xlabel="parameter number", ylabel="90 % interval's coverage, %")
    each.locator_params(axis="x", integer=True, min_n_ticks=1)
    each.set_ylim(min(80, each.get_ylim()[0]), 100.5)
    each.legend(frameon=False, loc="lower left")
    joint.plot([0, 1], [0, 1], color=GREY)
    joint.plot(
        LEVELS, [scores.is_covered(level).mean() for level in LEVELS], color=BLUE, label="single parameters"
    )
    joint.plot(LEVELS, scores.joint_coverage, "--", color=ORANGE, label="all together (TARP)")
    joint.set(xlabel="credibility", ylabel="coverage")
    joint.legend(frameon=False)
    return figure


def plot_ranks(scores: Scores, names: Sequence[str]) -> Figure:
    counts = np.array([np.histogram(rank, 10, (0, 1))[0] for rank in scores.rank.T]) * 10 / len(scores.rank)
    plotted = [(names[i], counts[i], len(scores.rank)) for i in np.argsort(-counts.std(axis=1))[:7]]
    if len(names) > 1:
        plotted.insert(0, ("all parameters", counts.mean(axis=0), scores.rank.size))
    figure, axes = _create_panels(len(plotted), 4, 1.7)
    for ax, (name, heights, cases) in zip(axes, plotted, strict=True):
        ax.bar(np.arange(0.05, 1, 0.1), heights, 0.09, color=BLUE)
        ax.axhspan(1 - 6 / cases**0.5, 1 + 6 / cases**0.5, color=GREY, alpha=0.5, lw=0, zorder=0)
        ax.set_ylim(0, max(2, heights.max()))
        _set_title(ax, name)
    return figure


def plot_recovery(scores: Scores, names: Sequence[str]) -> Figure:
    r2 = scores.r2
    plotted = np.argsort(-r2)[np.unique(np.round(np.linspace(0, 1, 12) ** 2 * (len(names) - 1)).astype(int))]
    plotted = np.argsort(-r2) if len(names) <= 12 else plotted
    figure, axes = _create_panels(len(plotted), 4)
    for ax, i in zip(axes, plotted, strict=True):
        ax.axline((0, 0), slope=1, color=GREY)
        ax.plot(scores.truth[:500, i], scores.mean[:500, i], ".", ms=2.5, color=BLUE)
        ax.set_ylim(ax.get_xlim())
        _set_title(ax, f"{names[i]}\nR² {r2[i]:.2f}, slope {scores.slope[i]:.2f}")
    figure.supxlabel("truth, in prior deviations", fontsize=10)
    figure.supylabel("posterior mean", fontsize=10)
    return figure


def plot_pairs(
    scores: Scores, names: Sequence[str], items: Sequence[tuple[int, int, float, float]]
) -> Figure:
    figure, axes = _create_panels(min(len(items), 8), 4, 2.4)
    for ax, (i, j, _, slope) in zip(axes, items, strict=False):
        ax.plot(*scores.error[:500, [i, j]].T, ".", ms=2.5, color=BLUE)
        ax.axline((0, 0), slope=slope, color=ORANGE)
        ax.set_xlabel(names[i], fontsize=8, parse_math=False)
        ax.set_ylabel(names[j], fontsize=8, parse_math=False)
        _set_title(ax, f"slope {slope:.3f}")
    return figure


def plot_robustness(r2: Mapping[str, np.ndarray]) -> Figure:
    figure, (ax,) = _create_panels(1, 1, 3)
    figure.set_figwidth(9)
    order = np.argsort(-next(iter(r2.values())))
    for (title, values), colour in zip(r2.items(), (BLUE, ORANGE, GREY), strict=False):
        ax.plot(np.arange(len(order)) + 1, np.maximum(values[order], -0.2), ".", color=colour, label=title)
    ax.set(xlabel="parameters, from the best recovered", ylabel="R², cut off at −0.2", ylim=(-0.25, 1.05))
    ax.locator_params(axis="x", integer=True)
    ax.legend(frameon=False)
    return figure


def plot_splines(curves: Mapping[str, Profile], prior: Mapping[str, Profile]) -> Figure:
    """Row 0 of each curve is the truth, and the others are posterior draws."""
    varying = [name for name in curves if prior[name].values.std(axis=0).any()] or list(curves)
    narrowing = {
        n: curves[n].values[1:].std(axis=0).sum() / (prior[n].values.std(axis=0).sum() or 1) for n in varying
    }
    figure, axes = _create_panels(min(len(varying), 9), 3)
    for ax, name in zip(axes, sorted(varying, key=narrowing.__getitem__), strict=False):
        position = curves[name].position
        values = curves[name].values
        low, median, high = np.quantile(values[1:], [0.05, 0.5, 0.95], axis=0)
        band = np.quantile(prior[name].values, [0.05, 0.95], axis=0)
        ax.fill_between(position, *band, color=GREY, alpha=0.25, lw=0, label="prior")
        ax.fill_between(position, low, high, color=BLUE, alpha=0.3, lw=0)
        ax.plot(position, median, color=BLUE, label="posterior")
        ax.plot(position, values[0], "--", color=ORANGE, label="truth")
        _set_title(ax, name)
    figure.supxlabel(next(iter(curves.values())).position_name, fontsize=10)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def plot_errors(updated: np.ndarray, nominal: np.ndarray) -> Figure:
    figure, (ax,) = _create_panels(1, 1, 2.4)
    figure.set_figwidth(9)
    items = np.arange(updated.shape[1]) + 1
    for values, shift, colour, label in (
        (nominal, -0.1, GREY, "not updated"),
        (updated, 0.1, BLUE, "updated"),
    ):
        ax.errorbar(
            items + shift, values.mean(axis=0), values.std(axis=0), fmt="o", ms=3, color=colour, label=label
        )
    ax.set(xlabel="number", ylabel="mean and deviation")
    ax.locator_params(axis="x", integer=True)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def plot_matrices(updated: np.ndarray, nominal: np.ndarray) -> Figure:
    figure, axes = _create_panels(2, 2, 4)
    for ax, matrix, title in zip(axes, (updated, nominal), ("updated", "not updated"), strict=True):
        edge = len(matrix) + 0.5
        image = ax.imshow(matrix, vmin=0, vmax=1, cmap="Blues", extent=(0.5, edge, edge, 0.5))
        for i, value in enumerate(np.diag(matrix) if len(matrix) <= 12 else []):
            ax.text(
                i + 1, i + 1, f"{value:.4f}".lstrip("0"), ha="center", va="center", fontsize=6, color="white"
            )
        ax.set(xlabel="model's mode", ylabel="true mode")
        _set_title(ax, title)
    figure.colorbar(image, ax=axes, shrink=0.8)
    return figure


def plot_intervals(parameters: Mapping[str, Mapping[str, Any]], truth: Mapping[str, float]) -> Figure:
    def normalise(name: str, value: float) -> float:
        low = parameters[name]["prior_low"]
        high = parameters[name]["prior_high"]
        return (value - low) / (high - low)

    width = {name: normalise(name, p["high"]) - normalise(name, p["low"]) for name, p in parameters.items()}
    names = sorted(width, key=width.__getitem__)[:30][::-1]
    figure, (ax,) = _create_panels(1, 1, 0.8 + 0.2 * len(names))
    figure.set_figwidth(9)
    rows = [
        (row, name, interval)
        for row, name in enumerate(names)
        for interval in parameters[name]["peaks"] or [parameters[name]]
    ]
    positions = [row for row, *_ in rows]
    low, median, high = (
        [normalise(name, interval[key]) for _, name, interval in rows] for key in ("low", "median", "high")
    )
    ax.axvspan(0, 1, color=GREY, alpha=0.2, lw=0)
    ax.hlines(positions, low, high, color=BLUE, lw=3, alpha=0.6, label="90 % interval")
    ax.plot(median, positions, "o", ms=4, color=BLUE, label="median")
    if truth:
        ax.plot([normalise(n, truth[n]) for n in names], range(len(names)), "x", color=ORANGE, label="truth")
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set_ylim(-0.6, len(names) - 0.4)
    ax.set_xticks([0, 1], ["prior's 5 %", "prior's 95 %"])
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def plot_profiles(items: Mapping[str, Mapping[str, Any]], truth: Mapping[str, Profile]) -> Figure:
    figure, axes = _create_panels(len(items), 2, 2.5)
    for ax, (name, profile) in zip(axes, items.items(), strict=True):
        position = profile["position"]
        median = np.array(profile["median"])
        for keys, colour in ((("prior_low", "prior_high"), GREY), (("low", "high"), BLUE)):
            band = [100 * (profile[key] / median - 1) for key in keys]
            ax.fill_between(
                position,
                *band,
                color=colour,
                alpha=0.35,
                lw=0,
                label="prior" if colour == GREY else "posterior",
            )
        ax.axhline(0, color=BLUE, lw=1)
        if truth:
            ax.plot(position, 100 * (truth[name].values[0] / median - 1), "--", color=ORANGE, label="truth")
        ax.set(xlabel=profile["axis"], ylabel="%")
        _set_title(ax, name)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure
