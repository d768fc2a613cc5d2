"""A fitted fusion: the variant that predicts, and the baselines that are scored beside it."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from eigentwin.learning.threads import limit_to_one_thread
from eigentwin.methods.fusion import baselines
from eigentwin.methods.fusion.description import describe_result, has_estimates
from eigentwin.methods.fusion.domain import Domain, get_gauges
from eigentwin.methods.fusion.ensemble import ConditionedEnsemble
from eigentwin.methods.fusion.fuser import Fuser
from eigentwin.methods.fusion.options import FusionOptions
from eigentwin.methods.fusion.prediction import FieldPredictor
from eigentwin.methods.fusion.variants import DEFAULT_VARIANT, Variant, list_variants
from eigentwin.platform.fields import FieldMesh, mises
from eigentwin.platform.forecasts import Forecast, Quantiles
from eigentwin.platform.mappings import add_prefix, select_prefixed
from eigentwin.platform.method import Cases, Evaluation, Method, Problem, Request, Section, Services
from eigentwin.platform.model import save_arrays
from eigentwin.platform.study.definition import Study

FILE_NAME = "fusion.safetensors"
BRIDGES: dict[str, type[baselines.Bridge]] = {
    "additive": baselines.AdditiveBridge,
    "multiplicative": baselines.MultiplicativeBridge,
    "hybrid": baselines.HybridBridge,
}
FUSERS: dict[str, type[Fuser]] = {
    "default": ConditionedEnsemble,
    "cokriging": baselines.CoKriging,
    "gauges": baselines.GaugeKriging,
    "simulation": baselines.ScaledSimulation,
    **BRIDGES,
}
"""Every preset but `paper`, whose module imports torch."""


class Fusion(Method):
    """`states` holds each variant's arrays. The default is always among them, as it screens the gauges."""

    def __init__(
        self,
        settings: FusionOptions,
        domain: Domain,
        states: Mapping[Variant, dict[str, np.ndarray]],
        fit_seconds: Mapping[Variant, float],
    ) -> None:
        self.settings = settings
        self.domain = domain
        self.states = states
        self.fit_seconds = fit_seconds

    @classmethod
    def fit(cls, settings: FusionOptions, problem: Problem, services: Services) -> Fusion:
        domain = Domain.from_study(problem.study)
        members = Cases.join([problem.train, problem.validation])
        variants = list_variants(settings)
        states: dict[Variant, dict[str, np.ndarray]] = {}
        fit_seconds: dict[Variant, float] = {}
        first_bridges: dict[int, Variant] = {}
        for variant in dict.fromkeys([DEFAULT_VARIANT, *variants]):
            if variant.preset in BRIDGES:
                first_bridge = first_bridges.setdefault(variant.point_count, variant)
                if first_bridge != variant:  # one surrogate serves all forms
                    states[variant] = states[first_bridge]
                    fit_seconds[variant] = fit_seconds[first_bridge]
                    continue
            start_time = time.perf_counter()
            # Starting the trainer's workers takes longer than a baseline's whole training.
            variant_services = services if variant == variants[0] else Services()
            states[variant] = _fit_variant(variant, domain, members, settings, variant_services)
            fit_seconds[variant] = time.perf_counter() - start_time
        return cls(settings, domain, states, fit_seconds)

    def build_fuser(self, variant: Variant) -> Fuser:
        if variant.preset == "paper":
            from eigentwin.methods.fusion.transfer import TransferNetwork

            return TransferNetwork(self.domain, self.states[variant], self.settings)
        return FUSERS[variant.preset](self.domain, self.states[variant])

    @cached_property
    def predictor(self) -> FieldPredictor:
        variant = list_variants(self.settings)[0]
        baseline = None if variant == DEFAULT_VARIANT else self.build_fuser(variant)
        ensemble = ConditionedEnsemble(self.domain, self.states[DEFAULT_VARIANT])
        return FieldPredictor(ensemble, self.settings.hot_spot_length_m, baseline)

    def predict(self, readings: np.ndarray, request: Request, services: Services) -> list[dict[str, Any]]:
        predictor = self.predictor  # may import torch, whose threads are then limited too
        with limit_to_one_thread():
            return predictor.predict(readings, request)

    def find_rejected(self, readings: np.ndarray, seed: int) -> np.ndarray:
        with limit_to_one_thread():
            return np.array([bool(step.warnings) for step in self.predictor.diagnose_steps(readings)], bool)

    def forecast(self, readings: np.ndarray, rng: np.random.Generator) -> dict[str, Forecast]:
        results = self.predict(readings, Request(draws=1, force=True), Services())
        keys = ("lower_pa", "von_mises_pa", "upper_pa")
        fields = [result["field"] for result in results]
        quantiles = [[field[key] or field["von_mises_pa"] for key in keys] for field in fields]
        return {"stress_pa": Quantiles(self.domain.mesh.points, np.array(quantiles), mises)}

    def describe(self, result: dict[str, Any], figures: bool = False) -> list[Section]:
        sections = describe_result(result)
        if figures and has_estimates(result):
            from eigentwin.methods.fusion.figures import plot_stress_map

            sections[0] = replace(
                sections[0], figures={"Von Mises stress": plot_stress_map(self.domain, result)}
            )
        return sections

    def evaluate(self, test: Cases, services: Services) -> Evaluation:
        from eigentwin.methods.fusion.evaluation import evaluate_fusion

        fusers = {variant: self.build_fuser(variant) for variant in list_variants(self.settings)}
        with limit_to_one_thread():
            return evaluate_fusion(self.settings, self.predictor, fusers, self.fit_seconds, test, services)

    def save(self, directory: Path) -> None:
        arrays = add_prefix("mesh/", self.domain.mesh.state())
        arrays["nominal/stress"] = self.domain.nominal_stress
        arrays["nominal/readings"] = self.domain.nominal_readings
        for variant, state in self.states.items():
            arrays |= add_prefix(f"{variant.stored_key}/", state)
            arrays[f"seconds/{variant.stored_key}"] = np.array(self.fit_seconds[variant])
        save_arrays(arrays, directory / FILE_NAME)

    @classmethod
    def load(cls, settings: FusionOptions, study: Study, directory: Path) -> Fusion:
        arrays = load_file(directory / FILE_NAME)
        mesh = FieldMesh.restore(select_prefixed("mesh/", arrays))
        domain = Domain(mesh, get_gauges(study), arrays["nominal/stress"], arrays["nominal/readings"])
        variants = [DEFAULT_VARIANT, *list_variants(settings)]
        states = {variant: select_prefixed(f"{variant.stored_key}/", arrays) for variant in variants}
        fit_seconds = {variant: arrays[f"seconds/{variant.stored_key}"].item() for variant in variants}
        return cls(settings, domain, states, fit_seconds)


def _fit_variant(
    variant: Variant, domain: Domain, members: Cases, settings: FusionOptions, services: Services
) -> dict[str, np.ndarray]:
    """Return the state of one variant, fitted to the solved `members`."""
    stresses = members.quantities["stress_pa"]
    if variant.preset == "default":
        return ConditionedEnsemble.fit(
            domain, stresses, members.clean[:, domain.gauges.loads], settings
        ).state
    if variant.preset == "paper":
        from eigentwin.methods.fusion.transfer import TransferNetwork, compute_source_fields

        source_fields = compute_source_fields(domain, stresses[: settings.network.fields - 1])
        return TransferNetwork.fit(domain, source_fields, variant.point_count, settings, services).state
    if variant.preset == "cokriging":
        return baselines.CoKriging.fit(domain, variant.point_count, settings.seed).state
    if variant.preset in BRIDGES:
        return BRIDGES[variant.preset].fit(domain, variant.point_count, settings.seed).state
    return {}
