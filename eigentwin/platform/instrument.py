"""The instrument protocol: from a simulator's responses, or from a file, to the same readings."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.file_format import AUTO_FORMAT
from eigentwin.platform.protocols import Responses, Simulator
from eigentwin.platform.reading import Identifiers, Measurements, ReadOptions
from eigentwin.platform.settings import Settings


@dataclass(frozen=True)
class Suspect:
    """Readings that one fault would spoil together, such as all those of one sensor."""

    family: str
    name: str
    columns: np.ndarray


@dataclass(frozen=True)
class Comparison:
    """How closely resimulated readings match measured ones: metrics, and arrays to draw by caption."""

    metrics: dict[str, float]
    errors: dict[str, np.ndarray]
    """Per caption (cases, items)."""
    matrices: dict[str, np.ndarray]


class Instrument(ABC):
    """Readings are flat, (rows, readings), with NaN for what was not measured. Users see named arrays.

    Optional hooks that only some methods need are the protocols of `platform.hooks`.
    """

    layout: dict[str, tuple[int, ...]]
    """The shape of each named array of one measurement, in the order of the flat readings."""
    labels: list[str]
    """A name for each reading."""
    lines_hz: np.ndarray | None = None
    """The frequencies along each channel of `grid`, if the readings are spectra on a logarithmic scale."""
    given: tuple[str, ...] = ()
    """The scalars of `layout` that are known exactly, such as a length. No measurement may lack one."""
    wrapped_instrument: Instrument | None = None
    """The instrument whose readings come first, if this one only appends given values to them."""

    @abstractmethod
    def sense(self, responses: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the readings without noise."""

    @abstractmethod
    def deviation(self, clean: np.ndarray) -> np.ndarray:
        """Return the noise standard deviation of each reading."""

    @abstractmethod
    def read(self, path: Path, partial: bool = False) -> dict[str, np.ndarray]:
        """Return the measurements in a file, as `measure` gives them. `partial` allows absent sensors."""

    @abstractmethod
    def write(self, readings: np.ndarray, path: Path) -> None:
        """Write one measurement, (readings,), as a file that `read` takes."""

    @abstractmethod
    def state(self) -> dict[str, np.ndarray]:
        """Return all that `InstrumentSettings.restore` needs to make this instrument without its
        simulator.
        """

    def read_given(self, path: Path, partial: bool, given: Mapping[str, float]) -> dict[str, np.ndarray]:
        """Like `read`, for a file that need not hold these values of `given`."""
        return self.read(path, partial)

    def read_file(
        self, path: Path, partial: bool, at: Sequence[str], zero: str | None, given: Mapping[str, float]
    ) -> tuple[dict[str, np.ndarray], list[str]]:
        """Like `read_given`. Of a log, the moments `at` less the one at `zero`, and the time of each."""
        ReadOptions(at=at, zero=zero).reject_moments()
        return self.read_given(path, partial, given), []

    def read_measurements(self, path: Path, options: ReadOptions) -> Measurements:
        """Like `read_file`, with a stated file format and with each measurement's specimen and time."""
        if options.file_format != AUTO_FORMAT:
            raise InputError(f"{path}: this model's instrument takes no file format options. Leave them out.")
        arrays, moments = self.read_file(path, options.partial, options.at, options.zero, options.given)
        return Measurements(arrays, Identifiers(moments=moments))

    def record(self, measured: Mapping[str, np.ndarray], path: Path) -> None:
        """Write the last measurement of named arrays, which may hold more than its flat readings do."""
        self.write(self.pack(measured)[-1], path)

    def align(self, readings: np.ndarray) -> np.ndarray:
        """Return the readings in their standard form, whatever conventions the test used."""
        return readings

    def accept(self, measured: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return a user's named arrays as checked, aligned readings."""
        return self.align(self.pack(measured))

    def misfit(self, measured: np.ndarray, clean: np.ndarray) -> np.ndarray:
        """Return one measurement, (readings,), minus each row of `clean`."""
        return measured - clean

    def disturb(self, clean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Clean readings with fresh noise."""
        return self.align(clean + self.deviation(clean) * rng.standard_normal(clean.shape, dtype=np.float32))

    def measure(self, responses: Mapping[str, np.ndarray], rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return what the sensors would read."""
        return self.unpack(self.disturb(self.sense(responses), rng))

    def log_likelihood(self, measured: np.ndarray, clean: np.ndarray) -> np.ndarray:
        """Return the log likelihood of one measurement under each row of `clean`, up to a constant."""
        return self._compute_normal_log_density(measured, self.misfit(measured, clean), clean)

    def _compute_normal_log_density(
        self, measured: np.ndarray, misfit: np.ndarray, clean: np.ndarray
    ) -> np.ndarray:
        """Return the log density of each row of `misfit` under the noise of `clean`, over what was
        measured.
        """
        observed_mask = ~np.isnan(measured)
        deviation = self.deviation(clean)[:, observed_mask]
        return -(0.5 * (misfit[:, observed_mask] / deviation) ** 2 + np.log(deviation)).sum(axis=1)

    def unpack(self, readings: np.ndarray) -> dict[str, np.ndarray]:
        """Return views of flat readings, by name."""
        ends = np.cumsum([math.prod(shape) for shape in self.layout.values()])
        parts = np.split(readings, ends[:-1], axis=-1)
        return {
            name: part.reshape(readings.shape[:-1] + shape)
            for (name, shape), part in zip(self.layout.items(), parts, strict=True)
        }

    def pack(self, measured: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return named arrays, of one measurement or of many, as flat readings."""
        if invalid_names := sorted(measured.keys() - self.layout.keys()):
            name = invalid_names[0]
            raise InputError(f"The measurement has an unknown array '{name}'. {suggest(name, self.layout)}")
        parts = []
        for name, shape in self.layout.items():
            if name not in measured:
                raise InputError(f"The measurement lacks '{name}'. Give it, with NaN for what was not read.")
            if np.iscomplexobj(measured[name]):
                raise InputError(f"The measurement's '{name}' is complex. Give real values.")
            values = np.asarray(measured[name], dtype=float)
            if shape not in (values.shape, values.shape[1:]) or np.isinf(values).any():
                raise InputError(
                    f"The measurement's '{name}' has shape {values.shape}. "
                    f"Give finite values of shape {shape} for each measurement."
                )
            parts.append(values.reshape(-1, math.prod(shape)))
        if len({len(part) for part in parts}) > 1:
            raise InputError("The measurement's arrays differ in their number of rows. Give each every row.")
        return np.concatenate(parts, axis=1)


class InstrumentSettings(Settings):
    """The `measurement` block."""

    kind: str

    @abstractmethod
    def build(self, simulator: Simulator, nominal: Responses) -> Instrument:
        """Return the instrument on this structure, given the responses of its one nominal row."""

    @abstractmethod
    def restore(self, state: Mapping[str, np.ndarray]) -> Instrument:
        """Return the instrument whose `state` was stored."""


def load_readings(
    instrument: Instrument, source: Mapping[str, np.ndarray] | str | Path, options: ReadOptions
) -> tuple[np.ndarray, Identifiers]:
    """Return the readings (rows, readings) of a file or of named arrays, and what identifies each row."""
    for name, value in options.given.items():
        if name not in instrument.given:
            remedy = suggest(name, instrument.given) if instrument.given else "Leave it out."
            raise InputError(f"given: this model is not given '{name}'. {remedy}")
        if not math.isfinite(value):
            raise InputError(f"given: {name} is {value}. Give a finite number.")
    if not isinstance(source, Mapping):
        measurements = instrument.read_measurements(Path(source), options)
        return instrument.pack(measurements.arrays), measurements.identifiers
    if repeated := sorted(options.given.keys() & source.keys()):
        raise InputError(f"given: the measurement holds {repeated[0]} too. Give it once.")
    shapes = {name: shape for name, shape in instrument.layout.items() if name in source}
    row_count = max((np.size(source[name]) // math.prod(shape) for name, shape in shapes.items()), default=1)
    given_arrays = {name: np.full(row_count, value) for name, value in options.given.items()}
    return instrument.accept({**source, **given_arrays}), Identifiers()
