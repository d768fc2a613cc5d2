"""The vector instrument: responses are read as they are, with independent normal noise."""

from collections.abc import Iterator, Mapping
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from eigentwin.formats.tables.headers import normalise_name
from eigentwin.formats.tables.identifiers import (
    read_identifiers,
)
from eigentwin.formats.tables.reader import read_table, write_table
from eigentwin.formats.tables.rows import (
    reject_labelled_rows,
    reject_summary_row,
)
from eigentwin.formats.tables.table import TextTable, format_missing_columns, scatter_columns
from eigentwin.formats.units import split_ending
from eigentwin.instruments.base import FileInstrument, FileInstrumentSettings
from eigentwin.instruments.noise import Deviation, split_noise_std
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.file_format import FileFormat
from eigentwin.platform.protocols import Responses, Simulator
from eigentwin.platform.reading import Measurements, ReadOptions


class VectorSettings(FileInstrumentSettings):
    """`noise` is one standard deviation for all `responses`, or one for each response that is measured."""

    kind: Literal["vector"] = "vector"
    noise: dict[str, Deviation] | Deviation
    responses: list[str] | None = Field(None, min_length=1)
    complete: bool = False

    def build(self, simulator: Simulator, nominal: Responses) -> "Vector":
        names = self.responses or list(self.noise if isinstance(self.noise, dict) else nominal)
        for name in names:
            if name not in nominal:
                raise InputError(f"measurement: there is no response '{name}'. {suggest(name, nominal)}")
            if isinstance(self.noise, dict) and name not in self.noise:
                raise InputError(f"measurement.noise: '{name}' is missing. Add its standard deviation.")
        if not names:
            raise InputError("measurement.noise: it is empty. Give a standard deviation, such as 0.01 or 1%.")
        units = {name: unit for name in names if (unit := simulator.units.get(name))}
        return Vector(self, {name: nominal[name].shape[1:] for name in names}, units)

    def restore(self, state: Mapping[str, np.ndarray]) -> "Vector":
        """Restore from `state`, which holds each response's index and shape, and its unit as UTF-8."""
        units = {
            n.removeprefix("unit."): v.tobytes().decode() for n, v in state.items() if v.dtype == np.uint8
        }
        ordered = sorted(state.keys() - {f"unit.{name}" for name in units}, key=lambda name: state[name][0])
        return Vector(self, {name: tuple(state[name][1:].tolist()) for name in ordered}, units)


class Vector(FileInstrument):
    """A file has one measurement per row. An array's columns are NAME_1, NAME_2 and so on, in C order."""

    def __init__(
        self, settings: VectorSettings, layout: dict[str, tuple[int, ...]], units: Mapping[str, str]
    ) -> None:
        self.settings = settings
        self.layout = layout
        self._units = units
        self._sizes = {name: int(np.prod(shape)) for name, shape in layout.items()}
        self.labels = [
            f"{name}_{i + 1}" if layout[name] else name for name, n in self._sizes.items() for i in range(n)
        ]
        if len(set(map(normalise_name, self.labels))) < len(self.labels):
            raise InputError(
                "measurement: two responses' names differ only in case or punctuation. Rename one."
            )
        noise = settings.noise
        column = [split_noise_std(noise[name] if isinstance(noise, dict) else noise) for name in layout]
        self._absolute, self._relative = np.repeat(column, list(self._sizes.values()), axis=0).T

    def sense(self, responses: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.hstack(
            [np.reshape(responses[name], (-1, n)) for name, n in self._sizes.items()], dtype=float
        )

    def deviation(self, clean: np.ndarray) -> np.ndarray:
        return self._absolute + self._relative * np.abs(clean)

    def lose(self, rng: np.random.Generator) -> np.ndarray | None:
        count = len(self.labels)
        if self.settings.complete or count == 1:
            return None
        return rng.permutation(count) >= 1 + int((count - 1) * rng.random() ** 2)

    @property
    def file_format(self) -> FileFormat:
        return self.settings.file_format

    def parse_file(self, path: Path, options: ReadOptions) -> Measurements:
        options.reject_moments()
        stems = [stem for name in self.layout for stem in (name, split_ending(name)[0])]
        table = read_table(
            path,
            [*self.labels, *(f"{s}{end}" for s in stems for end in ("", "_0", "_1"))],
            file_format=options.file_format,
        )
        matches = [column for name in self.layout for column in self._find_columns(table, name)]
        is_present = np.array([column is not None for column, _ in matches])
        if not (is_present.any() if options.partial else is_present.all()):
            raise InputError(format_missing_columns(path, list(compress(self.labels, ~is_present))))
        columns = {column: size for column, size in matches if column is not None}
        if len(columns) < is_present.sum():
            raise InputError(f"{path}: one column fits two responses. Name each as the response is named.")
        reject_labelled_rows(table, columns)
        values = table.read_numbers(list(columns)) * list(columns.values())
        reject_summary_row(table, values)
        readings = scatter_columns(values, np.flatnonzero(is_present).tolist(), len(is_present))
        if len(invalid_rows := np.flatnonzero(np.isnan(readings).all(axis=1))):
            row = invalid_rows[0]
            raise InputError(f"{path}, line {table.lines[row]}: no readings. Fill the row in, or remove it.")
        return Measurements(self.unpack(readings), read_identifiers(table, columns))

    def _find_columns(self, table: TextTable, name: str) -> Iterator[tuple[int | None, float]]:
        """Yield, for each value of the response `name`, its column and the factor to the response's unit."""
        (stem, ending) = split_ending(name)
        size = self._sizes[name]
        first = int(table.find(f"{name}_0", f"{stem}_0") is None)
        to = self._units.get(name, ending)
        if self.layout[name] and not first and table.find(f"{name}_{size}", f"{stem}_{size}") is not None:
            raise InputError(f"{table.path}: {name} has {size} values, but columns 0 to {size}. Remove one.")
        for number in range(first, first + size):
            suffixes = [f"_{number}"] * bool(self.layout[name]) + [""] * (size == 1)
            exact_names = [normalise_name(name + end) for end in suffixes]
            column = table.find(*exact_names, *(stem + end for end in suffixes))
            if column is None or table.columns[column] in exact_names:
                yield column, 1.0 if column is None else table.get_prefix_factor(column, ending)
                continue
            unit = table.get_unit(column)
            location = table.describe_column(column)
            if not to:
                raise InputError(
                    f"{location}: the study gives {name} no unit to convert to. Leave the unit out of the "
                    "header, or state it in simulator.units."
                )
            yield column, 1.0 if unit == to else table.get_factor(column, to)

    def write_file(self, measured: Mapping[str, np.ndarray], path: Path) -> None:
        write_table(path, self.labels, self.pack(measured)[-1:].tolist())

    def state(self) -> dict[str, np.ndarray]:
        units = {f"unit.{name}": np.frombuffer(unit.encode(), np.uint8) for name, unit in self._units.items()}
        return {name: np.array([i, *shape]) for i, (name, shape) in enumerate(self.layout.items())} | units
