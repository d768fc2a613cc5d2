"""The keys of the `column` simulator block, its priors and its labels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from eigentwin.platform.parameters import Prior
from eigentwin.platform.protocols import Label, Responses, SimulatorSettings
from eigentwin.platform.settings import Settings
from eigentwin.structures.column.parameters import PRIORS
from eigentwin.structures.limits import check_limits

if TYPE_CHECKING:
    from eigentwin.mechanics.laminates import Section

SENSITIVE_FALL = 0.15
"""The fall of the load after its peak from which the paper calls a column imperfection-sensitive."""
LENGTHS = (3, 80)
"""The shortest and longest column, in multiples of its section's smaller size."""

_Terms = tuple[PositiveFloat, float, PositiveFloat, PositiveFloat]


class ColumnPly(Settings):
    """Fibres lie at `angle_deg` to the column's axis."""

    thickness_m: float = Field(gt=0, lt=0.1)
    angle_deg: float = 0.0
    e1_pa: float = Field(ge=1e6)
    e2_pa: float = Field(ge=1e6)
    g12_pa: float = Field(ge=1e6)
    nu12: float
    g13_pa: float = Field(ge=1e6)
    g23_pa: float = Field(ge=1e6)


class ColumnWall(Settings):
    """Either `plies`, from the inside out, or the 11, 12, 22 and 66 terms of A and D, and the xz and yz shear
    stiffnesses with any shear factor included.
    """

    plies: list[ColumnPly] | None = Field(default=None, min_length=1, max_length=500)
    a_n_per_m: _Terms | None = None
    d_n_m: _Terms | None = None
    shear_n_per_m: tuple[PositiveFloat, PositiveFloat] | None = None

    @model_validator(mode="after")
    def _validate_definition(self) -> Self:
        terms = self.a_n_per_m, self.d_n_m, self.shear_n_per_m
        if any(terms) if self.plies else not all(terms):
            raise ValueError("give either plies, or all of a_n_per_m, d_n_m and shear_n_per_m")
        if any(matrix and matrix[1] ** 2 >= matrix[0] * matrix[2] for matrix in (self.a_n_per_m, self.d_n_m)):
            raise ValueError("a 12 term is too large for a real wall. Give the terms as 11, 12, 22, 66")
        if any(ply.nu12**2 * ply.e2_pa >= ply.e1_pa for ply in self.plies or ()):
            raise ValueError("a ply's nu12 is too large for a real material. Keep nu12² below e1 / e2")
        return self

    def section(self) -> Section:
        from eigentwin.mechanics.laminates import Laminate, Section

        if self.a_n_per_m and self.d_n_m and self.shear_n_per_m:
            a, d = ([[xx, xy, 0], [xy, yy, 0], [0, 0, s]] for xx, xy, yy, s in (self.a_n_per_m, self.d_n_m))
            return Section.from_matrices(a, np.zeros((3, 3)), d, np.diag(self.shear_n_per_m))
        plies = np.array([[*ply.model_dump().values(), 0.0] for ply in self.plies or ()])
        return Laminate(plies[:, 2:], plies[:, 0], np.radians(plies[:, 1])).section()


class ColumnOptions(SimulatorSettings):
    """The defaults are the 6 × 6 inch section of Tzimas and Barbero, Buildings 14 (2024) 1128.

    depth_m: between the flanges' mid-planes.
    elements_along: on the half length, at least. elements_across: on each wall.
    shortening_m: how far the loaded end moves towards mid-span.
    stop_after_fall: end a path sooner, once the load has fallen by this fraction. There is then no label.
    service_load_n: what `load_share` is a fraction of. By default the nominal critical load of each length.
    reference_length_m: the length whose slenderness is 1.
    band: the width, in slenderness, of the bands of length that splits and folds keep whole.
    solver: `full` meshes the whole section, and `mirrored` half of it, with the same result. `reduced` builds
        a small model of each length and stiffness, for many imperfections within `reduced_span_m`.
    """

    caveat = "Peak loads are elastic. Material failure is not modelled, and may come at a lower load."

    kind: Literal["column"] = "column"
    width_m: float = Field(0.152, ge=0.005, le=5)
    depth_m: float = Field(0.14565, ge=0.005, le=5)
    flange: ColumnWall = ColumnWall(
        a_n_per_m=(163370e3, 31996e3, 87165e3, 25649e3),
        d_n_m=(489.226, 116.521, 308.006, 91.080),
        shear_n_per_m=(15788e3, 15338e3),
    )
    web: ColumnWall = ColumnWall(
        a_n_per_m=(158176e3, 32038e3, 88103e3, 26132e3),
        d_n_m=(767.573, 152.832, 420.500, 124.985),
        shear_n_per_m=(16378e3, 15955e3),
    )
    elements_along: int = Field(60, ge=10, le=1000)
    elements_across: int = Field(4, ge=4, le=32, multiple_of=2)
    shortening_m: float = Field(6.35e-3, gt=0, le=1)
    stop_after_fall: float | None = Field(None, gt=0, lt=1)
    service_load_n: PositiveFloat | None = None
    reference_length_m: PositiveFloat = 2.28
    band: float | None = Field(None, ge=1e-4)
    solver: Literal["full", "mirrored", "reduced"] = "mirrored"
    reduced_span_m: tuple[PositiveFloat, PositiveFloat] = (1e-5, 5e-4)

    def priors(self) -> dict[str, Prior]:
        return dict(PRIORS)

    @property
    def lengths(self) -> tuple[float, float]:
        """The shortest and the longest column that this section is solved for."""
        size = min(self.width_m, self.depth_m)
        return LENGTHS[0] * size, LENGTHS[1] * size

    def check(self, priors: Mapping[str, Prior]) -> None:
        tenth = self.width_m / 10
        limits = {
            "length_m": self.lengths,
            "bow_m": (-self.width_m, self.width_m),
            "bow_ratio": (-0.02, 0.02),
            "wave_m": (-tenth, tenth),
            "flange_stiffness": (0.05, 20),
            "web_stiffness": (0.05, 20),
            "load_share": (0.01, 0.9),
        }
        check_limits(priors, limits, "lengths are in metres, and their limits follow from the section")

    def labels(self) -> dict[str, Label]:
        return {} if self.stop_after_fall else {"sensitive": Label(("no", "yes"), healthy="no")}

    def groups(self, parameters: Mapping[str, np.ndarray]) -> np.ndarray | None:
        if self.band is None:
            return None
        return np.floor(parameters["length_m"] / self.reference_length_m / self.band + 1e-9).astype(int)

    def derive(self, parameters: Mapping[str, np.ndarray], responses: Responses) -> dict[str, np.ndarray]:
        """`sensitive` is the paper's label: a peak below the critical load, and a fall of 15 % after it."""
        derived = {"slenderness": np.round(parameters["length_m"] / self.reference_length_m, 9)}
        if not {"peak_load_n", "final_load_n", "global_load_n", "local_load_n"} <= responses.keys():
            return derived
        peak = responses["peak_load_n"]
        derived["knock_down"] = peak / np.minimum(responses["global_load_n"], responses["local_load_n"])
        if self.stop_after_fall is None:
            # A path ends where its shortening is greatest, so the end always lies beyond the peak.
            falls = responses["final_load_n"] <= (1 - SENSITIVE_FALL) * peak
            derived["sensitive"] = np.where(responses.ok, (derived["knock_down"] < 1) & falls, -1)
        return derived
