"""Discretisation of thin-walled sections into straight segments, computed once for all later solves.

A section is a closed outline, clockwise in (x, y), with plies stacked inwards from it, and straight webs
between pairs of its points. A solve may shift a division point along the outline. Only the adjacent segment
ends move, so the results are smooth in the shift. Within this module, a point is the complex number x + iy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eigentwin.mechanics.arrays import Array, Index

FIXED = -1
"""The shift index of a point that never moves."""

_ARC_TOLERANCE = 1e-9  # an outline point this close to a division coincides with it
_MIN_WEB_SINE = 0.5  # bounds the length of a shallow web that lies inside the shell laminate
_MAX_EMBEDDED_FRACTION = 0.9  # of a web's height, so that its free length stays positive

PLY_DTYPE = np.dtype(
    [("material", "i8")] + [(name, "f8") for name in ("cos", "sin", "moment0", "moment1", "moment2")]
)
"""moment0, moment1 and moment2 are the integrals of 1, depth and depth² through the ply."""

SEGMENT_DTYPE = np.dtype(
    [("laminate", "i8"), ("shift_index0", "i8"), ("shift_index1", "i8")]
    + [(name, "f8") for name in ("x0", "y0", "x1", "y1", "shift_x0", "shift_y0", "shift_x1", "shift_y1")]
    + [(name, "f8") for name in ("tangent_x", "tangent_y", "inward_x", "inward_y", "shortening")]
)
"""End k moves by (shift_xk, shift_yk) per unit of shift `shift_indexk`. Per unit of depth, the midpoint
moves by `inward` and the length decreases by `shortening`."""


class WallPly(NamedTuple):
    """`material` is an index. `angle` is in radians, from the beam axis towards the contour's direction."""

    material: int
    thickness: float
    angle: float = 0.0


class Division(NamedTuple):
    """A point of the outline at the fraction `arc` of its perimeter.

    It moves along the outline by `sign` times the shift with index `shift_index`.
    """

    arc: float
    shift_index: int = FIXED
    sign: float = 1.0


@dataclass(frozen=True)
class ThinWalledSection:
    """The geometry and layup of one section.

    Attributes:
        outline: (points, 2), clockwise, with the last point equal to the first.
        divisions: ascending from arc 0 to arc 1.
        stacks: the plies between consecutive divisions, from the outside in. An empty stack is a rigid bond.
        webs: for each web, the ascending indices of its two divisions, and its plies.
    """

    outline: Array
    divisions: Sequence[Division]
    stacks: Sequence[Sequence[WallPly]]
    webs: Sequence[tuple[int, int, Sequence[WallPly]]] = ()


class SectionMesh(NamedTuple):
    """Many sections in flat arrays. Each `*_start` array holds offsets, like `indptr` of a CSR matrix.

    A branch is a web, or the shell between two junctions. Loop 0 is the whole shell, and each web closes one
    more loop.

    Attributes:
        incidence: (branches, loops), the direction (1, -1 or 0) of each branch in each loop.
        successor: (branches,), the branch, counted within its section, that receives its open shear flow, or
            -1.
    """

    plies: NDArray[np.void]
    ply_start: Index  # per laminate
    laminate_start: Index  # per section
    segments: NDArray[np.void]
    segment_start: Index  # per branch
    branch_start: Index  # per section
    incidence: Array
    loop_count: Index  # per section
    successor: Index


def build_section_mesh(walls: Sequence[ThinWalledSection], tolerance: float = 1e-3) -> SectionMesh:
    """Discretise sections so that no segment deviates by more than `tolerance` × the smaller extent."""
    max_loop_count = 1 + max(len(wall.webs) for wall in walls)
    laminates = [_build_laminates(wall) for wall in walls]
    branches = [_build_branches(wall, tolerance) for wall in walls]
    flat_laminates = [laminate for section in laminates for laminate in section]
    flat_branches = [branch for section in branches for branch in section]
    return SectionMesh(
        plies=np.concatenate(flat_laminates),
        ply_start=_compute_offsets(flat_laminates),
        laminate_start=_compute_offsets(laminates),
        segments=np.concatenate(flat_branches),
        segment_start=_compute_offsets(flat_branches),
        branch_start=_compute_offsets(branches),
        incidence=np.concatenate([_build_incidence(wall, max_loop_count) for wall in walls]),
        loop_count=np.array([1 + len(wall.webs) for wall in walls]),
        successor=np.array([branch for wall in walls for branch in _find_successors(wall)]),
    )


