"""A stored model as an MLflow pyfunc."""

import shutil
import tempfile
import warnings
from importlib.metadata import Distribution, distribution, version
from pathlib import Path

import mlflow.pyfunc
import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema, TensorSpec
from mlflow.types.schema import AnyType
from packaging.requirements import Requirement

from eigentwin.platform.method import Request
from eigentwin.platform.model import Model
from eigentwin.platform.settings import list_plugins
from eigentwin.tracking.wheels import build_wheel, is_from_index

WHEELS = "wheels"


def save_pyfunc(model: Model, model_directory: Path, path: Path, run_id: str, model_id: str) -> None:
    """Write a model that is stored in `model_directory` to `path`: code, data and wheels, but no pickle."""
    layout = model.study.instrument.layout
    default = Request()
    signature = ModelSignature(
        Schema([TensorSpec(np.dtype(float), (-1, *shape), name) for name, shape in layout.items()]),
        Schema([ColSpec(AnyType(), "results")]),
        ParamSchema(
            [
                ParamSpec("draws", "long", default.draws),
                ParamSpec("seed", "long", default.seed),
                ParamSpec("refine", "boolean", default.refine),
                ParamSpec("resimulate", "boolean", default.resimulate),
                ParamSpec("force", "boolean", default.force),
                ParamSpec("specimen", "string", [], (-1,)),
                ParamSpec("time", "string", [], (-1,)),
            ]
        ),
    )
    # MLflow asks for an input example to check the signature, which comes from the instrument.
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),
        tempfile.TemporaryDirectory() as wheel_directory,
    ):
        mlflow.pyfunc.save_model(
            str(path),
            python_model=str(Path(__file__).with_name("pyfunc.py")),
            artifacts={"model": str(model_directory)},
            mlflow_model=mlflow.models.Model(run_id=run_id, model_id=model_id),
            signature=signature,
            pip_requirements=_build_requirements(model, Path(wheel_directory)),
        )
        shutil.copytree(wheel_directory, path / WHEELS, copy_function=shutil.copyfile)
    (path / WHEELS).chmod(path.stat().st_mode)  # a temporary directory is private


def _build_requirements(model: Model, wheel_directory: Path) -> list[str]:
    """Return the lines of a model's requirements.txt, and build the wheels that they refer to.

    The model carries eigentwin, and each plug-in of its study that did not come from a package index. Their
    dependencies are pinned to the installed versions. pip resolves `--find-links` relative to the file.
    """
    packages = _find_packages(model)
    requirements = [f"--find-links {WHEELS}"]
    for name, package in packages.items():
        if name != "eigentwin" and is_from_index(package):
            requirements.append(f"{name}=={package.version}")
        else:
            requirements.append(build_wheel(package, wheel_directory).requirement)
    dependencies = [Requirement(line) for package in packages.values() for line in package.requires or ()]
    names = {dependency.name for dependency in dependencies if dependency.marker is None} - packages.keys()
    # A local label, as in torch's +cpu, names a build that only one index has.
    return [*requirements, *(f"{name}=={version(name).partition('+')[0]}" for name in sorted(names))]


def _find_packages(model: Model) -> dict[str, Distribution]:
    """Return eigentwin and the packages that provide the study's simulator, instrument and method."""
    settings = model.study.settings
    entry_points = [
        list_plugins("simulators")[settings.simulator.kind],
        list_plugins("instruments")[settings.measurement.kind],
        list_plugins("methods")[settings.method.kind],
    ]
    packages = [distribution("eigentwin"), *(point.dist for point in entry_points if point.dist)]
    return {package.name: package for package in packages}
