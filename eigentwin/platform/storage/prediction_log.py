"""The log of predictions.

predictions/NAME/<time>-<random>.json      one file for each call, which appears whole
"""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic_core import from_json

from eigentwin.platform.errors import InputError
from eigentwin.platform.instrument import Instrument
from eigentwin.platform.keys import hash_values
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.platform.strict_json import encode_json

if TYPE_CHECKING:
    from eigentwin.platform.storage.directory import StorageDirectory

WINDOW = 50
"""Drift is judged on this many of the latest specimens."""
MAX_FILES = 2000


def get_log_directory(workspace: Workspace, name: str) -> StorageDirectory:
    """Return the log of the model `name`. It is in the workspace: `predict` knows no study's storage."""
    return Workspace(workspace.address if workspace.remote else workspace.root).storage / "predictions" / name


def log_prediction(
    workspace: Workspace, prediction: Mapping[str, Any], readings: np.ndarray, instrument: Instrument
) -> None:
    """Log `prediction`: its `model`, `version`, and `specimens` and `results` for each row of `readings`."""
    now = datetime.now(UTC)
    entry = {
        "time": now.isoformat(),
        "model": prediction["model"],
        "version": prediction["version"],
        "specimens": prediction["specimens"],
        "inputs": hash_inputs(instrument),
        "readings": readings.tolist(),
        "results": prediction["results"],
    }
    directory = get_log_directory(workspace, prediction["model"])
    directory.create()
    directory.write(f"{now:%Y%m%dT%H%M%S.%f}-{uuid.uuid4().hex[:8]}.json", encode_json(entry))


def hash_inputs(instrument: Instrument) -> str:
    return hash_values(instrument.labels)


def list_log_files(directory: StorageDirectory) -> list[str]:
    """Return the names of the latest `MAX_FILES` entries, the newest first."""
    return [name for name in reversed(directory.list_names()) if name.endswith(".json")][:MAX_FILES]


def read_latest_readings(
    directory: StorageDirectory, files: Sequence[str], inputs_hash: str
) -> dict[str, np.ndarray]:
    """Return each specimen's latest measurement. Its earlier ones would be no independent evidence."""
    readings_by_specimen: dict[str, np.ndarray] = {}
    for name in files:
        try:
            entry = from_json(directory.read(name) or b"")
            if entry["inputs"] != inputs_hash:
                continue
            rows = list(zip(entry["specimens"], np.array(entry["readings"], float), strict=True))
            for specimen, readings in reversed(rows):
                readings_by_specimen.setdefault(specimen, readings)
                if len(readings_by_specimen) == WINDOW:
                    return readings_by_specimen
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{(directory / name).uri}: not a logged prediction. Delete it.") from None
    return readings_by_specimen
