"""Where a table's names, units and values start, among the title lines and notes that loggers write."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby, islice

from eigentwin.formats.units import is_case_sensitive, is_known_unit, split_ending, split_unit

TITLE_LINES = 1000
TITLE_BYTES = 300_000
NUMBER = re.compile(r"(?:[+-] *)?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eEdD][+-]?[0-9]+)?")
NO_READING = frozenset(
    {"", "-", "--", "---", "–", "—", "na", "n/a", "n.a.", "#n/a", "#nv", "nan", "-nan", "null", "{null}"}
    | {"none", "overflow", "overload", "overrange", "offscale", "off scale", "-1.#ind", "1.#qnan"}
    | {"+++++++", "-------", "burnout", "+nan", "nan(ind)", "-nan(ind)"}
)
_UNIT_DELIMITER = re.compile("/| [-–] | in |, ")
_PUNCTUATION = re.compile(r"[\W_]+")

Rows = Sequence[Sequence[str]]
Score = Callable[[list[str]], int]


def normalise_name(name: str) -> str:
    """Return a name without its case and punctuation: 'Frequency (Hz)' is frequency_hz."""
    return _PUNCTUATION.sub("_", name.casefold()).strip("_")


def strip_unit(cell: str) -> str:
    """Return a plain name without its unit: 'Frequency (Hz)' and frequency_hz are frequency."""
    return normalise_name(split_ending(split_unit(cell)[0])[0])


def count_numbers(cells: Sequence[str]) -> int:
    """Return how many of `cells` are numbers."""
    return sum(1 for cell in cells if NUMBER.fullmatch(cell.replace("−", "-")))


def take_head_lines(lines: Iterable[str]) -> list[str]:
    """Return the lines in which to search for the header: up to a run of lines without words, or to the
    limits.
    """
    first = []
    size = 0
    run = 0
    for line in islice(lines, TITLE_LINES + 10):
        first.append(line)
        size += len(line)
        if line.strip(" \t\r\n,;|"):
            run = 0 if re.search(r"[^\W\d_]{2}", line) else run + 1
        if run > 30 or (size > TITLE_BYTES and len(first) > 10):
            break
    return first


def parse_unit_row(cells: Sequence[str]) -> list[str] | None:
    """Return the units in a row, if that is what it holds: no number, and half of its words known units."""
    stripped = [re.sub(r"^\[(.*)\]$|^\(([^()]*)\)$", r"\1\2", cell).strip() for cell in cells]
    stripped = [
        "" if normalise_name(cell) in ("unit", "units", "none", "ts", "rn") else cell for cell in stripped
    ]
    words = [cell for cell in stripped if cell.casefold() not in NO_READING and cell != "1"]
    if count_numbers([cell for cell in cells if cell != "1"]) or not words:
        return None
    if "1" in cells and (not all(map(is_known_unit, words)) or all(len(word) == 1 for word in words)):
        return None  # a first row of labels, such as 1 and N
    units = [
        word for word in words if is_known_unit(word) and not re.fullmatch(r"[A-Z]\d|[a-z]1", word)
    ]  # not G1
    return stripped if 2 * len(units) >= len(words) else None


def append_units(cells: Sequence[str], units: Sequence[str]) -> list[str]:
    """Return normalised names that end in their units. A unit of - or 1 adds nothing."""
    names = []
    for cell, unit in zip(cells, [*units, *[""] * len(cells)], strict=False):
        name = normalise_name(cell)
        ending = {"1": "", "%": "percent"}.get(unit, normalise_name(unit))
        if is_case_sensitive(unit):  # a column in mPa must not have the name of one in MPa
            ending = unit
        names.append(
            f"{name}_{ending}" if name and ending and not f"_{name}".endswith(f"_{ending}") else name
        )
    return names


def find_header_by_names(rows: Rows, names: set[str], score_header: Score) -> tuple[float, int]:
    """Return the score and the index of the first row with most of the `names`, plus what
    `score_header` counts in it.
    """
    best = (0, 0)
    for index, cells in enumerate(rows):
        row_names = set(map(normalise_name, cells))
        if cells and not count_numbers(cells[-1:]) and (units := _find_units_below(rows, index)):
            row_names.update(append_units(cells, units))
        row_names.update(
            normalise_name(re.split(r"[\[(]", cell)[0]) for cell in cells if cell.endswith(("]", ")"))
        )
        row_names.update(
            normalise_name(split_unit(cell)[0]) for cell in cells if _UNIT_DELIMITER.search(cell[:80])
        )
        best = max(best, (len(names & row_names) + score_header(list(cells)), -index))
    return best[0], -best[1]


def find_header_by_shape(rows: Rows) -> tuple[float, int]:
    """Return the fraction of numbers in the largest block of rows that hold any, and the index of its header.

    The header is as wide as the block. It is the first such row with units below it, or else the nearest.
    """
    counts = {index: count_numbers(cells) for index, cells in enumerate(rows) if _has_content(cells)}
    blocks = [list(block) for has, block in groupby(counts, key=lambda index: counts[index] > 0) if has]
    if not blocks:
        return 0, 0
    block = max(blocks, key=lambda block: sum(counts[index] for index in block))
    filled = [sum(map(bool, rows[index])) for index in block]
    fraction = sum(counts[index] for index in block) / sum(filled)
    width = sorted(filled)[len(filled) // 2]
    candidates = [
        index
        for index in counts
        if index < block[0]
        and not counts[index]
        and sum(map(bool, rows[index])) >= width - (not rows[index][0])
    ]
    for index in candidates:
        if _find_units_below(rows, index) and not rows[index][0].endswith(":"):
            start = index + 1 + find_body_start(rows[index + 1 :])[1]
            if not any(map(_has_content, rows[start : block[0]])):
                return fraction, index
    if candidates:
        return fraction, candidates[-1]
    has_numbered_header = (
        len(block) > 1 and counts[block[0]] < counts[block[1]] and not count_numbers(rows[block[0]][:1])
    )
    # A header may have empty cells, as under a name that spans a real and an imaginary part.
    above = rows[block[0] - 1] if block[0] else []
    if not has_numbered_header and len(above) >= width and 2 * sum(map(bool, above)) > width:
        return fraction, block[0] - 1
    return fraction * has_numbered_header, block[0]


def has_matching_rows(rows: Rows, header_index: int) -> bool:
    """Return whether some row below the header has more than one cell, as the header has."""
    below = [row for row in rows[header_index + 1 : header_index + 20] if any(row)]
    return len(rows[header_index]) == 1 or not below or any(len(row) > 1 for row in below)


def find_body_start(rows: Rows) -> tuple[list[str], int]:
    """Return the units in the `rows` below a header, if any, and the index of the first row of values.

    Notes may follow the units, up to an empty line or as rows without a digit. No row with a number is
    skipped.
    """
    first = next((index for index, cells in enumerate(rows) if any(cells)), 0)
    if rows and all(re.fullmatch(r"-*|\[-\]", cell) for cell in rows[first]):  # no units, or a rule
        return [], first + 1
    if not rows or (units := parse_unit_row(rows[first])) is None:
        return [], 0
    start = first + 1
    values = next((index for index in range(start, len(rows)) if count_numbers(rows[index])), start)
    start = max((index + 1 for index in range(start, values) if not any(rows[index])), default=start)
    while start < values and _is_note(rows[start]):
        start += 1
    return units, start


def parse_catman_layout(lines: Sequence[str]) -> tuple[str, int, int] | None:
    """Return the separator, the header's index and that of the first values, if these lines are HBM
    catman's.
    """
    if not lines or not lines[0].startswith("HBM_CATMAN"):
        return None
    layout = r"(?P<titles>.*?^SEPARATOR: *(?P<code>9|32|44|59|124)\s.*?\n\n+)\S.*?\n\n"
    if match := re.match(layout, "".join(lines), re.DOTALL | re.MULTILINE):
        return chr(int(match["code"])), match["titles"].count("\n"), match[0].count("\n")
    return None


def _find_units_below(rows: Rows, index: int) -> list[str] | None:
    below = next((cells for cells in rows[index + 1 : index + 3] if any(cells)), None)
    return parse_unit_row(below) if below and not count_numbers(below[-1:]) - (below[-1] == "1") else None


def _has_content(cells: Sequence[str]) -> bool:
    return any(cell.casefold() not in NO_READING for cell in cells)


def _is_note(cells: Sequence[str]) -> bool:
    words = [cell for cell in cells if cell.casefold() not in NO_READING]
    return 2 * len(words) >= sum(map(bool, cells)) and not re.search(r"[\d#]", "".join(words))
