"""What a simulator tells the profile instrument about the columns of a study."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

_ARRAYS = ("lengths", "loads", "shares", "sides")


@dataclass(frozen=True)
class Envelope:
    """lengths: (lengths,), increasing. shares: the lowest and highest test load, over the service load.

    sides: whether the bow may be negative, and whether positive, as 0 or 1.
    loads: (lengths, 3), the nominal column's service load, and its global and local buckling loads.
    extremes: the responses, (lengths × 3, ...), of the softest column with the largest wave under the highest
        load: at each length with the largest bow one way, with none, and with the largest the other way.
    """

    lengths: np.ndarray
    loads: np.ndarray
    shares: np.ndarray
    sides: np.ndarray
    extremes: dict[str, np.ndarray]

    def interpolate_loads(self, length: np.ndarray) -> np.ndarray:
        """Return (3, rows). Buckling loads are all but straight lines on logarithmic axes; the lower
        has a kink.
        """
        loads = np.exp(
            [np.interp(np.log(length), np.log(self.lengths), load) for load in np.log(self.loads.T)]
        )
        if np.array_equal(self.loads[:, 0], self.loads[:, 1:].min(axis=1)):
            loads[0] = loads[1:].min(axis=0)
        return loads

    def state(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in _ARRAYS} | self.extremes

    @classmethod
    def restore(cls, state: Mapping[str, np.ndarray]) -> Self:
        remaining_state = dict(state)
        return cls(**{name: remaining_state.pop(name) for name in _ARRAYS}, extremes=remaining_state)
