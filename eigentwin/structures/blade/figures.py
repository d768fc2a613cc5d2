"""Figures of the nominal blade."""

from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from eigentwin.formats.windio.layup import Layup
from eigentwin.formats.windio.shape import OuterShape, Outline
from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.sections.mesh import ThinWalledSection, WallPly
from eigentwin.platform.protocols import Responses
from eigentwin.structures.blade.mesh import compute_node_spans
from eigentwin.structures.blade.modes import MODE_COUNT, TESTS

_SECTION_SPANS = (0.25, 0.6)
_MIN_VISIBLE_ARC = 1e-4
_MAX_LEGEND_ENTRIES = 14


def plot_blade(layup: Layup, walls: list[ThinWalledSection], nominal: Responses) -> dict[str, Figure]:
    """Return the figures by caption."""
    modes_caption = "Nominal mode shapes; twist is shown as the motion half a chord from the axis"
    return {
        "Planform, with the reference axis and the webs": _plot_planform(layup),
        "Two sections, to scale": _plot_sections(layup, walls),
        modes_caption: _plot_modes(layup.shape, nominal),
    }


def _plot_planform(layup: Layup) -> Figure:
    figure = Figure(figsize=(9, 2.4), layout="constrained")
    axes = figure.subplots()
    span = np.linspace(0, 1, 201)
    axis = layup.shape.compute_axis(span)
    edges = layup.shape.compute_chord_line(span)[..., 1]
    axes.fill_between(axis[:, 2], *(axis[:, 1] + edges.T), color="0.85", edgecolor="0.3")
    axes.plot(axis[:, 2], axis[:, 1], "k-.", linewidth=0.8, label="reference axis")
    stations = layup.shape.compute_axis(layup.span)
    for web in layup.webs:
        feet = np.array(
            [outline.interpolate(arcs) for outline, arcs in zip(layup.outlines, web.arcs, strict=True)]
        )
        y = stations[:, 1] + feet[..., 1].mean(axis=1)
        axes.plot(stations[:, 2], np.where(web.present, y, np.nan), label=web.name)
    axes.set(xlabel="z (m)", ylabel="y (m)")
    axes.legend(frameon=False, ncols=4)
    return figure


def _plot_sections(layup: Layup, walls: list[ThinWalledSection]) -> Figure:
    figure = Figure(figsize=(9, 3), layout="constrained")
    for axes, span in zip(figure.subplots(1, 2, sharex=True, sharey=True), _SECTION_SPANS, strict=True):
        station = int(abs(layup.span - span).argmin())
        wall = walls[station]
        outline = Outline(wall.outline)
        for (start, end), stack in zip(pairwise(wall.divisions), wall.stacks, strict=True):
            if end.arc - start.arc > _MIN_VISIBLE_ARC:
                _draw_stack(axes, outline.interpolate(np.linspace(start.arc, end.arc, 40)), list(stack), 0.0)
        for first, second, stack in wall.webs:
            feet = outline.interpolate(np.array([wall.divisions[first].arc, wall.divisions[second].arc]))
            _draw_stack(axes, feet, list(stack), -sum(ply.thickness for ply in stack) / 2, zorder=0)
        axes.plot(0, 0, "k+")
        axes.set(aspect="equal", title=f"span {layup.span[station]:.2f}", xlabel="y (m)", ylabel="x (m)")
    materials = layup.materials[:_MAX_LEGEND_ENTRIES]
    handles = [Patch(color=f"C{index}", label=material.name) for index, material in enumerate(materials)]
    figure.legend(handles=handles, loc="outside lower center", ncols=7, frameon=False, fontsize="small")
    return figure


def _draw_stack(axes: Axes, line: Array, stack: list[WallPly], depth: float, zorder: int = 1) -> None:
    """Draw plies along `line` (points, 2), the first starting `depth` metres inward of it."""
    inward = np.gradient(line, axis=0) @ [[0, -1], [1, 0]]
    inward /= np.linalg.norm(inward, axis=1, keepdims=True)
    for ply in stack:
        polygon = np.vstack([line + depth * inward, (line + (depth + ply.thickness) * inward)[::-1]])
        axes.fill(polygon[:, 1], polygon[:, 0], color=f"C{ply.material}", linewidth=0.4, zorder=zorder)
        depth += ply.thickness


def _plot_modes(shape: OuterShape, nominal: Responses) -> Figure:
    node_spans = compute_node_spans()
    half_chord = shape.compute_chord(node_spans) / 2
    figure = Figure(figsize=(9, 6), layout="constrained")
    grid = figure.subplots(4, MODE_COUNT // 2, sharex=True, sharey=True)
    for test, test_axes in zip(TESTS, grid.reshape(len(TESTS), MODE_COUNT), strict=True):
        modes = zip(test_axes, nominal[f"{test}_hz"][0], nominal[f"{test}_shapes"][0], strict=True)
        for number, (axes, frequency, mode_shape) in enumerate(modes, 1):
            motions = np.column_stack([mode_shape[:, :2], mode_shape[:, 5] * half_chord])
            lines = axes.plot(node_spans, motions / abs(motions).max())
            axes.set_title(f"{test} {number}: {frequency:.3g} Hz", fontsize="small")
    figure.legend(
        lines, ["flapwise", "edgewise", "twist"], loc="outside upper center", ncols=3, frameon=False
    )
    figure.supxlabel("span")
    return figure
