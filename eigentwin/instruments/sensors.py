"""Sensors as a study places them: by index, node or position, or from the points of a test's file."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Protocol, Self, runtime_checkable

import numpy as np
from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from eigentwin.formats.channels import MOTIONS, Channels, make_direction_vector, parse_motion
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat
from eigentwin.platform.nodes import Nodes
from eigentwin.platform.protocols import Simulator
from eigentwin.platform.settings import Settings, find_file

MAX_SENSORS = 5000
Direction = str | tuple[float, float, float]


@runtime_checkable
class LocatesSensors(Protocol):
    """A simulator whose sensors have positions of its own kind, such as a span, and that has no `nodes`."""

    def place(self, position: Mapping[str, float], direction: str | Sequence[float]) -> np.ndarray:
        """Return (9,): x, y and z in m, and the direction as a unit vector of translation and rotation."""


class Sensor(Settings):
    """A `direction` with a `position` or a `node` of the structure, or an `index` into the flattened shape.

    A list in place of the index, or of a coordinate, makes a row of sensors named NAME_1, NAME_2 and so on.
    Beside a position, `node` is what the test calls that point.
    """

    position: dict[str, float | list[float]] | None = None
    direction: Direction | None = None
    node: Annotated[str | None, BeforeValidator(lambda n: str(n) if isinstance(n, int) else n)] = None
    index: int | list[int] | None = None

    @model_validator(mode="after")
    def _validate_location(self) -> Self:
        unplaced = self.position is None and self.node is None
        if not unplaced == (self.direction is None) == (self.index is not None):
            raise ValueError("give a position and a direction, or a node and a direction, or an index")
        if len(self._lengths) > 1 or 0 in self._lengths:
            raise ValueError("give every list of coordinates the same number of sensors, at least one")
        if self._lengths and self.node:
            raise ValueError("give a node to one sensor, not to a row of them")
        return self

    @property
    def _lengths(self) -> set[int]:
        return {len(v) for v in [self.index, *(self.position or {}).values()] if isinstance(v, list)}

    @property
    def _positions(self) -> list[dict[str, float]]:
        coordinate_rows = np.stack(
            np.broadcast_arrays(*map(np.atleast_1d, (self.position or {}).values())), axis=1
        )
        return [
            dict(zip(self.position or {}, coordinates, strict=True))
            for coordinates in coordinate_rows.tolist()
        ]

    def names(self, name: str) -> list[str]:
        return [f"{name}_{i + 1}" for count in self._lengths for i in range(count)] or [name]

    def weights(self, simulator: Simulator, size: int) -> np.ndarray:
        """Return (sensors, size): what each sensor reads of a flattened mode shape."""
        if self.direction is None:
            index = np.array(self.index).reshape(-1, 1)
            if index.min() < 0 or index.max() >= size:
                raise InputError(f"a mode shape has {size} values. Give an index from 0 to {size - 1}.")
            return (index == np.arange(size)).astype(float)
        nodes = _get_nodes(simulator)
        if self.position and not (self.node and nodes and np.isnan(nodes.positions).any()):
            return np.array(
                [simulator.locate(position, self.direction).ravel() for position in self._positions]
            )
        if nodes is None:
            raise InputError("the simulator names no nodes. Give the sensor a position or an index.")
        if self.node not in nodes.names:
            raise InputError(
                f"the simulator has no node '{self.node}'. {suggest(str(self.node), nodes.names)}"
            )
        return nodes.weights(nodes.names.index(self.node), self.direction).reshape(1, -1)

    def compute_poses(self, simulator: Simulator, weights: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Return each sensor's node, or "", and its position and direction, (sensors, 9), or NaN."""
        names = [self.node or ""] * len(weights)
        poses = np.full((len(weights), 9), np.nan)
        if isinstance(simulator, LocatesSensors) and self.position and self.direction:
            return names, np.array(
                [simulator.place(position, self.direction) for position in self._positions]
            )
        nodes = _get_nodes(simulator)
        for row, node_weights in enumerate(weights if nodes else ()):
            if nodes is None or len(node_weights) != len(nodes.names) * len(nodes.directions):
                break
            node_weights = node_weights.reshape(len(nodes.names), -1)
            if len(used_nodes := np.flatnonzero(node_weights.any(axis=1))) == 1:
                names[row] = names[row] or nodes.names[used_nodes[0]]
                poses[row] = [
                    *nodes.positions[used_nodes[0]],
                    *node_weights[used_nodes[0]] @ [make_direction_vector(a) for a in nodes.directions],
                ]
        for row, position in enumerate(self._positions if self.position else ()):
            if position.keys() <= set("xyz"):  # where the study says it is, which may be beside its node
                poses[row, :3] = [
                    position.get(axis, default) for axis, default in zip("xyz", poses[row], strict=False)
                ]
        return names, poses


