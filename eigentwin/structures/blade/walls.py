"""Convert a layup to the walls that the section solver takes."""

from itertools import pairwise

import numpy as np

from eigentwin.formats.windio.layup import ROUNDING_TOLERANCE, Layup
from eigentwin.formats.windio.shape import Outline
from eigentwin.mechanics.sections.mesh import FIXED, Division, ThinWalledSection, WallPly
from eigentwin.structures.blade.divisions import DivisionPoint, Edge

MIN_SKIN_WIDTH = 0.95
"""A layer round this fraction of the perimeter is a skin, and continues across the trailing edge's bond."""
MAX_BOND_ARC = 0.1
"""A gap in the shell within this arc of the trailing edge is a bond. Any other gap is an input error."""
MAX_ROUNDING_GAP = 1e-3
_ARC_DECIMALS = 9

EdgeShifts = dict[Edge, tuple[int, float]]
"""For each movable edge, the index of its division point and the sign of its shift."""


def build_walls(layup: Layup, points: list[DivisionPoint]) -> list[ThinWalledSection]:
    """Return one wall for each station of `layup`."""
    shifts = {edge: (index, sign) for index, point in enumerate(points) for edge, sign in point.signs.items()}
    return [_build_wall(layup, station, shifts) for station in range(len(layup.span))]


def _build_wall(layup: Layup, station: int, shifts: EdgeShifts) -> ThinWalledSection:
    band_ends = {}
    for index, layer in enumerate(layup.layers):
        start, end = layer.arcs[station].tolist()
        if layer.web is None and layer.thickness[station] > 0 and end - start > 2 * ROUNDING_TOLERANCE:
            arcs = [0.0, 1.0] if end - start >= MIN_SKIN_WIDTH else [start, end]
            band_ends[index] = _create_divisions("layer", index, arcs, shifts)
    web_feet = {
        index: _create_divisions("web", index, web.arcs[station].tolist(), shifts)
        for index, web in enumerate(layup.webs)
        if web.present[station]
    }
    leading_edge = Division(round(float(layup.leading_edge_arc[station]), _ARC_DECIMALS))
    part_ends = [end for ends in (*band_ends.values(), *web_feet.values()) for end in ends]
    divisions = sorted({Division(0.0), leading_edge, Division(1.0), *part_ends})

    stacks: list[list[WallPly]] = [[] for _ in divisions[1:]]
    for index, ends in band_ends.items():
        layer = layup.layers[index]
        first, last = map(divisions.index, ends)
        segments = range(first, last) if first < last else [*range(first, len(stacks)), *range(last)]
        for segment in segments:
            thickness = float(layer.thickness[station])
            if thickness == np.inf:
                half_height = _compute_half_height(layup.outlines[station], *divisions[segment : segment + 2])
                thickness = half_height - sum(ply.thickness for ply in stacks[segment])
            # The wall runs towards the leading edge on the suction side, and then away from it.
            direction = 1 if divisions[segment] < leading_edge else -1
            if thickness > 0:
                stacks[segment].append(
                    WallPly(layer.material, thickness, direction * float(layer.angle[station]))
                )
    _validate_closed_shell(layup, station, divisions, stacks)

    webs = []
    for index, (first_foot, second_foot) in web_feet.items():
        stack = _build_web_stack(layup, station, index)
        if stack and second_foot.arc > first_foot.arc:
            webs.append((divisions.index(first_foot), divisions.index(second_foot), stack))
    return ThinWalledSection(layup.outlines[station].points, divisions, stacks, webs)


def _create_divisions(kind: str, part_index: int, arcs: list[float], shifts: EdgeShifts) -> list[Division]:
    """Return the divisions at a part's start and end. One on the trailing edge is fixed."""
    divisions = []
    for end, unwrapped_arc in enumerate(arcs):
        arc = round(unwrapped_arc - (unwrapped_arc > 1 + ROUNDING_TOLERANCE), _ARC_DECIMALS)
        shift = shifts.get(Edge(kind, part_index, end), (FIXED,))
        divisions.append(Division(arc, *shift) if 0 < arc < 1 else Division(arc))
    return divisions


def _validate_closed_shell(
    layup: Layup, station: int, divisions: list[Division], stacks: list[list[WallPly]]
) -> None:
    for (start, end), stack in zip(pairwise(divisions), stacks, strict=True):
        is_bond = end.arc <= MAX_BOND_ARC or start.arc >= 1 - MAX_BOND_ARC
        if not stack and not is_bond and end.arc - start.arc > MAX_ROUNDING_GAP:
            raise layup.structure["layers"].make_error(
                f"no layer covers the arcs {start.arc:.3f} to {end.arc:.3f} at span "
                f"{layup.span[station]:.3f}. Close the shell there: check the layers' anchors, and that "
                "their grids reach this span."
            )


def _build_web_stack(layup: Layup, station: int, web_index: int) -> list[WallPly]:
    """Return a web's plies. A layer on part of its height is smeared over the whole height."""
    plies = [
        WallPly(
            layer.material,
            float(layer.thickness[station] * layer.width[station]),
            float(layer.angle[station]),
        )
        for layer in layup.layers
        if layer.web == web_index
    ]
    return [ply for ply in plies if ply.thickness > 0]


def _compute_half_height(outline: Outline, start: Division, end: Division) -> float:
    """Return half the mean distance between the suction and the pressure side, from `start` to `end`."""
    points = outline.points
    leading_index = points[:, 1].argmin()
    y = outline.interpolate(np.linspace(start.arc, end.arc, 9))[:, 1]
    suction, pressure = (
        np.interp(y, side[:, 1], side[:, 0]) for side in (points[leading_index::-1], points[leading_index:])
    )
    return float((suction - pressure).mean() / 2)
