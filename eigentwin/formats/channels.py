"""What a test measured: channels at points, and modes over those channels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from eigentwin.platform.reading import Identifiers

MOTIONS = ("x", "y", "z", "rx", "ry", "rz")
MAX_VALUES = 50_000_000
"""In all the shapes of one file."""
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Channels:
    """Each channel is at the point `points[i]`, and reads the motion `axes[i]` there: x to rz, or "".

    positions: (channels, 3), in m if `in_metres` and otherwise as written. directions: (channels, 6), unit
    vectors of translation and rotation in global axes. Both are NaN where they are not known.
    """

    points: Sequence[str]
    axes: Sequence[str]
    positions: np.ndarray
    directions: np.ndarray
    in_metres: bool = True

    @classmethod
    def from_names(cls, points: Sequence[str]) -> "Channels":
        count = len(points)
        return cls(points, [""] * count, np.full((count, 3), np.nan), np.full((count, 6), np.nan))

    @property
    def labels(self) -> list[str]:
        """Such as z_12, for point 12 along z."""
        return [
            f"{axis}_{point}" if axis else point for point, axis in zip(self.points, self.axes, strict=True)
        ]

    def select(self, indices: Sequence[int] | np.ndarray) -> "Channels":
        points = [self.points[i] for i in indices]
        axes = [self.axes[i] for i in indices]
        return Channels(points, axes, self.positions[indices], self.directions[indices], self.in_metres)


@dataclass(frozen=True)
class ModalTest:
    """hz, damping, lines: (modes,), where `lines` are those of the file. shapes: (modes, channels).

    Shapes may be complex, and are NaN where not read. Per mode, `specimens` names the structure, and `tests`
    the support or whatever else the file says of it. Modes of one `groups` number come from one test.
    """

    path: Path
    hz: np.ndarray
    damping: np.ndarray
    shapes: np.ndarray
    channels: Channels
    lines: np.ndarray
    specimens: Sequence[str]
    tests: Sequence[str]
    weighings: dict[str, np.ndarray] = field(default_factory=dict)
    groups: np.ndarray | None = None
    """Only a universal file has these. It also writes a zero for each motion that was not measured."""
    specimen_ids: Sequence[str] = ()
    times: Sequence[str] = ()
    """Per mode, as the file gives them.

    `specimens` also tells apart tests of one specimen at several times.
    """

    def get_identifiers(self) -> Identifiers:
        """Return the specimen and the time of each measurement: the first that one of its modes has."""
        columns = []
        for values in (self.specimen_ids, self.times):
            by_measurement = dict.fromkeys(self.specimens, "")
            for key, value in zip(self.specimens, values, strict=False):
                by_measurement[key] = by_measurement[key] or value
            columns.append(list(by_measurement.values()) if any(values) else [])
        return Identifiers(*columns)

    def get_measured_mask(self) -> np.ndarray:
        """Return (channels,): those that some mode has a reading of."""
        size = np.nan_to_num(np.abs(self.shapes))
        if self.groups is None:
            return ~np.isnan(self.shapes).all(axis=0)
        return np.asarray((size > _ROUNDING * size.max(axis=1, keepdims=True)).any(axis=0))


def convert_to_real_shapes(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the real shapes nearest to complex ones, (modes, channels), and each one's modal phase
    collinearity.

    A shape φ is turned by half the angle of Σφ², which makes its real part largest. The collinearity is
    |Σφ²|² / (Σ|φ|²)²: 1 for a normal mode at any phase, and 0 for a travelling wave.
    """
    if not np.iscomplexobj(shapes):
        return shapes, np.ones(len(shapes))
    squares = np.nansum(shapes**2, axis=1)
    energy = np.nansum(np.abs(shapes) ** 2, axis=1)
    collinearity = np.divide(np.abs(squares), energy, out=np.ones_like(energy), where=energy > 0) ** 2
    return (shapes * np.exp(-0.5j * np.angle(squares))[:, None]).real, collinearity


def parse_motion(text: str) -> tuple[str, float] | None:
    """Return the motion and the sign of a direction as tests write it: z, -Z, Z+, UZ, RX, or 3 as in
    Nastran.
    """
    text = re.sub("[−–]", "-", text.replace(" ", "").casefold())
    match = re.fullmatch(r"([+-]?)(?:[udt]?([xyz])|(r[xyz])|([1-6]))([+-]?)", text)
    if not match or (match[1] and match[5]):
        return None
    return match[2] or match[3] or MOTIONS[int(match[4]) - 1], -1.0 if "-" in text else 1.0


def split_point_and_direction(name: str) -> tuple[str, str] | None:
    """Return the two parts of a name such as 12Z, -12Z, 12Z- or Wing:12:-Z, in which analysers join them."""
    if match := re.fullmatch(r"([+-]?)(\d+)(r?[xyz][+-]?)", name, re.IGNORECASE):
        return match[2], match[1] + match[3]
    match = re.fullmatch(r"(.+?)[:. ]([+-]?r?[xyz][+-]?)", name, re.IGNORECASE)
    return (match[1], match[2]) if match else None


def make_direction_vector(name: str, sign: float = 1.0) -> np.ndarray:
    """Return (6,): the unit vector of one of `MOTIONS`."""
    return sign * np.eye(6)[MOTIONS.index(name)] + 0.0
