"""Correcting the network's posterior against the simulator itself.

With many parameters, the network's draws lie too far from the exact likelihood's narrow ridges to be
tempered in reasonable time. The simulator is then linearised over those draws, a few times, and tempering
starts from that closer approximation. Either start leads to the same exact posterior.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from eigentwin.learning.threads import limit_to_one_thread
from eigentwin.methods.updating.fitted_model import FittedUpdating
from eigentwin.methods.updating.linear import ReadingNoise, Regression
from eigentwin.methods.updating.tempering import TemperedDraws, sample_tempered
from eigentwin.methods.updating.transforms import LinearGaussianTransform, build_regressors
from eigentwin.platform.errors import InputError
from eigentwin.platform.method import Request, Services

_MAX_LOG_WEIGHT_STD = 2.0
"""A start whose log weights spread less than this is not worth improving."""
_LINEARISATIONS = 4

Start = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From standard normal draws (draws, targets) to approximate posterior draws and their log density."""


def refine(
    method: FittedUpdating,
    measured: np.ndarray,
    draws: np.ndarray,
    levels: np.ndarray,
    request: Request,
    services: Services,
) -> tuple[TemperedDraws, int]:
    """Return draws from the exact posterior of one measurement (readings,), and the number of solves.

    `draws` and `levels` are the default posterior's. The flow does not cover a model error, so with one the
    first start is the simulator linearised over `draws`.
    """
    exact = _ExactPosterior(method, measured, levels, services)
    rng = np.random.default_rng(request.seed)
    count = len(method.space.names)
    pilot_count = max(200, 5 * count)
    start: Start = exact.sample_flow
    attempts = []
    with limit_to_one_thread():
        if exact.error_model:
            t = draws[:pilot_count]
            is_solved, clean = exact.solve_readings(t)
            if is_solved.sum() > 2 * count:
                start = exact.linearise(t[is_solved], clean[is_solved])
        for _ in range(1 + _LINEARISATIONS):
            t, log_weight, clean = exact.compute_weights(start, rng.standard_normal((pilot_count, count)))
            if (is_solved := np.isfinite(log_weight)).sum() <= 2 * count:
                break
            attempts.append((float(log_weight[is_solved].std()), start))
            if attempts[-1][0] < _MAX_LOG_WEIGHT_STD:
                break
            start = exact.linearise(t[is_solved], clean[is_solved])
        _, start = min(attempts, key=lambda attempt: attempt[0], default=(0, start))
        refined = sample_tempered(
            lambda normal: exact.compute_weights(start, normal)[:2],
            (request.draws, count),
            rng,
            services.progress,
        )
    return refined, exact.solves


class _ExactPosterior:
    def __init__(
        self, method: FittedUpdating, measured: np.ndarray, levels: np.ndarray, services: Services
    ) -> None:
        self.error_model = (
            method.error_model if method.error_model and not method.error_model.is_zero else None
        )
        self.levels = levels
        self.method = method
        self.measured = measured
        self.solves = 0
        self.instrument = method.study.instrument
        self.observed_mask = ~np.isnan(measured)
        self.solve = services.solve or method.study.solve
        self.study = study = method.study
        x = np.tile(study.space.nominal, (2, 1))
        repeated_readings = self.instrument.sense(study.build_instrument_input(self.solve(x), x))
        noisy = self.observed_mask & ~np.isin(self.instrument.labels, self.instrument.given)
        if (
            not np.array_equal(*repeated_readings)
            or not self.instrument.deviation(repeated_readings)[0, noisy].all()
        ):
            raise InputError(
                "Refining needs the exact likelihood: a simulator that draws no random numbers, and noise on "
                "every reading. Predict without it, or move the noise into the measurement block."
            )

    def sample_flow(self, normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        t, density = self.method.posterior.transform(self.measured[None], normal[None])
        return t[0], density[0]

    def compute_weights(self, start: Start, normal: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The start's draws, log(exact posterior / start) at each, and their clean readings."""
        t, density = start(normal)
        is_solved, clean = self.solve_readings(t)
        log_density = self._compute_log_likelihood(clean) + self.method.space.log_density(t)
        return t, np.where(is_solved, log_density - density, -np.inf), clean

    def solve_readings(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mask (draws,) of solved draws, and their clean readings."""
        x = self.method.targets.to_parameters(t, self.measured)
        responses = self.solve(x)
        self.solves += len(t)
        return responses.ok, self.instrument.sense(self.study.build_instrument_input(responses, x))

    def _compute_log_likelihood(self, clean: np.ndarray) -> np.ndarray:
        if not self.error_model:
            return self.instrument.log_likelihood(self.measured, clean)
        misfit = self.instrument.misfit(self.measured, clean)
        return self.error_model.compute_log_likelihood(
            misfit, np.where(self.observed_mask, self.measured - misfit, clean)
        )

    def linearise(self, t: np.ndarray, clean: np.ndarray) -> Start:
        basis = self.method.posterior.basis
        misfit = np.nan_to_num(self.instrument.misfit(self.measured, clean))
        paired = np.where(self.observed_mask, self.measured - misfit, clean)
        variance = np.mean(self.instrument.deviation(paired) ** 2, axis=0)
        if self.error_model:
            square_sizes = np.mean(self.error_model.get_sizes(self.levels) ** 2, axis=0)[
                self.error_model.kinds
            ]
            variance += square_sizes * np.mean(self.error_model.compute_scales(paired)[1] ** 2, axis=0)
        noise = ReadingNoise(variance, np.empty(0, int))
        model = Regression(build_regressors(basis.space, t), misfit, noise).fit().inflate_covariance(1e-10, 1)
        return partial(_sample_transform, LinearGaussianTransform(basis, model, self.observed_mask))


def _sample_transform(
    transform: LinearGaussianTransform, normal: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    no_misfit = transform.condition(np.zeros((1, len(transform.observed_mask))))
    t, log_jacobian = transform.from_latent(no_misfit, np.zeros(len(normal), dtype=int), normal)
    return t, log_jacobian - 0.5 * np.vecdot(normal, normal)
