"""Ray Tune with Optuna's TPE sampler and asynchronous successive halving (ASHA). Ray must be connected."""

import json
import logging
import math
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
import torch
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from eigentwin.learning.context import CheckpointWriter, EpochRecord, LocalContext
from eigentwin.learning.settings import GpuPolicy
from eigentwin.learning.training import Training, TrainingResult, train
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.method import MethodSettings, Range, Services
from eigentwin.tuning.gpus import get_gpu_fraction, restrict_to_reservation
from eigentwin.tuning.trials import Trial, TrialStore, apply_values

GRACE_PERCENT = 15
"""A trial is first compared with the others after this percentage of its epochs, then at each doubling."""
REPORT_PERCENT = 5
"""A trial reports at multiples of this percentage. Waiting for the driver can outlast an epoch."""
_BASELINE_KEY = "baseline trial"


@dataclass(frozen=True)
class Search:
    """`baseline` holds the first trial's values, and `objective` is the result of `method.objective`."""

    method: MethodSettings
    space: Mapping[str, Range]
    baseline: Mapping[str, Any]
    objective: Callable[[Any, Services], float]
    seed: int = 0
    gpu: GpuPolicy = False


def run_search(
    search: Search, store: TrialStore, trial_count: int, on_trial_end: Callable[[Trial], None]
) -> None:
    """Run trials until `store` has `trial_count`, or raise."""
    os.environ.setdefault("TUNE_DISABLE_AUTO_CALLBACK_LOGGERS", "1")
    os.environ.setdefault("RAY_AIR_NEW_OUTPUT", "0")  # the new output prints a banner, whatever `verbose` is
    optuna.logging.set_verbosity(logging.ERROR)
    previous_trials = store.read_trials()
    recorder = _TrialRecorder(search, store, len(previous_trials), on_trial_end)
    trainable = tune.with_parameters(_run_trial, search=search)
    scheduler = _BaselineAwareScheduler(
        time_attr="percent",
        metric="loss",
        mode="min",
        max_t=101,  # above 100, so that only a comparison stops a trial
        grace_period=GRACE_PERCENT,
        reduction_factor=2,
    )
    gpu_fraction = get_gpu_fraction(search.gpu)
    resources = {"cpu": 0 if gpu_fraction else 1, "gpu": gpu_fraction}  # GPU nodes advertise no CPUs
    with tempfile.TemporaryDirectory() as scratch_directory, _restore_interrupt_handler():
        tune.Tuner(
            tune.with_resources(trainable, resources),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(search, previous_trials, trial_count),
                scheduler=scheduler,
                num_samples=trial_count - len(previous_trials),
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch_directory,
                callbacks=[recorder],
                stop=recorder,
                failure_config=tune.FailureConfig(max_failures=1),
                verbose=0,
            ),
        ).fit()
    if recorder.error:
        raise recorder.error
    # After Ctrl-C, `fit` returns as if it had finished.
    if recorder.trial_count < trial_count:
        if recorder.crash_reason:
            raise EigentwinError(
                f"{trial_count - recorder.trial_count} of {trial_count} trials crashed. The same command "
                f"resumes the search. The last cause: {recorder.crash_reason}"
            )
        raise KeyboardInterrupt


