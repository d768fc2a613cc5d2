"""The goodness-of-fit test at the best fit: a chi-square test, and tests of each sensor and each prior.

Where the model error is inferred, a measurement is rejected only if the largest model error cannot explain
it, or if one sensor or one prior explains it far better than a model error does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import chdtrc, chdtri, ndtri

from eigentwin.methods.updating.faults import (
    EDGE_FALSE_ALARM_RATE,
    MAX_REPORTED_FAULTS,
    TOGETHER,
    WHOLE,
    Diagnosis,
    Fault,
    compute_normal_score,
    estimate_threshold,
    format_prior_fault,
)
from eigentwin.methods.updating.likelihood.exchanges import compute_exchanged_chi_square
from eigentwin.methods.updating.likelihood.gaussian import Gaussian
from eigentwin.methods.updating.likelihood.observations import Observations
from eigentwin.methods.updating.likelihood.prior_conflict import (
    MAX_UNEXPLAINED_VARIANCE,
    PriorScores,
    compute_chi_square,
    score_bounded_priors,
    score_priors,
    score_wide_priors,
)
from eigentwin.methods.updating.likelihood.search import PosteriorModes
from eigentwin.platform.instrument import Suspect

_WHOLE_RATE, _SENSOR_RATE, _PRIOR_RATE, _JOINT_RATE = 0.01, 0.003, 0.001, 0.005
"""False-alarm rates. The first is that of the usual chi-square test, so that this test has its power."""
_WHOLE, _PRIOR, _EDGE, _JOINT, _FIRST_FAMILY = range(5)
"""Indices of `thresholds`. The families of fault hypotheses follow in alphabetical order."""
_MIN_EXPECTED_ALARMS = 5
_CALIBRATION_MARGIN = 0.5
"""Thresholds for the rarest alarms are estimated for this multiple of their rates, as estimates are noisy."""
_FIXED_SIZE_VARIANCE = 2.0
"""A model error of fixed size is tested as a normal one of this multiple of its square, for its tails."""
_OUTLIER_VARIANCE = 8.0
"""A sensor is faulty if it exceeds this multiple of the model error's variance in the other sensors."""
_MIN_PEER_DOF = 20
"""With fewer degrees of freedom, the other readings of a kind do not bound its model error."""
_MODEL_FORM_FAMILIES = ("shape", "value")
"""One mode's shape or frequency that is moderately off is likelier a fault of the model than of the test."""
_MIN_PEER_EXCESS = 0.16
"""A smaller excess of variance than this rules out the smallest model error, which is 0.4 of the noise."""
_MIN_SHAPE_READINGS = 10
"""A reading is scored against the rest of its shape if that has more readings than this."""
_MAX_UNEXPLAINED_FRACTION = 0.01
"""The fraction of what a sensor explains that may remain, as it also biases the point of linearisation."""
_MIN_EXCHANGE_FRACTION = 0.75
"""An exchange is the cause if undoing it removes this fraction of the chi-square's excess."""
_MIN_JOINT_DISTANCE = 2.5
"""The priors are tested together only if a parameter is this many standard deviations beyond its bound.
A corner of the prior is improbable for independent parameters, but usual for a regular structure."""
_MIN_REST_DOF = 1.5
_WIDE_PRIOR_THRESHOLD = 4.0
"""The normal deviate of a Bayes factor of 3,000."""


