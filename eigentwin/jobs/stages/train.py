"""The train stage: a method fitted on Ray Train, stored as a model directory."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from eigentwin.jobs.job import Job
from eigentwin.jobs.stages.cases import (
    Source,
    TrainingInputs,
    build_training_problem,
    compute_problem_key,
    sample_failures,
)
from eigentwin.learning.failure_regions import fit_failure_map
from eigentwin.platform.failure_map import FailureMap
from eigentwin.platform.keys import hash_file, hash_module_code, hash_values
from eigentwin.platform.method import Services
from eigentwin.platform.model import Model, load_failure_map
from eigentwin.platform.study.definition import Study


@dataclass(frozen=True)
class Fit:
    """A stored model, and how it was made. `key` covers its weights, and each network has a history."""

    directory: Path
    key: str
    source: Source
    histories: list[list[dict[str, float]]]
    seconds: float

    def load_model(self, study: Study) -> Model:
        """Load the model under a study's name and files. Studies that differ only in those share a fit."""
        return Model(
            study, study.settings.method.load(study, self.directory), load_failure_map(self.directory)
        )

    def summarise(self) -> dict[str, Any]:
        history = self.histories[-1] if self.histories else []
        return {
            "model": str(self.directory),
            "rows": self.source.rows,
            "failed": sum(self.source.failures.values()),
            "epochs": len(history),
            "validation_loss": min((epoch["validation_loss"] for epoch in history), default=None),
            "training_s": self.seconds,
        }


def train(job: Job, inputs: TrainingInputs, while_training: Callable[[], object] = lambda: None) -> Fit:
    """Fit the study's method to `inputs`, unless that is done. `while_training` runs meanwhile."""
    key = hash_values(compute_problem_key(job.study), hash_module_code(__name__))
    with job.workspace.stage("models", key) as (directory, staging_directory):
        if staging_directory:
            _fit_model(job, inputs, key, staging_directory, while_training)
    record = json.loads((directory / "training.json").read_text(encoding="utf-8"))
    source = Source(**record["source"] | {"uri": str(inputs.dataset.uri)})  # the workspace may have moved
    return Fit(directory, record["key"], source, record["histories"], record["seconds"])


def _fit_model(
    job: Job, inputs: TrainingInputs, key: str, directory: Path, while_training: Callable[[], object]
) -> None:
    problem, source = build_training_problem(job, inputs, final=True)

    from eigentwin.actors.connection import connect
    from eigentwin.tuning.trainer import RayTrainer

    study = job.study
    checkpoints = job.workspace.storage / "checkpoints" / key
    trainer = RayTrainer(checkpoints, study.settings.resources, job.progress, while_training=while_training)
    histories = []

    def train_on_ray(training: Any) -> Any:
        connect()
        trained = trainer(training)
        histories.append(trained.history)
        return trained

    start_time = time.monotonic()
    with closing(trainer):
        if study.settings.method.trains():
            connect()
            trainer.start_workers()
        method = study.settings.method.fit(problem, Services(trainer=train_on_ray, progress=job.progress))
    failure_map = FailureMap()
    if source.failures:
        failure_map = fit_failure_map(*sample_failures(inputs.dataset), problem.train, study.instrument)
    Model(study, method, failure_map).save(directory)
    record = {
        "key": hash_values(key, [hash_file(path) for path in sorted(directory.rglob("*")) if path.is_file()]),
        "source": asdict(source),
        "histories": histories,
        "seconds": round(time.monotonic() - start_time, 1),
    }
    (directory / "training.json").write_text(json.dumps(record), encoding="utf-8")
    trainer.discard()
