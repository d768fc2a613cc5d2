"""Modal tests and their points as tables: a row a mode, a row a mode and point, or a column a mode."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from eigentwin.formats import units
from eigentwin.formats.channels import (
    MAX_VALUES,
    MOTIONS,
    Channels,
    ModalTest,
    make_direction_vector,
    parse_motion,
    split_point_and_direction,
)
from eigentwin.formats.modes import roles
from eigentwin.formats.modes.columns import (
    DAMPING,
    FREQUENCY,
    MODE,
    POINT,
    has_mode_columns,
    read_mode_columns,
)
from eigentwin.formats.modes.specimens import identify_rows
from eigentwin.formats.tables.headers import count_numbers, normalise_name
from eigentwin.formats.tables.identifiers import (
    fill_down,
)
from eigentwin.formats.tables.reader import read_table
from eigentwin.formats.tables.rows import (
    reject_labelled_rows,
    reject_summary_row,
)
from eigentwin.formats.tables.table import TextTable, reduce_by_group
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat, suggest_column

_DIRECTION = ("direction", "dir", "axis", "component")
_VALUE = ("value", "shape", "real", "re", "real_part", *roles.MAGNITUDE, "displacement", "phi", "mode_shape")
_COMPONENTS = {axis: (f"u{axis}", f"d{axis}", f"u{number}") for number, axis in enumerate("xyz", 1)}
_RESPONSES = _COMPONENTS | {axis: (axis,) for axis in MOTIONS[3:]}


def read_mode_table(
    path: Path, sensors: Mapping[str, str], weighings: Sequence[str], file_format: FileFormat = AUTO_FORMAT
) -> ModalTest:
    """Read a modal table in any layout. `sensors` maps each name that a column may have to its sensor."""
    names = [*MODE, "test", *(f"{name}_hz" for name in FREQUENCY), "frequency", *POINT[:3], *_VALUE[:2]]
    try:
        table = read_table(path, [*names, *sensors, *weighings], file_format=file_format)
    except InputError:
        if (transposed := read_mode_columns(path, weighings, file_format)) is None:
            raise
        return parse_modes(transposed, sensors, weighings)
    frequency = table.find(*FREQUENCY)
    # Under a header such as frequency_hz,1,2,3 the numbers may be nodes.
    if frequency is None or (
        (has_mode_columns(table.header) or count_numbers(table.header[frequency + 1 :]) > 1)
        and not roles.find_sensor_columns(table, sensors, frequency)
    ):
        table = read_mode_columns(path, weighings, file_format) or table
    return parse_modes(table, sensors, weighings)


def parse_modes(table: TextTable, sensors: Mapping[str, str] | None, weighings: Sequence[str]) -> ModalTest:
    """Return the modes of a wide or long table. Without `sensors`, a wide table's are inferred."""
    if (frequency := table.find(*FREQUENCY)) is None:
        raise InputError(
            f"{table.path}: the header needs frequency_hz. Add it. With a column for each mode, add a row "
            "that starts with frequency_hz and has a number under each. "
            f"{suggest_column('HEADER', 'frequency [Hz]')}"
        )
    if sensors is None:
        sensor_columns = roles.infer_sensor_columns(table, frequency)
    else:
        sensor_columns = roles.find_sensor_columns(table, sensors, frequency)
    point = table.find(*POINT)
    components = {} if point is None or (sensors and sensor_columns) else _find_long_components(table)
    shapes = list(components.values()) or [
        roles.find_shape_columns(table, each) for each in sensor_columns.values()
    ]
    value_columns = {frequency, *(column for shape in shapes for column in shape)}
    label_columns = [point, table.find(*_DIRECTION)] if components else []
    reject_labelled_rows(table, value_columns | ({point} if components and point is not None else set()))
    hz = table.read_converted([frequency], "Hz")[:, 0]
    if (hz <= 0).any():
        raise InputError(
            f"{table.format_location((hz <= 0).argmax(), frequency)}: give a positive frequency, or leave it "
            "empty."
        )
    values = _read_shapes(table, shapes)
    if len(hz) > 1 and hz[-1] > 0:
        reject_summary_row(table, np.c_[hz, values.real])
    identifiers = identify_rows(table, value_columns, label_columns)
    rows = ModalTest(
        table.path,
        hz,
        _read_damping(table) if sensors is None else np.full(len(hz), np.nan),
        values
        if components
        else values * _parse_signs([table.names[shape.value] for shape in shapes], sensors or ()),
        Channels.from_names([] if components else list(sensor_columns)),
        table.lines,
        identifiers.keys,
        fill_down(table, table.find("test")),
        {name: table.read_labelled([name])[:, 0] for name in weighings if table.has(name)},
        specimen_ids=identifiers.specimens,
        times=identifiers.times,
    )
    mode_of_row = _index_modes(table, rows) if components else np.arange(len(hz))
    known_names = [MODE, DAMPING, ["test"], ["specimen"], *([name] for name in weighings)]
    known_names += [[axis] for axis in "xyz"] if components else []
    used_columns = {*value_columns, *label_columns, *(table.find(*names) for names in known_names)}
    # Without a model, a column that looks like a second frequency has been taken for a sensor's.
    roles.reject_second_frequency(
        table,
        frequency,
        hz,
        used_columns if sensors or components else used_columns - value_columns | {frequency},
    )
    roles.reject_second_shape(table, shapes, used_columns)
    roles.reject_lost_signs(table, shapes, values, mode_of_row, used_columns)
    return _gather_modes(table, rows, mode_of_row, list(components), sensors or ()) if components else rows


