"""Stress maps, projected along the structure's smallest extent."""

from collections.abc import Mapping
from itertools import product
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.tri import Triangulation
from scipy.spatial import KDTree

from eigentwin.methods.fusion.description import format_megapascals
from eigentwin.methods.fusion.domain import Domain

COLOUR_MAP = "viridis"
MAX_THIN_RATIO = 0.05
"""A structure whose smallest extent is below this fraction of its largest is shown from one side only."""
MAX_SLENDER_ASPECT = 0.35
"""Panels with a lower ratio of height to width are stacked in one column."""
_LABEL_STYLE: dict[str, Any] = {
    "textcoords": "offset points",
    "ha": "center",
    "fontsize": 7.5,
    "color": "white",
    "annotation_clip": False,
    "path_effects": [withStroke(linewidth=2, foreground="black")],
}


class _Projection:
    """A view along the axis of the smallest extent, or for `rank` 1 along that of the next."""

    def __init__(self, domain: Domain, rank: int = 0) -> None:
        self.domain = domain
        self.mesh = domain.mesh
        extent = np.ptp(self.mesh.points, axis=0)
        self.page_axes = np.delete(np.arange(3), np.argsort(extent, kind="stable")[rank])
        if self.mesh.holds != "plane":  # the longer side lies across the page
            self.page_axes = self.page_axes[np.argsort(-extent[self.page_axes], kind="stable")]
        self.points_mm = 1e3 * self.mesh.points[:, self.page_axes]
        self.gauges_mm = 1e3 * domain.gauges.positions[:, self.page_axes]
        self.gauged_face = np.bincount(domain.gauge_faces).argmax()

    @property
    def aspect(self) -> float:
        """The ratio of height to width, limited to what a panel can show."""
        width, height = np.ptp(self.points_mm, axis=0)
        return float(np.clip(height / width, 0.15, 1))

    def draw_gauged_face(
        self, axes: Axes, values: np.ndarray, norm: Normalize | None = None
    ) -> ScalarMappable:
        """Draw the face with the most gauges, or the whole surface if the mesh has no faces."""
        if self.mesh.holds != "plane":
            return self.draw_surface(axes, values, norm)
        quads = self.mesh.quads[self.mesh.face[self.mesh.quads[:, 0]] == self.gauged_face]
        norm = norm or Normalize(values[quads].min(), values[quads].max())
        return self._draw_triangles(axes, _triangulate(quads), values, norm)

    def draw_surface(self, axes: Axes, values: np.ndarray, norm: Normalize | None = None) -> ScalarMappable:
        """Draw the surface or the bare points, with higher values in front."""
        norm = norm or Normalize(0, values.max() or 1)
        if len(self.mesh.quads):
            triangles = _triangulate(self.mesh.quads)
            return self._draw_triangles(
                axes, triangles[np.argsort(values[triangles].mean(axis=1))], values, norm
            )
        self._set_frame(axes)
        order = np.argsort(values)
        x, y = self.points_mm[order].T
        size = np.clip(4e4 / len(values), 1, 80)
        style: dict[str, Any] = {"marker": "s", "linewidths": 0, "cmap": COLOUR_MAP, "rasterized": True}
        return axes.scatter(x, y, size, values[order], norm=norm, **style)

    def draw_envelope(self, axes: Axes, values: np.ndarray) -> ScalarMappable:
        """Draw the highest value along each line of sight. Walls that are edge-on become lines."""
        cells = self.points_mm[self.mesh.quads]
        maxima = values[self.mesh.quads].max(axis=1)
        diagonals = cells[:, 2:] - cells[:, :2]
        is_edge_on = abs(np.linalg.det(diagonals)) < 1e-6 * (diagonals[:, 0] ** 2).sum(axis=1)
        facing = np.flatnonzero(~is_edge_on)
        if len(facing) and is_edge_on.any():  # an edge-on cell must not hide a higher stress behind it
            tree = KDTree(cells[facing].mean(axis=1))
            behind = tree.query(cells[is_edge_on].mean(axis=1), min(4, len(facing)))[1]
            hidden_maxima = maxima[facing[behind]].reshape(len(behind), -1).max(axis=1)
            maxima[is_edge_on] = np.maximum(maxima[is_edge_on], hidden_maxima)
        order = np.lexsort([maxima, is_edge_on])
        polygons = PolyCollection(cells[order], array=maxima[order], cmap=COLOUR_MAP, edgecolors="face")
        line_widths = np.where(is_edge_on[order], 1.2, 0.2)
        polygons.set(linewidth=line_widths, rasterized=True, clim=(0, maxima.max() or 1))
        axes.add_collection(polygons)
        self._set_frame(axes)
        return polygons

    def mark_result(self, result: Mapping[str, Any], gauge_axes: list[Axes], hot_spot_axes: Axes) -> None:
        """Mark each gauge on its entry of `gauge_axes`, and circle the hot spot."""
        for gauge, axes, position in zip(result["gauges"], gauge_axes, self.gauges_mm, strict=True):
            marker, colour = ("o", "white") if gauge["used"] else ("X", "red")
            axes.plot(*position, marker, color=colour, mec="black", clip_on=False)
            value = "" if gauge["von_mises_pa"] is None else f" {format_megapascals(gauge['von_mises_pa'])}"
            axes.annotate(gauge["name"] + value, position, (0, 6), **_LABEL_STYLE)
        position = 1e3 * np.array(result["hot_spot"]["position_m"])[self.page_axes]
        hot_spot_axes.plot(*position, "o", ms=15, mfc="none", mec="red", mew=2, clip_on=False)

    def _draw_triangles(
        self, axes: Axes, triangles: np.ndarray, values: np.ndarray, norm: Normalize
    ) -> ScalarMappable:
        self._set_frame(axes)
        triangulation = Triangulation(self.points_mm[:, 0], self.points_mm[:, 1], triangles)
        return axes.tripcolor(
            triangulation, values, shading="gouraud", norm=norm, cmap=COLOUR_MAP, rasterized=True
        )

    def _set_frame(self, axes: Axes) -> None:
        xlabel, ylabel = (f"{'xyz'[axis]}, mm" for axis in self.page_axes)
        xlim, ylim = zip(self.points_mm.min(axis=0), self.points_mm.max(axis=0), strict=True)
        axes.set(xlabel=xlabel, ylabel=ylabel, aspect="equal", xlim=xlim, ylim=ylim)


