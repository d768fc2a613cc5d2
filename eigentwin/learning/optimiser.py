"""One optimisation step with the fused kernels of `torch.optim`, without host synchronisation.

The functional interface is used because the optimiser classes import torch's compiler, which delays every
worker by over a second (`benchmarks/training.py`), and reject fused AdaGrad on a GPU in torch 2.11.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adagrad import adagrad
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from eigentwin.learning.settings import TrainingSettings

_STATE_NAMES = {
    "adamw": ("exp_avg", "exp_avg_sq", "step"),
    "adagrad": ("sum", "step"),
    "sgd": ("momentum_buffer",),
}
"""The tensors that each optimiser keeps for each parameter, under torch's names."""


class Optimiser:
    """Updates a network's parameters. `state` holds the moments and step counts, by `NAME.PARAMETER`.

    `learning_rate` is a tensor on the parameters' device, so that a captured step reads its current value.
    """

    def __init__(self, network: nn.Module, schedule: TrainingSettings) -> None:
        self._schedule = schedule
        self._parameters = {name: value for name, value in network.named_parameters() if value.requires_grad}
        device = next(network.parameters()).device
        self.learning_rate = torch.tensor(schedule.learning_rate, device=device)
        self.state = {
            f"{kind}.{name}": torch.zeros((), device=device) if kind == "step" else torch.zeros_like(value)
            for kind in _STATE_NAMES[schedule.optimiser]
            for name, value in self._parameters.items()
        }

    def step(self, loss: Tensor) -> None:
        """Descend the gradient of `loss`, with its norm clipped. A non-finite gradient changes nothing."""
        for parameter in self._parameters.values():
            parameter.grad = None
        loss.backward()
        gradients = {name: value.grad for name, value in self._parameters.items() if value.grad is not None}
        with torch.no_grad():
            self._apply_gradients(gradients)

    def _apply_gradients(self, gradients: dict[str, Tensor]) -> None:
        schedule = self._schedule
        parameters: list[Tensor] = [self._parameters[name] for name in gradients]
        grads = list(gradients.values())
        state: list[Any] = [
            [self.state[f"{kind}.{name}"] for name in gradients] for kind in _STATE_NAMES[schedule.optimiser]
        ]
        norm = nn.utils.get_total_norm(grads)
        options: dict[str, Any] = {
            "lr": self.learning_rate,
            "weight_decay": schedule.weight_decay,
            "maximize": False,
            "fused": True,
            # The kernels divide the gradients by `grad_scale`, and skip the update if `found_inf` is 1.
            "grad_scale": (norm / schedule.clip).clamp(min=1),
            "found_inf": (~norm.isfinite()).float(),
        }
        if schedule.optimiser == "adamw":
            options |= {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
            adamw(parameters, grads, state[0], state[1], [], state[2], **options)
        elif schedule.optimiser == "adagrad":
            adagrad(parameters, grads, state[0], state[1], lr_decay=0, eps=1e-10, **options)
        else:
            sgd(parameters, grads, state[0], momentum=0.9, dampening=0, nesterov=False, **options)
