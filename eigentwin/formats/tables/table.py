"""A table that has been read: its columns by name, and their numbers in any unit."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import SupportsIndex

import numpy as np

from eigentwin.formats.tables import numerals
from eigentwin.formats.tables.cells import Cells
from eigentwin.formats.tables.headers import NO_READING, append_units, count_numbers, normalise_name
from eigentwin.formats.tables.stated_columns import apply_stated_columns
from eigentwin.formats.units import (
    can_convert,
    compute_conversion_factor,
    is_case_sensitive,
    split_ending,
    split_unit,
)
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat, suggest_column, suggest_option

Column = str | int
"""A column's name, or its index from 0."""
_NO_NUMBER = (
    "is not a number. Write it without a unit or a thousands separator, or leave the cell empty if there is "
    "no reading. For another format, state --decimal or --skip-lines, or file_format in the study."
)
_AMBIGUOUS_NUMBER = (
    "may hold a decimal mark or a thousands separator, and the table's other numbers do not settle which. "
    "Use one decimal mark and no thousands separator: write 1250, or with a further decimal 1.2500. "
    + suggest_option("decimal", "point|comma")
)


@dataclass(frozen=True)
class TextTable:
    """The cells below a header. `lines` holds each row's line in the file.

    `columns` holds normalised names that end in their unit, wherever the file gave it: 'Load' over 'kN' and
    'Load [kN]' are both load_kn. `header` has them as written, and `names` and `units` their two parts.
    """

    path: Path
    columns: list[str]
    rows: Cells
    lines: np.ndarray
    header: list[str]
    names: list[str]
    units: list[str]
    """As written, or empty where a column has none."""
    file_header: list[str]
    """The header before the user's statements were applied, for messages."""
    stated_columns: frozenset[int] = frozenset()
    """The columns whose role the user has stated."""
    file_format: FileFormat = AUTO_FORMAT
    titles: list[list[str]] = field(default_factory=list)
    """The cells of the rows above the header, and of the notes below it."""
    gaps: tuple[float, ...] = ()
    """Numbers that mean no reading."""
    decimal: str = "."
    """The decimal mark where no number shows it, or empty if it may then be either."""
    is_decimal_stated: bool = False

    def read_text(self, column: Column, rows: int | None = None) -> list[str]:
        """Return a column's cells, or those of its first `rows`."""
        return list(self.rows.select(slice(rows)).take([self.index(column)]).to_pylist())

    def has_numbers(self, column: Column) -> bool:
        """Return whether most of a column's first readings are numbers.

        One bad cell must not make it text.
        """
        cells = [cell for cell in self.read_text(column, 50) if cell.casefold() not in NO_READING]
        if self.is_decimal_stated:
            cells = [cell.replace("," if self.decimal == "." else ".", "", 1) or cell for cell in cells]
        return 2 * count_numbers(cells) >= len(cells) > 0

    def read_numbers(self, columns: Sequence[Column]) -> np.ndarray:
        """Return (rows, columns) as written, with NaN for no reading or an absent column."""
        present = [
            at
            for at, c in enumerate(columns)
            if isinstance(c, int) or normalise_name(c) in self._indices_by_name
        ]
        indices = [self.index(columns[at]) for at in present]
        stated_decimal = self.decimal if self.is_decimal_stated else ""
        values, marks = numerals.parse_numbers(self.rows, indices, self.gaps, stated_decimal)

        def make_error(row: int, position: int, problem: str) -> InputError:
            cell = self.rows[row][indices[position]][:40]
            return InputError(f"{self.format_location(row, columns[present[position]])}: '{cell}' {problem}")

        if (is_invalid := np.isinf(values)).any():
            raise make_error(*divmod(int(is_invalid.argmax()), len(present)), _NO_NUMBER)
        if not stated_decimal and (
            ambiguous := numerals.find_ambiguous_number(self.rows, indices, marks, self.decimal)
        ):
            raise make_error(*ambiguous, _AMBIGUOUS_NUMBER)
        return scatter_columns(values, present, len(columns))

    def find(self, *names: str) -> int | None:
        """Return the column with the first of these names, in any unit. A stated role precedes a header."""
        matches = [
            (name, columns) for name in names if (columns := self._indices_by_stem.get(normalise_name(name)))
        ]
        stated = [match for match in matches if self.stated_columns.intersection(match[1])]
        if not matches:
            return None
        name, columns = (stated or matches)[0]
        return self._require_unique(columns, name)

    def get_unit(self, column: Column) -> str:
        """Return a column's unit, from brackets, the units row or an ending such as _mm.

        Empty if it has none.
        """
        index = self.index(column)
        return self.units[index] or split_ending(self.names[index])[1]

    def read_converted(self, columns: Sequence[Column], to: str, default: str = "") -> np.ndarray:
        """Return (rows, columns) in the unit `to`.

        A column without one has the user's `default`, or is rejected.
        """
        indices = [self.index(column) for column in columns]
        return self.read_numbers(indices) * [self.get_factor(index, to, default) for index in indices]

    def get_factor(self, column: int, to: str, default: str = "") -> float:
        """Return the factor from a column's unit, or from `default` if it has none, to the unit `to`."""
        try:
            return compute_conversion_factor(
                self.get_unit(column) or default, to, self.describe_column(column)
            )
        except InputError as error:
            raise InputError(f"{error} {suggest_column(self.file_header[column], '[UNIT]')}") from None

    def read_labelled(self, labels: Sequence[str]) -> np.ndarray:
        """Return (rows, labels), NaN where absent.

        A label such as mass_kg takes 'Mass [g]' and converts it.
        """
        matches = [self._find_label(label) for label in labels]
        present = [position for position, is_match in enumerate(matches) if is_match]
        values = self.read_numbers([f[0] for f in matches if f]) * [f[1] for f in matches if f]
        return scatter_columns(values, present, len(labels))

    def has(self, label: str) -> bool:
        """Return whether `read_labelled` finds it."""
        return self._find_label(label) is not None

    def select(self, rows: np.ndarray) -> "TextTable":
        """Return some rows, by index or by mask."""
        return replace(self, rows=self.rows.select(rows), lines=self.lines[rows])

    def format_location(self, row: SupportsIndex, column: Column) -> str:
        name = column if isinstance(column, str) else self.file_header[column] or column + 1
        return f"{self.path}, line {self.lines[int(row)]}, column {name}"

    def describe_column(self, column: int) -> str:
        """Return the start of a message about a whole column."""
        return f"{self.path}, column {self.get_column_key(column)}"

    def get_column_key(self, column: int) -> str:
        """Return what selects a column in `--column`: its header, or `#N` if that is empty or repeated."""
        header = self.file_header[column]
        return header if header and self.file_header.count(header) == 1 else f"#{column + 1}"

    def get_prefix_factor(self, column: int, to: str) -> float:
        """Return the factor for a column whose normalised name ends in `to`. Case is lost there: mN, MN."""
        return self.get_factor(column, to) if can_convert(self.get_unit(column), to) else 1.0

    def index(self, column: Column) -> int:
        if isinstance(column, int):
            return column
        if normalise_name(column) in self._indices_by_name:
            return self._require_unique(self._indices_by_name[normalise_name(column)], column)
        if (index := self.find(column)) is None:
            remedy = suggest(column, filter(None, self.header))
            raise InputError(f"{self.path}: the header has no column '{column}'. {remedy}")
        return index

    def _require_unique(self, indices: list[int], name: str) -> int:
        if len(indices) > 1 and len(name) == 1:  # image correlation writes X in mm beside x in pixels
            indices = [index for index in indices if self.names[index] == name] or indices
        if len(indices) > 1:
            raise InputError(
                f"{self.path}: the header has {name} twice. Remove one, or pass "
                f"--column '#{indices[-1] + 1}=ignore'."
            )
        return indices[0]

    def _find_label(self, label: str) -> tuple[int, float] | None:
        stem, to = split_ending(label)
        if normalise_name(label) in self._indices_by_name:
            return self.index(label), self.get_prefix_factor(self.index(label), to)
        if (index := self.find(label, stem)) is None:
            return None
        if not to:
            return (index, 1.0) if normalise_name(self.names[index]) == normalise_name(label) else None
        name_unit = split_ending(self.names[index])[1]
        location = self.describe_column(index)
        if name_unit and self.units[index] and can_convert(name_unit, self.units[index]):
            raise InputError(
                f"{location}: its name says {name_unit}, and its unit {self.units[index]}. Give one."
            )
        return index, self.get_factor(index, to)

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        return _group_indices(enumerate(self.columns))

    @cached_property
    def _indices_by_stem(self) -> dict[str, list[int]]:
        short = _group_indices(
            (index, normalise_name(split_ending(name)[0])) for index, name in enumerate(self.names)
        )
        return short | _group_indices((index, normalise_name(name)) for index, name in enumerate(self.names))


