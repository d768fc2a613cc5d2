"""What a result file holds, whatever its format: points, cells, and named arrays at each step."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from eigentwin.platform.fields import mises

TENSOR = ("xx", "yy", "zz", "xy", "yz", "zx")
_SUFFIX = re.compile(r"(?P<stem>.*?)[\W_]*(?P<pair>[xyz]{2}|[123]{2}|(von[\W_]*)?mises)", re.IGNORECASE)
_AXIAL = re.compile(
    r"(?P<stem>(\w+\.)?(s|σ|sig|sigma|stress|e|ε|eps|epsilon|epel|epto|strain))[\W_]*(?P<axis>[xyz])",
    re.IGNORECASE,
)
_SHEARS = {
    "s": "t", "σ": "τ", "sig": "tau", "sigma": "tau", "e": "g", "ε": "γ", "eps": "gamma", "epsilon": "gamma",
}  # fmt: skip
"""The stem under which a tensor's shears may stand, by that of its normal components."""
_MISES = re.compile(r"mises|seqv|equivalent.stress", re.IGNORECASE)


@dataclass(frozen=True)
class Array:
    """values: (points, components), with NaN where there is none. The rest is what the file says of them."""

    values: np.ndarray
    components: tuple[str, ...] = ()
    unit: str | None = None
    quantity: str | None = None
    shear: str | None = None

    def find_extremes(self) -> dict[str, float]:
        """Return the value of greatest size in each component, and the von Mises value of a whole
        stress tensor.
        """
        names = self.components or tuple(map(str, range(self.values.shape[1])))
        rows = abs(np.nan_to_num(self.values)).argmax(axis=0)
        extremes = dict(zip(names, np.nan_to_num(self.values[rows, range(len(names))]).tolist(), strict=True))
        if names == TENSOR and self.quantity == "stress":
            extremes["mises"] = float(np.nanmax(mises(self.values)))
        return extremes


@dataclass(frozen=True)
class Step:
    """`arrays` reads the step, so that the others of a long file cost nothing."""

    title: str
    arrays: Callable[[], Mapping[str, Array]]


@dataclass(frozen=True)
class Results:
    """points: (points, 2 or 3). cells: (cells, nodes) by meshio's names."""

    points: np.ndarray
    cells: Mapping[str, np.ndarray]
    steps: list[Step]
    length_unit: str | None = None

    def summarise(self) -> dict[str, Any]:
        """Return what was read, as JSON values.

        The fields are those of the last step, in the file's own units.
        """
        arrays = self.steps[-1].arrays() if self.steps else {}
        return {
            "points": len(self.points),
            "cells": {kind: len(cells) for kind, cells in self.cells.items()},
            "extent": np.nan_to_num(np.ptp(self.points, axis=0)).tolist(),
            "length_unit": self.length_unit,
            "steps": [step.title for step in self.steps],
            "fields": {
                name: {"unit": array.unit, "largest": array.find_extremes()} for name, array in arrays.items()
            },
        }


def split_component(name: str) -> tuple[str, str]:
    """Return a name as its stem and the component that it ends in, which is empty if there is none.

    >>> [split_component(name) for name in ("S.S13", "stress_yx", "SZ", "S-Mises", "U1")]
    [('S', 'zx'), ('stress', 'xy'), ('S', 'zz'), ('S', 'mises'), ('U1', '')]
    """
    if match := _AXIAL.fullmatch(name):
        return match["stem"], 2 * match["axis"].lower()
    if match := _SUFFIX.fullmatch(name):
        stem = re.sub(r"^(\w+)\W\1$", r"\1", match["stem"])
        pair = match["pair"].lower().translate(str.maketrans("123", "xyz"))
        return stem, "mises" if "mises" in pair else pair if pair in TENSOR else pair[::-1]
    return name, "mises" if _MISES.search(name) else ""


def group_components(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Return the arrays, with those that are components of one tensor, such as S11 and S12, also joined
    as S.
    """
    result = dict(arrays)
    stems = dict[str, dict[str, list[Array]]]()
    for name, array in arrays.items():
        stem, part = split_component(name)
        if part and array.values.shape[1] == 1:
            result[name] = Array(array.values, (part,), array.unit)
            stems.setdefault(stem or "tensor", {}).setdefault(part, []).append(array)
    for stem, shear_stem in product(list(stems), repeat=2):
        if _SHEARS.get(stem.lower()) == shear_stem.lower() and stems[stem].keys().isdisjoint(TENSOR[3:]):
            stems[stem] |= stems.pop(shear_stem, {})
    for stem, parts in stems.items():
        present = [part for part in TENSOR if part in parts]
        units = {parts[part][0].unit for part in present}
        if len(present) > 1 and len(units) == 1 and stem not in arrays:
            values = np.hstack([parts[part][0].values for part in present])
            result = {stem: Array(values, tuple(present), units.pop())} | result
    return result
