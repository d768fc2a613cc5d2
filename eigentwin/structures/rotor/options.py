"""The keys of the `rotor` simulator block, its priors and its labels."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from eigentwin.platform.errors import InputError
from eigentwin.platform.parameters import Prior
from eigentwin.platform.protocols import Label, Responses, SimulatorSettings
from eigentwin.platform.settings import Settings
from eigentwin.structures.limits import check_limits
from eigentwin.structures.rotor.parameters import DEFAULT_DAMPING, FACTORS

MAX_ELEMENTS = 40_000


class RotorPly(Settings):
    """E-glass in MY750 epoxy. Moduli and strengths are in Pa. A ply keeps `residual` of each modulus."""

    e1: PositiveFloat = 45.6e9
    e2: PositiveFloat = 16.2e9
    g12: PositiveFloat = 5.83e9
    nu12: float = Field(0.28, ge=0, lt=0.5)
    nu23: float = Field(0.4, ge=0, lt=1)
    density: PositiveFloat = 2000.0
    xt: PositiveFloat = 1280e6
    xc: PositiveFloat = 800e6
    yt: PositiveFloat = 40e6
    yc: PositiveFloat = 145e6
    s: PositiveFloat = 73e6
    friction: float = Field(0.15, ge=0, le=0.5)
    exponent: float = Field(3.1, ge=1, le=20)
    residual: float = Field(0.1, ge=0.01, le=1)

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.e2 > self.e1 or self.s <= self.friction * self.yt:
            raise ValueError("give a ply with e2 at most e1, and s above friction × yt")
        return self


class DamageClassSettings(Settings):
    """Where one class ends and the next begins. ANG is the nearest of `angles_deg`."""

    tip_from_m: PositiveFloat = 0.15
    angles_deg: list[float] = Field([0, 45, 90], min_length=2, max_length=36)
    high_from_n: PositiveFloat = 14e3
    medium_from_percent: PositiveFloat = 57.0
    extended_from_percent: PositiveFloat = 66.0


class RotorOptions(SimulatorSettings):
    """`layup_deg` is the lower half of a symmetric stack of equal plies, from the radius or from the x axis.

    The punch and the pad under it give Gaussian pressures with the standard deviations `punch_m` and `pad_m`.
    `spins_percent` are the centrifugal loads that follow, in per cent of that at `full_speed_rpm`: each gives
    a state, unless there is only one. Shapes are stored on the circles `stations`, fractions of the radius.
    `model_error` is the standard deviation, at the highest mode, of a random error in the frequencies.
    """

    kind: Literal["rotor"] = "rotor"
    group_by: ClassVar[tuple[str, ...]] = ("radius", "load")
    outer_radius_m: PositiveFloat = 0.25
    bore_radius_m: PositiveFloat = 0.03
    thickness_m: PositiveFloat = 0.004
    layup_deg: list[float] = Field([0, 45, 0, -45, 0, 90], min_length=1, max_length=32)
    fibres: Literal["polar", "cartesian"] = "polar"
    ply: RotorPly = RotorPly()
    punch_m: PositiveFloat = 0.015
    pad_m: PositiveFloat = 0.04
    full_speed_rpm: PositiveFloat = 15_000.0
    spins_percent: list[Annotated[float, Field(ge=0, le=200)]] = Field(
        [51, 53, 56, 58, 59, 60, 63, 69, 76, 100], min_length=1, max_length=50
    )
    test_speed_rpm: float = Field(0.0, ge=0)
    damage: bool = True
    model_error: float = Field(0.0, ge=0, le=0.1)
    rings: int = Field(18, ge=4)
    sectors: int = Field(96, ge=16)
    modes: int = Field(36, ge=1, le=200)
    stations: list[Annotated[float, Field(gt=0, le=1)]] = Field([0.6, 1.0], min_length=1, max_length=32)
    classes: DamageClassSettings = DamageClassSettings()

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.bore_radius_m > 0.7 * self.outer_radius_m or self.thickness_m > 0.2 * self.outer_radius_m:
            raise ValueError(
                "give a bore of at most 70 % and a thickness of at most 20 % of the outer radius"
            )
        if self.pad_m <= self.punch_m:
            raise ValueError("give a pad_m wider than punch_m")
        if self.spins_percent != sorted(self.spins_percent):
            raise ValueError("give spins_percent in rising order")
        if 100 * (self.test_speed_rpm / self.full_speed_rpm) ** 2 > self.spins_percent[0]:
            raise ValueError(
                "the test would grow the damage. Keep test_speed_rpm below the first spin's speed"
            )
        if self.rings * self.sectors > MAX_ELEMENTS:
            raise ValueError(f"give at most {MAX_ELEMENTS:,} elements (rings × sectors)")
        return self

    def priors(self) -> dict[str, Prior]:
        """A rotor with no `load`, or with `loaded` 0, is new: it has been neither indented nor spun."""
        radii = np.round(np.arange(0.3, 0.91, 0.12) * self.outer_radius_m, 9).tolist()
        return {
            "load": Prior(values=[0, 8e3, 12e3, 16e3, 20e3], nominal=0, unit="N"),
            "radius": Prior(values=radii, unit="m"),
            "angle": Prior(values=[0, 45, 90], unit="deg"),
            "loaded": Prior(fixed=1.0),
            **{name: Prior(fixed=1.0) for name in FACTORS},
            "damping": Prior(fixed=DEFAULT_DAMPING),
        }

    def check(self, priors: Mapping[str, Prior]) -> None:
        limits = {
            "load": (0, np.inf),
            "radius": (self.bore_radius_m, self.outer_radius_m),
            "damping": (1e-5, 0.3),
            **dict.fromkeys(FACTORS, (0.1, 10)),
        }
        check_limits(priors, limits, "loads are in N, radii in metres, and the rest are ratios")
        if priors["loaded"].fixed not in (0, 1) and set(priors["loaded"].values or ()) != {0, 1}:
            raise InputError("parameters.loaded: it is 0 or 1. Give {values: [0, 1]} or {fixed: 1}.")

    def states(self) -> int:
        return len(self.spins_percent) if len(self.spins_percent) > 1 else 0

    def labels(self) -> dict[str, Label]:
        return {
            "damaged": Label(("no", "yes"), healthy="no"),
            "RAD": Label(("root", "tip")),
            "ANG": Label(tuple(f"{angle:g}" for angle in self.classes.angles_deg)),
            "MAGN": Label(("low", "high")),
            "DAM": Label(("small", "medium", "extended")),
        }

    def derive(self, parameters: Mapping[str, np.ndarray], responses: Responses) -> dict[str, np.ndarray]:
        """The labels follow from the loads, as in the paper. A new rotor has only the first."""
        load, radius, angle, loaded = (parameters[n][:, None] for n in ("load", "radius", "angle", "loaded"))
        classes = self.classes
        spins = np.array(self.spins_percent)
        damaged = np.broadcast_to(load * loaded > 0, (len(load), len(spins)))
        class_indices = {
            "RAD": radius >= classes.tip_from_m,
            "ANG": np.cos(np.radians(angle - classes.angles_deg)).argmax(axis=1)[:, None],
            "MAGN": load >= classes.high_from_n,
            "DAM": (spins >= classes.medium_from_percent) + 1 * (spins >= classes.extended_from_percent),
        }
        derived = {"damaged": 1 * damaged} | {
            n: np.where(damaged, 1 * v, -1) for n, v in class_indices.items()
        }
        derived["spin_percent"] = damaged * spins
        return {name: values if self.states() else values[:, 0] for name, values in derived.items()}
