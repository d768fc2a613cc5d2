"""The register stage: an MLflow run, and a version in the registry."""

from filelock import FileLock

from eigentwin.jobs.job import Job
from eigentwin.jobs.stages.provenance import TrainingProvenance
from eigentwin.jobs.stages.report import PipelineResult, Report, flatten_settings
from eigentwin.platform.errors import EigentwinError
from eigentwin.platform.keys import hash_values
from eigentwin.tracking.champion import MAX_TEXT_LENGTH
from eigentwin.tracking.registry import Version, list_versions
from eigentwin.tracking.store import Store


def prepare_registry(job: Job) -> None:
    """Do the part of `register` that needs no model: importing MLflow, and creating its database."""
    import eigentwin.tracking.runs  # noqa: F401

    store = Store(job.workspace)
    if store.embedded:
        with store.open_client():
            pass


def register(job: Job, outcome: PipelineResult, report: Report) -> Version:
    """Return the version that holds this fit. One fit is one version, however often it is evaluated."""
    store = Store(job.workspace)
    name = job.study.name
    key = hash_values(outcome.fit.key, name)
    tags = {
        "key": key,
        "verdict": outcome.scores.verdict[:MAX_TEXT_LENGTH],
        "passed": str(outcome.scores.passed).lower(),
    }
    final_tags = tags | {"report": report.directory.name}

    def find_version() -> Version | None:
        return next(
            (version for version in list_versions(store, name) if version.tags.get("key") == key), None
        )

    def is_complete(version: Version | None) -> bool:
        return version is not None and final_tags.items() <= version.tags.items()

    with FileLock(job.workspace.create_directory("locks") / f"register-{name}"):
        if not is_complete(version := find_version()):
            # A job on another machine shares the run, and would take this one's upload for an abandoned one.
            with job.progress("Registering", 1), job.workspace.acquire_lock(f"register-{name}"):
                if not is_complete(version := find_version()):
                    number = _log_run(job, outcome, report, version, tags)
                    with store.open_client() as client:  # the last tag marks the version as complete
                        for tag, value in final_tags.items():
                            client.set_model_version_tag(name, str(number), tag, value)
                    version = find_version()
    if version is None:
        raise EigentwinError(f"{name}: the new version was deleted from the registry. Repeat the command.")
    return version


def _log_run(
    job: Job, outcome: PipelineResult, report: Report, existing: Version | None, tags: dict[str, str]
) -> int:
    """Log the MLflow run, register its model unless that is `existing`, and return the version's number."""
    from eigentwin.tracking.runs import Lineage, open_run

    study = job.study
    fit = outcome.fit
    with open_run(Store(job.workspace), study.name, f"{study.name} unregistered", tags["key"]) as run:
        curves = {
            f"{loss}{f'_{index + 1}' if index else ''}": [epoch[loss] for epoch in history]
            for index, history in enumerate(fit.histories)
            for loss in ("train_loss", "validation_loss")
        }
        run.log(flatten_settings(study), outcome.scores.metrics | {"training_s": fit.seconds}, curves)
        row_counts = fit.source.rows | {"failed": sum(fit.source.failures.values())}
        run.log_lineage(study.name, Lineage(fit.source.uri, fit.source.key, row_counts))
        run.set_tags({"verdict": tags["verdict"], "mlflow.note.content": study.settings.description})
        run.log_children(outcome.scores.runs)
        run.client.log_artifacts(run.id, str(report.directory))
        if existing:
            number = existing.number
        else:
            provenance = TrainingProvenance.from_dataset(study, outcome.dataset)
            number = run.register(fit.load_model(study), provenance.save, tags)
        run.client.update_run(run.id, name=f"{study.name} version {number}")
    return number
