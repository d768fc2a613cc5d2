"""The settings of one classifier, and the built-in presets. The field names are study keys."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from eigentwin.learning.settings import TrainingSettings
from eigentwin.platform.mappings import merge_nested
from eigentwin.platform.settings import Settings

Member = Literal["discriminant", "logistic", "kernel", "dense", "cnn"]
Reduction = Literal[
    "auto", "standard", "peaks", "splits", "lines", "none", "every-30th", "pca", "kpca", "pca-lda", "svd-lda"
]
NETWORKS = ("dense", "cnn")
_Width = Annotated[int, Field(ge=1, le=8192)]


class NetworkSettings(Settings):
    """`layers` are the hidden dense layers. A cnn first convolves and pools once for each of `filters`."""

    layers: list[_Width] = Field([128, 128], max_length=16)
    activation: Literal["relu", "silu", "tanh", "sigmoid"] = "silu"
    dropout: float = Field(0.0, ge=0, lt=1)
    filters: list[_Width] = Field([40, 40, 20], min_length=1, max_length=8)
    kernel: int = Field(9, ge=1, le=255)
    pooling: int = Field(6, ge=1, le=64)
    pooling_mode: Literal["max", "mean"] = "max"
    shared: bool = True
    """Whether one network predicts all labels, or each label has a separate one."""
    bfloat16: bool = False
    """Whether a cnn convolves in 16 bits. That is faster only on processors that are built for it."""


class ClassifierSettings(Settings):
    """The `members` are fitted separately, and their probabilities are blended.

    `readings` keeps only these arrays or single readings. `holdouts` is how many of the five inner folds
    are held out in turn, to select, blend and calibrate the members. `by_label` overrides `network` and
    `training` for single labels.
    """

    members: list[Member] = Field(["discriminant", "kernel", "dense"], min_length=1)
    reduction: Reduction = "auto"
    readings: list[str] | None = Field(None, min_length=1)
    augment: bool = False
    holdouts: int = Field(5, ge=1, le=5)
    network: NetworkSettings = NetworkSettings()
    training: TrainingSettings = TrainingSettings(
        epochs=40, batch=64, learning_rate=5e-3, weight_decay=0.05, patience=40
    )
    by_label: dict[str, dict[Literal["network", "training"], dict[str, Any]]] = Field({})

    @model_validator(mode="before")
    @classmethod
    def _select_members_after_lda(cls, values: Any) -> Any:
        """The paper's reductions that end in LDA are always followed by logistic regression alone."""
        ends_in_lda = isinstance(values, dict) and str(values.get("reduction")).endswith("-lda")
        return values | {"members": ["logistic"]} if ends_in_lda else values

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if len(set(self.members)) < len(self.members):
            raise ValueError(f"members is {self.members}. Name each member once")
        if "cnn" in self.members and self.reduction not in ("auto", "standard", "none"):
            raise ValueError(
                f"a cnn reads the lines in their order, which reduction: {self.reduction} loses. "
                "Use auto, standard or none"
            )
        if self.by_label and self.network.shared:
            raise ValueError("by_label needs a network for each label. Set network.shared to false")
        for label in self.by_label:
            self.get_label_settings(label)
        return self

    def get_label_settings(self, label: str) -> tuple[NetworkSettings, TrainingSettings]:
        """Return `network` and `training` with the overrides of `label`."""
        changes = self.by_label.get(label, {})
        return (
            NetworkSettings(**self.network.dump() | changes.get("network", {})),
            TrainingSettings(**self.training.dump() | changes.get("training", {})),
        )


# Scholz et al., Sensors 21(6):2005, 2021, Table 2. Adam is AdamW without decay.
_ADAM = {"epochs": 100, "batch": 64, "weight_decay": 0, "decay": "none", "averaging": 0, "clip": 1e6}
_PAPER = {"reduction": "none", "holdouts": 1, "training": _ADAM | {"patience": 100}}
_PAPER_NETWORK = {"activation": "relu", "shared": False}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {"training": ClassifierSettings.model_fields["training"].default.dump()},
    # The best trial of benchmarks/searches/rotor-cnn-cpu.yaml, rounded.
    "tuned-cnn": {
        "members": ["cnn"],
        "reduction": "standard",
        "holdouts": 1,
        "network": {"filters": [8, 8], "pooling": 8, "pooling_mode": "mean", "layers": [], "dropout": 0.08},
        "training": {
            "epochs": 30,
            "batch": 64,
            "learning_rate": 4.4e-3,
            "weight_decay": 0.18,
            "patience": 30,
        },
    },
    "logistic": {"members": ["logistic"], "reduction": "standard"},
    "paper": merge_nested(
        _PAPER,
        {
            "members": ["dense"],
            "network": _PAPER_NETWORK | {"layers": [1000, 100, 100]},
            "training": {"learning_rate": 1e-4},
        },
    ),
    "paper-cnn": merge_nested(
        _PAPER,
        {
            "members": ["cnn"],
            "network": _PAPER_NETWORK | {"layers": [20]},
            "training": {"learning_rate": 1e-3},
        },
    ),
}
