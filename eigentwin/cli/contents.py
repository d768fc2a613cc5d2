"""What a measurement file holds, read without a model: as JSON values, and as sections for people."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from eigentwin.cli import ambiguities
from eigentwin.formats.channels import Channels, ModalTest, convert_to_real_shapes
from eigentwin.formats.fields.files import is_mesh, open_field
from eigentwin.formats.fields.listings import is_ansys_listing
from eigentwin.formats.modes import tables as mode_tables
from eigentwin.formats.modes.columns import has_mode_columns, is_time_series, read_mode_columns
from eigentwin.formats.signal import MIN_LINES, Signal
from eigentwin.formats.signals.files import find_abscissa, parse_signals
from eigentwin.formats.signals.spectra import is_wide, parse_row_spectra
from eigentwin.formats.tables.cells import split_part
from eigentwin.formats.tables.clocks import find_time_columns, is_increasing
from eigentwin.formats.tables.headers import NO_READING, count_numbers, normalise_name
from eigentwin.formats.tables.identifiers import parse_notes
from eigentwin.formats.tables.logs import Log, can_be_log, read_log, require_row_numbers
from eigentwin.formats.tables.rows import is_label_column, reject_labelled_rows
from eigentwin.formats.tables.table import TextTable
from eigentwin.formats.uff import functions, geometry, modes
from eigentwin.formats.uff.sets import is_universal, read_sets
from eigentwin.formats.units import can_convert
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat
from eigentwin.platform.method import Section, Table

FIRST_VALUE_COUNT = 5
MAX_TERMINAL_ROWS = 40
"""Rows of a table on the terminal. JSON has them all."""
_LISTS = ("modes", "functions", "columns", "points", "fields")


def describe_file(path: Path, file_format: FileFormat = AUTO_FORMAT) -> dict[str, Any]:
    """Describe a file as JSON values.

    `kind` is universal, field, modes, spectra or table, and sets the other keys. `ambiguities` lists what
    an instrument rejects if it uses that part of a table.
    """
    if not split_part(path)[0].is_file():
        raise InputError(f"{path}: there is no such file. Give the path of a measurement file.")
    if is_universal(path):
        return {"file": str(path), "kind": "universal"} | _describe_universal_file(path, file_format)
    if is_mesh(path) or path.suffix.casefold() == ".rpt" or is_ansys_listing(path):
        return {"file": str(path), "kind": "field"} | open_field(path, file_format).summarise()
    table = read_log(path, file_format=file_format)
    if _has_mode_names(table):
        table = read_mode_columns(path, (), file_format) or table
    description = {"file": str(path)} | _describe_table(table)
    if description["kind"] == "table" and {"x", "y"} <= {name.casefold()[:1] for name in table.names}:
        with suppress(InputError):  # most such tables are no field
            if (field := open_field(path, file_format).summarise())["fields"]:
                description["field"] = field
    return description


def build_sections(description: dict[str, Any]) -> list[Section]:
    lists = {
        k: v
        for k, v in description.items()
        if k in _LISTS and isinstance(v, list) and v and isinstance(v[0], dict)
    }
    scalars = {
        key: value
        for key, value in description.items()
        if key not in (*lists, "file", "ambiguities") and value is not None
    }
    tables = [Table([], list(_flatten_values(scalars)))]
    for name, rows in lists.items():
        keys = [key for key in rows[0] if any(row.get(key) not in (None, "", []) for row in rows)]
        cut = f", the first {MAX_TERMINAL_ROWS} of {len(rows):,}" * (len(rows) > MAX_TERMINAL_ROWS)
        cells = [[_format_value(row.get(key)) for key in keys] for row in rows[:MAX_TERMINAL_ROWS]]
        tables.append(Table(keys, cells, f"{name.capitalize()}{cut}"))
    sections = [Section(description["file"], "", tables)]
    return sections + [Section("Ambiguous", message, []) for message in description.get("ambiguities", [])]


def _flatten_values(values: dict[str, Any], prefix: str = "") -> Iterator[list[Any]]:
    """Return a line for each value. A dictionary of plain values is one line."""
    for key, value in values.items():
        if isinstance(value, dict) and any(isinstance(each, dict) for each in value.values()):
            yield from _flatten_values(value, f"{prefix}{key}.")
        elif value not in (None, "", {}, []):
            yield [f"{prefix}{key}", _format_value(value)]


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_format_value(each)}" for key, each in value.items())
    if isinstance(value, list):
        return ", ".join(map(_format_value, value[:MAX_TERMINAL_ROWS]))
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def _to_json_values(values: Any) -> Any:
    """JSON values, with None for NaN."""
    values = np.asarray(values, dtype=float)
    return np.where(np.isnan(values), np.array(None), values).tolist()


def _describe_universal_file(path: Path, file_format: FileFormat) -> dict[str, Any]:
    sets = read_sets(path, file_format.encoding)
    model_geometry = geometry.read_geometry(sets, file_format.axes)
    test = modes.extract_modes(sets, model_geometry)
    signals = functions.extract_functions(sets, model_geometry)
    used_lines = set() if test is None else set(test.lines.tolist())
    used_lines |= {each.line for each in sets if each.kind in (58, 156, 164, *geometry.KINDS)}
    length = sets[-1].length
    force = sets[-1].force
    description: dict[str, Any] = {
        "data_sets": dict(Counter(str(each.kind) for each in sets)),
        "passed_over": dict(Counter(str(each.kind) for each in sets if each.line not in used_lines)) or None,
        "file_units": "not stated" if length is None else {"length_m": length, "force_n": force},
        "nodes": len(model_geometry.nodes),
        "coordinate_systems": model_geometry.systems,
    }
    if test:
        description |= _describe_modes(test)
    elif len(model_geometry.nodes):
        description["points"] = _describe_points(
            model_geometry.build_channels(model_geometry.nodes, 0 * model_geometry.nodes)
        )
    return (
        description | {"functions": [_describe_function(n, signal) for n, signal in enumerate(signals, 1)]}
        if signals
        else description
    )


def _describe_points(channels: Channels) -> list[dict[str, Any]]:
    points: dict[str, dict[str, Any]] = {}
    key = "position_m" if channels.in_metres else "position"
    for point, axis, position in zip(channels.points, channels.axes, channels.positions, strict=True):
        coordinates = None if np.isnan(position).any() else position.round(12).tolist()
        points.setdefault(point, {"point": point, key: coordinates, "measured": []})["measured"] += [
            axis
        ] * bool(axis)
    return list(points.values())


def _describe_modes(test: ModalTest) -> dict[str, Any]:
    measured = np.flatnonzero(test.get_measured_mask())
    shapes, collinearity = convert_to_real_shapes(test.shapes[:, measured])
    columns = {
        "specimen": test.specimen_ids,
        "time": test.times,
        "test": test.tests if test.groups is None else test.groups + 1,
        "frequency_hz": _to_json_values(test.hz),
        "damping_ratio": _to_json_values(test.damping),
        "collinearity": _to_json_values(
            collinearity if np.iscomplexobj(test.shapes) else np.nan * collinearity
        ),
        "first_values": _to_json_values(shapes[:, :FIRST_VALUE_COUNT]),
    }
    rows = zip(
        *(np.asarray(c).tolist() if isinstance(c, np.ndarray) else c for c in columns.values()), strict=True
    )
    return {
        "shape_points": len(set(test.channels.points)),
        "channels": len(test.channels.points),
        "measured_channels": len(measured),
        "modes": [dict(zip(columns, row, strict=True)) for row in rows],
        "points": _describe_points(test.channels.select(measured)),
    }


def _describe_function(number: int, signal: Signal) -> dict[str, Any]:
    size = np.nan_to_num(np.abs(signal.values))
    channel = signal.channel
    return {
        "number": number,
        "kind": signal.kind,
        "response": channel.labels[0] if channel.points[0] != "0" else next(iter(signal.names), ""),
        "reference": signal.reference,
        "specimen": signal.specimen,
        "time": signal.time,
        "unit": signal.unit
        if signal.calibrated or signal.header
        else f"not stated (like {signal.unit})" * bool(signal.unit) or "not stated",
        "values": len(signal.x),
        "over": "s" if signal.kind == "time" else "Hz" if " over " not in signal.kind else "",
        "range": _to_json_values(signal.x[[0, -1]]),
        "step": _to_json_values(np.median(np.diff(signal.x))) if len(signal.x) > 1 else None,
        "largest": float(size.max()),
        "largest_at": float(signal.x[size.argmax()]),
        "first_values": _to_json_values(
            (size if np.iscomplexobj(signal.values) else signal.values)[:FIRST_VALUE_COUNT]
        ),
    }


def _has_mode_names(table: TextTable) -> bool:
    """Return whether it may have a column for each mode.

    Under a header of frequencies alone, rows are spectra.
    """
    rows = [*table.titles, table.header, *table.select(np.arange(min(len(table.rows), 3))).rows]
    return any(map(has_mode_columns, rows)) and not is_wide(table.header) and not is_time_series(table)


def _has_mode_labels(table: TextTable) -> bool:
    """Return whether a table with frequencies numbers its modes, or names the point in each row."""
    if table.find(*mode_tables.MODE) is not None:
        return True
    return table.find(*mode_tables.POINT[:3]) is not None and table.find("value", "shape") is not None


def _describe_log(table: TextTable) -> dict[str, Any]:
    """Validate a table of strains as the gauges instrument does, and return its clock if it has one."""
    units = list(map(table.get_unit, range(len(table.names))))
    channels = [
        column
        for column, unit in enumerate(units)
        if can_convert(unit, "strain") and unit not in ("-", "1", "%")
    ]
    if not channels or {"x", "y"} <= set(map(normalise_name, table.names)):
        return {}
    reject_labelled_rows(table, channels)
    if not can_be_log(table, channels):
        return {}
    numeric_clocks = list(filter(table.has_numbers, find_time_columns(table, channels)))
    if numeric_clocks and not is_increasing(table, numeric_clocks[0]):
        return {}  # such as each simulation's run time
    log = Log.from_table(table, channels, table.read_numbers(channels))
    if names := [table.file_header[column] for column in log.clocks.columns]:
        return {"clock": {"columns": names, "range": log.span}}
    return {
        "ambiguities": ambiguities.collect_errors(partial(require_row_numbers, table, channels, "--at", "4"))
    }


def _describe_spectrum_columns(table: TextTable) -> dict[str, Any]:
    """Return how the spectrum instrument interprets each column beside a column of frequencies."""
    axis, is_time = find_abscissa(table)
    if (
        axis is None
        or is_time
        or not can_convert(table.get_unit(axis) or "Hz", "Hz")
        or len(table.rows) < MIN_LINES
    ):
        return {}
    try:
        signals = parse_signals(table)
    except InputError as error:  # the table may be no spectrum
        return {"ambiguities": [str(error)]}
    return {
        "functions": [_describe_function(number, signal) for number, signal in enumerate(signals, 1)],
        "ambiguities": ambiguities.list_spectrum_ambiguities(table, signals),
    }


def _describe_table(table: TextTable) -> dict[str, Any]:
    description: dict[str, Any] = {
        "kind": "table",
        "rows": len(table.rows),
        "first_line": int(table.lines[0]),
    }
    if is_wide(table.header) and table.find(*mode_tables.FREQUENCY) is None:
        spectra = parse_row_spectra(table)
        labels = [i for i, name in enumerate(table.header) if name and not is_wide([name] * 8)]
        return description | {
            "kind": "spectra",
            "lines": len(spectra.lines_hz),
            "range_hz": spectra.lines_hz[[0, -1]].tolist(),
            "first_values": spectra.values[0, :FIRST_VALUE_COUNT].tolist(),
            "columns": _describe_columns(table, labels),
            "ambiguities": ambiguities.collect_errors(spectra.read_identifiers),
        }
    if table.find(*mode_tables.FREQUENCY) is not None and _has_mode_labels(table):
        test = mode_tables.parse_modes(table, None, ())
        description["ambiguities"] = ambiguities.list_mode_ambiguities(table, test.channels.points)
        return description | {"kind": "modes", "specimens": len(set(test.specimens))} | _describe_modes(test)
    specimen, time = parse_notes(table.titles)
    description |= {"specimen": specimen or None, "time": time or None} | _describe_log(table)
    description["ambiguities"] = description.get("ambiguities", []) + ambiguities.list_unknown_units(table)
    columns = _describe_columns(table, [index for index, name in enumerate(table.header) if name])
    return description | {"columns": columns} | _describe_spectrum_columns(table)


def _describe_columns(table: TextTable, indices: Sequence[int]) -> list[dict[str, Any]]:
    """Describe the columns `indices`. Raises InputError for an invalid cell in a column of numbers.

    That is one whose first cells are mostly numbers. A column of labels is one only if all cells are.
    """
    head = table.select(np.arange(min(len(table.rows), 100)))
    cells = {i: [cell for cell in head.read_text(i) if cell.casefold() not in NO_READING] for i in indices}
    numeric_columns = [i for i in indices if 2 * count_numbers(cells[i]) >= len(cells[i])]
    numeric_columns = [
        column
        for column in numeric_columns
        if not (
            is_label_column(table, column)
            and ambiguities.collect_errors(partial(table.read_numbers, [column]))
        )
    ]
    numbers = dict(zip(numeric_columns, table.read_numbers(numeric_columns).T, strict=True))
    columns = []
    for index in indices:
        values = numbers.get(index, np.zeros(0))
        finite_values = values[~np.isnan(values)]
        columns.append(
            {
                "name": table.names[index],
                "unit": table.get_unit(index) or None,
                "readings": len(finite_values) if index in numbers else None,
                "smallest": float(finite_values.min()) if len(finite_values) else None,
                "largest": float(finite_values.max()) if len(finite_values) else None,
                "first_values": _to_json_values(values[:FIRST_VALUE_COUNT])
                if index in numbers
                else head.read_text(index)[:FIRST_VALUE_COUNT],
            }
        )
    return columns