@dataclass(frozen=True)
class SensorLayout:
    """A model's sensors. `at.points` are their nodes, and `at.axes` the test's own name for the motion."""

    names: list[str]
    at: Channels
    nodes: int = 0
    """How many the simulator names."""

    @property
    def numbers(self) -> list[str]:
        """Those of nodes, or else of sensors, named like floor_1 and floor_2. All empty for other names."""
        parts = [
            re.fullmatch(r"(\D*)0*(\d+)", name) for name in (self.at.points if self.nodes else self.names)
        ]
        share_prefix = len({part and part[1] for part in parts}) == 1
        return [part[2] if part and share_prefix else "" for part in parts]

    @classmethod
    def from_sensors(
        cls, sensors: Mapping[str, Sensor], simulator: Simulator, size: int
    ) -> tuple[Self, np.ndarray]:
        """Return the sensors, and their weights (sensors, size)."""
        names = []
        nodes = []
        axes = []
        poses = []
        weights = []
        for name, sensor in sensors.items():
            try:
                weights.append(sensor.weights(simulator, size))
                points, sensor_poses = sensor.compute_poses(simulator, weights[-1])
            except InputError as error:
                raise InputError(f"measurement.sensors.{name}: {error}") from None
            test_axis = next(
                (axis for axis in MOTIONS if sensor.position and name == f"{axis}_{sensor.node}"), ""
            )
            names += sensor.names(name)
            nodes += points
            axes += [test_axis] * len(points)
            poses.append(sensor_poses)
        positions, directions = np.hsplit(np.vstack(poses), [3])
        count = len(simulator_nodes.names) if (simulator_nodes := _get_nodes(simulator)) else 0
        return cls(names, Channels(nodes, axes, positions, directions), count), np.concatenate(weights)

    def state(self) -> dict[str, np.ndarray]:
        """Return the arrays to store: none for sensors that have only the study's names."""
        poses = np.c_[self.at.positions, self.at.directions]
        if np.isnan(poses).all() and not any(self.at.points):
            return {}
        text = json.dumps([self.names, self.at.points, self.at.axes]).encode()
        return {
            "sensor_names": np.frombuffer(text, np.uint8),
            "sensor_places": poses,
            "nodes": np.array([self.nodes]),
        }

    @classmethod
    def restore(cls, state: Mapping[str, np.ndarray], names: list[str]) -> Self:
        if "sensor_names" not in state:
            return cls(names, Channels.from_names([""] * len(names)))
        names, nodes, axes = json.loads(state["sensor_names"].tobytes())
        positions, directions = np.hsplit(state["sensor_places"], [3])
        return cls(names, Channels(nodes, axes, positions, directions), int(np.sum(state.get("nodes", 0))))


def create_default_sensors(simulator: Simulator, size: int) -> dict[str, Sensor]:
    """Return a sensor on each value of a shape: named after its node, such as tip or z_12, or else
    point_1 on.
    """
    nodes = _get_nodes(simulator)
    if nodes is None or size != len(nodes.names) * len(nodes.directions):
        return {"point": Sensor(index=list(range(size)))}
    uses_node_names = len(nodes.directions) == 1 and not any(name.isdecimal() for name in nodes.names)
    names = [
        node if uses_node_names else f"{axis}_{node}" for node in nodes.names for axis in nodes.directions
    ]
    return {name: Sensor(index=index) for index, name in enumerate(names)}


