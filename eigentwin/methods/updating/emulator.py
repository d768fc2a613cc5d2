"""Emulators of the simulator, which give the flow more training rows than were solved.

The forward map is usually far easier to learn than the inverse. Emulated rows carry errors like those of
the emulator on held-out solves.
"""

from functools import partial

import numpy as np

from eigentwin.learning.settings import TrainingSettings
from eigentwin.learning.training import Training
from eigentwin.methods.updating.flows import DefaultFlow, train_here
from eigentwin.methods.updating.kriging import ErrorDistribution, fit_cross_validated
from eigentwin.methods.updating.linear import LinearModel, ReadingNoise, apply_log, invert_log
from eigentwin.methods.updating.options import Network
from eigentwin.methods.updating.targets import Targets
from eigentwin.platform.method import Cases, Progress
from eigentwin.platform.parameters import ParameterSpace

EPOCH_ROWS = 10_000
MAX_EPOCHS = 200
"""This training keeps no checkpoints, so it stays short."""
NEGLIGIBLE = (0.2, 0.002)
"""An emulator's error is negligible below this fraction of the noise, or of an output's range."""
Rows = tuple[np.ndarray, np.ndarray]
"""Standardised targets (rows, targets) and clean readings (rows, readings)."""


class KrigingEmulator:
    """For few solves: kriging from all of the study's parameters to the readings and the derived targets."""

    def __init__(self, targets: Targets, solved: Cases, noise: ReadingNoise) -> None:
        self.targets = targets
        self.noise = noise
        self.space = targets.study.space
        self.derived = np.flatnonzero(np.isin(targets.space.names, list(targets.quantiles)))
        self.x = solved.x
        self.reading_count = solved.clean.shape[1]
        readings = apply_log(solved.clean, noise.logarithmic)
        self.values = np.hstack([readings, targets.standardise_cases(solved)[:, self.derived]])
        self.kriging, self.loo_residuals = fit_cross_validated(self.space.standardise(solved.x), self.values)
        self.floor = 1e-7 * self.values.std(axis=0) + 1e-13 * np.abs(self.values).max(axis=0) + 1e-100
        self.errors = ErrorDistribution(self.loo_residuals, self.floor)

    @property
    def exact(self) -> np.ndarray:
        """Whether the error of each reading, then of each derived target, is negligible."""
        noise = np.sqrt(np.append(self.noise.variance, np.zeros(len(self.derived))))
        allowed = np.where(noise > 0, NEGLIGIBLE[0] * noise, NEGLIGIBLE[1] * self.values.std(axis=0))
        return self.errors.scale <= np.maximum(allowed, self.floor)

    def draw(self, count: int, rng: np.random.Generator) -> Rows:
        return self._build_rows(sample_prior(self.space, count, rng), self.errors.draw(count, rng))

    def get_held_out_rows(self) -> Rows:
        """Return the solved rows, each at its leave-one-out distance from the emulator."""
        return self._build_rows(self.x, self.loo_residuals)

    def _build_rows(self, x: np.ndarray, errors: np.ndarray) -> Rows:
        values = self.kriging(self.space.standardise(x)) + errors
        t = self.targets.space.standardise(
            self.targets.select_values(x, dict.fromkeys(self.targets.quantiles, np.ones(len(x))))
        )
        t[:, self.derived] = values[:, self.reading_count :]
        return t, invert_log(values[:, : self.reading_count], self.noise.logarithmic)


class FlowEmulator:
    """For many solves, even stochastic ones: a flow on the residuals of the linear `model`."""

    def __init__(self, space: ParameterSpace, model: LinearModel) -> None:
        self.space = space
        self.model = model

    def fit(
        self, solved: Rows, held_out: Rows, schedule: TrainingSettings, progress: Progress
    ) -> "FlowEmulator":
        self.residual_std = np.maximum(self._compute_residual(solved).std(axis=0), 1e-9)
        arrays = [(self._compute_residual(rows) / self.residual_std, rows[0]) for rows in (solved, held_out)]
        train_arrays, validation_arrays = (
            tuple(array.astype(np.float32) for array in pair) for pair in arrays
        )
        copies = -(-len(solved[0]) // EPOCH_ROWS)
        train_arrays = tuple(
            np.resize(array, (copies * EPOCH_ROWS, array.shape[1])) for array in train_arrays
        )
        build = partial(DefaultFlow, len(self.residual_std), solved[0].shape[1], Network())
        schedule = schedule.model_copy(update={"epochs": min(schedule.epochs, MAX_EPOCHS)})
        with progress("Fitting the flow emulator", schedule.epochs) as advance:
            self.flow = train_here(
                Training(build, train_arrays, validation_arrays, schedule, copies), advance
            )
        return self

    def _compute_residual(self, rows: Rows) -> np.ndarray:
        return self.model.centre(rows[1]) - rows[0] @ self.model.slope

    def draw(self, count: int, rng: np.random.Generator) -> Rows:
        t = self.space.standardise(sample_prior(self.space, count, rng))
        normal = rng.standard_normal((count, len(self.residual_std)))
        residual = self.flow.invert(normal, t.astype(np.float32), np.arange(count))[0] * self.residual_std
        return t, self.model.restore(residual + t @ self.model.slope)


def sample_prior(space: ParameterSpace, count: int, rng: np.random.Generator) -> np.ndarray:
    return space.from_unit(rng.random((count, len(space.names))))
