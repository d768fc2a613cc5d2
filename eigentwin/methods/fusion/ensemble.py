"""The default method: the Gaussian prior of `field_prior`, conditioned on the gauges."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtri

from eigentwin.methods.fusion.conditioning import (
    FIRST_ERROR_GROUP,
    StatePosterior,
    StatePrior,
    condition_on_readings,
)
from eigentwin.methods.fusion.domain import Domain
from eigentwin.methods.fusion.field_prior import FieldPrior, fit_field_prior
from eigentwin.methods.fusion.fuser import FieldEstimate, Fuser
from eigentwin.methods.fusion.options import FusionOptions
from eigentwin.methods.fusion.variances import VariancePrior
from eigentwin.platform.fields import METRICS

PRIOR_DOF = {
    "scale": 1e9,
    "modes": 8.0,
    "multiplicative": 1.0,
    "layout": 1.0,
    "additive": 6.0,
    "scatter": 2.0,
}
"""The degrees of freedom of the prior on each kind of group's variance, in the order of the groups."""
ADDITIVE_UPPER_DOF = 0.5
"""The additive fields grow readily and shrink slowly: gauges that agree say little about other locations."""
ADDITIVE_CAN_SHRINK = (False, True, False)
"""Whether a small inferred model error reduces the long, the short and the bending field. The first and the
last lie mostly where the gauges cannot observe them."""
MODEL_ERROR_DOF = 1.0
"""The degrees of freedom of the prior on the model error's overall size, where that is inferred."""
LOCAL_ERROR_RATIO = 10.0
"""A model may be this many times its `model_error` off at one location."""
MAX_HOT_SPOT_CANDIDATES = 200
_BLOCK_SIZE = 1024
"""Locations per block, so that a block's Jacobian stays in the processor's cache."""


class _Linearisation(NamedTuple):
    """Von Mises `stress` (locations,), its `jacobian` (weights, locations), and its other `variance`."""

    stress: np.ndarray
    jacobian: np.ndarray
    variance: np.ndarray


