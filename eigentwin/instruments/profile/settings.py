"""The `profile` measurement block."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from eigentwin.instruments.profile.envelope import Envelope
from eigentwin.instruments.profile.options import ProfileOptions
from eigentwin.platform.errors import InputError
from eigentwin.platform.protocols import Responses, Simulator

if TYPE_CHECKING:
    from eigentwin.instruments.profile.instrument import ColumnGauges


class ProfileSettings(ProfileOptions):
    """Builds the instrument that these keys describe."""

    def build(self, simulator: Simulator, nominal: Responses) -> ColumnGauges:
        envelope = getattr(simulator, "envelope", None)
        if not isinstance(envelope, Envelope):
            raise InputError("measurement.kind: `profile` reads a column. For this simulator use `vector`.")
        if invalid_names := sorted(envelope.extremes.keys() - nominal.keys()):
            name = invalid_names[0]
            raise InputError(f"store: the profile instrument reads '{name}'. Add it.")
        return self.restore(envelope.state())

    def restore(self, state: Mapping[str, np.ndarray]) -> ColumnGauges:
        from eigentwin.instruments.profile.instrument import Fourier, Imperfections

        return (Fourier if self.features == "fourier" else Imperfections)(self, Envelope.restore(state))
