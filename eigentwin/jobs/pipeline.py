"""The whole pipeline: simulate, tune if asked, train, evaluate, report and register.

Each stage takes the results of earlier ones as arguments. Only this module and `preparation` order them.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eigentwin.jobs.job import Job
from eigentwin.jobs.preparation import prepare_inputs
from eigentwin.jobs.promotion import decide_run_promotion
from eigentwin.jobs.stages.evaluate import evaluate
from eigentwin.jobs.stages.register import prepare_registry, register
from eigentwin.jobs.stages.report import PipelineResult, Report, write_report
from eigentwin.jobs.stages.train import train
from eigentwin.jobs.stages.tune import apply_tuning
from eigentwin.platform.method import Progress, discard_progress
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.platform.study.definition import Study
from eigentwin.platform.study.loader import load_study
from eigentwin.tracking.registry import Version


def run(
    study: str | Path | Study,
    overrides: Mapping[str, Any] | None = None,
    *,
    workspace: str | Path | None = None,
    progress: Progress = discard_progress,
) -> dict[str, Any]:
    """Run the stages of a study that are not done, and return what `eigentwin run --json` prints."""
    return run_job(Job(load_study(study, overrides), Workspace(workspace), progress))


def run_job(job: Job) -> dict[str, Any]:
    job, outcome, report = run_evaluation(job)
    version = register(job, outcome, report)
    promoted, reason = decide_run_promotion(job, version, outcome)
    return summarise_version(version, outcome, report) | {"promoted": promoted, "reason": reason}


def run_training(job: Job) -> dict[str, Any]:
    """Run the stages up to training, and return what `eigentwin train --json` prints."""
    inputs = prepare_inputs(job)
    job, tuned = apply_tuning(job, inputs)
    return train(job, inputs).summarise() | {"tuned": tuned and tuned.best.values}


def run_evaluation(job: Job) -> tuple[Job, PipelineResult, Report]:
    """Run every stage but registration. The returned job has the tuned settings."""
    from eigentwin.jobs.stages.sensitivity import load_stored_analysis

    inputs = prepare_inputs(job)
    job, tuned = apply_tuning(job, inputs)
    fit = train(job, inputs, while_training=lambda: prepare_registry(job))
    outcome = PipelineResult(inputs.dataset, tuned, fit, evaluate(job, fit, inputs.dataset))
    sensitivity = load_stored_analysis(job) if job.study.settings.simulator.solvable else None
    return job, outcome, write_report(job, outcome, sensitivity)


def summarise_version(version: Version, outcome: PipelineResult, report: Report) -> dict[str, Any]:
    """Return the result keys that `run` and `retrain` share."""
    return {
        "model": version.name,
        "version": version.number,
        **outcome.scores.summarise(),
        "report": str(report.page),
        "example": str(report.example),
        "dataset": outcome.fit.source.uri,
        "failed": sum(outcome.fit.source.failures.values()),
        "tuned": outcome.tuned and outcome.tuned.best.values,
        "run_id": version.run_id,
    }