def from_file(sensors: Any, info: ValidationInfo) -> Any:
    """Expand `sensors: FILE` or `sensors: {file: FILE, ...}`, so that a model no longer needs the file."""
    block: Any = {"file": sensors} if isinstance(sensors, str | Path) else sensors
    if not isinstance(block, Mapping) or not isinstance(block.get("file"), str | Path):
        return sensors
    if invalid_keys := sorted(block.keys() - {"file", "direction", "unit", "file_format"}):
        key = invalid_keys[0]
        raise ValueError(
            f"sensors from a file take no '{key}'. Give file, and direction, unit or file_format if needed"
        )
    try:
        file_format = (
            (info.data or {})
            .get("file_format", AUTO_FORMAT)
            .merge(FileFormat.parse(block.get("file_format")))
        )
        return _read_sensors(find_file(block["file"]), block.get("direction"), block.get("unit"), file_format)
    except InputError as error:
        raise ValueError(str(error).removesuffix(".")) from None


Sensors = Annotated[
    Annotated[dict[str, Sensor], Field(min_length=1, max_length=MAX_SENSORS)] | None,
    BeforeValidator(from_file),
]


def _get_nodes(simulator: Simulator) -> Nodes | None:
    return simulator.nodes() if isinstance(simulator, Simulator) else None


def _read_sensors(
    path: Path, direction: Any, unit: Any, file_format: FileFormat
) -> dict[str, dict[str, Any]]:
    """Return the `sensors` block for the channels that the file `path` measured."""
    from eigentwin.formats import units
    from eigentwin.formats.modes.points import read_points

    axes = [direction] if isinstance(direction, str) else direction or []
    if not isinstance(axes, list) or not all(axis in MOTIONS for axis in axes):
        raise InputError(f"direction: give one of {', '.join(MOTIONS)}, or a list of them")
    points = read_points(path, axes, file_format)
    if len(points.points) > MAX_SENSORS:
        raise InputError(f"{path}: it has {len(points.points):,} channels. Give at most {MAX_SENSORS:,}")
    has_position = ~np.isnan(points.positions).any(axis=1)
    if has_position.any() and points.in_metres == (unit is not None):
        remedy = (
            "Remove `unit`" if points.in_metres else f"Write sensors: {{file: {path.name}, unit: mm}}, or m"
        )
        raise InputError(
            f"{path}: it gives {'its own' if points.in_metres else 'no'} unit of length. {remedy}"
        )
    positions = points.positions * (
        1.0 if unit is None else units.compute_conversion_factor(str(unit), "m", "unit")
    )
    sensors = {}
    uses_node_names = len(set(points.points)) == len(points.points) and not any(
        p.isdecimal() for p in points.points
    )
    for row, (point, label) in enumerate(zip(points.points, points.labels, strict=True)):
        vector = points.directions[row].round(6) + 0.0
        axis = next((axis for axis in MOTIONS if (vector == make_direction_vector(axis)).all()), None)
        if np.isnan(vector).any() and parse_motion(points.axes[row]):
            raise InputError(
                f"{path}: point {point} is in a coordinate system that it lacks. Export that too"
            )
        if axis is None and np.nan_to_num(vector[3:]).any():
            raise InputError(f"{path}: {label} turns about a skew axis. Leave it out with `direction`")
        pointing = points.axes[row] if np.isnan(vector).any() else axis or vector[:3].tolist()
        position = (
            dict(zip("xyz", positions[row].round(9).tolist(), strict=True)) if has_position[row] else None
        )
        sensors[point if uses_node_names else label] = {
            "node": point,
            "position": position,
            "direction": pointing,
        }
    return sensors
