"""The `simulator` block of a plate study, and the priors of its parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from eigentwin.platform.errors import InputError
from eigentwin.platform.parameters import Prior
from eigentwin.platform.protocols import SimulatorSettings
from eigentwin.structures.plate.dimensions import ENDS, PlateDimensions

if TYPE_CHECKING:
    from eigentwin.structures.plate.simulator import PlateSimulator

IMPERFECTION_STD = {"bow": 6e-4, "wave": 2e-4, "camber": 4e-4, "twist": 4e-4}
"""The prior standard deviation of each initial imperfection, as a fraction of the plate's length."""
_POSITIVE_PREFIXES = ("load", "grip_width", "fixity", "skin_factor")


class PlateSettings(PlateDimensions, SimulatorSettings):
    """The `simulator` block with `kind: plate`. `PlateDimensions` describes its keys."""

    kind: Literal["plate"] = "plate"

    def build(self, names: Sequence[str]) -> PlateSimulator:
        from eigentwin.structures.plate.simulator import PlateSimulator

        return PlateSimulator(self, names)

    def priors(self) -> dict[str, Prior]:
        grip_priors = {
            "grip_width": Prior(uniform=(self.width_m / 8, self.width_m / 2), unit="m"),
            "grip_offset": Prior(normal=(0, self.width_m / 100), unit="m"),
            "eccentricity": Prior(normal=(0, self.blocks.thickness_m / 15), unit="m"),
            "fixity": Prior(loguniform=(1e4, 1e6), unit="N m/rad"),
        }
        return {
            "load": Prior(uniform=(self.load_n / 9, 1.2 * self.load_n), nominal=self.load_n, unit="N"),
            **{f"{name}_{end}": prior for name, prior in grip_priors.items() for end in ENDS},
            **{
                name: Prior(normal=(0, std * self.length_m), unit="m")
                for name, std in IMPERFECTION_STD.items()
            },
            "skin_factor": Prior(normal=(1, 0.02)),
        }

    def check(self, priors: Mapping[str, Prior]) -> None:
        for name, prior in priors.items():
            if not name.startswith(_POSITIVE_PREFIXES) or prior.tied:
                continue
            lowest = min(prior.bounds or [prior.nominal_value])
            if lowest <= 0:
                raise InputError(
                    f"parameters.{name}: it must be positive; got {lowest:g}. Raise its lowest value."
                )
