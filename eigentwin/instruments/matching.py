"""Matching a test's channels to a model's sensors: by position where both have one, and otherwise by name."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from eigentwin.formats.channels import Channels
from eigentwin.formats.tables.headers import normalise_name
from eigentwin.instruments.sensors import SensorLayout

MAX_GAP = 0.005
"""How far a point may lie from its sensor by default, as a fraction of the diagonal of all sensors' box."""
MAX_DEGREES = 3.0
"""A direction this far off lets in 5 % of the motion across it."""


@dataclass
class Match:
    """By sensor: the channels that it reads with their weights, or why there are none."""

    projections: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    missing: dict[int, str] = field(default_factory=dict)

    def read(self, values: np.ndarray) -> np.ndarray:
        """Project `values` (..., channels) to (..., sensors), with NaN for unmatched sensors."""
        sensor_values = np.full(
            (*values.shape[:-1], len(self.projections) + len(self.missing)), np.nan, values.dtype
        )
        for sensor, (channels, weights) in self.projections.items():
            sensor_values[..., sensor] = values[..., channels] @ weights
        return sensor_values


def match(
    sensors: SensorLayout, channels: Channels, tolerance_m: float | None, by_name: bool = False
) -> Match:
    """Match `channels` to `sensors`. `by_name` ignores positions. A sensor may combine several channels."""
    has_position = ~np.isnan(channels.positions).any(axis=1) & (not by_name)
    limits = _compute_tolerances(sensors.at.positions, tolerance_m)
    directions = sensors.at.directions
    labels = _index_names(channels.labels)
    points = _index_names(channels.points)
    # With more points than the model has, such as one on the ground, their numbers may be out of step.
    can_match_numbers = len(points.keys() - {"0"}) <= (sensors.nodes or len(sensors.names))
    numbers = sensors.numbers if can_match_numbers else [""] * len(sensors.names)
    # A model without geometry that moves one way shares no axes with a test that measured one way.
    if (
        np.isnan(sensors.at.positions).all()
        and _is_parallel(directions)
        and _is_parallel(abs(channels.directions))
    ):
        directions = np.nan * directions
    matched = Match()
    for index, name in enumerate(sensors.names):
        position = sensors.at.positions[index]
        direction = directions[index]
        if has_position.any() and not np.isnan(position).any():
            candidates = _find_nearby_channels(channels, position, limits[index])
        else:
            node = points.get(normalise_name(sensors.at.points[index])) or points.get(
                normalise_name(numbers[index])
            )
            candidates = np.array(
                labels.get(normalise_name(name)) or points.get(normalise_name(name)) or node or [], dtype=int
            )
            if (
                sensors.at.axes[index]
                and normalise_name(name) in labels
                and np.isnan(channels.positions[candidates]).all()
            ):
                direction = np.abs(
                    channels.directions[candidates[0]]
                )  # the test's own axis, which may be turned
        if not isinstance(candidates, str) and not len(candidates):
            examples = ", ".join(list(dict.fromkeys(channels.points))[:4])
            candidates = (
                f"no point has its name, and none can be matched by position (the file has {examples})"
            )
        projection = (
            candidates if isinstance(candidates, str) else _project_direction(channels, candidates, direction)
        )
        if isinstance(projection, str):
            matched.missing[index] = projection
        else:
            matched.projections[index] = projection
    _drop_ambiguous(matched, sensors, channels)
    return matched


def _is_parallel(directions: np.ndarray) -> bool:
    return len(directions) > 0 and bool(np.allclose(directions, directions[0]))


def _index_names(names: Sequence[str]) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names):
        rows.setdefault(normalise_name(name), []).append(row)
    return {name: indices for name, indices in rows.items() if name}


def _compute_tolerances(positions: np.ndarray, tolerance_m: float | None) -> np.ndarray:
    """Return (sensors,) in m. By default never past a third of the way to the next sensor."""
    located = positions[~np.isnan(positions).any(axis=1)]
    if tolerance_m is not None or not len(located):
        return np.full(len(positions), tolerance_m or 0.0)
    size = float(np.linalg.norm(np.ptp(located, axis=0)) or np.linalg.norm(located[0])) or 1.0
    gaps = (np.linalg.norm(located - position, axis=1) for position in positions)
    return np.array([np.min(gap[gap > 1e-5 * size] / 3, initial=MAX_GAP * size) for gap in gaps])


