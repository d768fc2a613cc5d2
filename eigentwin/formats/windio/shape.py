"""A windIO 2.x blade's outer shape.

The blade frame has z from root to tip, x to the suction side and y to the trailing edge. A section's frame is
the blade frame rotated by the twist. Arcs run from 0 at the middle of the trailing edge, over the suction
side, to 1.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import PchipInterpolator

from eigentwin.formats.windio.loader import Array, Entry

CHORDWISE_GRID = (1 - np.cos(np.linspace(0, np.pi, 241))) / 2
_EQUAL_THICKNESS_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Outline:
    """One section's outer surface: `points` (n, 2), as (x, y) in metres, the last equal to the first."""

    points: Array

    @cached_property
    def distance(self) -> Array:
        """The distance (n,) of each point along the surface, in metres."""
        return np.concatenate([[0], np.cumsum(np.hypot(*np.diff(self.points, axis=0).T))])

    @property
    def perimeter(self) -> float:
        return float(self.distance[-1])

    @property
    def arcs(self) -> Array:
        return self.distance / self.perimeter

    @property
    def leading_edge_arc(self) -> float:
        return float(self.arcs[self.points[:, 1].argmin()])

    def interpolate(self, arcs: Array) -> Array:
        """Return the points (..., 2) at `arcs` (...)."""
        return np.stack([np.interp(arcs, self.arcs, column) for column in self.points.T], axis=-1)


class OuterShape:
    """The reference axis, twist and outlines at any span fraction, interpolated by PCHIP as windIO asks."""

    def __init__(self, turbine: Entry) -> None:
        blade = turbine["components"]["blade"]
        self._axis = blade["reference_axis"]
        self._shape = blade["outer_shape"]
        references = list(self._shape["airfoils"])
        if not references:
            raise self._shape["airfoils"].make_error("the list is empty. Name at least one airfoil.")
        self.airfoils = [
            reference["name"].resolve_name(list(turbine["airfoils"]), "airfoil") for reference in references
        ]
        self._surfaces = np.array([_read_surfaces(airfoil["coordinates"]) for airfoil in self.airfoils])
        self._thicknesses = np.array(
            [
                airfoil["rthick"].to_float() if "rthick" in airfoil else (suction - pressure).max()
                for airfoil, (suction, pressure) in zip(self.airfoils, self._surfaces, strict=True)
            ]
        )
        self._positions = np.array(
            [
                reference["spanwise_position"].to_float() if "spanwise_position" in reference else np.nan
                for reference in references
            ]
        )
        for quantity in (self._shape["chord"], self._shape["rthick"]):
            values = quantity.read_values()
            if values[:-1].min() <= 0 or values[-1] < 0:
                raise quantity.make_error(f"it must be positive; got {values.min():g}. Correct the values.")
        z = self._axis["z"].read_values()
        if (np.diff(z) < 0).any() or np.ptp(z) == 0:
            raise self._axis["z"].make_error("it must increase from root to tip. Correct the values.")

    def compute_axis(self, span: Array) -> Array:
        """Return the points (stations, 3) of the reference axis, in metres."""
        return np.column_stack([_interpolate_pchip(self._axis[name], span) for name in "xyz"])

    def compute_lengths(self, node_spans: Array) -> Array:
        """Return the distances (nodes - 1,) between consecutive points of the reference axis, in metres."""
        return np.linalg.norm(np.diff(self.compute_axis(node_spans), axis=0), axis=1)

    def compute_twist(self, span: Array) -> Array:
        """Return the twist in radians about -z, positive when the leading edge turns into the wind."""
        return np.radians(_interpolate_pchip(self._shape["twist"], span))

    def compute_chord_line(self, span: Array) -> Array:
        """Return the leading and the trailing edge (stations, 2, 2), as (x, y) in the section's frame."""
        y = -_interpolate_pchip(self._shape["section_offset_y"], span)
        x = np.zeros_like(y)
        if "section_offset_x" in self._shape:
            x = _interpolate_pchip(self._shape["section_offset_x"], span)
        chord = _interpolate_pchip(self._shape["chord"], span)
        return np.stack([np.column_stack([x, y]), np.column_stack([x, y + chord])], axis=1)

    def compute_chord(self, span: Array) -> Array:
        """Return the chord (stations,), in metres."""
        return np.diff(self.compute_chord_line(span)[..., 1])[:, 0]

    def compute_outlines(self, span: Array) -> list[Outline]:
        """Return each station's outline, closed across its blunt or sharp trailing edge."""
        outlines = []
        chordwise = np.concatenate([[1], CHORDWISE_GRID[::-1], CHORDWISE_GRID[1:], [1]])
        thicknesses = _interpolate_pchip(self._shape["rthick"], span)
        for position, thickness, (leading_edge, trailing_edge) in zip(
            span, thicknesses, self.compute_chord_line(span), strict=True
        ):
            suction, pressure = self._blend_airfoils(position, thickness)
            trailing_height = [(suction[-1] + pressure[-1]) / 2]
            heights = np.concatenate([trailing_height, suction[::-1], pressure[1:], trailing_height])
            chord = trailing_edge[1] - leading_edge[1]
            outlines.append(Outline(leading_edge + chord * np.column_stack([heights, chordwise])))
        return outlines

    def _blend_airfoils(self, span: float, thickness: float) -> Array:
        """Return the surfaces (2, CHORDWISE_GRID) with the relative `thickness`.

        They blend the two airfoils adjacent to `span` if those bracket `thickness`, and otherwise the two
        that are nearest in thickness.
        """
        thicknesses = self._thicknesses
        inboard = np.flatnonzero(self._positions <= span)
        outboard = np.flatnonzero(self._positions > span)
        if len(inboard) and len(outboard):
            pair = [inboard[-1], outboard[0]]
            inner, outer = thicknesses[pair]
            if inner == outer and abs(thickness / inner - 1) < _EQUAL_THICKNESS_TOLERANCE:
                return _interpolate_pair(span, self._positions[pair], self._surfaces[pair])
            if (inner - thickness) * (outer - thickness) < 0:
                return _interpolate_pair(thickness, thicknesses[pair], self._surfaces[pair])
        order = np.argsort(thicknesses, kind="stable")
        rank = int(np.searchsorted(thicknesses[order], thickness))
        pair = [order[max(rank - 1, 0)], order[min(rank, len(order) - 1)]]
        if pair[0] == pair[1]:
            return self._surfaces[pair[0]] * thickness / thicknesses[pair[0]]
        return _interpolate_pair(thickness, thicknesses[pair], self._surfaces[pair])


