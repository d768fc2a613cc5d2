"""The modes of a shear building, whose stiffness matrix is tridiagonal and whose mass matrix is diagonal."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import eigh_tridiagonal

from eigentwin.platform.errors import InputError
from eigentwin.platform.nodes import Nodes
from eigentwin.platform.parameters import ParameterSpace
from eigentwin.platform.protocols import OK, Responses, Simulator
from eigentwin.structures.frame.storeys import Storeys, write_storeys

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_MODES = 10


class Frame(Simulator):
    """Gives sway_hz (rows, modes), sway_shapes (rows, modes, floors) of unit modal mass, and mass_kg."""

    def __init__(self, storeys: Storeys, modes: int | None, space: ParameterSpace) -> None:
        self.storeys = storeys
        self.space = space
        self.names = list(space.priors)
        self.floors = len(storeys.mass_kg)
        self.modes = modes or min(self.floors, DEFAULT_MODES)
        self.units = {"sway_hz": "Hz", "sway_shapes": "1/sqrt(kg)", "mass_kg": "kg"}

    def _scale_storeys(self, x: np.ndarray) -> Storeys:
        """Return masses and stiffnesses, (rows, storeys) each. A factor that is not among the names is 1."""
        named = dict(zip(self.names, x.T, strict=True))
        ones = np.ones(len(x))
        factors = (
            np.column_stack([named.get(f"{kind}_{floor + 1}", ones) for floor in range(self.floors)])
            for kind in ("mass", "stiffness")
        )
        return Storeys(*(factor * values for factor, values in zip(factors, self.storeys, strict=True)))

    def solve(self, x: np.ndarray, seeds: np.ndarray | None = None) -> Responses:
        mass, stiffness = self._scale_storeys(x)
        is_valid = ((mass > 0) & (stiffness > 0) & np.isfinite(mass * stiffness)).all(axis=1)
        hz = np.zeros((len(x), self.modes))
        shapes = np.zeros((len(x), self.modes, self.floors))
        for row in np.flatnonzero(is_valid):
            sqrt_mass = np.sqrt(mass[row])
            k = stiffness[row]
            values, vectors = eigh_tridiagonal(
                (k + np.append(k[1:], 0)) / sqrt_mass**2,
                -k[1:] / (sqrt_mass[:-1] * sqrt_mass[1:]),
                check_finite=False,
            )
            hz[row] = np.sqrt(values[: self.modes]) / (2 * np.pi)
            shapes[row] = vectors.T[: self.modes] / sqrt_mass
        shapes *= np.copysign(1, shapes[..., -1:])
        status = [OK if solved else "give positive masses and stiffnesses" for solved in is_valid]
        return Responses({"sway_hz": hz, "sway_shapes": shapes, "mass_kg": mass.sum(axis=1)}, status)

    def summary(self, nominal: Responses) -> dict[str, Any]:
        response_names = {"frequencies_hz": "sway_hz", "mass_kg": "mass_kg"}
        return {key: nominal[name][0].tolist() for key, name in response_names.items() if name in nominal}

    def nodes(self) -> Nodes:
        names = tuple(f"floor_{floor + 1}" for floor in range(self.floors))
        return Nodes(names, np.full((self.floors, 3), np.nan), ("x",))

    def export(self, x: np.ndarray, path: Path) -> None:
        if path.suffix.lower() != ".csv":
            raise InputError(f"{path}: a frame is written as a table. Name a .csv file.")
        write_storeys(path, Storeys(*(values[0] for values in self._scale_storeys(x[None]))))

    def figures(self) -> dict[str, Figure]:
        from matplotlib.figure import Figure

        nominal = self.solve(self.space.expand(self.space.nominal[None]))
        count = min(self.modes, 6)
        figure = Figure(figsize=(1 + 1.5 * count, 3.2), layout="constrained")
        panels = figure.subplots(1, count, sharey=True, squeeze=False)[0]
        for axes, hz, shape in zip(panels, nominal["sway_hz"][0], nominal["sway_shapes"][0], strict=False):
            axes.axvline(0, color="0.7", linewidth=0.8)
            axes.plot(np.append(0, shape / np.abs(shape).max()), range(self.floors + 1), "o-", markersize=4)
            axes.set(title=f"{hz:.3g} Hz", xlim=(-1.2, 1.2), xticks=[])
        panels[0].set_ylabel("floor")
        panels[0].locator_params(axis="y", integer=True)
        return {"The lowest modes": figure}
