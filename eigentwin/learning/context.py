"""What the training loop requires of the process that runs it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol

from torch import nn

from eigentwin.learning.settings import GpuPolicy

EpochRecord = dict[str, float]
"""The `epoch`, counted from 1, with its `train_loss` and `validation_loss`. These are stored keys."""
CheckpointWriter = Callable[[Path], None]
"""Writes a checkpoint into a directory."""


class TrainingContext(Protocol):
    """One of `world_size` workers that train a network together."""

    rank: int
    world_size: int
    gpu: GpuPolicy

    def wrap(self, network: nn.Module) -> nn.Module:
        """Return the module to call in a step, which averages the gradients over the workers."""

    def all_reduce_mean(self, value: float) -> float:
        """Return the mean of `value` over the workers."""

    def open_checkpoint(self) -> AbstractContextManager[Path | None]:
        """Provide the directory of the checkpoint to resume from, or None."""

    def report(self, record: EpochRecord, save: CheckpointWriter, is_last: bool) -> None:
        """Receive the losses of a finished epoch, and call `save` if a checkpoint is due."""


class LocalContext:
    """A single worker in this process, without checkpoints."""

    rank = 0
    world_size = 1

    def __init__(self, gpu: GpuPolicy = False) -> None:
        self.gpu = gpu

    def wrap(self, network: nn.Module) -> nn.Module:
        return network

    def all_reduce_mean(self, value: float) -> float:
        return value

    def open_checkpoint(self) -> AbstractContextManager[Path | None]:
        return nullcontext()

    def report(self, record: EpochRecord, save: CheckpointWriter, is_last: bool) -> None:
        pass
