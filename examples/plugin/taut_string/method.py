"""A method: k-nearest-neighbour regression from the readings to the parameters."""

from typing import Literal

import numpy as np
from pydantic import Field
from safetensors.numpy import load_file

from eigentwin.platform.method import Evaluation, Gate, Method, MethodSettings, Range, Section, Table
from eigentwin.platform.model import save_arrays


class NeighboursSettings(MethodSettings):
    kind: Literal["neighbours"] = "neighbours"
    count: int = Field(10, ge=1)

    def fit(self, problem, services):
        return Neighbours(self.count, problem.study, problem.train.x, problem.train.clean)

    def load(self, study, directory):
        return Neighbours(self.count, study, **load_file(directory / "neighbours.safetensors"))

    def scores(self, study):
        return ["error"]

    def gates(self):
        return {"error": Gate(max=0.1)}

    def search_space(self):
        return {"count": Range(integers=(1, 50))}

    def objective(self, problem):
        return lambda trial, services: trial.fit(problem, services).compute_error(problem.validation)


class Neighbours(Method):
    def __init__(self, count, study, x, clean):
        self.count = count
        self.study = study
        self.x = x  # the training parameters (rows, parameters)
        self.clean = clean  # their noise-free readings (rows, readings)

    def estimate(self, readings):
        """Return the mean parameters (measurements, parameters) of the `count` nearest training rows."""
        distances = np.nansum(((readings[:, None] - self.clean) / self.clean.std(axis=0)) ** 2, axis=2)
        nearest_rows = distances.argsort(axis=1)[:, : self.count]
        return self.x[nearest_rows].mean(axis=1)

    def compute_error(self, cases):
        """Return the root-mean-square error on noisy readings, in prior standard deviations."""
        readings = self.study.instrument.disturb(cases.clean, np.random.default_rng(0))
        residuals = (self.estimate(readings) - cases.x) / self.x.std(axis=0)
        return float(np.sqrt(np.mean(residuals**2)))

    def predict(self, readings, request, services):
        estimates = self.estimate(readings).tolist()
        return [{"parameters": dict(zip(self.study.parameters, row, strict=True))} for row in estimates]

    def describe(self, result, figures=False):
        rows = [list(item) for item in result["parameters"].items()]
        return [Section("Estimate", tables=[Table(["Parameter", "Value"], rows)])]

    def evaluate(self, test, services):
        error = self.compute_error(test)
        text = f"The root-mean-square error is {error:.3f} prior standard deviations."
        return Evaluation({"error": error}, [Section("Error", text)])

    def save(self, directory):
        save_arrays({"x": self.x, "clean": self.clean}, directory / "neighbours.safetensors")
