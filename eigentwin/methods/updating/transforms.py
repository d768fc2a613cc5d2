"""Invertible maps between the standardised targets `t` and the flow's coordinates `z`.

The default transform is the posterior of the linear-Gaussian model, for whichever readings a test has. Where
that model holds, `z` is standard normal, so the flow learns only the remainder. Targets are drawn one after
another from their normal conditionals, with each normal approximation of a prior replaced by the true prior
(the Geweke-Hajivassiliou-Keane simulator), so no draw leaves the prior.

With very many targets, the remainder often lies in an active subspace. `z` is then rotated so that the
subspace comes first, and the flow learns it alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.linalg import cholesky, eigh, lapack, solve_triangular
from scipy.special import ndtr, ndtri, softmax

from eigentwin.methods.updating.linear import LinearModel
from eigentwin.methods.updating.truncated import LIMIT, TruncatedNormal
from eigentwin.platform.hooks import (
    get_arbitrary_directions,
    get_unordered_groups,
)
from eigentwin.platform.instrument import Instrument
from eigentwin.platform.parameters import EDGE, ParameterSpace

LEVELS = 6
"""A scale parameter's range is cut into this many levels, each with its own normal posterior."""
SUBSPACE_DIMENSION = 48
"""The dimension of the active subspace."""
ARBITRARY_SIZE = 0.1
"""How far, along the instrument's arbitrary directions, losing some readings may move the others."""


@dataclass(frozen=True)
class Conditioning:
    """A transform's statistics of rows of readings. The flow is conditioned on `features`."""

    features: np.ndarray
    whitened_mean: np.ndarray
    """(rows, levels, targets): the posterior mean, in units of the level's Cholesky factor."""
    mixture_weights: np.ndarray
    """(rows, levels): the probability of each level."""


def compute_observed_covariance(model: LinearModel, basis: "Basis", observed_mask: np.ndarray) -> np.ndarray:
    """The residual covariance of the readings that a test has."""
    if observed_mask.all():
        return model.covariance.copy()
    exchanges = (
        _compute_sorting_error(model, pair)
        for group in basis.unordered(observed_mask)
        for pair in pairwise(group)
    )
    free = (np.vstack([ARBITRARY_SIZE * basis.arbitrary, *exchanges]) / model.scale)[:, observed_mask]
    return model.covariance[np.ix_(observed_mask, observed_mask)] + free.T @ free


def _compute_sorting_error(model: LinearModel, pair: tuple[int, int]) -> np.ndarray:
    """(readings,): the root mean square move of two neighbours that are sorted by value where they cross."""
    columns = list(pair)
    move = np.zeros(len(model.offset))
    if np.isin(columns, model.logarithmic).sum() != 1:
        weights = model.scale[columns] * [-1, 1]
        slope = model.slope[:, columns] @ weights
        prior_std = np.sqrt(slope @ slope + weights @ model.covariance[np.ix_(columns, columns)] @ weights)
        gap = np.diff(model.offset[columns])[0] / prior_std
        overlap = (1 + gap**2) * ndtr(-gap) - gap * np.exp(-(gap**2) / 2) / np.sqrt(2 * np.pi)
        move[columns] = prior_std * np.sqrt(max(overlap, 0)) * np.array([-1, 1])
    return move


@dataclass(frozen=True)
class Basis:
    """What the transforms of one model share. `order` is the sampling order, without any scale parameter."""

    space: ParameterSpace
    order: np.ndarray
    components: np.ndarray
    """(readings, features) principal directions, or none when the flow sees every reading."""
    arbitrary: np.ndarray
    unordered: Callable[[np.ndarray], list[np.ndarray]]
    """This and `arbitrary` are the instrument's."""
    active_subspace: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    """(targets, SUBSPACE_DIMENSION) directions that the flow learns, or empty if it learns all."""

    @classmethod
    def from_instrument(
        cls,
        space: ParameterSpace,
        order: np.ndarray,
        components: np.ndarray,
        instrument: Instrument,
        active_subspace: np.ndarray,
    ) -> "Basis":
        unordered = partial(get_unordered_groups, instrument)
        return cls(space, order, components, get_arbitrary_directions(instrument), unordered, active_subspace)

    @property
    def flow_dimension(self) -> int:
        """How many leading columns of `z` the flow moves."""
        return self.active_subspace.shape[1] or len(self.space.names)

    @property
    def scale(self) -> int:
        """The column of the scale parameter, or -1."""
        return int(self.space.scaled_by.max())


