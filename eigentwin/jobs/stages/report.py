"""The report stage: an example measurement, its prediction, and the HTML file that shows everything."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from eigentwin.jobs.job import Job
from eigentwin.jobs.stages.cases import sample_failures
from eigentwin.jobs.stages.evaluate import EvaluationResult
from eigentwin.jobs.stages.train import Fit
from eigentwin.jobs.stages.tune import TuningResult
from eigentwin.platform.designs import Split, assign_splits
from eigentwin.platform.errors import EigentwinError
from eigentwin.platform.keys import hash_file, hash_module_code, hash_values
from eigentwin.platform.method import Section, Table
from eigentwin.platform.model import Model
from eigentwin.platform.protocols import Responses
from eigentwin.platform.settings import flatten
from eigentwin.platform.storage.dataset import Dataset
from eigentwin.platform.study.definition import Study
from eigentwin.reports.failures import build_failures_section
from eigentwin.reports.page import TEMPLATE, Page, write_page
from eigentwin.reports.parts import draw, format_cell, load_parts, save_parts
from eigentwin.reports.prediction import describe_result
from eigentwin.reports.study import (
    build_data_section,
    build_selection_section,
    build_settings_section,
    build_training_section,
)

if TYPE_CHECKING:
    from eigentwin.methods.sensitivity.result import Analysis

EXAMPLE_DRAWS = 50
"""Prior draws that are tried until one can be solved."""
HEADLINE_METRICS = 6
"""This many of a method's first metrics are shown at the top of the page."""


@dataclass(frozen=True)
class PipelineResult:
    """The results of the earlier stages."""

    dataset: Dataset
    tuned: TuningResult | None
    fit: Fit
    scores: EvaluationResult


@dataclass(frozen=True)
class Report:
    directory: Path

    @property
    def page(self) -> Path:
        return self.directory / "report.html"

    @property
    def example(self) -> Path:
        return self.directory / "example.csv"


def write_report(job: Job, outcome: PipelineResult, sensitivity: Analysis | None) -> Report:
    """Write the report, unless nothing in it would change."""
    study = job.study
    scores = outcome.scores
    key = hash_values(
        scores.directory.name,
        scores.summarise(),
        flatten_settings(study),
        outcome.tuned and len(outcome.tuned.trials),
        sensitivity is not None,
        hash_module_code(__name__),
        hash_file(TEMPLATE),
    )
    with job.workspace.stage("reports", f"{study.name}-{key}") as (directory, staging_directory):
        if staging_directory:
            with job.progress("Writing the report", 1) as advance:
                sections = sensitivity.build_sections() if sensitivity else []
                if sensitivity and scores.selected is not None:
                    sections.append(
                        build_selection_section(study.parameters, sensitivity.selected, scores.selected)
                    )
                _write_files(study, outcome, sections, Report(staging_directory))
                advance(1)
    return Report(directory)


def flatten_settings(study: Study) -> dict[str, Any]:
    """Return the settings by dotted key, with files by name. `resources` is omitted: it may hold a secret."""
    settings = study.settings.dump(lambda path: path.name)
    omitted = ("parameters", "resources", "description")
    return flatten({block: values for block, values in settings.items() if block not in omitted})


def _write_files(study: Study, outcome: PipelineResult, sensitivity: list[Section], report: Report) -> None:
    fit = outcome.fit
    scores = outcome.scores
    metric_table = Table(["Metric", "Score"], [list(item) for item in scores.metrics.items()], "Every score")
    opening = [Section("Gates", tables=[scores.build_table()])] if scores.gates else []
    if fit.source.failures:
        x, failed = sample_failures(outcome.dataset)
        opening.append(build_failures_section(study.space, x, failed, outcome.dataset.count_failures()))
    opening += _write_example(fit.load_model(study), outcome.dataset, report)
    figures = study.simulator.figures()
    closing = [
        *sensitivity,
        *([outcome.tuned.build_section()] if outcome.tuned else []),
        *([build_training_section(fit.histories)] if fit.histories else []),
        *([Section("The nominal structure", figures=figures)] if figures else []),
        build_data_section(fit.source.rows, fit.source.failures, study.settings.method.cross_validates),
        Section("Scores", tables=[metric_table]),
        build_settings_section(study, flatten_settings(study)),
    ]
    evaluation = load_parts(scores.directory)
    parts = [*evaluation[:1], *map(draw, opening), *evaluation[1:], *map(draw, closing)]
    data_caveat = study.settings.method.caveat() or _describe_test_data(study, fit.source.rows)
    headline = list(scores.metrics.items())[:HEADLINE_METRICS]
    page = Page(
        study.name,
        study.settings.description,
        parts,
        verdict=scores.verdict,
        good=scores.passed if scores.gates else None,
        caveat=f"{data_caveat} {study.settings.simulator.caveat}".strip(),
        tiles={name.replace("_", " "): format_cell(value) for name, value in headline},
    )
    write_page(page, report.page)
    save_parts(parts, report.directory)
    (report.directory / "sections.json").unlink()


