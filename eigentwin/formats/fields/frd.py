"""CalculiX result files, in ASCII or binary, after the section "Result Format" of the cgx manual.

The libraries that read them all need VTK.
"""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigentwin.formats.fields.results import Array, Results, Step, split_component
from eigentwin.formats.tables.cells import slice_strings
from eigentwin.platform.errors import InputError

_ELEMENTS: dict[int, tuple[str, Any]] = {
    1: ("hexahedron", range(8)),
    2: ("wedge", range(6)),
    3: ("tetra", range(4)),
    4: ("hexahedron20", [*range(12), *range(16, 20), *range(12, 16)]),
    5: ("wedge15", [*range(9), *range(12, 15), *range(9, 12)]),
    6: ("tetra10", range(10)),
    7: ("triangle", range(3)),
    8: ("triangle6", range(6)),
    9: ("quad", range(4)),
    10: ("quad8", range(8)),
    11: ("line", range(2)),
    12: ("line3", range(3)),
}
"""By cgx's number of each type: meshio's name, and the file's nodes in VTK's order."""
_SHORT, _LONG, _SINGLE, _DOUBLE = range(4)
_SIZES = np.array([0, *(len(order) for _, order in _ELEMENTS.values())])
_MODAL = {2: "mode at {:g} Hz", 4: "buckling factor {:g}"}


def read_frd(path: Path) -> Results:
    """Read the mesh of a CalculiX result file. Its steps are parsed on demand."""
    with _translate_errors(path):
        return _parse(path, io.BytesIO(path.read_bytes()))


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, IndexError, KeyError, EOFError) as error:
        raise InputError(
            f"{path}: not a whole CalculiX result file ({error!s:.80}). Check that the solve ran to its end."
        ) from None


def _parse(path: Path, file: io.BytesIO) -> Results:
    """Read the node and element blocks, and index the result blocks by step."""
    numbers = np.empty(0, int)
    points = np.empty((0, 3))
    elements = dict[str, np.ndarray]()
    steps = dict[bytes, tuple[str, dict[str, Any]]]()
    step = ""
    while (line := file.readline()).strip() != b"9999":
        if not line:
            raise EOFError("it ends early")
        if line.startswith(b"    2C"):
            if len(numbers):
                raise ValueError("it holds a second mesh")
            count, record_format = _parse_block_header(line)
            numbers, points = _parse_records(
                _read_block(file, count, 3, record_format), count, 3, record_format
            )
        elif line.startswith(b"    3C"):
            elements = _read_elements(file, *_parse_block_header(line))
        elif line.startswith(b"    1PSTEP"):
            step = f"*STEP {int(line[48:60])}, "
        elif line.startswith(b"  100C"):
            value = float(line[12:24].replace(b",", b"."))
            count = int(line[24:36].strip() or 0)
            kind = int(line[56:58])
            record_format = int(line[73:75])
            name, components = _read_result_header(file)
            block = _read_block(file, count, len(components), record_format)
            title = step + _MODAL.get(kind, "time {:g}").format(value)
            steps.setdefault(line[6:24] + line[58:63], (title, {}))[1][name] = (
                block,
                count,
                components,
                record_format,
            )
    if not len(numbers):
        raise ValueError("it has no nodes")
    order = np.argsort(numbers)

    def find_rows(requested_nodes: np.ndarray) -> np.ndarray:
        indices = order[np.searchsorted(numbers[order], requested_nodes).clip(0, len(order) - 1)]
        if (numbers[indices] != requested_nodes).any():
            raise ValueError("it uses a node that it does not list")
        return indices

    @_translate_errors(path)
    def read_arrays(blocks: dict[str, Any]) -> dict[str, Array]:
        result = {}
        for name, (block, count, components, record_format) in blocks.items():
            node_numbers, values = _parse_records(block, count, len(components), record_format)
            full = np.full((len(numbers), len(components)), np.nan)
            full[find_rows(node_numbers)] = values
            quantity = (
                "stress" if "STRESS" in name or name == "ZZSTR" else "strain" if "STRAIN" in name else name
            )
            parts = tuple(split_component(part)[1] or part for part in components)
            result[name] = Array(full, parts, quantity=quantity, shear="tensor")
        return result

    cells = {name: find_rows(nodes) for name, nodes in elements.items()}
    step_list = [Step(title, partial(read_arrays, blocks)) for title, blocks in steps.values()]
    return Results(points, cells, step_list)


def _parse_block_header(line: bytes) -> tuple[int, int]:
    """Return the record count and the format of a node or element block.

    An ASCII block may omit its count.
    """
    *count, record_format = map(int, line[6:].split())
    if not count and record_format >= _SINGLE:
        raise ValueError("a binary block has no record count")
    return sum(count), record_format


