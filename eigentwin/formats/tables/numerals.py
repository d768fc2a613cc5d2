"""Numbers from cells of text: decimal commas, marks for no reading, and numbers that read two ways."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigentwin.formats.tables.cells import Cells
from eigentwin.formats.tables.headers import NO_READING, NUMBER

_GROUPED = r"^[+−-]? *[1-9][0-9]{0,2}[.,][0-9]{3}$"
_SIGNED = r"^[+−-]? *[0-9]*"
_EXPONENT = r"[eEdD][+−-]?[0-9]+"
_MARKED = {mark: rf"{_SIGNED}[{mark}][0-9]+({_EXPONENT})?$" for mark in ".,"}
_DECISIVE = _MARKED | {".": rf"{_MARKED['.']}|{_SIGNED}[0-9]\.?{_EXPONENT}$"}
"""Numbers that show a mark to be the decimal one, unless they are `_GROUPED`."""
_CHUNK_CELLS = 10_000


def parse_numbers(
    cells: Cells, columns: Sequence[int], gaps: Sequence[float], stated_decimal: str = ""
) -> tuple[np.ndarray, set[str]]:
    """Return the values (rows, columns) and the marks, point or comma, that occur in them.

    NaN stands for no reading, and infinity for an invalid cell. With a `stated_decimal`, the other mark is a
    thousands separator.
    """
    values = np.empty((len(cells), len(columns)))
    marks: set[str] = set()
    for rows, block in cells.iter_blocks(columns):
        if stated_decimal:
            block = _remove_thousands_separators(block, stated_decimal)
        text = np.append(np.frombuffer(block.buffers()[2], np.uint8), np.uint8(0))
        marks |= {mark for mark in ".," if mark not in marks and (text == ord(mark)).any()}
        text += (text == ord(",")) * np.uint8(ord(".") - ord(","))
        parsed = _cast_floats(block, text)
        parsed[np.isin(parsed, gaps)] = np.nan
        values[rows] = parsed.reshape(len(columns), -1).T
    return values, marks


def find_ambiguous_number(
    cells: Cells, columns: Sequence[int], marks: set[str], default_mark: str
) -> tuple[int, int] | None:
    """Return the row, and the place among `columns`, of a number whose mark may be a thousands separator.

    Any cell of the table may show which is the decimal mark. If none does, or they disagree, it is the
    `default_mark` one, if any.
    """
    first = {mark: cell for mark in marks if (cell := _find(cells, columns, _MARKED[mark]))}
    decisive_marks = {mark for mark in first if _find(cells, columns, _DECISIVE[mark], _GROUPED)}
    if len(first) == 2:
        return first["." if decisive_marks == {","} else ","]
    if decisive_marks or not first:
        return None
    all_cells = Cells.from_columns(cells.table.columns)
    decisive_marks = {
        mark for mark in ".," if _find(all_cells, range(all_cells.width), _DECISIVE[mark], _GROUPED)
    }
    decimal = decisive_marks.pop() if len(decisive_marks) == 1 else default_mark
    return next((cell for mark, cell in first.items() if mark != decimal), None)


def _remove_thousands_separators(cells: pa.Array, decimal: str) -> pa.Array:
    """Remove the other mark where it groups three digits. Anywhere else it makes the cell invalid."""
    separator = "," if decimal == "." else "."
    pattern = rf"^[+−-]? *[1-9][0-9]{{0,2}}([{separator}][0-9]{{3}})+([{decimal}][0-9]*)?$"
    is_grouped = pc.match_substring_regex(cells, pattern)
    unmarked = pc.replace_substring(cells, separator, "")
    has_digit = pc.match_substring_regex(cells, "^[^#]*[0-9][^#]*$")
    return pc.if_else(
        is_grouped, unmarked, pc.if_else(has_digit, pc.replace_substring(cells, separator, "?"), cells)
    )


def _find(cells: Cells, columns: Sequence[int], pattern: str, unless: str = "^$") -> tuple[int, int] | None:
    """Return the row, and the place among `columns`, of a cell that matches."""
    for rows, block in cells.iter_blocks(columns):
        for start in range(0, len(block), _CHUNK_CELLS):
            matches = (
                pc.match_substring_regex(block.slice(start, _CHUNK_CELLS), p) for p in (pattern, unless)
            )
            if match_indices := pc.indices_nonzero(pc.and_not(*matches))[:1].to_pylist():
                position, row = divmod(start + match_indices[0], rows.stop - rows.start)
                return rows.start + row, position
    return None


def _cast_floats(cells: pa.Array, point_text: np.ndarray) -> np.ndarray:
    """Parse `cells`, whose bytes with decimal points are `point_text`. Infinity marks an invalid cell."""
    offsets = cells.buffers()[1]
    text = pa.py_buffer(point_text)

    def mask_cells(is_valid: np.ndarray) -> pa.Array:
        valid = pa.py_buffer(np.packbits(is_valid, bitorder="little"))
        return pa.Array.from_buffers(cells.type, len(cells), [valid, offsets, text])

    ends = np.frombuffer(offsets, np.int32, len(cells) + 1)
    is_regular = (ends[1:] > ends[:-1]) & (
        point_text.take(ends[1:] - 1) - ord("0") < 10
    )  # they end in a digit
    try:
        values = np.frombuffer(
            mask_cells(is_regular).cast(pa.float64()).buffers()[1], float, len(cells)
        ).copy()
    except pa.ArrowInvalid:
        values = np.empty(len(cells))
        is_regular[:] = False
    if not is_regular.all():
        irregular = mask_cells(~is_regular).drop_null().dictionary_encode()
        parsed = np.array([_parse_irregular_number(cell) for cell in irregular.dictionary.to_pylist()])
        values[~is_regular] = parsed[np.from_dlpack(irregular.indices).astype(int)]
    return values


def _parse_irregular_number(cell: str) -> float:
    cell = cell.casefold().replace("−", "-")
    if NUMBER.fullmatch(cell):
        return float(cell.replace("d", "e").replace(" ", ""))
    return np.nan if cell in NO_READING else np.inf
