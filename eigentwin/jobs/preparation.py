"""The stages that come before training, in their order: simulate, and sensitivity if the method needs it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from eigentwin.jobs.job import Job
from eigentwin.jobs.stages.cases import TrainingInputs, check
from eigentwin.jobs.stages.simulate import simulate
from eigentwin.tracking.store import Store
from eigentwin.tuning.trials import search_space

if TYPE_CHECKING:
    from eigentwin.methods.sensitivity.result import Analysis


def prepare_inputs(job: Job) -> TrainingInputs:
    """Return what tuning and training take, after solving what is missing. Bad input is rejected first."""
    search_space(job.study.settings)
    Store(job.workspace)  # raises if the workspace could not store the model
    dataset = simulate(job, before_solving=lambda: check(job.study)).dataset
    if not job.study.settings.method.needs_sensitivity():
        return TrainingInputs(dataset)
    return TrainingInputs(dataset, list(run_sensitivity(job).selected))


def run_sensitivity(job: Job) -> Analysis:
    """Return the study's Sobol' analysis, after solving its design unless the analysis is stored."""
    from eigentwin.jobs.stages.sensitivity import analyse_sensitivity, load_stored_analysis
    from eigentwin.methods.sensitivity.streaming import build_saltelli_study, check_size

    if (analysis := load_stored_analysis(job)) is not None:
        return analysis
    sobol_job = replace(job, study=build_saltelli_study(job.study))
    check_size(sobol_job.study)
    return analyse_sensitivity(job, simulate(sobol_job).dataset)
