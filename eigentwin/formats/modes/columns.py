"""Modal tables with a column for each mode and a row for each point, turned into long ones."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from eigentwin.formats.tables.cells import Cells
from eigentwin.formats.tables.clocks import is_time_name
from eigentwin.formats.tables.headers import NUMBER, count_numbers, normalise_name, strip_unit
from eigentwin.formats.tables.reader import read_table
from eigentwin.formats.tables.table import TextTable, build_table
from eigentwin.formats.units import can_convert, split_ending, split_unit
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat

FREQUENCY: tuple[str, ...] = ("frequency", "freq", "natural_frequency", "eigenfrequency", "fn", "f")
FREQUENCY += ("measured_frequency", "undamped_frequency", "frequenz", "eigenfrequenz")
MODE = ("mode", "mode_number", "mode_no")
POINT = ("sensor", "point", "node", "channel", "dof", "dofs", "name", "label", "id")
DAMPING = ("damping_ratio", "damping", "zeta")
_HERTZ = re.compile(rf"(?:^|(?<=[\s(\[=:@]))(?P<number>{NUMBER.pattern}) ?(?P<unit>k?hz)\b", re.IGNORECASE)
_NUMBERED = re.compile(r"(mode|shape|mode_shape|phi)_?\d+(_|$)")


def has_mode_columns(header: Sequence[str]) -> bool:
    """Return whether a header names several modes, or is itself a row of their frequencies."""
    mode_count = sum(bool(_NUMBERED.match(normalise_name(cell)) or _HERTZ.search(cell)) for cell in header)
    fractions = any(re.search("[.,]", cell) for cell in header[1:] if count_numbers([cell]))
    return mode_count > 1 or (fractions and _get_row_label(header) in FREQUENCY)


def is_time_series(table: TextTable) -> bool:
    """Return whether the rows are samples in time.

    A log's notes may hold frequencies, such as its filters'.
    """
    return can_convert(table.get_unit(0), "s") or is_time_name(table.names[0])


def read_mode_columns(
    path: Path, weighings: Collection[str] = (), file_format: FileFormat = AUTO_FORMAT
) -> TextTable | None:
    """Return None if no row gives frequencies.

    Rows named test, specimen or like a weighing become columns too.
    """
    try:
        table = read_table(path, (), _score_header, file_format=file_format)
    except InputError:
        return None
    if is_time_series(table):
        return None
    width = len(table.header)
    rows = [[*row, *[""] * width][:width] for row in [*table.titles, table.header, *table.rows]]
    start = len(table.titles)
    if (frequency_row := _find_frequency_row(rows, table.units)) is None:
        return None
    frequency_index, hz, unit = frequency_row
    numbered = (column for column, cell in enumerate(table.header) if _NUMBERED.match(normalise_name(cell)))
    first = min(*hz, *numbered)
    lines = [0] * (start + 1) + list(table.lines)
    mode_properties = {"test", "specimen", "date", *DAMPING, *map(strip_unit, weighings)}
    notes = [row for row in rows if _get_row_label(row[:first]) in mode_properties]
    body = [
        index
        for index in range(start + 1, len(rows))
        if index != frequency_index
        and count_numbers(rows[index][first:])
        and _get_row_label(rows[index][:first]) not in {*mode_properties, *MODE}
    ]
    if not first or not body:
        return None
    for column in range(first, width):
        is_repeated = column in hz and hz[column] == hz.get(column - 1)
        if is_repeated or (column not in hz and any(count_numbers([rows[index][column]]) for index in body)):
            raise InputError(
                f"{path}, column {column + 1}: it has no frequency of its own. Give each mode one column of "
                "signed values, or write a row for each mode and point, with the columns mode, frequency_hz, "
                "point and value."
            )
    label_rows = [row[:first] for row in rows[start:] if set(map(strip_unit, row[:first])) & set(POINT)]
    label_header = next(
        iter(label_rows),
        ["point", *(table.header[1:first] if frequency_index != start else [""] * (first - 1))],
    )
    header = [*label_header, "mode", "frequency", "value", *(next(filter(None, row)) for row in notes)]
    units = [*table.units[:first], "", unit, ""]
    cells = [
        [*rows[index][:first], str(column), value, rows[index][column], *(row[column] for row in notes)]
        for column, value in hz.items()
        for index in body
    ]
    long_table = build_table(
        path, header, units, Cells.from_rows(cells, len(header)), np.tile(np.take(lines, body), len(hz))
    )
    return replace(
        long_table,
        titles=table.titles,
        decimal=table.file_format.decimal or ".",
        is_decimal_stated=table.is_decimal_stated,
    )


def _score_header(cells: list[str]) -> int:
    if sum(map(bool, cells[1:])) < 2 or re.search("[;\t]", "".join(cells)):
        return 0
    return int(_get_row_label(cells) in (*FREQUENCY, *MODE, *POINT) or has_mode_columns(cells))


def _get_row_label(cells: Sequence[str]) -> str:
    return strip_unit(next(filter(None, cells), ""))


def _find_frequency_row(rows: list[list[str]], units: list[str]) -> tuple[int, dict[int, str], str] | None:
    """Return the row of frequencies, its numbers by column, and their unit as written."""
    for index, row in enumerate(rows):
        matches = {column: match for column, cell in enumerate(row) if (match := _HERTZ.search(cell))}
        if len(matches) > 1 and len(unit := {match["unit"].casefold() for match in matches.values()}) == 1:
            return index, {column: match["number"] for column, match in matches.items()}, unit.pop()
        if _get_row_label(row) in FREQUENCY and count_numbers(row) > 1:
            label, *cells = filter(None, row)
            nearby_units = (cell for cell in [*cells, *units] if can_convert(cell.strip("[]"), "Hz"))
            unit_text = split_unit(label)[1] or split_ending(label)[1] or next(nearby_units, "").strip("[]")
            return (
                index,
                {column: cell for column, cell in enumerate(row) if count_numbers([cell])},
                unit_text,
            )
    return None
