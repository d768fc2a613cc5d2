"""Tables as people and loggers save them: delimited text, workbooks and Parquet, with titles and units."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from eigentwin.formats.tables import headers
from eigentwin.formats.tables.cells import (
    Cells,
    decode_text,
    read_bytes,
    read_parquet,
    read_sheet,
    split_part,
)
from eigentwin.formats.tables.delimited import DelimitedText, clear_lines
from eigentwin.formats.tables.headers import normalise_name
from eigentwin.formats.tables.labview import LabViewFile
from eigentwin.formats.tables.rows import find_block_above
from eigentwin.formats.tables.table import TextTable, build_table
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat, suggest_option

_SCPI_OVERLOADS = (9.9e37, -9.9e37, 9.91e37)
"""What SCPI instruments write for infinity and for NaN.

They count as gaps in a table with titles or units.
"""
_CATMAN_GAP = -1e6
_AMBIGUOUS_DECIMAL_SEPARATORS = ";\t"
"""The separators with which spreadsheets save where the point may be a thousands separator."""
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class NoHeaderError(InputError):
    """No row of the file can be its header."""


def read_table(
    path: Path,
    expected: Iterable[str] = (),
    score_header: headers.Score | None = None,
    sheet: str | None = None,
    file_format: FileFormat = AUTO_FORMAT,
) -> TextTable:
    """Read the table under the row with the most `expected` names, plus what `score_header` returns for it.

    With neither, it is the file's largest block of numbers. A `sheet` may also be named as FILE#SHEET.
    """
    file, part = split_part(path)
    data = read_bytes(file)
    if data.startswith(_WORKBOOK_SIGNATURES):
        return _read_workbook(
            path, read_sheet(file, sheet or part), list(expected), score_header, file_format
        )
    if sheet or part:
        raise InputError(f"{file}: not a workbook, so it has no sheet '{sheet or part}'. Leave that out.")
    if data.startswith(b"PAR1") and data.endswith(b"PAR1"):
        header, units, cells = read_parquet(file)
        table = build_table(path, header, units, cells, cells.rows + 1, file_format)
        return _drop_empty_rows(table.select(~_is_skipped(table.lines, file_format)), 1)
    text = clear_lines(decode_text(path, data, file_format.encoding), file_format.get_skipped_ranges())
    if labview := LabViewFile.parse(path, text):
        return _read_labview(path, labview, file_format)
    return _read_text(path, DelimitedText(path, text), list(expected), score_header, file_format)


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV, with NaN as an empty cell, and no text that a spreadsheet would run as a formula."""

    def format_cell(value: object) -> object:
        if isinstance(value, str):
            return f"'{value}" if value.startswith(("=", "+", "-", "@")) else value
        return "" if isinstance(value, float) and np.isnan(value) else value

    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(map(format_cell, row) for row in [columns, *rows])


def _is_skipped(lines: np.ndarray, file_format: FileFormat) -> np.ndarray:
    is_skipped = np.zeros(len(lines), dtype=bool)
    for skipped in file_format.get_skipped_ranges():
        is_skipped |= (skipped.start <= lines) & (lines < skipped.stop)
    return is_skipped


def _read_workbook(
    path: Path,
    rows: list[list[str]],
    expected: list[str],
    score_header: headers.Score | None,
    file_format: FileFormat,
) -> TextTable:
    """Build the table from a worksheet's `rows` of text."""
    for index in np.flatnonzero(_is_skipped(np.arange(1, len(rows) + 1), file_format)):
        rows[index] = []
    head = [
        [cell.strip() for cell in row] for row in rows[: len(headers.take_head_lines(map(" ".join, rows)))]
    ]
    _, header_index = _find_header(path, {"": head}, expected, score_header, file_format)
    units, titles, first_index = _split_around_header(head, header_index)
    if rows[header_index] in rows[first_index:]:
        raise _make_repeated_header_error(
            path, header_index + 1, rows.index(rows[header_index], first_index) + 1
        )
    cells = Cells.from_rows(rows[first_index:], len(head[header_index]))
    table = build_table(
        path, head[header_index], units, cells, range(first_index + 1, len(rows) + 1), file_format
    )
    return _drop_empty_rows(_add_titles(table, titles), header_index + 1)


def _read_labview(path: Path, labview: LabViewFile, file_format: FileFormat) -> TextTable:
    text = DelimitedText(path, labview.data)
    header_line = labview.segments[0].line
    header, units = labview.get_header()
    body = text.body(labview.separator, header_line, len(header))
    table = build_table(path, header, units, body.cells, body.lines, file_format)
    table = _add_titles(table, list(filter(any, text.rows(labview.separator)[: header_line - 1])))
    table = replace(
        table, decimal=file_format.decimal or labview.decimal, is_decimal_stated=bool(file_format.decimal)
    )
    return labview.add_axis(_drop_empty_rows(table, header_line, body.counts))


def _read_text(
    path: Path,
    text: DelimitedText,
    expected: list[str],
    score_header: headers.Score | None,
    file_format: FileFormat,
) -> TextTable:
    """Build the table from delimited text, determining the separator unless it is stated."""
    if catman_layout := headers.parse_catman_layout(text.lines):
        separator, header_index, first_index = catman_layout
        head = text.rows(separator)
        header = [re.sub(r" CH=\d+$", "", cell) for cell in head[header_index]]
        units = head[header_index + 1]
        titles = list(filter(any, head[:header_index] + head[header_index + 2 : first_index]))
    else:
        separators = [file_format.separator] if file_format.separator else text.list_separators()
        heads = {separator: text.rows(separator) for separator in separators}
        separator, header_index = _find_header(path, heads, expected, score_header, file_format)
        header = heads[separator][header_index]
        units, titles, first_index = _split_around_header(heads[separator], header_index)
    if repeated_line := text.find_repetition(header_index, first_index):
        raise _make_repeated_header_error(path, header_index + 1, repeated_line)
    body = text.body(separator, first_index, len(header))
    table = _add_titles(build_table(path, header, units, body.cells, body.lines, file_format), titles)
    usual_decimal = "" if separator in _AMBIGUOUS_DECIMAL_SEPARATORS and not catman_layout else "."
    table = replace(
        table, decimal=file_format.decimal or usual_decimal, is_decimal_stated=bool(file_format.decimal)
    )
    return _drop_empty_rows(table, header_index + 1, body.counts)


