"""A `table` of simulations that were run elsewhere: columns of parameters and responses, or field files."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from eigentwin.adapters.table.conformity import LEVELS, compute_quantiles, find_prior_mismatches
from eigentwin.adapters.table.grid import MAX_RELATIVE_ERROR, MIN_LEVELS, Grid, find_levels
from eigentwin.formats.fields.settings import FieldSettings
from eigentwin.formats.tables.reader import read_table
from eigentwin.formats.tables.table import TextTable
from eigentwin.formats.units import can_convert, compute_conversion_factor, split_ending
from eigentwin.platform.designs import Design, GivenRows
from eigentwin.platform.errors import InputError
from eigentwin.platform.fields import FieldMesh
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat
from eigentwin.platform.keys import hash_file
from eigentwin.platform.parameters import ParameterSpace, Prior
from eigentwin.platform.protocols import OK, Responses, Simulator, SimulatorContext, SimulatorSettings
from eigentwin.platform.settings import InputFile

MIN_ROWS = 15
GRID_ROWS = 10_000
"""How many rows are drawn between the levels of a grid."""
RECORD = "record"
"""The one parameter of a table whose study names none: the row's number."""


class SimulationsSettings(SimulatorSettings):
    """responses: by name, each a column, a list of them or a list of such lists. A name alone stands for the
        column NAME, or for NAME_1, NAME_2 and so on.
    field_files: the column that names each row's result file, which `field` says how to read.
    """

    kind: Literal["table"] = "table"
    solvable: ClassVar[bool] = False
    file: InputFile
    sheet: str | None = None
    file_format: FileFormat = AUTO_FORMAT
    responses: list[str] | dict[str, str | list[str] | list[list[str]]] = Field([])
    units: dict[str, str] = Field({})
    field_files: str | None = None
    field: FieldSettings | None = None

    @model_validator(mode="after")
    def _validate_responses(self) -> Self:
        if (self.field is None) != (self.field_files is None):
            raise ValueError("give both `field_files`, the column of paths, and `field`, how to read them")
        if not (self.responses or self.field):
            raise ValueError("list the columns of `responses`, or give `field_files`")
        for name, columns in self.responses.items() if isinstance(self.responses, dict) else ():
            if (
                not columns
                or len({len(c) for c in columns if isinstance(c, list)} - {0}) > 1
                or [] in list(columns)
            ):
                raise ValueError(f"give responses.{name} a column, or lists of columns of one length")
        return self

    def read_table(self) -> TextTable:
        response_columns = self.responses.values() if isinstance(self.responses, dict) else self.responses
        columns = [str(column) for columns in response_columns for column in np.ravel(columns)]
        expected = (*columns, *(f"{name}_1" for name in self.responses), *filter(None, [self.field_files]))
        return _read(self.file, hash_file(self.file), expected, self.sheet, self.file_format)

    def values(self, priors: Mapping[str, Prior]) -> np.ndarray:
        """Return every row's parameters, (rows, parameters), in the priors' units."""
        table = self.read_table()
        if list(priors) == [RECORD]:
            return np.arange(len(table.rows), dtype=float)[:, None]
        x = np.column_stack([_read_columns(table, [name], prior.unit)[0] for name, prior in priors.items()])
        if len(invalid_cells := np.argwhere(np.isnan(x) & ~np.isnan(x).all(axis=1, keepdims=True))):
            row, column = invalid_cells[0]
            raise InputError(
                f"{table.format_location(row, list(priors)[column])}: no value. Fill it in, or remove the "
                "row."
            )
        return x

    def select_rows(self, priors: Mapping[str, Prior]) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers and parameters of the rows within the priors. A repeated row counts once."""
        x = self.values(priors)
        low, high = np.array([prior.extremes for prior in priors.values()]).T
        is_inside = np.isclose(x, x.clip(low, high), rtol=1e-12, atol=0)  # a conversion of units rounds
        is_inside &= (x > 0) | [not prior.logarithmic for prior in priors.values()]
        rows = np.intersect1d(
            np.flatnonzero(is_inside.all(axis=1)), np.unique(x, axis=0, return_index=True)[1]
        )
        if len(rows) < MIN_ROWS and list(priors) != [RECORD]:
            worst_index = int(is_inside.sum(axis=0).argmin())
            raise InputError(
                f"{self.file}: only {len(rows)} different rows of {len(x)} lie within the priors, and "
                f"{MIN_ROWS} are needed. {list(priors)[worst_index]} runs from "
                f"{np.fmin.reduce(x[:, worst_index]):g} to "
                f"{np.fmax.reduce(x[:, worst_index]):g}. Check its prior and its unit, or add rows."
            )
        return rows, x[rows].clip(low, high)

    def find_grid(self, priors: Mapping[str, Prior]) -> Grid | None:
        """Return the rows as a full factorial grid, if they are one.

        Many values of one parameter are none.
        """
        x = self.values(priors)
        rows = np.flatnonzero(~np.isnan(x).any(axis=1))
        levels = None if self.field or not len(rows) else find_levels(x[rows])
        if levels is None or (len(levels) == 1 and len(levels[0]) >= LEVELS):
            return None
        for values, (name, prior) in zip(levels, priors.items(), strict=True):
            (low, high) = prior.extremes
            tolerance = 1e-5 * np.ptp(values)  # a table rounds its levels
            beyond = low < values[0] - tolerance or high > values[-1] + tolerance
            if beyond and len(levels) == 1 and len(values) == len(rows) >= MIN_ROWS:
                return None  # a sample
            if beyond or len(values) < MIN_LEVELS:
                raise InputError(
                    f"parameters.{name}: the grid in {self.file.name} has {len(values)} levels of it, from "
                    f"{values[0]:g} to {values[-1]:g}. Solve {MIN_LEVELS} or more, and give a uniform or "
                    "loguniform prior within them."
                )
        _, first, unique_index = np.unique(x[rows], axis=0, return_index=True, return_inverse=True)
        arrays = self.read_arrays()[0]
        lines = self.read_table().lines[rows]
        for name, values in arrays.items():
            flat = values[rows].reshape(len(rows), -1)
            if len(invalid_rows := np.flatnonzero(np.isnan(flat).any(axis=1))):
                row = invalid_rows[0]
                raise InputError(
                    f"{self.file}, line {lines[row]}: it has no {name}, and a grid needs every row. Solve "
                    "it, or remove all rows of one of its levels."
                )
            if len(invalid_rows := np.flatnonzero((flat != flat[first][unique_index]).any(axis=1))):
                row = invalid_rows[0]
                raise InputError(
                    f"{self.file}, lines {lines[first[unique_index[row]]]} and {lines[row]}: the parameters "
                    f"are the same, and {name} differs. List every parameter of the grid under `parameters`."
                )
        grid = Grid(x[rows[first]], {name: values[rows[first]] for name, values in arrays.items()})
        for name, fractions in grid.compute_relative_errors().items():
            if fractions.max() > MAX_RELATIVE_ERROR:
                raise InputError(
                    f"parameters.{list(priors)[fractions.argmax()]}: its levels in {self.file.name} lie too "
                    f"far apart. With one left out, the others miss {name} by {fractions.max():.0%} of its "
                    "spread. Solve more levels, or a random design, and check that modes keep their order."
                )
        return grid

    def read_arrays(self) -> tuple[dict[str, np.ndarray], dict[str, str]]:
        """Return the responses of every row, with NaN for an empty cell, and their units."""
        table = self.read_table()
        arrays = {}
        units = {}
        for name in self.responses:
            columns = (
                self.responses[name]
                if isinstance(self.responses, dict)
                else _find_numbered_columns(table, name)
            )
            unit = self.units.get(name) or split_ending(name)[1]
            values, units[name] = _read_columns(table, np.ravel(columns).tolist(), unit)
            arrays[name] = values.reshape(len(values), *np.shape(columns))
        return arrays, units

    def list_result_paths(self) -> list[Path | None]:
        """Return each row's result file. A row without one has failed."""
        cells = self.read_table().read_text(self.field_files) if self.field_files else []
        return [(self.file.parent / cell.replace("\\", "/")).resolve() if cell else None for cell in cells]

    def check(self, priors: Mapping[str, Prior]) -> None:
        if list(priors) == [RECORD] or self.find_grid(priors):
            return
        fusion_hint = " For fusion, leave `parameters` out." if self.field else ""
        if invalid_cells := list(find_prior_mismatches(self.select_rows(priors)[1], priors)):
            name, reason = invalid_cells[0]
            raise InputError(
                f"parameters.{name}: the rows of {self.file.name} are no sample of this prior: {reason}. The "
                "posterior would follow the rows, and not the prior. State the prior that they were drawn "
                "from, or a narrower one of its shape, or solve a Latin hypercube "
                f"or a full grid.{fusion_hint}"
            )

    def settle(self, priors: Mapping[str, Prior]) -> Mapping[str, Prior]:
        """Return the nominal row is the solved one nearest to the nominal values."""
        if not priors and not self.field:
            raise InputError(
                "parameters: name the table's parameter columns, each with the prior of its rows."
            )
        if len(self.read_table().rows) < 2:
            raise InputError(f"{self.file}: the table has one row. For one FE field, use kind: field.")
        priors = priors or {RECORD: Prior(uniform=(0, len(self.read_table().rows) - 1), nominal=0)}
        for name, prior in priors.items():
            if not prior.free or prior.values or prior.scale:
                raise InputError(
                    f"parameters.{name}: a table's parameter is uniform, loguniform, normal or lognormal. "
                    "Give it one of those, or leave it out."
                )
        if self.find_grid(priors):
            return {
                n: p.model_copy(update={"unit": p.unit or self._get_parameter_unit(n)})
                for n, p in priors.items()
            }
        rows, x = self.select_rows(priors)
        solved = np.array(
            [path is not None for path in self.list_result_paths()] or [True] * len(self.read_table().rows)
        )
        for values in self.read_arrays()[0].values():
            solved &= ~np.isnan(values).reshape(len(values), -1).any(axis=1)
        if not solved[rows].any():
            raise InputError(f"{self.file}: no row has all its responses. Fill them in, or list fewer.")
        x = x[solved[rows]]
        distance = sum(
            (compute_quantiles(values, prior) - compute_quantiles(np.array([prior.nominal_value]), prior))
            ** 2
            for values, prior in zip(x.T, priors.values(), strict=True)
        )
        return {
            name: prior.model_copy(
                update={"nominal": value, "unit": prior.unit or self._get_parameter_unit(name)}
            )
            for (name, prior), value in zip(priors.items(), x[np.argmin(distance)].tolist(), strict=True)
        }

    def _get_parameter_unit(self, parameter: str) -> str:
        return "" if parameter == RECORD else _read_columns(self.read_table(), [parameter], "")[1]

    def design(self, priors: Mapping[str, Prior]) -> Design:
        if not self.find_grid(priors):
            return GivenRows.from_array(self.select_rows(priors)[1])
        return GivenRows.from_array(Design().rows(ParameterSpace(priors), 0, GRID_ROWS)[0])

    def build_in_context(self, context: SimulatorContext) -> Simulator:
        return _Simulations(self, context.space)

    def found_inputs(self, nominal: Mapping[str, float]) -> list[Path]:
        from eigentwin.formats.fields.files import list_companion_files

        paths = {row: path for row, path in enumerate(self.list_result_paths()) if path}
        if invalid_rows := [row for row, path in paths.items() if not path.is_file()]:
            row = invalid_rows[0]
            raise InputError(
                f"{self.read_table().format_location(row, str(self.field_files))}: there is no file "
                f"{paths[row]}. Paths are relative to the table. Leave the cell empty if that solve failed."
            )
        return [input_path for path in paths.values() for input_path in (path, *list_companion_files(path))]

    def model_holds(self, path: Path) -> bool:
        return path == self.file


