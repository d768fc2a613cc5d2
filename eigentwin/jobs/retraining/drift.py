"""Whether the logged measurements have drifted from the champion's training data."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from eigentwin.jobs.job import Job
from eigentwin.jobs.stages.provenance import TrainingProvenance
from eigentwin.learning.drift import MIN_REFERENCE_ROWS, measure_drift
from eigentwin.platform.instrument import Instrument
from eigentwin.platform.keys import hash_module_code, hash_values
from eigentwin.platform.model import Model
from eigentwin.platform.storage.prediction_log import (
    get_log_directory,
    hash_inputs,
    list_log_files,
    read_latest_readings,
)
from eigentwin.tracking.registry import Version, fetch_model_directory
from eigentwin.tracking.store import Store

REPORTED_READINGS = 3


def check_drift(job: Job, champion: Version) -> dict[str, Any] | None:
    """Return the result key `drift` of `retrain`. Each state of the log is tested once, and tagged."""
    log_directory = get_log_directory(job.workspace, champion.name)
    files = list_log_files(log_directory)
    if not files:
        return None
    store = Store(job.workspace)
    false_alarm_rate = job.study.settings.retraining.false_alarm_rate
    key = hash_values(champion.source, files, false_alarm_rate, hash_module_code(__name__))
    with job.workspace.stage("drift", key) as (directory, staging_directory):
        if staging_directory:
            model_directory = fetch_model_directory(store, champion)
            instrument = Model.load(model_directory).study.instrument
            logged = read_latest_readings(log_directory, files, hash_inputs(instrument))
            reference = TrainingProvenance.load(model_directory).reference
            report = _build_report(reference, logged, instrument, false_alarm_rate)
            if report:
                with store.open_client() as client:
                    client.set_model_version_tag(champion.name, str(champion.number), "drift", report["text"])
            (staging_directory / "drift.json").write_text(json.dumps(report), encoding="utf-8")
    return json.loads((directory / "drift.json").read_text(encoding="utf-8"))


def _build_report(
    reference: np.ndarray, logged: Mapping[str, np.ndarray], instrument: Instrument, false_alarm_rate: float
) -> dict[str, Any] | None:
    """Return None where there are too few measurements to test."""
    if not logged:
        return None
    columns, new, reference = _select_common_readings(
        np.stack(list(logged.values())), reference, instrument.align
    )
    if not new.size or len(reference) < MIN_REFERENCE_ROWS:
        return None
    drift = measure_drift(reference, new)
    largest = np.argsort(-abs(drift.shifts))[:REPORTED_READINGS]
    shifts = {instrument.labels[columns[index]]: float(drift.shifts[index]) for index in largest}
    drifted = drift.p_value <= false_alarm_rate
    subject = f"The latest logged measurements ({len(new)} specimens)"
    text = f"{subject} show no drift from what the model has learnt from (p = {drift.p_value:.2g})."
    if drifted:
        p_values = {"lie further out than": drift.outlier_p_value, "are shifted against": drift.shift_p_value}
        findings = [finding for finding, p_value in p_values.items() if 2 * p_value <= false_alarm_rate]
        text = (
            f"{subject} {' and '.join(findings)} what the model has learnt from (p = {drift.p_value:.2g}). "
            "Most at odds with the others, in standard deviations: "
            f"{', '.join(f'{label} {shift:+.3g}' for label, shift in shifts.items())}."
        )
    return {
        "drifted": drifted,
        "p_value": drift.p_value,
        "false_alarm_rate": false_alarm_rate,
        "specimens": len(new),
        "shifts": shifts,
        "text": text,
    }


def _select_common_readings(
    new: np.ndarray, reference: np.ndarray, align: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the columns of the pattern of readings that retains most values, and both sets reduced to it."""
    observed = ~np.isnan(new)
    pattern = max(
        np.unique(observed, axis=0), key=lambda mask: mask.sum() * observed[:, mask].all(axis=1).sum()
    )

    def reduce_rows(rows: np.ndarray) -> np.ndarray:
        if not pattern.all():
            rows = align(np.where(pattern, rows.astype(float), np.nan))
        return rows[~np.isnan(rows[:, pattern]).any(axis=1)][:, pattern]

    return np.flatnonzero(pattern), reduce_rows(new[observed[:, pattern].all(axis=1)]), reduce_rows(reference)
