"""Export one parameter set that reproduces the measurement on the simulator itself.

The posterior mean need not: on a curved ridge, or between two peaks, it lies where the posterior has no mass.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares
from scipy.special import chdtri

from eigentwin.methods.updating.fitted_model import FittedUpdating
from eigentwin.platform.errors import InputError
from eigentwin.platform.method import Services
from eigentwin.platform.parameters import EDGE
from eigentwin.platform.protocols import Simulator

_CANDIDATE_DRAWS = 100
_MAX_STARTS = 4
_MAX_ITERATIONS = 25
_DIFFERENCE_STEP = 1e-3
_REJECTION_RATE = 0.001
_NOISE_FREE_TOLERANCE = 0.05
"""A reading without noise must be reproduced within this fraction of its spread over the prior."""
_FAILED_RESIDUAL = 1e4


def export_best_fit(
    method: FittedUpdating,
    measured: np.ndarray,
    t: np.ndarray,
    levels: np.ndarray,
    paths: Sequence[Path],
    services: Services,
    write: Callable[[np.ndarray, Path], None] | None = None,
) -> dict[str, Any]:
    """Fit the simulator to `measured`, starting from the posterior draws `t`, verify the fit and write it.

    The fit minimises the misfit under the noise and the inferred model error, plus the squared distance from
    the posterior mean in prior standard deviations, which settles what the measurement leaves open.

    Returns:
        The exported `parameters`, their `chi_square`, its `limit`, and the nominal model's chi-square.
    """
    study = method.study
    space = method.space
    if type(study.simulator).export is Simulator.export or study.settings.simulator.states():
        raise InputError(f"{paths[0]}: this simulator has no file format to export to.")
    tolerance = _compute_tolerance(method, measured, levels)
    columns = np.flatnonzero(~np.isnan(measured) & ~np.isin(study.instrument.labels, study.instrument.given))
    centre = t.mean(axis=0)

    def compute_misfit(x: np.ndarray) -> np.ndarray:
        responses = (services.solve or study.solve)(x)
        misfit = np.full((len(x), len(columns)), _FAILED_RESIDUAL)
        if responses.ok.any():
            clean = study.instrument.sense(study.build_instrument_input(responses, x))[responses.ok]
            misfit[responses.ok] = (study.instrument.misfit(measured, clean) / tolerance)[:, columns]
        return misfit

    def compute_residuals(points: np.ndarray) -> np.ndarray:
        return np.hstack([compute_misfit(method.targets.to_parameters(points, measured)), points - centre])

    def compute_jacobian(point: np.ndarray) -> np.ndarray:
        steps = -np.copysign(_DIFFERENCE_STEP, point)
        residuals = compute_residuals(np.vstack([point, point + np.diag(steps)]))
        return (residuals[1:] - residuals[0]).T / steps

    candidates = np.vstack([centre, t[:_CANDIDATE_DRAWS]])
    bound = np.where(space.bounded, EDGE, np.inf)
    limit = float(chdtri(len(columns), _REJECTION_RATE))
    best_chi_square = np.inf
    best_point = centre
    for index in np.argsort(np.sum(compute_residuals(candidates) ** 2, axis=1))[:_MAX_STARTS]:
        fit = least_squares(
            lambda point: compute_residuals(point[None])[0],
            np.clip(candidates[index], -bound, bound),
            compute_jacobian,
            (-bound, bound),
            ftol=1e-3,
            max_nfev=_MAX_ITERATIONS,
        )
        chi_square = float(np.sum(fit.fun[: len(columns)] ** 2))
        if chi_square < best_chi_square:
            best_chi_square = chi_square
            best_point = fit.x
        if best_chi_square <= limit:
            break
    if best_chi_square > limit:
        raise InputError(
            f"{paths[0]}: not written. The best parameters found miss the measurement by a chi-square of "
            f"{best_chi_square:.4g}, and {limit:.4g} is the limit. Try --refine, or more design.samples."
        )
    x = method.targets.to_parameters(best_point[None], measured)
    for path in paths:
        (write or study.simulator.export)(study.space.expand(x)[0], path)
    nominal = method.targets.to_parameters(centre[None], measured)
    nominal[:, method.targets.parameter_columns] = study.space.nominal[method.targets.parameter_columns]
    return {
        "parameters": dict(zip(study.parameters, x[0].tolist(), strict=True)),
        "chi_square": best_chi_square,
        "limit": limit,
        "nominal_chi_square": float(np.sum(compute_misfit(nominal) ** 2)),
    }


def _compute_tolerance(method: FittedUpdating, measured: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return each reading's standard deviation: its noise, and the model error's 90 % quantile."""
    linear_model = method.posterior.model
    typical, shifted = linear_model.restore(np.outer([0, _NOISE_FREE_TOLERANCE], np.ones(len(measured))))
    filled = np.where(np.isnan(measured), typical, measured)[None]
    tolerance = method.study.instrument.deviation(filled)[0]
    if error_model := method.error_model:
        sizes = np.quantile(error_model.get_sizes(levels), 0.9, axis=0)
        tolerance = np.hypot(tolerance, sizes[error_model.kinds] * error_model.compute_scales(filled)[1][0])
    return np.where(tolerance > 0, tolerance, shifted - typical)
