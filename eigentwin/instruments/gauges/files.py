"""Tables and logs of gauge readings: their columns, their units, and their zero."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from eigentwin.formats.tables.cells import Cells
from eigentwin.formats.tables.headers import normalise_name
from eigentwin.formats.tables.identifiers import read_file_identifiers, read_identifiers
from eigentwin.formats.tables.logs import (
    Log,
    can_be_log,
    count_specimens,
    find_possible_clocks,
    has_clock,
    make_clock_error,
    read_log,
)
from eigentwin.formats.tables.reader import write_table
from eigentwin.formats.tables.rows import reject_labelled_rows
from eigentwin.formats.tables.table import TextTable, build_table, format_missing_columns, scatter_columns
from eigentwin.formats.units import can_convert, is_known_unit, split_ending, split_unit
from eigentwin.instruments.gauges.moments import select_moments
from eigentwin.instruments.gauges.options import GaugesOptions
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.file_format import suggest_column
from eigentwin.platform.reading import Identifiers, ReadOptions

_MIN_STRAIN = 5e-8
"""No instrument resolves this strain. A file with nothing larger has been given the wrong unit."""
_MIN_LOG_ROWS = 8
"""With fewer rows, an increasing column before the readings is more likely a load than a clock."""


class Columns:
    """The readings are each grid's strain, each rosette's von Mises stress, then the loads."""

    def __init__(self, settings: GaugesOptions, grids: list[str], rosettes: list[str]) -> None:
        self.settings = settings
        self.labels = [*grids, *rosettes, *settings.loads]
        self._grids = len(grids)
        self._sensors = len(grids) + len(rosettes)
        self._file_names = [
            *(f"{n}_microstrain" for n in grids),
            *(f"{n}_mpa" for n in rosettes),
            *settings.loads,
        ]
        counts = [len(grids), len(rosettes), len(settings.loads)]
        self._kinds = np.repeat(["strain", "stress", "load"], counts)
        self._file_scales = np.repeat([1e-6, 1e6, 1], counts)
        loads = [split_ending(name) for name in settings.loads]
        self._units = ["strain"] * len(grids) + ["Pa"] * len(rosettes) + [unit for _, unit in loads]
        stems = [*grids, *rosettes, *(stem for stem, _ in loads)]
        if invalid_labels := sorted(settings.channels.keys() - set(self.labels)):
            label = invalid_labels[0]
            raise InputError(
                f"measurement.channels: there is no reading '{label}'. {suggest(label, self.labels)}"
            )
        self._names = [
            [split_unit(settings.channels[label])[0], stem] if label in settings.channels else [stem]
            for label, stem in zip(self.labels, stems, strict=True)
        ]

    def parse_named_values(self, values: Mapping[str, float], location: str) -> np.ndarray:
        """Return one measurement, (readings,), from values by column name."""
        table = _make_row_table(Path(location), list(values), values.values())
        columns = self._find_columns(table)
        if invalid_names := [name for column, name in enumerate(values) if column not in columns.values()]:
            name = invalid_names[0]
            raise InputError(
                f"{location}: the study has no reading '{name}'. {suggest(name, self._file_names)}"
            )
        return scatter_columns(self._convert_columns(table, columns), list(columns), len(self.labels))[0]

    def convert_to_file_unit(self, index: int, value: float) -> str:
        """Return a reading in the unit that it is written in."""
        unit = " microstrain" if index < self._grids else " MPa" if index < self._sensors else ""
        return f"{value / self._file_scales[index]:.5g}{unit}"

    def read(self, path: Path, options: ReadOptions) -> tuple[np.ndarray, Identifiers]:
        """Return the zeroed readings (load steps, readings). The options' moments override the study's."""
        at = list(map(str, [options.at] if isinstance(options.at, str | int | float) else options.at))
        zero = None if options.zero is None else str(options.zero)
        stems = {"gauge", "mises", "time", "x_value"} | {
            normalise_name(n) for names in self._names for n in names
        }

        def score_header(cells: list[str]) -> int:
            return len(
                stems
                & {name for cell in map(normalise_name, cells) for name in (cell, split_ending(cell)[0])}
            )

        table = _to_wide_table(
            read_log(
                path,
                [*(names[0] for names in self._names), *self._file_names],
                score_header,
                options.file_format,
            )
        )
        table = replace(table, gaps=(*table.gaps, *self.settings.no_reading))
        columns = self._find_columns(table)
        self._require_columns(table, columns, options.partial)
        channels = list(columns.values())
        reject_labelled_rows(table, channels)
        values = self._convert_columns(table, columns)
        extremes = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
        kinds = self._kinds[list(columns)]
        if 0 < np.nanmax(abs(extremes[:, kinds == "strain"]), initial=0) < _MIN_STRAIN:
            raise InputError(
                f"{path}: no strain reaches {1e6 * _MIN_STRAIN:g} microstrain. If these are plain strains, "
                f"name the columns like {self.labels[0]}_strain."
            )
        may_be_log = can_be_log(table, channels)
        is_log = may_be_log and bool(self.settings.moments or has_clock(table, channels))
        if is_log or at or zero not in (None, "none"):
            if (zero or self.settings.zero) != "none":
                _require_one_specimen(table, channels)
            log = Log.from_table(table, channels, values)
            requested = at or (self.settings.moments if is_log else ["all"])
            moments = select_moments(log, kinds, requested, zero or self.settings.zero, self.settings)
            identifiers = replace(
                read_identifiers(table, channels, moments.rows), moments=moments.descriptions
            )
            return scatter_columns(moments.values, list(columns), len(self.labels)), identifiers
        if may_be_log and zero is None and len(values) >= _MIN_LOG_ROWS:
            suspects = find_possible_clocks(table, channels)
            if suspects and suspects[0] < min(channels):
                raise make_clock_error(table, suspects[0])
        readings = scatter_columns(values, list(columns), len(self.labels))
        if len(invalid_rows := np.flatnonzero(np.isnan(readings[:, : self._sensors]).all(axis=1))):
            row = invalid_rows[0]
            raise InputError(
                f"{path}, line {table.lines[int(row)]}: no readings. Fill the row in, or remove it."
            )
        if zero != "none":
            readings = self._subtract_zero_row(table, readings)
        return readings, read_identifiers(table, channels)

    def _find_columns(self, table: TextTable) -> dict[int, int]:
        """Return the column of each reading that the table has."""
        matches = {index: table.find(*names) for index, names in enumerate(self._names)}
        columns = {index: column for index, column in matches.items() if column is not None}
        for index, column in columns.items():
            if list(columns.values()).count(column) > 1:
                raise InputError(
                    f"measurement.channels: {self.labels[index]} shares the channel {table.names[column]} "
                    "with another reading. Give each its own."
                )
        return columns

    def _require_columns(self, table: TextTable, columns: dict[int, int], partial: bool) -> None:
        """Raise InputError if a gauge has neither strains nor a stress, or a channel of the study is
        absent.
        """
        gauges_with_stress = {
            self.labels[i].removesuffix("_mises") for i in columns if self._grids <= i < self._sensors
        }
        unused_columns = {
            name: column for column, name in enumerate(table.columns) if column not in columns.values()
        }
        missing = []
        for index, label in enumerate(self.labels):
            if index in columns or (index < self._grids and label.rpartition("_")[0] in gauges_with_stress):
                continue
            similar_names = [
                name
                for name in unused_columns
                if name.startswith(f"{normalise_name(self._names[index][-1])}_")
            ]
            if (
                similar_names
                and not similar_names[0].startswith(("load_step", "load_case"))
                and label not in self.settings.channels
            ):
                raise InputError(
                    f"{table.describe_column(unused_columns[similar_names[0]])}: its unit is missing or "
                    f"unknown. Name it like {self._file_names[index]}, or under measurement.channels. "
                    + suggest_column(table.file_header[unused_columns[similar_names[0]]], f"{label} [UNIT]")
                )
            if index < self._grids or label in self.settings.channels:
                missing.append(self.settings.channels.get(label, self._file_names[index]))
        if missing and not (partial and any(index < self._sensors for index in columns)):
            raise InputError(format_missing_columns(table.path, missing))

    def _convert_columns(self, table: TextTable, columns: dict[int, int]) -> np.ndarray:
        factors = []
        for index, column in columns.items():
            unit = table.get_unit(column)
            location = table.describe_column(column)
            if index < self._grids and not (unit := unit or self.settings.unit or ""):
                raise InputError(
                    f"{location}: its unit is missing. Name it like {self._file_names[index]}, "
                    f"or set measurement.unit. {suggest_column(table.file_header[column], '[microstrain]')}"
                )
            if not self._units[index] and is_known_unit(unit) and not can_convert(unit, "1"):
                raise InputError(
                    f"{location}: the name {self.labels[index]} carries no unit to convert it to. End the "
                    "response's name in its unit, like load_n, or leave the unit out of the header."
                )
            factors.append(table.get_factor(column, self._units[index], unit) if self._units[index] else 1.0)
        return table.read_numbers(list(columns.values())) * factors

    def _subtract_zero_row(self, table: TextTable, readings: np.ndarray) -> np.ndarray:
        marked = (readings[0, self._sensors :] == 0).any()
        marked |= "step" in table.columns and normalise_name(table.read_text("step")[0]) == "zero"
        if self.settings.zero == "none" or (self.settings.zero != "first_row" and not marked):
            return readings
        if len(readings) == 1:
            raise InputError(f"{table.path}: its one row is the zero reading. Add the loaded rows below it.")
        _require_one_specimen(table, [])
        offsets = readings[0].copy()
        stresses = slice(self._grids, self._sensors)
        if np.isnan(offsets[: self._grids]).all() and (offsets[stresses] > 0).any():
            raise InputError(
                f"{table.path}, line {table.lines[0]}: von Mises stresses cannot be zeroed. "
                "Give the strains, or remove the unloaded row."
            )
        offsets[stresses], offsets[self._sensors :] = 0, np.nan_to_num(offsets[self._sensors :])
        return readings - offsets

    def write(self, readings: np.ndarray, path: Path) -> None:
        """Write one measurement (readings,).

        A rosette is written as its strains, or its stress if it has one.
        """
        indices = [
            i for i, v in enumerate(readings) if not (self._grids <= i < self._sensors and np.isnan(v))
        ]
        header = [self._file_names[index] for index in indices]
        rows = [(readings / self._file_scales)[indices].tolist()]
        if self.settings.zero == "first_row":
            header = ["step", *header]
            rows = [["zero", *[0.0] * len(indices)], [1, *rows[0]]]
        write_table(path, header, rows)


def _require_one_specimen(table: TextTable, channels: Sequence[int]) -> None:
    if (count := count_specimens(table, channels)) > 1:
        raise InputError(
            f"{table.path}: it holds {count} specimens, and one zero reading cannot serve them all. "
            "Save each to a file, or zero the readings and pass --zero none."
        )


def _make_row_table(path: Path, header: list[str], values: Iterable[float], line: int = 1) -> TextTable:
    return build_table(
        path, header, [], Cells.from_rows([[repr(float(value)) for value in values]], len(header)), [line]
    )


def _to_wide_table(table: TextTable) -> TextTable:
    """Return a list with a line for each rosette, as one row with a column for each.

    Any other table as it is.
    """
    value = table.find("mises")
    keys = ["gauge"] if "gauge" in table.columns else ["row", "column"]
    if value is None or not set(keys) <= set(table.columns):
        return table
    stresses = table.read_converted([value], "Pa")[:, 0].tolist()
    names = [f"{''.join(parts)}_mises_pa" for parts in zip(*map(table.read_text, keys), strict=True)]
    identifiers = read_file_identifiers(table, [value]).get_result_keys(0)
    notes = [[key, text] for key, text in identifiers.items()]
    return replace(_make_row_table(table.path, names, stresses, table.lines[0]), titles=notes)
