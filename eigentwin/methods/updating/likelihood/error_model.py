"""The stated noise of each reading, and a heavy-tailed model error of unknown size for each kind of reading.

A reading's model error is size * reference * e. The reference is the reading's magnitude or, for a reading
that changes sign, the largest magnitude in its mode shape or response. `e` is a scale mixture of normals
that resembles Student's t with three degrees of freedom, and is independent between readings.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import softmax

from eigentwin.platform.hooks import (
    get_arbitrary_directions,
)
from eigentwin.platform.instrument import Instrument

FREQUENCY = "frequency"
SHAPE = "shape"
MAX_SIZE = 0.1
"""A finite-element model whose frequencies are further off than this is taken to be the wrong model."""
MAX_SHAPE_SIZE = 0.2
"""Of a mode's largest reading. It gives a MAC of about 0.85, a usual limit for correlated modes."""
LEVEL_COUNT = 16
TAIL_PROBABILITIES = np.array([0.9, 0.09, 0.01])
TAIL_VARIANCES = np.array([0.8, 5.0, 60.0])
EXACT_PROBABILITY = 0.12
"""The prior probability that no kind has a model error."""
_KIND_EXACT_PROBABILITY = 0.06
"""The prior probability that one kind has none, if the model is not exact."""
_MAX_SIZE_RATIO = 1000
_CONSTANT, _READING_MAGNITUDE, _GROUP_MAGNITUDE = range(3)


