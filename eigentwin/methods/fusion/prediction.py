"""From readings to the result of `predict`: the diagnosis, the field, its hot spot and the exported files."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from eigentwin.instruments.gauges.rosettes import compute_principal_stresses
from eigentwin.methods.fusion.conditioning import StatePosterior
from eigentwin.methods.fusion.diagnosis import GaugeDiagnosis, diagnose, summarise_model_error
from eigentwin.methods.fusion.ensemble import ConditionedEnsemble
from eigentwin.methods.fusion.fuser import INTERVAL_LEVEL, FieldEstimate, Fuser
from eigentwin.platform.errors import InputError
from eigentwin.platform.method import Request

DRAW_LIMITS = (200, 20_000)
"""The hot spot's interval uses the requested number of draws, clipped to this range."""
MAX_RESULT_VALUES = 10_000_000
"""Load steps times points, in one call."""
IMAGE_SUFFIXES = (".png", ".pdf", ".svg")
_HOT_SPOT_KEYS = ("von_mises_pa", "lower_pa", "upper_pa", "position_m", "face", "nearest_gauge_m")
_ROSETTE_KEYS = ("sigma_1_pa", "sigma_2_pa", "angle_deg", "von_mises_pa")


class FieldPredictor:
    """`ensemble` screens the readings. It also gives the field, unless there is a `baseline`."""

    def __init__(
        self, ensemble: ConditionedEnsemble, hot_spot_length: float | None, baseline: Fuser | None = None
    ) -> None:
        self.ensemble = ensemble
        self.hot_spot_length = hot_spot_length
        self.baseline = baseline
        self.domain = ensemble.domain
        self.averaging = self.domain.build_averaging_matrix(hot_spot_length)

    def predict(self, readings: np.ndarray, request: Request) -> list[dict[str, Any]]:
        """Return one result per row of `readings`. A rejected row has null estimates unless forced."""
        self._validate_request(len(readings), request)
        normals = self.sample_normals(request.draws, request.seed)
        diagnoses = self.diagnose_steps(readings)
        results = []
        for step_number, diagnosis in enumerate(diagnoses, 1):
            result = self._build_result(diagnosis)
            if request.force or not diagnosis.warnings:
                self._add_estimates(result, diagnosis, normals)
                suffix = f"-{step_number:0{len(str(len(readings)))}}" if len(readings) > 1 else ""
                paths = [path.with_stem(path.stem + suffix) for path in map(Path, request.export)]
                result["files"] = [self._export(result, path) for path in paths]
            results.append(result)
        return results

    def diagnose_steps(self, readings: np.ndarray) -> list[GaugeDiagnosis]:
        needs_rosettes = self.baseline is not None
        return [
            diagnose(self.ensemble, row, number, needs_rosettes) for number, row in enumerate(readings, 1)
        ]

    def sample_normals(self, draws: int, seed: int) -> np.ndarray:
        """Return the random numbers of `estimate_hot_spot`. All load steps share them."""
        shape = (int(np.clip(draws, *DRAW_LIMITS)), 1 + len(self.ensemble.state_prior.group_index))
        return np.random.default_rng(seed).standard_normal(shape, np.float32)

    def estimate_hot_spot(
        self, field: FieldEstimate, posterior: StatePosterior, normals: np.ndarray
    ) -> dict[str, Any]:
        """Return the median and interval of the highest averaged stress, and its likeliest position."""
        mesh = self.domain.mesh
        averaged = self.averaging @ field.stress
        point = averaged.argmax()
        quantiles: list[float | None] = [float(averaged[point]), None, None]
        if field.std is not None:
            peaks = self.ensemble.sample_peaks(posterior, field, self.averaging, normals)
            tail = (1 - INTERVAL_LEVEL) / 2
            quantiles = np.quantile(peaks, [0.5, tail, 1 - tail]).clip(0).tolist()
        gauge_distance = np.linalg.norm(self.domain.gauges.positions - mesh.points[point], axis=1).min()
        values = [*quantiles, self._points[point], mesh.faces[mesh.face[point]], float(gauge_distance)]
        return dict(zip(_HOT_SPOT_KEYS, values, strict=True))

    def _validate_request(self, step_count: int, request: Request) -> None:
        if request.refine:
            raise InputError("--refine: fusion has nothing to refine. Leave it out.")
        max_steps = MAX_RESULT_VALUES // len(self.domain.mesh.points)
        if step_count > max_steps:
            raise InputError(
                f"The measurement has {step_count:,} load steps. This model predicts at most {max_steps:,} "
                "at once. Split the file."
            )
        for path in map(Path, request.export):
            if path.suffix.lower() not in (".vtu", *IMAGE_SUFFIXES):
                raise InputError(
                    f"{path}: a field is exported as .vtu, and a map as {', '.join(IMAGE_SUFFIXES)}."
                )

    @property
    def _has_components(self) -> bool:
        return self.domain.mesh.holds in ("tensor", "normal") and self.baseline is None

    def _build_result(self, diagnosis: GaugeDiagnosis) -> dict[str, Any]:
        """Return the result with the diagnosis and the measured values, and None for every estimate."""
        labels = self.domain.gauges.labels
        field_keys = ["von_mises_pa", "lower_pa", "upper_pa"] + ["stress_pa"] * self._has_components
        hot_spot_settings = {"length_m": self.hot_spot_length, "uniaxial": self.domain.mesh.holds == "normal"}
        return {
            "hot_spot": dict.fromkeys(_HOT_SPOT_KEYS) | hot_spot_settings,
            "load_factor": None,
            "fits_model": not diagnosis.warnings,
            "warnings": diagnosis.warnings,
            "model_error": {"stress": summarise_model_error(diagnosis.posterior.error_size)},
            "leave_one_out": None if self.baseline else diagnosis.leave_one_out,
            "left_out": [
                {"reading": labels[index], "reason": reason}
                for index, reason in sorted(diagnosis.exclusions.items())
            ],
            "gauges": self._list_gauges(diagnosis.readings),
            "field": dict.fromkeys(field_keys) | {"points_m": self._points},
            "files": [],
        }

    def _add_estimates(self, result: dict[str, Any], diagnosis: GaugeDiagnosis, normals: np.ndarray) -> None:
        domain = self.domain
        posterior = diagnosis.posterior
        all_locations = slice(0, len(domain.positions))
        if self.baseline:
            fused = self.baseline.estimate_field(diagnosis.readings, all_locations)
        else:
            fused = self.ensemble.compute_field(posterior, all_locations)
        field = fused.select(domain.mesh_slice)
        lower, upper = field.compute_interval()
        arrays = {"von_mises_pa": field.stress, "lower_pa": lower, "upper_pa": upper}
        if self._has_components:
            arrays["stress_pa"] = self.ensemble.compute_components(posterior, domain.mesh_slice)
        result["field"] |= {key: array.round().tolist() for key, array in arrays.items() if array is not None}
        result["hot_spot"] |= self.estimate_hot_spot(field, posterior, normals)
        result["load_factor"] = float(posterior.scale * posterior.weights[0])
        for gauge, stress in zip(result["gauges"], fused.stress[domain.gauge_slice].tolist(), strict=True):
            gauge["fused_von_mises_pa"] = stress

    def _list_gauges(self, readings: np.ndarray) -> list[dict[str, Any]]:
        gauges = self.domain.gauges
        rosette_values = np.full((len(gauges.sites), len(_ROSETTE_KEYS)), np.nan)
        rosette_values[gauges.rosettes] = np.c_[
            compute_principal_stresses(gauges.reduce(readings)), readings[gauges.stresses]
        ]
        rosette_values[:, 2] = np.degrees(rosette_values[:, 2])
        used_sites = set(gauges.site_of[~np.isnan(readings)])
        microstrain = (1e6 * readings[gauges.strains]).round(3)
        grid_sites = gauges.site_of[gauges.strains]
        return [
            {
                "name": site.name,
                "used": index in used_sites,
                "microstrain": _to_nullable(microstrain[grid_sites == index]),
                **dict(zip(_ROSETTE_KEYS, _to_nullable(rosette_values[index]), strict=True)),
                "fused_von_mises_pa": None,
            }
            for index, site in enumerate(gauges.sites)
        ]

    @cached_property
    def _points(self) -> list[list[float]]:
        return self.domain.mesh.points.round(9).tolist()

    def _export(self, result: dict[str, Any], path: Path) -> str:
        if path.suffix.lower() == ".vtu":
            from eigentwin.formats.fields.vtu import write_vtu

            arrays = {
                key: np.array(values)
                for key, values in result["field"].items()
                if key.endswith("_pa") and values is not None
            }
            arrays["averaged_von_mises_pa"] = self.averaging @ arrays["von_mises_pa"]
            arrays["face"] = self.domain.mesh.face
            write_vtu(path, self.domain.mesh, arrays)
        else:
            from eigentwin.methods.fusion.figures import plot_stress_map

            plot_stress_map(self.domain, result).savefig(path, dpi=150)
        return str(path)


def _to_nullable(values: np.ndarray) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]
