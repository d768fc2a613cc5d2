"""Structural digital twins: solve a model many times, learn to invert it, and answer measurements."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eigentwin.jobs.pipeline import run
    from eigentwin.jobs.retraining.retrain import retrain
    from eigentwin.platform.errors import EigentwinError, InputError
    from eigentwin.platform.study.loader import load_study
    from eigentwin.serving.predictor import load_model

__all__ = ["EigentwinError", "InputError", "load_model", "load_study", "retrain", "run"]

# Imported on first use, so that `--help` and a study error need no torch, Ray or MLflow.
_MODULES = {
    "EigentwinError": "platform.errors",
    "InputError": "platform.errors",
    "load_model": "serving.predictor",
    "load_study": "platform.study.loader",
    "retrain": "jobs.retraining.retrain",
    "run": "jobs.pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'eigentwin' has no attribute '{name}'")
    return getattr(import_module(f"eigentwin.{_MODULES[name]}"), name)
