"""Ray Train around the one training loop. Ray must be connected."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from pyarrow import fs
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from eigentwin.platform.batches import format_failure_reason
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.keys import hash_values
from eigentwin.platform.method import Progress, discard_progress
from eigentwin.platform.storage.directory import StorageDirectory
from eigentwin.platform.storage.spill import iter_chunks
from eigentwin.platform.study.definition import Resources
from eigentwin.tuning.exchange import Exchange
from eigentwin.tuning.gpus import should_reserve_gpus

if TYPE_CHECKING:
    from eigentwin.learning.training import Training, TrainingResult

ABORT_TIMEOUT_S = 15.0
"""Ray Train aborts only once it has stopped waiting for a node. After this timeout it aborts unattended."""
_RAY_TRAIN_ENVIRONMENT = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # each report waits for the controller's next poll
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # a process that the loop never queries
    # An autoscaler takes minutes to start a node, and each timeout counts as a failure.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "600",
}


@dataclass(frozen=True)
class RayTrainer:
    """A `Services.trainer`. Checkpoints go to `directory`, which belongs to one fit of one method.

    The same training resumes from there, having lost at most `checkpoint_s` seconds and one epoch.
    """

    directory: StorageDirectory
    resources: Resources
    progress: Progress = discard_progress
    checkpoint_s: float = 10.0
    while_training: Callable[[], object] = lambda: None
    """Called after the first epoch, while this process is idle. Its exceptions are ignored."""
    _call_numbers: Iterator[int] = field(default_factory=count, init=False)
    _standby_runs: list[_TrainRun] = field(default_factory=list, init=False)

    def start_workers(self) -> None:
        """Start the workers of the next call, which takes seconds, without waiting for them."""
        self._standby_runs.append(_TrainRun(self, str(next(self._call_numbers))))

    def __call__(self, training: Training) -> TrainingResult:
        from eigentwin.learning.training import TrainingResult
        from eigentwin.tuning.streaming import stream_if_large

        workers = self.resources.train_workers
        batch_size = min(training.schedule.batch, training.train[0].shape[0] // training.copies)
        if batch_size < workers:
            raise InputError(
                f"resources.train_workers is {workers}, but a batch has only {batch_size} rows. "
                "Use fewer workers."
            )
        if not self._standby_runs:
            self.start_workers()
        with (
            closing(self._standby_runs.pop()) as run,
            self.progress("Training", training.schedule.epochs) as advance,
        ):
            training_key = _hash_training(training)
            training = stream_if_large(training, self.directory / f"data-{training_key}")
            reported_epoch = 0
            for epoch in run.iter_epochs(training_key, training):
                advance(epoch - reported_epoch)
                if not reported_epoch:
                    with suppress(Exception):
                        self.while_training()
                reported_epoch = epoch
            checkpoint = run.wait_for_checkpoint()
        with tempfile.TemporaryDirectory() as copy:
            fs.copy_files(checkpoint, copy, source_filesystem=self.directory.filesystem)
            return TrainingResult.load(Path(copy))

    def close(self) -> None:
        """Release the standby workers that no call used."""
        while self._standby_runs:
            self._standby_runs.pop().close()

    def discard(self) -> None:
        """Delete the checkpoints, once the fitted method is stored."""
        with suppress(FileNotFoundError):
            self.directory.filesystem.delete_dir(self.directory.path)


class _TrainRun:
    """Ray Train's `fit` blocks, so it runs as a task."""

    def __init__(self, trainer: RayTrainer, name: str) -> None:
        workers = trainer.resources.train_workers
        use_gpu = should_reserve_gpus(trainer.resources.gpu, workers)
        # GPU nodes advertise no CPUs. More workers than cores share them, or Ray would wait for ever.
        needs_no_cpu = use_gpu or 0 < ray.cluster_resources().get("CPU", 0) < workers
        scaling = {
            "num_workers": workers,
            "use_gpu": use_gpu,
            "resources_per_worker": {"CPU": 0 if needs_no_cpu else 1},
        }
        # Both stay with the driver, as the loss of another node must not take them along.
        node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        on_driver_node: dict[str, Any] = {"num_cpus": 0, "scheduling_strategy": node}
        self._exchange = ray.remote(**on_driver_node)(Exchange).remote()
        config = {
            "exchange": self._exchange,
            "checkpoint_s": trainer.checkpoint_s,
            "gpu": trainer.resources.gpu,
        }
        variables = _RAY_TRAIN_ENVIRONMENT | {
            key: text for key, text in os.environ.items() if key.startswith("RAY_TRAIN_")
        }
        task = ray.remote(max_retries=0, max_calls=1, runtime_env={"env_vars": variables}, **on_driver_node)(
            _fit
        )
        self._fit = task.remote(trainer.directory, name, scaling, config)

    def iter_epochs(self, training_key: str, training: Training) -> Iterator[int]:
        """Send the training to the workers, and yield the number of each epoch that ends."""
        self._exchange.put_training.remote(training_key, [ray.put(training)])
        with suppress(ray.exceptions.RayError):  # `wait_for_checkpoint` raises the cause
            while True:
                if ray.wait([received := self._exchange.receive_epoch.remote(), self._fit])[0] != [received]:
                    self._exchange.send_epoch.remote(0)  # a sentinel, queued after all pending epochs
                if not (epoch := ray.get(received)):
                    return
                yield epoch

    def wait_for_checkpoint(self) -> str:
        try:
            return str(ray.get(self._fit))
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None) or error, EigentwinError):
                raise cause from None
            raise EigentwinError(
                f"Ray Train failed ({format_failure_reason(cause)}). The same command resumes."
            ) from error

    def close(self) -> None:
        """To Ray Train, a cancelled task is Ctrl-C, on which it frees its cores. A kill would not."""
        if not ray.wait([self._fit], timeout=0)[0]:  # cancelling a task that has just ended can crash Ray
            ray.cancel(self._fit, recursive=False)
            ray.wait([self._fit], timeout=ABORT_TIMEOUT_S)
        ray.kill(self._exchange)


def _fit(*arguments: Any) -> str:
    from eigentwin.tuning.backend import fit  # the driver need not import Ray Train

    return fit(*arguments)


def _hash_training(training: Training) -> str:
    """Return a key of the data and schedule, so that no checkpoint of another training is resumed."""
    content = hashlib.sha256()
    for array in (*training.validation, *training.train):
        for rows in iter_chunks(array.shape[0]):
            content.update(array[rows].tobytes())
    return hash_values(
        content.hexdigest(), training.schedule.dump(), [array.shape for array in training.train]
    )