def _compute_offsets(groups: Sequence) -> Index:
    return np.cumsum([0, *map(len, groups)])


def _sum_thickness(stack: Sequence[WallPly]) -> float:
    return sum(ply.thickness for ply in stack)


def _find_junctions(wall: ThinWalledSection) -> list[int]:
    """Return the ascending indices of the divisions at which shell branches start or end."""
    return sorted({0, len(wall.stacks), *(division for web in wall.webs for division in web[:2])})


def _build_branches(wall: ThinWalledSection, tolerance: float) -> list[NDArray]:
    """Return the segments of each web, then those of each shell branch."""
    shell, division_start = _split_outline(wall, tolerance)
    webs = [_split_web(wall, index, shell, division_start) for index in range(len(wall.webs))]
    return webs + [shell[start:stop] for start, stop in pairwise(division_start[_find_junctions(wall)])]


def _build_incidence(wall: ThinWalledSection, max_loop_count: int) -> Array:
    web_count = len(wall.webs)
    branch_origins = _find_junctions(wall)[:-1]
    incidence = np.zeros((web_count + len(branch_origins), max_loop_count))
    incidence[web_count:, 0] = 1
    for index, (start, end, _) in enumerate(wall.webs):
        incidence[index, index + 1] = -1
        incidence[web_count:, index + 1] = [start <= origin < end for origin in branch_origins]
    return incidence


def _find_successors(wall: ThinWalledSection) -> list[int]:
    junctions = _find_junctions(wall)
    end_junctions = [junctions.index(end) for _, end, _ in wall.webs] + list(range(1, len(junctions)))
    return [len(wall.webs) + index if index < len(junctions) - 1 else -1 for index in end_junctions]


def _build_laminates(wall: ThinWalledSection) -> list[NDArray]:
    """Return the shell's laminates, the webs' about their mid-planes, and an empty one for bonds."""
    shell = [_integrate_plies(stack, 0.0) for stack in wall.stacks]
    webs = [_integrate_plies(stack, -_sum_thickness(stack) / 2) for *_, stack in wall.webs]
    return [*shell, *webs, _integrate_plies((), 0.0)]


def _integrate_plies(stack: Sequence[WallPly], depth: float) -> NDArray:
    """Return `PLY_DTYPE` records of a stack that starts at `depth`, one for each material and angle."""
    moments: dict[tuple[int, float], list[float]] = {}
    for ply in stack:
        sums = moments.setdefault((ply.material, ply.angle), [0.0, 0.0, 0.0])
        for power in (1, 2, 3):
            sums[power - 1] += ((depth + ply.thickness) ** power - depth**power) / power
        depth += ply.thickness
    records = [(material, np.cos(angle), np.sin(angle), *sums) for (material, angle), sums in moments.items()]
    return np.array(records, dtype=PLY_DTYPE)


def _simplify_polyline(points: NDArray[np.complex128], tolerance: float) -> list[int]:
    """Return the indices of the interior points that the Douglas-Peucker algorithm retains."""
    if len(points) < 3:
        return []
    chord = points[-1] - points[0]
    offsets = points[1:-1] - points[0]
    distances = (
        abs((offsets * chord.conjugate()).imag) / abs(chord) if abs(chord) > tolerance else abs(offsets)
    )
    if distances.max() <= tolerance:
        return []
    split = int(distances.argmax()) + 1
    before = _simplify_polyline(points[: split + 1], tolerance)
    after = _simplify_polyline(points[split:], tolerance)
    return [*before, split, *(split + index for index in after)]


