"""The training loop of every network, on the CPU or a GPU, in this process or on several workers."""

import json
import logging
import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from eigentwin.learning.allocator import MAX_MMAP_THRESHOLD_BYTES, retain_freed_memory
from eigentwin.learning.batches import BatchLoader
from eigentwin.learning.context import EpochRecord, LocalContext, TrainingContext
from eigentwin.learning.devices import estimate_step_seconds, select_device
from eigentwin.learning.graphs import CudaRecorder, GraphedStep
from eigentwin.learning.optimiser import Optimiser
from eigentwin.learning.settings import GpuPolicy, TrainingSettings
from eigentwin.learning.shuffling import Rows
from eigentwin.learning.threads import limit_to_one_thread
from eigentwin.platform.errors import EigentwinError

WARM_UP_STEPS = 50
"""Under cosine decay the learning rate first rises linearly over this many steps."""


@dataclass(frozen=True)
class Training:
    """A network and its data. `build()(*batch)` returns the loss of each row of a batch.

    `train` may hold several consecutive `copies` of the rows, each with different noise; an epoch reads one.
    A GPU replays the step as a graph, so the forward pass must not depend on Python state that changes.
    """

    build: Callable[[], nn.Module]
    train: tuple[Rows, ...]
    validation: tuple[Rows, ...]
    schedule: TrainingSettings
    copies: int = 1


@dataclass(frozen=True)
class TrainingResult:
    """The weights with the lowest validation loss, on the CPU, and the losses of every epoch."""

    weights: dict[str, Tensor]
    history: list[EpochRecord]

    @property
    def loss(self) -> float:
        return min(record["validation_loss"] for record in self.history)

    @classmethod
    def load(cls, checkpoint: Path) -> "TrainingResult":
        history = json.loads((checkpoint / "history.json").read_text(encoding="utf-8"))
        return cls(load_file(checkpoint / "best.safetensors"), history)


class Trainer(Protocol):
    """Runs a training to its end, in this process or elsewhere. `Services.trainer` and `train` are such."""

    def __call__(self, training: Training, /) -> TrainingResult: ...


@limit_to_one_thread()
def train(training: Training, context: TrainingContext | None = None) -> TrainingResult:
    """Minimise the mean loss. The batches do not depend on the device, the worker count or restarts."""
    context = context or LocalContext()
    try:
        return _run_loop(training, context, context.gpu)
    except RuntimeError as error:
        is_out_of_memory = isinstance(error, torch.OutOfMemoryError)
        may_restart = context.gpu == "auto" and context.world_size == 1
        if is_out_of_memory and not may_restart:
            raise EigentwinError(
                f"Training ran out of GPU memory at a batch of {training.schedule.batch}. Lower the "
                "method's batch or the network's size, or set resources.gpu to false."
            ) from None
        if not (may_restart and (is_out_of_memory or torch.cuda.is_initialized())):
            raise
        # An error that the GPU did not cause recurs on the CPU, and is raised there.
        logging.getLogger(__name__).warning("Training failed on the GPU, and restarts on the CPU: %s", error)
    with suppress(RuntimeError):
        torch.cuda.empty_cache()
    return _run_loop(training, context, False)


def _run_loop(training: Training, context: TrainingContext, gpu: GpuPolicy) -> TrainingResult:
    loop = _TrainingLoop(training, context, gpu)
    with context.open_checkpoint() as directory:
        if directory:
            loop.restore(directory)
    step = loop.build_step()
    weight_bytes = sum(parameter.nbytes for parameter in loop.network.parameters() if parameter.is_cpu)
    with retain_freed_memory() if weight_bytes > MAX_MMAP_THRESHOLD_BYTES else nullcontext():
        while not loop.is_finished:
            loop.run_epoch(step)
            context.report(loop.history[-1], loop.save, loop.is_finished)
    return TrainingResult(_to_host(loop.best_weights), loop.history)


def compute_learning_rate(schedule: TrainingSettings, step: int, steps_per_epoch: int) -> float:
    """Return the learning rate of `step`, counted from 0 over all epochs."""
    if schedule.decay == "cosine":
        progress = step / (schedule.epochs * steps_per_epoch)
        warm_up = min(1, (step + 1) / WARM_UP_STEPS)
        return schedule.learning_rate * warm_up * (1 + math.cos(math.pi * progress)) / 2
    if schedule.decay == "step":
        decay_count = step // (schedule.step_epochs * steps_per_epoch)
        return schedule.learning_rate * schedule.step_factor**decay_count
    return schedule.learning_rate


