"""Random numbers for a batch of rows, which do not depend on which rows share the batch."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from eigentwin.platform.errors import InputError

_SIZE_ARGUMENT_INDEX = {
    **dict.fromkeys("random standard_normal standard_exponential standard_cauchy".split(), 0),  # noqa: SIM905
    **dict.fromkeys("exponential poisson rayleigh weibull chisquare standard_t standard_gamma".split(), 1),  # noqa: SIM905
    **dict.fromkeys("normal uniform lognormal integers gamma beta binomial laplace gumbel".split(), 2),  # noqa: SIM905
    "triangular": 3,
    "choice": 1,
    "multivariate_normal": 2,
}
"""The position of `size` among the arguments of each of NumPy's distributions that a batch can draw."""
_NOT_ELEMENTWISE = ("choice", "multivariate_normal")


class RowGenerators(Sequence[np.random.Generator]):
    """`rng[i]` is row i's generator, and `rng.normal(size=(rows, 3))` draws each row's three from its own."""

    def __init__(self, seeds: np.ndarray) -> None:
        self._seeds = seeds

    @cached_property
    def _generators(self) -> list[np.random.Generator]:
        return [np.random.default_rng(seed) for seed in self._seeds.tolist()]

    def __len__(self) -> int:
        return len(self._seeds)

    def __getitem__(self, row: Any) -> Any:
        return self._generators[row]

    def __getattr__(self, name: str) -> Callable[..., np.ndarray]:
        if name not in _SIZE_ARGUMENT_INDEX:
            raise AttributeError(f"a batch's rng has no '{name}'. Use rng[i], the generator of row i")
        return partial(self._draw, name)

    def _draw(self, name: str, *values: Any, size: Any = None, **named: Any) -> np.ndarray:
        if len(values) > _SIZE_ARGUMENT_INDEX[name]:
            *first, size = values[: _SIZE_ARGUMENT_INDEX[name] + 1]
            values = tuple(first)
        arguments: dict[Any, Any] = dict(enumerate(values)) | named
        arrays = {} if name in _NOT_ELEMENTWISE else {k: v for k, v in arguments.items() if np.ndim(v)}
        shape = np.broadcast_shapes(*map(np.shape, arrays.values())) if size is None else np.atleast_1d(size)
        if not len(shape) or shape[0] != len(self):
            raise InputError(
                f"simulator.function: rng.{name} was called for shape {tuple(map(int, shape))} in a batch of "
                f"{len(self)} rows. Make the rows the first axis, as in size=(len(rng), 3), or use rng[i]."
            )
        arrays = {key: np.broadcast_to(value, shape) for key, value in arrays.items()}
        row_shape = tuple(shape[1:]) or None
        draws = []
        for row, generator in enumerate(self._generators):
            row_arguments = arguments | {key: value[row] for key, value in arrays.items()}
            positional = [row_arguments.pop(index) for index in range(len(values))]
            draws.append(getattr(generator, name)(*positional, size=row_shape, **row_arguments))
        return np.array(draws)