class ConditionedEnsemble(Fuser):
    """Gaussian conditioning of the simulated ensemble. Its state is that of `FieldPrior`."""

    def __init__(self, domain: Domain, state: dict[str, np.ndarray]) -> None:
        super().__init__(domain, state)
        self.field_prior = FieldPrior.from_state(state)

    @classmethod
    def fit(
        cls, domain: Domain, stresses: np.ndarray, loads: np.ndarray, options: FusionOptions
    ) -> ConditionedEnsemble:
        """Fit to `stresses` (members, points, components) and their `loads` (members, loads)."""
        return cls(domain, fit_field_prior(domain, stresses, loads, options).to_state())

    @cached_property
    def state_prior(self) -> StatePrior:
        """The field's prior, restricted to the gauges and the loads."""
        prior = self.field_prior
        at_gauges = self.domain.gauge_slice
        modes = prior.modes[..., at_gauges].swapaxes(1, 2).astype(float)
        multiplicative = prior.multiplicative_basis[:, at_gauges, None] * modes[0]
        additive = prior.additive_directions[:, None, None] * prior.additive_basis[:, at_gauges, None]
        stress_basis = self.gauges.compute_in_plane_stress(
            np.concatenate([modes, multiplicative, additive.reshape(-1, *modes.shape[1:])])
        )
        load_basis = np.pad(prior.load_modes, ((0, len(stress_basis) - len(modes)), (0, 0)))
        additive_index = len(prior.multiplicative_residual) + np.tile(prior.additive_index, len(additive))
        error_index = FIRST_ERROR_GROUP + np.concatenate([prior.multiplicative_index, additive_index])
        stress_scatter = np.repeat(np.sqrt(prior.mean_square_stress[at_gauges]), 3)
        # An ensemble is expected to contain the stress concentrations. A single field may lack one.
        has_fixed_tolerance = prior.is_single_field or not prior.infers_model_error
        return StatePrior(
            basis=np.c_[stress_basis.reshape(len(stress_basis), -1), load_basis].T,
            group_index=np.r_[0, np.ones(len(modes) - 1, int), error_index],
            scatter=np.r_[stress_scatter, abs(load_basis[0]) / 10],
            variances=self._build_variance_prior(),
            tolerance=LOCAL_ERROR_RATIO * prior.model_error.item() if has_fixed_tolerance else 0.0,
        )

    def _build_variance_prior(self) -> VariancePrior:
        prior = self.field_prior
        counts = [1, 1, len(prior.multiplicative_residual) - 1, 1, len(prior.additive_residual), 1]
        kinds = np.repeat(list(PRIOR_DOF), counts)
        dof = np.repeat(list(PRIOR_DOF.values()), counts)
        is_model_error = np.isin(kinds, ["multiplicative", "additive", "scatter"])
        can_shrink = is_model_error.copy()
        can_shrink[kinds == "additive"] = ADDITIVE_CAN_SHRINK[: len(prior.additive_residual)]
        return VariancePrior(
            expected=np.r_[1, 1, prior.expected_std] ** 2,
            dof=dof,
            upper_dof=np.where(kinds == "additive", ADDITIVE_UPPER_DOF, dof),
            is_model_error=is_model_error,
            can_shrink=can_shrink,
            factor_dof=MODEL_ERROR_DOF if prior.infers_model_error else np.inf,
        )

    def condition(self, readings: np.ndarray) -> StatePosterior:
        return condition_on_readings(
            self.state_prior, self.gauges, self.gauges.select_informative_readings(readings)
        )

    def estimate_field(self, readings: np.ndarray, locations: slice) -> FieldEstimate:
        return self.compute_field(self.condition(readings), locations)

    def compute_field(self, posterior: StatePosterior, locations: slice) -> FieldEstimate:
        """Return the posterior von Mises stress at `locations`, with its linearised standard deviation."""
        reduction = posterior.compute_covariance_reduction().astype(np.float32)
        prior_variance = (posterior.prior_std**2).astype(np.float32)
        stresses = []
        variances = []
        for start in range(locations.start, locations.stop, _BLOCK_SIZE):
            block = self._linearise(posterior, slice(start, min(start + _BLOCK_SIZE, locations.stop)))
            explained = reduction @ block.jacobian
            weight_variance = prior_variance @ np.square(block.jacobian, out=block.jacobian)
            weight_variance -= np.einsum("rp,rp->p", explained, explained)
            stresses.append(block.stress)
            variances.append(weight_variance.clip(0) + block.variance)
        scale = abs(posterior.scale)
        std = np.sqrt(np.concatenate(variances))
        return FieldEstimate(scale * np.concatenate(stresses), scale * std, posterior.dof)

    def compute_components(self, posterior: StatePosterior, locations: slice) -> np.ndarray:
        """Return the signed posterior mean stress (locations, components), in the simulation's axes."""
        return posterior.scale * self._compute_mean(posterior, locations).T

    def sample_peaks(
        self, posterior: StatePosterior, field: FieldEstimate, averaging: csr_array, normals: np.ndarray
    ) -> np.ndarray:
        """Return the largest averaged stress (draws,) of fields sampled from the posterior.

        `normals` (draws, 1 + weights) is standard normal. Only points that could be the highest are sampled.
        """
        mean = averaging @ field.stress
        std = averaging @ field.std
        candidates = np.flatnonzero(mean + 2.5 * std >= (mean - std).max())
        candidates = candidates[np.argsort(-(mean + std)[candidates])]
        stride = 1 + len(candidates) // MAX_HOT_SPOT_CANDIDATES
        rows = averaging[np.union1d(candidates[:MAX_HOT_SPOT_CANDIDATES], candidates[::stride])]
        points = np.unique(rows.indices)
        rows = rows[:, points]
        local = self._linearise(posterior, points)
        root = posterior.compute_covariance_root().astype(np.float32)
        weight_effects = (rows @ local.jacobian.T).astype(np.float32) @ root
        errors = normals @ np.c_[weight_effects, rows @ np.sqrt(local.variance)].T.astype(np.float32)
        if np.isfinite(posterior.dof):  # a t distribution, from stratified quantiles of the chi-square
            levels = (np.arange(len(normals)) + 0.5) / len(normals)
            errors *= np.sqrt(posterior.dof / chdtri(posterior.dof, levels))[:, None]
        return abs(posterior.scale) * (rows @ local.stress + errors).max(axis=1)

    def _split_weights(self, values: np.ndarray) -> list[np.ndarray]:
        """Split `values` (weights, ...) into views of the modal, multiplicative and additive terms."""
        prior = self.field_prior
        return np.split(values, np.cumsum([len(prior.modes), len(prior.multiplicative_basis)]))

    def _compute_mean(self, posterior: StatePosterior, locations: slice | np.ndarray) -> np.ndarray:
        """Return the posterior mean stress (components, locations), in units of the scale."""
        prior = self.field_prior
        modes = prior.modes[..., locations]
        mode_weights, multiplicative, additive = self._split_weights(posterior.weights.astype(np.float32))
        stress = np.einsum("k,kcp->cp", mode_weights, modes)
        stress += multiplicative @ prior.multiplicative_basis[:, locations] * modes[0]
        if len(additive):
            by_direction = additive.reshape(len(prior.additive_directions), -1)
            stress += prior.additive_directions.T @ by_direction @ prior.additive_basis[:, locations]
        return stress

    def _compute_residual_scales(self, posterior: StatePosterior) -> np.ndarray:
        """Return the variance (fields,) of each additive field's part that is independent of all gauges.

        A small inferred model error does not reduce it: a disturbance may lie between the gauges.
        """
        groups = slice(FIRST_ERROR_GROUP + len(self.field_prior.multiplicative_residual), -1)
        variance = posterior.variances.variance[groups]
        shrinkage = np.where(
            self.state_prior.variances.can_shrink[groups], min(posterior.variances.factor, 1), 1
        )
        return (variance / shrinkage).astype(np.float32)

    def _linearise(self, posterior: StatePosterior, locations: slice | np.ndarray) -> _Linearisation:
        prior = self.field_prior
        components = self._compute_mean(posterior, locations)
        gradient = METRICS[len(components)].astype(np.float32) @ components
        stress = np.sqrt((gradient * components).sum(axis=0).clip(0))
        gradient /= np.maximum(stress, 1e-30)

        jacobian = np.empty((len(posterior.weights), len(stress)), np.float32)
        by_mode, by_multiplicative, by_additive = self._split_weights(jacobian)
        np.einsum("cp,kcp->kp", gradient, prior.modes[..., locations], out=by_mode)
        np.multiply(prior.multiplicative_basis[:, locations], by_mode[0], out=by_multiplicative)

        group_variance = posterior.variances.variance[FIRST_ERROR_GROUP:].astype(np.float32)
        field_count = len(prior.multiplicative_residual)
        variance = (
            group_variance[:field_count] @ prior.multiplicative_residual[:, locations] * by_mode[0] ** 2
        )
        variance += group_variance[-1] * prior.mean_square_stress[locations] + prior.fixed_variance[locations]
        if prior.unobservable_variance is not None:
            variance += max(posterior.variances.factor, 1) * prior.unobservable_variance[locations]
        if len(by_additive):
            by_direction = prior.additive_directions @ gradient
            terms = by_additive.reshape(len(by_direction), -1, len(stress))
            np.multiply(by_direction[:, None], prior.additive_basis[:, locations], out=terms)
            residual = self._compute_residual_scales(posterior) @ prior.additive_residual[:, locations]
            variance += residual * (by_direction**2).sum(axis=0)
            # An error orthogonal to the stress also raises von Mises stress, which matters near zero stress.
            variance += (np.sqrt(stress**2 + residual) - stress) ** 2
        return _Linearisation(stress, jacobian, variance)
