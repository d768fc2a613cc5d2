"""Delimited text. Its first lines are split one by one, to find the header, and its body by Arrow."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow

from eigentwin.formats.tables.cells import MAX_BYTES, Cells
from eigentwin.formats.tables.headers import count_numbers, take_head_lines
from eigentwin.platform.errors import InputError

_SEPARATORS = ",;\t| "
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
csv.field_size_limit(max(MAX_BYTES, csv.field_size_limit()))  # under a wrong separator, a line is one cell


@dataclass(frozen=True)
class Body:
    """The rows below a header, at its width. lines: (rows,), the one in which each ends.

    counts: (rows,), how many cells each had. Empty ones past the header's width do not count.
    """

    cells: Cells
    lines: np.ndarray
    counts: np.ndarray


class DelimitedText:
    """UTF-8 text. `lines` are its first lines, among which the header must be."""

    def __init__(self, path: Path, data: bytes) -> None:
        # Without the end mark of DOS, or the zeros with which a logger fills a file.
        self._data = data.rstrip(b"\0\x1a")
        self._path = path
        first = take_head_lines(match[0].decode() for match in _LINE.finditer(self._data))
        self._starts = np.cumsum([0, *(len(line.encode()) for line in first)])
        self.lines = _join_wrapped_cells([line.rstrip("\r\n").replace("\0", "?") + "\n" for line in first])

    def list_separators(self) -> list[str]:
        """Return those worth trying.

        All that are not in `lines` give the same single column, so one serves.
        """
        absent_marks = [mark for mark in _SEPARATORS if not any(mark in line for line in self.lines)]
        return [mark for mark in _SEPARATORS if mark not in absent_marks[1:]]

    def rows(self, separator: str) -> list[list[str]]:
        """Return the cells of `lines`. A header may be written as a comment."""
        lines = [re.sub(r"^[#%] +(?=\w)", "", line) for line in self.lines]
        rows = [_split(line, separator) for line in lines]
        return _join_split_names(lines, rows) if separator == " " else rows

    def find_repetition(self, header_index: int, start_index: int) -> int | None:
        """Return the number of the first line from `start_index` on that repeats the header line."""
        header = self._data[self._starts[header_index] : self._starts[header_index + 1]]
        start = self._starts[min(start_index, len(self.lines))]
        # Searching for one byte is many times faster, and numbers hold no letter but the exponent's.
        letter = re.search(rb"[A-CF-Za-cf-z]", header)
        if letter and self._data.find(letter[0], start) < 0:
            return None
        position = self._data.find(header[-1:] + header, start - 1)
        if position < 0 or not header.endswith((b"\n", b"\r")):
            return None
        return self._data.count(header[-1:], 0, position) + 2

    def body(self, separator: str, start: int, width: int) -> Body:
        """Return all that follows the first `start` lines."""
        while start > 1 and self.lines[start - 1] == "\n":  # it may stand for the start of a wrapped cell
            start -= 1
        width_counts = Counter(len(_split(line, separator)) for line in self.lines[start:] if line.strip())
        modal_width = max(width_counts, key=width_counts.__getitem__, default=width)
        quoted = self._data.find(b'"', self._starts[start]) >= 0
        remainder = memoryview(self._data)[self._starts[start] :]
        if quoted:  # the empty row at the end is lost in a quote that stays open
            remainder = memoryview(bytes(remainder).replace(b"\r\n", b"\n").replace(b"\r", b"\n") + b"\n\n")
        text = _strip_padding(np.frombuffer(remainder, np.uint8), separator, quoted)
        breaks = self._data.count(b"\n" if b"\n" in self._data else b"\r", self._starts[start])
        if breaks * max(modal_width, width) > MAX_BYTES:
            raise InputError(
                f"{self._path}: {breaks:,} lines of {max(modal_width, width):,} cells. Split it."
            )
        regular, irregular_texts = self._parse_rows(text, separator, modal_width, quoted)
        blank = [pa.repeat("", len(regular))] * (width - modal_width) if width > modal_width else []
        cells = Cells.from_columns([*regular.table.columns[:width], *blank])
        counts = np.where(regular.is_filled(range(width, modal_width)), modal_width, min(modal_width, width))
        if irregular_texts:
            irregular_rows = [_split(row, separator) for row in irregular_texts.values()]
            numbers = list(irregular_texts)
            order = np.argsort(
                np.r_[np.delete(np.arange(len(regular) + len(irregular_rows)), numbers), numbers]
            )
            table = pa.concat_tables([cells.table, Cells.from_rows(irregular_rows, width).table]).take(order)
            irregular_counts = [
                len(row) if any(row[width:]) else min(len(row), width) for row in irregular_rows
            ]
            cells = Cells.from_columns(table.columns)
            counts = np.r_[counts, irregular_counts][order]
        heights = np.ones(len(cells), dtype=int)
        if quoted and np.count_nonzero(text == ord("\n")) > len(cells):
            heights += sum(np.asarray(pc.count_substring(column, "\n")) for column in cells.table.columns)
            if any(cells[-1]):
                line = start + heights[:-1].sum() + 1
                raise InputError(f"{self._path}, line {line}: a quote is never closed. Close or remove it.")
        return Body(cells, start + np.cumsum(heights), counts)

    def _parse_rows(
        self, text: np.ndarray, separator: str, width: int, quoted: bool
    ) -> tuple[Cells, dict[int, str]]:
        """Return the rows of `width` cells, and by its index the text of each other row."""
        irregular_texts: dict[int, str] = {}

        def set_aside(row: arrow.InvalidRow) -> str:
            irregular_texts[row.number - 1] = row.text
            return "skip"

        names = list(map(str, range(width)))
        block_size = min(max(2**20, 20_000 * width), MAX_BYTES)
        try:
            table = arrow.read_csv(
                pa.py_buffer(text if len(text) else b"\n"),
                # With threads, rows that are set aside have no number.
                arrow.ReadOptions(use_threads=False, column_names=names, block_size=block_size),
                arrow.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=quoted,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                arrow.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, pa.string()), null_values=[]
                ),
            )
        except pa.ArrowInvalid:
            raise InputError(
                f"{self._path}: a row runs on for over {block_size:,} bytes. Close its quotes, and save the "
                "table as CSV in UTF-8."
            ) from None
        return Cells(table, np.arange(len(table))), irregular_texts


def clear_lines(data: bytes, line_ranges: Sequence[range]) -> bytes:
    """Return `data` with the lines of `line_ranges`, counted from 1, emptied.

    All lines keep their numbers.
    """
    if not line_ranges:
        return data
    lines = data.splitlines()
    for line_range in line_ranges:
        indices = slice(line_range.start - 1, line_range.stop - 1)
        lines[indices] = [b""] * len(lines[indices])
    return b"\n".join([*lines, b""])


def _join_split_names(lines: list[str], rows: list[list[str]]) -> list[list[str]]:
    """Split a line of names at wider gaps, or not before a unit, if it then is as wide as the numbers.

    Between spaces, a name such as `solid.mises (MPa) @ t=1` would otherwise make several columns.
    """
    widths = Counter(sum(map(bool, row)) for row in rows[-10:] if count_numbers(row))
    width = max(widths, key=widths.__getitem__, default=0)
    for index, (line, row) in enumerate(zip(lines, rows, strict=True)):
        if 0 < width < sum(map(bool, row)) and '"' not in line and not count_numbers(row[:1]):
            splits = (
                re.split(gap, line.strip()) for gap in (r" {2,}", r"(?<![@,]) +(?![ (\[@])(?![^(\[]*[)\]])")
            )
            rows[index] = next((cells for cells in splits if len(cells) == width), row)
    return rows


def _split(row: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([row], delimiter=separator, skipinitialspace=True), [])]


def _strip_padding(text: np.ndarray, separator: str, quoted: bool) -> np.ndarray:
    """Remove the leading spaces that Arrow would take for separators, or that hide a cell's quote."""
    if separator == " ":
        before = np.r_[np.uint8(ord("\n")), text][:-1]
        return text[
            (text != ord(" ")) | ((before != ord(" ")) & (before != ord("\n")) & (before != ord("\r")))
        ]
    padding = rf' (?<![^{separator}\r\n] ) *(?=")'.encode()
    return np.frombuffer(re.sub(padding, b"", text.data), np.uint8) if quoted else text


def _join_wrapped_cells(lines: list[str]) -> list[str]:
    """Join a quoted cell of up to four lines, as spreadsheets save wrapped text, on its last line."""
    for index in range(len(lines)):
        if lines[index].count('"') % 2 and re.search(r'(^|[,;\t])"[^"]*$', lines[index]):
            end = next(
                (end for end in range(index + 1, min(index + 4, len(lines))) if '"' in lines[end]), None
            )
            if end is not None and re.match(r'[^"]*"([,;\t]|$)', lines[end]):
                joined = "".join(line.replace("\n", " ") for line in lines[index:end]) + lines[end]
                lines[index : end + 1] = [*["\n"] * (end - index), joined]
    return lines