def _read_result_header(file: io.BytesIO) -> tuple[str, list[str]]:
    """Return a result's name and its stored components.

    Those marked as derived, such as ALL, are not stored.
    """
    line = file.readline()
    parts = [file.readline() for _ in range(int(line[13:18]))]
    return line[5:13].decode().strip(), [p[5:13].decode().strip() for p in parts if p[33:38].strip() != b"1"]


def _read_block(file: io.BytesIO, count: int, width: int, record_format: int) -> memoryview:
    """Return the next `count` binary records, or the lines before the next -3."""
    data = file.getvalue()
    start = file.tell()
    if record_format >= _SINGLE:
        end = file.seek(start + count * _make_record_dtype(width, record_format).itemsize)
    elif end := data.find(b"\n -3", start - 1) + 1:
        file.seek(end)
    else:
        raise EOFError("it ends early")
    return memoryview(data)[start:end]


def _split_lines(block: memoryview) -> tuple[pa.Array, pa.Array]:
    """Return all lines, and which of them start a record under -1. The others continue one under -2."""
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
    lines = pc.ascii_rtrim_whitespace(slice_strings(block, np.r_[0, ends]))
    return lines, pc.starts_with(lines, " -1")


def _slice_columns(lines: pa.Array, start: int, stop: int = 200) -> bytes:
    """Return the characters `start` to `stop` of each line, concatenated."""
    return bytes(pc.binary_slice(lines.view(pa.large_binary()), start, stop).buffers()[2])


def _parse_fixed_width(text: bytes, width: int, dtype: type) -> np.ndarray:
    """Parse concatenated numbers of `width` characters each."""
    words = pc.ascii_trim_whitespace(slice_strings(text, np.arange(0, len(text) + 1, width)))
    return np.from_dlpack(words.cast(pa.from_numpy_dtype(np.dtype(dtype))))


def _make_record_dtype(width: int, record_format: int) -> np.dtype:
    return np.dtype([("number", "<i4"), ("values", "<f4" if record_format == _SINGLE else "<f8", (width,))])


def _parse_records(
    block: memoryview, count: int, width: int, record_format: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the node numbers (count,) and their values (count, width)."""
    if record_format >= _SINGLE:
        records = np.frombuffer(block, _make_record_dtype(width, record_format), count)
        return records["number"].astype(int), records["values"].astype(float)
    size = 5 if record_format == _SHORT else 10
    (lines, first) = _split_lines(block)
    numbers = _parse_fixed_width(_slice_columns(lines.filter(first), 3, 3 + size), size, int)
    text = _slice_columns(lines, 3 + size)
    if count and count != len(numbers):
        raise ValueError(f"a block has {len(numbers)} records, and its header says {count}")
    if b"," in text:  # in columns of fixed width, a comma can only be a decimal mark
        text = text.replace(b",", b".")
    if len(text) == 12 * width * len(numbers):
        return numbers, _parse_fixed_width(text, 12, float).reshape(-1, width).copy()
    # Some Windows builds write three digits of exponent, which widens the columns.
    values = [float(value) for value in re.findall(rb"-?\d\.\d+E[+-]\d{3}", text)]
    return numbers, np.reshape(values, (len(numbers), width))


def _read_elements(file: io.BytesIO, count: int, record_format: int) -> dict[str, np.ndarray]:
    """Return the node numbers (elements, nodes) of each type."""
    if record_format >= _SINGLE:
        type_codes = []
        parts = []
        for _ in range(count):
            type_codes.append(int.from_bytes(file.read(16)[4:8], "little"))
            parts.append(file.read(4 * len(_ELEMENTS[type_codes[-1]][1])))
        kinds = np.array(type_codes, int)
        nodes = np.frombuffer(b"".join(parts), "<i4")
    else:
        size = 5 if record_format == _SHORT else 10
        (lines, first) = _split_lines(_read_block(file, count, 0, record_format))
        kinds = _parse_fixed_width(_slice_columns(lines.filter(first), 3 + size, 8 + size), 5, int)
        nodes = _parse_fixed_width(_slice_columns(lines.filter(pc.invert(first)), 3), size, int)
    if len(nodes) != (sizes := _SIZES[kinds]).sum():
        raise ValueError("its elements lack nodes")
    starts = np.cumsum(sizes) - sizes
    types = {kind: _ELEMENTS[kind] for kind in dict.fromkeys(kinds.tolist())}
    return {name: nodes[starts[kinds == kind, None] + order] for kind, (name, order) in types.items()}
