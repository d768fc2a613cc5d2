"""The nodes at which a simulator gives its mode shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from eigentwin.platform.errors import InputError

AXES = ("x", "y", "z")
MAX_RELATIVE_DISTANCE = 0.01
"""The largest distance from a sensor to its node, relative to the nodes' bounding-box diagonal."""


@dataclass(frozen=True)
class Nodes:
    """One mode shape is (nodes, directions), or that flattened.

    positions: (nodes, 3) in m, or NaN where nodes have only names. directions: a subset of x, y and z.
    """

    names: tuple[str, ...]
    positions: np.ndarray
    directions: tuple[str, ...]

    def find_nearest(self, position: Mapping[str, float]) -> int:
        """Return the index of the node at `position`. A coordinate that all nodes share may be left out."""
        if np.isnan(self.positions).any():
            raise InputError("the simulator's nodes have names but no positions. Return their coordinates.")
        extent = np.ptp(self.positions, axis=0)
        size = float(np.linalg.norm(extent))
        if position.keys() - set(AXES) or any(
            axis not in position and length > 1e-9 * size for axis, length in zip(AXES, extent, strict=True)
        ):
            raise InputError("give the position as x, y and z, in m.")
        target = [position.get(axis, self.positions[0, i]) for i, axis in enumerate(AXES)]
        distances = np.linalg.norm(self.positions - target, axis=1)
        node = int(distances.argmin())
        if distances[node] > max(MAX_RELATIVE_DISTANCE * size, 1e-9):
            raise InputError(
                f"the nearest node, {self.names[node]} at {self.positions[node].round(5).tolist()} m, is "
                f"{1e3 * distances[node]:.4g} mm away. Check the units, or return the mode shapes there."
            )
        if (distances <= distances[node] + 1e-9 * size).sum() > 1:
            raise InputError(
                f"{self.names[node]} and another node are equally near. Return only one of them."
            )
        return node

    def weights(self, node: int, direction: str | Sequence[float]) -> np.ndarray:
        """Return a sensor's unit weights (nodes, directions). `direction` is a vector or an axis like -z."""
        if isinstance(direction, str):
            sign = -1.0 if direction.startswith("-") else 1.0
            direction = [sign * (axis == direction.lower().lstrip("+-")) for axis in AXES]
        along = dict(zip(AXES, direction, strict=True))
        if not any(along.values()) or any(along[axis] for axis in set(AXES) - set(self.directions)):
            raise InputError(
                f"the mode shapes move along {', '.join(self.directions)}. Give such a direction."
            )
        weights = np.zeros((len(self.names), len(self.directions)))
        weights[node] = [along[axis] for axis in self.directions]
        return weights / np.linalg.norm(weights)
