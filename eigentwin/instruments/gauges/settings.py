"""The `gauges` measurement block."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from eigentwin.instruments.gauges.options import (
    GaugesOptions,
)

if TYPE_CHECKING:
    import numpy as np

    from eigentwin.instruments.gauges.instrument import Gauges
    from eigentwin.platform.protocols import Responses, Simulator


class GaugesSettings(GaugesOptions):
    """Builds the instrument that these keys describe."""

    def build(self, simulator: Simulator, nominal: Responses) -> Gauges:
        from eigentwin.instruments.gauges.placement import locate_gauges

        return self.restore(locate_gauges(self, simulator.field_mesh(), nominal))

    def restore(self, state: Mapping[str, np.ndarray]) -> Gauges:
        from eigentwin.instruments.gauges.instrument import Gauges

        return Gauges(self, state)
