"""The conditional invertible networks, built from FrEIA modules."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import numpy as np
import torch
from FrEIA.framework import SequenceINN
from FrEIA.modules import InvertibleModule
from torch import Tensor, nn

from eigentwin.learning.context import CheckpointWriter, EpochRecord, LocalContext
from eigentwin.learning.training import Training, TrainingResult, train
from eigentwin.methods.updating.options import Network
from eigentwin.methods.updating.splines import apply_spline

FEW_TARGETS = 20
"""Up to this count the couplings are splines, which fit curved and multimodal posteriors; then affine."""


class Flow(nn.Module):
    """`inn` maps z (rows, targets) to a standard normal, given the conditions that `embed` gives.

    It may take only the leading columns of z. The others stay as they are.
    """

    inn: SequenceINN

    def embed(self, features: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def _map(self, values: Tensor, conditions: list[Tensor], rev: bool = False) -> tuple[Tensor, Tensor]:
        (count,) = self.inn.shapes[0]
        transformed, log_jacobian = self.inn(values[:, :count], conditions, rev=rev)
        return torch.cat([transformed, values[:, count:]], dim=1), log_jacobian

    def forward(self, z: Tensor, features: Tensor) -> Tensor:
        """The negative log likelihood of each row, per target, up to a constant."""
        normal, log_jacobian = self._map(z, self.embed(features))
        return (0.5 * (normal**2).sum(dim=1) - log_jacobian) / z.shape[1]

    @torch.no_grad()
    def normal(self, z: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Map each row of z (rows, targets) to the standard normal base distribution."""
        return self._map(torch.from_numpy(z), self.embed(torch.from_numpy(features)))[0].numpy()

    @torch.no_grad()
    def invert(
        self, normal: np.ndarray, features: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """z for standard normal draws, each given the features in `rows`, and log |d normal / dz|."""
        conditions = [condition[rows] for condition in self.embed(torch.from_numpy(features))]
        z, log_jacobian = self._map(torch.from_numpy(normal).float(), conditions, rev=True)
        return z.double().numpy(), -log_jacobian.double().numpy()


def build_trained_flow(training: Training, trained: TrainingResult) -> Flow:
    """Return the trained flow. A default flow stays the identity unless training lowered its loss."""
    flow = cast(Flow, training.build())
    if not isinstance(flow, DefaultFlow) or trained.loss < 0.5 * np.mean(training.validation[0][:] ** 2):
        flow.load_state_dict(trained.weights)
    return flow.eval()


def train_here(training: Training, advance: Callable[[int], None]) -> Flow:
    """Train an auxiliary flow in this process, calling `advance` after every epoch."""

    class ProgressContext(LocalContext):
        def report(self, record: EpochRecord, save: CheckpointWriter, is_last: bool) -> None:
            skipped_epochs = training.schedule.epochs - int(record["epoch"]) if is_last else 0
            advance(1 + skipped_epochs)

    return build_trained_flow(training, train(training, ProgressContext()))


class Coupling(InvertibleModule):
    """Moves the `active` coordinates, given the others, by a rational-quadratic spline or an affine map.

    Unlike FrEIA's own couplings it starts as the identity, and works with no other coordinates at all.
    """

    def __init__(
        self, dims_in: list[tuple[int]], dims_c: list[tuple[int]], active: np.ndarray, width: int, bins: int
    ) -> None:
        super().__init__(dims_in, dims_c)
        self.active: Tensor
        self.passive: Tensor
        self.register_buffer("active", torch.from_numpy(np.flatnonzero(active)))
        self.register_buffer("passive", torch.from_numpy(np.flatnonzero(~active)))
        self.bins = bins
        output_layer = nn.Linear(width, len(self.active) * (3 * bins - 1 if bins else 2))
        nn.init.zeros_(output_layer.weight)
        nn.init.zeros_(output_layer.bias)
        hidden = [nn.Linear(width, width), nn.SiLU()] if bins else []
        self.subnet = nn.Sequential(
            nn.Linear(len(self.passive) + dims_c[0][0], width), nn.SiLU(), *hidden, output_layer
        )

    def forward(
        self, x: Sequence[Tensor], c: Sequence[Tensor], rev: bool = False, jac: bool = True
    ) -> tuple[tuple[Tensor], Tensor]:
        active_values = x[0].index_select(1, self.active)
        output = self.subnet(torch.cat([x[0].index_select(1, self.passive), c[0]], dim=1))
        if self.bins:
            transformed, log_scale = apply_spline(
                active_values.T, output.T.contiguous().unflatten(0, (len(self.active), -1)), rev
            )
            transformed = transformed.T
            log_scale = log_scale.T
        else:
            shift, raw_log_scale = output.chunk(2, dim=1)
            log_scale = 5 * torch.tanh(raw_log_scale / 5)
            transformed = (
                active_values * torch.exp(-log_scale) + shift
                if rev
                else (active_values - shift) * torch.exp(log_scale)
            )
        return (x[0].index_copy(1, self.active, transformed),), log_scale.sum(dim=1) * (-1 if rev else 1)

    def output_dims(self, input_dims: list[tuple[int]]) -> list[tuple[int]]:
        return input_dims


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class DefaultFlow(Flow):
    """A residual embedding, an affine map of every target, then couplings on halves of them."""

    def __init__(self, targets: int, features: int, network: Network) -> None:
        super().__init__()
        has_few_targets = targets <= FEW_TARGETS
        default_size = (
            {"width": 64, "depth": 2, "couplings": 6, "bins": 10}
            if has_few_targets
            else {"width": 64, "depth": 1, "couplings": 2, "bins": 0}
        )
        size = default_size | network.model_dump(exclude_none=True)
        width = size["width"]
        blocks = [
            Residual(
                nn.Linear(width, 2 * width),
                nn.SiLU(),
                nn.Dropout(network.dropout),
                nn.Linear(2 * width, width),
            )
            for _ in range(size["depth"])
        ]
        self.embedding = nn.Sequential(nn.Linear(features, width), *blocks)
        self.inn = SequenceINN(targets)
        append_coupling = partial(self.inn.append, Coupling, cond=0, cond_shape=(width,), width=width)
        append_coupling(active=np.ones(targets, dtype=bool), bins=0)
        for index in range(size["couplings"]):
            # Each pair of couplings splits the targets by another binary digit, so that any two interact.
            digit = index // 2 % max(1, (targets - 1).bit_length())
            active = (np.arange(targets) >> digit) % 2 == index % 2
            append_coupling(active=active | (targets == 1), bins=size["bins"])

    def embed(self, features: Tensor) -> list[Tensor]:
        return [self.embedding(features)]