def read_specimen_values(table: TextTable, name: str) -> np.ndarray:
    """Return the value of the column `name` for each measurement of a modal table, or NaN."""
    point = table.find(*POINT)
    label_columns = [] if point is None else [point, table.find(*_DIRECTION)]
    keys = identify_rows(table, {table.find(*FREQUENCY) or 0}, label_columns).keys
    return reduce_by_group(
        table.path, name, table.read_labelled([name])[:, 0], table.lines, _index_keys(keys)[0]
    )


def parse_points(table: TextTable, sensors: Collection[str] = ()) -> Channels:
    """Return a channel for each row, from its name, and from x, y, z and a direction where the table
    has them.

    Names such as 12Z hold the direction, unless they are those of `sensors`.
    """
    point = table.find(*POINT)
    direction = table.find(*_DIRECTION)
    if point is None:
        raise InputError(f"{table.path}: the header names no points. Add a column sensor, point or node.")
    channels = Channels.from_names(table.read_text(point))
    coordinates = [table.find(axis) for axis in "xyz"]
    if "" in channels.points:
        raise InputError(f"{table.format_location(channels.points.index(''), point)}: empty. Name the point.")
    if coordinate_columns := [column for column in coordinates if column is not None]:
        has_unit = any(map(table.get_unit, coordinate_columns))
        positions = (
            table.read_converted(coordinate_columns, "m")
            if has_unit
            else table.read_numbers(coordinate_columns)
        )
        channels.positions[:] = 0
        channels.positions[:, [column is not None for column in coordinates]] = positions
        channels = replace(channels, in_metres=has_unit)
    if direction is not None:
        texts = table.read_text(direction)
    else:
        parts = list(filter(None, map(split_point_and_direction, channels.points)))
        if len(parts) < len(channels.points) or set(map(normalise_name, sensors)) & set(
            map(normalise_name, channels.points)
        ):
            return channels
        channels = replace(channels, points=[part[0] for part in parts])
        texts = [part[1] for part in parts]
    # A direction such as flap names a channel, and says nothing of its axis.
    motions = {text: parse_motion(text) for text in set(texts)}
    for row, text in enumerate(texts):
        if not (parsed := motions[text]) and set("-−–") & set(text[:1] + text[-1:]):
            location = table.format_location(row, point if direction is None else direction)
            raise InputError(f"{location}: '{text[:40]}' is no axis. Give one such as -z.")
        channels.directions[row] = make_direction_vector(*parsed) if parsed else np.nan
    return replace(channels, axes=[(motions[text] or [normalise_name(text)])[0] for text in texts])


