"""Nodes (data sets 15 and 2411) and their coordinate systems (18 and 2420)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from eigentwin.formats.channels import MOTIONS, Channels
from eigentwin.formats.uff.sets import DataSet

KINDS = (15, 18, 2411, 2420)
SENSOR_PART_NAME = "sensors"
"""The part name in the coordinate systems that `write_modes` writes. Its modes are in local axes."""
_CYLINDRICAL = 1
_SPHERICAL = 2


class System(NamedTuple):
    """axes: (3, 3), a row for each, in global components. Angles are in degrees."""

    kind: int
    origin: np.ndarray
    axes: np.ndarray

    def to_global(self, coordinates: np.ndarray, length: float) -> np.ndarray:
        """Return (..., 3) in global axes, from x, y, z, or r, θ, z, or r, θ from the z axis and φ about
        it.
        """
        first, second, third = np.moveaxis(coordinates, -1, 0)
        theta = np.radians(second)
        phi = np.radians(third)
        if self.kind == _CYLINDRICAL:
            coordinates = np.stack([first * np.cos(theta), first * np.sin(theta), third], axis=-1)
        elif self.kind == _SPHERICAL:
            ring = first * np.sin(theta)
            coordinates = np.stack([ring * np.cos(phi), ring * np.sin(phi), first * np.cos(theta)], axis=-1)
        return self.origin + length * coordinates @ self.axes

    def compute_frames(self, points: np.ndarray) -> np.ndarray:
        """Return (points, 3, 3): the directions, as rows, in which the three coordinates grow at global
        points.
        """
        if self.kind not in (_CYLINDRICAL, _SPHERICAL):
            return np.broadcast_to(self.axes, (len(points), 3, 3))
        x, y, z = ((points - self.origin) @ self.axes.T).T
        around = np.arctan2(y, x)
        down = np.arctan2(np.hypot(x, y), z)[:, None]
        outward = np.column_stack([np.cos(around), np.sin(around), 0 * x])
        up = np.broadcast_to([0.0, 0.0, 1.0], outward.shape)
        rows = [outward, np.cross(up, outward), up]
        if self.kind == _SPHERICAL:
            rows = [
                np.sin(down) * outward + np.cos(down) * up,
                np.cos(down) * outward - np.sin(down) * up,
                rows[1],
            ]
        return np.stack(rows, axis=1) @ self.axes


_GLOBAL = System(0, np.zeros(3), np.eye(3))
_UNKNOWN = System(0, np.full(3, np.nan), np.full((3, 3), np.nan))


@dataclass(frozen=True)
class Geometry:
    """positions: (nodes, 3). frames: (nodes, 3, 3), the global directions of each node's three motions.

    Both are NaN where a node names a coordinate system that the file does not define.
    """

    nodes: np.ndarray
    positions: np.ndarray
    frames: np.ndarray
    in_metres: bool
    systems: int
    are_axes_stated: bool
    """Whether it is known that the modes' values are along `frames`."""

    def build_channels(
        self, nodes: Sequence[int] | np.ndarray, motions: Sequence[int] | np.ndarray
    ) -> Channels:
        """Return a channel for each node and motion: 1 to 6, negative against the axis, or 0 for a scalar.

        A node that the geometry lacks has no position, and moves along the global axes.
        """
        rows = dict(zip(self.nodes.tolist(), count()))
        numbers = np.asarray(nodes, int).tolist()
        indices = np.array([rows.get(node, -1) for node in numbers], dtype=int)
        codes = np.array(motions, dtype=int)
        positions = np.vstack([self.positions, np.full(3, np.nan)])[indices]
        vectors = (
            np.sign(codes)[:, None] * np.vstack([self.frames, np.eye(3)[None]])[indices, (abs(codes) - 1) % 3]
        )
        directions = np.c_[vectors * (abs(codes) <= 3)[:, None], vectors * (abs(codes) > 3)[:, None]]
        directions[codes == 0] = np.nan
        axes = [MOTIONS[abs(code) - 1] if code else "" for code in codes.tolist()]
        return Channels(list(map(str, numbers)), axes, positions, directions, self.in_metres)


