"""The spectrum instrument. Its one array, `spectrum`, is (sensors, lines)."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from eigentwin.formats.signal import Quantity
from eigentwin.formats.tables.reader import write_table
from eigentwin.instruments.base import FileInstrument
from eigentwin.instruments.sensors import SensorLayout
from eigentwin.instruments.spectrum.files import SpectrumSpec, read_sensors
from eigentwin.instruments.spectrum.options import SpectrumOptions
from eigentwin.instruments.spectrum.synthesis import compute_accelerance_power, resample_spectra
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import FileFormat
from eigentwin.platform.instrument import Suspect
from eigentwin.platform.reading import Measurements, ReadOptions

MAX_COARSENING = 3.0
"""A file's lines may lie this many times as far apart as the model's."""
MISSING_ENDS = 0.005
"""The fraction of the frequency range that a file may lack at either end."""


class Spectrum(FileInstrument):
    """`state` holds `lines_hz`, the `floor` added before a logarithm (0 if none is taken), and for spectra
    from modes the `weights` (1 + sensors, points) that read a shape at the drive and at each sensor.
    """

    lines_hz: np.ndarray

    def __init__(self, settings: SpectrumOptions, state: dict[str, np.ndarray]) -> None:
        self.settings = settings
        self._state = state
        self.lines_hz = state["lines_hz"]
        self._floor = float(state["floor"][0])
        self._modal = "weights" in state
        self.sensors = settings.sensor_names if self._modal else ["magnitude"]
        self.layout = {"spectrum": (len(self.sensors), len(self.lines_hz))}
        self.labels = [f"{sensor} at {hz:g} Hz" for sensor in self.sensors for hz in self.lines_hz.tolist()]

    def compute_power(self, responses: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return (rows, sensors, lines): the power spectral density of acceleration for a unit one of
        force.
        """
        test = self.settings.test
        weights = self._state["weights"]
        hz = responses[f"{test}_hz"]
        used_columns = weights.any(axis=0)
        sensor_shapes = (
            responses[f"{test}_shapes"].reshape(*hz.shape, -1)[..., used_columns] @ weights[:, used_columns].T
        )
        damping = responses.get(f"{test}_damping", np.full(hz.shape, self.settings.damping))
        power = np.empty((len(hz), *self.layout["spectrum"]), np.float32)
        for row, shapes in enumerate(sensor_shapes):
            power[row] = compute_accelerance_power(
                self.lines_hz, hz[row], damping[row], shapes.T[1:] * shapes.T[0]
            )
        return power

    def sense(self, responses: Mapping[str, np.ndarray]) -> np.ndarray:
        values = self.compute_power(responses) if self._modal else responses["spectrum"]
        values = np.log10(values.clip(0) + self._floor) if self._floor else values
        return self.align(values.reshape(len(values), len(self.labels)))

    def deviation(self, clean: np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.array(self.settings.noise, clean.dtype), clean.shape)

    def align(self, readings: np.ndarray) -> np.ndarray:
        return readings if self.settings.known_level else readings - readings.mean(axis=-1, keepdims=True)

    def arbitrary(self) -> np.ndarray:
        return np.full((int(not self.settings.known_level), len(self.labels)), len(self.labels) ** -0.5)

    def grid(self) -> np.ndarray:
        return np.arange(len(self.labels)).reshape(self.layout["spectrum"])

    def suspects(self) -> list[Suspect]:
        return [
            Suspect("sensor", name, columns) for name, columns in zip(self.sensors, self.grid(), strict=True)
        ]

    @property
    def file_format(self) -> FileFormat:
        return self.settings.file_format

    def parse_file(self, path: Path, options: ReadOptions) -> Measurements:
        options.reject_moments()
        settings = self.settings
        step = float(np.median(np.diff(self.lines_hz)))
        sensors = SensorLayout.restore(self._state, self.sensors)
        quantity = Quantity.restore(self._state)
        spec = SpectrumSpec(sensors, step, self._modal, quantity, settings.known_level, settings.noise)
        hz, values, identifiers = read_sensors(path, spec, options.file_format)
        self._check_grid(path, hz)
        is_used = hz > (0 if self._modal else -1)
        readings = resample_spectra(
            self._take_logarithm(path, values[..., is_used]), hz[is_used], self.lines_hz
        )
        return Measurements(self.unpack(self.align(readings.reshape(len(values), -1))), identifiers)

    def _take_logarithm(self, path: Path, values: np.ndarray) -> np.ndarray:
        if not self._floor:
            return values
        if values.min() < 0 or (self._modal and values.min() == 0):
            raise InputError(f"{path}: it holds {values.min():g}. Give positive values, not decibels.")
        return np.log10(values + (0 if self._modal else self._floor))

    def _check_grid(self, path: Path, file_hz: np.ndarray) -> None:
        lines = self.lines_hz
        tolerance = MISSING_ENDS * (lines[-1] - lines[0])
        if file_hz[0] > lines[0] + tolerance or file_hz[-1] < lines[-1] - tolerance:
            raise InputError(
                f"{path}: it covers {file_hz[0]:g} to {file_hz[-1]:g} Hz, and the model needs {lines[0]:g} "
                f"to {lines[-1]:g} Hz. Give frequencies in Hz over that range, or train a model on yours."
            )
        after = np.searchsorted(file_hz, (lines[1:] + lines[:-1]) / 2).clip(1, len(file_hz) - 1)
        gaps = np.diff(file_hz)[after - 1]
        if (ratio := gaps / np.diff(lines)).max() > MAX_COARSENING * (1 + 1e-6):
            index = ratio.argmax()
            raise InputError(
                f"{path}: near {lines[index]:g} Hz its lines lie {gaps[index]:g} Hz "
                "apart, which blurs the peaks. "
                f"Give steps of at most {MAX_COARSENING * np.diff(lines)[index]:g} Hz, or train on your grid."
            )

    def write_file(self, measured: Mapping[str, np.ndarray], path: Path) -> None:
        values = self.pack(measured)[-1].reshape(self.layout["spectrum"])
        values = (10**values - (0 if self._modal else self._floor)).clip(0) if self._floor else values
        write_table(path, ["frequency_hz", *self.sensors], np.c_[self.lines_hz, values.T].tolist())

    def state(self) -> dict[str, np.ndarray]:
        return self._state
