"""The `spectrum` measurement block."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from eigentwin.formats.signal import Quantity
from eigentwin.instruments.sensors import SensorLayout
from eigentwin.instruments.spectrum.options import WIDE_RANGE, SpectrumOptions
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.protocols import Responses, Simulator

if TYPE_CHECKING:
    from eigentwin.instruments.spectrum.instrument import Spectrum


class SpectrumSettings(SpectrumOptions):
    """Builds the instrument that these keys describe."""

    def build(self, simulator: Simulator, nominal: Responses) -> Spectrum:
        if "spectrum" in nominal and "spectrum" in simulator.axes:
            values = nominal["spectrum"][0][simulator.axes["spectrum"] > 0]
            linear = values.min() >= 0 and values.max() > WIDE_RANGE * values.min()
            logarithm = linear if self.logarithm == "auto" else self.logarithm
            floor = 1e-3 * np.min(values[values > 0], initial=1.0) if logarithm else 0.0
            state = {"lines_hz": simulator.axes["spectrum"], "floor": np.array([floor])}
            return self.restore(state | Quantity.state(self.quantity or simulator.units.get("spectrum", "")))
        if invalid_names := sorted({f"{self.test}_hz", f"{self.test}_shapes"} - nominal.keys()):
            name = invalid_names[0]
            raise InputError(f"measurement.test: the simulator has no '{name}'. {suggest(name, nominal)}")
        if not (self.sensors and self.drive):
            raise InputError("measurement: spectra from modes need `sensors` and a `drive`. Give both.")
        from eigentwin.instruments.spectrum.synthesis import TAPER

        hz = nominal[f"{self.test}_hz"][0]
        size = nominal[f"{self.test}_shapes"][0, 0].size
        if self.max_hz > (1 - TAPER) * hz.max():
            raise InputError(
                f"measurement.max_hz: the simulator's modes cover {(1 - TAPER) * hz.max():.0f} Hz. "
                "Lower it, or solve for more modes."
            )
        try:
            drive = self.drive.weights(simulator, size)
        except InputError as error:
            raise InputError(f"measurement.drive: {error}") from None
        sensors, weights = SensorLayout.from_sensors(self.sensors, simulator, size)
        lines = self.step_hz * np.arange(1, int(self.max_hz / self.step_hz + 1e-6) + 1)
        state = {"lines_hz": lines.round(9), "weights": np.r_[drive, weights], "floor": np.zeros(1)}
        state |= sensors.state()
        if not (peak := self.restore(state).compute_power(nominal).max()):
            raise InputError("measurement.drive: no sensor sees a mode that it excites. Move it, or them.")
        return self.restore(state | {"floor": np.array([self.floor * peak])})

    def restore(self, state: Mapping[str, np.ndarray]) -> Spectrum:
        from eigentwin.instruments.spectrum.instrument import Spectrum

        return Spectrum(self, dict(state))