@dataclass(frozen=True)
class ErrorModel:
    """Noise and model error as functions of the readings.

    Attributes:
        kind_names: The kinds of reading, which `kinds` (readings,) indexes.
        groups: (readings,) number of each reading's mode shape or response. A group is contiguous.
        min_magnitudes: (readings,) lower limit of a magnitude, so that a zero reading has a variance.
        noise_bases, reference_bases: (readings,) whether each is constant, or proportional to the reading's
            own magnitude or to its group's.
        noise_factors: (readings,) the noise's standard deviation per unit of its basis.
        sizes: (kinds, levels) the sizes that the model error can have. Level 0 is none, unless it is fixed.
        size_prior: (kinds, levels) their probabilities, given that the model is not exact.
    """

    kind_names: list[str]
    kinds: np.ndarray
    groups: np.ndarray
    min_magnitudes: np.ndarray
    noise_bases: np.ndarray
    reference_bases: np.ndarray
    noise_factors: np.ndarray
    sizes: np.ndarray
    size_prior: np.ndarray

    @classmethod
    def fit(cls, instrument: Instrument, clean: np.ndarray, size: float | Literal["auto"]) -> "ErrorModel":
        """Fit to a sample of clean readings (rows, readings). A kind without noise gets no model error."""
        names, groups = _classify_readings(instrument, clean)
        std = instrument.deviation(clean)
        is_noisy = std.max(axis=0) > 0
        names = [name if noisy else "" for name, noisy in zip(names, is_noisy, strict=True)]
        kind_names = list(dict.fromkeys(names))
        kinds = np.array([kind_names.index(name) for name in names])
        is_one_signed = ((clean > 0).all(axis=0) | (clean < 0).all(axis=0)) & (np.array(names) != SHAPE)
        min_magnitudes = np.maximum(0.1 * np.abs(clean).min(axis=0), 1e-3 * np.abs(clean).mean(axis=0))
        min_magnitudes = np.where(is_one_signed, 0.1 * np.abs(clean).min(axis=0), min_magnitudes + 1e-150)
        bases = _compute_bases(clean, groups, min_magnitudes)
        factors = np.sqrt(np.mean(std**2, axis=0) / np.mean(bases**2, axis=1))
        noise_bases = np.mean((std - factors[:, None] * bases) ** 2, axis=1).argmin(axis=0)
        reference_bases = np.where(is_one_signed, _READING_MAGNITUDE, _GROUP_MAGNITUDE)
        columns = np.arange(len(kinds))
        relative_noise = np.median(std / bases[reference_bases, :, columns].T, axis=0)
        levels = [
            _build_levels(name, float(np.median(relative_noise[kinds == kind])), size)
            for kind, name in enumerate(kind_names)
        ]
        sizes, size_prior = map(np.array, zip(*levels, strict=True))
        noise_factors = factors[noise_bases, columns]
        return cls(
            kind_names,
            kinds,
            groups,
            min_magnitudes,
            noise_bases,
            reference_bases,
            noise_factors,
            sizes,
            size_prior,
        )

    @property
    def is_inferred(self) -> bool:
        return self.sizes.shape[1] > 1

    @property
    def is_zero(self) -> bool:
        return not self.sizes.any()

    def remove_model_error(self) -> "ErrorModel":
        """Return the error model of `model_error: 0`."""
        return replace(self, sizes=np.zeros((len(self.sizes), 1)), size_prior=np.ones((len(self.sizes), 1)))

    def compute_scales(self, readings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the noise's standard deviation and the model error's reference, each (rows, readings)."""
        bases = _compute_bases(readings, self.groups, self.min_magnitudes)
        columns = np.arange(len(self.kinds))
        noise_std = self.noise_factors * bases[self.noise_bases, :, columns].T
        return noise_std, bases[self.reference_bases, :, columns].T

    def sample_errors(self, clean: np.ndarray, levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw model errors for `clean` (rows, readings), at the `levels` (rows, kinds)."""
        tail_variances = rng.choice(TAIL_VARIANCES, clean.shape, p=TAIL_PROBABILITIES)
        std = self.get_sizes(levels)[:, self.kinds] * self.compute_scales(clean)[1] * np.sqrt(tail_variances)
        return std * rng.standard_normal(clean.shape)

    def compute_log_likelihood(self, misfit: np.ndarray, clean: np.ndarray) -> np.ndarray:
        """Return the log likelihood (rows,) of `misfit` (rows, readings), integrated over the levels.

        A missing reading's misfit is NaN. Each mode shape has lost one degree of freedom to its scaling.
        """
        noise_std, reference = self.compute_scales(clean)
        log_likelihood = np.zeros((len(misfit), *self.sizes.shape))
        for kind, name in enumerate(self.kind_names):
            columns = np.flatnonzero((self.kinds == kind) & ~np.isnan(misfit).all(axis=0) & bool(name))
            first_columns = np.unique(
                self.groups[columns[: None if name == SHAPE else 0]], return_index=True
            )[1]
            base_variance = noise_std[:, columns] ** 2
            for level, size in enumerate(self.sizes[kind]):
                error_variance = (size * reference[:, columns]) ** 2
                density = compute_log_density(misfit[:, columns], base_variance, error_variance)
                lost = np.log1p(error_variance[:, first_columns] / base_variance[:, first_columns]) / 2
                log_likelihood[:, kind, level] = density.sum(axis=1, dtype=float) + lost.sum(axis=1)
        return self.marginalise_levels(log_likelihood)[0]

    def get_sizes(self, levels: np.ndarray) -> np.ndarray:
        """Return the sizes (..., kinds) of `levels` (..., kinds)."""
        return self.sizes[np.arange(len(self.sizes)), levels]

    def marginalise_levels(self, log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Integrate a log likelihood (..., kinds, levels) over the prior of the levels.

        Returns:
            The log marginal likelihood (...), the posterior probability (...) that the model is exact, and
            the posterior of the levels (..., kinds, levels) if it is not.
        """
        joint = log_likelihood + self._log_size_prior
        peak = joint.max(axis=-1, keepdims=True)
        posterior = np.exp(joint - peak)
        total = posterior.sum(axis=-1, keepdims=True)
        inexact = (peak + np.log(total)).sum(axis=(-2, -1)) + math.log1p(-EXACT_PROBABILITY)
        exact = log_likelihood[..., 0].sum(axis=-1) + math.log(EXACT_PROBABILITY)
        marginal = np.logaddexp(exact, inexact)
        return marginal, np.exp(exact - marginal), posterior / total

    def compute_level_posterior(self, log_likelihood: np.ndarray) -> np.ndarray:
        """Return each kind's marginal posterior (..., kinds, levels)."""
        _, exact_probability, posterior = self.marginalise_levels(log_likelihood)
        posterior *= 1 - exact_probability[..., None, None]
        posterior[..., 0] += exact_probability[..., None]
        return posterior

    def sample_levels(self, log_likelihood: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw levels (rows, draws, kinds) given a log likelihood (rows, draws, kinds, levels).

        The draws of a row are stratified, so that a few of them represent the tail.
        """
        _, exact_probability, posterior = self.marginalise_levels(log_likelihood)
        row_count, draw_count, kind_count = posterior.shape[:3]
        strata = np.tile(np.arange(draw_count)[:, None], (row_count, 1, 1 + kind_count))
        uniform = (rng.permuted(strata, axis=1) + rng.random(strata.shape)) / draw_count
        levels = (uniform[..., 1:, None] > posterior.cumsum(axis=-1)[..., :-1]).sum(axis=-1)
        return np.where(uniform[..., :1] < exact_probability[..., None], 0, levels)

    def sample_prior_levels(self, row_count: int, rng: np.random.Generator) -> np.ndarray:
        return self.sample_levels(np.zeros((1, row_count, *self.sizes.shape)), rng)[0]

    @cached_property
    def _log_size_prior(self) -> np.ndarray:
        return np.log(self.size_prior)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "kinds": self.kinds,
            "groups": self.groups,
            "min_magnitudes": self.min_magnitudes,
            "noise_bases": self.noise_bases,
            "reference_bases": self.reference_bases,
            "noise_factors": self.noise_factors,
            "sizes": self.sizes,
            "size_prior": self.size_prior,
        }

    @classmethod
    def from_arrays(cls, kind_names: list[str], arrays: Mapping[str, np.ndarray]) -> "ErrorModel":
        return cls(
            kind_names,
            arrays["kinds"],
            arrays["groups"],
            arrays["min_magnitudes"],
            arrays["noise_bases"],
            arrays["reference_bases"],
            arrays["noise_factors"],
            arrays["sizes"],
            arrays["size_prior"],
        )


def compute_log_density(
    residual: np.ndarray, base_variance: np.ndarray, error_variance: np.ndarray
) -> np.ndarray:
    """Return the log density, up to a constant, of normal noise plus a model error. The arguments broadcast.

    `error_variance` is (size * reference)². The sum is taken relative to the widest component, whose density
    does not underflow.
    """
    half_square = (-0.5 * residual**2).astype(np.float32)
    variances = [base_variance + tail * error_variance for tail in TAIL_VARIANCES]
    total = np.float32(TAIL_PROBABILITIES[-1])
    for probability, variance in zip(TAIL_PROBABILITIES[:-1], variances[:-1], strict=True):
        exponent = half_square * (1 / variance - 1 / variances[-1]).astype(np.float32)
        weight = (probability * np.sqrt(variances[-1] / variance)).astype(np.float32)
        total = total + weight * np.exp(np.maximum(exponent, -60, out=exponent), out=exponent)
    widest = half_square * (1 / variances[-1]).astype(np.float32) - (0.5 * np.log(variances[-1])).astype(
        np.float32
    )
    return widest + np.log(total)


def compute_tail_posterior(
    residual: np.ndarray, base_variance: np.ndarray, error_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each mixture component's total variance and posterior probability, both (components, ...)."""
    shape = (-1, *[1] * max(residual.ndim, error_variance.ndim))
    variances = base_variance + TAIL_VARIANCES.reshape(shape) * error_variance
    log_joint = np.log(TAIL_PROBABILITIES).reshape(shape) - 0.5 * (
        np.log(variances) + residual**2 / variances
    )
    return variances, softmax(log_joint, axis=0)


def _compute_bases(readings: np.ndarray, groups: np.ndarray, min_magnitudes: np.ndarray) -> np.ndarray:
    """Return (3, rows, readings): ones, each reading's magnitude, and the largest in its group."""
    magnitudes = np.fmax(np.abs(readings), min_magnitudes)
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    return np.array(
        [np.ones_like(magnitudes), magnitudes, np.maximum.reduceat(magnitudes, starts, axis=1)[:, groups]]
    )


def _classify_readings(instrument: Instrument, clean: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return each reading's kind and group. Responses that differ only in a number are of one kind."""
    reading_count = clean.shape[1]
    if sum(map(math.prod, instrument.layout.values())) != reading_count:
        return ["reading"] * reading_count, np.zeros(reading_count, dtype=int)
    has_arbitrary_scale = np.abs(get_arbitrary_directions(instrument)).sum(axis=0) > 0
    names: list[str] = []
    group_sizes = []
    for name, shape in instrument.layout.items():
        size = math.prod(shape)
        if name.endswith("_shapes") and has_arbitrary_scale[len(names) : len(names) + size].any():
            names += [SHAPE] * size
            group_sizes += [size // shape[0]] * shape[0]
        else:
            names += [FREQUENCY if name.endswith("_hz") else re.sub(r"_?\d+", "", name) or name] * size
            group_sizes.append(size)
    return names, np.repeat(np.arange(len(group_sizes)), group_sizes)


def _build_levels(
    kind_name: str, noise: float, size: float | Literal["auto"]
) -> tuple[np.ndarray, np.ndarray]:
    """Return one kind's sizes and their prior, which is uniform in the logarithm of the total error."""
    if size != "auto":
        return np.array([size if kind_name else 0.0]), np.ones(1)
    if not kind_name:
        return np.zeros(LEVEL_COUNT), np.full(LEVEL_COUNT, 1 / LEVEL_COUNT)
    largest = MAX_SHAPE_SIZE if kind_name == SHAPE else MAX_SIZE
    sizes = np.geomspace(
        np.clip(0.4 * noise, largest / _MAX_SIZE_RATIO, largest / 4), largest, LEVEL_COUNT - 1
    )
    weights = sizes**2 / (sizes**2 + noise**2)
    prior = (1 - _KIND_EXACT_PROBABILITY) * weights / weights.sum()
    return np.append(0, sizes), np.append(_KIND_EXACT_PROBABILITY, prior)
