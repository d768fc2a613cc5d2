"""Which measurement each row of a modal table belongs to, with its specimen and time."""

from collections.abc import Collection
from typing import NamedTuple

from eigentwin.formats.modes.columns import MODE
from eigentwin.formats.tables.identifiers import (
    fill_down,
    find_identifying_time_columns,
    find_specimen_column,
    parse_notes,
)
from eigentwin.formats.tables.table import TextTable


class RowIdentifiers(NamedTuple):
    """Per row. keys: equal within one measurement. specimens, times: as the file gives them, or empty."""

    keys: list[str]
    specimens: list[str]
    times: list[str]


def identify_rows(
    table: TextTable, value_columns: Collection[int], label_columns: Collection[int | None]
) -> RowIdentifiers:
    """Group the rows by the column `specimen`, or else by the columns before `mode` if modes repeat.

    `label_columns` identify a row within a measurement, beside `mode` and `test`: its point and direction.
    A specimen whose modes repeat at several times has a measurement for each time.
    """
    mode = table.find(*MODE)
    label_columns = [mode, table.find("test"), *label_columns]
    labels = list(zip(*(fill_down(table, column) for column in label_columns), strict=True))
    excluded = {*value_columns, *(column for column in label_columns if column is not None)}
    noted_specimen, noted_time = parse_notes(table.titles)
    time_columns = find_identifying_time_columns(table, excluded, allow_numbers=not noted_time)
    times = _join_columns(table, time_columns)
    specimen_column = find_specimen_column(table, excluded, allow_ids=False)
    specimens = fill_down(table, specimen_column)
    keys = specimens
    if specimen_column is None and mode is not None:
        leading = [column for column in range(mode) if column not in excluded and table.names[column]]
        candidates = _join_columns(table, leading, with_names=True)
        if _is_grouping_key(candidates, labels):
            keys = candidates
            leading = [column for column in leading if column not in time_columns]
            specimens = _join_columns(table, leading, with_names=len(leading) > 1)
        elif (id_column := find_specimen_column(table, excluded)) is not None:
            ids = fill_down(table, id_column)
            specimens = ids if len(set(ids)) == 1 else specimens
    timed_keys = [f"{key} {time}".strip() for key, time in zip(keys, times, strict=True)]
    if mode is not None and _is_grouping_key(timed_keys, list(zip(keys, labels, strict=True))):
        keys = timed_keys
    return RowIdentifiers(
        keys,
        [timestamp or noted_specimen for timestamp in specimens],
        [timestamp or noted_time for timestamp in times],
    )


def _join_columns(table: TextTable, columns: list[int], with_names: bool = False) -> list[str]:
    """Return each row's cells of `columns` as one text, optionally each after its column's header."""
    if not columns:
        return [""] * len(table.rows)
    rows = zip(*(fill_down(table, column) for column in columns), strict=True)
    if not with_names:
        return [" ".join(row).strip() for row in rows]
    headers = [table.header[column] for column in columns]
    return [", ".join(map("{} {}".format, headers, row)) for row in rows]


def _is_grouping_key(keys: list[str], labels: list) -> bool:
    """Return whether `labels` repeat, and are unique within each of `keys`. A row count is no such key."""
    are_repeated = len(set(labels)) < len(labels) and len(set(keys)) < len(keys)
    return are_repeated and len(set(zip(keys, labels, strict=True))) == len(labels)
