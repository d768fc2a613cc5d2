"""The fully connected network and the 1-D CNN of Scholz et al. (2021), for one label or several.

Independent copies, each with different validation rows, are trained together as one module.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from eigentwin.learning.perceptron import run_perceptron
from eigentwin.methods.classification.architecture import NetworkArchitecture
from eigentwin.methods.classification.samples import Arrays

_ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}
_CACHED_LINES = 20_000
"""On the CPU, rows are convolved in chunks of this many lines, whose activations stay in the cache."""


class NetworkEnsemble(nn.Module):
    """Convolutions, if any, then a perceptron whose outputs are the classes of all labels."""

    def __init__(self, spec: NetworkArchitecture) -> None:
        super().__init__()
        self.spec = spec
        settings = spec.settings
        copy_count = spec.copy_count
        self.convolutions = nn.ModuleList()
        channel_counts = [spec.channel_count, *settings.filters] if spec.channel_count else []
        for index, (inputs, outputs) in enumerate(pairwise(channel_counts)):
            groups = copy_count if index else 1  # all copies read the same spectra
            self.convolutions.append(
                nn.Conv2d(groups * inputs, copy_count * outputs, (1, settings.kernel), groups=groups)
            )
        self.dense_weights = nn.ParameterList()
        self.dense_biases = nn.ParameterList()
        for inputs, outputs in pairwise(
            [spec.count_dense_inputs(), *settings.layers, sum(spec.class_counts)]
        ):
            bound = (6 / (inputs + outputs)) ** 0.5  # Glorot and Bengio (2010), equation 16
            self.dense_weights.append(torch.empty(copy_count, inputs, outputs).uniform_(-bound, bound))
            self.dense_biases.append(torch.zeros(copy_count, 1, outputs))
        self.activation = _ACTIVATIONS[settings.activation]()
        self.dropout = nn.Dropout(settings.dropout)

    def compute_logits(self, x: Tensor) -> Tensor:
        """Return (copies, rows, classes of all labels) for `x` (rows, inputs)."""
        features = self.convolve(x) if self.convolutions else x.expand(self.spec.copy_count, -1, -1)
        layers = zip(self.dense_weights, self.dense_biases, strict=True)
        return run_perceptron(features, layers, lambda values: self.dropout(self.activation(values)))

    def convolve(self, x: Tensor) -> Tensor:
        """Return (copies, rows, features) for `x` (rows, channels * lines).

        Channels-last images of height 1 give the result of `Conv1d` three to four times as fast on a CPU.
        """
        images = x.view(len(x), self.spec.channel_count or 1, 1, -1).clone(memory_format=torch.channels_last)
        chunk_rows = max(1, _CACHED_LINES // (self.spec.copy_count * images.shape[3])) if x.is_cpu else len(x)
        with torch.autocast(x.device.type, torch.bfloat16, self.spec.settings.bfloat16, cache_enabled=False):
            features = torch.cat([self._convolve_images(chunk) for chunk in images.split(chunk_rows)])
        return features.to(x.dtype).reshape(len(x), self.spec.copy_count, -1).transpose(0, 1)

    def _convolve_images(self, images: Tensor) -> Tensor:
        window = (1, self.spec.settings.pooling)
        for convolution in self.convolutions:
            if self.spec.settings.pooling_mode == "max":
                # For a monotonic activation, pooling first gives the same result on fewer values.
                images = self.activation(functional.max_pool2d(convolution(images), window))
            else:
                images = functional.avg_pool2d(self.activation(convolution(images)), window)
        return images

    def forward(self, x: Tensor, classes: Tensor, copy_weights: Tensor) -> Tensor:
        """Return each row's cross entropy, summed over labels and weighted over copies.

        `classes` is (rows, labels), with -1 where a label does not apply; `copy_weights` is (rows, copies).
        """
        label_logits = self.compute_logits(x).permute(1, 2, 0).split(self.spec.class_counts, dim=1)
        losses = [
            functional.cross_entropy(
                logits, y[:, None].expand(copy_weights.shape), ignore_index=-1, reduction="none"
            )
            for logits, y in zip(label_logits, classes.T, strict=True)
        ]
        return (torch.stack(losses).sum(dim=0) * copy_weights).sum(dim=1)


@torch.no_grad()
def convolve_chunks(spec: NetworkArchitecture, weights: Arrays, chunks: list[np.ndarray]) -> list[np.ndarray]:
    """Return a trained CNN's features (copies, rows, features) for each chunk (rows, inputs)."""
    with torch.device("meta"):
        network = NetworkEnsemble(spec).eval()
    network.load_state_dict({name: torch.tensor(values) for name, values in weights.items()}, assign=True)
    return [network.convolve(torch.tensor(chunk)).numpy() for chunk in chunks]
