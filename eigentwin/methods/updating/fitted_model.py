"""The state of a fitted updating method, and posterior inference from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from eigentwin.learning.threads import limit_to_one_thread
from eigentwin.methods.updating.defects import DefectDetector
from eigentwin.methods.updating.faults import Fault
from eigentwin.methods.updating.flows import DefaultFlow, Flow
from eigentwin.methods.updating.goodness_of_fit import RegressionFitTest
from eigentwin.methods.updating.inference import AmortisedInference, Inference
from eigentwin.methods.updating.likelihood.error_model import ErrorModel
from eigentwin.methods.updating.likelihood.model import Likelihood
from eigentwin.methods.updating.options import UpdatingOptions
from eigentwin.methods.updating.paper_flow import PaperFlow
from eigentwin.methods.updating.posterior import Posterior, iter_observed_patterns
from eigentwin.methods.updating.targets import QUANTILES, Targets
from eigentwin.platform.errors import InputError
from eigentwin.platform.forecasts import DRAWS, Draws, Forecast
from eigentwin.platform.hooks import sample_observed_mask
from eigentwin.platform.method import Method
from eigentwin.platform.protocols import Profile

VERSION = 2
"""Of the stored model. Version 1 has no likelihood, and keeps its original summaries."""
_BOUNDED_GIVEN_MARGIN, _UNBOUNDED_GIVEN_MARGIN = 0.02, 0.15
"""How far a given value may lie outside its bounds, or else the training rows, relative to their range."""
_AMORTISED_BATCH_DRAWS = 4000


def build_flow(settings: UpdatingOptions, target_count: int, feature_count: int, grid: np.ndarray) -> Flow:
    if settings.preset == "paper":
        return PaperFlow(target_count, grid, settings.network.initialisation)
    return DefaultFlow(target_count, feature_count, settings.network)


@dataclass(frozen=True)
class FitMetadata:
    """What fitting found, besides weights.

    Attributes:
        given_ranges: The lowest and the highest trained value of each given quantity.
        curve: The learning curve's `rows`, `errors` and `emulated`.
        stages: Which branch each stage took and what it gained, as `docs/updating.md` lists them.
    """

    feature_count: int
    given_ranges: dict[str, list[float]]
    curve: dict[str, Any]
    stages: dict[str, Any]
    version: int = VERSION


class FittedUpdating(Method):
    """`engine` is the likelihood if any reading has noise, and else the flow's own goodness-of-fit test."""

    def __init__(
        self,
        settings: UpdatingOptions,
        targets: Targets,
        posterior: Posterior,
        engine: Likelihood | RegressionFitTest,
        metadata: FitMetadata,
        defect_detector: DefectDetector | None = None,
    ) -> None:
        self.settings = settings
        self.targets = targets
        self.posterior = posterior
        self.engine = engine
        self.metadata = metadata
        self.defect_detector = defect_detector
        self.study = targets.study
        self.space = targets.space

    @property
    def error_model(self) -> ErrorModel | None:
        return self.engine.error_model if isinstance(self.engine, Likelihood) else None

    @cached_property
    def prior_summaries(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The prior's 5 % and 95 % quantiles and standard deviation (3, columns), of targets and profiles."""

        def summarise(draws: np.ndarray) -> np.ndarray:
            return np.vstack([np.quantile(draws, [0.05, 0.95], axis=0), draws.std(axis=0)])

        x = self.study.sample(QUANTILES)
        profiles = {name: summarise(profile.values) for name, profile in self.compute_profiles(x).items()}
        targets = summarise(self.targets.select_values(x, self.targets.quantiles))
        if self.metadata.version > 1:
            columns = self.targets.parameter_targets
            targets[:2, columns] = self.space.compute_quantiles([0.05, 0.95])[:, columns]
        return targets, profiles

    def compute_profiles(self, x: np.ndarray) -> dict[str, Profile]:
        """Return none unless every parameter is inferred, as their intervals would be too narrow."""
        if not (self.targets.complete and self.study.settings.simulator.has_profiles):
            return {}
        return self.study.simulator.profiles(self.study.space.expand(x[:QUANTILES]))

    def validate_readings(self, readings: np.ndarray) -> None:
        """Raise an InputError unless the model was trained for the readings that each row has."""
        is_missing = np.isnan(readings)
        instrument = self.study.instrument
        is_empty = is_missing[:, ~np.isin(instrument.labels, instrument.given)].all(axis=1)
        if is_empty.any():
            raise InputError(
                f"Measurement {is_empty.argmax() + 1} has no readings. Was it made from a failed solve?"
            )
        for name in self.metadata.given_ranges:
            self._validate_given(name, readings[:, instrument.labels.index(name)])
        if is_missing.any() and (
            self.posterior.is_paper or sample_observed_mask(instrument, np.random.default_rng(0)) is None
        ):
            row, column = np.argwhere(is_missing)[0]
            raise InputError(
                f"Measurement {row + 1} lacks {instrument.labels[column]}, and this model needs every "
                "reading. Add it. Incomplete tests need a modal or vector measurement with complete: false, "
                "and the default preset."
            )

    def _validate_given(self, name: str, values: np.ndarray) -> None:
        low, high = self.metadata.given_ranges[name]
        prior = self.study.space.priors.get(name)
        margin = (_BOUNDED_GIVEN_MARGIN if prior and prior.bounds else _UNBOUNDED_GIVEN_MARGIN) * (high - low)
        lowest = max(low - margin, low / 2) if low > 0 else low - margin
        is_trained = (values >= lowest) & (values <= high + margin)
        allowed = f"range of {low:.4g} to {high:.4g}"
        if prior and prior.values:
            is_trained = np.isclose(values[:, None], prior.values, rtol=1e-6, atol=0).sum(axis=1) > 0
            allowed = f"values {', '.join(f'{value:g}' for value in prior.values)}"
        if not is_trained.all():
            row = is_trained.argmin()
            raise InputError(
                f"Measurement {row + 1}: {name} is {values[row]:.4g}, outside the trained {allowed}. Check "
                "its unit, or train a study whose parameters cover it."
            )

    def infer(self, readings: np.ndarray, rng: np.random.Generator) -> Inference:
        """Start the inference for `readings` (rows, readings), which share one pattern of missing values."""
        if isinstance(self.engine, Likelihood):
            return self.engine.infer(readings, rng)
        return AmortisedInference(self.engine, readings)

    def iter_inferences(
        self, readings: np.ndarray, draw_count: int, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, Inference]]:
        """Yield row indices and their inference, in batches that suit `draw_count` draws for each."""
        if self.defect_detector:
            readings = self.defect_detector.remove_defects(readings)
        if isinstance(self.engine, Likelihood):
            batch_size = self.engine.get_batch_size(draw_count)
        else:
            batch_size = max(1, _AMORTISED_BATCH_DRAWS // max(draw_count, 16))
        for _, indices in iter_observed_patterns(readings):
            for rows in np.array_split(indices, -(-len(indices) // batch_size)):
                yield rows, self.infer(readings[rows], rng)

    def iter_draws(
        self, readings: np.ndarray, draw_count: int, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield row indices and their standardised draws (rows, draws, targets)."""
        for rows, inference in self.iter_inferences(readings, draw_count, rng):
            yield rows, inference.sample(draw_count, rng).t

    @limit_to_one_thread()
    def find_faults(self, readings: np.ndarray, rng: np.random.Generator) -> list[list[Fault]]:
        """Return each row's faults, the best explanation first. There are none if the measurement fits."""
        faults: list[list[Fault]] = [[] for _ in readings]
        for rows, inference in self.iter_inferences(readings, 0, rng):
            for row, diagnosis in zip(rows, inference.diagnose(rng), strict=True):
                faults[row] = diagnosis.faults
        return faults

    def find_rejected(self, readings: np.ndarray, seed: int) -> np.ndarray:
        self.validate_readings(readings)
        return np.array(
            [bool(self.find_faults(row[None], np.random.default_rng(seed))[0]) for row in readings]
        )

    @limit_to_one_thread()
    def sample(self, readings: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        self.validate_readings(readings)
        t = np.empty((len(readings), draws, len(self.space.names)))
        for rows, batch in self.iter_draws(readings, draws, rng):
            t[rows] = batch
        return self.space.restore(t)

    def forecast(self, readings: np.ndarray, rng: np.random.Generator) -> dict[str, Forecast]:
        draws = self.sample(readings, DRAWS, rng)
        return {name: Draws(draws[..., index]) for index, name in enumerate(self.space.names)}