def plot_stress_map(domain: Domain, result: Mapping[str, Any]) -> Figure:
    """Plot the stress with the gauges and the hot spot, and the half-width of its interval."""
    field = result["field"]
    spot = result["hot_spot"]
    maps = {"von Mises stress, MPa": np.array(field["von_mises_pa"]) / 1e6}
    title = f"Hot spot {format_megapascals(spot['von_mises_pa'])} MPa"
    if field["upper_pa"] is not None:
        maps["90 % interval, ± MPa"] = (np.array(field["upper_pa"]) - field["von_mises_pa"]) / 1e6
        title += f" ({format_megapascals(spot['lower_pa'])} to {format_megapascals(spot['upper_pa'])})"
    plot = _plot_faces if domain.mesh.holds == "plane" else _plot_sides
    figure = plot(domain, result, maps, title)
    if not result["fits_model"]:
        figure.suptitle("The readings do not fit the model: do not trust this map", color="red")
    return figure


def plot_method_comparison(domain: Domain, fields: Mapping[str, np.ndarray]) -> Figure:
    """Plot each method's field (points,), in Pa, on the gauged face and on one colour scale."""
    view = _Projection(domain)
    column_count = min(4, len(fields))
    row_count = ceil(len(fields) / column_count)
    face_values = np.array(list(fields.values()))[:, domain.mesh.face == view.gauged_face]
    norm = Normalize(*np.quantile(face_values, [0.001, 0.999]) / 1e6)
    figure = Figure(figsize=(1.2 + 2.7 * column_count, 2.5 * row_count), layout="constrained")
    for number, (title, values) in enumerate(fields.items(), 1):
        axes = figure.add_subplot(row_count, column_count, number)
        image = view.draw_gauged_face(axes, values / 1e6, norm)
        axes.plot(*view.gauges_mm.T, "w.", mec="black", mew=0.5)
        axes.set_title(title, fontsize=10)
    figure.colorbar(image, ax=figure.axes, label="von Mises stress, MPa", shrink=0.6, extend="both")
    return figure


def _plot_faces(
    domain: Domain, result: Mapping[str, Any], maps: Mapping[str, np.ndarray], title: str
) -> Figure:
    """Plot the gauged face beside the envelope of all faces."""
    view = _Projection(domain)
    figure = Figure(figsize=(11, 0.3 + 3.7 * len(maps)), layout="constrained")
    panels = figure.subplots(len(maps), 2, squeeze=False)
    for (label, values), (left, right) in zip(maps.items(), panels, strict=True):
        figure.colorbar(view.draw_gauged_face(left, values), label=label)
        figure.colorbar(view.draw_envelope(right, values), label=label)
    face_axes, envelope_axes = panels[0]
    gauge_axes = [face_axes if face == view.gauged_face else envelope_axes for face in domain.gauge_faces]
    view.mark_result(result, gauge_axes, envelope_axes)
    face_name = domain.mesh.faces[view.gauged_face]
    face_axes.set_title(f"The face '{face_name}', with the measured stresses", fontsize=10)
    envelope_axes.set_title(f"The highest of all faces. {title}", fontsize=10)
    return figure


def _plot_sides(
    domain: Domain, result: Mapping[str, Any], maps: Mapping[str, np.ndarray], title: str
) -> Figure:
    """Plot the highest stress along each line of sight: from two sides, unless the structure is thin."""
    extent = np.ptp(domain.mesh.points, axis=0)
    view_count = 2 if extent.min() > MAX_THIN_RATIO * extent.max() else 1
    views = [_Projection(domain, rank) for rank in range(view_count)]
    aspect = max(view.aspect for view in views)
    is_slender = aspect < MAX_SLENDER_ASPECT
    column_count = 1 if is_slender else 2
    row_count = ceil(len(maps) * view_count / column_count)
    figure = Figure(figsize=(11, 0.3 + row_count * (0.9 + 8.5 / column_count * aspect)), layout="constrained")
    for index, ((label, values), view) in enumerate(product(maps.items(), views)):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        figure.colorbar(view.draw_surface(axes, values), label="MPa", aspect=8 if is_slender else 20)
        axes.set_title(label if index else f"{label.split(',')[0]}. {title}", fontsize=10, pad=16)
        if index < view_count:
            view.mark_result(result, [axes] * len(result["gauges"]), axes)
    return figure


def _triangulate(quads: np.ndarray) -> np.ndarray:
    return np.r_[quads[:, :3], quads[:, [0, 2, 3]]]
