"""The entry point of the `rotor` simulator."""

from collections.abc import Sequence

from eigentwin.platform.protocols import Simulator
from eigentwin.structures.rotor.options import RotorOptions


class RotorSettings(RotorOptions):
    """The options, with the hook that imports the solver, and so numba, only when it is called."""

    def build(self, names: Sequence[str]) -> Simulator:
        from eigentwin.structures.rotor.simulator import Rotor

        return Rotor(self, names)