def _interpolate_pair(coordinate: float, coordinates: Array, values: Array) -> Array:
    weight = (coordinate - coordinates[0]) / (coordinates[1] - coordinates[0])
    return (1 - weight) * values[0] + weight * values[1]


def _interpolate_pchip(quantity: Entry, span: Array) -> Array:
    grid, values = quantity.read_curve()
    grid, first_indices = np.unique(grid, return_index=True)
    return PchipInterpolator(grid, values[first_indices])(np.clip(span, grid[0], grid[-1]))


def _read_surfaces(coordinates: Entry) -> Array:
    """Return the heights (2, CHORDWISE_GRID) of the suction and the pressure side, for a chord of 1."""
    x = coordinates["x"].to_array()
    y = coordinates["y"].to_array()
    leading_index = int(x.argmin())
    if x.ndim > 1 or x.shape != y.shape or not 0 < leading_index < len(x) - 1:
        raise coordinates.make_error(
            "give x and y of equal length, from the trailing edge round the leading edge and back."
        )
    chord = np.ptp(x)
    x = (x - x[leading_index]) / chord
    y = y / chord
    sides = (slice(leading_index, None, -1), slice(leading_index, None))
    surfaces = np.array(
        [np.interp(CHORDWISE_GRID, np.maximum.accumulate(x[side]), y[side]) for side in sides]
    )
    if not (surfaces[0] - surfaces[1]).any():
        raise coordinates.make_error("the airfoil has no thickness. Give both of its sides.")
    return surfaces if surfaces[0].sum() > surfaces[1].sum() else surfaces[::-1]
