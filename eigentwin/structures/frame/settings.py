"""The `simulator` block of a shear building."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from eigentwin.platform.errors import InputError
from eigentwin.platform.parameters import Prior
from eigentwin.platform.protocols import Simulator, SimulatorContext, SimulatorSettings
from eigentwin.platform.settings import InputFile
from eigentwin.structures.limits import check_limits


class FrameSettings(SimulatorSettings):
    """`file` has a row for each storey. `modes` keeps the lowest ones; by default up to ten.

    The parameters stiffness_1, mass_1 and so on are factors on the table's values, from the ground up.
    """

    caveat = "The floors are taken as rigid and as moving in one plane, and the storeys as linear springs."

    kind: Literal["frame"] = "frame"
    file: InputFile
    modes: int | None = Field(None, ge=1)

    def priors(self) -> dict[str, Prior]:
        from eigentwin.structures.frame.storeys import read_storeys

        count = len(read_storeys(self.file).mass_kg)
        if self.modes and self.modes > count:
            raise InputError(f"simulator.modes: {count} storeys have {count} modes. Ask for no more.")
        numbers = range(1, count + 1)
        stiffnesses = {f"stiffness_{number}": Prior(loguniform=(0.5, 2), nominal=1) for number in numbers}
        return stiffnesses | {f"mass_{number}": Prior(fixed=1.0) for number in numbers}

    def check(self, priors: Mapping[str, Prior]) -> None:
        check_limits(priors, dict.fromkeys(priors, (1e-3, 1e3)), "it is a factor on the table's value")

    def build_in_context(self, context: SimulatorContext) -> Simulator:
        from eigentwin.structures.frame.simulator import Frame
        from eigentwin.structures.frame.storeys import read_storeys

        return Frame(read_storeys(self.file), self.modes, context.space)