class _Simulations(Simulator):
    """A simulator that looks up the table's rows, or interpolates them if they form a grid."""

    def __init__(self, settings: SimulationsSettings, space: ParameterSpace) -> None:
        self.space = space
        self._settings = settings
        self._paths = settings.list_result_paths()
        self._arrays, units = settings.read_arrays()
        self.units = units | {"stress_pa": "Pa"}

    @cached_property
    def _rows(self) -> dict[tuple[float, ...], int]:
        rows, x = self._settings.select_rows(self.space.priors)
        return dict(zip(map(tuple, x.tolist()), rows.tolist(), strict=True))

    @cached_property
    def _grid(self) -> Grid | None:
        return self._settings.find_grid(self.space.priors)

    @cached_property
    def _first(self) -> Any:
        """The field whose mesh all must share."""
        return self._get_field_settings().read(next(filter(None, self._paths)))

    def _get_field_settings(self) -> FieldSettings:
        if not self._settings.field:
            raise InputError(
                "simulator.field_files: gauges read a stress field. Name the column of result files."
            )
        return self._settings.field

    def field_mesh(self) -> FieldMesh:
        mesh: FieldMesh = self._first.mesh
        return mesh

    def solve(self, x: np.ndarray, seeds: np.ndarray) -> Responses:
        if self._grid:
            is_inside = ((self.space.low <= x) & (x <= self.space.high)).all(axis=1)
            arrays = self._grid(x.clip(self.space.low, self.space.high), seeds)
            return Responses(arrays, np.where(is_inside, OK, "outside the priors of the grid").astype(object))
        rows = np.array([self._rows.get(tuple(values), -1) for values in x.tolist()], dtype=int)
        status = np.where(rows < 0, "the table has no row with these parameters", OK).astype(object)
        arrays = {name: values[rows] for name, values in self._arrays.items()}
        for name, values in arrays.items():
            status[(status == OK) & np.isnan(values).any(axis=tuple(range(1, values.ndim)))] = (
                f"the table has no {name}"
            )
        if self._paths:
            stress = arrays["stress_pa"] = np.zeros((len(x), *self._first.stress.shape), np.float32)
            for index in np.flatnonzero(status == OK):
                if path := self._paths[rows[index]]:
                    stress[index] = self._get_field_settings().read(path, like=self.field_mesh()).stress
                else:
                    status[index] = "the table names no result file"
        return Responses(arrays, status)

    def summary(self, nominal: Responses) -> dict[str, Any]:
        counts: dict[str, Any] = {"rows_in_table": len(self._settings.read_table().rows)}
        if self._grid:
            misses = self._grid.compute_relative_errors().items()
            counts["grid_miss_percent_of_spread"] = {
                name: round(100 * float(s.max()), 2) for name, s in misses
            }
        else:
            counts["rows_within_priors"] = len(self._rows)
        return counts | super().summary(nominal)


