"""The evaluate stage: scores on the test rows, and the gates that they pass or fail."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from eigentwin.jobs.job import Job
from eigentwin.jobs.stages.cases import read_cases
from eigentwin.jobs.stages.task_services import build_task_services
from eigentwin.jobs.stages.train import Fit
from eigentwin.platform.designs import Split
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.keys import hash_module_code, hash_values
from eigentwin.platform.method import MIN_TEST_CASES, TEST_CASES, Cases, Gate, Table
from eigentwin.platform.storage.dataset import Dataset
from eigentwin.platform.study.definition import StudySettings
from eigentwin.reports.parts import draw, format_cell, save_parts


@dataclass(frozen=True)
class EvaluationResult:
    """A model's metrics and gates.

    `directory` holds the evaluation's sections, for `load_parts`. `waived` is true for a study with
    `gates: {}`, whose model is promoted whatever its scores.
    """

    directory: Path
    metrics: dict[str, float]
    gates: dict[str, Gate]
    selected: list[str] | None = None
    runs: dict[str, dict[str, Any]] = field(default_factory=dict)
    waived: bool = False

    def passes(self, name: str) -> bool:
        """Return whether the metric `name` passes its gate. One that is absent or NaN does not."""
        value = self.metrics.get(name, math.nan)
        return not math.isnan(value) and self.gates[name].passes(value)

    @property
    def passed(self) -> bool:
        return all(map(self.passes, self.gates))

    @property
    def promotable(self) -> bool:
        return self.passed or self.waived

    @property
    def verdict(self) -> str:
        if self.passed:
            return "The model passes all its gates." if self.gates else "The study sets no gates."
        failed_names = [name for name in self.gates if not self.passes(name)]
        failures = [
            f"{name} is {format_cell(self.metrics.get(name))} and must be {_describe_gate(self.gates[name])}"
            for name in failed_names
        ]
        opening = (
            "The study sets no gates, and the model is unproven"
            if self.waived
            else "The model fails its gates"
        )
        remedy = " Increase design.samples, or add rows to the table." if TEST_CASES in failed_names else ""
        return f"{opening}: {'; '.join(failures)}.{remedy}"

    def build_table(self) -> Table:
        rows = [
            [name, self.metrics.get(name), _describe_gate(gate), self.passes(name)]
            for name, gate in self.gates.items()
        ]
        return Table(["Gate", "Score", "Must be", "Passed"], rows)

    def summarise(self) -> dict[str, Any]:
        gates = {name: gate.dump() | {"passed": self.passes(name)} for name, gate in self.gates.items()}
        return {"passed": self.passed, "verdict": self.verdict, "gates": gates, "metrics": self.metrics}


def evaluate(job: Job, fit: Fit, dataset: Dataset) -> EvaluationResult:
    """Score `fit` on the test rows of `dataset`, unless that is done. Other gates need no new scores."""
    key = hash_values(fit.key, hash_module_code(__name__))
    with job.workspace.stage("evaluations", key) as (directory, staging_directory):
        if staging_directory:
            _write_scores(job, fit, dataset, staging_directory)
    stored = json.loads((directory / "scores.json").read_text(encoding="utf-8"))
    settings = job.study.settings
    gates = resolve_gates(settings, stored["metrics"])
    return EvaluationResult(
        directory, stored["metrics"], gates, stored["selected"], stored["runs"], settings.gates == {}
    )


def resolve_gates(settings: StudySettings, metrics: Mapping[str, float]) -> dict[str, Gate]:
    """Return the study's gates or else the method's, with those on skill and on the number of test cases.

    A study can restate a skill gate, and can only raise the number of test cases.
    """
    if unknown := sorted((settings.gates or {}).keys() - metrics.keys()):
        raise InputError(
            f"gates.{unknown[0]}: the method gives no such score. {suggest(unknown[0], metrics)}"
        )
    gates = dict(settings.method.gates() if settings.gates is None else settings.gates)
    if gates:
        gates |= {name: gate for name, gate in settings.method.get_skill_gates().items() if name not in gates}
    if TEST_CASES in metrics and (gates or metrics[TEST_CASES] < MIN_TEST_CASES):
        stated_minimum = gates.get(TEST_CASES, Gate()).min or 0
        gates[TEST_CASES] = Gate(min=max(stated_minimum, MIN_TEST_CASES))
    return gates


def _write_scores(job: Job, fit: Fit, dataset: Dataset, directory: Path) -> None:
    from eigentwin.actors.pool import open_solver

    settings = job.study.settings
    splits = list(Split) if settings.method.cross_validates else [Split.TEST]
    test = Cases.join(read_cases(job, dataset, *splits)[0])
    with open_solver(job.study) as solve:
        services = build_task_services(settings.resources.gpu, solve=solve, progress=job.progress)
        evaluation = fit.load_model(job.study).method.evaluate(test, services)
    with job.progress("Drawing the scores", len(evaluation.sections)) as advance:
        parts = []
        for section in evaluation.sections:
            parts.append(draw(section))
            advance(1)
    save_parts(parts, directory)
    metrics = {name: np.asarray(value).item() for name, value in evaluation.metrics.items()}
    if settings.method.least_held_out:
        # The states of one row are not independent evidence.
        row_count = len(test) // (settings.simulator.states() or 1)
        metrics[TEST_CASES] = min(metrics.get(TEST_CASES, row_count), row_count)
    stored = {"metrics": metrics, "selected": evaluation.selected, "runs": evaluation.runs}
    (directory / "scores.json").write_text(json.dumps(stored), encoding="utf-8")


def _describe_gate(gate: Gate) -> str:
    limits = (("at least", gate.min), ("at most", gate.max))
    return " and ".join(f"{word} {limit:g}" for word, limit in limits if limit is not None) or "a number"
