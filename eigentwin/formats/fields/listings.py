"""Fields as tables of coordinates and values, as post-processors and image correlation save them."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from eigentwin.formats.fields.results import Array, Results, Step, group_components
from eigentwin.formats.fields.surfaces import index_unique_rows
from eigentwin.formats.tables.cells import Cells, decode_text, read_bytes, split_part
from eigentwin.formats.tables.headers import NO_READING, TITLE_BYTES, normalise_name, strip_unit
from eigentwin.formats.tables.reader import NoHeaderError, read_table
from eigentwin.formats.tables.table import TextTable, build_table
from eigentwin.formats.units import split_ending
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat

MAX_REPEATED = 0.25
"""Bodies in contact share a few places. A table that repeats more of them holds several fields."""
_AXES = [
    [
        a,
        *(f"{a}_{w}" for w in ("location", "coordinate", "coord")),
        f"coord_{a}",
        f"points_{i}",
        f"coord_coor{i + 1}",
    ]
    for i, a in enumerate("XYZ")
]
_STEPS = ("step", "frame", "increment", "time", "load_case", "section_point")
_LABELS = ("node", "node_number", "node_label", "node_id", "point", "point_id", "id", "label")
_REPORT = re.compile(r"^(.+)\n(.*@Loc.*)\n-+\n((?:[ \t]*\d.*(?:\n|\Z))+)", re.MULTILINE)
_NO_COORDINATES = (
    "it lacks the points' coordinates, as columns named x, y and z. A listing by node number is not enough. "
    "Save the coordinates beside the values, under a line of names, or export the field as .vtu. If "
    "they have other names, state their roles in file_format.columns."
)


def is_ansys_listing(path: Path) -> bool:
    """Return whether a file is the output of ANSYS's PRNSOL or PRESOL, whose title may pass for a header."""
    with split_part(path)[0].open("rb") as file:
        return bool(re.search(rb"(?m)^ *PRINT .*SOLUTION", file.read(TITLE_BYTES)))


def read_listing(path: Path, file_format: FileFormat = AUTO_FORMAT) -> Results:
    """Read a table of coordinates and values, or an Abaqus report, as a field without cells."""
    table = (
        _read_abaqus_report(path, file_format)
        if path.suffix.lower() == ".rpt"
        else _read_coordinate_table(path, file_format)
    )
    axes = [table.find(*names) for names in _AXES]
    if None in axes[:2]:
        raise InputError(
            f"{path}: it lists {', '.join(table.header[:8])} in "
            f"{len(table.rows):,} rows, but {_NO_COORDINATES}"
        )
    coordinates = [column for column in axes if column is not None]
    if len(units := set(map(table.get_unit, coordinates))) > 1:
        raise InputError(f"{path}: the coordinates differ in their units. Save them in one.")
    if None not in (table.find("exx"), confidence := table.find("sigma")):
        table = table.select(table.read_numbers([confidence or 0])[:, 0] != -1)  # VIC's mark of a lost point
        if not len(table.rows):
            raise InputError(
                f"{path}: no point was correlated, as sigma is -1 in every row. Give another image."
            )
    stepping = [column for name in _STEPS if (column := table.find(name)) is not None]
    label_columns = {*coordinates, *stepping, *map(table.find, _LABELS)}
    columns = [
        column
        for column, cell in enumerate(table.rows[0])
        if column not in label_columns
        and table.names[column]
        and (table.has_numbers(column) or cell.casefold() in NO_READING)
    ]
    numbers = table.read_numbers([*coordinates, *columns])
    rows_by_step = dict[tuple[str, ...], list[int]]()
    for row, key in enumerate(zip(*map(table.read_text, stepping), strict=True)):
        rows_by_step.setdefault(key, []).append(row)
    rows: Mapping[tuple[str, ...], list[int] | slice] = rows_by_step or {(): slice(None)}
    positions, values = np.hsplit(numbers, [len(coordinates)])
    points = positions[next(iter(rows.values()))]
    repeats = np.bincount(index_unique_rows(points[~np.isnan(points).any(axis=1)])) - 1
    if repeats.sum() > MAX_REPEATED * len(points):
        raise InputError(
            f"{path}: it lists the same points again. Save one value for each: averaged at the nodes, and of "
            "one step and one face of a shell. Or tell them apart in a column named step."
        )

    def read_arrays(members: list[int] | slice) -> dict[str, Array]:
        if not np.array_equal(positions[members], points, equal_nan=True):
            raise InputError(f"{path}: its steps list different points. Save one step to a file.")
        return _build_arrays(table, columns, values[members])

    titles = [", ".join(f"{table.names[c]} {v}" for c, v in zip(stepping, key, strict=True)) for key in rows]
    steps = [
        Step(t or "the only step", partial(read_arrays, r))
        for t, r in zip(titles, rows.values(), strict=True)
    ]
    return Results(points, {}, steps, units.pop() or _find_noted_length_unit(table))


def _find_noted_length_unit(table: TextTable) -> str | None:
    """Return the unit in a title such as COMSOL's `Length unit: mm`."""
    matches = (re.fullmatch(r"(?i)\W*length unit\W+(\w+)\W*", " ".join(row)) for row in table.titles)
    return next((match[1] for match in matches if match), None)


def _read_coordinate_table(path: Path, file_format: FileFormat) -> TextTable:
    def score_header(cells: list[str]) -> int:
        names = {strip_unit(cell.strip("\"' ")) for cell in cells}
        axis_count = sum(not names.isdisjoint(map(normalise_name, axis)) for axis in _AXES)
        return axis_count if axis_count > 1 else 0

    try:
        return read_table(path, score_header=score_header, file_format=file_format)
    except NoHeaderError:
        raise InputError(f"{path}: {_NO_COORDINATES}") from None


def _read_abaqus_report(path: Path, file_format: FileFormat) -> TextTable:
    """Read an Abaqus field output report. Each region has a block, under names above `@Loc 1`."""
    text = decode_text(path, read_bytes(path), file_format.encoding).decode().replace("\r\n", "\n")
    if not (blocks := _REPORT.findall(text)):
        return _read_coordinate_table(path, file_format)
    if (
        len({names for names, _, _ in blocks}) > 1
        or len(set(re.findall(r"(?m)^ *(?:Step|Frame):.*", text))) > 2
    ):
        raise InputError(f"{path}: it holds several reports. Write one, without 'Append to file'.")
    count = blocks[0][1].count("@Loc")
    names = blocks[0][0].split()[-count:]
    rows = [line.split()[-count:] for _, _, lines in blocks for line in lines.splitlines()]
    return build_table(path, names, [], Cells.from_rows(rows, count), range(1, len(rows) + 1), file_format)


def _build_arrays(table: TextTable, columns: list[int], values: np.ndarray) -> dict[str, Array]:
    """Return an array for each column. ParaView's S:0, S:1 and so on are one, and so are its S_0 and S_1."""
    arrays: dict[str, Array] = {}
    for column, column_values in zip(columns, values.T, strict=True):
        name = table.names[column] if table.units[column] else split_ending(table.names[column])[0]
        array_name = re.sub(r"(?<=.)[:_]\d$", "", name)
        mark = name[-2:-1]
        array_name = array_name if mark == ":" or f"{array_name}{mark}0" in table.names else name
        if array_name == name and name in arrays:
            raise InputError(f"{table.path}: the header has {name} twice. Remove or rename one.")
        before = [arrays[array_name].values] if array_name in arrays else []
        arrays[array_name] = Array(
            np.column_stack([*before, column_values]) if before else column_values[:, None],
            unit=table.get_unit(column) or None,
        )
    return group_components(arrays)
