"""Simulated tests that depart from their study, and inference on them."""

from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np

from eigentwin.platform.model import Model

STUDIES = Path(__file__).parent / "departure_studies"
DRAW_COUNT = 199


def remove_model_error(model):
    """Return the model that `model_error: 0` fits. Neither the flow nor the surrogate depends on that key."""
    study = model.study
    method = copy(model.method)
    method.engine = replace(method.engine, error_model=method.error_model.remove_model_error())
    method.engine.fit_test = model.method.engine.fit_test
    return Model(study, method)


def solve(study, x):
    return study.instrument.sense(study.solve(x))


def simulate_tests(study, x, rng, noise_factor=1.0, outlier=0.0):
    clean = solve(study, x)
    errors = noise_factor * rng.standard_normal(clean.shape)
    errors[np.arange(len(x)), rng.integers(clean.shape[1], size=len(x))] += outlier * rng.choice(
        [-1, 1], len(x)
    )
    return study.instrument.align(clean + errors * study.instrument.deviation(clean))


def infer(model, readings):
    """Return each test's diagnosis, and its intervals (2, tests, parameters)."""
    rng = np.random.default_rng(0)
    diagnoses = []
    intervals = np.empty((2, len(readings), len(model.method.space.names)))
    for rows, inference in model.method.iter_inferences(readings, DRAW_COUNT, rng):
        diagnoses += inference.diagnose(rng)
        draws = model.method.space.restore(inference.sample(DRAW_COUNT, rng).t)
        intervals[:, rows] = np.quantile(draws, [0.05, 0.95], axis=1, method="weibull")
    return diagnoses, intervals
