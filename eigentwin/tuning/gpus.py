"""The GPUs that Ray reserves for workers, trials and folds. Ray must be connected.

A reservation only offers a GPU. The process that trains tests it, in `learning.devices`, because the driver's
torch build says nothing about a worker's driver or hardware.
"""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING

from eigentwin.learning.settings import GpuPolicy
from eigentwin.platform.errors import InputError

if TYPE_CHECKING:
    from eigentwin.learning.training import Training, TrainingResult

MAX_TASKS_PER_GPU = 16
"""Each task has a CUDA context of about 0.5 GB, and the GPU switches between them."""
DEFAULT_TASKS_PER_GPU = 4
"""For GPU nodes that advertise no CPUs, or have not started. Small cloud instances have four cores."""


def should_reserve_gpus(policy: GpuPolicy, required_count: int) -> bool:
    """Return whether to reserve GPUs for work that needs `required_count` of them at once."""
    import ray

    gpu_count = int(ray.cluster_resources().get("GPU", 0))
    if policy == "auto":
        return gpu_count >= required_count
    # A cluster may still start GPU nodes; the embedded Ray cannot.
    if policy and gpu_count < required_count and ray.util.get_node_ip_address() == "127.0.0.1":
        raise InputError(
            f"resources.gpu is true and training needs {required_count} GPU(s), but this machine has "
            f"{gpu_count}. Set resources.gpu to auto."
        )
    return policy


def get_gpu_fraction(policy: GpuPolicy) -> float:
    """Return the fraction of a GPU for one trial or fold, such that every core can run one. 0 means none."""
    import ray

    if not should_reserve_gpus(policy, 1):
        return 0.0
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    cores_per_gpu = max(
        (node["CPU"] / node["GPU"] for node in nodes if node.get("CPU")), default=DEFAULT_TASKS_PER_GPU
    )
    task_count = min(max(1, math.ceil(cores_per_gpu)), MAX_TASKS_PER_GPU)
    return math.floor(1e4 / task_count) / 1e4  # Ray's resources have four decimals


def restrict_to_reservation(policy: GpuPolicy) -> GpuPolicy:
    """Return `policy` if Ray reserved a GPU for this process, and otherwise False."""
    ray = sys.modules.get("ray")
    is_reserved = ray is not None and ray.is_initialized() and bool(ray.get_gpu_ids())
    return policy if is_reserved else False


def train_in_task(training: Training, policy: GpuPolicy) -> TrainingResult:
    """Train in this process, on the GPU that Ray reserved for it if `policy` allows."""
    from eigentwin.learning.context import LocalContext
    from eigentwin.learning.training import train

    return train(training, LocalContext(restrict_to_reservation(policy)))