def _describe_test_data(study: Study, row_counts: dict[str, int]) -> str:
    rows = f"{row_counts['test']:,} rows that took no part in training"
    if study.settings.method.cross_validates:
        rows = f"{sum(row_counts.values()):,} rows, each predicted by a fit that did not see it"
    if not study.settings.simulator.simulated:
        return f"Every score is on the study's own table: {rows}. They hold for data like it."
    return (
        f"Every score is on simulated data: {rows}. They show how well the simulator is inverted, not how "
        "true it is to a real structure."
    )


def _select_example(study: Study, dataset: Dataset) -> tuple[np.ndarray, Responses, str]:
    """Return parameters, their responses and their origin: a fresh draw if that is cheap, else a row."""
    simulator = study.settings.simulator
    if simulator.solvable and not study.slow:
        with suppress(EigentwinError):  # a draw that hangs or crashes must not cost the trained model
            for seed, x in enumerate(study.sample(EXAMPLE_DRAWS)):
                if (responses := study.solve_with_timeout(x, seed)).ok[0]:
                    return x, responses, "simulated: a fresh draw from the prior, read with the study's noise"
    for split in (Split.TEST, Split.TRAIN):  # a handful of fields leave no test row
        is_unseen = split == Split.TEST and not study.settings.method.cross_validates
        role = "held out for the scores" if is_unseen else "which the model has learnt from"
        origin = f"a row of the study's table, {role}"
        if simulator.simulated:
            origin = f"simulated: a row of the data set, {role}, read with the study's noise"
        for rows, x, responses in dataset.iter_batches():
            candidates = np.flatnonzero(responses.ok & (assign_splits(study.assign_groups(x, rows)) == split))
            if len(candidates):
                return x[candidates[0]], responses.take(candidates[:1]), origin
    raise EigentwinError("No row was solved, so there is no example. Fix the failures.")


def _write_example(model: Model, dataset: Dataset, report: Report) -> list[Section]:
    """Write one row's measurement and truth, and return the sections of its prediction."""
    study = model.study
    x, responses, origin = _select_example(study, dataset)
    study.instrument.record(study.measure(responses), report.example)
    quantities = study.flatten_states(study.compute_quantities(x[None], responses))
    labels = study.settings.simulator.labels()
    derived = [name for name in study.settings.method.quantities(study) if quantities[name].ndim == 1]
    truth = dict(zip(study.parameters, np.asarray(x).tolist(), strict=True))
    truth |= {name: float(quantities[name][-1]) for name in derived if name not in labels}
    true_labels = {name: (*label.classes, None)[int(quantities[name][-1])] for name, label in labels.items()}
    document = {"note": f"{report.example.name} is {origin}.", "parameters": truth, "labels": true_labels}
    (report.directory / "example-truth.json").write_text(json.dumps(document, indent=1), encoding="utf-8")
    (result,) = model.predict(report.example)["results"]
    sections = describe_result(model, result | {"truth": truth, "true_labels": true_labels}, figures=True)
    introduction = (
        f"This measurement is {origin}. It lies "
        f"beside this report as {report.example.name}, and its true parameters as example-truth.json.\n\n"
    )
    return [
        replace(
            section, title=f"Example: {section.title}", text=("" if index else introduction) + section.text
        )
        for index, section in enumerate(sections)
    ]