class _TrainingLoop:
    """The host reads from the device only at the end of an epoch, for the two losses."""

    def __init__(self, training: Training, context: TrainingContext, gpu: GpuPolicy) -> None:
        self.training = training
        self.schedule = training.schedule
        self.context = context
        self.row_count = training.train[0].shape[0] // training.copies
        self.steps_per_epoch = max(1, self.row_count // self.schedule.batch)
        torch.manual_seed(self.schedule.seed)
        self.network = training.build()  # on the CPU, so that the initial weights are the same on a GPU
        self.device = select_device(gpu, context, self._estimate_cpu_seconds)
        self.network.to(self.device)
        self.averaged = deepcopy(self.network).eval() if self.schedule.averaging else self.network
        self.optimiser = Optimiser(self.network, self.schedule)
        self.wrapped = context.wrap(self.network)
        self.train_loader = BatchLoader(training.train, self.device)
        self.validation_loader = BatchLoader(training.validation, self.device)
        self.loss_sum = torch.zeros((), dtype=torch.float64, device=self.device)
        self.history: list[EpochRecord] = []
        self.best_weights = {name: value.clone() for name, value in self.averaged.state_dict().items()}

    @property
    def is_finished(self) -> bool:
        losses = [record["validation_loss"] for record in self.history]
        epochs_since_best = len(losses) - 1 - int(np.argmin(losses)) if losses else 0
        return len(losses) >= self.schedule.epochs or epochs_since_best >= self.schedule.patience

    def build_step(self) -> Callable[[list[Tensor]], None]:
        """Several workers exchange gradients within the step, which is then not captured."""
        if self.device.type == "cuda" and self.context.world_size == 1:
            return GraphedStep(self._step, CudaRecorder())
        return self._step

    def run_epoch(self, step: Callable[[list[Tensor]], None]) -> None:
        schedule = self.schedule
        epoch = len(self.history)
        dropout_rng = np.random.default_rng([schedule.seed, epoch, self.context.rank])
        torch.manual_seed(int(dropout_rng.integers(2**32)))
        first_row = epoch % self.training.copies * self.row_count
        batches = self.train_loader.iter_shuffled(
            range(first_row, first_row + self.row_count),
            self.steps_per_epoch,
            np.random.default_rng([schedule.seed, epoch]),
        )
        weights = _list_floating_tensors(self.network)
        averages = _list_floating_tensors(self.averaged)
        self.network.train()
        self.loss_sum.zero_()
        for index, batch in enumerate(batches, epoch * self.steps_per_epoch):
            self.optimiser.learning_rate.fill_(compute_learning_rate(schedule, index, self.steps_per_epoch))
            step(batch)
            if schedule.averaging:
                time_constant = min(schedule.averaging * self.steps_per_epoch, 1 + index / 4)
                torch._foreach_lerp_(averages, weights, 1 / max(time_constant, 1))
        self._record_epoch()

    def _step(self, batch: list[Tensor]) -> None:
        rank = self.context.rank
        world_size = self.context.world_size
        losses = self.wrapped(*(tensor[rank::world_size].contiguous() for tensor in batch))
        loss = losses.sum() / (len(batch[0]) / world_size)  # the workers' row counts may differ by 1
        self.optimiser.step(loss)
        self.loss_sum += loss.detach()

    def _record_epoch(self) -> None:
        validation_loss = self.context.all_reduce_mean(self._compute_validation_loss())
        previous_losses = [record["validation_loss"] for record in self.history]
        if not math.isfinite(validation_loss):
            if not previous_losses:
                raise EigentwinError(
                    f"Training diverged in its first epoch: the validation loss is {validation_loss}. "
                    f"Lower the method's learning_rate, which is {self.schedule.learning_rate:g}."
                )
            validation_loss = max(previous_losses)
        if validation_loss < min(previous_losses, default=math.inf):
            _copy_tensors(self.averaged.state_dict(), self.best_weights)
        train_loss = self.context.all_reduce_mean(self.loss_sum.item() / self.steps_per_epoch)
        self.history.append(
            {"epoch": len(self.history) + 1, "train_loss": train_loss, "validation_loss": validation_loss}
        )

    @torch.no_grad()
    def _compute_validation_loss(self) -> float:
        self.averaged.eval()
        total = torch.zeros_like(self.loss_sum)
        for batch in self.validation_loader.iter_sequential():
            total += self.averaged(*batch).sum()
        return total.item() / self.training.validation[0].shape[0]

    def _estimate_cpu_seconds(self) -> float:
        row = [torch.tensor(array[:1]) for array in self.training.train]
        step_seconds = estimate_step_seconds(self.network, row, self.row_count // self.steps_per_epoch)
        return step_seconds * self.steps_per_epoch * self.schedule.epochs

    def _get_checkpoint_tensors(self) -> dict[str, dict[str, Tensor]]:
        """Return the live tensors by the name of their checkpoint file."""
        tensors = {
            "optimiser.safetensors": self.optimiser.state,
            "network.safetensors": self.network.state_dict(),
            "best.safetensors": self.best_weights,
        }
        if self.schedule.averaging:
            tensors["averaged.safetensors"] = self.averaged.state_dict()
        return tensors

    def save(self, directory: Path) -> None:
        for file_name, tensors in self._get_checkpoint_tensors().items():
            save_file(_to_host(tensors), directory / file_name)
        (directory / "history.json").write_text(json.dumps(self.history), encoding="utf-8")

    def restore(self, directory: Path) -> None:
        for file_name, tensors in self._get_checkpoint_tensors().items():
            _copy_tensors(load_file(directory / file_name), tensors)
        self.history = TrainingResult.load(directory).history


def _list_floating_tensors(network: nn.Module) -> list[Tensor]:
    return [value for value in network.state_dict().values() if value.is_floating_point()]


def _copy_tensors(sources: dict[str, Tensor], destinations: dict[str, Tensor]) -> None:
    for name, destination in destinations.items():
        destination.copy_(sources[name])


def _to_host(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return contiguous CPU copies that share no memory, as safetensors requires."""
    return {
        name: value.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, value in tensors.items()
    }