def read_geometry(sets: Sequence[DataSet], stated_axes: str | None = None) -> Geometry:
    """Return the nodes of a file, if any.

    With `stated_axes` global, their motions are along the global axes.
    """
    systems = _read_systems(sets)
    node_sets = [
        data_set for data_set in sets if data_set.kind in (15, 2411) and bytes(data_set.body).strip()
    ]
    nodes = [np.zeros(0, int)]
    positions = [np.zeros((0, 3))]
    frames = [np.zeros((0, 3, 3))]
    for data_set in node_sets:
        records = data_set.parse_records(7)
        length = data_set.length or 1.0  # number, two systems, colour, coordinates
        # 2411 holds global coordinates, whichever system it names.
        position_systems = records[:, 1] * (data_set.kind == 15)
        motion_systems = records[:, 2]
        coordinates = records[:, 4:]
        points = np.empty_like(coordinates)
        axes = np.empty((len(coordinates), 3, 3))
        for number, rows in _group_rows(position_systems):
            points[rows] = _get_system(systems, number, position_systems).to_global(coordinates[rows], length)
        for number, rows in _group_rows(motion_systems):
            axes[rows] = _get_system(systems, number, motion_systems).compute_frames(points[rows])
        if stated_axes == "global":
            axes[:] = np.eye(3)
        nodes.append(records[:, 0].astype(int))
        positions.append(points)
        frames.append(axes)
    numbers = np.concatenate(nodes)
    all_positions = np.vstack(positions)
    axes = np.vstack(frames)
    _, first, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    state = np.c_[all_positions, axes.reshape(-1, 9)]
    if len(
        invalid_rows := np.flatnonzero(~np.isclose(state, state[first][inverse], equal_nan=True).all(axis=1))
    ):
        row = invalid_rows[0]
        raise node_sets[-1].build_error(
            f"node {numbers[row]} has two positions or systems. Export one geometry."
        )
    first_rows = np.sort(first)
    has_units = all(data_set.length is not None for data_set in node_sets)
    is_written_here = any(
        data_set.kind == 2420 and data_set.lines[1:2] == [SENSOR_PART_NAME] for data_set in sets
    )
    are_axes_stated = stated_axes is not None or is_written_here
    return Geometry(
        numbers[first_rows],
        all_positions[first_rows],
        axes[first_rows],
        has_units,
        len(systems),
        are_axes_stated,
    )


def _group_rows(numbers: np.ndarray) -> list[tuple[int, np.ndarray]]:
    order = np.argsort(numbers, kind="stable")
    distinct, starts = np.unique(numbers[order], return_index=True)
    return list(zip(map(int, distinct), np.split(order, starts[1:]), strict=True))


def _get_system(systems: dict[int, System], number: int, system_numbers: np.ndarray) -> System:
    """Return the system `number`. Programs number the global system 0 or 1, and seldom define it."""
    is_global = number == 0 or (not systems and number == 1 and system_numbers.max() == 1)
    return systems.get(number, _GLOBAL if is_global else _UNKNOWN)


def _read_systems(sets: Sequence[DataSet]) -> dict[int, System]:
    """Return the coordinate systems of data sets 2420 and 18, by number."""
    systems: dict[int, System] = {}
    pending = []
    for data_set in sets:
        if data_set.kind == 2420 and any(data_set.lines):
            systems |= _parse_matrix_systems(data_set)
        elif data_set.kind == 18 and any(data_set.lines):
            if len(data_set.lines) % 4:
                raise data_set.build_error(
                    "a coordinate system does not have its four lines. Export it again."
                )
            pending += [(data_set, index) for index in range(0, len(data_set.lines), 4)]
    while pending:  # a system may be defined relative to a later one
        defined = {0: _GLOBAL} | systems
        unresolved = []
        for data_set, index in pending:
            number, kind, parent = map(int, data_set.parse_record(index, 3))
            if parent in defined:
                systems[number] = System(kind, *_parse_three_point_axes(data_set, index, defined[parent]))
            else:
                unresolved.append((data_set, index))
        if len(unresolved) == len(pending):
            raise pending[0][0].build_error(
                "a coordinate system refers to one that is not defined. Export all."
            )
        pending = unresolved
    return systems


def _parse_matrix_systems(data_set: DataSet) -> dict[int, System]:
    """Parse data set 2420: after two lines, each system has its number and type, a name and a 4 × 3
    matrix.
    """
    systems = {}
    for index in range(2, len(data_set.lines), 6):
        number, kind = map(int, data_set.parse_record(index, 2))
        values = data_set.parse_numbers(*data_set.lines[index + 2 : index + 6])
        if len(values) != 12:
            raise data_set.build_error("a coordinate system does not have its six lines. Export it again.")
        axes = values[:9].reshape(3, 3)
        if not np.allclose(axes @ axes.T, np.eye(3), atol=1e-3):
            raise data_set.build_error(
                f"the axes of system {number} are not orthonormal. Correct its matrix."
            )
        systems[number] = System(kind, (data_set.length or 1.0) * values[9:], axes)
    return systems


def _parse_three_point_axes(data_set: DataSet, index: int, parent: System) -> tuple[np.ndarray, np.ndarray]:
    """Return the origin (3,) and axes (3, 3) of the system of data set 18 that starts at the line `index`.

    It is given by its origin, a point on its x axis and a point in its xz plane.
    """
    coordinates = data_set.parse_numbers(*data_set.lines[index + 2 : index + 4])
    if len(coordinates) != 9:
        raise data_set.build_error("a coordinate system does not have its three points. Export it again.")
    origin, x_point, xz_point = parent.to_global(coordinates.reshape(3, 3), data_set.length or 1.0)
    x = x_point - origin
    y = np.cross(xz_point - origin, x)
    if not np.linalg.norm(y) > 1e-6 * np.linalg.norm(x) * np.linalg.norm(xz_point - origin):
        number = data_set.parse_record(index, 1)[0]
        raise data_set.build_error(f"the points of system {number:g} lie on a line. Correct them.")
    axes = np.array([x, y, np.cross(x, y)])
    return origin, axes / np.linalg.norm(axes, axis=1, keepdims=True)
