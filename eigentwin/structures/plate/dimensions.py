"""The plate's dimensions, material and mesh size: the keys of its `simulator` block."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from eigentwin.platform.settings import Settings

ENDS = ("bottom", "top")
MAX_SKIN_ELEMENTS = 100_000
MIN_ELEMENTS_PER_SIDE = 8
"""A coarser skin cannot represent the buckling mode."""
MAX_THICKNESS_RATIO = 0.1
"""Of the skin's thickness to its shorter side, beyond which it is no shell."""
Length = Annotated[float, Field(ge=1e-5, le=100)]


class Stiffeners(Settings):
    """Evenly spaced blades, numbered from 1. `majors` lists the high ones. Heights are above the skin."""

    count: int = Field(ge=0, le=200)
    majors: tuple[int, ...] = ()
    major_height_m: Length = 0.010
    minor_height_m: Length = 0.005
    thickness_m: Length = 0.002

    @model_validator(mode="after")
    def _validate_majors(self) -> Self:
        if missing := set(self.majors) - set(range(1, self.count + 1)):
            raise ValueError(
                f"there is no stiffener {min(missing)} among {self.count}. Change majors with count"
            )
        return self

    @property
    def heights(self) -> list[float]:
        numbers = range(1, self.count + 1)
        return [self.major_height_m if n in self.majors else self.minor_height_m for n in numbers]


class LongitudinalStiffeners(Stiffeners):
    count: int = Field(default=15, ge=0, le=200)
    majors: tuple[int, ...] = (4, 8, 12)


class TransverseStiffeners(Stiffeners):
    count: int = Field(default=19, ge=0, le=200)
    majors: tuple[int, ...] = (4, 8, 12, 16)


class Blocks(Settings):
    """The clamping blocks. `offset_m` is the height of their mid-plane above the skin's stiffened face."""

    height_m: Length = 0.080
    thickness_m: Length = 0.015
    offset_m: float = 0.0
    grip_height_bottom_m: Length = 0.070
    grip_height_top_m: Length = 0.065

    @model_validator(mode="after")
    def _validate_dimensions(self) -> Self:
        grip_height = max(self.grip_height_bottom_m, self.grip_height_top_m)
        if grip_height > 0.99 * self.height_m:
            raise ValueError(
                f"a grip of {grip_height:g} m is as high as its block ({self.height_m:g} m). Lower the grip "
                "heights, or raise height_m"
            )
        if abs(self.offset_m) > self.thickness_m / 2:
            raise ValueError(
                f"at offset_m {self.offset_m:g} the skin lies outside the blocks. Keep it within half of "
                f"thickness_m ({self.thickness_m:g})"
            )
        return self


class PlateDimensions(Settings):
    """The plate of Xu et al. (2023). x runs along the load, y across it, and z up the stiffeners.

    edges: whether knife edges hold the skin's two unloaded edges along z.
    load_n: the nominal compression. The parameter `load` spans a ninth of it to a fifth more.
    element_size_m: the longest side of an element of the skin or of a stiffener.
    """

    length_m: Length = 0.5
    width_m: Length = 0.4
    skin_thickness_m: Length = 0.0015
    lengthwise: LongitudinalStiffeners = LongitudinalStiffeners()
    crosswise: TransverseStiffeners = TransverseStiffeners()
    blocks: Blocks = Blocks()
    edges: Literal["free", "supported"] = "free"
    modulus_pa: float = Field(default=69.8e9, ge=1e6)
    poisson: float = Field(default=0.33, ge=0, lt=0.5)
    load_n: float = Field(default=18e3, gt=0)
    element_size_m: Length = 0.0085

    @model_validator(mode="after")
    def _validate_dimensions(self) -> Self:
        shorter_side = min(self.length_m, self.width_m)
        element_count = self.length_m * self.width_m / self.element_size_m**2
        if element_count > MAX_SKIN_ELEMENTS:
            raise ValueError(
                f"the skin may have {MAX_SKIN_ELEMENTS:,} elements; got {element_count:,.0f}. "
                "Raise element_size_m"
            )
        if self.element_size_m > shorter_side / MIN_ELEMENTS_PER_SIDE:
            raise ValueError(
                f"the skin needs at least {MIN_ELEMENTS_PER_SIDE} elements each way; got "
                f"{shorter_side / self.element_size_m:.1f}. Lower element_size_m"
            )
        if self.skin_thickness_m > MAX_THICKNESS_RATIO * shorter_side:
            raise ValueError(
                f"a skin of {self.skin_thickness_m:g} m is too thick for a shell. "
                "Give skin_thickness_m in metres"
            )
        _validate_stiffeners("lengthwise", self.lengthwise, self.width_m)
        _validate_stiffeners("crosswise", self.crosswise, self.length_m)
        return self


def _validate_stiffeners(name: str, stiffeners: Stiffeners, span: float) -> None:
    pitch = span / (stiffeners.count + 1)
    if stiffeners.count and stiffeners.thickness_m >= pitch:
        raise ValueError(
            f"the {name} stiffeners overlap at a pitch of {pitch:g} m. Lower their count or thickness_m"
        )
    height = max(stiffeners.heights, default=0)
    if height > span:
        raise ValueError(
            f"the {name} stiffeners ({height:g} m) are higher than the plate is wide. Give metres"
        )