def _find_numbered_columns(table: TextTable, name: str) -> str | list[str]:
    """Return the columns NAME_1, NAME_2 and so on, which may also count from 0, or else the column NAME."""
    first = 0 if table.find(f"{name}_0") is not None else 1
    columns: list[str] = []
    while table.find(column := f"{name}_{first + len(columns)}") is not None:
        columns.append(column)
    stem = split_ending(name)[0]
    return columns or (stem if table.find(name) is None and table.find(stem) is not None else name)


def _read_columns(table: TextTable, columns: list[str], unit: str) -> tuple[np.ndarray, str]:
    """Return (rows, columns) in `unit`, or else in the first column's, and that unit.

    Bare columns are in it.
    """
    indices = [table.index(column) for column in columns]
    units = [table.get_unit(i) if can_convert(table.get_unit(i), unit) else table.units[i] for i in indices]
    unit = unit or next(filter(None, units), "")
    factors = [
        1.0
        if column_unit in ("", unit)
        else compute_conversion_factor(column_unit, unit, table.describe_column(index))
        for index, column_unit in zip(indices, units, strict=True)
    ]
    return table.read_numbers(indices) * factors, unit


@lru_cache(maxsize=1)
def _read(
    path: Path, content: str, expected: tuple[str, ...], sheet: str | None, file_format: FileFormat
) -> TextTable:
    return read_table(path, expected, sheet=sheet, file_format=file_format)
