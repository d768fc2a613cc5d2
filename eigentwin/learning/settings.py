"""The settings of the training loop. Study checks import this module, so it imports no torch."""

from typing import Literal

from pydantic import Field

from eigentwin.platform.settings import Settings

GpuPolicy = bool | Literal["auto"]
"""Whether to train on a GPU. With `auto`, only if one is usable and the training is long enough to gain."""


class TrainingSettings(Settings):
    """The `training` block of a method. The field names are study keys, and are stored with each model.

    `decay` reduces the learning rate to zero along a cosine, or by `step_factor` every `step_epochs`.
    `averaging` is the time constant, in epochs, of the moving average of the weights that is validated.
    Training stops after `patience` epochs without a lower validation loss, and returns the best weights.
    """

    epochs: int = Field(60, ge=1, le=100_000)
    batch: int = Field(256, ge=2)
    optimiser: Literal["adamw", "adagrad", "sgd"] = "adamw"
    learning_rate: float = Field(2e-3, gt=0)
    weight_decay: float = Field(0.01, ge=0)
    decay: Literal["cosine", "step", "none"] = "cosine"
    step_epochs: int = Field(10, ge=1)
    step_factor: float = Field(0.75, gt=0, le=1)
    clip: float = Field(5.0, gt=0)
    averaging: float = Field(1.0, ge=0)
    patience: int = Field(12, ge=1)
    seed: int = Field(0, ge=0, lt=2**32)
