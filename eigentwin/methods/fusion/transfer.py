"""The transfer-learning network of Xu et al. (2023): from position to von Mises stress.

It is pre-trained on points of the simulation. For each measurement the early layers stay frozen, and the last
hidden layer and the output layer are fine-tuned on the gauges at a lower learning rate.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from eigentwin.learning.settings import TrainingSettings
from eigentwin.learning.training import Training, train
from eigentwin.methods.fusion.baselines import MisesFuser, RosetteData, select_source_locations
from eigentwin.methods.fusion.domain import Domain
from eigentwin.methods.fusion.field_prior import normalise_members
from eigentwin.methods.fusion.options import FusionOptions, TransferNetworkSettings
from eigentwin.platform.fields import mises
from eigentwin.platform.method import Services

BATCH_SIZE = 256
EPOCH_COUNT = 10
"""A worker's report of an epoch costs more than a pass over so few points, so an epoch takes several."""
MOMENTUM = 0.9
MAX_GRADIENT = 1.0
"""Fine-tuning clips each component of the gradient to this."""
MAX_HEAD_WEIGHTS = 2**22
"""Weights in one batch of heads, which bounds the memory of fine-tuning."""


class StressNetwork(nn.Module):
    """A multilayer perceptron from `axis_count` coordinates to the stress of `field_count` fields."""

    def __init__(self, settings: TransferNetworkSettings, axis_count: int, field_count: int) -> None:
        super().__init__()
        widths = np.linspace(settings.first_width, settings.last_width, settings.depth).round().astype(int)
        self.hidden = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([axis_count, *widths.tolist()]))
        for layer in self.hidden:
            nn.init.kaiming_uniform_(layer.get_parameter("weight"), nonlinearity="relu")
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(widths[-1], field_count)

    def compute_features(self, positions: Tensor, layer_count: int) -> Tensor:
        """Return the activations (rows, width) after `layer_count` hidden layers."""
        features = positions
        for index in range(layer_count):
            features = self.dropout(self.hidden[index](features).relu())
        return features

    def forward(self, positions: Tensor, stresses: Tensor) -> Tensor:
        """Return the mean squared error (rows,) against `stresses` (rows, fields)."""
        predicted = self.output(self.compute_features(positions, len(self.hidden)))
        return (predicted - stresses).square().mean(dim=1)


def compute_source_fields(domain: Domain, stresses: np.ndarray) -> np.ndarray:
    """Return von Mises fields (fields, locations) at the nominal load: the nominal one, then `stresses`."""
    if not len(stresses):
        return domain.nominal_mises[None]
    return np.vstack([domain.nominal_mises, *map(mises, normalise_members(domain, stresses)[0])])


