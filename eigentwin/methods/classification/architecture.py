"""The layer sizes of a classification network, and the keys of its stored weights."""

from __future__ import annotations

from dataclasses import dataclass

from eigentwin.methods.classification.classifier_settings import NetworkSettings
from eigentwin.platform.errors import InputError


class ArchitectureError(InputError):
    """The network's settings do not suit the size of its input."""


@dataclass(frozen=True)
class NetworkArchitecture:
    """The sizes of `copy_count` networks for labels with `class_counts`. A CNN has a `channel_count`."""

    settings: NetworkSettings
    input_count: int
    class_counts: tuple[int, ...]
    copy_count: int = 1
    channel_count: int | None = None

    def count_dense_inputs(self) -> int:
        """Return the width of the first dense layer's input, or raise if the convolutions leave none."""
        if not self.channel_count:
            return self.input_count
        settings = self.settings
        line_count = self.input_count // self.channel_count
        length = line_count
        for _ in settings.filters:
            length = (length - settings.kernel + 1) // settings.pooling
        if length < 1:
            raise ArchitectureError(
                f"method.network: {line_count} lines are too few for {len(settings.filters)} convolutions "
                f"with kernel {settings.kernel} and pooling {settings.pooling}. Give the cnn fewer filters, "
                "or a smaller kernel and pooling."
            )
        return length * settings.filters[-1]

    def get_stored_keys(self) -> dict[str, str]:
        """Return the key in a stored model of each parameter of `NetworkEnsemble`."""
        keys = {}
        for index in range(len(self.settings.filters) if self.channel_count else 0):
            keys[f"convolutions.{index}.weight"] = f"front.{3 * index}.weight"
            keys[f"convolutions.{index}.bias"] = f"front.{3 * index}.bias"
        for index in range(len(self.settings.layers) + 1):
            keys[f"dense_weights.{index}"] = f"back.{3 * index}.weight"
            keys[f"dense_biases.{index}"] = f"back.{3 * index}.bias"
        return keys
