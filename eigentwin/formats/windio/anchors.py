"""Resolve the arc positions of a windIO 2.x blade's layers and webs through anchors and rules."""

import numpy as np

from eigentwin.formats.windio.loader import Array, Entry
from eigentwin.formats.windio.shape import OuterShape, Outline

START = "start_nd_arc"
END = "end_nd_arc"
MIDPOINT = "midpoint_nd_arc"
MAX_CHAIN_LENGTH = 200
_RULES = ("width", "offset_arc", "offset_nd_arc", "plane_intersection")


class AnchorResolver:
    """Evaluates arcs and other curves at the span fractions `span`.

    The geometry is that of `outlines`, at the increasing span fractions `outline_span`, and is interpolated
    linearly between them. `grids` collects the grid of every curve that has been evaluated.
    """

    def __init__(
        self, structure: Entry, shape: OuterShape, outline_span: Array, outlines: list[Outline], span: Array
    ) -> None:
        self.span = span
        self.perimeter = np.interp(span, outline_span, [outline.perimeter for outline in outlines])
        self.grids: list[Array] = []
        self._shape = shape
        self._outline_span = outline_span
        self._outlines = outlines
        self._anchors = structure.get_list("anchors")
        for web in structure.get_list("webs"):
            self._anchors += web.get_list("anchors")

    def interpolate(self, curve: Entry, outside: float | None = None) -> Array:
        """Return `Entry.interpolate` at `span`, and record the curve's grid."""
        grid, values = curve.read_curve()
        self.grids.append(grid)
        return np.interp(self.span, grid, values, left=outside, right=outside)

    def resolve_ends(self, owner: Entry, handles: tuple[str, str] = (START, END)) -> Array:
        """Return the arcs (stations, 2) of two handles of a layer, a web or an anchor."""
        return np.column_stack([self._resolve_arc(owner, handle, ()) for handle in handles])

    def _resolve_arc(self, owner: Entry, handle: str, chain: tuple[str, ...]) -> Array:
        """Return the stated arc, unless it is missing or a placeholder and a rule defines it.

        `chain` lists the handles that are being resolved, to detect cycles.
        """
        location = f"{owner.location}.{handle}"
        if location in chain or len(chain) > MAX_CHAIN_LENGTH:
            raise owner.make_error(
                f"{handle} is defined through itself. Give one anchor of the chain explicit arcs."
            )
        chain = (*chain, location)
        if handle in owner and "anchor" in owner[handle]:
            return self._follow_anchor(owner[handle]["anchor"], chain)
        rule_name = next((name for name in _RULES if name in owner and _is_defining(owner[name], handle)), "")
        if rule_name and (handle not in owner or _is_placeholder(owner[handle])):
            return self._apply_rule(owner, rule_name, handle, chain)
        if handle == MIDPOINT and handle not in owner and START in owner and END in owner:
            return (self._resolve_arc(owner, START, chain) + self._resolve_arc(owner, END, chain)) / 2
        return self.interpolate(owner[handle])

    def _apply_rule(self, owner: Entry, rule_name: str, handle: str, chain: tuple[str, ...]) -> Array:
        rule = owner[rule_name]
        if rule_name == "plane_intersection":
            return np.interp(self.span, self._outline_span, self._intersect_plane(rule, handle))
        arc_length = self.interpolate(rule) / (1 if rule_name == "offset_nd_arc" else self.perimeter)
        if rule_name != "width":
            return self._follow_anchor(rule["anchor"], chain) + arc_length
        sign = -1 if handle == START else 1
        opposite_handle = END if handle == START else START
        if _is_defining(rule, opposite_handle):
            return self._resolve_arc(owner, MIDPOINT, chain) + sign * arc_length / 2
        return self._resolve_arc(owner, opposite_handle, chain) + sign * arc_length

    def _follow_anchor(self, reference: Entry, chain: tuple[str, ...]) -> Array:
        anchor = reference["name"].resolve_name(self._anchors, "anchor")
        return self._resolve_arc(anchor, str(reference["handle"].value), chain)

    def _intersect_plane(self, rule: Entry, handle: str) -> Array:
        """Return the arcs (outlines,) where a surface along the reference axis cuts one side of the shell.

        The surface is offset from the axis towards the trailing edge.
        """
        plane = rule["plane_type2" if "plane_type2" in rule else "plane_type1"]
        if plane["anchor_curve"].value != "reference_axis":
            raise plane.make_error(
                f"only planes on 'reference_axis' are supported; got {plane['anchor_curve'].value!r}. "
                "State this anchor's arcs instead."
            )
        rotation = np.radians(plane["rotation"].to_float())
        offsets = rule["offset"].interpolate(self._outline_span)
        if "plane_type1" in rule:
            normal = np.array([np.sin(rotation), np.cos(rotation), 0])
            grid = plane["anchors_nd_grid"]
            ends = self._shape.compute_axis(np.array([grid.to_float(0), grid.to_float(1)]))
            axis = self._shape.compute_axis(self._outline_span)
            slope = np.diff(ends @ normal) / np.diff(ends[:, 2])
            offsets = offsets + (ends[0] - axis) @ normal + slope * (axis[:, 2] - ends[0, 2])
        side = rule["side"].value
        on_suction_side = side == "suction" or (side == "both" and handle == START)
        angles = self._shape.compute_twist(self._outline_span) + rotation
        arcs = []
        for outline, angle, offset in zip(self._outlines, angles, offsets, strict=True):
            distances = outline.points @ [-np.sin(angle), np.cos(angle)]
            half = slice(distances.argmin(), None, -1 if on_suction_side else 1)
            arcs.append(np.interp(offset, np.maximum.accumulate(distances[half]), outline.arcs[half]))
        return np.array(arcs)


def _is_defining(rule: Entry, handle: str) -> bool:
    return "defines" in rule and handle in str(rule["defines"].value)


def _is_placeholder(curve: Entry) -> bool:
    return set(curve.read_values()) in ({0.0}, {1.0})
