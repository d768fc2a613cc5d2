"""The sensitivity stage: Sobol' indices of every stored response."""

from eigentwin.jobs.job import Job
from eigentwin.methods.sensitivity.result import Analysis
from eigentwin.methods.sensitivity.streaming import analyse_dataset, build_saltelli_study
from eigentwin.platform.keys import hash_module_code, hash_values
from eigentwin.platform.storage.dataset import Dataset, compute_dataset_key
from eigentwin.platform.study.definition import Study

_STAGE = "sensitivity"


def analyse_sensitivity(job: Job, dataset: Dataset) -> Analysis:
    """Analyse `dataset`, the solves of the study's Sobol' design, unless that is done.

    The indices are stored and the selection follows from them, so another threshold computes nothing.
    """
    study = build_saltelli_study(job.study)
    with job.workspace.stage(_STAGE, _compute_key(study)) as (directory, staging_directory):
        if staging_directory:
            analyse_dataset(study, dataset, staging_directory, job.progress).save(staging_directory)
    return Analysis.load(directory, job.study.settings.sensitivity)


def load_stored_analysis(job: Job) -> Analysis | None:
    """Return the study's analysis, if it has been made."""
    if not (job.workspace.shared or (job.workspace.root / _STAGE).exists()):
        return None
    directory = job.workspace.find_result(_STAGE, _compute_key(build_saltelli_study(job.study)))
    return Analysis.load(directory, job.study.settings.sensitivity) if directory else None


def _compute_key(study: Study) -> str:
    return hash_values(
        compute_dataset_key(study),
        study.settings.sensitivity.resamples,
        hash_module_code(analyse_dataset.__module__),
    )
