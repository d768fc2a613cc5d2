"""The training loop as one Ray Train worker runs it."""

import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
import ray.train
import ray.train.collective
import torch
import torch.distributed
from torch import nn

from eigentwin.learning.context import CheckpointWriter, EpochRecord
from eigentwin.learning.training import train
from eigentwin.platform.errors import EigentwinError
from eigentwin.tuning.gpus import restrict_to_reservation


def run_worker(config: dict[str, Any]) -> EigentwinError | None:
    """Train to the end. An error that a retry would only repeat is returned, not raised."""
    training_key, training = ray.get(config["exchange"].get_training.remote())
    context = _WorkerContext(config, training_key)
    torch.set_num_threads(1)  # more threads gain little at these sizes, and lose tenfold on a loaded machine
    if context.world_size > 1:
        _join_process_group(context)
    try:
        train(ray.get(training), context)
    except EigentwinError as error:
        return error
    finally:
        if context.world_size > 1:
            torch.distributed.destroy_process_group()
    return None


class _WorkerContext:
    """A `TrainingContext` whose checkpoints Ray Train stores."""

    def __init__(self, config: dict[str, Any], training_key: str) -> None:
        ray_context = ray.train.get_context()
        self.rank: int = ray_context.get_world_rank()
        self.world_size: int = ray_context.get_world_size()
        self.gpu = restrict_to_reservation(config["gpu"])
        self._exchange = config["exchange"]
        self._marker_name = f"{training_key}.identity"
        self._checkpoint_interval_s = config["checkpoint_s"]
        self._checkpoint_time = time.monotonic()

    def wrap(self, network: nn.Module) -> nn.Module:
        if self.world_size == 1:
            return network
        group = torch.distributed.new_group(backend="nccl") if next(network.parameters()).is_cuda else None
        return nn.parallel.DistributedDataParallel(network, process_group=group)

    def all_reduce_mean(self, value: float) -> float:
        if self.world_size == 1:
            return value
        total = torch.tensor(value, dtype=torch.float64)
        torch.distributed.all_reduce(total)
        return total.item() / self.world_size

    @contextmanager
    def open_checkpoint(self) -> Iterator[Path | None]:
        if (checkpoint := ray.train.get_checkpoint()) is None:
            yield None
            return
        with checkpoint.as_directory() as directory:
            yield Path(directory) if Path(directory, self._marker_name).exists() else None

    def report(self, record: EpochRecord, save: CheckpointWriter, is_last: bool) -> None:
        # A Ray report is a barrier, so the workers must agree on when one is due.
        elapsed_s = self.all_reduce_mean(time.monotonic() - self._checkpoint_time)
        if is_last or elapsed_s >= self._checkpoint_interval_s:
            with tempfile.TemporaryDirectory() as directory:
                checkpoint = None
                if self.rank == 0:
                    save(Path(directory))
                    Path(directory, self._marker_name).touch()
                    checkpoint = ray.train.Checkpoint.from_directory(directory)
                ray.train.report(record, checkpoint)
            self._checkpoint_time = time.monotonic()
        if self.rank == 0:
            ray.get(self._exchange.send_epoch.remote(int(record["epoch"])))


def _join_process_group(context: _WorkerContext) -> None:
    """Form a CPU process group on the address that Ray gave the first worker's node."""
    if context.gpu and torch.cuda.is_available():
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())  # the workers of a node see each other's GPUs
    address = ray.util.get_node_ip_address()
    if address == "127.0.0.1":
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = socket.if_indextoname(1)
    listener = None if context.rank else socket.create_server((address, 0))
    address, port = ray.train.collective.broadcast_from_rank_zero(listener and listener.getsockname())
    store = torch.distributed.TCPStore(
        address,
        port,
        context.world_size,
        context.rank == 0,
        master_listen_fd=listener.detach() if listener else None,
    )
    torch.distributed.init_process_group(
        "gloo", store=store, rank=context.rank, world_size=context.world_size
    )
