"""The keys of the `gauges` measurement block, and their validation."""

from __future__ import annotations

import re
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from eigentwin.instruments.base import FileInstrumentSettings
from eigentwin.instruments.noise import Deviation
from eigentwin.platform.settings import Settings

STRESS = "stress_pa"
MAX_GAUGES = 300
Coordinate = float | Annotated[str, Field(pattern=r"^\d+(\.\d+)?%$")]
"""In metres, or as a fraction of the face's extent, such as 12.5%."""
Moment = Annotated[str, Field(coerce_numbers_to_str=True)]
Direction = Literal["x", "y", "z", "-x", "-y", "-z"] | tuple[float, float, float]


class Group(Settings):
    """One gauge, or a row of them numbered from 1 where a coordinate is a list.

    A coordinate that is the same all over the face may be left out. `direction_deg` is the angle of the
    first grid from the face's first axis towards its second. On a mesh of one's own, the first axis is
    `direction`, and the second lies anticlockwise from it as seen against the `normal`.
    """

    kind: Literal["rectangular", "delta", "single"] = "rectangular"
    face: str | None = None
    position: dict[Literal["x", "y", "z"], Coordinate | Annotated[list[Coordinate], Field(min_length=1)]]
    direction: Direction | None = None
    normal: Direction | None = None
    direction_deg: float = 0.0

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if len({len(value) for value in self.position.values() if isinstance(value, list)}) > 1:
            raise ValueError("the position's lists differ in length. Give each a value for every gauge")
        if (0, 0, 0) in (self.direction, self.normal):
            raise ValueError("[0, 0, 0] is no direction. Give one such as x or [1, 1, 0]")
        return self


class Site(NamedTuple):
    """One gauge. `row` is the name of its group, and `position` holds its own coordinates."""

    name: str
    row: str
    group: Group
    position: dict[str, float | str]

    @property
    def key(self) -> str:
        return f"measurement.gauges.{self.row}"


class GaugesOptions(FileInstrumentSettings):
    """gauges: groups by name. null removes one that the study inherits.
    noise: the standard deviation of each grid's reading, in microstrain or as a percentage of the reading.
    floor_microstrain: a further standard deviation, for resolution and drift.
    limit_microstrain: a reading past this is a fault or an overflow marker.
    loads: scalar responses in proportion to the load that a file may also give, with their standard
    deviations.
    unit: that of the strain columns whose header names none.
    channels: a file's name for a reading, where it is not the study's. no_reading: numbers that mark a gap.
    at: the moments of a log that are answered: a time, a window START:END or START..END, `peak` or `all`.
    zero: `marked` takes a table's first row as the unloaded reading if its `step` is zero or its load is 0.
        A log needs `first_row`, `none`, a time or a window.
    """

    kind: Literal["gauges"] = "gauges"
    gauges: dict[str, Group | None]
    noise: Deviation
    floor_microstrain: float = Field(1.0, gt=0)
    limit_microstrain: float = Field(10_000.0, gt=0)
    loads: dict[str, Deviation] = Field({})
    unit: Literal["microstrain", "strain"] | None = None
    channels: dict[str, str] = Field({})
    no_reading: list[float] = Field([])
    at: Moment | list[Moment] = Field([])
    zero: Moment = "marked"

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if not 1 <= len(self.list_sites()) <= MAX_GAUGES:
            raise ValueError(f"give 1 to {MAX_GAUGES} gauges, not {len(self.list_sites())}")
        words = ("peak", "all"), ("marked", "first_row", "none")
        for key, moments, allowed in zip(("at", "zero"), (self.moments, [self.zero]), words, strict=True):
            for moment in moments:
                if moment not in allowed and not re.fullmatch(r"[-+.#\d].*", moment):
                    raise ValueError(f"{key} is '{moment}'. Give a time, START:END, {' or '.join(allowed)}")
        return self

    @property
    def moments(self) -> list[str]:
        return [self.at] if isinstance(self.at, str) else self.at

    def list_sites(self) -> list[Site]:
        """Return every gauge, in the order of the readings."""
        sites = []
        for row, group in self.gauges.items():
            if group is None:
                continue
            count = max((len(v) for v in group.position.values() if isinstance(v, list)), default=0)
            for i in range(count or 1):
                position = {str(k): v[i] if isinstance(v, list) else v for k, v in group.position.items()}
                sites.append(Site(f"{row}{i + 1}" if count else row, row, group, position))
        return sites
