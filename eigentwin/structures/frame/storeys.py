"""The table of a shear building: for each storey its stiffness, and the mass of the floor on top of it."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eigentwin.formats.tables.reader import read_table, write_table
from eigentwin.formats.tables.table import TextTable
from eigentwin.formats.units import compute_conversion_factor
from eigentwin.platform.errors import InputError

MAX_STOREYS = 500
STOREY_HEADERS = ("storey", "story", "floor", "level")
COLUMNS = ("storey", "mass_kg", "stiffness_n_per_m")


class Storeys(NamedTuple):
    """(storeys,) each, from the ground up."""

    mass_kg: np.ndarray
    stiffness_n_per_m: np.ndarray


def read_storeys(path: Path) -> Storeys:
    """Rows may come in any order, so each is numbered. Units stand in the header or in a row below it."""
    table = read_table(path, [*COLUMNS, *STOREY_HEADERS, "mass", "stiffness"])
    if len(table.rows) > MAX_STOREYS:
        raise InputError(f"{path}: a frame may have {MAX_STOREYS} storeys. Give fewer rows.")
    if (storey_column := table.find(*STOREY_HEADERS)) is None:
        raise InputError(f"{path}: the header lacks storey. Add that column, with 1 for the lowest.")
    mass_column, mass_factor = _find_column(table, "mass", "kg")
    stiffness_column, stiffness_factor = _find_column(table, "stiffness", "N/m")
    columns = [mass_column, stiffness_column]
    values = table.read_numbers([storey_column, *columns])
    if sorted(values[:, 0]) != list(range(1, len(values) + 1)):
        raise InputError(f"{path}: number the {len(values)} storeys from 1 at the ground, each once.")
    invalid_cells = np.argwhere(~(values[:, 1:] > 0))
    if len(invalid_cells):
        row, index = invalid_cells[0]
        raise InputError(
            f"{table.format_location(row, columns[index])}: give a positive number; got "
            f"{values[row, 1 + index]:g}."
        )
    return Storeys(*(values[np.argsort(values[:, 0]), 1:] * [mass_factor, stiffness_factor]).T)


def write_storeys(path: Path, storeys: Storeys) -> None:
    write_table(path, COLUMNS, [[i, *row] for i, row in enumerate(np.transpose(storeys).tolist(), 1)])


def _find_column(table: TextTable, name: str, unit: str) -> tuple[int, float]:
    """Return a column's index, and the factor to `unit`."""
    for index, column in enumerate(table.names):
        if not table.units[index] and (
            match := re.fullmatch(rf"(?i){name}[ _]([a-z]+([ _]per[ _][a-z]+)?)", column)
        ):
            return index, compute_conversion_factor(
                re.sub("(?i)[ _]per[ _]", "/", match[1]), unit, f"{table.path}, column {column}"
            )
    index = table.index(name)
    return index, compute_conversion_factor(
        table.get_unit(index), unit, f"{table.path}, column {table.header[index]}"
    )
