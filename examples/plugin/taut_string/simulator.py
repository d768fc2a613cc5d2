"""A simulator: the natural frequencies of a taut string."""

from typing import Literal

import numpy as np
from pydantic import Field

from eigentwin.platform.parameters import Prior
from eigentwin.platform.protocols import OK, Responses, Simulator, SimulatorSettings


class StringSettings(SimulatorSettings):
    kind: Literal["string"] = "string"
    length_m: float = Field(gt=0)
    mass_kg_m: float = Field(0.01, gt=0)

    def priors(self):
        return {"tension": Prior(uniform=(100, 400), unit="N")}

    def build(self, names):
        return String(self, names.index("tension"))


class String(Simulator):
    def __init__(self, settings, tension_index):
        self.settings = settings
        self.tension_index = tension_index
        self.units = {"frequencies_hz": "Hz"}

    def solve(self, x, seeds):
        """Return the first three natural frequencies (rows, 3) for the parameters `x` (rows, parameters)."""
        tension = x[:, self.tension_index]
        wave_speed = np.sqrt(tension.clip(0) / self.settings.mass_kg_m)
        fundamental_hz = wave_speed / (2 * self.settings.length_m)
        status = np.where(tension > 0, OK, "the string is slack")
        return Responses({"frequencies_hz": np.outer(fundamental_hz, [1, 2, 3])}, status)
