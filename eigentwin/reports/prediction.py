"""Prediction results as sections, for the terminal and for an HTML page."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from eigentwin.platform.identifiers import IDENTIFIER_KEYS
from eigentwin.platform.method import Section
from eigentwin.platform.model import NEAR_FAILURES_CAVEAT, Model
from eigentwin.reports.page import Page, write_page
from eigentwin.reports.parts import draw


def describe_result(model: Model, result: dict[str, Any], figures: bool = False) -> list[Section]:
    """Return the method's sections for one result, after a warning if it is near failed solves."""
    warnings = [Section("Near failed solves", NEAR_FAILURES_CAVEAT)] if result["near_failed_solves"] else []
    return warnings + model.method.describe(result, figures)


def describe_results(model: Model, results: Sequence[dict[str, Any]], figures: bool = False) -> list[Section]:
    """Return every result's sections, titled with what identifies it, and then the simulator's caveat."""
    sections = []
    for number, result in enumerate(results, 1):
        identifiers = [f"{key} {result[key]}" for key in IDENTIFIER_KEYS if key in result]
        heading = ", ".join([f"Measurement {number}", *identifiers])
        prefix = f"{heading}: " if identifiers or len(results) > 1 else ""
        sections += [
            replace(section, title=prefix + section.title)
            for section in describe_result(model, result, figures)
        ]
    if caveat := model.study.settings.simulator.caveat:
        sections.append(Section("Limits", caveat))
    return sections


def write_prediction_page(model: Model, prediction: Mapping[str, Any], title: str, path: Path) -> None:
    """Write what `eigentwin predict --json` prints as an HTML file with figures."""
    version = f", version {prediction['version']}" if prediction["version"] else ""
    parts = [draw(section) for section in describe_results(model, prediction["results"], figures=True)]
    write_page(Page(title, f"Predicted by the model {prediction['model']}{version}", parts), path)
