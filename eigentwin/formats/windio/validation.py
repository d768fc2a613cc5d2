"""Reject a windIO blade whose values can be evaluated, but would give a wrong mass.

Valid files have layers that taper to zero width, and fillers whose neighbours overlap slightly near the tip.
Such irregularities are therefore weighted by the volume that they affect.
"""

import numpy as np

from eigentwin.formats.windio.layup import MIN_WRAP_GAP, ROUNDING_TOLERANCE, Layer, Layup
from eigentwin.formats.windio.loader import Array, Entry

MAX_RELATIVE_THICKNESS = 1.5
"""A circle has `rthick` 1, and no airfoil is thinner than 1.5 per cent."""
MAX_CLIPPED_VOLUME = 0.01
"""The fraction of a layer's volume that clipping its width to between 0 and 1 may remove."""
MAX_THICKNESS_RATIO = 1 / 3
"""A layer thicker than this fraction of the section is no wall. Reference blades reach 0.09."""
MAX_OVERSIZED_VOLUME = 0.25
"""The fraction of a layer's volume that may exceed `MAX_THICKNESS_RATIO`, as in a solid tip."""


def validate_layup(layup: Layup) -> None:
    """Raise an InputError that names the first implausible value of the shape, a layer or a web."""
    _validate_shape(layup)
    quadrature = layup.quadrature
    extents = np.array([np.ptp(outline.points, axis=0) for outline in layup.outlines])
    height, chord = (np.interp(quadrature.span, layup.span, extent) for extent in extents.T)
    for layer in quadrature.layers:
        _validate_arc_range(layer, quadrature.span)
        if layer.fills_section or not layer.thickness.any():
            continue
        volume_per_arc = quadrature.weights * layer.thickness * quadrature.perimeter
        _validate_width(layer, quadrature.span, volume_per_arc)
        _validate_thickness(layer, quadrature.span, volume_per_arc, height if layer.web is None else chord)
    for web, entry in zip(layup.webs, layup.structure.get_list("webs"), strict=True):
        feet = web.arcs[web.present]
        if len(feet) and np.ptp(feet, axis=1).max() < ROUNDING_TOLERANCE:
            raise entry.make_error(
                f"both of its feet lie at the same arc ({feet[0, 0]:g}), so it has no height. "
                "Give one arc on the suction side and one on the pressure side."
            )


def _validate_shape(layup: Layup) -> None:
    outer_shape = layup.turbine["components"]["blade"]["outer_shape"]
    _validate_relative_thickness(outer_shape["rthick"], outer_shape["rthick"].read_values().max())
    for airfoil in layup.shape.airfoils:
        if "rthick" in airfoil:
            _validate_relative_thickness(airfoil["rthick"], airfoil["rthick"].to_float())
    for reference in outer_shape["airfoils"]:
        if "spanwise_position" in reference:
            reference["spanwise_position"].to_span_fraction()
    _, joint_mass = layup.read_joint()
    if joint_mass < 0:
        raise layup.structure["joint"]["mass"].make_error(f"got {joint_mass:g} kg. Give 0 or more.")
    if joint_mass > 0:
        layup.structure["joint"]["position"].to_span_fraction()


def _validate_relative_thickness(entry: Entry, maximum: float) -> None:
    if not 0 < maximum <= MAX_RELATIVE_THICKNESS:
        raise entry.make_error(
            f"got {maximum:g}. Give the thickness as a positive fraction of the chord, not in per cent: "
            "1 for a circle, 0.21 for a 21 % airfoil."
        )


def _describe_arcs(layer: Layer, span: Array, index: np.intp) -> str:
    start, end = layer.stated_arcs[index]
    return f"start_nd_arc is {start:g} and end_nd_arc is {end:g} at span {span[index]:.3f}"


def _validate_arc_range(layer: Layer, span: Array) -> None:
    """On the shell, one end may lie up to a full turn beyond the trailing edge."""
    lower = layer.stated_arcs.min(axis=1)
    upper = layer.stated_arcs.max(axis=1)
    overhang = np.maximum(-lower, upper - 1)
    is_invalid = (layer.thickness > 0) & (overhang > (1 if layer.web is None else MAX_CLIPPED_VOLUME))
    if is_invalid.any():
        reference_length = "perimeter" if layer.web is None else "web's height"
        raise layer.entry.make_error(
            f"{_describe_arcs(layer, span, is_invalid.argmax())}. Give arcs as fractions of the "
            f"{reference_length}, from 0 to 1, not in per cent, and widths in metres."
        )


def _validate_width(layer: Layer, span: Array, volume_per_arc: Array) -> None:
    """Reject ends that are swapped, more than a perimeter apart, or equal along the whole layer."""
    signed_width = layer.stated_arcs[:, 1] - layer.stated_arcs[:, 0]
    if layer.web is None:
        signed_width = np.where(signed_width < -MIN_WRAP_GAP, signed_width + 1, signed_width)
    tolerance = MAX_CLIPPED_VOLUME * (volume_per_arc @ abs(signed_width))
    if abs(signed_width[layer.thickness > 0]).max() < ROUNDING_TOLERANCE:
        raise layer.entry.make_error(
            f"{_describe_arcs(layer, span, volume_per_arc.argmax())}, so it has thickness but no width. "
            "Give 0 and 1 for the whole perimeter, or a thickness of 0 if the layer is absent."
        )
    swapped_volumes = volume_per_arc * np.maximum(-signed_width, 0)
    if swapped_volumes.sum() > tolerance:
        remedy = (
            ", or add 1 to the end if the layer wraps round the trailing edge" if layer.web is None else ""
        )
        raise layer.entry.make_error(
            f"{_describe_arcs(layer, span, swapped_volumes.argmax())}, so it ends before it starts. "
            f"Swap the two{remedy}."
        )
    excess_volumes = volume_per_arc * np.maximum(signed_width - 1, 0)
    if excess_volumes.sum() > tolerance:
        raise layer.entry.make_error(
            f"{_describe_arcs(layer, span, excess_volumes.argmax())}, which is more than the whole "
            "perimeter. Give arcs as fractions from 0 to 1, not in per cent, and widths in metres."
        )


def _validate_thickness(layer: Layer, span: Array, volume_per_arc: Array, section_size: Array) -> None:
    volumes = volume_per_arc * layer.width
    oversized_volumes = volumes * (layer.thickness > MAX_THICKNESS_RATIO * section_size)
    if oversized_volumes.sum() > MAX_OVERSIZED_VOLUME * volumes.sum():
        index = oversized_volumes.argmax()
        raise layer.entry.make_error(
            f"it is {layer.thickness[index]:g} m thick at span {span[index]:.3f}, where the section is "
            f"{section_size[index]:.3g} m across. Give thicknesses in metres."
        )