def _find_nearby_channels(channels: Channels, position: np.ndarray, limit: float) -> np.ndarray | str:
    """Return the channels within the limit, nearest first, or how far off the nearest is."""
    gaps = np.linalg.norm(channels.positions - position, axis=1)
    nearest = int(np.nanargmin(gaps))
    if gaps[nearest] <= limit:
        candidates = np.flatnonzero(gaps <= limit)
        return candidates[np.argsort(gaps[candidates], kind="stable")]
    unit = "" if channels.in_metres else " if the file's coordinates, which have no unit, are metres"
    return (
        f"the nearest point, {channels.points[nearest]}, is {1e3 * gaps[nearest]:,.4g} mm from its position "
        f"({', '.join(f'{value:.5g}' for value in position.round(9))}) m{unit}, and {1e3 * limit:.3g} mm are "
        "allowed"
    )


def _project_direction(
    channels: Channels, candidates: np.ndarray, direction: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | str:
    """Return the channels of the nearest points whose directions span the sensor's, and their weights."""
    points = np.array([channels.points[channel] for channel in candidates])
    if np.isnan(direction).any() or np.isnan(channels.directions[candidates[0]]).any():
        if len(point_channels := candidates[points == points[0]]) > 1:
            labels = ", ".join(channels.select(point_channels[:3]).labels)
            return f"{labels} are at its point, and a direction to choose by is lacking"
        channel_direction = np.nan_to_num(channels.directions[point_channels[0]], nan=1.0)
        return point_channels, np.sign(channel_direction[[np.abs(channel_direction).argmax()]])
    order = list(dict.fromkeys(points))
    angle_deg = 90.0
    has_direction = ~np.isnan(channels.directions[candidates]).any(axis=1)
    # One point is tried before several, because sensors of different directions may have a node each.
    for channel_indices in [
        *(candidates[has_direction & (points == point)] for point in order),
        candidates[has_direction],
    ]:
        axes = channels.directions[channel_indices].T
        weights = np.linalg.lstsq(axes, direction, rcond=0.1)[0]
        angle_deg = min(angle_deg, math.degrees(math.asin(min(1.0, math.dist(axes @ weights, direction)))))
        if angle_deg <= MAX_DEGREES:
            is_used = np.abs(weights) > 1e-5
            return channel_indices[is_used], weights[is_used]
    return (
        f"what point {order[0]} measured is {angle_deg:.3g}° off its direction, "
        f"and {MAX_DEGREES:g}° are allowed"
    )


def _drop_ambiguous(matched: Match, sensors: SensorLayout, channels: Channels) -> None:
    """Unmatch sensors that share a channel, and those without a direction whose channel points elsewhere."""
    readers: dict[tuple[object, ...], int] = {}
    first: np.ndarray | None = None
    for index, (channel_indices, weights) in list(matched.projections.items()):
        first_reader = readers.setdefault(
            (*channel_indices, *np.round(weights * np.sign(weights[0]), 3)), index
        )
        label = channels.select(channel_indices[:1]).labels[0]
        channel_direction = channels.directions[channel_indices[0]]
        if first_reader != index:
            for sensor, competitor in ((index, first_reader), (first_reader, index)):
                matched.missing[sensor] = f"{label} fits both it and {sensors.names[competitor]}"
        elif np.isnan(sensors.at.directions[index]).any() and not np.isnan(channel_direction).any():
            first = channel_direction if first is None else first
            matches_name = normalise_name(sensors.names[index]) in (
                normalise_name(label),
                normalise_name(channels.points[channel_indices[0]]),
            )
            if not matches_name and abs(first @ channel_direction) < np.cos(np.radians(MAX_DEGREES)):
                matched.missing[index] = (
                    f"{label} points another way than the others, and it has no direction"
                )
    matched.projections = {
        index: projection for index, projection in matched.projections.items() if index not in matched.missing
    }
