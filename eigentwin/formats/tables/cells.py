"""From a file to rows of text cells, which Arrow holds column by column. Workbooks and Parquet are here.

`pa.array`, `pa.scalar` and `to_numpy` import pandas, which would take a fifth of a cold prediction. So a
plain table goes to Arrow and back through buffers.
"""

import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.file_format import suggest_option

MAX_BYTES = 200_000_000
MAX_CELLS = 40_000_000
_FE_REMEDY = "Export the field as .vtu, or as a table of x, y, z and the stresses."
_LOG_REMEDY = "Export it as CSV or XLSX."
_PROPRIETARY_FORMATS = {
    ".odb": ("Abaqus", _FE_REMEDY),
    ".fil": ("Abaqus", _FE_REMEDY),
    ".rst": ("ANSYS", _FE_REMEDY),
    ".op2": ("Nastran", _FE_REMEDY),
    ".mph": ("COMSOL", _FE_REMEDY),
    ".tdms": ("National Instruments", _LOG_REMEDY),
    ".mat": ("MATLAB", _LOG_REMEDY),
    ".dxd": ("Dewesoft", _LOG_REMEDY),
    ".d7d": ("Dewesoft", _LOG_REMEDY),
}
_BLOCK_ROWS = 2000
_BLOCK_CELLS = 200_000
"""A block fits the processor's cache, unless its columns would then be too short to be worth a call each."""


