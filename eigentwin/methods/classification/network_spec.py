"""Building a network, and inference from its stored weights. A dense network needs no torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from eigentwin.learning.perceptron import run_perceptron
from eigentwin.methods.classification.architecture import NetworkArchitecture
from eigentwin.methods.classification.samples import Arrays

if TYPE_CHECKING:
    from eigentwin.methods.classification.networks import NetworkEnsemble

_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: x.clip(0),
    "silu": lambda x: x * expit(x),
    "tanh": np.tanh,
    "sigmoid": expit,
}
_CHUNK_ROWS = 128


class NetworkSpec(NetworkArchitecture):
    """An architecture that builds its torch module when called, and evaluates stored weights."""

    def __call__(self) -> NetworkEnsemble:
        from eigentwin.methods.classification.networks import NetworkEnsemble

        return NetworkEnsemble(self)

    def compute_logits(self, stored_weights: Arrays, x: np.ndarray) -> list[np.ndarray]:
        """Return (copies, rows, classes) for each label, given features `x` (rows, inputs)."""
        weights = {name: stored_weights[key] for name, key in self.get_stored_keys().items()}
        chunks = np.split(x, range(_CHUNK_ROWS, len(x), _CHUNK_ROWS))
        if self.channel_count:
            from eigentwin.methods.classification.networks import convolve_chunks

            chunks = convolve_chunks(self, weights, chunks)
        layers = [
            (weights[f"dense_weights.{index}"], weights[f"dense_biases.{index}"])
            for index in range(len(self.settings.layers) + 1)
        ]
        activate = _ACTIVATIONS[self.settings.activation]
        logits = [run_perceptron(chunk, layers, activate) for chunk in chunks]
        return np.dsplit(np.concatenate(logits, axis=1, dtype=float), np.cumsum(self.class_counts)[:-1])
