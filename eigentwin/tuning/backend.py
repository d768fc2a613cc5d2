"""One Ray Train run. Its controller loads this module, so it imports no torch."""

from dataclasses import dataclass
from typing import Any

import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from eigentwin.platform.errors import EigentwinError
from eigentwin.platform.storage.directory import StorageDirectory

MAX_RETRIES = 2
"""How often lost workers are replaced before training fails."""


def fit(directory: StorageDirectory, name: str, scaling: dict[str, Any], config: dict[str, Any]) -> str:
    """Run `worker.run_worker(config)` on each worker, and return the last checkpoint's path."""
    trainer = DataParallelTrainer(
        _run_worker,
        train_loop_config=config,
        backend_config=_DeviceOnlyBackendConfig(),
        scaling_config=ray.train.ScalingConfig(**scaling),
        run_config=ray.train.RunConfig(
            name=name,
            storage_filesystem=directory.filesystem,
            storage_path=directory.path,
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
            failure_config=ray.train.FailureConfig(
                max_failures=MAX_RETRIES, controller_failure_limit=MAX_RETRIES
            ),
        ),
    )
    try:
        result = trainer.fit()
    except ray.train.TrainingFailedError as error:
        raise EigentwinError(
            f"Training failed {MAX_RETRIES + 1} times. The same command resumes it, or starts over once "
            f"{directory.uri} is deleted. The last cause: {str(error).strip().splitlines()[-1]}"
        ) from None
    if result.return_value is not None:
        raise result.return_value
    return str(result.checkpoint.path)


def _run_worker(config: dict[str, Any]) -> EigentwinError | None:
    from eigentwin.tuning.worker import run_worker

    return run_worker(config)


class _DeviceOnlyBackend(Backend):
    share_cuda_visible_devices = True


@dataclass
class _DeviceOnlyBackendConfig(BackendConfig):
    """Ray's rendezvous for torch listens on every interface, even for one worker. `worker` forms its own."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _DeviceOnlyBackend
