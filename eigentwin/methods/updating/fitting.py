"""The stages of a fit, from solved rows to a fitted method.

1. Select the training data (`training_data`).
2. Fit the linear-Gaussian model, whose posterior is the flow's starting point.
3. Train the flow.
4. Recalibrate it on held-out rows.
5. Fit the likelihood with its goodness-of-fit test (`likelihood`), or without noise the regression test.
6. Fit the search for local defects (`defects_fitting`), if the simulator supports it.
"""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from eigentwin.learning.folds import assign_folds, iter_fold_masks
from eigentwin.learning.threads import limit_to_one_thread
from eigentwin.learning.training import Training, TrainingResult, train
from eigentwin.methods.updating.defects_fitting import fit_defect_detector
from eigentwin.methods.updating.emulator import FlowEmulator, KrigingEmulator
from eigentwin.methods.updating.fitted_model import FitMetadata, build_flow
from eigentwin.methods.updating.flows import FEW_TARGETS, Flow, build_trained_flow, train_here
from eigentwin.methods.updating.goodness_of_fit import RegressionFitTest
from eigentwin.methods.updating.learning_curve import LearningCurve, ProxyEstimator, estimate_emulated_curve
from eigentwin.methods.updating.likelihood.fitting import fit_likelihood
from eigentwin.methods.updating.likelihood.model import Likelihood
from eigentwin.methods.updating.linear import LinearModel, Regression, select_inflation
from eigentwin.methods.updating.method import Updating
from eigentwin.methods.updating.options import UpdatingOptions
from eigentwin.methods.updating.posterior import Posterior
from eigentwin.methods.updating.recalibration import Recalibration
from eigentwin.methods.updating.training_data import (
    EMULATED_EPOCH_ROWS,
    MAX_COPIES,
    MAX_KRIGED_ROWS,
    MAX_VALIDATION_ROWS,
    TrainingData,
)
from eigentwin.methods.updating.transforms import (
    Basis,
    IdentityTransform,
    LinearGaussianTransform,
    build_regressors,
    compute_sampling_order,
    find_active_subspace,
)
from eigentwin.platform.errors import InputError
from eigentwin.platform.hooks import get_channel_grid
from eigentwin.platform.method import Problem, Progress, Services, discard_progress
from eigentwin.platform.parameters import EDGE
from eigentwin.platform.storage import spill

_LINEAR_FOLD_COUNT = 10
_FLOW_FOLD_COUNT = 4
_MIN_RECALIBRATION_ROWS = 500
"""With fewer validation rows, the training rows are cross-validated to recalibrate the flow."""
_MIN_THRESHOLD_ROWS = 150
"""With fewer validation rows, the training rows are cross-validated to set the test's thresholds."""
_MAX_RAW_FEATURES = 64
"""Up to here the flow sees every reading; beyond, this many principal components."""
_SUBSPACE_COMPONENTS = 96
_MIN_EPOCH_ROWS = 4000
_CHUNK_VALUES = 10**7
_COPY_VALUES = 3e7
"""Noisy copies of the training rows are made until they hold about this many values."""
_UNSEARCHABLE_KEYS = ("preset", "targets", "given", "emulate", "model_error", "correlated_solves")

Arrays = tuple[np.ndarray, ...]
"""The flow's coordinates (cases, targets) and its features (cases, features)."""


@dataclass(frozen=True)
class LinearStage:
    """The linear-Gaussian `model`, and the `ridge` and `inflation` that its covariance was given."""

    regression: Regression
    ridge: float
    inflation: float
    model: LinearModel
    basis: Basis

    def fit_without(self, rows: np.ndarray) -> LinearModel:
        return self.regression.fit(without=rows).inflate_covariance(self.ridge, self.inflation)


@dataclass(frozen=True)
class FlowData:
    """The flow's arrays. `source` is `solves`, `kriging` or `flow`, and only solves have `folds` (rows,)."""

    source: str
    train: Arrays
    copy_count: int
    validation: Arrays
    folds: np.ndarray | None = None


