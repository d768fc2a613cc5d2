"""The section of a printed prediction or a report that shows local defects and local bounds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from eigentwin.platform.method import Section, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TABLE_ROWS = 10


def describe_defects(result: Mapping[str, Any], with_figures: bool) -> Section:
    """Describe a `result` with the key `local_defects`. It may carry `true_profiles`."""
    profiles = result["profiles"]
    axis = next(iter(profiles.values()))["axis"]
    weakest = result["weakest_station"]
    least_assured = result["least_assured_station"]
    has_defects = bool(result["local_defects"])
    sentences = [
        "The profiles include the defects below, and the parameters describe the structure without them."
        if has_defects
        else "A small defect, or one where the test is insensitive, would go undetected.",
        f"The weakest station is at {axis} {weakest['position']:.3f}, where {weakest['quantity']} is "
        f"{100 * weakest['median_over_nominal']:.0f} % of nominal "
        f"(local_low {100 * weakest['local_low_over_nominal']:.0f} %).",
        f"The test assures least at {axis} {least_assured['position']:.3f}, where local_low of "
        f"{least_assured['quantity']} is {100 * least_assured['local_low_over_nominal']:.0f} % of nominal.",
        "local_low is the 5 % quantile at a station if a local defect lies there.",
    ]
    tables = [_tabulate_defects(result["local_defects"], axis)] if has_defects else []
    tables.append(_tabulate_local_low(profiles, axis, [weakest["position"], least_assured["position"]]))
    figures = {}
    if with_figures:
        caption = (
            "Each profile relative to the centre of its prior, with the bounds if a defect lies at a station"
        )
        figures[caption] = _plot_local_bounds(profiles, result.get("true_profiles", {}))
    title = "A local defect was DETECTED" if has_defects else "No local defect was detected"
    return Section(title, " ".join(sentences), tables, figures)


def _tabulate_defects(defects: list[dict[str, Any]], axis: str) -> Table:
    rows = [
        [
            defect["quantity"],
            f"{defect['position']:.3f} ({defect['position_low']:.3f} to {defect['position_high']:.3f})",
            "{:+.0f} ({:+.0f} to {:+.0f})".format(
                *(-100 * defect[key] for key in ("loss", "loss_high", "loss_low"))
            ),
            round(defect["probability"], 2),
        ]
        for defect in defects
    ]
    return Table(["Quantity", axis.capitalize(), "Change, %", "Probability"], rows, "With 90 % intervals")


def _tabulate_local_low(profiles: Mapping[str, Any], axis: str, named_positions: list[float]) -> Table:
    """Return evenly spaced stations, and those at `named_positions`."""
    positions = np.array(next(iter(profiles.values()))["position"])
    requested = np.append(
        np.linspace(positions[0], positions[-1], 2 * _TABLE_ROWS + 1)[1::2], named_positions
    )
    rows = []
    for station in np.unique(np.abs(positions[:, None] - requested).argmin(axis=0)):
        row: list[Any] = [round(float(positions[station]), 3)]
        for profile in profiles.values():
            local_low = profile["local_low"][station]
            row.append(f"{local_low:.4g} ({100 * local_low / profile['median'][station]:.0f} %)")
        rows.append(row)
    return Table([axis.capitalize(), *profiles], rows, "local_low, and its percentage of the median")


def _plot_local_bounds(profiles: Mapping[str, Any], true_profiles: Mapping[str, Any]) -> Figure:
    from matplotlib.figure import Figure

    from eigentwin.methods.updating.figures import BLUE, ORANGE

    row_count = -(-len(profiles) // 2)
    figure = Figure(figsize=(9, 0.4 + 2.5 * row_count), layout="constrained")
    for index, (name, profile) in enumerate(profiles.items()):
        axes = figure.add_subplot(row_count, 2, index + 1)
        position = profile["position"]
        percent = 100 / np.sqrt(np.multiply(profile["prior_low"], profile["prior_high"]))
        for low_key, high_key, opacity, label in (
            ("local_low", "local_high", 0.15, "local_low to local_high"),
            ("low", "high", 0.4, "90 % interval"),
        ):
            band = (percent * profile[low_key], percent * profile[high_key])
            axes.fill_between(position, *band, color=BLUE, alpha=opacity, lw=0, label=label)
        axes.plot(position, percent * profile["median"], color=BLUE, lw=1, label="median")
        if true_profiles:
            axes.plot(position, percent * true_profiles[name].values[0], "--", color=ORANGE, label="truth")
        axes.set(xlabel=profile["axis"], ylabel="%", ylim=(0, None))
        axes.set_title(name, fontsize=9, parse_math=False)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure
