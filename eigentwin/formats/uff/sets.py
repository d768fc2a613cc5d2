"""Splitting a universal file into data sets, and reading their numbers.

pyuff is not used for reading: it takes any line that ends in -1 for a delimiter, drops a set that is cut
short, reads columns at fixed widths whatever they hold, and never counts a function's values.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigentwin.formats.tables.cells import decode_text, read_bytes, slice_strings, split_part
from eigentwin.platform.errors import InputError

SUFFIXES = (".uff", ".unv", ".ufb", ".uf", ".buf", ".bunv", ".uff58")
_START = re.compile(rb"(?:\xef\xbb\xbf)?[\s\0\x1a]*-1 *\r?\n *(\d{1,5})([bB]?)(?=\s)")
_END = re.compile(rb"\n {0,4}-1 *\r?$", re.MULTILINE)
_BINARY_END = re.compile(rb" {4}-1 *\r?(?=\n|\Z)")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|[+-]?nan")
_HEADER_LINES = {55: 8, 58: 11, 2414: 13}
_HEADER_ONLY_KINDS = (18, 156, 164, 2420)
"""These are all header. Of the sets that have no `_HEADER_LINES` either, such as nodes, all is body."""
_NUMBER_TRANSLATION = bytes.maketrans(bytes([*range(32), *b"DdE"]), b" " * 32 + b"eee")
_TRAILING_BLANKS = re.compile(rb"[\s\0\x1a]*\Z")


@dataclass
class DataSet:
    """One data set. `kind` is its number, and `lines` are the header's lines that follow it.

    `body` is the text of the values after them, or a binary function's values.

    `length` and `force` are the sizes, in m and N, of the units in force, or None if the file gives none.
    """

    path: Path
    kind: int
    line: int
    lines: list[str] = field(default_factory=list)
    body: bytes | np.ndarray = b""
    length: float | None = None
    force: float | None = None

    def build_error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}, data set {self.kind}: {problem}")

    def parse_numbers(self, *lines: str) -> np.ndarray:
        """Return the numbers in some lines, at any widths, touching or not, with E or D exponents."""
        return self._read(" ".join(lines).encode())

    def parse_record(self, index: int, count: int) -> list[float]:
        """Return the first `count` numbers of the header line `index`. Missing ones are 0, as in Fortran."""
        return [*self.parse_numbers(self.lines[index]).tolist(), *[0.0] * count][:count]

    def parse_values(self) -> np.ndarray:
        """Return the numbers of the body."""
        return self.body if isinstance(self.body, np.ndarray) else self._read(self.body)

    def parse_records(self, width: int) -> np.ndarray:
        """Return (records, width), from a body that holds only whole records."""
        if len(values := self.parse_values()) % width:
            raise self.build_error(
                f"its {len(values)} numbers are no whole records of {width}. Export it again."
            )
        return values.reshape(-1, width)

    def _read(self, data: bytes) -> np.ndarray:
        data = data.translate(_NUMBER_TRANSLATION).strip()
        try:
            parsed = pc.ascii_split_whitespace(slice_strings(data, [0, len(data)])).values.cast(pa.float64())
            values = np.from_dlpack(parsed).copy()
        except pa.ArrowInvalid:
            text = data.decode(errors="replace").lower()
            # Numbers may fill their columns and touch. Fortran drops the E of a long exponent.
            text = re.sub(r"(\.\d+)([+-]\d{3})(?![\d.])", r"\1e\2", text)
            text = re.sub(r"(e[+-]\d{2,3}?)(?=\d\.)", r"\1 ", text)
            words = re.sub(r"(?<=\d)(?=[+-])", " ", text).split()
            if invalid_words := [word for word in words if not _NUMBER.fullmatch(word)]:
                word = invalid_words[0]
                raise self.build_error(f"'{word[:30]}' is not a number. Export the file again.") from None
            values = np.array(words, dtype=float)
        if np.isinf(values).any():
            raise self.build_error("a value is infinite. Export the file again.")
        return values


def is_universal(path: Path) -> bool:
    """Return whether the file starts as a universal file does, or is named like one."""
    file = split_part(path)[0]
    if file.suffix.casefold() in SUFFIXES or not file.is_file():
        return file.suffix.casefold() in SUFFIXES
    with file.open("rb") as opened:
        return bool(_START.match(opened.read(400)))


def read_sets(path: Path, encoding: str | None = None) -> list[DataSet]:
    """Return every data set of a file, each with the units in force. `encoding` is that of its labels."""
    sets = list(_split(path, read_bytes(split_part(path)[0]), encoding))
    for data_set in sets:
        if any(data_set.lines) and len(data_set.lines) < _HEADER_LINES.get(data_set.kind, 0):
            raise data_set.build_error("its header is cut short. Export the file again.")
    units = {
        data_set.line: _parse_unit_scales(data_set)
        for data_set in sets
        if data_set.kind in (156, 164) and any(data_set.lines)
    }
    sizes = next(iter(units.values()), (None, None))
    for data_set in sets:
        sizes = units.get(data_set.line, sizes)
        data_set.length, data_set.force = sizes
    return sets


def _parse_unit_scales(units: DataSet) -> tuple[float, float]:
    factors = units.parse_numbers(*units.lines[1:])[:2]
    if len(factors) < 2 or not (factors > 0).all():
        raise units.build_error(
            "it needs positive factors for length and force. Export the file with its units."
        )
    return 1 / float(factors[0]), 1 / float(factors[1])


def _split(path: Path, data: bytes, encoding: str | None) -> Iterator[DataSet]:
    """Yield each data set between its two delimiter lines, with its header decoded."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")) or (encoding or "").startswith(("utf-16", "utf-32")):
        data = decode_text(path, data, encoding)
        encoding = None
    data = data if b"\n" in data else data.replace(b"\r", b"\n")
    position = 0
    line = 1
    while position == 0 or not _TRAILING_BLANKS.match(data, position):
        start = _START.match(data, position)
        if not start and (delimiter := _END.search(data, position)):  # text outside the sets means nothing
            start = _START.match(data, delimiter.start())
        if not start:
            raise InputError(
                f"{path}, line {line + (position > 0)}: no data set starts here. A universal file has -1 on "
                "a line before and after each. Export it again."
            )
        line += data.count(b"\n", position, start.end())
        data_set = DataSet(path, int(start[1]), line)
        body = data.find(b"\n", start.end()) + 1 or len(data)
        if start[2]:
            end = _read_binary_function(data_set, data, start.end(), encoding)
        elif match := _END.search(data, body - 1):
            text = data[body : match.start()].rstrip() + b"\n"
            end = match.end()
            data_set.body = text.split(
                b"\n", -1 if data_set.kind in _HEADER_ONLY_KINDS else _HEADER_LINES.get(data_set.kind, 0)
            )[-1]
            data_set.lines = _decode_lines(path, text[: len(text) - len(data_set.body)], encoding)
        else:
            raise data_set.build_error("the file ends inside it. Copy or export the whole file.")
        yield data_set
        position = end
        line = line + data.count(b"\n", start.end(), end)


def _decode_lines(path: Path, text: bytes, encoding: str | None) -> list[str]:
    # Channel names and units may come in different encodings.
    decoded = b"\n".join(decode_text(path, line, encoding) for line in text.split(b"\n")).decode()
    return [
        line.rstrip() for line in re.sub(r"[\0-\t\v-\x1f\x85\u2028\u2029]", " ", decoded).split("\n")[:-1]
    ]


def _parse_data_form(function: DataSet) -> tuple[int, int, bool, int]:
    """Return a function's data type, its number of points, whether they are even, and the numbers for
    each.
    """
    form = function.parse_numbers(function.lines[6]) if len(function.lines) >= 11 else np.zeros(0)
    if len(form) < 3 or form[0] not in (2, 4, 5, 6) or not form[1] > 0:
        raise function.build_error("its header gives no data type, or no number of points. Export it again.")
    return int(form[0]), int(form[1]), bool(form[2]), 1 + (form[0] > 4) + (not form[2])


def _read_binary_function(data_set: DataSet, data: bytes, start: int, encoding: str | None) -> int:
    """Give a 58b set its lines, and its values as its body. Returns where it ends."""
    head = re.compile(rb"([^\n]*)\n((?:[^\n]*\n){11})").match(data, start)
    if data_set.kind != 58 or not head:
        raise data_set.build_error("it is binary, and no whole function. Export the file as ASCII.")
    data_set.lines = _decode_lines(data_set.path, head[2], encoding)
    layout = head[1].split()
    if layout[:1] not in ([b"1"], [b"2"]) or layout[1:2] != [b"2"]:
        raise data_set.build_error("its numbers are not in IEEE format. Export the file as ASCII.")
    (kind, points, is_even, width) = _parse_data_form(data_set)
    order = "<" if layout[0] == b"1" else ">"
    size = 8 if kind in (4, 6) else 4
    # The standard keeps an uneven abscissa in single precision. Some programs write it like the values.
    shortest = points * (size * width - (size - 4) * (not is_even))
    end = _BINARY_END.search(data, min(head.end() + shortest, len(data)))
    length = end.start() - head.end() if end else -1
    first = size if length >= points * size * width else 4
    record = np.dtype([(f"f{i}", f"{order}f{size if i or is_even else first}") for i in range(width)])
    if not end or length - points * record.itemsize > np.clip(points * record.itemsize // 4, 2, 80):
        raise data_set.build_error(
            f"its bytes are not the {points} points of its header. Copy it in binary mode."
        )
    values = np.frombuffer(data, record, points, head.end())
    data_set.body = np.column_stack([values[name] for name in record.names or ()]).astype(float).ravel()
    return end.end()


def read_function_values(data_set: DataSet) -> tuple[np.ndarray, np.ndarray]:
    """Return a function's abscissa and ordinate."""
    (kind, points, is_even, width) = _parse_data_form(data_set)
    values = data_set.parse_values()
    extra_values = values[points * width :]
    last = bytes(data_set.body[-400:]).rstrip().split(b"\n")[-2:]
    full = len(last) == 2 and len(last[0].rstrip()) == len(last[1])  # a last line may be filled up
    if len(values) < points * width or len(extra_values) > 5 or (extra_values.any() and not full):
        raise data_set.build_error(
            f"it holds {len(values) / width:g} points, and its header says {points}. Export it again."
        )
    columns = values[: points * width].reshape(points, width).T
    start, step = (*data_set.parse_numbers(data_set.lines[6])[3:5], 0, 0)[:2]
    x = start + step * np.arange(points, dtype=float) if is_even else columns[0]
    return x, columns[-2] + 1j * columns[-1] if kind > 4 else columns[-1]