def _split_outline(wall: ThinWalledSection, tolerance: float) -> tuple[NDArray, Index]:
    """Return the outline's segments, and the index of the first segment after each division."""
    outline = wall.outline @ [1, 1j]
    arcs = np.concatenate([[0], np.cumsum(abs(np.diff(outline)))])
    arcs /= arcs[-1]
    max_deviation = tolerance * np.ptp(wall.outline, axis=0).min()
    arcs_per_stack = []
    for start, end in pairwise(division.arc for division in wall.divisions):
        interior = arcs[(arcs > start + _ARC_TOLERANCE) & (arcs < end - _ARC_TOLERANCE)]
        candidates = np.concatenate([[start], interior, [end]])
        retained = _simplify_polyline(np.interp(candidates, arcs, outline), max_deviation)
        arcs_per_stack.append(candidates[[0, *retained]])
    division_start = _compute_offsets(arcs_per_stack)
    node_arcs = np.concatenate([*arcs_per_stack, [1.0]])

    midpoints = (node_arcs[:-1] + node_arcs[1:]) / 2
    half_lengths = np.maximum(np.diff(node_arcs) / 2, 1e-8)  # a segment of zero length needs a tangent too
    tangents = np.interp(midpoints + half_lengths, arcs, outline) - np.interp(
        midpoints - half_lengths, arcs, outline
    )
    tangents /= abs(tangents)
    corner_angles = np.angle(np.roll(tangents, 1) / tangents)  # at each segment's start; positive if convex

    shift_indices = np.full(len(node_arcs), FIXED)
    shift_indices[division_start] = [division.shift_index for division in wall.divisions]
    mean_tangents = tangents * np.exp(0.5j * corner_angles)
    shift_directions = np.append(mean_tangents, mean_tangents[0])
    shift_directions[division_start] *= [division.sign for division in wall.divisions]
    shift_directions[shift_indices == FIXED] = 0

    start_mitres = np.clip(np.tan(corner_angles / 2), -1, 1)
    end_mitres = np.roll(start_mitres, -1)
    inward = tangents * (-1j + (start_mitres - end_mitres) / 2)
    segments = _create_segments(
        np.interp(node_arcs, arcs, outline), shift_indices, shift_directions, tangents, inward
    )
    segments["shortening"] = start_mitres + end_mitres
    segments["laminate"] = np.repeat(np.arange(len(arcs_per_stack)), np.diff(division_start))
    return segments, division_start


def _split_web(wall: ThinWalledSection, index: int, shell: NDArray, division_start: Index) -> NDArray:
    """Return three segments: a rigid bond through the shell, the web between the inner faces, and a bond."""
    first_division, second_division, _ = wall.webs[index]
    joints = shell[division_start[[first_division, second_division]] % len(shell)]
    start, end = joints["x0"] + 1j * joints["y0"]
    height = abs(end - start)
    tangent = (end - start) / height if height > 0 else 1 + 0j
    sines = abs(tangent.real * joints["tangent_y"] - tangent.imag * joints["tangent_x"])
    thicknesses = np.array([_sum_thickness(wall.stacks[laminate]) for laminate in joints["laminate"]])
    embedded = thicknesses / np.maximum(sines, _MIN_WEB_SINE)
    embedded *= min(1.0, _MAX_EMBEDDED_FRACTION * height / max(embedded.sum(), 1e-12))
    segments = _create_segments(
        points=np.array([start, start + embedded[0] * tangent, end - embedded[1] * tangent, end]),
        shift_indices=np.repeat(joints["shift_index0"], 2),
        shift_directions=np.repeat(joints["shift_x0"] + 1j * joints["shift_y0"], 2),
        tangents=np.full(3, tangent),
        inward=np.full(3, -1j * tangent),
    )
    bond_laminate = len(wall.stacks) + len(wall.webs)
    segments["laminate"] = [bond_laminate, len(wall.stacks) + index, bond_laminate]
    return segments


def _create_segments(
    points: NDArray, shift_indices: Index, shift_directions: NDArray, tangents: NDArray, inward: NDArray
) -> NDArray:
    """Return `SEGMENT_DTYPE` records from three arrays over a polyline's points and two over its segments."""
    segments = np.zeros(len(tangents), dtype=SEGMENT_DTYPE)
    for end, selection in enumerate((slice(None, -1), slice(1, None))):
        segments[f"x{end}"] = points[selection].real
        segments[f"y{end}"] = points[selection].imag
        segments[f"shift_x{end}"] = shift_directions[selection].real
        segments[f"shift_y{end}"] = shift_directions[selection].imag
        segments[f"shift_index{end}"] = shift_indices[selection]
    segments["tangent_x"] = tangents.real
    segments["tangent_y"] = tangents.imag
    segments["inward_x"] = inward.real
    segments["inward_y"] = inward.imag
    return segments
