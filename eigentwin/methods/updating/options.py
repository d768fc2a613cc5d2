"""The keys of the `updating` method block, their validation and their defaults."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from eigentwin.instruments.noise import split_noise_std
from eigentwin.learning.settings import TrainingSettings
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.method import Gate, MethodSettings, Range
from eigentwin.platform.settings import Settings

if TYPE_CHECKING:
    from eigentwin.platform.instrument import Instrument
    from eigentwin.platform.study.definition import Study

MAX_READINGS = 6000
MIN_ROWS = 50
MAX_MODEL_ERROR = 0.5
MAX_CORRELATED_SOLVES = 2000
MIN_SKILL = 0.02
"""The CRPS skill that Monte Carlo error can give a model that returns the prior."""
RESIMULATED = 1000
RESIMULATION_S = 120.0
"""By default a user's solver is not kept busy for longer than this, one solve after another."""
SCORES = (
    *("coverage_90", "coverage_90_*", "tarp_gap", "false_alarms", "test_cases", "r2_mean", "rmse"),
    *(
        "skill",
        "skill_lower",
        "flow_gain",
        "surrogate_gain",
        "stated_noise_coverage_90",
        "model_error_alarms",
    ),
    *("r2_above_0.9", "r2_above_0.5", "ambiguous_pairs", "selected", "gain_from_twice_the_solves"),
    *(
        f"{trial}_{n}"
        for trial in ("noisier", "incomplete")
        for n in ("r2_above_0.9", "coverage_90", "alarms")
    ),
    *("median_error_*", "resimulated_*", "not_updated_*"),
)
BOUND_SCORES = ("median_error", "low_holds", "low_holds_upper", "low_gap")
SCHEDULES: dict[str, dict[str, Any]] = {
    "default": {"learning_rate": 0.005},
    "paper": {
        "epochs": 150,
        "batch": 64,
        "optimiser": "adagrad",
        "learning_rate": 0.3,
        "weight_decay": 0.0,
        "decay": "step",
        "clip": 0.01,
        "averaging": 0.0,
        "patience": 150,
    },
}


class Network(Settings):
    """The default preset's flow. What is left out follows from the number of targets.

    `initialisation` is for `preset: paper` alone: the authors' N(0, 0.02), or torch's and FrEIA's defaults.
    """

    width: int | None = Field(None, ge=4, le=4096)
    depth: int | None = Field(None, ge=0, le=32)
    couplings: int | None = Field(None, ge=0, le=64)
    bins: int | None = Field(None, ge=0, le=128)
    dropout: float = Field(0.0, ge=0, lt=1)
    initialisation: Literal["paper", "library"] = "paper"


def _parse_model_error(value: object) -> object:
    if value == "auto":
        return value
    try:
        size = sum(split_noise_std(value))
    except ValueError:
        size = math.inf
    if size > MAX_MODEL_ERROR:
        raise ValueError(
            f"give auto, or a fraction of the readings from 0 to {MAX_MODEL_ERROR:g}, such as 2%, "
            f"not {value!r:.40}"
        )
    return size


