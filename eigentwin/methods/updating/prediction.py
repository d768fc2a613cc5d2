"""The prediction for a measurement, as JSON values."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from eigentwin.learning.threads import limit_to_one_thread
from eigentwin.methods.updating.defects_analysis import RESULT_KEYS
from eigentwin.methods.updating.export import export_best_fit
from eigentwin.methods.updating.faults import Fault
from eigentwin.methods.updating.fitted_model import FittedUpdating
from eigentwin.methods.updating.refine import refine
from eigentwin.methods.updating.summaries import summarise_draws, summarise_model_error, summarise_targets
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.method import Request, Services

MIN_DRAWS = 100
_MIN_PROFILE_DRAWS = 500
"""Profiles cost a section solve for each draw. This many give their quantiles to 0.1 standard deviations."""
_MIN_RESIMULATED_TESTS = 2000
_MIN_SOLVED_FRACTION = 0.9
"""With fewer of the draws solved, the rest would give a biased interval."""


def predict_measurements(
    method: FittedUpdating, readings: np.ndarray, request: Request, services: Services
) -> list[dict[str, Any]]:
    """Return one result per row of `readings`. Each depends on its row alone."""
    if request.draws < MIN_DRAWS:
        raise InputError(f"draws: {request.draws} are too few for an interval. Ask for {MIN_DRAWS} or more.")
    if request.export and len(readings) > 1:
        raise InputError(
            f"{request.export[0]}: there are {len(readings)} measurements. Export one at a time."
        )
    _validate_solver_options(method, request)
    return [_predict_measurement(method, row, request, services) for row in readings]


def _predict_measurement(
    method: FittedUpdating, row: np.ndarray, request: Request, services: Services
) -> dict[str, Any]:
    rng = np.random.default_rng(request.seed)
    measured = row
    defects = method.defect_detector.analyse(measured) if method.defect_detector else None
    if defects:
        row = defects.corrected_readings
    with limit_to_one_thread():
        inference = method.infer(row[None], rng)
        (diagnosis,) = inference.diagnose(rng)
    result: dict[str, Any] = {
        "fits_model": True,
        "faults": [],
        "chi_square": diagnosis.chi_square,
        "missing": [method.study.instrument.labels[index] for index in np.flatnonzero(np.isnan(row))],
        "model_error": None,
        "parameters": None,
        "profiles": None,
        "exported": [],
    }
    if defects:
        result |= dict.fromkeys(RESULT_KEYS)
    if request.resimulate:
        result["readings"] = None
    if _record_faults(result, diagnosis.faults, request):
        return result
    with limit_to_one_thread():
        draws = inference.sample(request.draws, rng)
    t = draws.t[0]
    levels = draws.levels[0]
    if request.refine:
        refined, solve_count = refine(method, row, t, levels, request, services)
        t = refined.draws
        result["refinement"] = {
            "converged": refined.converged,
            "solves": solve_count,
            "temperature": refined.temperature,
            "stages": refined.stages,
            "memory": refined.memory,
        }
        failure = Fault("the simulator solves none of the posterior's draws", 0.0, 0.0, "model")
        if not refined.stages and _record_faults(result, [failure, *diagnosis.faults], request):
            return result
        if request.export and not refined.converged:
            raise InputError(
                f"{request.export[0]}: not written, as refining did not converge. Ask for more draws."
            )
    x = method.targets.to_parameters(t, row)
    if method.error_model:
        result["model_error"] = summarise_model_error(method.error_model, row, levels)
    result["parameters"] = summarise_targets(method, t, diagnosis.beyond_bound)
    is_thinned = method.metadata.version > 1 and len(x) >= 2 * _MIN_PROFILE_DRAWS
    profiles = method.compute_profiles(x[::2] if is_thinned else x)
    local_bounds: dict[str, dict[str, list[float]]] = {}
    if defects:
        profiles, local_bounds = defects.apply(profiles, rng)
    profile_priors = method.prior_summaries[1]
    result["profiles"] = {
        name: {"axis": profile.position_name, "position": profile.position.tolist()}
        | summarise_draws(profile.values, profile_priors[name], method.metadata.version)
        | local_bounds.get(name, {})
        for name, profile in profiles.items()
    }
    if defects:
        result |= defects.summarise(result["profiles"])
    if request.resimulate:
        result["readings"] = _predict_readings(method, measured, measured - row, x, levels, services, rng)
    if request.export:
        write = partial(defects.export, method.study.simulator, list(profiles)) if defects else None
        result["export_fit"] = export_best_fit(method, row, t, levels, request.export, services, write)
        result["exported"] = [str(path) for path in request.export]
    return result


def _record_faults(result: dict[str, Any], faults: list[Fault], request: Request) -> bool:
    """Put `faults` in the result, and return whether its estimates are withheld."""
    if faults and request.export:
        raise InputError(
            f"{request.export[0]}: not written, because the model cannot explain this measurement "
            f"({faults[0].name})."
        )
    result["fits_model"] = not faults
    result["faults"] = [asdict(fault) for fault in faults]
    return bool(faults) and not request.force


def _validate_solver_options(method: FittedUpdating, request: Request) -> None:
    study = method.study
    targets = method.targets
    if not (request.refine or request.resimulate or request.export):
        return
    if not study.settings.simulator.solvable:
        raise InputError(
            "This model learnt from a table, which cannot solve other parameters. Predict without --refine, "
            "--resimulate and --export."
        )
    if not targets.complete or (request.refine and targets.quantiles):
        raise InputError(
            "To refine, resimulate or export, a model must infer the parameters. Train one without "
            "method.targets."
        )
    if (request.refine or request.resimulate) and study.settings.simulator.states():
        raise InputError("To refine or resimulate, a simulator must have one state per row. Predict without.")
    derived_names = [name for name in study.instrument.given if name not in study.parameters]
    if request.refine and derived_names:
        raise InputError(
            f"Refining cannot hold the derived quantity {derived_names[0]} fixed. Predict without it."
        )


def _predict_readings(
    method: FittedUpdating,
    measured: np.ndarray,
    defect_signature: np.ndarray,
    x: np.ndarray,
    levels: np.ndarray,
    services: Services,
    rng: np.random.Generator,
) -> dict[str, dict[str, Any]]:
    """Summarise each reading of another test: solves of the draws `x`, plus defects, errors and noise."""
    study = method.study
    instrument = method.study.instrument
    responses = (services.solve or study.solve)(x)
    if responses.ok.mean() < _MIN_SOLVED_FRACTION:
        raise EigentwinError(
            f"Only {responses.ok.sum()} of the posterior's {len(x)} draws can be solved: "
            f"{responses.status[~responses.ok][0]}. Predict without --resimulate."
        )
    rows = np.flatnonzero(responses.ok).repeat(1 + _MIN_RESIMULATED_TESTS // responses.ok.sum())
    clean = instrument.sense(study.build_instrument_input(responses, x))[rows] + np.nan_to_num(
        defect_signature
    )
    if method.error_model:
        clean = clean + method.error_model.sample_errors(clean, levels[rows], rng)
    summary = summarise_draws(instrument.disturb(clean, rng), np.zeros((3, 1)), method.metadata.version)
    return {
        label: {key: summary[key][index] for key in ("mean", "std", "median", "low", "high")}
        | {"measured": None if np.isnan(measured[index]) else float(measured[index])}
        for index, label in enumerate(instrument.labels)
        if label not in instrument.given
    }