class PosteriorTrainer:
    """Runs the first two stages when it is made, as no tuned setting changes them, and the rest in `fit`."""

    def __init__(
        self, settings: UpdatingOptions, problem: Problem, progress: Progress = discard_progress
    ) -> None:
        self.settings = settings
        self.is_paper = settings.preset == "paper"
        with limit_to_one_thread():
            self.data = TrainingData(settings, problem, progress)
            with progress("Fitting the linear model", 1) as advance:
                self.linear = self._fit_linear_model()
                advance(1)
            self.flow_data = self._build_flow_data(progress)

    def fit(self, services: Services) -> Updating:
        data = self.data
        with limit_to_one_thread():
            curve = self._estimate_learning_curve()
        training, trained = self._train_flow(self.settings, services)
        posterior = Posterior(
            self.linear.basis, self.linear.model, build_trained_flow(training, trained), self.is_paper
        )
        stages: dict[str, Any] = {"training_data": self.flow_data.source, "sampler": "flow"}
        engine: Likelihood | RegressionFitTest
        with limit_to_one_thread():
            if not self.is_paper:
                # The untrained flow is the identity, so its loss is the linear-Gaussian model's.
                stages["flow_gain"] = (
                    float(0.5 * np.mean(self.flow_data.validation[0][:] ** 2)) - trained.loss
                )
                posterior.recalibration = self._recalibrate(training, posterior.flow, services.progress)
            if data.noise.variance.any():
                engine, gain = fit_likelihood(self.settings, data.problem, data.targets, posterior, services)
                stages |= {"surrogate": engine.surrogate.kind, "sampler": engine.sampler}
                stages |= {} if gain is None else {"surrogate_gain": gain}
            else:
                with services.progress("Calibrating the goodness-of-fit test", 1) as advance:
                    engine = self._fit_regression_test(posterior)
                    advance(1)
        metadata = FitMetadata(
            self.flow_data.train[1].shape[1], data.compute_given_ranges(), asdict(curve), stages
        )
        defect_detector = None
        if isinstance(engine, Likelihood) and data.targets.complete:
            problem = data.problem
            defect_detector = fit_defect_detector(
                problem.study, problem.train, problem.validation, engine.error_model, services.progress
            )
        return Updating(self.settings, data.targets, posterior, engine, metadata, defect_detector)

    def compute_validation_loss(self, settings: UpdatingOptions, services: Services) -> float:
        """Return the validation loss of a flow with other settings."""
        if any(getattr(settings, key) != getattr(self.settings, key) for key in _UNSEARCHABLE_KEYS):
            raise InputError(
                "tuning.space: only `network` and `training` can be searched. Remove the other keys."
            )
        return self._train_flow(settings, services)[1].loss

    def _fit_linear_model(self) -> LinearStage:
        data = self.data
        space = self.data.targets.space
        t, clean = data.rows
        validation_t, validation_clean = data.validation_rows
        regression = Regression(spill.apply_in_chunks(partial(build_regressors, space), t), clean, data.noise)
        model = regression.fit()
        ridge, inflation = select_inflation(
            model, validation_t, data.instrument.disturb(validation_clean, data.rng)
        )
        model = model.inflate_covariance(ridge, inflation)
        subspace = (
            np.empty((0, 0)) if self.is_paper else find_active_subspace(space, model, data.noise.variance)
        )
        component_count = _SUBSPACE_COMPONENTS if subspace.size else _MAX_RAW_FEATURES
        components = np.empty((clean.shape[1], 0))
        if clean.shape[1] > component_count:
            components = regression.compute_components(component_count, bool(subspace.size))
        basis = Basis.from_instrument(
            space, compute_sampling_order(space, model), components, data.instrument, subspace
        )
        return LinearStage(regression, ridge, inflation, model, basis)

    def _build_flow_data(self, progress: Progress) -> FlowData:
        validation = self._encode_tests(self.linear.model, *self.data.validation_rows)
        if emulator := self.data.kriging or self._fit_flow_emulator(progress):
            return self._build_emulated_data(emulator, validation)
        return self._build_cross_fitted_data(validation, progress)

    def _fit_flow_emulator(self, progress: Progress) -> FlowEmulator | None:
        data = self.data
        t, clean = data.rows
        is_small = max(t.shape[1], clean.shape[1]) <= FEW_TARGETS and len(t) <= 5 * EMULATED_EPOCH_ROWS
        has_many_rows = len(t) + len(data.problem.validation) > MAX_KRIGED_ROWS
        if (
            not (self.settings.emulate and is_small and has_many_rows)
            or self.is_paper
            or data.targets.quantiles
        ):
            return None
        emulator = FlowEmulator(data.targets.space, self.linear.model)
        return emulator.fit(data.rows, data.validation_rows, self.settings.training, progress)

    def _build_emulated_data(self, emulator: KrigingEmulator | FlowEmulator, validation: Arrays) -> FlowData:
        affordable_count = int(_COPY_VALUES / EMULATED_EPOCH_ROWS / len(self.data.noise.variance))
        copy_count = min(self.settings.training.epochs, MAX_COPIES // 2, affordable_count)
        parts = [
            self._encode_tests(self.linear.model, *emulator.draw(EMULATED_EPOCH_ROWS, self.data.rng))
            for _ in range(copy_count)
        ]
        arrays = tuple(map(np.concatenate, zip(*parts, strict=True)))
        return FlowData("kriging" if self.data.kriging else "flow", arrays, copy_count, validation)

    def _build_cross_fitted_data(self, validation: Arrays, progress: Progress) -> FlowData:
        """Transform each row by a linear model that was fitted without it, as a real measurement will be."""
        data = self.data
        t, clean = data.rows
        row_count = len(t)
        groups = data.problem.train.groups
        copy_count = (
            int(np.clip(_COPY_VALUES / (2 * t.size + clean.size / 4), 2, MAX_COPIES)) if data.is_random else 1
        )
        arrays = tuple(
            spill.allocate_zeros((copy_count * row_count, part.shape[1]), np.float32) for part in validation
        )
        # One number per group, which gives the linear model's folds and the flow's by its remainders.
        folds = assign_folds(
            groups if len(groups) else np.arange(row_count), _LINEAR_FOLD_COUNT * _FLOW_FOLD_COUNT, data.rng
        )
        with progress("Simulating noisy tests", _LINEAR_FOLD_COUNT) as advance:
            for rows in map(np.flatnonzero, iter_fold_masks(folds % _LINEAR_FOLD_COUNT)):
                indices = np.tile(rows, copy_count) + row_count * np.arange(copy_count).repeat(len(rows))
                model = self.linear.model if self.is_paper else self.linear.fit_without(rows)
                for chunk in np.array_split(indices, 1 + len(indices) * clean.shape[1] // _CHUNK_VALUES):
                    encoded = self._encode_tests(model, t[chunk % row_count], clean[chunk % row_count])
                    for array, part in zip(arrays, encoded, strict=True):
                        array[chunk] = part
                advance(1)
        if not self.is_paper:  # with few rows an epoch reads several copies, or it would be a single step
            copy_count = max(1, min(copy_count, copy_count * row_count // _MIN_EPOCH_ROWS))
        return FlowData("solves", arrays, copy_count, validation, folds)

    def _encode_tests(self, model: LinearModel, t: np.ndarray, clean: np.ndarray) -> Arrays:
        """Return the flow's arrays for one simulated test of each row."""
        parts = []
        for observed_mask, rows, readings in self.data.iter_tests(clean):
            transform = (
                IdentityTransform(model)
                if self.is_paper
                else LinearGaussianTransform(self.linear.basis, model, observed_mask)
            )
            observed = transform.condition(readings)
            parts.append((rows, transform.to_latent(observed, t[rows]).astype(np.float32), observed.features))
        rows, *arrays = map(np.concatenate, zip(*parts, strict=True))
        return tuple(array[np.argsort(rows)] for array in arrays)

    def _train_flow(self, settings: UpdatingOptions, services: Services) -> tuple[Training, TrainingResult]:
        data = self.flow_data
        grid = get_channel_grid(self.data.instrument)
        build = partial(build_flow, settings, self.linear.basis.flow_dimension, data.train[1].shape[1], grid)
        training = Training(build, data.train, data.validation, settings.training, data.copy_count)
        return training, (services.trainer or train)(training)

    def _recalibrate(self, training: Training, flow: Flow, progress: Progress) -> Recalibration:
        data = self.data
        flow_data = self.flow_data
        if flow_data.folds is None or len(data.problem.validation) >= _MIN_RECALIBRATION_ROWS:
            t = np.split(data.validation_rows[0], data.repeat_count)[0]
            latents = flow.normal(*flow_data.validation)
        else:
            t = data.rows[0]
            latents = np.empty_like(flow_data.train[0])
            with progress(
                "Cross-validating the flow", _FLOW_FOLD_COUNT * training.schedule.epochs
            ) as advance:
                for mask in iter_fold_masks(np.resize(flow_data.folds % _FLOW_FOLD_COUNT, len(latents))):
                    fold_flow = train_here(
                        replace(training, train=tuple(a[~mask] for a in flow_data.train)), advance
                    )
                    latents[mask] = fold_flow.normal(*(array[mask] for array in flow_data.train))
        # A grid has rows exactly on the prior's bounds, which no interval covers.
        is_interior = (np.abs(t[:, data.targets.space.bounded]) < EDGE - 1e-9).all(axis=1)
        return Recalibration.fit(latents.reshape(-1, *t.shape)[:, is_interior])

    def _fit_regression_test(self, posterior: Posterior) -> RegressionFitTest:
        """Set the thresholds on the validation rows, or with very few by cross-validation.

        With very many training rows a linear test hardly overfits, so they add the rare alarms.
        """
        data = self.data
        folds = self.flow_data.folds

        def score_tests(fit_test: RegressionFitTest, clean: np.ndarray) -> np.ndarray:
            return fit_test.score(np.concatenate([tests for *_, tests in data.iter_tests(clean)]), data.rng)

        t, clean = data.rows
        fit_test = RegressionFitTest.fit(posterior, data.instrument, t, clean, data.noise)
        null_samples = data.validation_rows[1]
        solve_count = len(null_samples) // data.repeat_count
        if folds is None or solve_count >= _MIN_THRESHOLD_ROWS:
            has_many_rows = len(t) > 20 * sum(self.linear.model.slope.shape)
            if has_many_rows and folds is not None and fit_test.model is self.linear.model:
                null_samples = np.vstack(
                    [null_samples[:solve_count], clean[:: 1 + len(t) // MAX_VALIDATION_ROWS]]
                )
                solve_count = len(null_samples)
            fit_test.calibrate(score_tests(fit_test, null_samples), solve_count)
            return fit_test
        scores = []
        repeat_count = min(data.repeat_count, 1 + _MIN_EPOCH_ROWS // len(t))
        for mask in iter_fold_masks(folds % _LINEAR_FOLD_COUNT):
            model = self.linear.fit_without(np.flatnonzero(mask))
            fold_posterior = Posterior(self.linear.basis, model, posterior.flow, self.is_paper)
            fold_test = RegressionFitTest.fit(
                fold_posterior, data.instrument, t[~mask], clean[~mask], data.noise
            )
            scores.append(score_tests(fold_test, np.tile(clean[mask], (repeat_count, 1))))
        fit_test.calibrate(np.concatenate(scores), len(t))
        return fit_test

    def _estimate_learning_curve(self) -> LearningCurve:
        data = self.data
        if data.kriging:
            return estimate_emulated_curve(data.kriging)
        proxy = ProxyEstimator(data.targets.space, data.noise, partial(data.instrument.disturb, rng=data.rng))
        return proxy.estimate_curve(data.rows, data.validation_rows, self.linear.model, data.rng)
