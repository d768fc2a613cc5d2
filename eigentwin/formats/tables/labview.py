"""LabVIEW measurement files (.lvm): their segments, units and implicit time axis."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from eigentwin.formats.tables.cells import Cells
from eigentwin.formats.tables.table import TextTable
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import suggest_option

SIGNATURE = b"LabVIEW Measurement"
_COLUMN_HEADER = re.compile(rb"X_Value([\t,;])[^\n]*")
_AXIS_NAMES = {"Time": "X_Value [s]", "Frequency": "Frequency [Hz]"}


@dataclass(frozen=True)
class Segment:
    """line: that of its column names. properties: the cells of each row of its header, by the row's key."""

    line: int
    names: list[str]
    properties: dict[str, list[str]]


@dataclass(frozen=True)
class LabViewFile:
    """`data` is the file's text with the headers of all later segments blanked, so that lines keep
    their numbers.
    """

    data: bytes
    separator: str
    decimal: str
    segments: list[Segment]

    @classmethod
    def parse(cls, path: Path, data: bytes) -> "LabViewFile | None":
        """Split UTF-8 `data` into segments.

        None if it is no LabVIEW file. Segments must share their channels.
        """
        if not data.startswith(SIGNATURE):
            return None
        data = data if b"\n" in data else data.replace(b"\r", b"\n")
        if not (headers := list(_COLUMN_HEADER.finditer(data))):
            return None
        separator = headers[0][1].decode()
        parts = []
        segments: list[Segment] = []
        position = 0
        line = 1
        for header in headers:
            start = data.rfind(b"\nChannels", position, header.start()) + 1 or header.start()
            rows = [text.split(separator) for text in data[start : header.start()].decode().splitlines()]
            properties = {row[0]: [cell.strip() for cell in row[1:]] for row in rows}
            line += data.count(b"\n", position, header.end())
            names = header[0].decode().strip().rstrip(separator).split(separator)
            if segments:
                parts += [data[position:start], b"\n" * data.count(b"\n", start, header.end())]
            else:
                parts.append(data[: header.end()])
            segments.append(Segment(line, names, properties))
            position = header.end()
        _validate_segments(path, segments)
        decimal = re.search(rb"Decimal_Separator.([.,])", data[: headers[0].start()])
        return cls(
            b"".join([*parts, data[position:]]), separator, decimal[1].decode() if decimal else "", segments
        )

    def get_header(self) -> tuple[list[str], list[str]]:
        """Return the column names and units."""
        properties = self.segments[0].properties
        axis_name = _AXIS_NAMES.get(next(iter(properties.get("X_Dimension", [])), ""), "X_Value")
        names = [axis_name if name == "X_Value" else name.strip() for name in self.segments[0].names]
        units = zip(names, ["", *properties.get("Y_Unit_Label", [])], strict=False)
        return names, ["" if name == axis_name else unit for name, unit in units]

    def add_axis(self, table: TextTable) -> TextTable:
        """Fill an empty X_Value column with X0 + i · Delta_X of each segment."""
        if table.rows.is_filled([0]).any() or "Delta_X" not in self.segments[0].properties:
            return table
        values = np.empty(len(table.rows))
        segment_of_row = np.searchsorted([segment.line for segment in self.segments], table.lines) - 1
        for index, segment in enumerate(self.segments):
            rows = np.flatnonzero(segment_of_row == index)
            start, step = (_parse_axis_property(table.path, segment, key) for key in ("X0", "Delta_X"))
            values[rows] = start + step * (table.lines[rows] - segment.line - 1)
        cells = np.full(len(table.rows.table), "", dtype=object)
        cells[table.rows.rows] = [f"{value:.13g}".replace(".", table.decimal or ".") for value in values]
        columns = table.rows.table.set_column(0, "0", pa.array(cells, pa.string()))
        return replace(table, rows=Cells(columns, table.rows.rows))


def _validate_segments(path: Path, segments: list[Segment]) -> None:
    first = segments[0]
    for segment in segments[1:]:
        units = segment.properties.get("Y_Unit_Label", first.properties.get("Y_Unit_Label"))
        if segment.names != first.names or units != first.properties.get("Y_Unit_Label"):
            raise InputError(
                f"{path}, line {segment.line}: this segment's channels or units differ from those on line "
                f"{first.line}. Skip one of the segments. {suggest_option('skip_lines', 'FIRST-LAST')}"
            )


def _parse_axis_property(path: Path, segment: Segment, key: str) -> float:
    """Return the one value of `key` that all channels with samples have."""
    cells = segment.properties.get(key, [])
    counts = [*segment.properties.get("Samples", []), *[""] * len(cells)]
    values = {
        cell.replace(",", ".") for cell, count in zip(cells, counts, strict=False) if cell and count != "0"
    }
    try:
        (value,) = set(map(float, values))
    except ValueError:
        raise InputError(
            f"{path}, line {segment.line}: without an X column, the channels need one {key}; got "
            f"{', '.join(sorted(values)) or 'none'}. Save the file with one X column per channel."
        ) from None
    return value