def build_table(
    path: Path,
    header: list[str],
    below: list[str],
    cells: Cells,
    lines: Sequence[int] | np.ndarray,
    file_format: FileFormat = AUTO_FORMAT,
) -> TextTable:
    """Build the table with this `header`, the units `below` it, and the columns stated in `file_format`."""
    file_header = [re.sub(r"""^(["'])(.*)\1$""", r"\2", re.sub(r"\s*\n\s*", " ", cell)) for cell in header]
    below = [*below, *[""] * len(header)][: len(header)]
    header, below, stated_columns = apply_stated_columns(path, file_header, below, file_format)
    names = []
    units = []
    for cell, unit_below in zip(header, below, strict=True):
        name, unit = split_unit(cell)
        if not unit and "_" in cell and is_case_sensitive(cell.rpartition("_")[2]):
            name, unit = split_ending(cell)
        if (
            unit
            and unit_below not in ("", "-", unit)
            and not (can_convert(unit, unit_below) and compute_conversion_factor(unit, unit_below, "") == 1)
        ):
            raise InputError(
                f"{path}, column {cell}: the row below gives another unit, {unit_below}. Give one."
            )
        names.append(name)
        units.append(unit or unit_below)
    columns = append_units([n if u else h for h, n, u in zip(header, names, units, strict=True)], units)
    return TextTable(
        path,
        columns,
        cells,
        np.asarray(lines),
        header,
        names,
        units,
        file_header,
        stated_columns,
        file_format,
    )


