"""Retraining: a challenger from the study as it is now, which replaces the champion if it is shown better."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from eigentwin.jobs.job import Job
from eigentwin.jobs.pipeline import run_evaluation, summarise_version
from eigentwin.jobs.promotion import decide_retrain_promotion
from eigentwin.jobs.retraining.drift import check_drift
from eigentwin.jobs.stages.register import register
from eigentwin.platform.method import Progress, discard_progress
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.platform.study.definition import Study
from eigentwin.platform.study.loader import load_study
from eigentwin.tracking.champion import find_champion
from eigentwin.tracking.store import Store


def retrain(
    study: str | Path | Study,
    overrides: Mapping[str, Any] | None = None,
    *,
    workspace: str | Path | None = None,
    progress: Progress = discard_progress,
) -> dict[str, Any]:
    """Retrain a study if anything is new, and return what `eigentwin retrain --json` prints."""
    return retrain_job(Job(load_study(study, overrides), Workspace(workspace), progress))


def retrain_job(job: Job) -> dict[str, Any]:
    store = Store(job.workspace)
    with FileLock(job.workspace.create_directory("locks") / f"retrain-{job.study.name}"):
        job, outcome, report = run_evaluation(job)
        version = register(job, outcome, report)
        result = summarise_version(version, outcome, report) | decide_retrain_promotion(job, version, outcome)
        champion = find_champion(store, version.name)
        return result | {
            "champion": champion and champion.number,
            "drift": champion and check_drift(job, champion),
        }