@dataclass(frozen=True)
class Cells:
    """Some `rows` of a table of text. Cells come out without the spaces around them."""

    table: pa.Table
    rows: np.ndarray

    @classmethod
    def from_rows(cls, rows: Iterable[Sequence[str]], width: int) -> "Cells":
        """Return each row is cut, or filled up with empty cells, to the `width`."""
        fitted = [[*row, *[""] * (width - len(row))] for row in rows]
        cells = [row[column].encode() for column in range(width) for row in fitted]
        count = len(fitted)
        flat = slice_strings(b"".join(cells), np.cumsum([0, *map(len, cells)])).cast(pa.string())
        return cls.from_columns([flat.slice(column * count, count) for column in range(width)])

    @classmethod
    def from_columns(cls, columns: Sequence[pa.Array | pa.ChunkedArray]) -> "Cells":
        table = pa.table(columns, names=list(map(str, range(len(columns)))))
        return cls(table, np.arange(len(table)))

    @property
    def width(self) -> int:
        return int(self.table.num_columns)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int) -> list[str]:
        return list(self.select(np.array([row])).take(range(self.width)).to_pylist())

    def __iter__(self) -> Iterator[list[str]]:
        cells = self.take(range(self.width)).to_pylist()
        return (cells[row :: len(self)] for row in range(len(self)))

    def select(self, rows: np.ndarray | slice) -> "Cells":
        return Cells(self.table, self.rows[rows])

    def take(self, columns: Sequence[int]) -> pa.Array:
        """Return the cells of those columns, column after column."""
        if not len(self) or not len(columns):
            return pa.nulls(0, pa.string())
        low = self.rows.min()
        high = self.rows.max()
        part = self.table.select(columns).slice(low, high + 1 - low)
        if not np.array_equal(self.rows, np.arange(low, high + 1)):
            part = part.take(self.rows - low)
        cells = pa.concat_arrays([chunk for column in part.columns for chunk in column.chunks])
        visible = np.frombuffer(cells.buffers()[2], np.int8).min(initial=127) > ord(" ")  # and ASCII
        return cells if visible else pc.utf8_trim_whitespace(cells)

    def iter_blocks(self, columns: Sequence[int]) -> Iterator[tuple[slice, pa.Array]]:
        """Return some rows at a time, with what `take` gives for them."""
        step = max(_BLOCK_ROWS, _BLOCK_CELLS // max(1, len(columns)))
        for start in range(0, len(self) if len(columns) else 0, step):
            rows = slice(start, min(start + step, len(self)))
            yield rows, self.select(rows).take(columns)

    def is_filled(self, columns: Sequence[int]) -> np.ndarray:
        """Return (rows,): whether any of those cells is not empty."""
        is_filled = np.zeros(len(self), dtype=bool)
        for column_group in (columns[:1], columns[1:]):  # the first column settles most rows
            unknown = np.flatnonzero(~is_filled)
            for rows, cells in self.select(unknown).iter_blocks(column_group):
                is_filled[unknown[rows]] = (
                    np.from_dlpack(pc.binary_length(cells)).reshape(len(column_group), -1).any(axis=0)
                )
        return is_filled


def slice_strings(data: bytes | memoryview | pa.Buffer, bounds: Sequence[int] | np.ndarray) -> pa.Array:
    """Return the texts between each offset into `data` and the next, without a copy."""
    offsets = pa.py_buffer(np.asarray(bounds, np.int64))
    return pa.Array.from_buffers(pa.large_string(), len(bounds) - 1, [None, offsets, pa.py_buffer(data)])


def split_part(path: Path) -> tuple[Path, str | None]:
    """Return the file, and the part of it that FILE#PART names: a workbook's sheet, or a universal
    file's record.
    """
    name, mark, part = str(path).rpartition("#")
    return (Path(name), part) if mark and not path.exists() and Path(name).is_file() else (path, None)


def read_bytes(path: Path) -> bytes:
    """Return a measurement file's content. Raises InputError if it is too large or in a closed format."""
    if path.suffix.lower() in _PROPRIETARY_FORMATS:
        vendor, remedy = _PROPRIETARY_FORMATS[path.suffix.lower()]
        raise InputError(f"{path}: this format is {vendor}'s own. {remedy}")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: a measurement file may have {MAX_BYTES:,} bytes. Split it.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a measurement file.") from None


def convert_to_utf8(data: bytes) -> bytes:
    """Convert UTF-8, UTF-16 or Windows-1252 text to UTF-8 without a byte order mark."""
    if data.isascii():
        return data
    from bs4 import UnicodeDammit

    # Latin-1 takes any byte, so nothing is left to guess.
    return (UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or "").encode()


def decode_text(path: Path, data: bytes, encoding: str | None) -> bytes:
    """Convert `data` from `encoding`, or by default from one of Windows's usual ones, to UTF-8."""
    if encoding is None:
        return convert_to_utf8(data)
    try:
        return data.decode(encoding).removeprefix("\ufeff").encode()
    except UnicodeError as error:
        raise InputError(
            f"{path}: it is not in {encoding} ({error}). {suggest_option('encoding', 'NAME')}"
        ) from None


def read_sheet(path: Path, sheet: str | None) -> list[list[str]]:
    """Return a sheet of an XLSX, XLS or ODS workbook.

    Without a name, the one visible sheet that is not empty.
    """
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                    raise InputError(f"{path}: a workbook may unpack to {MAX_BYTES:,} bytes. Save it as CSV.")
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise InputError(f"{path}: there is no sheet '{sheet}'. {suggest(sheet, book.sheet_names)}")
            visible_worksheet = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            names = (
                [sheet]
                if sheet
                else [s.name for s in book.sheets_metadata if (s.typ, s.visible) == visible_worksheet]
            )
            opened = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            sheets = [worksheet for worksheet in opened if worksheet.height]
            if len(sheets) > 1:
                raise InputError(
                    f"{path}: it has the sheets {', '.join(worksheet.name for worksheet in sheets[:12])}. "
                    f"Pick one, like '{path.name}#{sheets[0].name}'."
                )
            rows = sheets[0].to_python(skip_empty_area=False) if sheets else []
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not a readable workbook ({error}). Save it as XLSX or CSV.") from None
    return [[repr(c).removesuffix(".0") if isinstance(c, float) else str(c) for c in row] for row in rows]


def read_parquet(path: Path) -> tuple[list[str], list[str], Cells]:
    """Return names, units and cells. A column of equal-length lists becomes NAME_1, NAME_2 and so on."""
    import pyarrow.parquet as pq

    names: list[str] = []
    units = []
    columns = []
    try:
        with pq.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if sum(g.column(i).num_values for g in groups for i in range(g.num_columns)) > MAX_CELLS:
                raise InputError(f"{path}: a table may have {MAX_CELLS:,} cells. Split it.")
            table = file.read()
        for field, column in zip(table.schema, table.columns, strict=True):
            values = column.combine_chunks()
            notes = field.metadata or {}
            parts = {field.name: values}
            if hasattr(values, "value_lengths"):
                if len(sizes := pc.unique(values.value_lengths())) != 1 or values.null_count:
                    raise InputError(f"{path}, column {field.name}: its lists differ in length. Pad them.")
                parts = {f"{field.name}_{i + 1}": pc.list_element(values, i) for i in range(sizes[0].as_py())}
            names += parts
            units += [notes.get(b"unit", notes.get(b"units", b"")).decode(errors="replace")] * len(parts)
            columns += [part.cast(pa.string()).fill_null("") for part in parts.values()]
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{path}: not a Parquet table of numbers and text ({error}). Save it again."
        ) from None
    return names, units, Cells.from_columns(columns)
