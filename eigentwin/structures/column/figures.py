"""Pictures of the nominal column: loads against slenderness, paths, and buckled shapes."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from eigentwin.mechanics.arrays import Array
from eigentwin.structures.column.model import Column, ColumnSolveError, X, Y, Z
from eigentwin.structures.column.paths import Loading, LoadResponse, solve_shell_response

if TYPE_CHECKING:
    from collections.abc import Callable

    from eigentwin.instruments.profile.envelope import Envelope

LENGTHS = 9
MAX_SHORTENING = 1 / 180
"""As a fraction of the shortest length. It is what the default settings give."""
SIZES = {1.0: ("largest", "-"), 0.02: ("a fiftieth of them", "--")}
"""Fractions of the study's largest imperfections, with their name and line."""
Paths = dict[tuple[float, float], LoadResponse]


def plot_column_figures(
    envelope: Envelope,
    reference_length_m: float,
    shortening_m: float,
    build_column: Callable[[float, float, float], Column],
    compute_largest_imperfection: Callable[[float], tuple[float, float]],
) -> dict[str, Figure]:
    """Return figures by caption. Both callables take the length first; the nominal factors are 1."""
    shortest, longest = envelope.lengths[[0, -1]]
    lengths = np.unique(np.linspace(shortest, longest, LENGTHS)).tolist()
    loading = Loading(min(shortening_m, MAX_SHORTENING * shortest))
    paths = {}
    for length in lengths:
        column = build_column(length, 1.0, 1.0)
        largest = np.array(compute_largest_imperfection(length))
        for size in SIZES:
            with suppress(ColumnSolveError):
                paths[length, size] = solve_shell_response(column, tuple(size * largest), 1.0, loading)
    middle = lengths[len(lengths) // 2]
    return {
        "Buckling loads of the straight column, and elastic peak loads of imperfect ones": _plot_loads(
            envelope, reference_length_m, paths
        ),
        "Load against the movement of the loaded end towards mid-span": _plot_paths(
            reference_length_m, paths, lengths[::2]
        ),
        f"Buckled shapes of the {1e3 * middle:.0f} mm column, exaggerated; darker moves more": _plot_shapes(
            build_column(middle, 1.0, 1.0), paths.get((middle, 1.0))
        ),
    }


def _plot_loads(envelope: Envelope, reference_length_m: float, paths: Paths) -> Figure:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    slenderness = envelope.lengths / reference_length_m
    _, euler, local = envelope.loads.T / 1e3
    axes.plot(slenderness, euler, "k-", label="Euler buckling")
    axes.plot(slenderness, local, "k:", label="local buckling")
    for size, (name, line) in SIZES.items():
        peaks = [
            (length / reference_length_m, p.loads.max() / 1e3)
            for (length, s), p in paths.items()
            if s == size
        ]
        axes.plot(*np.reshape(peaks, (-1, 2)).T, f"o{line}", label=f"peak; imperfections: {name}")
    top = 1.1 * max([local.max(), *(path.loads.max() / 1e3 for path in paths.values())])
    axes.set(
        xlabel=f"slenderness, length / {1e3 * reference_length_m:.0f} mm", ylabel="load (kN)", ylim=(0, top)
    )
    axes.legend(frameon=False, loc="lower left")
    return figure


def _plot_paths(reference_length_m: float, paths: Paths, lengths: list[float]) -> Figure:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    handles = []
    for index, length in enumerate(lengths):
        slenderness = length / reference_length_m
        handles.append(Line2D([], [], color=f"C{index}", label=f"slenderness {slenderness:.2f}"))
        for size, (_, line) in SIZES.items():
            if path := paths.get((length, size)):
                axes.plot(1e3 * path.shortenings, path.loads / 1e3, line, color=f"C{index}")
    handles += [
        Line2D([], [], color="0.4", ls=line, label=f"imperfections: {name}") for name, line in SIZES.values()
    ]
    axes.set(xlabel="shortening of the half column (mm)", ylabel="load (kN)", xlim=(0, None), ylim=(0, None))
    figure.legend(handles=handles, frameon=False, loc="outside right center")
    return figure


def _plot_shapes(column: Column, path: LoadResponse | None) -> Figure:
    width = column.layout.shape.width
    shapes = {
        f"Euler mode, {column.global_mode.load / 1e3:.1f} kN": 0.5 * width * column.global_mode.shape,
        f"Local mode, {column.local_mode.load / 1e3:.1f} kN": 0.2 * width * column.local_mode.shape,
    }
    if path:
        shapes[f"Past the peak, at {path.loads[-1] / 1e3:.1f} kN, twice the true movement"] = (
            2 * path.final_displacements
        )
    figure = Figure(figsize=(8, 1.7 * len(shapes)), layout="constrained")
    for axes, (title, shape) in zip(figure.subplots(len(shapes), sharex=True), shapes.items(), strict=True):
        axes.add_collection(_project_oblique(column, shape))
        axes.set(aspect="equal", title=title)
        axes.autoscale()
        axes.set_axis_off()
    return figure


def _project_oblique(column: Column, shape: Array) -> PolyCollection:
    """Return the whole column, seen from the side and above, with the furthest elements drawn first."""
    layout = column.layout.full_section if column.layout.mirrored else column.layout
    displacements = (column.layout.mirror_field(shape) if column.layout.mirrored else shape)[:, :3]
    half = (layout.mesh.nodes * [column.length, 1, 1] + displacements)[layout.mesh.quads]
    corners = np.concatenate([half, half * [-1, 1, 1] + [column.length, 0, 0]])
    sizes = np.tile(np.linalg.norm(displacements[:, 1:], axis=1)[layout.mesh.quads].mean(axis=1), 2)
    order = np.argsort((corners[..., Z] * 0.55 - corners[..., Y]).mean(axis=1))
    flat = np.stack(
        [corners[..., X] + 0.4 * corners[..., Y], corners[..., Z] + 0.55 * corners[..., Y]], axis=-1
    )
    colours = colormaps["Blues"](0.1 + 0.7 * sizes[order] / sizes.max())
    return PolyCollection(list(flat[order]), facecolors=colours, edgecolors="0.25", linewidths=0.15)
