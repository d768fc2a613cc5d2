"""The objective of the hyperparameter search for the transfer-learning network."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from eigentwin.methods.fusion.domain import Domain
from eigentwin.methods.fusion.options import TYPICAL_MODEL_ERROR, FusionOptions
from eigentwin.methods.fusion.synthetic import generate_cases
from eigentwin.methods.fusion.transfer import TransferNetwork, compute_source_fields
from eigentwin.platform.method import Problem, Services

CASE_COUNT = 96
"""Simulated measurements per trial, each with one rosette left out."""
MAX_SOURCE_FIELDS = 256
"""The upper limit of `network.fields`."""
MIN_RELATIVE_STRESS = 0.1
"""Errors are relative to at least this fraction of a case's largest reading, so that no rosette dominates."""


@dataclass(frozen=True)
class FineTuningObjective:
    """The error of the fine-tuned network at left-out rosettes. No real reading or test row takes part.

    The cases are validation solves with a model error of up to `TYPICAL_MODEL_ERROR`.

    Attributes:
        source_fields: (fields, locations), from the training solves.
        readings: (cases, readings), without each case's left-out rosette.
        left_out_sites, left_out_stresses: (cases,), that rosette's index and its measured stress.
    """

    domain: Domain
    source_fields: np.ndarray
    readings: np.ndarray
    left_out_sites: np.ndarray
    left_out_stresses: np.ndarray

    @classmethod
    def from_problem(cls, problem: Problem, options: FusionOptions) -> FineTuningObjective:
        domain = Domain.from_study(problem.study)
        gauges = domain.gauges
        error_sizes = np.linspace(0, TYPICAL_MODEL_ERROR, CASE_COUNT).tolist()
        readings = generate_cases(domain, problem.validation, error_sizes, [1.0], options.seed)[0]
        rosettes = np.arange(CASE_COUNT) % len(gauges.rosettes)
        sites = gauges.rosettes[rosettes]
        stresses = readings[:, gauges.stresses][np.arange(CASE_COUNT), rosettes]
        readings[gauges.site_of == sites[:, None]] = np.nan
        training_stresses = problem.train.quantities["stress_pa"][: MAX_SOURCE_FIELDS - 1]
        source_fields = compute_source_fields(domain, training_stresses).astype(np.float32)
        return cls(domain, source_fields, readings, sites, stresses)

    def compute_loss(self, options: FusionOptions, services: Services) -> float:
        """Pre-train and fine-tune with `options`, and return the mean relative error at left-out rosettes.

        `services.trainer` is not used: it would stop trials by their pre-training loss, which does not rank
        the fine-tuned networks.
        """
        network = TransferNetwork.fit(self.domain, self.source_fields, options.points[0], options, Services())
        return self.compute_error(network.estimate_stresses(self.readings, self.domain.gauge_slice))

    def compute_error(self, predicted: np.ndarray) -> float:
        """Return the mean relative error of the stresses `predicted` (cases, gauges) from `readings`."""
        errors = predicted[np.arange(len(predicted)), self.left_out_sites] - self.left_out_stresses
        floor = MIN_RELATIVE_STRESS * np.nanmax(self.readings[:, self.domain.gauges.stresses], axis=1)
        return float(np.mean(abs(errors) / np.maximum(self.left_out_stresses, floor)))