class UpdatingOptions(MethodSettings):
    """`targets` lists the parameters and scalar responses to infer; `sensitivity` takes that stage's.

    `given` lists those that are known with each measurement. `emulate` lets a small problem train on more
    rows than were solved. `resimulate` caps the test cases whose posterior mean is solved again.
    """

    kind: Literal["updating"] = "updating"
    preset: Literal["default", "paper"] = "default"
    targets: list[str] | Literal["sensitivity"] | None = None
    given: list[str] = Field([])
    network: Network = Network()
    training: TrainingSettings = TrainingSettings()
    emulate: bool = True
    resimulate: int | None = Field(None, ge=0)
    model_error: Annotated[float | Literal["auto"], BeforeValidator(_parse_model_error)] = "auto"
    correlated_solves: int | None = Field(None, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        training = values.get("training", {}) if isinstance(values, dict) else None
        if isinstance(training, dict):
            if values.get("preset") == "paper":
                values = {"model_error": 0} | values
            return values | {"training": SCHEDULES.get(str(values.get("preset", "default")), {}) | training}
        return values

    def list_targets(self, study: Study) -> list[str]:
        """The targets, or all that a sensitivity analysis may choose from."""
        if isinstance(self.targets, list):
            return self.targets
        return [name for name in study.parameters if name not in (*self.given, *study.instrument.given)]

    def instrument(self, sensors: Instrument) -> Instrument:
        if not (names := [name for name in dict.fromkeys(self.given) if name not in sensors.given]):
            return sensors
        from eigentwin.instruments.given import WithGiven

        return WithGiven(sensors, names)

    def count_resimulated(self, study: Study) -> int:
        """How many test cases may be solved again."""
        simulator = study.settings.simulator
        if not simulator.solvable or simulator.states():
            return 0
        if self.resimulate is None and simulator.external and study.nominal:
            return min(RESIMULATED, max(5, int(RESIMULATION_S / max(study.nominal_s, 1e-9))))
        return RESIMULATED if self.resimulate is None else self.resimulate

    def count_correlated_solves(self, study: Study) -> int:
        """Return how many rows with correlated parameters the surrogate may solve, besides the design's."""
        simulator = study.settings.simulator
        if not simulator.solvable:
            return 0
        if self.correlated_solves is not None:
            return self.correlated_solves
        count = min(MAX_CORRELATED_SOLVES, study.rows // 4)
        is_slow = simulator.external and study.nominal and count * study.nominal_s > RESIMULATION_S
        return 0 if is_slow else count

    def _check_names(self, study: Study) -> None:
        lists = {"targets": self.targets if isinstance(self.targets, list) else [], "given": self.given}
        for key, names in lists.items():
            if not (derived := [name for name in names if name not in study.parameters]):
                continue
            nominal_quantities = study.flatten_states(
                study.compute_quantities(study.space.nominal[None], study.nominal)
            )
            scalars = [name for name, values in nominal_quantities.items() if values.ndim == 1]
            if unknown_names := [name for name in derived if name not in scalars]:
                name = unknown_names[0]
                remedy = suggest(name, [*study.parameters, *scalars])
                raise InputError(f"method.{key}: '{name}' is no free parameter or scalar response. {remedy}")
        scales = {prior.scale for prior in study.space.priors.values()}
        if clashes := [name for name in study.instrument.given if name in lists["targets"] or name in scales]:
            name = clashes[0]
            raise InputError(f"method.given: '{name}' is known, and cannot be inferred too. Choose one.")

    def check(self, study: Study) -> None:
        self._check_names(study)
        targets = self.list_targets(study)
        if listed_names := [
            name for name in study.parameters if name in targets and study.space.priors[name].values
        ]:
            name = listed_names[0]
            raise InputError(f"parameters.{name}: updating cannot infer listed values. Give it a range.")
        if not targets or len(set(targets)) < len(targets):
            raise InputError("method.targets: name at least one parameter, and each only once.")
        if self.preset == "paper" and len(targets) < 2:
            raise InputError("method.preset: the paper's network needs two targets or more. Use the default.")
        if len(set(study.space.scaled_by) - {-1}) > 1:
            raise InputError(
                "parameters: updating infers one `scale` parameter. Fix the others, or share one."
            )
        if study.rows < MIN_ROWS:
            raise InputError(
                f"design: updating needs at least {MIN_ROWS} rows, not {study.rows}. Ask for more."
            )
        if (size := len(study.instrument.labels)) > MAX_READINGS:
            raise InputError(
                f"measurement: {size:,} readings are past the limit, {MAX_READINGS:,}. Use fewer."
            )
        if study.settings.design.kind == "saltelli":
            raise InputError("design.kind: saltelli rows repeat each other's values. Train on kind: random.")

    def quantities(self, study: Study) -> list[str]:
        return (
            [n for n in self.targets if n not in study.parameters] if isinstance(self.targets, list) else []
        )

    def truths(self, study: Study) -> list[str]:
        names = self.list_targets(study)
        priors = study.space.priors
        return list(dict.fromkeys([*names, *(s for n in names if n in priors and (s := priors[n].scale))]))

    def scores(self, study: Study) -> list[str]:
        bounds = (f"{score}_{name}" for name in self.quantities(study) for score in BOUND_SCORES)
        return [*SCORES, *bounds]

    def trains(self) -> bool:
        return True

    def needs_sensitivity(self) -> bool:
        return self.targets == "sensitivity"

    def gates(self) -> dict[str, Gate]:
        """Require demonstrated skill, and no demonstrated miscalibration."""
        return {
            "skill_lower": Gate(min=MIN_SKILL),
            "coverage_90_upper": Gate(min=0.87),
            "coverage_90_lower": Gate(max=0.97),
            "coverage_90_worst_upper": Gate(min=0.85),
        }

    def search_space(self) -> dict[str, Range]:
        if self.preset == "paper":
            rate = self.training.learning_rate
            return {
                "training.learning_rate": Range(loguniform=(rate / 10, rate * 10)),
                "training.averaging": Range(choice=[0.0, 1.0, 4.0]),
            }
        return {
            "training.learning_rate": Range(loguniform=(3e-4, 1e-2)),
            "training.weight_decay": Range(loguniform=(1e-3, 1.0)),
            "network.width": Range(choice=[32, 64, 128, 256]),
            "network.depth": Range(integers=(0, 4)),
            "network.couplings": Range(integers=(2, 8)),
        }
