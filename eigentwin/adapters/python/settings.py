"""The `simulator` block of a study whose solver is a Python function."""

from collections.abc import Mapping
from pathlib import Path

from eigentwin.adapters.python.options import PythonOptions
from eigentwin.platform.protocols import Simulator, SimulatorContext


class PythonSettings(PythonOptions):
    """Implements the simulator protocol for `PythonOptions`."""

    def build_in_context(self, context: SimulatorContext) -> Simulator:
        from eigentwin.adapters.python.simulator import PythonSimulator

        return PythonSimulator(self, context)

    def found_inputs(self, nominal: Mapping[str, float]) -> list[Path]:
        from eigentwin.adapters.python.inputs import find_inputs

        return find_inputs(self, nominal)

    def code(self) -> str:
        return self.hash_function(self.function)
