"""Rejecting rows that look like readings and are none: a logger's settings, totals and further blocks."""

import re
from collections.abc import Collection, Sequence
from itertools import groupby, pairwise

import numpy as np
import pyarrow.compute as pc

from eigentwin.formats.tables.headers import NO_READING, count_numbers, normalise_name
from eigentwin.formats.tables.identifiers import find_specimen_column
from eigentwin.formats.tables.table import TextTable
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import suggest_option

SUMMARY_LABEL = re.compile(r"(grand_)?totals?|sum|summe|gesamt|mean|average|avg|mittelwert|median")
_SETTING_LABEL = re.compile(
    r"(measuring_)?range|offset|gain|(gau?ge|k|cal|scale)_fa[ck]tor|calibration_(coeff|factor)\w*|resistance"
    r"|sensitivity|std_?dev|standard_deviation"
)
_NUMBER_WITH_UNIT = re.compile(r"[\d.,]+ ?[^\W\d_]+")
_STEP_NAME = re.compile(r"(\w+_)?(step|case|stage)(_\w+)?")
_LABEL_NAME = re.compile(r"(\w+_)?(step|case|stage|run|trial|label|name|condition)(_(no|nr|number|id))?")
_STATISTIC_LABEL = re.compile(r"(max|min)(imum)?|std|sd|sigma|delta|diff(erence)?")
_CHANNEL_LIST_NAME = re.compile(r"(\w+_)?(ch|channels?|kanal|kanäle|sensors?|gau?ges?)(_[^\W\d]+)*")
_ROUNDING_TOLERANCE = 2e-3
"""Of a sum or a mean, relative to its largest term: spreadsheets save three or four digits."""


def make_row_error(table: TextTable, row: int, problem: str) -> InputError:
    """Return the error for a row that may not be a measurement."""
    line = table.lines[row]
    return InputError(f"{table.path}, line {line}: {problem}. {suggest_option('skip_lines', str(line))}")


def is_label_column(table: TextTable, column: int) -> bool:
    """Return whether a column's name says that it holds labels, which may mix numbers and words."""
    is_named = bool(_LABEL_NAME.fullmatch(table.columns[column]))
    return not table.get_unit(column) and (is_named or column == find_specimen_column(table))


def reject_labelled_rows(table: TextTable, reading_columns: Collection[int]) -> None:
    """Raise InputError for a row whose first cell is a summary label, or a word among numbers or times.

    Loggers write `Range` or `Offset` there, and spreadsheets `Mean`. Load steps may have any name. A
    label column such as `Run` may have words below its first number, unless their row is a summary.
    """
    column = next(
        (
            index
            for index, name in enumerate(table.file_header)
            if name or table.rows.is_filled([index]).any()
        ),
        0,
    )
    is_ignored = table.file_header[column] and not table.names[column]
    if column in reading_columns or is_ignored:
        return
    has_label_name = _LABEL_NAME.fullmatch(table.columns[column])
    last_row = len(table.rows) - 1
    last_label = normalise_name(table.rows[last_row][column])
    if has_label_name and (not last_label or SUMMARY_LABEL.fullmatch(last_label)):
        _reject_computed_row(table, reading_columns, last_row)
    if _STEP_NAME.fullmatch(table.columns[column]):
        return
    cells = table.rows.take([column])
    if np.frombuffer(cells.buffers()[2], np.uint8).max(initial=0) < ord("A"):  # no letter at all
        return
    word_rows = pc.indices_nonzero(pc.match_substring_regex(cells, r"^(?:[^\pL\pN]*|\d/\d )\pL")).to_pylist()
    if not word_rows:
        return
    texts = cells.to_pylist()
    word_rows = [row for row in word_rows if texts[row].casefold() not in NO_READING]
    number_count = sum(text[:1].isdigit() and not _NUMBER_WITH_UNIT.fullmatch(text) for text in texts)
    is_numbered = number_count >= max(len(word_rows), 2)
    has_free_labels = table.columns[column].startswith(("specimen", "mode", "test"))
    first_number_row = next((row for row, text in enumerate(texts) if text[:1].isdigit()), len(texts))
    is_id = column == find_specimen_column(table)
    for row in word_rows:
        label = normalise_name(texts[row])
        is_setting = _SETTING_LABEL.fullmatch(label) and texts.count(texts[row]) == 1
        is_summary = len(texts) > 2 and (SUMMARY_LABEL.fullmatch(label) or is_setting)
        is_label = has_free_labels or (is_id and re.search(r"\d", texts[row]))
        if not is_summary and (is_label or not is_numbered):
            continue
        is_later_label = row > first_number_row and has_label_name
        if is_summary or _STATISTIC_LABEL.fullmatch(label) or not is_later_label:
            error = make_row_error(
                table, row, f"the row '{texts[row][:40]}' looks like a setting or a summary"
            )
            raise InputError(
                f"{error} If it is a measurement, use --column '{table.get_column_key(column)}=step'."
            )
        if row in (word_rows[0], last_row):
            _reject_computed_row(table, reading_columns, row)