def _read_damping(table: TextTable) -> np.ndarray:
    """Return the damping ratio of each row, or NaN if the table has none."""
    column = table.find(*DAMPING)
    if column is None or table.get_unit(column) not in ("", "-", "%", "percent"):
        return np.full(len(table.rows), np.nan)
    return table.read_converted([column], "1", default="1")[:, 0]


def _parse_signs(names: Sequence[str], sensors: Collection[str]) -> np.ndarray:
    """Return (names,): -1 for a name such as -A or P1:-Z, which reads against its sensor, otherwise 1."""
    negated = re.compile(r"^[-−]|[:._ ][-−]r?[xyz]$|[xyz][-−]$", re.IGNORECASE)
    sensor_names = {name.casefold() for name in sensors}
    return np.array(
        [
            -1.0 if sensor_names and n.casefold() not in sensor_names and negated.search(n) else 1.0
            for n in names
        ]
    )


def _read_shapes(table: TextTable, shapes: Sequence[roles.ShapeColumns]) -> np.ndarray:
    """Return (rows, shapes), complex if any has an imaginary part or a phase."""
    columns = [shape.value for shape in shapes]
    values = _read_in_common_unit(table, columns)
    for index, shape in enumerate(shapes):
        if shape.imaginary is not None:
            if table.units[shape.imaginary] != table.units[shape.value]:
                raise InputError(
                    f"{table.describe_column(shape.imaginary)}: give it the unit of its real part."
                )
            scale = (
                units.parse_unit(table.units[shape.value])[-1].size
                if _has_mixed_units(table, columns)
                else 1.0
            )
            values = values.astype(complex, copy=False)
            values[:, index] += 1j * scale * table.read_numbers([shape.imaginary])[:, 0]
        elif shape.phase is not None:
            radians = table.read_converted([shape.phase], "rad", roles.get_unit(table, shape.phase))[:, 0]
            values = values.astype(complex, copy=False)
            values[:, index] *= np.exp(1j * radians)
    return values


def _has_mixed_units(table: TextTable, columns: list[int]) -> bool:
    return len({table.units[column] for column in columns}) > 1


def _read_in_common_unit(table: TextTable, columns: list[int]) -> np.ndarray:
    """Return (rows, columns).

    A shape's scale is free, so units matter only where its columns differ in them.
    """
    values = table.read_numbers(columns)
    column_units = [table.units[column] for column in columns]
    if invalid_columns := [column for column in columns if units.can_convert(table.get_unit(column), "dB")]:
        column = invalid_columns[0]
        raise InputError(f"{table.describe_column(column)}: give shapes linear, not in decibels.")
    if not _has_mixed_units(table, columns):
        return values
    for column, unit in zip(columns, column_units, strict=True):
        if (
            not units.is_known_unit(unit)
            or len({units.parse_unit(unit)[-1].powers, *_collect_dimensions(column_units)}) > 1
        ):
            raise InputError(
                f"{table.describe_column(column)}: its unit does not go with the other sensors'. "
                "Give all of them units of one kind, or none."
            )
    return values * [units.parse_unit(unit)[-1].size for unit in column_units]


def _collect_dimensions(column_units: list[str]) -> set[tuple[tuple[str, float], ...]]:
    return {units.parse_unit(unit)[-1].powers for unit in column_units if units.is_known_unit(unit)}


