"""The points and directions at which a test measured, from a universal file or a table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from eigentwin.formats.channels import MOTIONS, Channels, make_direction_vector
from eigentwin.formats.modes.tables import FREQUENCY, POINT, parse_modes, parse_points
from eigentwin.formats.tables.reader import read_table
from eigentwin.formats.uff import functions, geometry, modes
from eigentwin.formats.uff.sets import is_universal, read_sets
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat


def read_points(path: Path, axes: Sequence[str], file_format: FileFormat = AUTO_FORMAT) -> Channels:
    """Return the channels that were measured, along `axes` if any are given, and otherwise without rotations.

    Points that have no direction in the file get each of `axes`.
    """
    points = (
        _read_universal_points(path, axes, file_format)
        if is_universal(path)
        else _read_table_points(path, file_format)
    )
    if not any(points.axes):
        if not axes:
            raise InputError(
                f"{path}: it gives no directions. Write sensors: {{file: {path.name}, direction: z}}."
            )
        count = len(points.points)
        points = points.select(np.arange(count).repeat(len(axes)))
        points = replace(
            points, axes=[*axes] * count, directions=np.tile([*map(make_direction_vector, axes)], (count, 1))
        )
    first = {label: row for row, label in reversed(list(enumerate(points.labels)))}
    is_selected = [a in axes if axes else a not in (*MOTIONS[3:], "") for a in points.axes]
    if not (selected_rows := [row for row in sorted(first.values()) if is_selected[row]]):
        raise InputError(
            f"{path}: nothing in it moves along {', '.join(axes or 'xyz')}. Give another direction."
        )
    return points.select(selected_rows)


def _read_table_points(path: Path, file_format: FileFormat) -> Channels:
    table = read_table(
        path,
        [*POINT, *(f"{axis}{unit}" for axis in "xyz" for unit in ("", "_m", "_mm"))],
        file_format=file_format,
    )
    if table.find(*FREQUENCY) is not None and table.find(*POINT) is not None:
        points = parse_modes(table, None, ()).channels
    else:
        points = parse_points(table)
    if len(set(points.labels)) < len(points.labels):
        duplicate = next(label for label in points.labels if points.labels.count(label) > 1)
        raise InputError(f"{path}: {duplicate} is there twice. Give each point and direction one row.")
    # Sensors point along their axes. A reading against its axis changes its sign when it is matched.
    return replace(points, directions=np.abs(points.directions))


def _read_universal_points(path: Path, axes: Sequence[str], file_format: FileFormat) -> Channels:
    """Return the channels of the file's modes, or else of its functions, or else all its nodes."""
    sets = read_sets(path, file_format.encoding)
    model_geometry = geometry.read_geometry(sets, file_format.axes)
    if test := modes.extract_modes(sets, model_geometry):
        return test.channels.select(np.flatnonzero(test.get_measured_mask()))
    signals = [
        signal.channel for signal in functions.extract_functions(sets, model_geometry) if not signal.is_force
    ]
    if located := [channel for channel in signals if channel.axes[0]]:
        nodes = [int(channel.points[0]) for channel in located]
        return model_geometry.build_channels(
            nodes, [MOTIONS.index(channel.axes[0]) + 1 for channel in located]
        )
    if not len(model_geometry.nodes):
        raise InputError(f"{path}: it has no nodes. Export the geometry, as data set 15 or 2411.")
    codes = [MOTIONS.index(axis) + 1 for axis in axes] or [0]
    return model_geometry.build_channels(
        model_geometry.nodes.repeat(len(codes)), np.tile(codes, len(model_geometry.nodes))
    )
