"""Shared code of the inference benchmarks: fitted models, test cases, a ridge baseline and output."""

import os
import sys
import time
from functools import partial

import numpy as np
from ruamel.yaml import YAML

import eigentwin
from eigentwin.jobs.job import Job
from eigentwin.jobs.preparation import prepare_inputs
from eigentwin.jobs.stages.cases import read_cases
from eigentwin.jobs.stages.train import train
from eigentwin.jobs.stages.tune import apply_tuning
from eigentwin.platform.designs import Split, assign_splits
from eigentwin.platform.method import Problem, Services
from eigentwin.platform.model import Model
from eigentwin.platform.storage.workspace import Workspace

RIDGE_PENALTIES = np.logspace(-10, 5, 16)


def ensure_model(study):
    """Return the study's model, training it in EIGENTWIN_WORKSPACE unless it is stored there.

    EIGENTWIN_BENCHMARK_MODEL names a model to load instead.
    """
    if model_directory := os.environ.get("EIGENTWIN_BENCHMARK_MODEL"):
        return eigentwin.load_model(model_directory)
    job = Job(study, Workspace())
    inputs = prepare_inputs(job)
    job, _ = apply_tuning(job, inputs)
    return train(job, inputs).load_model(job.study)


def fit_in_process(study):
    """Solve a small study and fit its model in this process, without Ray."""
    x, seeds = study.settings.design.rows(study.space, 0, study.rows)
    cases = study.build_cases(x, study.solve(x, seeds))
    splits = assign_splits(cases.groups)
    problem = Problem(study, cases.take(splits == Split.TRAIN), cases.take(splits == Split.VALIDATION))
    return Model(study, study.settings.method.fit(problem, Services()))


def parse_overrides():
    """Parse the command line's arguments of the form dotted.key=value. Values are YAML."""
    assignments = (argument.split("=", 1) for argument in sys.argv[1:] if "=" in argument)
    return {key: YAML(typ="safe").load(value) for key, value in assignments}


def read_training_cases(study):
    """Return the training and the validation cases of the study's data set."""
    job = Job(study, Workspace())
    cases, _ = read_cases(job, prepare_inputs(job).dataset, Split.TRAIN, Split.VALIDATION)
    return cases


def simulate_test_cases(study, count, seed):
    """Return the parameters and the noisy readings of `count` prior samples that are in no data set."""
    x = study.sample(count, seed=seed)
    cases = study.build_cases(x, study.solve(x, seed=seed))
    return cases.x, study.instrument.disturb(cases.clean, np.random.default_rng(seed))


def fit_ridge(study, train_cases, validation_cases):
    """Fit a ridge regression, with the penalty that has the lowest mean squared validation error.

    Returns a function from noisy readings (rows, readings) to standardised parameters (rows, parameters).
    """
    rng = np.random.default_rng(0)
    train_readings = study.instrument.disturb(train_cases.clean, rng)
    validation_readings = study.instrument.disturb(validation_cases.clean, rng)
    train_targets = study.space.standardise(train_cases.x)
    validation_targets = study.space.standardise(validation_cases.x)

    reading_mean = train_readings.mean(axis=0)
    reading_std = train_readings.std(axis=0) + 1e-300
    target_mean = train_targets.mean(axis=0)
    features = (train_readings - reading_mean) / reading_std
    eigenvalues, eigenvectors = np.linalg.eigh(features.T @ features)
    projected_targets = eigenvectors.T @ (features.T @ (train_targets - target_mean))

    def predict(coefficients, readings):
        return ((readings - reading_mean) / reading_std) @ coefficients + target_mean

    def compute_validation_error(coefficients):
        return np.mean((predict(coefficients, validation_readings) - validation_targets) ** 2)

    candidates = [
        eigenvectors @ (projected_targets / (eigenvalues + penalty)[:, None]) for penalty in RIDGE_PENALTIES
    ]
    return partial(predict, min(candidates, key=compute_validation_error))


def measure_cpu_s(function):
    """Call `function`, and return its CPU seconds and its result."""
    start_time = time.process_time()
    result = function()
    return time.process_time() - start_time, result


def print_score(label, value, target=""):
    """Print a measured value beside its target."""
    print(f"{label:<66} {value:<30} {target}", flush=True)