def build_pretraining(
    domain: Domain, source_fields: np.ndarray, point_count: int, options: FusionOptions
) -> Training:
    """Return the training on `point_count` locations of the first `network.fields` of `source_fields`."""
    network = options.network
    source = _select_training_locations(domain, point_count, network.gauged_fraction, options.seed)
    validation = _select_training_locations(
        domain, point_count // 2, network.gauged_fraction, options.seed + 1
    )
    if len(unused := np.setdiff1d(validation, source)):
        validation = unused
    mean, std = _get_stress_scaling(domain)
    targets = ((source_fields[: network.fields].T - mean) / std).astype(np.float32)
    positions = _standardise_positions(domain)
    source = np.tile(source, math.ceil(network.steps / EPOCH_COUNT * BATCH_SIZE / len(source)))
    epoch_count = max(1, round(network.steps / max(1, len(source) // BATCH_SIZE)))
    schedule = TrainingSettings.model_validate(
        {
            "epochs": epoch_count,
            "patience": epoch_count,
            "batch": BATCH_SIZE,
            "optimiser": network.optimiser,
            "learning_rate": network.learning_rate,
            "weight_decay": 0,
            "decay": "cosine" if network.optimiser == "adamw" else "none",
            "averaging": 0,
            "seed": options.seed,
        }
    )
    return Training(
        partial(StressNetwork, network, positions.shape[1], targets.shape[1]),
        (positions[source], targets[source]),
        (positions[validation], targets[validation]),
        schedule,
    )


class TransferNetwork(MisesFuser):
    """The pre-trained network. Its state holds the weights, with the nominal field's output alone."""

    def __init__(self, domain: Domain, state: dict[str, np.ndarray], options: FusionOptions) -> None:
        super().__init__(domain, state)
        self.settings = options.network
        self.seed = options.seed
        self.network = StressNetwork(self.settings, domain.unit_positions.shape[1], 1).eval()
        stored_keys = _get_stored_keys(self.settings.depth)
        self.network.load_state_dict({name: torch.tensor(state[key]) for name, key in stored_keys.items()})

    @classmethod
    def fit(
        cls,
        domain: Domain,
        source_fields: np.ndarray,
        point_count: int,
        options: FusionOptions,
        services: Services,
    ) -> TransferNetwork:
        """Pre-train on `source_fields` (fields, locations), as `compute_source_fields` returns them."""
        training = build_pretraining(domain, source_fields, point_count, options)
        weights = dict((services.trainer or train)(training).weights)
        for name in ("output.weight", "output.bias"):
            weights[name] = weights[name][:1]
        stored_keys = _get_stored_keys(options.network.depth)
        return cls(domain, {key: weights[name].numpy() for name, key in stored_keys.items()}, options)

    @cached_property
    def _features(self) -> Tensor:
        """(locations, width): the output of the frozen layers."""
        positions = torch.from_numpy(_standardise_positions(self.domain))
        with torch.no_grad():
            return self.network.compute_features(positions, self.settings.depth - 1)

    def correct_fields(self, cases: Sequence[RosetteData], locations: slice) -> list[np.ndarray]:
        """Fine-tune one head per case. The heads are independent, and are trained as one batch."""
        mean, std = _get_stress_scaling(self.domain)
        gauge_slice = self.domain.gauge_slice
        targets = np.full((len(cases), gauge_slice.stop - gauge_slice.start), np.nan, np.float32)
        for row, case in zip(targets, cases, strict=True):
            row[case.indices - gauge_slice.start] = (case.stresses - mean) / std
        initial = self._initialise_head()
        fields = []
        for batch in torch.from_numpy(targets).split(
            1 + MAX_HEAD_WEIGHTS // initial["hidden_weight"].numel()
        ):
            heads = fine_tune_heads(initial, self._features[gauge_slice], batch, self.settings)
            for index in range(len(batch)):
                head = {name: values[index : index + 1] for name, values in heads.items()}
                fields.append(mean + std * _apply_heads(head, self._features[locations])[0].numpy())
        return fields

    def _initialise_head(self) -> dict[str, Tensor]:
        weights = self.network.state_dict()
        hidden_weight = weights[f"hidden.{self.settings.depth - 1}.weight"]
        hidden_bias = weights[f"hidden.{self.settings.depth - 1}.bias"]
        if self.settings.reinitialise:
            generator = torch.Generator().manual_seed(self.seed)
            hidden_weight = torch.empty_like(hidden_weight)
            nn.init.kaiming_uniform_(hidden_weight, nonlinearity="relu", generator=generator)
            hidden_bias = torch.zeros_like(hidden_bias)
        return {
            "hidden_weight": hidden_weight,
            "hidden_bias": hidden_bias[:, None],
            "output_weight": weights["output.weight"],
            "output_bias": weights["output.bias"][:, None],
        }


def fine_tune_heads(
    initial: Mapping[str, Tensor], features: Tensor, targets: Tensor, settings: TransferNetworkSettings
) -> dict[str, Tensor]:
    """Fit one copy of the `initial` head to each row of `targets` (heads, gauges), by SGD with momentum.

    `features` is (gauges, width), and NaN marks an unused target. Each weight gains a leading axis of heads.
    """
    heads = {name: value.repeat(len(targets), 1, 1).requires_grad_() for name, value in initial.items()}
    is_observed = targets.isfinite()
    loss_weights = is_observed / is_observed.sum(dim=1, keepdim=True)
    targets = targets.nan_to_num()
    optimiser = torch.optim.SGD(heads.values(), settings.tuning_rate * settings.learning_rate, MOMENTUM)
    for _ in range(settings.tuning_steps):
        optimiser.zero_grad()
        (loss_weights * (_apply_heads(heads, features) - targets).square()).sum().backward()
        nn.utils.clip_grad_value_(heads.values(), MAX_GRADIENT)
        optimiser.step()
    return {name: value.detach() for name, value in heads.items()}


def _apply_heads(heads: Mapping[str, Tensor], features: Tensor) -> Tensor:
    """Return each head's output (heads, rows) for `features` (rows, width)."""
    activations = (heads["hidden_weight"] @ features.T + heads["hidden_bias"]).relu()
    return (heads["output_weight"] @ activations + heads["output_bias"])[:, 0]


def _get_stored_keys(depth: int) -> dict[str, str]:
    """Return the key in a stored model of each parameter of `StressNetwork`."""
    layers = {f"hidden.{index}": f"early.{index}.0" for index in range(depth - 1)}
    layers |= {f"hidden.{depth - 1}": "head.0.0", "output": "head.1"}
    return {f"{name}.{part}": f"{key}.{part}" for name, key in layers.items() for part in ("weight", "bias")}


def _select_training_locations(domain: Domain, count: int, gauged_fraction: float, seed: int) -> np.ndarray:
    on_gauged_faces = np.flatnonzero(np.isin(domain.mesh.face, domain.gauge_faces))
    gauged_count = min(round(gauged_fraction * count), len(on_gauged_faces))
    anywhere = select_source_locations(domain, count - gauged_count, seed)
    return np.union1d(anywhere, domain.sample_points(gauged_count, seed, on_gauged_faces))


def _standardise_positions(domain: Domain) -> np.ndarray:
    positions = domain.unit_positions
    return ((positions - positions.mean(axis=0)) / positions.std(axis=0)).astype(np.float32)


def _get_stress_scaling(domain: Domain) -> tuple[float, float]:
    """Return the mean and the standard deviation of the nominal field, at least 1 % of the mean."""
    mean = float(domain.nominal_mises.mean())
    return mean, max(float(domain.nominal_mises.std()), 0.01 * mean)
