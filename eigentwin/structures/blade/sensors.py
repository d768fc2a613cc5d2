"""Sensors on a blade: how each reading depends on the beam's motion. Sections move rigidly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from eigentwin.formats.windio.shape import OuterShape
from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.beams import Beam, build_rigid_link, compute_section_frames
from eigentwin.platform.errors import InputError, suggest

DOF_NAMES = ("x", "y", "z", "rx", "ry", "rz")
SECTION_AXES = ("flap", "edge")
"""`flap` is normal to the local chord, towards the suction side, and `edge` is along the chord."""
_POSITION_KEYS = ("span", "node", "chord")


@dataclass(frozen=True)
class SensorMount:
    """A sensor at `fraction` of the length of `element`.

    `offset` (3,) is its position relative to the axis, and `direction` (6,) its translational and rotational
    sensitivity, both in the blade's frame.
    """

    beam: Beam
    element: int
    fraction: float
    offset: Array
    direction: Array

    def compute_weights(self) -> Array:
        """Return the weights (nodes, 6) whose inner product with a mode shape is the sensor's reading."""
        interpolation = self.beam.evaluate_shape_functions(self.fraction)[self.element]
        element_weights = self.direction @ build_rigid_link(self.offset) @ interpolation
        weights = np.zeros((len(self.beam.points), 6))
        weights[self.element : self.element + 2] = element_weights.reshape(2, 6)
        return weights

    def compute_pose(self) -> Array:
        """Return (9,): x, y and z in the blade's frame, followed by `direction`."""
        axis_point = self.beam.points[self.element] + self.fraction * self.beam.arms[self.element]
        return np.concatenate([axis_point + self.offset, self.direction])


def attach_sensor(
    shape: OuterShape,
    beam: Beam,
    node_spans: Array,
    position: Mapping[str, float],
    direction: str | Sequence[float],
) -> SensorMount:
    """Resolve a `position`, either x, y and z in metres or `span` or `node` with an optional `chord`."""
    if position.keys() == {"x", "y", "z"}:
        element, span, offset = _project_on_axis(beam, node_spans, [position[axis] for axis in "xyz"])
    else:
        span = _read_span(node_spans, position)
        element = min(int(np.searchsorted(node_spans, span, side="right")) - 1, len(node_spans) - 2)
        offset = np.zeros(3)
    frame = compute_section_frames(beam.arms[[element]], -shape.compute_twist(np.array([span])))[0]
    leading_edge, trailing_edge = shape.compute_chord_line(np.array([span]))[0]
    distance = np.linalg.norm(offset)
    chord = np.linalg.norm(trailing_edge - leading_edge)
    if distance > chord:
        raise InputError(
            f"it lies {distance:.3g} m from the blade's axis, where the chord is {chord:.3g} m. Give x, y "
            "and z in m from the centre of the root, with z along the blade."
        )
    if "chord" in position:
        if not 0 <= position["chord"] <= 1:
            raise InputError(f"chord is {position['chord']}. Give 0 (leading edge) to 1 (trailing edge).")
        offset = frame[:, :2] @ (leading_edge + position["chord"] * (trailing_edge - leading_edge))
    fraction = (span - node_spans[element]) / (node_spans[element + 1] - node_spans[element])
    return SensorMount(beam, element, fraction, offset, _read_direction(direction, frame))


def _project_on_axis(beam: Beam, node_spans: Array, point: list[float]) -> tuple[int, float, Array]:
    """Return the element and the span fraction nearest to `point`, and the offset (3,) from there."""
    relative_points = point - beam.points[:-1]
    fractions = (np.vecdot(relative_points, beam.arms) / beam.lengths**2).clip(0, 1)
    offsets = relative_points - fractions[:, None] * beam.arms
    element = int(np.linalg.norm(offsets, axis=1).argmin())
    span = node_spans[element] + fractions[element] * (node_spans[element + 1] - node_spans[element])
    return element, span, offsets[element]


def _read_span(node_spans: Array, position: Mapping[str, float]) -> float:
    if unknown_keys := sorted(position.keys() - set(_POSITION_KEYS)):
        key = unknown_keys[0]
        raise InputError(f"a position on a blade has no '{key}'. {suggest(key, _POSITION_KEYS)}")
    if ("span" in position) == ("node" in position):
        raise InputError("give the position one of `span` (0 at the root, 1 at the tip) and `node`.")
    if "node" in position:
        if position["node"] not in range(len(node_spans)):
            raise InputError(f"node is {position['node']}. Give an integer from 0 to {len(node_spans) - 1}.")
        return float(node_spans[int(position["node"])])
    if not 0 <= position["span"] <= 1:
        raise InputError(f"span is {position['span']}. Give a fraction, 0 at the root and 1 at the tip.")
    return float(position["span"])


def _read_direction(direction: str | Sequence[float], frame: Array) -> Array:
    """Return the sensitivity (6,) to translations and rotations. `frame` (3, 3) holds the section's axes."""
    if isinstance(direction, str):
        if direction in SECTION_AXES:
            return np.append(frame[:, SECTION_AXES.index(direction)], np.zeros(3))
        if direction in DOF_NAMES:
            return np.eye(6)[DOF_NAMES.index(direction)]
        raise InputError(
            f"a blade has no direction '{direction}'. {suggest(direction, SECTION_AXES + DOF_NAMES)}"
        )
    vector = np.array(direction, dtype=float)
    if vector.shape != (3,) or not 0 < np.linalg.norm(vector) < np.inf:
        raise InputError(f"the direction {list(direction)} is not an axis. Give three numbers, not all zero.")
    return np.append(vector / np.linalg.norm(vector), np.zeros(3))
