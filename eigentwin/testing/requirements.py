"""What the conformance checks share, and the requirements on every plug-in's settings."""

import json
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from eigentwin.platform.protocols import Responses
from eigentwin.platform.study.definition import Study
from eigentwin.platform.study.loader import check_settings

HEAVY_MODULES = ("torch", "numba", "ray", "mlflow")


class Nonconformity(AssertionError):
    """A plug-in violates its protocol."""


def require(condition: object, requirement: str) -> None:
    if not condition:
        raise Nonconformity(requirement)


def dump_json(value: Any, description: str) -> str:
    try:
        return json.dumps(value, sort_keys=True)
    except TypeError as error:
        raise Nonconformity(f"{description} must be plain JSON values: {error}") from None


def are_close(first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray], tolerance: float) -> bool:
    """Return whether named arrays agree, NaN included, to a fraction of each one's largest value."""
    return first.keys() == second.keys() and all(
        np.shape(values) == np.shape(second[name])
        and np.allclose(
            values, second[name], 0, tolerance * np.abs(np.nan_to_num(values)).max(initial=0), equal_nan=True
        )
        for name, values in first.items()
    )


def solve_first_rows(study: Study, rows: int) -> tuple[np.ndarray, np.ndarray, Responses]:
    """Return the parameters, seeds and responses of the design's first rows."""
    x, seeds = study.settings.design.rows(study.space, 0, min(rows, study.rows))
    responses = study.solve(x, seeds)
    require(responses.ok.any(), f"none of the study's first {len(x)} rows solves: {responses.status[0]}")
    return x, seeds, responses


def check_block(study: Study, block: str) -> None:
    """A block is stored with models and sent to clusters as JSON, and is read before anything is built."""
    settings = getattr(study.settings, block)
    reloaded = getattr(check_settings(json.loads(json.dumps(study.settings.dump()))), block)
    require(reloaded.dump() == settings.dump(), f"{block}: its settings must load again as they were dumped")
    module = type(settings).__module__
    script = f"import sys; sys.path[:] = {sys.path!r}; import {module}; print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    require(not process.returncode, f"{module} must import in a fresh process: {process.stderr[-300:]}")
    heavy = set(HEAVY_MODULES) & set(process.stdout.split())
    require(
        not heavy, f"{module} must stay light, and imports {', '.join(sorted(heavy))}. Do that inside methods"
    )