def _reject_computed_row(table: TextTable, reading_columns: Collection[int], row: int) -> None:
    """Raise InputError if the readings in `row` are the sum or the mean of those above."""
    head = table.select(np.arange(row + 1))
    reject_summary_row(head, head.read_numbers(list(filter(table.has_numbers, reading_columns))))


def reject_summary_row(table: TextTable, values: np.ndarray) -> None:
    """Raise InputError if the last row of `values` (rows, columns) is the sum or the mean of those above."""
    is_filled = ~np.isnan(values[-1])
    above = values[:-1, is_filled]
    if len(above) < 3 or is_filled.sum() < 2 or np.isnan(above).all(axis=0).any():
        return
    # Repeated tests of one structure agree with their mean, to within their scatter.
    scatter = np.nanstd(above, axis=0)
    tolerance = np.minimum(_ROUNDING_TOLERANCE * np.nanmax(abs(above), axis=0), scatter / 100)
    for name, summary in (("sum", np.nansum(above, axis=0)), ("mean", np.nanmean(above, axis=0))):
        if scatter.any() and (abs(values[-1, is_filled] - summary) <= tolerance).all():
            raise make_row_error(table, len(values) - 1, f"the row is the {name} of the rows above. Skip it")


def find_block_above(rows: Sequence[Sequence[str]], header_index: int) -> range | None:
    """Return the indices of a block of readings above the header, with the header that it has itself.

    That is two or more rows of numbers, either as wide as the header or under one of the header's names.
    A list of channels, numbered consecutively under a name such as `Channel`, is no such block.
    """
    header = [cell for cell in rows[header_index] if cell]

    def is_readings(index: int) -> bool:
        cells = [cell for cell in rows[index] if cell]
        return (
            len(cells) > 1 and cells[0][:1] in "0123456789+-." and count_numbers(cells[1:]) == len(cells) - 1
        )

    for is_block, group in groupby(range(header_index), key=is_readings):
        indices = list(group)
        if not is_block or len(indices) < 2:
            continue
        names_above = {cell for row in rows[max(indices[0] - 2, 0) : indices[0]] for cell in row}
        is_as_wide = sum(map(bool, rows[indices[0]])) == len(header)
        if names_above.intersection(header) or (is_as_wide and not _is_channel_list(rows, indices)):
            return range(max(indices[0] - 1, 0), indices[-1] + 1)
    return None


def _is_channel_list(rows: Sequence[Sequence[str]], indices: Sequence[int]) -> bool:
    """Return whether the rows `indices` are numbered consecutively, under a name such as `Channel`."""
    numbers = [rows[index][0] for index in indices]
    if not indices[0] or not all(map(str.isdecimal, numbers)):
        return False
    name = next(filter(None, rows[indices[0] - 1]), "")
    is_consecutive = all(int(second) == int(first) + 1 for first, second in pairwise(numbers))
    return is_consecutive and bool(_CHANNEL_LIST_NAME.fullmatch(normalise_name(name)))
