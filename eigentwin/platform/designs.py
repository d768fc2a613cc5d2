"""Designs: which parameter rows are solved. Any range of rows can be made without the others."""

import hashlib
import math
import warnings
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr

from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.parameters import ParameterSpace
from eigentwin.platform.settings import Settings

MAX_ROWS = 100_000_000
MAX_HYPERCUBE_VALUES = 100_000_000
_Levels = Annotated[int, Field(ge=2)]


class Stream(IntEnum):
    """Uses of one seed that must not share random numbers."""

    DESIGN = 1
    DESIGN_SOLVES = 2
    SAMPLE = 3
    SOLVES = 4
    NOISE = 5


class Split(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


def split_of(rows: np.ndarray) -> np.ndarray:
    """The `Split` of each row or group number, which stays fixed as a data set grows.

    Validation and test each take 15 % of the first thousand rows and 4 % of the rest, spread evenly.
    """
    place = (rows + 1) * (np.sqrt(5) - 1) / 2 % 1
    share = np.where(rows < 1000, 0.15, 0.04)
    return np.select([place < share, place > 1 - share], [Split.VALIDATION, Split.TEST], Split.TRAIN)


def row_seeds(seed: int, stream: Stream, start: int, stop: int) -> np.ndarray:
    """The seed of each row's own generator, (rows,) uint64."""
    return (_uniform(seed, stream, start, stop, 1)[:, 0] * 2.0**53).astype(np.uint64)


class Design(Settings):
    """`saltelli` is SALib's design for Sobol' indices: `samples` blocks of (parameters + 2) rows."""

    kind: Literal["random", "lhs", "sobol", "factorial", "saltelli", "given"] = "random"
    samples: int = Field(10_000, ge=1, le=MAX_ROWS)
    levels: _Levels | dict[str, _Levels] = 3
    seed: int = Field(0, ge=0, lt=2**32)

    def identity(self) -> dict[str, object]:
        """What fixes the value of row i. Two designs that agree on it share their rows."""
        extra: dict[str, dict[str, object]] = {
            "lhs": {"samples": self.samples},
            "factorial": {"levels": self.levels},
        }
        return {"kind": self.kind, "seed": self.seed, **extra.get(self.kind, {})}

    def size(self, space: ParameterSpace) -> int:
        """The number of rows."""
        if self.kind == "given":
            raise InputError(
                "design.kind: only a table's rows are given. Use random, lhs, sobol or factorial."
            )
        count = len(space.names)
        rows = self.samples * (count + 2 if self.kind == "saltelli" else 1)
        if self.kind == "factorial":
            rows = math.prod(self._levels(space))
        if rows > MAX_ROWS or (self.kind == "lhs" and rows * count > MAX_HYPERCUBE_VALUES):
            raise InputError(
                f"design: this {self.kind} design of {count} parameters is past the limit of {MAX_ROWS:,} "
                "rows (for lhs, values). Use kind: random, ask for fewer rows or fix some parameters."
            )
        return rows

    def rows(self, space: ParameterSpace, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows `start` to `stop`: parameters (rows, parameters) and seeds (rows,)."""
        x = space.from_unit(self._unit(space, start, stop))
        if self.kind != "saltelli":
            return x, row_seeds(self.seed, Stream.DESIGN_SOLVES, start, stop)
        # The seed is one more input of A and of B, or a solver's own noise would swell every total index.
        block, place = np.divmod(np.arange(start, stop), len(space.names) + 2)
        seeds = row_seeds(self.seed, Stream.DESIGN_SOLVES, 2 * block[0], 2 * block[-1] + 2)
        return x, seeds[2 * (block - block[0]) + (place == len(space.names) + 1)]

    def groups(
        self, space: ParameterSpace, names: Sequence[str], x: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """A number for each combination of these parameters' levels, or the row's own if they have none."""
        columns = [column for column, name in enumerate(space.names) if name in names]
        if columns and all(column in space.listed for column in columns):
            sizes = [len(space.listed[column]) for column in columns]
            places = [np.abs(x[:, [column]] - space.listed[column]).argmin(axis=1) for column in columns]
        elif columns and self.kind == "factorial":
            levels = self._levels(space)
            index = np.unravel_index(rows % math.prod(levels), levels)
            sizes, places = [levels[column] for column in columns], [index[column] for column in columns]
        else:
            return rows
        return np.asarray(np.ravel_multi_index(places, sizes))

    def _unit(self, space: ParameterSpace, start: int, stop: int) -> np.ndarray:
        count = len(space.names)
        match self.kind:
            case "random":
                return _uniform(self.seed, Stream.DESIGN, start, stop, count)
            case "lhs":
                return _hypercube(self.seed, self.samples, count)[start:stop]
            case "sobol":
                return _sobol(self.seed, start, stop, count)
            case "factorial":
                levels = np.array(self._levels(space))
                index = np.stack(np.unravel_index(np.arange(start, stop), levels.tolist()), axis=1)
                return np.where(space.bounded, index / (levels - 1), (index + 0.5) / levels)
        block, place = np.divmod(np.arange(start, stop), count + 2)
        base = _sobol(self.seed, block[0], block[-1] + 1, 2 * count)[block - block[0]]
        from_b = (place[:, None] == np.arange(1, count + 1)) | (place[:, None] == count + 1)
        return np.where(from_b, base[:, count:], base[:, :count])

    def _levels(self, space: ParameterSpace) -> list[int]:
        levels = dict.fromkeys(space.names, self.levels) if isinstance(self.levels, int) else self.levels
        for name in levels.keys() - set(space.names):
            raise InputError(f"design.levels.{name}: not a free parameter. {suggest(name, space.names)}")
        return [len(space.priors[name].values or ()) or levels.get(name, 3) for name in space.names]


class GivenRows(Design):
    """Rows that were chosen elsewhere."""

    _x: np.ndarray = PrivateAttr()

    @classmethod
    def of(cls, x: np.ndarray) -> Self:
        design = cls(kind="given", samples=len(x))
        design._x = x
        return design

    def identity(self) -> dict[str, object]:
        return {"kind": self.kind, "rows": hashlib.sha256(self._x.tobytes()).hexdigest()[:20]}

    def size(self, space: ParameterSpace) -> int:
        return len(self._x)

    def rows(self, space: ParameterSpace, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        return self._x[start:stop].copy(), row_seeds(self.seed, Stream.DESIGN_SOLVES, start, stop)


def _uniform(seed: int, stream: Stream, start: int, stop: int, width: int) -> np.ndarray:
    generator = np.random.PCG64([seed, stream]).advance(int(start) * width)
    return np.random.Generator(generator).random((stop - start, width))


NOMINAL_SEEDS = row_seeds(0, Stream.SOLVES, 0, 1)


@lru_cache(maxsize=1)
def _hypercube(seed: int, samples: int, width: int) -> np.ndarray:
    from scipy.stats import qmc

    return qmc.LatinHypercube(width, rng=np.random.default_rng([seed, Stream.DESIGN])).random(samples)


def _sobol(seed: int, start: int, stop: int, width: int) -> np.ndarray:
    from scipy.stats import qmc

    sequence = qmc.Sobol(width, seed=seed)
    with warnings.catch_warnings(action="ignore"):  # a shard need not be a power of two
        return (sequence.fast_forward(int(start)) if start else sequence).random(int(stop - start))
