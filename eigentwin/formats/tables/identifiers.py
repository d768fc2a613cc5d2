"""The specimen and the time of each row of a table, from its columns or from the notes above it."""

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from eigentwin.formats.tables.clocks import find_time_columns, find_timestamp_columns, is_time_name
from eigentwin.formats.tables.headers import normalise_name
from eigentwin.formats.tables.table import TextTable
from eigentwin.formats.tables.timestamps import has_date, is_timestamp
from eigentwin.platform.reading import Identifiers

_SPECIMEN_NAME = re.compile(r"specimen(_(id|no|nr|number|name|label))?")
_ID_NAME = re.compile(r"((sample|structure|part|test)_)?(id|name)|serial(_(no|number))?")
_NOTE = re.compile(r"[#%\s]*([^\W\d][\w .]*?)\s*[:=]\s*(.*)")


def find_specimen_column(
    table: TextTable, excluded: Collection[int] = (), allow_ids: bool = True
) -> int | None:
    """Return the column named like `specimen`, or with `allow_ids` also one named like `id` or `serial`."""
    for pattern in [_SPECIMEN_NAME, _ID_NAME] if allow_ids else [_SPECIMEN_NAME]:
        columns = [
            i
            for i, name in enumerate(table.names)
            if i not in excluded and pattern.fullmatch(normalise_name(name))
        ]
        if columns:
            return min(
                columns, key=lambda column: (column not in table.stated_columns, len(table.names[column]))
            )
    return None


def fill_down(table: TextTable, column: int | None) -> list[str]:
    """Return a column's cells, with each empty one replaced by the one above. All are empty for None."""
    if column is None:
        return [""] * len(table.rows)
    cells = table.read_text(column)
    for row in range(1, len(cells)):
        cells[row] = cells[row] or cells[row - 1]
    return cells


def parse_notes(notes: Iterable[Sequence[str]]) -> tuple[str, str]:
    """Return the specimen and the time in rows such as `Specimen: B2`, `Date,2026-03-12` or a bare date.

    Each is empty if no row has it. A date and a time of day in separate rows are joined.
    """
    specimens = []
    timestamps = []
    for row in notes:
        cells = [cell for cell in row if cell]
        if not cells:
            continue
        line = " ".join(cells)
        match = _NOTE.fullmatch(cells[0])
        key = match[1] if match else cells[0]
        values = [match[2], *cells[1:]] if match and match[2] else cells[1:]
        value = " ".join(dict.fromkeys(values))
        if _SPECIMEN_NAME.fullmatch(normalise_name(key)) and value:
            specimens.append(value)
        elif is_time_name(key) and is_timestamp(value):
            timestamps.append(value)
        elif is_timestamp(line):
            timestamps.append(line)
    date = next(filter(has_date, timestamps), "")
    time_of_day = "" if ":" in date else next((text for text in timestamps if not has_date(text)), "")
    return next(iter(specimens), ""), f"{date} {time_of_day}".strip()


def find_identifying_time_columns(
    table: TextTable, excluded: Collection[int], allow_numbers: bool
) -> list[int]:
    """Return the columns whose joined cells are a row's time: timestamps, or else the first time column."""
    columns = find_time_columns(table, excluded)
    return (
        find_timestamp_columns(table, columns)
        or [column for column in columns if allow_numbers or not table.has_numbers(column)][:1]
    )


def read_identifiers(
    table: TextTable,
    reading_columns: Collection[int],
    rows: Sequence[int] | np.ndarray | None = None,
    allow_ids: bool = True,
) -> Identifiers:
    """Return the specimen and the time of each of `rows`, by default all. A column precedes the notes.

    `reading_columns` are excluded. See `find_specimen_column` for `allow_ids`.
    """
    indices = np.arange(len(table.rows)) if rows is None else np.asarray(rows, dtype=int)
    noted_specimen, noted_time = parse_notes(table.titles)
    specimen_column = find_specimen_column(table, reading_columns, allow_ids)
    specimens = [noted_specimen] * len(indices)
    if specimen_column is not None:
        cells = fill_down(table, specimen_column)
        specimens = [cells[row] or noted_specimen for row in indices]
    time_columns = find_identifying_time_columns(table, reading_columns, allow_numbers=not noted_time)
    selected = table.select(indices)
    cell_rows = (
        zip(*map(selected.read_text, time_columns), strict=True) if time_columns else [()] * len(indices)
    )
    times = [" ".join(cells).strip() or noted_time for cells in cell_rows]
    return Identifiers(specimens if any(specimens) else (), times if any(times) else ())


def read_file_identifiers(table: TextTable, reading_columns: Collection[int]) -> Identifiers:
    """Return the specimen and the time of a table that is one measurement: the first of each that it has."""
    identifiers = read_identifiers(table, reading_columns, range(min(len(table.rows), 100)), allow_ids=False)
    return Identifiers([*filter(None, identifiers.specimens)][:1], [*filter(None, identifiers.times)][:1])
