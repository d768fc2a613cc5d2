"""Priors, and the space of free parameters that they span."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.settings import Settings

EDGE = float(np.sqrt(3))
"""A uniform variable of unit variance lies within ±EDGE."""
_KINDS = ("uniform", "loguniform", "normal", "lognormal", "values", "fixed", "tied")


class Prior(Settings):
    """What is known of one parameter before any measurement. Exactly one of the first seven is given.

    `normal` is (mean, deviation) and `lognormal` is (median, deviation of the logarithm). With `scale`,
    that deviation is multiplied by another parameter, which is then inferred with the rest. `values` are
    equally likely, and a factorial design takes each of them.
    """

    uniform: tuple[float, float] | None = None
    loguniform: tuple[float, float] | None = None
    normal: tuple[float, float] | None = None
    lognormal: tuple[float, float] | None = None
    values: list[float] | None = Field(default=None, min_length=2, exclude_if=lambda values: values is None)
    fixed: float | Literal["nominal"] | None = None
    tied: str | None = None
    scale: str | None = None
    nominal: float | None = None
    unit: str = ""

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"give exactly one of {', '.join(_KINDS)}, such as {{uniform: [0.9, 1.1]}}")
        if (bounds := self.bounds) and bounds[0] >= bounds[1]:
            raise ValueError(
                f"the lower bound {bounds[0]:g} must be below the upper bound {bounds[1]:g}. "
                "Swap them, or use {fixed: value}"
            )
        if (positive := self.loguniform or self.lognormal) and positive[0] <= 0:
            raise ValueError(f"a logarithmic prior needs a positive first number, not {positive[0]:g}")
        if (gaussian := self.normal or self.lognormal) and gaussian[1] <= 0:
            raise ValueError(f"the deviation must be positive, not {gaussian[1]:g}")
        if self.values and len(set(self.values)) < len(self.values):
            raise ValueError("list each of the values once")
        if bounds and self.nominal is not None and not _is_within(self.nominal, bounds):
            raise ValueError(f"the nominal value {self.nominal:g} lies outside the bounds. Move it inside")
        if self.scale and not gaussian:
            raise ValueError("`scale` multiplies a deviation, so it needs a normal or lognormal prior")
        return self

    @property
    def bounds(self) -> tuple[float, float] | None:
        return self.uniform or self.loguniform

    @property
    def extremes(self) -> tuple[float, float]:
        """The lowest and the highest value that can be drawn. A tied parameter has its master's."""
        if listed := [self.fixed] if isinstance(self.fixed, float) else self.values:
            return min(listed), max(listed)
        return self.bounds or (0.0 if self.lognormal else -np.inf, np.inf)

    @property
    def free(self) -> bool:
        return self.fixed is None and self.tied is None

    @property
    def logarithmic(self) -> bool:
        return bool(self.loguniform or self.lognormal)

    @property
    def moments(self) -> tuple[float, float]:
        """Mean and deviation of a free parameter, or of its logarithm, before `scale`."""
        if self.values:
            return float(np.mean(self.values)), float(np.std(self.values))
        if self.bounds:
            low, high = np.log(self.bounds) if self.logarithmic else self.bounds
            return (low + high) / 2, (high - low) / (2 * EDGE)
        centre, deviation = self.normal or self.lognormal or (np.nan, np.nan)
        return np.log(centre) if self.logarithmic else centre, deviation

    @property
    def nominal_value(self) -> float:
        if isinstance(self.fixed, float):
            return self.fixed
        if self.nominal is not None:
            return self.nominal
        if self.values:
            return sorted(self.values)[len(self.values) // 2]
        return float(np.exp(self.moments[0]) if self.logarithmic else self.moments[0])


def merge_priors(defaults: Mapping[str, Prior], given: Mapping[str, Prior]) -> dict[str, Prior]:
    """A study's priors over its simulator's. A `*` in a name matches many; in `tied` it is what matched."""
    priors = dict(defaults)
    for pattern, prior in given.items():
        names = [name for name in defaults if fnmatchcase(name, pattern)] if defaults else [pattern]
        if not names:
            raise InputError(f"parameters.{pattern}: no such parameter. {suggest(pattern, defaults)}")
        for name in names:
            update: dict[str, object] = {}
            if default := defaults.get(name):
                update["unit"] = prior.unit or default.unit
                if prior.nominal is None and (
                    not prior.bounds or _is_within(default.nominal_value, prior.bounds)
                ):
                    distribution = prior.normal or prior.lognormal or prior.values
                    update["nominal"] = None if distribution else default.nominal_value
            if prior.fixed == "nominal":
                if not default:
                    raise InputError(f"parameters.{name}: it has no nominal value. Give {{fixed: value}}.")
                update["fixed"] = default.nominal_value
            if prior.tied and pattern.count("*") == 1:
                before, after = pattern.split("*")
                update["tied"] = prior.tied.replace("*", name.removeprefix(before).removesuffix(after))
            priors[name] = prior.model_copy(update=update)
    return priors


def _is_within(value: float, bounds: tuple[float, float]) -> bool:
    return bounds[0] <= value <= bounds[1]


class ParameterSpace:
    """The free parameters of a study, in order. Rows `x` have shape (rows, len(names)).

    Standard coordinates `t` have zero mean and unit variance under the prior, after taking the logarithm
    where the prior does. A bounded parameter is uniform on ±EDGE there, and any other is normal.
    """

    def __init__(self, priors: Mapping[str, Prior]) -> None:
        self.priors = dict(priors)
        self.names = [name for name, prior in priors.items() if prior.free]
        free = [priors[name] for name in self.names]
        self._check_references()
        self.nominal = np.array([prior.nominal_value for prior in free])
        self.bounded = np.array([prior.bounds is not None for prior in free], dtype=bool)
        self.listed = {column: np.array(prior.values) for column, prior in enumerate(free) if prior.values}
        self.logarithmic = np.array([prior.logarithmic for prior in free], dtype=bool)
        self.low, self.high = np.array([p.bounds or (-np.inf, np.inf) for p in free]).reshape(-1, 2).T
        self._mean, self._deviation = np.array([prior.moments for prior in free]).reshape(-1, 2).T
        self.scaled_by = np.full(len(free), -1)
        """For each parameter, the column of the free parameter that scales it, or -1."""
        self._typical_scale = np.ones(len(free))
        for column, prior in enumerate(free):
            if prior.scale:
                self._typical_scale[column] = _compute_root_mean_square(priors[prior.scale])
                self.scaled_by[column] = self.names.index(prior.scale) if priors[prior.scale].free else -1
        self._deviation = self._deviation * self._typical_scale

    def _check_references(self) -> None:
        for name, prior in self.priors.items():
            if prior.tied and prior.tied not in self.names:
                remedy = suggest(prior.tied, self.names)
                raise InputError(f"parameters.{name}.tied: '{prior.tied}' is not a free parameter. {remedy}")
            if prior.scale:
                scale = self.priors.get(prior.scale)
                lowest = scale and (scale.bounds[0] if scale.bounds else scale.fixed)
                if not isinstance(lowest, float) or lowest <= 0:
                    raise InputError(
                        f"parameters.{prior.scale}: it scales {name}, so it must be positive. "
                        "Give it positive bounds, or fix it above zero."
                    )

    def standardise(self, x: np.ndarray) -> np.ndarray:
        values = np.array(x, dtype=float)
        values[..., self.logarithmic] = np.log(values[..., self.logarithmic])
        return (values - self._mean) / self._deviation

    def restore(self, t: np.ndarray) -> np.ndarray:
        x = t * self._deviation + self._mean
        x[..., self.logarithmic] = np.exp(x[..., self.logarithmic])
        return np.clip(x, self.low, self.high, out=x)  # rounding must not leave the prior

    def compute_conditional_std(self, t: np.ndarray) -> np.ndarray:
        """The prior deviation of each standard coordinate, given the row's scale parameters."""
        scaled = self.scaled_by >= 0
        conditional_std = np.ones_like(t)
        conditional_std[..., scaled] = (
            self.restore(t)[..., self.scaled_by[scaled]] / self._typical_scale[scaled]
        )
        return conditional_std

    def log_density(self, t: np.ndarray) -> np.ndarray:
        """The prior's log density at standard coordinates, up to a constant."""
        conditional_std = self.compute_conditional_std(t)
        terms = np.where(
            self.bounded, np.where(abs(t) <= EDGE, 0, -np.inf), -0.5 * (t / conditional_std) ** 2
        )
        return (terms - np.log(conditional_std)).sum(axis=-1)

    def from_unit(self, u: np.ndarray) -> np.ndarray:
        """The parameters at prior quantiles `u` in the unit cube."""
        t = (2 * u - 1) * EDGE
        if not self.bounded.all():
            from scipy.special import ndtri

            t[..., ~self.bounded] = ndtri(np.clip(u[..., ~self.bounded], 1e-16, 1 - 1e-16))
        x = self.restore(t * self.compute_conditional_std(t))
        for column, values in self.listed.items():
            x[..., column] = values[(u[..., column] * len(values)).astype(int).clip(max=len(values) - 1)]
        return x

    def compute_quantiles(self, levels: Sequence[float]) -> np.ndarray:
        """Return the quantiles (levels, parameters) of each marginal prior, integrated over any scale."""
        from scipy.optimize.elementwise import find_root
        from scipy.special import ndtr

        u = np.outer(levels, np.ones(len(self.names)))
        x = self.from_unit(u)
        nodes, weights = np.polynomial.legendre.leggauss(64)
        stds = self.compute_conditional_std(np.outer(EDGE * nodes, np.ones(len(self.names))))
        for scale in set(self.scaled_by) - {-1}:
            columns = np.flatnonzero(self.scaled_by == scale)
            std = stds[:, columns[0]]

            def compute_excess(t: np.ndarray, level: np.ndarray, std: np.ndarray = std) -> np.ndarray:
                return ndtr(t[..., None] / std) @ weights / 2 - level

            roots = find_root(compute_excess, (-10 * std.max(), 10 * std.max()), args=(u[:, 0],)).x
            x[:, columns] = self.restore(np.outer(roots, np.ones(len(self.names))))[:, columns]
        return x

    def get_ranges(self) -> dict[str, tuple[float, float]]:
        """The lowest and highest value of every parameter. A normal prior ends 3.5 deviations out."""
        u = np.linspace(0, 1, 4001)[:, None]
        x = self.expand(self.from_unit(np.where(self.bounded, u, u.clip(2e-4, 1 - 2e-4))))
        return {name: (float(v.min()), float(v.max())) for name, v in zip(self.priors, x.T, strict=True)}

    def expand(self, x: np.ndarray) -> np.ndarray:
        """Rows of free parameters as rows of every parameter in `priors`, fixed and tied ones included."""
        column = {name: index for index, name in enumerate(self.names)}
        full = np.empty((len(x), len(self.priors)))
        for index, (name, prior) in enumerate(self.priors.items()):
            full[:, index] = prior.fixed if prior.fixed is not None else x[:, column[prior.tied or name]]
        return full


def _compute_root_mean_square(prior: Prior) -> float:
    if prior.uniform:
        return float(np.hypot(*prior.moments))
    if prior.loguniform:
        low, high = prior.loguniform
        return float(np.sqrt((high**2 - low**2) / (2 * np.log(high / low))))
    return prior.nominal_value
