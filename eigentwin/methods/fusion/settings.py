"""The `fusion` method block: its checks, gates and search space."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from eigentwin.methods.fusion.options import MIN_ROSETTES, TYPICAL_MODEL_ERROR, FusionOptions
from eigentwin.platform.errors import InputError
from eigentwin.platform.method import Gate, Method, MethodSettings, Problem, Range, Services

if TYPE_CHECKING:
    from eigentwin.platform.study.definition import Study

MAX_STRESS_VALUES = 1e9
"""Stress components in the whole ensemble, which is held in memory."""
MIN_SENSITIVITY = 1e-3
"""Gauges that read less than this fraction of the largest strain cannot identify the load."""
MIN_SKILL = 0.02
"""The fraction by which fusion must reduce the field error of the nominal field without any reading."""
PRESET_METRICS = (
    "field_error",
    "gauged_face_error",
    "hot_spot_error",
    "skill",
    "coverage_90",
    "hot_spot_coverage_90",
    "interval_width",
    "leave_one_out_accuracy",
    "accuracy_without_*",
)


class FusionSettings(FusionOptions, MethodSettings):
    """The `method` block with `kind: fusion`. `FusionOptions` describes its keys."""

    kind: Literal["fusion"] = "fusion"
    least_held_out: ClassVar[int] = 0

    def check(self, study: Study) -> None:
        from eigentwin.methods.fusion.domain import get_gauges, parse_real_readings

        gauges = get_gauges(study)
        stress = study.nominal["stress_pa"][0]
        if study.rows * stress.size > MAX_STRESS_VALUES:
            raise InputError(
                f"design.samples: fusion holds at most {MAX_STRESS_VALUES:,.0f} stresses; got "
                f"{study.rows * stress.size:,}. "
                f"Ask for {int(MAX_STRESS_VALUES / stress.size):,} rows or fewer."
            )
        if self.presets != ["default", "simulation"] and len(gauges.rosettes) < MIN_ROSETTES:
            raise InputError(
                f"method.compare: every preset but the default needs {MIN_ROSETTES} rosettes; got "
                f"{len(gauges.rosettes)}. Add rosettes, or use the default alone."
            )
        largest_reading = abs(gauges.sense(study.nominal)[0, gauges.strains]).max()
        if not largest_reading > MIN_SENSITIVITY * abs(stress).max() / gauges.modulus:
            raise InputError(
                "measurement.gauges: in the nominal field no gauge reads anything (at most "
                f"{1e6 * largest_reading:.2g} microstrain). Check their positions and directions, and that "
                "the nominal parameters load the structure."
            )
        if study.settings.tuning.trials and "paper" not in self.presets:
            raise InputError(
                f"tuning.trials: got {study.settings.tuning.trials}, but only the preset `paper` has "
                "hyperparameters to search. Set it to 0."
            )
        if self.measured:
            parse_real_readings(self.measured, gauges)

    def quantities(self, study: Study) -> list[str]:
        return ["stress_pa"]

    def caveat(self) -> str:
        if self.measured is None:
            return (
                "Every score is on simulated readings, and says nothing of how true the simulation is to a "
                "real structure. Each prediction scores itself on its own gauges."
            )
        return (
            f"The accuracies are cross-validated on real readings ({self.measured.source}). Every other "
            "score is on simulated data, and says nothing of how true the simulator is to a real structure."
        )

    def scores(self, study: Study) -> list[str]:
        baseline_metrics = [f"{preset}_{name}" for preset in self.presets[1:] for name in PRESET_METRICS]
        return [
            *PRESET_METRICS,
            *baseline_metrics,
            "test_cases",
            "leave_one_out_error",
            "leave_one_out_coverage_90",
        ]

    def gates(self) -> dict[str, Gate]:
        model_error = TYPICAL_MODEL_ERROR if self.model_error == "auto" else self.model_error
        gates = {"field_error": Gate(max=2 * max(TYPICAL_MODEL_ERROR, model_error))}
        if self.preset == "default":
            gates["coverage_90"] = Gate(min=0.85)
        return gates | {"skill": Gate(min=MIN_SKILL)}

    def search_space(self) -> dict[str, Range]:
        if "paper" not in self.presets:
            return {}
        return {
            "network.optimiser": Range(choice=["adamw", "sgd"]),
            "network.learning_rate": Range(loguniform=(1e-3, 0.03)),
            "network.first_width": Range(integers=(30, 130)),
            "network.last_width": Range(integers=(20, 100)),
            "network.depth": Range(integers=(2, 6)),
            "network.dropout": Range(choice=[0.0, 0.05, 0.4]),
            "network.fields": Range(choice=[1, 16, 64]),
            "network.gauged_fraction": Range(uniform=(0.0, 0.95)),
            "network.reinitialise": Range(choice=[False, True]),
            "network.tuning_rate": Range(loguniform=(0.03, 1.0)),
        }

    def objective(self, problem: Problem) -> Callable[[Any, Services], float]:
        """Return the fine-tuned network's error at left-out gauges of simulated structures."""
        from eigentwin.methods.fusion.search import FineTuningObjective

        return FineTuningObjective.from_problem(problem, self).compute_loss

    def fit(self, problem: Problem, services: Services) -> Method:
        from eigentwin.methods.fusion.method import Fusion

        return Fusion.fit(self, problem, services)

    def load(self, study: Study, directory: Path) -> Method:
        from eigentwin.methods.fusion.method import Fusion

        return Fusion.load(self, study, directory)
