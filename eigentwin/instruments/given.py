"""Any instrument, with known values such as a temperature as further readings that have no noise."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from eigentwin.formats.modes.columns import read_mode_columns
from eigentwin.formats.modes.tables import FREQUENCY, read_specimen_values
from eigentwin.formats.tables.headers import normalise_name
from eigentwin.formats.tables.reader import NoHeaderError, read_table, write_table
from eigentwin.formats.tables.table import reduce_by_group
from eigentwin.formats.uff.modes import read_noted_values
from eigentwin.formats.uff.sets import SUFFIXES, is_universal
from eigentwin.formats.units import split_ending
from eigentwin.instruments.base import FileInstrument
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat
from eigentwin.platform.instrument import Instrument
from eigentwin.platform.reading import Measurements, ReadOptions, resolve_given_value

NamedArrays = Mapping[str, np.ndarray]


class WithGiven(FileInstrument):
    """The readings of `sensors`, then one for each of `names`. In a table, each has a column of its name.

    The functions of `platform.hooks` reach the optional hooks of `sensors` through `wrapped_instrument`.
    """

    def __init__(self, sensors: Instrument, names: Sequence[str]) -> None:
        measured_names = set(map(normalise_name, [*sensors.layout, *sensors.labels]))
        if clashes := [name for name in names if normalise_name(name) in measured_names]:
            raise InputError(
                f"method.given: the instrument measures '{clashes[0]}', with its "
                "noise. Take it out of one of them."
            )
        self.sensors = sensors
        self.wrapped_instrument = sensors
        self.names = list(names)
        self.size = len(sensors.labels)
        self.given = (*sensors.given, *names)
        self.layout = sensors.layout | dict.fromkeys(names, ())
        self.labels = [*sensors.labels, *names]

    @property
    def file_format(self) -> FileFormat:
        return self.sensors.file_format if isinstance(self.sensors, FileInstrument) else AUTO_FORMAT

    def _stack_given(self, arrays: NamedArrays) -> np.ndarray:
        """Return the given values as (rows, names)."""
        if missing := [name for name in self.names if name not in arrays]:
            raise InputError(f"The measurement lacks '{missing[0]}', which this model is given. Add it.")
        return np.column_stack([np.asarray(arrays[name], dtype=float) for name in self.names])

    def _drop_given(self, arrays: NamedArrays) -> dict[str, np.ndarray]:
        return {name: values for name, values in arrays.items() if name not in self.names}

    def _append_given(self, sensor_readings: np.ndarray, arrays: NamedArrays) -> np.ndarray:
        given_values = self._stack_given(arrays)
        if given_values.shape != (len(sensor_readings), len(self.names)) or np.isinf(given_values).any():
            raise InputError(f"Give one finite value of {' and of '.join(self.names)} for each measurement.")
        return np.hstack([sensor_readings, given_values])

    def _replace_sensor_readings(self, readings: np.ndarray, sensor_readings: np.ndarray) -> np.ndarray:
        return np.hstack([sensor_readings, readings[:, self.size :]])

    def sense(self, responses: NamedArrays) -> np.ndarray:
        return self._append_given(self.sensors.sense(responses), responses)

    def measure(self, responses: NamedArrays, rng: np.random.Generator) -> dict[str, np.ndarray]:
        given_arrays = dict(zip(self.names, self._stack_given(responses).T, strict=True))
        return self.sensors.measure(responses, rng) | given_arrays

    def pack(self, measured: NamedArrays) -> np.ndarray:
        return self._append_given(self.sensors.pack(self._drop_given(measured)), measured)

    def accept(self, measured: NamedArrays) -> np.ndarray:
        return self._append_given(self.sensors.accept(self._drop_given(measured)), measured)

    def unpack(self, readings: np.ndarray) -> dict[str, np.ndarray]:
        given_arrays = {name: readings[..., self.size + index] for index, name in enumerate(self.names)}
        return self.sensors.unpack(readings[..., : self.size]) | given_arrays

    def deviation(self, clean: np.ndarray) -> np.ndarray:
        return self._replace_sensor_readings(
            np.zeros_like(clean), self.sensors.deviation(clean[:, : self.size])
        )

    def disturb(self, clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._replace_sensor_readings(clean, self.sensors.disturb(clean[:, : self.size], rng))

    def align(self, readings: np.ndarray) -> np.ndarray:
        return self._replace_sensor_readings(readings, self.sensors.align(readings[:, : self.size]))

    def misfit(self, measured: np.ndarray, clean: np.ndarray) -> np.ndarray:
        sensor_misfit = self.sensors.misfit(measured[: self.size], clean[:, : self.size])
        return self._replace_sensor_readings(measured - clean, sensor_misfit)

    def log_likelihood(self, measured: np.ndarray, clean: np.ndarray) -> np.ndarray:
        return self.sensors.log_likelihood(measured[: self.size], clean[:, : self.size])

    # BEGIN HOOKS
    def state(self) -> dict[str, np.ndarray]:
        return self.sensors.state()

    def parse_file(self, path: Path, options: ReadOptions) -> Measurements:
        """Read the sensors and the given values. The file must not contradict `options.given`."""
        sensors = self.sensors
        read = sensors.parse_file if isinstance(sensors, FileInstrument) else sensors.read_measurements
        measurements = read(path, options)
        count = len(sensors.pack(measurements.arrays))
        arrays = dict(measurements.arrays)
        for name in self.names:
            values = _read_given_values(path, name, count, options.file_format)
            if name in options.given:
                values = np.full(count, resolve_given_value(name, options.given[name], values, str(path)))
            elif np.isnan(values).all():
                raise InputError(
                    f"{path}: this model must be given {name}. Add a column of that name, "
                    f"or pass --given {name}=VALUE."
                )
            elif np.isnan(values).any():
                number = np.isnan(values).argmax() + 1
                raise InputError(f"{path}: measurement {number} has no {name}. Fill it in, or pass --given.")
            arrays[name] = values
        return replace(measurements, arrays=arrays)

    def write_file(self, measured: NamedArrays, path: Path) -> None:
        if path.suffix.casefold() in SUFFIXES:
            raise InputError(f"{path}: a universal file has no field for {self.names[0]}. Write a .csv file.")
        write = self.sensors.write_file if isinstance(self.sensors, FileInstrument) else self.sensors.record
        write(self._drop_given(measured), path)
        with path.open(encoding="utf-8", newline="") as file:
            header, *rows = csv.reader(file)
        given_values = self._stack_given(measured)[-1].tolist()
        write_table(
            path, [*header, *self.names], [[*map(_parse_negative, row), *given_values] for row in rows]
        )


def _read_given_values(path: Path, name: str, count: int, file_format: FileFormat) -> np.ndarray:
    """Return the file's value of `name` for each of `count` measurements, with NaN where it has none."""
    if is_universal(path):
        values, lines = read_noted_values(path, name, file_format)
        return np.resize(reduce_by_group(path, name, values, lines, np.zeros(len(values), int)), count)
    try:
        table = read_table(path, [name, split_ending(name)[0]], file_format=file_format)
    except NoHeaderError:
        return np.full(count, np.nan)
    except InputError:  # with a column for each mode, the value is a row
        if (transposed := read_mode_columns(path, [name], file_format)) is None:
            raise
        table = transposed
    if not table.has(name):
        return np.full(count, np.nan)
    if normalise_name(name) not in table.columns and not split_ending(name)[1]:
        raise InputError(
            f"{path}: the name {name} carries no unit to convert its column to. Give the values in the "
            "study's unit, and leave that out of the header."
        )
    values = table.read_labelled([name])[:, 0]
    # One value must serve all, unless each measurement has a row, or the table tells specimens apart.
    if count == len(values):
        return values
    if count > 1 and table.find(*FREQUENCY) is not None:
        by_specimen = read_specimen_values(table, name)
        if len(by_specimen) == count:
            return by_specimen
    return np.resize(reduce_by_group(path, name, values, table.lines, np.zeros(len(values), int)), count)


def _parse_negative(cell: str) -> object:
    """Return a negative number as a float. As text, `write_table` would quote it against formulas."""
    try:
        return float(cell) if cell.startswith("-") else cell
    except ValueError:
        return cell
