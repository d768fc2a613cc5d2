"""The keys of the `modal` measurement block, and their validation."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from eigentwin.formats.tables.headers import normalise_name
from eigentwin.instruments.base import FileInstrumentSettings
from eigentwin.instruments.noise import Deviation, split_noise_std
from eigentwin.instruments.sensors import Sensor, Sensors
from eigentwin.platform.settings import Settings

Fraction = Annotated[float, BeforeValidator(lambda deviation: sum(split_noise_std(deviation))), Field(le=0.5)]
FILE_COLUMNS = ("specimen", "test", "mode", "frequency_hz")
MIN_VISIBILITY = 1e-3
"""A mode whose sensors read less than this fraction of its largest value is not observable."""


class ModalNoise(Settings):
    """Deviations as fractions, 0.02 or 2%: of each frequency, and of each mode's largest sensor reading."""

    frequency: Fraction
    shape: Fraction


class ModalOptions(FileInstrumentSettings):
    """Each of `tests` reads the responses TEST_hz (modes,) and TEST_shapes (modes, ...).

    By default that is every such pair, and a sensor on every value of a shape. `weighings` gives the noise
    of each scalar response that is measured too. A test's points `match` sensors within `tolerance_m` where
    both have a position. A complex mode needs `min_collinearity` to be taken as a real one.
    """

    kind: Literal["modal"] = "modal"
    noise: Annotated[
        ModalNoise, BeforeValidator(lambda n: n if isinstance(n, dict) else {"frequency": n, "shape": n})
    ]
    tests: list[str] | None = Field(None, min_length=1)
    sensors: Sensors = None
    weighings: dict[str, Deviation] = Field({})
    complete: bool = False
    match: Literal["position", "name"] = "position"
    tolerance_m: float | None = Field(None, gt=0)
    min_collinearity: float = Field(0.6, ge=0, le=1)

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        names = [
            normalise_name(name) for name in [*FILE_COLUMNS, *self.list_sensor_names(0), *self.weighings]
        ]
        if invalid_names := sorted({name for name in names if names.count(name) > 1}):
            name = invalid_names[0]
            raise ValueError(f"'{name}' would name two columns of a measurement file. Rename that sensor")
        return self

    def list_sensor_names(self, count: int) -> list[str]:
        sensors = self.sensors or {f"point_{i + 1}": Sensor(index=i) for i in range(count)}
        return [channel_name for name, sensor in sensors.items() for channel_name in sensor.names(name)]
