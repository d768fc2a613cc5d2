"""Reading measurements: the options, and the result with each measurement's specimen and time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat

GIVEN_TOLERANCE = 1e-6
"""The relative difference up to which a given value equals the file's. A unit conversion rounds."""


@dataclass(frozen=True)
class ReadOptions:
    """partial: accept a file that lacks some sensors. given: known values that it lacks, in SI units.
    at, zero: the loaded moments of a log, and the unloaded one. file_format: overrides the study's.
    """

    partial: bool = False
    given: Mapping[str, float] = field(default_factory=dict)
    at: Sequence[str] = ()
    zero: str | None = None
    file_format: FileFormat = AUTO_FORMAT

    def reject_moments(self) -> None:
        """Raise InputError if `at` or `zero` is set. Only strain logs have moments."""
        if self.at or self.zero:
            raise InputError("--at and --zero pick moments of a strain log. Leave them out for this model.")


@dataclass(frozen=True)
class Identifiers:
    """What a file says about each measurement, as text. A list is empty if the file says nothing."""

    specimens: Sequence[str] = ()
    times: Sequence[str] = ()
    moments: Sequence[str] = ()

    def get_result_keys(self, row: int) -> dict[str, str]:
        """Return the result keys `specimen`, `time` and `moment` that measurement `row` has values for."""
        columns = {"specimen": self.specimens, "time": self.times, "moment": self.moments}
        return {key: values[row] for key, values in columns.items() if values and values[row]}


@dataclass(frozen=True)
class Measurements:
    """The content of a measurement file. `arrays` are named as in `Instrument.layout`, with rows first."""

    arrays: dict[str, np.ndarray]
    identifiers: Identifiers = Identifiers()


def resolve_given_value(name: str, given: float, in_file: np.ndarray, location: str) -> float:
    """Return `given`, or raise InputError if a value of `in_file` other than NaN differs from it."""
    for value in np.unique(in_file[~np.isnan(in_file)]).tolist():
        if not math.isclose(value, given, rel_tol=GIVEN_TOLERANCE):
            raise InputError(
                f"{location}: the file has {name} = {value:.9g}, and --given has {given:.9g}. "
                "Leave out --given, or correct the file."
            )
    return given
