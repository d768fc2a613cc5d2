"""The keys of the `spectrum` measurement block, and their validation."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, model_validator

from eigentwin.formats.signal import FREQUENCY_COLUMNS, MAX_LINES, MIN_LINES, Quantity
from eigentwin.formats.tables.headers import normalise_name
from eigentwin.instruments.base import FileInstrumentSettings
from eigentwin.instruments.sensors import Sensor, Sensors

MAX_SENSORS = 64
WIDE_RANGE = 30.0
"""A positive spectrum whose peak is this many times its trough is taken to be on a linear scale."""


class SpectrumOptions(FileInstrumentSettings):
    """Reads a simulator's response `spectrum`, or else makes spectra from TEST_hz and TEST_shapes.

    Those are the logarithms, to base 10, of the power spectral density of each sensor's acceleration under a
    white force at `drive`. `noise` is the standard deviation of each such reading: 0.434 / √averages.
    `floor` is the
    power of the sensors' own noise, as a fraction of the nominal peak. Modes have the damping ratios
    TEST_damping if the simulator gives them, and otherwise `damping`.

    Without a `known_level`, each measurement's mean is removed, so the force and the unit do not matter.
    `logarithm` says whether to take that of a simulator's own `spectrum`, and `quantity` what that holds,
    so that other kinds of file can be converted to it.
    """

    kind: Literal["spectrum"] = "spectrum"
    noise: float = Field(ge=0)
    test: str = "modes"
    sensors: Sensors = None
    drive: Sensor | None = None
    max_hz: float = Field(1000.0, gt=0)
    step_hz: float = Field(0.2, gt=0)
    damping: float = Field(0.005, gt=0, lt=1)
    floor: float = Field(1e-6, gt=0, lt=1)
    known_level: bool = True
    logarithm: bool | Literal["auto"] = "auto"
    quantity: str | None = None

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if not MIN_LINES <= self.max_hz / self.step_hz <= MAX_LINES:
            raise ValueError(f"give max_hz and step_hz that make {MIN_LINES} to {MAX_LINES:,} lines")
        names = [*FREQUENCY_COLUMNS, *map(normalise_name, self.sensor_names)]
        if len(set(names)) < len(names) or len(self.sensor_names) > MAX_SENSORS:
            raise ValueError(f"give at most {MAX_SENSORS} sensors, each a name that no other column has")
        if self.drive and len(self.drive.names("drive")) > 1:
            raise ValueError("give the drive one position")
        if self.quantity:
            Quantity.parse(self.quantity)
        return self

    @property
    def sensor_names(self) -> list[str]:
        return [
            channel_name
            for name, sensor in (self.sensors or {}).items()
            for channel_name in sensor.names(name)
        ]