def _make_repeated_header_error(path: Path, header_line: int, repeated_line: int) -> InputError:
    return InputError(
        f"{path}, line {repeated_line}: a second block starts here, under the header of line {header_line} "
        "again. To join the blocks, skip this line and the notes around it. To read one block, skip the "
        f"other. {suggest_option('skip_lines', 'FIRST-LAST')}"
    )


def _split_around_header(head: list[list[str]], header_index: int) -> tuple[list[str], list[list[str]], int]:
    """Return the units, the titles and notes, and the index of the first row of values."""
    units, skipped_count = headers.find_body_start(head[header_index + 1 :])
    first_index = header_index + 1 + skipped_count
    notes = list(filter(any, head[header_index + 1 : first_index]))[1:]
    return units, [*filter(any, head[:header_index]), *notes], first_index


def _add_titles(table: TextTable, titles: list[list[str]]) -> TextTable:
    """Attach the titles, and the numbers that mean no reading in a logger's file."""
    gaps: tuple[float, ...] = _SCPI_OVERLOADS if titles or any(table.units) else ()
    # A catman file that a spreadsheet has saved again keeps its first cell, and its marker for no reading.
    if titles and titles[0][0].startswith("HBM_CATMAN"):
        gaps += (_CATMAN_GAP,)
    return replace(table, titles=titles, gaps=gaps)


def _select_header(
    heads: dict[str, list[list[str]]], scores: dict[str, tuple[float, int]]
) -> tuple[str, int] | None:
    """Return the separator and the row index with the best score, or None if every score is 0."""

    def rank(separator: str) -> tuple[float, int, bool]:
        score, index = scores[separator]
        return score, -index, len(heads[separator][index]) > 1 and separator != " "

    best = max((separator for separator in scores if scores[separator][0]), key=rank, default=None)
    return None if best is None else (best, scores[best][1])


def _find_header(
    path: Path,
    heads: dict[str, list[list[str]]],
    expected: list[str],
    score_header: headers.Score | None,
    file_format: FileFormat,
) -> tuple[str, int]:
    """Return the separator and the header's row index, given the file's first rows under each separator."""
    names = {normalise_name(name) for name in [*expected, *file_format.columns] if not name.startswith("#")}
    best = None
    if names or score_header:
        scores = {
            key: headers.find_header_by_names(rows, names, score_header or (lambda _: 0))
            for key, rows in heads.items()
        }
        best = _select_header(heads, scores)
    # Split at the wrong separator, a header may still show a name, but its rows do not match it.
    is_misaligned = best is not None and not headers.has_matching_rows(heads[best[0]], best[1])
    if is_misaligned or (best is None and (file_format.columns or not (expected or score_header))):
        by_shape = _select_header(
            heads, {key: headers.find_header_by_shape(rows) for key, rows in heads.items()}
        )
        if best is None or (by_shape and by_shape[0] != best[0] and by_shape[1] >= best[1]):
            best = by_shape
    if best is None:
        examples = f"{', '.join(expected[:4])}{', ...' if len(expected) > 4 else ''}"
        content = f"columns named {examples}" if expected else "a line of names above the numbers"
        raise NoHeaderError(
            f"{path}: found no header line. Save the table as CSV in UTF-8, with {content}. Or state its "
            "format with --column HEADER=ROLE, --separator and --encoding, or as file_format in the study."
        )
    separator, index = best
    rows = heads[separator]
    index = rows.index(rows[index])  # the first block's header, so that a later one is seen as a repetition
    if block := find_block_above(rows, index):
        lines = f"{block.start + 1}-{block.stop}"
        raise InputError(
            f"{path}, lines {lines}: a block of numbers precedes a second block, whose header is on line "
            f"{index + 1}. Skip one of them. {suggest_option('skip_lines', lines)}"
        )
    return separator, index


def _drop_empty_rows(table: TextTable, header_line: int, cell_counts: np.ndarray | None = None) -> TextTable:
    """Return the table without empty rows and comments. Other rows' `cell_counts` must match the header."""
    is_row = table.rows.is_filled(range(len(table.columns)))
    if cell_counts is not None:
        named = [index for index, name in enumerate(table.columns) if name]
        ends_in_comment = bool(named) and table.columns[named[-1]] in ("comment", "comments")
        width = max(named, default=0) + (not ends_in_comment)
        is_short = is_row & (cell_counts < width)
        is_row[is_short] = [not cell.startswith("#") for cell in table.select(is_short).read_text(0)]
        is_ragged = (is_row & is_short) | (cell_counts > len(table.columns))
        if is_ragged.any():
            row = is_ragged.argmax()
            raise InputError(
                f"{table.path}, line {table.lines[row]}: {cell_counts[row]} cells under a header of "
                f"{width}. Give every row one cell per column, empty where there is no reading. Or state "
                "--separator or --skip-lines, or file_format in the study."
            )
    if not is_row.any():
        raise InputError(f"{table.path}: no rows below the header on line {header_line}. Add the readings.")
    return table.select(is_row)