class LinearGaussianTransform:
    """The transform for one `observed_mask` (readings,)."""

    def __init__(self, basis: Basis, model: LinearModel, observed_mask: np.ndarray) -> None:
        self.basis = basis
        self.model = model
        self.observed_mask = observed_mask
        space = basis.space
        order = basis.order
        covariance = compute_observed_covariance(model, basis, observed_mask)
        self.whitener = cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
        self.slope = solve_triangular(
            self.whitener, model.slope[order][:, observed_mask].T, lower=True, check_finite=False
        )
        information = self.slope.T @ self.slope
        centres = np.zeros((LEVELS if basis.scale >= 0 else 1, len(space.names)))
        if basis.scale >= 0:
            centres[:, basis.scale] = EDGE * (2 * (np.arange(LEVELS) + 0.5) / LEVELS - 1)
        self.assumed_std = space.compute_conditional_std(centres)[:, order]
        # Factoring the precision from its far end gives the inverse of the covariance's lower factor.
        precisions = [(information + np.diag(prior_std**-2))[::-1, ::-1] for prior_std in self.assumed_std]
        self.inverse = np.array([cholesky(precision)[::-1, ::-1] for precision in precisions])
        self.root = np.array([lapack.dtrtri(inverse, lower=1)[0] for inverse in self.inverse])
        self.step = np.diagonal(self.root, axis1=1, axis2=2)
        self.bounded = space.bounded[order]
        self.rotations = (
            [self._compute_rotation(root) for root in self.root] if basis.active_subspace.size else []
        )

    def _compute_rotation(self, root: np.ndarray) -> np.ndarray:
        """Return an orthogonal matrix whose leading columns span the active subspace in one level's `z`."""
        active_subspace = self.basis.active_subspace.copy()
        active_subspace[self.basis.order] = root.T @ active_subspace[self.basis.order]
        rotation, sizes = np.linalg.qr(active_subspace, mode="complete")
        rotation[:, : active_subspace.shape[1]] *= np.copysign(1, np.diag(sizes))
        return rotation

    def condition(self, readings: np.ndarray) -> Conditioning:
        for group in self.basis.unordered(self.observed_mask):
            readings = readings.copy()
            readings[:, group] = np.sort(readings[:, group], axis=1)
        centred = self.model.centre(readings)
        whitened = solve_triangular(
            self.whitener, centred[:, self.observed_mask].T, lower=True, check_finite=False
        ).T
        whitened_mean = ((whitened @ self.slope) @ self.root).swapaxes(0, 1)
        explained = np.vecdot(whitened_mean, whitened_mean)
        mixture_weights = softmax(explained / 2 + np.log(self.step / self.assumed_std).sum(axis=1), axis=1)
        mixture_weights = 0.99 * mixture_weights + 0.01 / mixture_weights.shape[1]
        middle = len(self.root) // 2
        estimate = whitened_mean[:, middle] @ self.root[middle].T
        if not self.observed_mask.all():
            centred[:, ~self.observed_mask] = (
                estimate @ self.model.slope[self.basis.order][:, ~self.observed_mask]
            )
        misfit = (
            np.maximum(np.vecdot(whitened, whitened) - explained[:, middle], 0) / self.observed_mask.sum()
        )
        test = [1 - self.observed_mask.mean(), np.log(self.step[middle]).mean()]
        if self.basis.components.size:
            centred = centred @ self.basis.components
        else:
            test += list(~self.observed_mask)
        features = [
            centred,
            mixture_weights,
            np.log(misfit + 0.1)[:, None],
            np.tile(test, (len(whitened), 1)),
        ]
        if not self.rotations:
            features.insert(0, estimate)
        return Conditioning(
            2 * np.arcsinh(np.hstack(features, dtype=np.float32) / 2), whitened_mean, mixture_weights
        )

    def to_latent(self, observed: Conditioning, t: np.ndarray) -> np.ndarray:
        """`z` for the one row of `t` that goes with each observed row."""
        space = self.basis.space
        order = self.basis.order
        rows = np.arange(len(t))
        z = np.empty_like(t)
        level = np.zeros(len(t), dtype=int)
        if (scale := self.basis.scale) >= 0:
            position = (t[:, scale] / EDGE + 1) / 2 * LEVELS
            level = np.clip(position.astype(int), 0, LEVELS - 1)
            probability = (
                observed.mixture_weights.cumsum(axis=1)[rows, level]
                - (level + 1 - position) * observed.mixture_weights[rows, level]
            )
            z[:, scale] = ndtri(np.clip(probability, 0, 1))
        ordered = t[:, order]
        whitened = np.empty((len(t), len(order)))
        for index, inverse in enumerate(self.inverse):
            whitened[level == index] = ordered[level == index] @ inverse.T
        step = self.step[level]
        bounded_mask = self.bounded
        mean = ordered - step * (whitened - observed.whitened_mean[rows, level])
        true_precision = np.where(bounded_mask, 0, space.compute_conditional_std(t)[:, order] ** -2)
        mean, std = _replace_prior(mean, step, self.assumed_std[level] ** -2 - true_precision)
        z[:, order] = (ordered - mean) / std
        z[:, order[bounded_mask]] = TruncatedNormal(mean[:, bounded_mask], std[:, bounded_mask]).to_normal(
            ordered[:, bounded_mask]
        )
        z = np.clip(z, -LIMIT, LIMIT)
        for index, rotation in enumerate(self.rotations):
            z[level == index] = z[level == index] @ rotation
        return z

    def from_latent(
        self, observed: Conditioning, rows: np.ndarray, z: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`t` for each `z`, which belongs to the observed row in `rows`, and log |dz/dt|."""
        space = self.basis.space
        order = self.basis.order
        t = np.zeros_like(z)
        level = np.zeros(len(z), dtype=int)
        density = 0.5 * np.vecdot(z, z)
        if (scale := self.basis.scale) >= 0:
            probability = ndtr(z[:, 0 if self.rotations else scale])
            upper = observed.mixture_weights.cumsum(axis=1)[rows]
            level = (probability[:, None] > upper[:, :-1]).sum(axis=1)
            mixture_weights = observed.mixture_weights[rows, level]
            position = level + 1 - (upper[np.arange(len(z)), level] - probability) / mixture_weights
            t[:, scale] = np.clip(EDGE * (2 * position / LEVELS - 1), -EDGE, EDGE)
            density += np.log(mixture_weights)
        # Draws are sorted by level and laid out by target, so that each step works on contiguous rows.
        by_level = np.argsort(level, kind="stable")
        level = level[by_level]
        ends = np.searchsorted(level, np.arange(len(self.root) + 1))
        groups = [(root, slice(*end)) for root, end in zip(self.root, pairwise(ends), strict=True)]
        true_precision = np.where(self.bounded, 0, space.compute_conditional_std(t)[by_level][:, order] ** -2)
        surplus = np.ascontiguousarray((self.assumed_std[level] ** -2 - true_precision).T)
        whitened = np.ascontiguousarray(observed.whitened_mean[rows[by_level], level].T)
        if self.rotations:
            rotated = zip(self.rotations, groups, strict=True)
            ordered = np.hstack([rotation[order] @ z[by_level[group]].T for rotation, (_, group) in rotated])
        else:
            ordered = np.ascontiguousarray(z[by_level][:, order].T)
        mean = np.empty(len(z))
        logs = np.zeros(len(z))
        for i, step in enumerate(self.step.T[:, level]):
            for root, group in groups:
                np.matmul(root[i, : i + 1], whitened[: i + 1, group], out=mean[group])
            centre, std = _replace_prior(mean, step, surplus[i])
            if self.bounded[i]:
                ordered[i], log = TruncatedNormal(centre, std).from_normal(ordered[i])
            else:
                log = -0.5 * ordered[i] ** 2 - np.log(std)
                ordered[i] = centre + std * ordered[i]
            logs += log
            whitened[i] += (ordered[i] - mean) / step
        t[np.ix_(by_level, order)] = ordered.T
        density[by_level] += logs
        return t, density


def _replace_prior(mean: np.ndarray, step: np.ndarray, surplus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a normal conditional without the `surplus` precision of its approximate prior."""
    variance = step * step
    precision_ratio = np.maximum(1 - surplus * variance, 1e-3 * variance)
    return mean / precision_ratio, step / np.sqrt(precision_ratio)


class IdentityTransform:
    """The paper's: `z` is `t`, and the flow sees the standardised readings, with zero for a missing one."""

    def __init__(self, model: LinearModel) -> None:
        self.model = model

    def condition(self, readings: np.ndarray) -> Conditioning:
        return Conditioning(
            np.nan_to_num(self.model.centre(readings)).astype(np.float32), np.empty(0), np.empty(0)
        )

    def to_latent(self, observed: Conditioning, t: np.ndarray) -> np.ndarray:
        return t

    def from_latent(
        self, observed: Conditioning, rows: np.ndarray, z: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return z, np.zeros(len(z))


def compute_sampling_order(space: ParameterSpace, model: LinearModel) -> np.ndarray:
    """Order bounded targets before normal ones, each by decreasing variance, so the last fit the data."""
    information = model.slope @ np.linalg.solve(model.covariance, model.slope.T)
    variance = np.diag(np.linalg.inv(information + np.eye(len(information))))
    order = np.lexsort((-variance, ~space.bounded))
    return order[order != space.scaled_by.max()]


def find_active_subspace(space: ParameterSpace, model: LinearModel, noise_variance: np.ndarray) -> np.ndarray:
    """Return any scale parameter, then the directions in which the linear model loses most information.

    The loss is relative to a residual of noise alone. The result is empty unless the subspace halves the
    dimension and holds four fifths of that loss.
    """
    count = len(space.names)
    scale = space.scaled_by.max()
    if count < 2 * SUBSPACE_DIMENSION:
        return np.empty((0, 0))
    fitted_precision = np.eye(count) + model.slope @ np.linalg.solve(model.covariance, model.slope.T)
    ideal_precision = (
        np.eye(count) + model.slope / np.maximum(noise_variance / model.scale**2, 1e-8) @ model.slope.T
    )
    ratios, vectors = eigh(ideal_precision, fitted_precision)
    information_loss = np.log(np.maximum(ratios[::-1], 1))
    active_subspace = (fitted_precision @ vectors)[:, ::-1]
    if scale >= 0:
        active_subspace[scale] = 0
        active_subspace = np.column_stack([np.arange(count) == scale, active_subspace])
    return (
        active_subspace[:, :SUBSPACE_DIMENSION]
        if information_loss[:SUBSPACE_DIMENSION].sum() > 0.8 * information_loss.sum()
        else np.empty((0, 0))
    )


def build_regressors(space: ParameterSpace, t: np.ndarray) -> np.ndarray:
    """`t` with a scale parameter at zero. It shapes the prior; any effect of its own is residual."""
    return np.where(np.arange(t.shape[1]) == space.scaled_by.max(), 0, t)