def format_missing_columns(path: Path, missing: Sequence[str]) -> str:
    """Return the error message for a table that lacks the columns `missing`."""
    more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
    return (
        f"{path}: the header lacks {', '.join(missing[:3])}{more}. Check the spelling. If that was not "
        "measured, keep its column with empty cells, or pass --partial. If the file names it differently, "
        f"state that with --column 'HEADER={missing[0]}', or under file_format.columns in the study."
    )


def reduce_by_group(
    path: Path, name: str, values: np.ndarray, lines: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return (owners,): the value that stands on any of the rows of each owner, such as a specimen, or
    NaN.
    """
    filled_rows = np.flatnonzero(~np.isnan(values))
    first = np.full(groups.max() + 1, -1)
    first[groups[filled_rows[::-1]]] = filled_rows[::-1]
    if len(invalid_rows := filled_rows[values[filled_rows] != values[first[groups[filled_rows]]]]):
        row = invalid_rows[0]
        raise InputError(
            f"{path}, line {lines[row]}: the {name} differs from line {lines[first[groups[row]]]}. Give one "
            "value. A second structure needs its own file, or in a modal table a column named specimen."
        )
    return np.where(first < 0, np.nan, values[first])


def scatter_columns(values: np.ndarray, present: Sequence[int], width: int) -> np.ndarray:
    """Return (rows, width), with the columns of `values` at the rising places `present`, and NaN in the
    others.
    """
    if len(present) == width:
        return values
    padded = np.full((len(values), width), np.nan)
    padded[:, present] = values
    return padded


def _group_indices(pairs: Iterable[tuple[int, str]]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for index, name in pairs:
        groups.setdefault(name, []).append(index)
    return groups
