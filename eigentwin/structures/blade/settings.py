"""The `simulator` block of a blade study."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from eigentwin.platform.parameters import Prior
from eigentwin.platform.protocols import SimulatorSettings
from eigentwin.platform.settings import InputFile

if TYPE_CHECKING:
    from eigentwin.structures.blade.parameters import BladeParameters
    from eigentwin.structures.blade.simulator import BladeSimulator


def get_packaged_turbine(name: str = "IEA-15-240-RWT.yaml") -> Path:
    """Return the path of one of the turbines that the windIO package ships."""
    return Path(str(distribution("windIO").locate_file(f"windIO/examples/turbine/{name}"))).resolve()


class BladeSettings(SimulatorSettings):
    """The settings of `kind: blade`.

    Attributes:
        file: A windIO 2.x turbine.
        division_shift_m: The maximum distance of a division point of the layup from its nominal position.
        discrepancies: Whether the blade-wide factors, the root flexibility, the test masses and the model
            error are parameters.
        sling_spans: The span fractions at which the blade is suspended in the free-free test.
        average_layers: Whether a layer that the element midpoints misrepresent is averaged over each element.
    """

    has_profiles = True
    stored_defaults: ClassVar[Mapping[str, Any]] = {"average_layers": False}

    kind: Literal["blade"] = "blade"
    file: InputFile = Field(default_factory=get_packaged_turbine)
    division_shift_m: float = Field(0.02, gt=0, le=0.2)
    discrepancies: bool = True
    sling_spans: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field((0.15, 0.7), max_length=8)
    average_layers: bool = True

    def build(self, names: Sequence[str]) -> BladeSimulator:
        from eigentwin.structures.blade.simulator import BladeSimulator

        return BladeSimulator(self._load_parameters(), names)

    def priors(self) -> dict[str, Prior]:
        """Validate the file and return its priors. Loading a stored model does not call this."""
        from eigentwin.formats.windio.validation import validate_layup

        parameters = self._load_parameters()
        validate_layup(parameters.layup)
        return parameters.priors

    def check(self, priors: Mapping[str, Prior]) -> None:
        self._load_parameters().validate_priors(priors)

    def found_inputs(self, nominal: Mapping[str, float]) -> list[Path]:
        from eigentwin.formats.windio.loader import list_input_files

        return list_input_files(self.file)[1:]

    def _load_parameters(self) -> BladeParameters:
        from eigentwin.formats.windio.layup import Layup
        from eigentwin.formats.windio.loader import load_turbine
        from eigentwin.structures.blade.mesh import compute_midpoints, compute_node_spans
        from eigentwin.structures.blade.parameters import BladeParameters

        node_spans = compute_node_spans()
        midpoints = compute_midpoints(node_spans)
        layup = Layup(load_turbine(self.file), midpoints, node_spans if self.average_layers else None)
        return BladeParameters(layup, self.division_shift_m, self.discrepancies, self.sling_spans)
