"""What the search for local defects means for one measurement's profiles."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from eigentwin.learning.threads import limit_to_one_thread
from eigentwin.methods.updating.defects_likelihood import (
    DefectLikelihood,
    DefectPosterior,
    DetectedDefect,
    SearchResult,
)
from eigentwin.methods.updating.defects_table import SIZES, DefectTable
from eigentwin.methods.updating.quantiles import compute_quantiles
from eigentwin.platform.protocols import Profile, Simulator, SupportsLocalDefects

RESULT_KEYS = ("local_defects", "weakest_station", "least_assured_station")
TAIL_PROBABILITY = 0.05
_SUMMARY_DRAWS = 1000
_BOUND_DRAWS = 400
_MIN_STATION_PROBABILITY = 1e-3
"""A detected defect bounds every station that it covers with at least this probability."""


@dataclass(frozen=True)
class DefectAnalysis:
    """`corrected_readings` (readings,) is the measurement without the defects that `result` holds.

    Every `profiles` argument holds the simulator's profiles of draws from the posterior of
    `corrected_readings`.
    """

    table: DefectTable
    likelihood: DefectLikelihood
    result: SearchResult
    corrected_readings: np.ndarray

    def _compute_probability(self, log_bayes_factor: float) -> float:
        return float(expit(log_bayes_factor - self.likelihood.model.log_threshold))

    def list_defects(self, profile_names: list[str]) -> list[dict[str, Any]]:
        """Return the result key `local_defects`: an entry for each profile that a detected defect changes."""
        entries = [
            entry for defect in self.result.defects for entry in self._describe_defect(defect, profile_names)
        ]
        return sorted(entries, key=lambda entry: -round(entry["probability"], 3))

    def _describe_defect(self, defect: DetectedDefect, profile_names: list[str]) -> list[dict[str, Any]]:
        hypotheses = self.table.hypotheses
        indices, size_indices = defect.posterior.sample(_SUMMARY_DRAWS, np.random.default_rng(0))
        losses = -np.expm1(hypotheses.log_factors[indices] * SIZES[size_indices, None])
        ends = self.table.positions[hypotheses.windows[indices] - [0, 1]]
        changed_fractions = (losses != 0).mean(axis=0)
        levels = [TAIL_PROBABILITY, 0.5, 1 - TAIL_PROBABILITY]
        entries = []
        for profile in np.flatnonzero(changed_fractions >= min(0.5, changed_fractions.max())):
            is_changed = losses[:, profile] != 0
            position_low, position, position_high = np.quantile(
                ends[is_changed].mean(axis=1), levels
            ).tolist()
            loss_low, loss, loss_high = np.quantile(losses[is_changed, profile], levels).tolist()
            probability = self._compute_probability(defect.log_bayes_factor) * changed_fractions[profile]
            entries.append(
                {
                    "position": position,
                    "quantity": profile_names[profile],
                    "loss": loss,
                    "probability": float(probability),
                    "position_low": position_low,
                    "position_high": position_high,
                    "loss_low": loss_low,
                    "loss_high": loss_high,
                    "start": float(np.median(ends[is_changed, 0])),
                    "end": float(np.median(ends[is_changed, 1])),
                }
            )
        return entries

    def export(self, simulator: Simulator, profile_names: list[str], x: np.ndarray, path: Path) -> None:
        """Export the structure `x` (parameters,) with each detected defect at its posterior mode."""
        assert isinstance(simulator, SupportsLocalDefects)
        log_factors = np.zeros(self.table.nominal_profiles.shape)
        for defect in self.result.defects:
            probabilities = defect.posterior.probabilities
            index = probabilities.sum(axis=1).argmax(keepdims=True)
            size = SIZES[probabilities[index].argmax(axis=1)]
            log_factors += self.table.hypotheses.compute_log_factors(index, size)[0]
        factors = dict(zip(profile_names, np.exp(log_factors), strict=True)) if self.result.defects else {}
        simulator.export_with_defects(x, factors, path)

    def _sample_effect(
        self, posterior: DefectPosterior, log_bayes_factor: float, draw_count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return draws (draws, profiles, stations) of a defect's effect on the log profiles.

        The effect is the defect's own factor, less the bias that its signature causes in the smooth profiles.
        The defect is present in the fraction of the draws that is its probability.
        """
        hypotheses = self.table.hypotheses
        effect = np.zeros((draw_count, *self.table.nominal_profiles.shape))
        count = round(self._compute_probability(log_bayes_factor) * draw_count)
        if count:
            indices, size_indices = posterior.sample(count, rng)
            signatures = (
                hypotheses.knot_weights[size_indices, None] @ self.likelihood.model.signatures[indices]
            )
            bias = np.tensordot(signatures[:, 0], self.likelihood.profile_gain, (1, 2))
            rows = rng.permutation(draw_count)[:count]
            effect[rows] = hypotheses.compute_log_factors(indices, SIZES[size_indices]) - bias
        return effect

    def apply(
        self, profiles: Mapping[str, Profile], rng: np.random.Generator
    ) -> tuple[dict[str, Profile], dict[str, dict[str, list[float]]]]:
        """Return the profiles with draws of all possible defects, and their `local_low` and `local_high`."""
        log_values = np.log(np.stack([profile.values for profile in profiles.values()], axis=1))
        with limit_to_one_thread():
            effects = []
            for defect in self.result.defects:
                # The smooth profiles were inferred with the mean signature removed, so restore its bias.
                log_values += self.likelihood.profile_gain @ defect.signature
                effects.append(
                    self._sample_effect(defect.posterior, defect.log_bayes_factor, len(log_values), rng)
                )
                log_values += effects[-1]
            undetected = self.likelihood.compute_posterior(self.result.remainder, self.result.variance)
            all_stations = np.arange(log_values.shape[2])
            local_low, local_high = self._compute_local_bounds(undetected, log_values, all_stations, rng)
            for defect, effect in zip(self.result.defects, effects, strict=True):
                coverage = defect.posterior.probabilities.sum(axis=1) @ self.table.hypotheses.station_mask
                stations = np.flatnonzero(coverage > _MIN_STATION_PROBABILITY)
                low, high = self._compute_local_bounds(defect.posterior, log_values - effect, stations, rng)
                local_low = np.minimum(local_low, low)
                local_high = np.maximum(local_high, high)
            log_values += self._sample_effect(undetected, undetected.log_bayes_factor, len(log_values), rng)
        low, high = compute_quantiles(np.exp(log_values), [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
        bounds = {
            name: {
                "local_low": np.minimum(local_low[index], low[index]).tolist(),
                "local_high": np.maximum(local_high[index], high[index]).tolist(),
            }
            for index, name in enumerate(profiles)
        }
        damaged_profiles = {
            name: replace(profile, values=np.exp(log_values[:, index]))
            for index, (name, profile) in enumerate(profiles.items())
        }
        return damaged_profiles, bounds

    def _compute_local_bounds(
        self,
        posterior: DefectPosterior,
        log_values: np.ndarray,
        stations: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the 5 % and 95 % quantiles (profiles, stations) if the defect changes just that station.

        A defect on one station is the deepest that a measurement allows, so this bounds longer ones too.
        All kinds have equal prior weight here, so that a rare one is bounded as well.
        `log_values` (draws, profiles, stations) lacks the defect. The lower bound is +inf outside `stations`
        and for a profile that no defect lowers; likewise the upper bound is -inf.
        """
        hypotheses = self.table.hypotheses
        low = np.full(log_values.shape[1:], np.inf)
        high = np.full(log_values.shape[1:], -np.inf)
        for profile, (sign, bound) in product(range(len(low)), ((-1, low), (1, high))):
            is_relevant = (np.sign(hypotheses.log_factors[:, profile]) == sign) & (hypotheses.widths == 1)
            if not is_relevant.any():
                continue
            indices = np.flatnonzero(is_relevant)
            indices = indices[np.argsort(hypotheses.windows[indices, 0], kind="stable")]
            indices = indices.reshape(log_values.shape[2], -1)[stations]  # (stations, kinds)
            gain = self.likelihood.profile_gain[profile, stations, None, None]
            bias = np.vecdot(self.likelihood.model.signatures[indices], gain) @ hypotheses.knot_weights.T
            changes = (hypotheses.log_factors[indices, profile, None] * SIZES - bias).reshape(
                len(indices), -1
            )
            log_weights = posterior.log_weights[indices] - np.log(hypotheses.weights[indices, None])
            cumulative = softmax(log_weights.reshape(changes.shape), axis=1).cumsum(axis=1)
            draws = log_values[:_BOUND_DRAWS, profile, stations]
            levels = (rng.permutation(len(draws)) + 0.5) / len(draws)
            for column in range(len(stations)):
                draws[:, column] += changes[column, cumulative[column].searchsorted(levels)]
            level = TAIL_PROBABILITY if sign < 0 else 1 - TAIL_PROBABILITY
            bound[profile, stations] = np.exp(compute_quantiles(draws, [level])[0])
        return low, high

    def summarise(self, summaries: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Return the RESULT_KEYS, given the result key `profiles` as `summaries`.

        Among the profiles that a defect can lower, `weakest_station` has the lowest `median` relative to the
        nominal structure, and `least_assured_station` the lowest `local_low`.
        """
        names = list(summaries)
        can_decrease = self.table.hypotheses.log_factors.min(axis=0) < 0
        fractions = {
            key: np.array([summary[key] for summary in summaries.values()]) / self.table.nominal_profiles
            for key in ("median", "local_low")
        }
        stations = {}
        for result_key, key in (("weakest_station", "median"), ("least_assured_station", "local_low")):
            candidates = np.where(can_decrease[:, None], fractions[key], np.inf)
            profile, station = np.unravel_index(candidates.argmin(), candidates.shape)
            stations[result_key] = {
                "position": float(self.table.positions[station]),
                "quantity": names[profile],
                "median_over_nominal": float(fractions["median"][profile, station]),
                "local_low_over_nominal": float(fractions["local_low"][profile, station]),
            }
        return {"local_defects": self.list_defects(names)} | stations
