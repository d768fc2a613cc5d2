"""Writing MLflow runs: a fitted model with all that led to it, and a search with its trials."""

import json
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModelOutput, Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from eigentwin.platform.model import Model
from eigentwin.tracking.flavour import save_pyfunc
from eigentwin.tracking.store import Store, iterate_pages


@dataclass(frozen=True)
class Lineage:
    """The data set that a run was trained on. `profile` counts its rows."""

    uri: str
    key: str
    profile: dict[str, int]


@dataclass(frozen=True)
class Run:
    client: MlflowClient
    experiment_id: str
    id: str

    def log(
        self,
        settings: Mapping[str, Any],
        metrics: Mapping[str, float],
        curves: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        """Log flat settings, final metrics and per-epoch curves, except those that the run has already."""
        now = int(1000 * time.time())
        logged_data = self.client.get_run(self.id).data
        points = [Metric(_to_mlflow_name(name), value, now, 0) for name, value in metrics.items()]
        for name, values in (curves or {}).items():
            points += [
                Metric(_to_mlflow_name(name), value, now, step) for step, value in enumerate(values, 1)
            ]
        last = {point.key: point.value for point in points}
        self.client.log_batch(
            self.id,
            [point for point in points if logged_data.metrics.get(point.key) != last[point.key]],
            [
                Param(_to_mlflow_name(key), _format_value(value))
                for key, value in settings.items()
                if _to_mlflow_name(key) not in logged_data.params
            ],
        )

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        self.client.log_batch(
            self.id, tags=[RunTag(_to_mlflow_name(k), _format_value(v)) for k, v in tags.items() if v != ""]
        )

    def log_lineage(self, name: str, data: Lineage) -> None:
        kind = data.uri.partition("://")[0] if "://" in data.uri else "local"
        source = json.dumps({"uri": data.uri})
        profile = json.dumps(data.profile)
        dataset = Dataset(f"{name} solves", data.key, kind, source, profile=profile)
        self.client.log_inputs(
            self.id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])]
        )

    def register(self, model: Model, save_extras: Callable[[Path], None], tags: Mapping[str, str]) -> int:
        """Store the model and what `save_extras` adds to its directory, and only then create its version."""
        client = self.client
        name = model.study.name
        for abandoned in client.search_logged_models([self.experiment_id], f"source_run_id = '{self.id}'"):
            client.delete_logged_model(abandoned.model_id)  # of an interrupted command
        with tempfile.TemporaryDirectory() as scratch:
            model_directory = Path(scratch) / "model"
            pyfunc_directory = Path(scratch) / "pyfunc"
            model.save(model_directory)
            save_extras(model_directory)
            logged = client.create_logged_model(self.experiment_id, name.replace(".", "-"), self.id)
            save_pyfunc(model, model_directory, pyfunc_directory, self.id, logged.model_id)
            client.log_model_artifacts(logged.model_id, str(pyfunc_directory))
        client.finalize_logged_model(logged.model_id, "READY")
        client.log_outputs(self.id, [LoggedModelOutput(logged.model_id, 0)])
        if not client.search_registered_models(f"name = '{name}'"):
            client.create_registered_model(name, description=model.study.settings.description)
        version = client.create_model_version(
            name, logged.artifact_location, self.id, dict(tags), model_id=logged.model_id
        )
        return int(version.version)

    def list_child_names(self) -> set[str]:
        """Return the names of the runs that have finished under this one."""
        query = f"tags.mlflow.parentRunId = '{self.id}' and attributes.status != 'RUNNING'"
        runs = iterate_pages(self.client.search_runs, [self.experiment_id], query)
        return {run.info.run_name for run in runs}

    def log_children(self, runs: Mapping[str, Mapping[str, Any]]) -> None:
        """Log nested runs by name, each with any of `settings`, `metrics` and `runs` of its own."""
        for name, run in runs.items():
            with self.start_child(_to_mlflow_name(name)) as child:
                child.log(run.get("settings", {}), run.get("metrics", {}))
                child.log_children(run.get("runs", {}))

    @contextmanager
    def start_child(self, name: str, failed: bool = False) -> Iterator["Run"]:
        tags = {"mlflow.parentRunId": self.id, "mlflow.runName": name}
        with _start_run(self.client, self.experiment_id, name, tags, failed) as run:
            yield run


@contextmanager
def open_run(store: Store, experiment: str, name: str, key: str, failed: bool = False) -> Iterator[Run]:
    """Yield the run with this key. An interrupted one is resumed. A name in use gets a number."""
    with store.open_client() as client:
        experiment_id = store.ensure_experiment(client, experiment)
        if same_named_runs := list(
            iterate_pages(client.search_runs, [experiment_id], f"attributes.run_name LIKE '{name}%'")
        ):
            name = f"{name} {len(same_named_runs) + 1}"
        with _start_run(client, experiment_id, name, {"eigentwin.key": key}, failed) as run:
            yield run


@contextmanager
def _start_run(
    client: MlflowClient, experiment_id: str, name: str, tags: dict[str, str], failed: bool = False
) -> Iterator[Run]:
    query = " and ".join(f"tags.{key} = '{value}'" for key, value in tags.items())
    previous_runs = client.search_runs([experiment_id], query, max_results=1)
    run_id = (
        previous_runs[0] if previous_runs else client.create_run(experiment_id, tags=tags, run_name=name)
    ).info.run_id
    client.update_run(run_id, "RUNNING")
    try:
        yield Run(client, experiment_id, run_id)
    except BaseException as error:
        with suppress(MlflowException):
            client.set_terminated(run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    client.set_terminated(run_id, "FAILED" if failed else "FINISHED")


def _to_mlflow_name(text: str) -> str:
    """Return a name that MLflow accepts for a metric or a setting."""
    return re.sub(r"[^\w. -]", "_", text).strip(".")[:250]


def _format_value(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:5000]
