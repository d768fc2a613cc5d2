"""What is inferred: some of a study's parameters, and scalar quantities that follow from them."""

from collections.abc import Mapping, Sequence

import numpy as np

from eigentwin.platform.errors import InputError
from eigentwin.platform.method import Cases
from eigentwin.platform.parameters import ParameterSpace, Prior
from eigentwin.platform.study.definition import Study

QUANTILES = 1000


class Targets:
    """`names` in order, followed by any parameter that scales them.

    A quantity's prior is known only through the training rows: `quantiles` holds it, (QUANTILES,) by name.
    Its coordinate is standardised as if it were normal, or lognormal where it is always positive.
    """

    def __init__(
        self,
        study: Study,
        names: Sequence[str],
        quantiles: Mapping[str, np.ndarray],
        units: Mapping[str, str],
    ) -> None:
        self.study = study
        self.quantiles = dict(quantiles)
        priors = study.space.priors | {
            n: _fit_normal_prior(n, q, units.get(n, "")) for n, q in quantiles.items()
        }
        scales = [scale for name in names if (scale := priors[name].scale)]
        self.space = ParameterSpace({name: priors[name] for name in [*names, *scales]})
        self._given_parameters = [name for name in study.instrument.given if name in study.parameters]
        self.parameter_targets = [i for i, name in enumerate(self.space.names) if name not in quantiles]
        self.parameter_columns = [study.parameters.index(self.space.names[i]) for i in self.parameter_targets]

    @classmethod
    def from_cases(cls, study: Study, names: Sequence[str], cases: Cases) -> "Targets":
        levels = np.linspace(0, 1, QUANTILES)
        quantiles = {name: np.quantile(cases.quantities[name], levels) for name in cases.quantities}
        return cls(study, names, quantiles, study.simulator.units if quantiles else {})

    @property
    def parameter_count(self) -> int:
        return len(self.parameter_targets)

    @property
    def complete(self) -> bool:
        """Whether every parameter of the study is among them, or given."""
        return {*self.space.names, *self._given_parameters} >= set(self.study.parameters)

    def select_values(self, x: np.ndarray, quantities: Mapping[str, np.ndarray]) -> np.ndarray:
        """(rows, targets) from rows of the study's parameters."""
        named_values = dict(zip(self.study.parameters, x.T, strict=True)) | dict(quantities)
        return np.column_stack([named_values[name] for name in self.space.names])

    def sample_prior(self) -> np.ndarray:
        """Return (QUANTILES, targets) draws from each target's marginal prior, in random order."""
        rng = np.random.default_rng(0)
        quantities = {name: rng.permutation(values) for name, values in self.quantiles.items()}
        return self.select_values(self.study.sample(QUANTILES), quantities)

    def standardise_cases(self, cases: Cases) -> np.ndarray:
        return self.space.standardise(self.select_values(cases.x, cases.quantities))

    def to_parameters(
        self, t: np.ndarray, readings: np.ndarray, nuisance: np.ndarray | None = None
    ) -> np.ndarray:
        """Standard coordinates as rows of the study's parameters.

        The given ones come from `readings`, of one measurement or of each row. The rest are `nuisance`, or
        nominal.
        """
        x = np.tile(self.study.space.nominal, (len(t), 1)) if nuisance is None else nuisance.copy()
        for name in self._given_parameters:
            x[:, self.study.parameters.index(name)] = self.study.instrument.unpack(readings)[name]
        x[:, self.parameter_columns] = self.space.restore(t)[:, self.parameter_targets]
        return x


def _fit_normal_prior(name: str, quantiles: np.ndarray, unit: str) -> Prior:
    if np.ptp(quantiles) == 0:
        raise InputError(f"method.targets: '{name}' is the same in every row. Remove it.")
    if quantiles[0] > 0:
        return Prior(lognormal=(np.exp(np.log(quantiles).mean()), np.log(quantiles).std()), unit=unit)
    return Prior(normal=(quantiles.mean(), quantiles.std()), unit=unit)
