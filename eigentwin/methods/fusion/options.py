"""The keys of the `fusion` method block. They are study keys, and are stored with each model."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from eigentwin.platform.settings import Settings

MAX_POINTS = 10_000
MIN_ROSETTES = 4
"""The baselines fuse von Mises stress, and their trends need this many rosettes."""
TYPICAL_MODEL_ERROR = 0.1
"""The relative error that a single finite-element solve is expected to have against a real structure."""
Preset = Literal["default", "paper", "cokriging", "hybrid", "additive", "multiplicative", "gauges"]


class TransferNetworkSettings(Settings):
    """The transfer-learning network. The defaults are the protocol and the values of Xu et al. (2023).

    Attributes:
        first_width, last_width, depth: the hidden layers, whose widths taper linearly.
        optimiser: SGD with momentum at a constant `learning_rate`, or AdamW with cosine decay.
        steps: the pre-training steps.
        fields: how many simulated fields pre-training fits, each with its own output. 1 is the nominal one.
        gauged_fraction: the least fraction of the pre-training points that lies on faces with gauges.
        reinitialise: whether fine-tuning starts from a random last hidden layer, or from the pre-trained one.
        tuning_steps, tuning_rate: the fine-tuning steps, and their fraction of `learning_rate`.
    """

    learning_rate: float = Field(default=0.0015, gt=0, le=1)
    first_width: int = Field(default=100, ge=2, le=2048)
    last_width: int = Field(default=50, ge=2, le=2048)
    depth: int = Field(default=6, ge=2, le=16)
    dropout: float = Field(default=0.4, ge=0, lt=1)
    optimiser: Literal["sgd", "adamw"] = "sgd"
    steps: int = Field(default=1000, ge=1, le=100_000)
    fields: int = Field(default=1, ge=1, le=256)
    gauged_fraction: float = Field(default=0.0, ge=0, le=1)
    reinitialise: bool = True
    tuning_steps: int = Field(default=300, ge=1, le=100_000)
    tuning_rate: float = Field(default=0.5, gt=0, le=1)


class RealMeasurement(Settings):
    """One real measurement, by column name, on which the report cross-validates every method."""

    readings: dict[str, float]
    source: str = "the study file"
    caveat: str = ""


class FusionOptions(Settings):
    """The options of a fusion.

    Attributes:
        preset: the method that predicts.
        compare: the baselines that the report scores beside it.
        hot_spot_length_m: the length over which the hot spot's stress is averaged. None disables averaging.
        model_error: the simulation's relative error beyond what its parameters span. `auto` infers it from
            each measurement, and a number fixes its expected size.
        layout_error: the expected relative error in the gauge layout's size. 0 for measured positions.
        rank: the number of principal components of the ensemble.
        points: the numbers of simulated points that the baselines are trained on. The first is used for
            predictions; the others are scored on the `measured` readings only.
    """

    preset: Preset = "default"
    compare: list[Preset] = Field([])
    hot_spot_length_m: float | None = Field(default=None, gt=0)
    model_error: Literal["auto"] | Annotated[float, Field(ge=0, le=1)] = "auto"
    layout_error: float = Field(default=0.0, ge=0, le=0.5)
    rank: int = Field(default=20, ge=0, le=200)
    points: list[Annotated[int, Field(ge=20, le=MAX_POINTS)]] = Field([1500], min_length=1, max_length=5)
    network: TransferNetworkSettings = TransferNetworkSettings()
    measured: RealMeasurement | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)

    @property
    def presets(self) -> list[str]:
        """The presets that are scored, starting with the one that predicts."""
        return list(dict.fromkeys([self.preset, *self.compare, "simulation"]))
