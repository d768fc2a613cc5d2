"""The choice between the CPU and a GPU, made by the process that trains."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from eigentwin.learning.context import TrainingContext
from eigentwin.learning.settings import GpuPolicy
from eigentwin.platform.errors import InputError

MIN_CPU_SECONDS = 8.0
"""Under `auto`, shorter trainings stay on the CPU: starting CUDA and its libraries takes a few seconds."""
CPU_FLOPS = 6e10
SECONDS_PER_WEIGHT = 3e-9
SECONDS_PER_TENSOR = 5e-5
"""The costs of a step on one CPU core: arithmetic, the optimiser's memory traffic, and torch's dispatch."""
MIN_FREE_BYTES = 2**30
"""Under `auto`, a GPU with less free memory is not used: the data and the workspaces need this much."""


def select_device(
    policy: GpuPolicy, context: TrainingContext, estimate_seconds: Callable[[], float]
) -> torch.device:
    """Return the device on which all workers train, given an estimate of the training's CPU time."""
    if policy is False:
        return torch.device("cpu")
    is_required = policy is True
    use_gpu = is_required or estimate_seconds() >= MIN_CPU_SECONDS
    obstacle = find_gpu_obstacle(0 if is_required else MIN_FREE_BYTES) if use_gpu else ""
    if context.all_reduce_mean(float(use_gpu and not obstacle)) == 1:
        return torch.device("cuda")
    if is_required:
        raise InputError(
            f"resources.gpu is true, but {obstacle or 'another worker cannot use its GPU'}. Install a "
            "driver and a CUDA build of torch that support the GPU, or set resources.gpu to auto."
        )
    return torch.device("cpu")


def find_gpu_obstacle(required_bytes: int) -> str:
    """Return why this process cannot train on a GPU, or an empty string if it can.

    Only running a kernel shows that torch's build, the driver and the GPU are compatible.
    """
    try:
        torch.ones(1, device="cuda").add_(1).item()
        free_bytes = torch.cuda.mem_get_info()[0]
    except (AssertionError, RuntimeError) as error:  # a build without CUDA raises AssertionError
        reason = str(error).strip().partition("\n")[0]
        return f"torch {torch.__version__} cannot run on a GPU ({reason})"
    if free_bytes < required_bytes:
        return f"the GPU has {free_bytes:,} bytes free and training needs {required_bytes:,}"
    return ""


def estimate_step_seconds(network: nn.Module, row: Sequence[Tensor], batch_size: int) -> float:
    """Estimate one CPU core's time for a step from the network's size, given a batch of one `row`.

    A timing would be more accurate, but would make the device, and so the result, depend on the load.
    """
    sizes = [parameter.numel() for parameter in network.parameters() if parameter.requires_grad]
    multiplications = sum(sizes)

    def count_convolution(module: Any, inputs: Any, output: Tensor) -> None:
        nonlocal multiplications
        multiplications += output.numel() * module.weight[0].numel()

    convolutions = [module for module in network.modules() if isinstance(module, nn.Conv1d | nn.Conv2d)]
    hooks = [module.register_forward_hook(count_convolution) for module in convolutions]
    if hooks:
        with torch.no_grad():
            network.eval()(*row)
    for hook in hooks:
        hook.remove()
    flops = 6 * multiplications * batch_size  # a multiply-add in the forward pass and two in the backward
    return flops / CPU_FLOPS + sum(sizes) * SECONDS_PER_WEIGHT + len(sizes) * SECONDS_PER_TENSOR