def _find_long_components(table: TextTable) -> dict[str, roles.ShapeColumns]:
    """Return a long table's value columns by axis. The axis is "" for one value in each row's direction."""
    if (value := table.find(*_VALUE)) is not None:
        return {"": roles.find_shape_columns(table, value, is_only_value=True)}
    columns = {axis: table.find(*names) for axis, names in _RESPONSES.items()}
    return {
        axis: roles.find_shape_columns(table, column)
        for axis, column in columns.items()
        if column is not None
    }


def _index_modes(table: TextTable, rows: ModalTest) -> np.ndarray:
    """Return the mode index of each row of a long table.

    Its number and frequency may be on its first row only.
    """
    last_stated = np.maximum.accumulate(np.where(np.isnan(rows.hz), 0, np.arange(len(rows.hz))))
    column = table.find(*MODE)
    numbers = rows.hz[last_stated].tolist() if column is None else fill_down(table, column)
    return _index_keys(list(zip(rows.specimens, rows.tests, numbers, strict=True)))[0]


def _gather_modes(
    table: TextTable, rows: ModalTest, mode: np.ndarray, axes: list[str], sensors: Collection[str]
) -> ModalTest:
    """Combine a long table's `rows`, whose shapes are (rows, axes), into modes.

    mode: (rows,), their indices.
    """
    values = rows.shapes
    first = np.unique(mode, return_index=True)[1]
    points = parse_points(table, sensors)
    if not any(points.axes):
        values = values * _parse_signs(points.points, sensors)[:, None]
    if axes != [""]:
        repeated_rows = np.arange(len(mode)).repeat(len(axes))
        directions = np.array(list(map(make_direction_vector, axes)))
        points = replace(
            points.select(repeated_rows),
            axes=axes * len(mode),
            directions=np.tile(directions, (len(mode), 1)),
        )
    source = np.arange(len(mode)).repeat(len(axes))
    channel, first_channel_rows = _index_keys(list(zip(points.points, points.axes, strict=True)))
    if len(first) * len(first_channel_rows) > MAX_VALUES:
        raise InputError(f"{table.path}: modes may have {MAX_VALUES:,} values in all. Split the table.")
    is_first = np.zeros(len(source), dtype=bool)
    is_first[np.unique(mode[source] * len(first_channel_rows) + channel, return_index=True)[1]] = True
    state = np.c_[points.positions, points.directions]
    # The place and the direction may stand on a point's first row only, but they may not change.
    has_moved = (
        np.abs(state - state[first_channel_rows][channel])
        > 1e-6 * np.abs(state[first_channel_rows][channel]) + 1e-12
    ).any(axis=1)
    if len(invalid_indices := np.flatnonzero(~is_first | has_moved)):
        index = invalid_indices[0]
        problem = "has moved or turned" if is_first[index] else "is in this mode twice"
        raise InputError(
            f"{table.path}, line {rows.lines[source[index]]}: {points.labels[index]} {problem}. Give each "
            "point one position and one row a mode, and tell structures apart in a column named specimen."
        )
    shapes = np.full((len(first), len(first_channel_rows)), np.nan, values.dtype)
    shapes[mode[source], channel] = values.ravel()
    return ModalTest(
        table.path,
        reduce_by_group(table.path, "frequency", rows.hz, rows.lines, mode),
        rows.damping[first],
        shapes,
        points.select(first_channel_rows),
        rows.lines[first],
        [rows.specimens[row] for row in first],
        [rows.tests[row] for row in first],
        {
            name: reduce_by_group(table.path, name, each, rows.lines, mode)
            for name, each in rows.weighings.items()
        },
        specimen_ids=[rows.specimen_ids[row] for row in first],
        times=[rows.times[row] for row in first],
    )


def _index_keys(keys: Sequence[object]) -> tuple[np.ndarray, np.ndarray]:
    """Return each key's number in the order of appearance, and the first row of each."""
    numbers: dict[object, int] = {}
    indices = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    return indices, np.unique(indices, return_index=True)[1]
