"""The keys of the `classification` method block, their validation and their defaults."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from eigentwin.methods.classification.classifier_settings import NETWORKS, PRESETS, ClassifierSettings
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.mappings import merge_nested
from eigentwin.platform.method import Cases, Gate, MethodSettings, Range
from eigentwin.platform.protocols import Label
from eigentwin.platform.study.loader import validate

if TYPE_CHECKING:
    from eigentwin.methods.classification.samples import Samples
    from eigentwin.platform.study.definition import Study

MAX_VALUES = 500_000_000
MIN_TEST_CASES = 30
"""The default gate. With fewer cases, even a perfect accuracy has a 95 % interval that reaches below 89 %."""
_CNN_SPACE = {
    "network.filters": Range(choice=[[8, 8], [16, 16], [8, 8, 8], [16, 16, 16], [40, 40, 20]]),
    "network.kernel": Range(choice=[3, 9, 17]),
    "network.pooling": Range(choice=[3, 4, 6, 8]),
    "network.pooling_mode": Range(choice=["max", "mean"]),
    "network.layers": Range(choice=[[], [20], [128]]),
}


class ClassificationOptions(MethodSettings, ClassifierSettings):
    """The keys of `ClassifierSettings` override `preset`. `presets` overrides built-in ones and adds more.

    `compare` names presets to score in the same folds. `grouped: false` shuffles single cases into the folds,
    which inflates the scores. `breakdown` gives the edges of bands of a quantity that are scored separately.
    """

    kind: Literal["classification"] = "classification"
    cross_validates: ClassVar[bool] = True
    preset: str = "default"
    presets: dict[str, dict[str, Any]] = Field({})
    compare: list[str] = Field([])
    labels: list[str] | None = Field(None, min_length=1)
    folds: int = Field(5, ge=2, le=50)
    grouped: bool = True
    miss_rate: float = Field(0.01, gt=0, le=0.5)
    breakdown: dict[str, list[float]] = Field({})
    seed: int = Field(0, ge=0, lt=2**32)

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        name = values.get("preset", "default")
        study_presets = values.get("presets", {})
        is_well_formed = isinstance(study_presets, dict) and all(
            isinstance(preset, dict) for preset in study_presets.values()
        )
        return (
            merge_nested(_resolve_preset(name, study_presets), values)
            if is_well_formed and isinstance(name, str)
            else values
        )

    @model_validator(mode="after")
    def _validate_presets(self) -> Self:
        for name in [*self.presets, *self.compare]:
            self.get_preset(name)
        for name, edges in self.breakdown.items():
            if not edges or edges != sorted(set(edges)):
                raise ValueError(f"breakdown.{name} is {edges}. Give its edges in increasing order")
        return self

    def get_preset(self, name: str) -> ClassifierSettings:
        """Return a preset with the study's overrides."""
        return validate(ClassifierSettings, _resolve_preset(name, self.presets), ("presets", name))

    def select_labels(self, study: Study) -> dict[str, Label]:
        """Return the labels to learn."""
        labels = study.settings.simulator.labels()
        if not labels:
            raise InputError("method.kind: this simulator has no labels to classify. Use kind: updating.")
        if name := _find_unknown(self.labels or (), labels):
            raise InputError(f"method.labels: the simulator has no label '{name}'. {suggest(name, labels)}")
        return {name: labels[name] for name in self.labels or labels}

    def measure(self, study: Study, cases: Cases) -> Samples:
        """Return one noisy measurement of each case, with its classes and, if `grouped`, its group."""
        from eigentwin.methods.classification.samples import Samples

        samples = Samples.measure(cases, study.instrument, self.select_labels(study), self.seed)
        return samples if self.grouped else samples.drop_groups()

    def check(self, study: Study) -> None:
        self.select_labels(study)
        layout = study.instrument.layout
        labels = study.settings.simulator.labels()
        presets = [self, *map(self.get_preset, self.compare)]
        for preset in presets:
            if name := _find_unknown(preset.readings or (), [*layout, *study.instrument.labels]):
                raise InputError(f"method.readings: the instrument has no '{name}'. {suggest(name, layout)}")
            if name := _find_unknown(preset.by_label, labels):
                raise InputError(f"method.by_label.{name}: no such label. {suggest(name, labels)}")
        quantities = study.flatten_states(study.compute_quantities(study.space.nominal[None], study.nominal))
        scalars = [*study.parameters, *(name for name, values in quantities.items() if values.ndim == 1)]
        if name := _find_unknown(self.breakdown, scalars):
            raise InputError(f"method.breakdown.{name}: no such scalar. {suggest(name, scalars)}")
        case_count = study.rows * (study.settings.simulator.states() or 1)
        case_count *= 11 if any(preset.augment for preset in presets) else 1
        if case_count * len(study.instrument.labels) > MAX_VALUES:
            raise InputError(
                f"design: {case_count:,} cases of {len(study.instrument.labels):,} readings are past the "
                f"limit of {MAX_VALUES:,} values. Ask for fewer rows or readings."
            )

    def quantities(self, study: Study) -> list[str]:
        return [
            *self.select_labels(study),
            *(name for name in self.breakdown if name not in study.parameters),
        ]

    def truths(self, study: Study) -> list[str]:
        return list(self.select_labels(study))

    def scores(self, study: Study) -> list[str]:
        labels = self.select_labels(study)
        ends = ("", "_low", "_high")
        accuracies = [f"accuracy_{label}{end}" for label in labels for end in ends]
        misses, false_alarms = ([f"{rate}_rate{end}" for end in ends] for rate in ("miss", "false_alarm"))
        kinds = ("chance", "sensitivity", "specificity", "log_loss", "calibration_error")
        scopes = ["", "test.", *(f"{name}." for name in self.compare)]
        bands = [f"{name}_{n + 1}." for name, edges in self.breakdown.items() for n in range(len(edges) + 1)]
        return [
            *(scope + name for scope in scopes for name in ["accuracy", *accuracies]),
            *(band + name for band in bands for name in accuracies + misses),
            *(f"{kind}_{label}" for kind in kinds for label in labels),
            *misses,
            *false_alarms,
            "unfamiliar_rate",
            "test_cases",
            "skill_low",
            "overconfidence_low",
        ]

    def gates(self) -> dict[str, Gate]:
        return {
            "test_cases": Gate(min=MIN_TEST_CASES),
            "skill_low": Gate(min=0.01),
            "overconfidence_low": Gate(max=0.05),
        }

    def trains(self) -> bool:
        return bool(set(self.members) & set(NETWORKS))

    def search_space(self) -> dict[str, Range]:
        if not self.trains():
            return {"reduction": Range(choice=["auto", "lines", "pca", "kpca"])}
        rate = self.training.learning_rate
        return {
            "training.learning_rate": Range(loguniform=(rate / 10, rate * 10)),
            "training.weight_decay": Range(loguniform=(1e-4, 1.0)),
            "network.dropout": Range(uniform=(0.0, 0.5)),
            **(_CNN_SPACE if "cnn" in self.members else {}),
        }


def _find_unknown(names: Iterable[str], valid_names: Iterable[str]) -> str | None:
    """Return the first of `names`, in sorted order, that is not valid. An empty name is returned quoted."""
    unknown_names = sorted(set(names) - set(valid_names))
    return (unknown_names[0] or '""') if unknown_names else None


def _resolve_preset(name: str, study_presets: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """A study's preset extends the one that it names as its `base`, or the built-in one of its name."""
    if name not in study_presets and name not in PRESETS:
        raise ValueError(f"there is no preset '{name}'. {suggest(name, [*PRESETS, *study_presets])}")
    changes = dict(study_presets.get(name, {}))
    if (base := str(changes.pop("base", name))) == name:
        return merge_nested(PRESETS.get(name, PRESETS["default"]), changes)
    return merge_nested(
        _resolve_preset(base, {key: value for key, value in study_presets.items() if key != name}), changes
    )
