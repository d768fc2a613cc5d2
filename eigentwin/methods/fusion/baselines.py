"""The classical fusions of one simulated von Mises field with the rosettes' von Mises stresses."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.interpolate import RBFInterpolator

from eigentwin.methods.fusion.domain import Domain
from eigentwin.methods.fusion.fuser import FieldEstimate, Fuser
from eigentwin.methods.fusion.kriging import Kriging


class ScaledSimulation(Fuser):
    """The nominal field alone, scaled to the measured load, or else to the gauges by least squares."""

    def estimate_load_factor(self, readings: np.ndarray) -> float:
        gauges = self.gauges
        nominal = self.domain.nominal_readings
        load_ratios = (readings[gauges.loads] / nominal[gauges.loads])[~np.isnan(readings[gauges.loads])]
        if len(load_ratios):
            return float(load_ratios.mean())
        measured = gauges.as_strains(gauges.select_informative_readings(readings))
        is_observed = ~np.isnan(measured)
        simulated = gauges.as_strains(nominal)[is_observed]
        return float(np.linalg.lstsq(simulated[:, None], measured[is_observed])[0][0])

    def estimate_field(self, readings: np.ndarray, locations: slice) -> FieldEstimate:
        return FieldEstimate(abs(self.estimate_load_factor(readings)) * self.domain.nominal_mises[locations])


class RosetteData(NamedTuple):
    """The location `indices` of the observed rosettes, and their `stresses` divided by `load_factor`."""

    indices: np.ndarray
    stresses: np.ndarray
    load_factor: float


class MisesFuser(Fuser):
    """A method that uses von Mises stress alone, scaled to the nominal load."""

    def estimate_field(self, readings: np.ndarray, locations: slice) -> FieldEstimate:
        return FieldEstimate(self.estimate_stresses(readings[None], locations)[0])

    def estimate_stresses(self, readings: np.ndarray, locations: slice) -> np.ndarray:
        cases = [self._scale_to_nominal_load(row) for row in readings]
        load_factors = np.array([case.load_factor for case in cases])
        stresses = np.zeros((len(cases), locations.stop - locations.start))
        if loaded_cases := [case for case in cases if case.load_factor]:
            stresses[load_factors != 0] = self.correct_fields(loaded_cases, locations)
        return load_factors[:, None] * stresses.clip(0)

    def _scale_to_nominal_load(self, readings: np.ndarray) -> RosetteData:
        domain = self.domain
        gauges = self.gauges
        is_observed = ~np.isnan(readings[gauges.stresses])
        indices = domain.gauge_slice.start + gauges.rosettes[is_observed]
        stresses = readings[gauges.stresses][is_observed]
        if not stresses.any():
            return RosetteData(indices, stresses, 0.0)
        load_ratios = abs(readings[gauges.loads] / domain.nominal_readings[gauges.loads])
        load_ratios = load_ratios[np.isfinite(load_ratios)]
        if load_ratios.any():
            load_factor = load_ratios.mean()
        else:
            load_factor = stresses.sum() / domain.nominal_mises[indices].sum()
        return RosetteData(indices, stresses / load_factor, load_factor)

    @abstractmethod
    def correct_fields(self, cases: Sequence[RosetteData], locations: slice) -> Sequence[np.ndarray]:
        """Return each case's von Mises stress (locations,) at the nominal load."""


def select_source_locations(domain: Domain, count: int, seed: int) -> np.ndarray:
    """Return the locations at which a baseline is given the simulation: `count` points, and the gauges."""
    indices = np.r_[domain.sample_points(count, seed), np.r_[domain.gauge_slice]]
    distinct = np.unique(domain.unit_positions[indices].round(7), axis=0, return_index=True)[1]
    return indices[np.sort(distinct)]


class GaugeKriging(MisesFuser):
    """Ordinary kriging of the gauges without any simulation: the baseline that a fusion has to beat."""

    def build_trend(self) -> np.ndarray:
        """Return the regressors (locations, terms)."""
        return np.ones((len(self.domain.positions), 1))

    def correct_fields(self, cases: Sequence[RosetteData], locations: slice) -> list[np.ndarray]:
        positions = self.domain.unit_positions
        trend = self.build_trend()
        fits = (Kriging.fit(positions[case.indices], case.stresses, trend[case.indices]) for case in cases)
        return [kriging(positions[locations], trend[locations]) for kriging in fits]


class CoKriging(GaugeKriging):
    """Measured = ρ · simulated + a Gaussian process (Kennedy and O'Hagan, 2000).

    It is solved level by level (Le Gratiet and Garnier, 2014), so new readings need no large factorisation.
    The state `low` (locations,) is the low-fidelity surrogate.
    """

    @classmethod
    def fit(cls, domain: Domain, point_count: int, seed: int) -> CoKriging:
        source = select_source_locations(domain, point_count, seed)
        constant = np.ones((len(domain.positions), 1))
        surrogate = Kriging.fit(domain.unit_positions[source], domain.nominal_mises[source], constant[source])
        return cls(domain, {"low": surrogate(domain.unit_positions, constant)})

    def build_trend(self) -> np.ndarray:
        surrogate = self.state["low"]
        return np.c_[super().build_trend(), surrogate / surrogate.mean()]


class Bridge(MisesFuser):
    """A radial-basis surrogate of the simulation, corrected by the gauges' ratios to it or differences.

    The hybrid form first scales the surrogate by least squares (Xu et al., 2023, Eqs. 1 to 3). The state
    `low` (locations,) is the surrogate.
    """

    form: ClassVar[str]

    @classmethod
    def fit(cls, domain: Domain, point_count: int, seed: int) -> Bridge:
        source = select_source_locations(domain, point_count, seed)
        positions = domain.unit_positions
        return cls(domain, {"low": _interpolate(positions[source], domain.nominal_mises[source], positions)})

    def correct_fields(self, cases: Sequence[RosetteData], locations: slice) -> list[np.ndarray]:
        return [self._correct_field(case, locations) for case in cases]

    def _correct_field(self, case: RosetteData, locations: slice) -> np.ndarray:
        sources = self.domain.unit_positions[case.indices]
        targets = self.domain.unit_positions[locations]
        surrogate = self.state["low"][locations]
        simulated = self.state["low"][case.indices]
        if self.form == "multiplicative":
            return surrogate * _interpolate(sources, case.stresses / simulated, targets)
        factor = case.stresses @ simulated / (simulated @ simulated) if self.form == "hybrid" else 1.0
        return factor * surrogate + _interpolate(sources, case.stresses - factor * simulated, targets)


class AdditiveBridge(Bridge):
    form = "additive"


class MultiplicativeBridge(Bridge):
    form = "multiplicative"


class HybridBridge(Bridge):
    form = "hybrid"


def _interpolate(sources: np.ndarray, values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Interpolate by linear radial basis functions, which overshoot little and have no shape parameter."""
    return RBFInterpolator(sources, values, kernel="linear", smoothing=1e-9)(targets)