@contextmanager
def _restore_interrupt_handler() -> Iterator[None]:
    """Tune leaves its SIGINT handler installed after its run."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)


class _Searcher(OptunaSearch):
    """The baseline trial bypasses Optuna, because the study's value may lie outside the searched range."""

    def __init__(self, search: Search, previous_trials: list[Trial], trial_count: int) -> None:
        # The seed changes after a restart, or the initial random trials would be repeated.
        seed = (search.seed + len(previous_trials)) % 2**32
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(10, max(3, trial_count // 3)))
        space = {key: _to_distribution(value_range) for key, value_range in search.space.items()}
        super().__init__(space, "loss", "min", sampler=sampler)
        self._baseline = _encode(search, search.baseline)
        self._baseline_id = "previous" if any(trial.is_baseline for trial in previous_trials) else None
        for trial in previous_trials:
            self._add_observation(_encode(search, trial.values), trial.loss)

    def suggest(self, trial_id: str) -> Any:
        if self._baseline_id:
            return super().suggest(trial_id)
        self._baseline_id = trial_id
        return self._baseline | {_BASELINE_KEY: True}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if trial_id != self._baseline_id:
            super().on_trial_result(trial_id, result)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if trial_id != self._baseline_id:
            super().on_trial_complete(trial_id, result, error)
        elif result:
            self._add_observation(self._baseline, result["loss"])

    def _add_observation(self, point: dict[str, Any], loss: float | None) -> None:
        with suppress(ValueError):  # the point lies outside the space
            self.add_evaluated_point(point, loss, error=loss is None)


def _to_distribution(value_range: Range) -> BaseDistribution:
    if bounds := value_range.uniform or value_range.loguniform:
        return FloatDistribution(*bounds, log=bool(value_range.loguniform))
    if value_range.integers:
        return IntDistribution(*value_range.integers)
    return CategoricalDistribution([json.dumps(choice) for choice in value_range.choice or ()])


def _encode(search: Search, values: Mapping[str, Any]) -> dict[str, Any]:
    """Optuna accepts only scalars as choices, so each choice is passed as JSON text."""
    return {key: json.dumps(value) if search.space[key].choice else value for key, value in values.items()}


def _decode(search: Search, config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: json.loads(config[key]) if value_range.choice else config[key]
        for key, value_range in search.space.items()
    }


def _run_trial(config: dict[str, Any], search: Search) -> None:
    torch.set_num_threads(1)
    context = _TrialContext(restrict_to_reservation(search.gpu), is_baseline=_BASELINE_KEY in config)
    settings = None
    try:
        settings = apply_values(search.method, _decode(search, config))
        loss = float(search.objective(settings, Services(trainer=context.train)))
        if not math.isfinite(loss):
            raise EigentwinError(f"The objective is {loss}, which is not finite.")
    except EigentwinError as error:
        # Incompatible values and divergence fail one trial. An InputError of the objective ends the search.
        is_rejected = settings is not None and isinstance(error, InputError)
        context.send_result(loss=math.nan, state="rejected" if is_rejected else "failed", reason=str(error))
    else:
        context.send_result(loss=loss, state="finished", reason="")


class _TrialContext(LocalContext):
    """Reports the progress of a trial's trainings to Tune, which may stop the trial at any report."""

    def __init__(self, gpu: GpuPolicy, is_baseline: bool) -> None:
        super().__init__(gpu)
        self._is_baseline = is_baseline
        self._start_time = time.monotonic()
        self._epoch_count = 1
        self._reported_percent = 0
        self._validation_losses: list[float] = []

    def train(self, training: Training) -> TrainingResult:
        self._epoch_count = training.schedule.epochs
        self._reported_percent = 0
        return train(training, self)

    def report(self, record: EpochRecord, save: CheckpointWriter, is_last: bool) -> None:
        self._validation_losses.append(record["validation_loss"])
        epoch = int(record["epoch"])
        # Trials are compared at the same fraction of their schedules, whatever their epoch counts.
        percent = 100 * epoch // self._epoch_count // REPORT_PERCENT * REPORT_PERCENT
        if not is_last and percent > self._reported_percent:
            self._reported_percent = percent
            best_loss = min(self._validation_losses[-epoch:])
            self.send_result(loss=best_loss, percent=percent, state="stopped", reason="")

    def send_result(self, **result: Any) -> None:
        """Report to Tune. `state` becomes the trial's state if this is its last report."""
        progress = {
            "is_baseline": self._is_baseline,
            "validation_losses": list(self._validation_losses),
            "seconds": time.monotonic() - self._start_time,
        }
        tune.report(result | progress)


class _BaselineAwareScheduler(ASHAScheduler):
    """The baseline trial always runs to its end, so that the best trial is never worse than it."""

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        action: str = super().on_trial_result(tune_controller, trial, result)
        return self.CONTINUE if result["is_baseline"] else action


class _TrialRecorder(tune.Callback, tune.Stopper):
    """Stores each trial that ends, and stops the search at the first `error`."""

    def __init__(
        self, search: Search, store: TrialStore, trial_count: int, on_trial_end: Callable[[Trial], None]
    ) -> None:
        self._search = search
        self._store = store
        self._on_trial_end = on_trial_end
        self.trial_count = trial_count
        self.crash_reason = ""
        self.error: Exception | None = None

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.error is not None

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks for a restore, which the trial store makes unnecessary."""
        return {}

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if self.error:
            return
        result = trial.last_result
        if result["state"] == "rejected":
            self.error = InputError(result["reason"])
            return
        record = Trial(
            number=self.trial_count + 1,
            values=_decode(self._search, trial.config),
            loss=None if result["state"] == "failed" else result["loss"],
            **{
                key: result[key] for key in ("state", "validation_losses", "seconds", "reason", "is_baseline")
            },
        )
        try:
            self._store.add(record)
            self.trial_count += 1
            self._on_trial_end(record)
        except Exception as error:  # Tune would attribute it to the trial, and run that again
            self.error = error

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        # `trial.get_error` reads a copy of this file, which may not exist yet.
        self.crash_reason = Path(trial.error_file).read_text(errors="replace").strip().splitlines()[-1]
