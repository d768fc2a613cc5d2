"""Applying the roles and units that a user states to a table's header."""

import re
from collections.abc import Sequence
from pathlib import Path

from eigentwin.formats.tables.headers import strip_unit
from eigentwin.formats.units import can_convert, split_any_unit, split_ending
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.file_format import IGNORE, ColumnFormat, FileFormat


def apply_stated_columns(
    path: Path, header: Sequence[str], units: Sequence[str], file_format: FileFormat
) -> tuple[list[str], list[str], frozenset[int]]:
    """Return the header and the units row as stated, and the columns that have a stated role.

    An ignored column loses its name. So does one that has the name of another column's stated role.
    """
    cells = list(header)
    unit_cells = list(units)
    roles = {}
    for key, statement in file_format.columns.items():
        columns = _match_columns(key, header)
        if not columns and not file_format.is_optional_column(key):
            raise InputError(
                f"{path}: there is no column '{key}' to state. {suggest(key, filter(None, header))}"
            )
        for column in columns:
            cells[column] = _format_stated_cell(header[column], units[column], statement)
            unit_cells[column] = ""
            if statement.role:
                roles[column] = strip_unit(cells[column])
    for column, cell in enumerate(cells if roles else ()):
        if column not in roles and strip_unit(cell) in roles.values():
            cells[column] = ""
    return cells, unit_cells, frozenset(roles)


def _normalise(text: str) -> str:
    return " ".join(text.casefold().split())


def _match_columns(key: str, header: Sequence[str]) -> list[int]:
    """Return the columns with the header `key`, or else with that name before a unit. `#3` is the third."""
    if exact := [column for column, cell in enumerate(header) if _normalise(cell) == _normalise(key)]:
        return exact
    if re.fullmatch(r"#[1-9]\d*", key):
        return [int(key[1:]) - 1] if int(key[1:]) <= len(header) else []
    return [
        column for column, cell in enumerate(header) if _normalise(split_any_unit(cell)[0]) == _normalise(key)
    ]


def _format_stated_cell(cell: str, unit_below: str, statement: ColumnFormat) -> str:
    """Return the header cell `NAME [UNIT]`. What the statement omits is taken from the file."""
    if statement.role == IGNORE:
        return ""
    name, file_unit = split_any_unit(cell)
    name_stem, ending = split_ending(name)
    unit = statement.unit or file_unit or unit_below or ending
    if statement.role:
        name = statement.role
        name_stem, ending = split_ending(name)
    if ending and can_convert(ending, unit):
        name = name_stem
    return f"{name} [{unit}]" if unit else name
