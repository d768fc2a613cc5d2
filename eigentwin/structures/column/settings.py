"""The entry point of the `column` simulator."""

from __future__ import annotations

from typing import TYPE_CHECKING

from eigentwin.platform.protocols import SimulatorContext
from eigentwin.structures.column.options import ColumnOptions

if TYPE_CHECKING:
    from eigentwin.structures.column.simulator import ColumnSimulator


class ColumnSettings(ColumnOptions):
    """The options, with the hook that imports the solver, and so numba, only when it is called."""

    def build_in_context(self, context: SimulatorContext) -> ColumnSimulator:
        from eigentwin.structures.column.simulator import ColumnSimulator

        return ColumnSimulator(self, context.space)
