"""Loading a model by name, and predicting with it. Nothing here imports Ray."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eigentwin.formats.tables.cells import split_part
from eigentwin.platform.errors import InputError
from eigentwin.platform.method import Request, Services
from eigentwin.platform.model import Model
from eigentwin.platform.outputs import check_outputs, guard_outputs
from eigentwin.platform.reading import Identifiers
from eigentwin.platform.storage.prediction_log import log_prediction
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.reports.prediction import write_prediction_page
from eigentwin.reports.result_table import check_table_suffix, write_result_table
from eigentwin.tracking.registry import MODEL_DIRECTORY, fetch_model_directory, resolve
from eigentwin.tracking.store import Store


def load_model(name: str | Path, workspace: str | Path | None = None) -> Model:
    """Return the model `blade` (its champion), `blade@champion` or `blade/3`, or the one in a directory."""
    return Model.load(find_model(name, Workspace(workspace))[0])


def find_model(name: str | Path, workspace: Workspace) -> tuple[Path, dict[str, Any]]:
    """Return a model's directory, and its `model` name and `version` (None for a directory)."""
    for directory in (Path(name), Path(name) / MODEL_DIRECTORY):
        if (directory / "model.json").is_file():
            return directory, {"model": str(name), "version": None}
    store = Store(workspace)
    version = resolve(store, str(name))
    return fetch_model_directory(store, version), {"model": version.name, "version": version.number}


@dataclass(frozen=True)
class Predictor:
    """A loaded model with its name and version in `origin`. `predict` and `serve` both use it."""

    model: Model
    origin: dict[str, Any]
    workspace: Workspace

    @classmethod
    def load(cls, name: str | Path, workspace: Workspace) -> "Predictor":
        directory, origin = find_model(name, workspace)
        return cls(Model.load(directory), origin, workspace)

    def predict(
        self,
        readings: np.ndarray,
        identifiers: Identifiers,
        request: Request,
        *,
        log: bool = False,
        services: Services | None = None,
        source: Path | None = None,
    ) -> dict[str, Any]:
        """Return `origin` and the `results`. With `log`, they are logged under their specimens' ids."""
        prediction = dict(self.origin)
        if log:
            self._check_loggable(identifiers)
            prediction["specimens"] = list(identifiers.specimens)
        prediction["results"] = self.model.predict_readings(readings, identifiers, request, services, source)
        if log:
            log_prediction(self.workspace, prediction, readings, self.model.study.instrument)
        return prediction

    def _check_loggable(self, identifiers: Identifiers) -> None:
        if self.origin["version"] is None:
            raise InputError(
                "specimen: only a registered model's predictions are logged. Give the model by name."
            )
        if not identifiers.specimens or not all(identifiers.specimens):
            raise InputError(
                "log: a measurement has no specimen id. Add one to the file, or give `specimen`."
            )


def predict_file(
    name: str,
    file: Path,
    workspace: Workspace,
    request: Request,
    read_options: Mapping[str, Any],
    *,
    log: bool = False,
    table_path: Path | None = None,
    page_path: Path | None = None,
    services: Services | None = None,
) -> tuple[Model, dict[str, Any]]:
    """Do what `eigentwin predict` does, and return the model and what `--json` prints.

    `read_options` are the keywords of `Model.read`. Every output is checked before any is written.
    """
    source = split_part(file)[0]
    output_paths = [path for path in (table_path, page_path) if path]
    check_outputs([*request.export, *output_paths], lambda: [source])
    if table_path:
        check_table_suffix(table_path)
    predictor = Predictor.load(name, workspace)
    model = predictor.model
    readings, identifiers = model.read(file, **read_options)
    with guard_outputs(output_paths, lambda: model.list_inputs(source)):
        prediction = predictor.predict(
            readings, identifiers, request, log=log, services=services, source=source
        )
        if table_path:
            write_result_table(prediction, table_path)
            prediction["output"] = str(table_path)
        if page_path:
            write_prediction_page(model, prediction, file.name, page_path)
            prediction["report"] = str(page_path)
    return model, prediction
