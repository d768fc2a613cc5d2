"""The `updating` method: prediction, description, evaluation and storage of a fitted model."""

from pathlib import Path
from typing import Any

import numpy as np

from eigentwin.methods.updating.fitted_model import FittedUpdating
from eigentwin.platform.method import Cases, Evaluation, Request, Section, Services


class Updating(FittedUpdating):
    """A fitted model, with the operations of the `Method` protocol that build on its inference."""

    def predict(self, readings: np.ndarray, request: Request, services: Services) -> list[dict[str, Any]]:
        from eigentwin.methods.updating.prediction import predict_measurements

        self.validate_readings(readings)
        return predict_measurements(self, readings, request, services)

    def describe(self, result: dict[str, Any], figures: bool = False) -> list[Section]:
        from eigentwin.methods.updating.description import describe

        if "truth" in result and result["profiles"]:
            x = np.array([[result["truth"][name] for name in self.study.parameters]])
            result = result | {"true_profiles": self.compute_profiles(x)}
        return describe(result, figures)

    def evaluate(self, test: Cases, services: Services) -> Evaluation:
        from eigentwin.methods.updating.evaluation import evaluate

        return evaluate(self, test, services)

    def save(self, directory: Path) -> None:
        from eigentwin.methods.updating.storage import save_method

        save_method(self, directory)
