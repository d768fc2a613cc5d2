"""The division points of a layup: the edges of bands and the feet of webs, which manufacturing can shift."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eigentwin.formats.windio.layup import Layer, Layup, Web
from eigentwin.mechanics.arrays import Array

MAX_DIVISION_POINTS = 8
_MAX_BAND_WIDTH = 0.5
"""A layer that covers more of the perimeter is a skin, which has no division point."""
_ARC_TOLERANCE = 1e-6
_LEADING_EDGE_TOLERANCE = 2e-3
"""Files state the leading edge's arc only this accurately."""


class Edge(NamedTuple):
    """`kind` is 'layer' or 'web', `part_index` its index in the layup, and `end` 0 (start) or 1 (end)."""

    kind: str
    part_index: int
    end: int


@dataclass(frozen=True)
class DivisionPoint:
    """`signs` holds each edge that moves with it: 1 if a positive shift increases its arc, otherwise -1."""

    name: str
    signs: dict[Edge, float]


def find_division_points(layup: Layup) -> list[DivisionPoint]:
    """Return at most MAX_DIVISION_POINTS, in the file's order.

    Bands have priority by decreasing axial stiffness, and then webs. A band moves as a whole, unless one edge
    lies on the leading or trailing edge. Any part that shares an edge with it, such as the adjacent core,
    follows. A positive shift is towards the leading edge or, for a band across it, towards the pressure side.
    """
    parts: dict[tuple[str, int], Layer | Web] = {
        ("layer", index): layer for index, layer in enumerate(layup.layers) if layer.web is None
    }
    parts |= {("web", index): web for index, web in enumerate(layup.webs)}
    unassigned_edges = {}
    for key, part in parts.items():
        present = _find_present_stations(part)
        for end in (0, 1):
            if present.any() and not _is_fixed(part.arcs[present, end], layup.leading_edge_arc[present]):
                unassigned_edges[Edge(*key, end)] = (part.arcs[:, end], present)

    points = {}
    for key in sorted(parts, key=lambda key: _sum_axial_stiffness(layup, parts[key]), reverse=True):
        part = parts[key]
        present = _find_present_stations(part)
        ends = [end for end in (0, 1) if Edge(*key, end) in unassigned_edges]
        if not ends or (isinstance(part, Layer) and part.width[present].mean() > _MAX_BAND_WIDTH):
            continue
        end_signs = np.sign((layup.leading_edge_arc[:, None] - part.arcs)[present].mean(axis=0))
        if isinstance(part, Layer) and len(ends) == 2 and end_signs[0] != end_signs[1]:
            end_signs[:] = 1
        signs = {}
        for end in ends:
            for edge, (arcs, edge_present) in list(unassigned_edges.items()):
                if abs(arcs - part.arcs[:, end])[edge_present].max() < _ARC_TOLERANCE:
                    signs[edge] = float(end_signs[end])
                    del unassigned_edges[edge]
        points[key] = DivisionPoint(f"{part.name}_{'position' if len(ends) == 2 else 'edge'}", signs)
    return [points[key] for key in sorted(list(points)[:MAX_DIVISION_POINTS])]


def _find_present_stations(part: Layer | Web) -> np.ndarray:
    return part.present if isinstance(part, Web) else (part.thickness > 0) & (part.width > 0)


def _sum_axial_stiffness(layup: Layup, part: Layer | Web) -> float:
    """Return E11 times the area, summed over the stations. Webs and adhesive fills count as zero."""
    if isinstance(part, Web) or part.fills_section:
        return 0.0
    return layup.materials[part.material].constants[1] * (part.thickness * part.width * layup.perimeter).sum()


def _is_fixed(arcs: Array, leading_edge_arcs: Array) -> bool:
    """Return whether an edge lies on the trailing edge or on the leading edge at all stations."""
    on_trailing_edge = abs(arcs - arcs.round()).max() < _ARC_TOLERANCE
    return on_trailing_edge or abs(arcs - leading_edge_arcs).max() < _LEADING_EDGE_TOLERANCE