@dataclass(frozen=True)
class _Misfit:
    """Chi-square statistics of a batch, under one assumption of the readings' variance.

    Attributes:
        total, dof: (rows,) of the best fit.
        explained: (rows, hypotheses) by how much `total` falls without each hypothesis's readings.
        kind_total, kind_dof: (rows, hypotheses) of all the readings of the hypothesis's kind.
        sizes: (hypotheses,) the number of observed readings of each.
        shape_variance: (rows, hypotheses) for a single reading, the variance ratio in the rest of its shape,
            which is raised as a whole when close modes mix. At least 1.
    """

    total: np.ndarray
    dof: np.ndarray
    explained: np.ndarray
    kind_total: np.ndarray
    kind_dof: np.ndarray
    sizes: np.ndarray
    shape_variance: np.ndarray

    def score_whole(self) -> np.ndarray:
        return compute_normal_score(self.total, np.maximum(self.dof, 1))

    def score_hypotheses(self, variance_ratio: np.ndarray | float = 1.0) -> np.ndarray:
        variance_ratio = np.maximum(variance_ratio, self.shape_variance)
        return compute_normal_score(self.explained / variance_ratio, np.maximum(self.sizes, 1))

    def score_against_peers(self) -> np.ndarray:
        """Score each hypothesis under the upper 90 % bound of the model error in the rest of its kind."""
        dof = self.kind_dof - self.sizes
        excess = (self.kind_total - self.explained) / chdtri(np.maximum(dof, 1), 0.9) - 1
        scores = self.score_hypotheses(1 + _OUTLIER_VARIANCE * np.where(excess > _MIN_PEER_EXCESS, excess, 0))
        return np.where(dof >= _MIN_PEER_DOF, scores, 0)


class LikelihoodFitTest:
    """`thresholds` start at their theoretical values, which `calibrate` raises for an inexact surrogate.

    `max_prior_std` (parameters,) is each standardised prior's standard deviation at its largest scale.
    """

    def __init__(
        self, hypotheses: Sequence[Suspect], parameter_names: Sequence[str], max_prior_std: np.ndarray
    ) -> None:
        self.hypotheses = hypotheses
        self.parameter_names = parameter_names
        self.max_prior_std = max_prior_std
        self._index_hypotheses = lru_cache(maxsize=4)(self._build_index)
        family_names, self.families = np.unique(
            np.array([item.family for item in hypotheses], dtype=str), return_inverse=True
        )
        self.is_model_form = np.isin(family_names, _MODEL_FORM_FAMILIES)[self.families]
        shape_indices = {
            column: index
            for index, item in enumerate(hypotheses)
            if item.family == "shape"
            for column in item.columns
        }
        self._shape_indices = np.array(
            [
                shape_indices.get(item.columns[0], index) if item.family == "reading" else index
                for index, item in enumerate(hypotheses)
            ],
            dtype=int,
        )
        """For a single reading, the index of its shape's hypothesis. Otherwise the hypothesis's own."""
        self.family_sizes = np.bincount(self.families)
        sensor_rates = np.full(len(family_names), _SENSOR_RATE / max(len(family_names), 1))
        self.rates = np.array([_WHOLE_RATE, _PRIOR_RATE, EDGE_FALSE_ALARM_RATE, _JOINT_RATE, *sensor_rates])
        self.thresholds = -ndtri(self.rates / [1, 2 * len(parameter_names), 1, 1, *self.family_sizes])

    def _build_index(
        self, observed_columns: bytes
    ) -> tuple[np.ndarray, dict[int, tuple[np.ndarray, np.ndarray]]]:
        """Return each hypothesis's number of observed readings and, by that size, hypotheses and readings."""
        positions = {column: index for index, column in enumerate(np.frombuffer(observed_columns, dtype=int))}
        observed = [
            [positions[column] for column in item.columns if column in positions] for item in self.hypotheses
        ]
        sizes = np.array([len(indices) for indices in observed])
        members = {size: np.flatnonzero(sizes == size) for size in np.unique(sizes[sizes > 0]).tolist()}
        return sizes, {
            size: (rows, np.array([observed[row] for row in rows])) for size, rows in members.items()
        }

    def compute_family_scores(self, observations: Observations, best: PosteriorModes) -> np.ndarray:
        """Return the largest score (rows, thresholds) that each threshold applies to."""
        misfit = self._compute_misfit(observations, best, _get_stated_variance(observations))
        priors = score_priors(observations, best)
        joint_scores = self._score_joint_priors(observations, best, priors, is_rejected=False)
        scores = misfit.score_hypotheses()
        family_scores = [
            scores[:, self.families == index].max(axis=1) for index in range(len(self.family_sizes))
        ]
        return np.column_stack(
            [
                misfit.score_whole(),
                priors.outside.max(axis=1),
                priors.edge.max(axis=1),
                joint_scores,
                *family_scores,
            ]
        )

    def calibrate(self, family_scores: np.ndarray, solve_count: int) -> None:
        """Raise the thresholds to the scores of sound tests, simulated from `solve_count` solves."""
        rates = _CALIBRATION_MARGIN * self.rates
        rates[[_EDGE, _JOINT]] = self.rates[[_EDGE, _JOINT]]
        estimates = [
            estimate_threshold(scores, rate, is_extrapolated=solve_count * rate < _MIN_EXPECTED_ALARMS)
            for scores, rate in zip(np.maximum(family_scores.T, 0), rates, strict=True)
        ]
        self.thresholds = np.maximum(self.thresholds, estimates)

    def diagnose(self, observations: Observations, best: PosteriorModes) -> list[Diagnosis]:
        stated_variance = _get_stated_variance(observations)
        stated = self._compute_misfit(observations, best, stated_variance)
        priors = score_priors(observations, best)
        thresholds = self.thresholds[_FIRST_FAMILY + self.families]
        is_inferred = observations.error_model.is_inferred
        stated_scores = stated.score_hypotheses()
        has_misfit = stated.score_whole() > self.thresholds[_WHOLE]
        is_suspicious = has_misfit | (stated_scores > thresholds).any(axis=1)
        allowed = stated
        peer_scores = np.zeros_like(stated.explained)
        max_rest_variance = np.full(len(observations), np.inf)
        if is_inferred and is_suspicious.any():
            largest_error = observations.error_model.sizes[observations.kinds, -1] * observations.reference
            variance = observations.base_variance + largest_error**2
            allowed = self._compute_misfit(observations, best, variance)
            noise_fraction = np.mean(observations.base_variance / variance, axis=1)
            normal_count = np.sum(~observations.bounded[: observations.parameter_count])
            max_rest_variance = (
                MAX_UNEXPLAINED_VARIANCE + 3 * noise_fraction + 2 * normal_count / np.maximum(allowed.dof, 1)
            )
            peer_scores = np.where(self.is_model_form, 0, stated.score_against_peers())
        whole_scores = allowed.score_whole()
        hypothesis_scores = allowed.score_hypotheses()
        joint_scores = self._score_joint_priors(
            observations, best, priors, whole_scores > self.thresholds[_WHOLE]
        )
        wide_scores = np.zeros(len(observations))
        is_tested = (has_misfit | best.levels[:, 0].any(axis=1)) & (stated.dof >= _MIN_PEER_DOF)
        if is_tested.any():
            wide_scores = is_tested * score_wide_priors(
                observations, best, stated_variance, self.thresholds[_WHOLE]
            )
        diagnoses = []
        for row in range(len(observations)):
            faults = self._list_prior_faults(priors.outside[row], joint_scores[row], wide_scores[row])
            global_fault = Fault(WHOLE, float(whole_scores[row]), float(self.thresholds[_WHOLE]), "model")
            is_raised = hypothesis_scores[row] > thresholds
            if global_fault.score > global_fault.threshold or is_raised.any():
                causes = self._select_causes(allowed, row, is_raised, max_rest_variance[row])
                sensor_faults = self._list_sensor_faults(causes, hypothesis_scores[row])
                # A reading that explains as much as a prior does is the likelier of the two.
                if faults and sensor_faults and 0.9 * faults[0].score > sensor_faults[0].score:
                    faults = faults[:2] + sensor_faults + faults[2:]
                else:
                    faults = sensor_faults[:1] + faults + sensor_faults[1:]
                if global_fault.score > global_fault.threshold:
                    faults.append(global_fault)
                elif not faults and (not is_inferred or (stated.sizes[is_raised] > 1).any()):
                    # Single readings that no hypothesis explains are the tails of an inferred model error.
                    index = int(np.argmax(hypothesis_scores[row] - thresholds))
                    faults = [
                        Fault(WHOLE, float(hypothesis_scores[row, index]), float(thresholds[index]), "model")
                    ]
            elif (is_raised := peer_scores[row] > thresholds).any():
                causes = self._select_causes(stated, row, is_raised)
                faults = self._list_sensor_faults(causes, peer_scores[row]) + faults
            faults = self._list_exchanges(observations, best, stated, row, stated_scores[row]) + faults
            beyond_bound = np.flatnonzero(priors.edge[row] > self.thresholds[_EDGE])
            dof = max(float(stated.dof[row]), 0.0)
            p_value = float(chdtrc(max(dof, 1), stated.total[row]))
            diagnoses.append(
                Diagnosis(
                    faults[:MAX_REPORTED_FAULTS],
                    [self.parameter_names[index] for index in beyond_bound.tolist()],
                    {"value": float(stated.total[row]), "dof": dof, "p_value": p_value},
                )
            )
        return diagnoses

    def _score_joint_priors(
        self,
        observations: Observations,
        best: PosteriorModes,
        priors: PriorScores,
        is_rejected: np.ndarray | bool,
    ) -> np.ndarray:
        is_tested = is_rejected | (priors.bound_distance.max(axis=1) > _MIN_JOINT_DISTANCE)
        if not (is_tested.any() and observations.bounded.any()):
            return np.zeros(len(observations))
        return is_tested * score_bounded_priors(observations, best, self.max_prior_std)

    def _list_prior_faults(self, scores: np.ndarray, joint_score: float, wide_score: float) -> list[Fault]:
        """Return the rejected priors by falling score. All together are listed first or second."""
        threshold = float(self.thresholds[_PRIOR])
        faults = [
            Fault(format_prior_fault(self.parameter_names[index]), float(scores[index]), threshold, "prior")
            for index in np.argsort(-scores)[: np.sum(scores > threshold)].tolist()
        ]
        together = max(
            Fault(TOGETHER, float(joint_score), float(self.thresholds[_JOINT]), "prior"),
            Fault(TOGETHER, float(wide_score), _WIDE_PRIOR_THRESHOLD, "prior"),
            key=lambda fault: fault.score - fault.threshold,
        )
        if together.score > together.threshold:
            faults.insert(int(scores.max() > together.score), together)
        return faults

    def _list_exchanges(
        self, observations: Observations, best: PosteriorModes, stated: _Misfit, row: int, scores: np.ndarray
    ) -> list[Fault]:
        """Return a fault if the two worst shapes, or the two worst frequencies, fit when exchanged."""
        is_raised = self.is_model_form & (scores > self.thresholds[_FIRST_FAMILY + self.families])
        for family in np.flatnonzero(np.bincount(self.families[is_raised]) > 1):
            pair = np.sort(np.argsort(np.where(self.families == family, -scores, np.inf))[:2])
            first, second = (self.hypotheses[index] for index in pair)
            measurement = observations.take(np.array([row]))
            mode = best.take(np.array([row]), np.array([0]))
            explained = stated.total[row] - compute_exchanged_chi_square(
                measurement, mode, _get_stated_variance(measurement), first.columns, second.columns
            )
            excess = max(stated.total[row] - stated.dof[row], stated.explained[row, pair].max())
            if explained > _MIN_EXCHANGE_FRACTION * excess:
                name = f"an exchange of {first.name} and {second.name}"
                threshold = float(self.thresholds[_FIRST_FAMILY + family])
                return [Fault(name, float(scores[pair].min()), threshold, "measurement")]
        return []

    def _list_sensor_faults(self, indices: np.ndarray, scores: np.ndarray) -> list[Fault]:
        thresholds = self.thresholds[_FIRST_FAMILY + self.families]
        return [
            Fault(self.hypotheses[i].name, float(scores[i]), float(thresholds[i]), "measurement")
            for i in indices
        ]

    def _select_causes(
        self, misfit: _Misfit, row: int, is_raised: np.ndarray, max_rest_variance: float = np.inf
    ) -> np.ndarray:
        """Return the raised hypotheses that explain the misfit better than a wrong model does, best first.

        Each explanation's likelihood is integrated over one variance, by Laplace's method: that of the
        hypothesis's readings, or that of all readings.
        A hypothesis's prior probability is one over the size of its family.
        """
        total = misfit.total[row]
        dof = max(misfit.dof[row], 1)
        explained = misfit.explained[row]
        sizes = np.maximum(misfit.sizes, 1)

        def compute_log_likelihood(chi_square: np.ndarray, count: np.ndarray | float) -> np.ndarray:
            variance = np.maximum(chi_square / count, 1)
            return -(count * np.log(variance) + chi_square / variance + np.log(count)) / 2

        unexplained = np.maximum(total - explained, 0)
        rest_dof = dof - sizes
        log_odds = (
            compute_log_likelihood(explained, sizes)
            - unexplained / 2
            - np.log(self.family_sizes[self.families])
        )
        is_cause = is_raised & (log_odds > compute_log_likelihood(total, dof)) & (rest_dof >= _MIN_REST_DOF)
        is_cause &= (
            unexplained <= max_rest_variance * np.maximum(rest_dof, 1) + _MAX_UNEXPLAINED_FRACTION * explained
        )
        indices = np.flatnonzero(is_cause)
        return indices[np.argsort(-log_odds[indices])]

    def _compute_misfit(
        self, observations: Observations, best: PosteriorModes, variance: np.ndarray
    ) -> _Misfit:
        is_solved = np.allclose(variance, best.variance[:, 0], rtol=1e-9, atol=0)
        gaussian = best.gaussian if is_solved else Gaussian.solve(best.model, variance[:, None])
        total, dof, residual = compute_chi_square(observations, best, gaussian, variance)
        loadings = (best.model.jacobian @ gaussian.inverse_root.mT)[:, 0] / np.sqrt(variance)[..., None]
        indicator = observations.kinds[:, None] == np.arange(len(observations.error_model.sizes))
        kind_total = residual**2 @ indicator
        kind_dof = (1 - np.vecdot(loadings, loadings)) @ indicator
        sizes, blocks_by_size = self._index_hypotheses(observations.columns.astype(int).tobytes())
        explained = np.zeros((len(observations), len(sizes)))
        kinds = np.zeros(len(sizes), dtype=int)
        for size, (members, indices) in blocks_by_size.items():
            blocks = loadings[:, indices]
            block_residuals = residual[:, indices]
            precision = (1 + 1e-4) * np.eye(size) - blocks @ blocks.mT
            explained[:, members] = np.vecdot(
                block_residuals, np.linalg.solve(precision, block_residuals[..., None])[..., 0]
            )
            kinds[members] = observations.kinds[indices[:, 0]]
        peer_counts = sizes[self._shape_indices] - sizes
        rest_variance = (explained[:, self._shape_indices] - explained) / np.maximum(peer_counts, 1)
        shape_variance = np.where(peer_counts >= _MIN_SHAPE_READINGS, np.maximum(rest_variance, 1), 1)
        return _Misfit(total, dof, explained, kind_total[:, kinds], kind_dof[:, kinds], sizes, shape_variance)


def _get_stated_variance(observations: Observations) -> np.ndarray:
    error = observations.error_model.sizes[observations.kinds, 0] * observations.reference
    return observations.base_variance + _FIXED_SIZE_VARIANCE * error**2
