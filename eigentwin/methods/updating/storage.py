"""The stored form of a fitted model: `updating.json` and `updating.safetensors`.

Version 1 has no `version` key and no likelihood. Every stored key is named here or in a `to_arrays`.
"""

import json
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from safetensors.numpy import load_file

from eigentwin.methods.updating.defects import DefectDetector
from eigentwin.methods.updating.fitted_model import FitMetadata, FittedUpdating, build_flow
from eigentwin.methods.updating.goodness_of_fit import RegressionFitTest
from eigentwin.methods.updating.likelihood.error_model import ErrorModel
from eigentwin.methods.updating.likelihood.model import Likelihood
from eigentwin.methods.updating.likelihood.surrogate import Surrogate
from eigentwin.methods.updating.linear import LinearModel
from eigentwin.methods.updating.options import UpdatingOptions
from eigentwin.methods.updating.posterior import Posterior
from eigentwin.methods.updating.recalibration import Recalibration
from eigentwin.methods.updating.targets import Targets
from eigentwin.methods.updating.transforms import Basis
from eigentwin.platform.hooks import get_channel_grid
from eigentwin.platform.mappings import add_prefix, select_prefixed
from eigentwin.platform.model import save_arrays
from eigentwin.platform.study.definition import Study

MethodT = TypeVar("MethodT", bound=FittedUpdating)
_LINEAR_MODEL_KEYS = ("offset", "scale", "slope", "covariance", "logarithmic")


def save_method(method: FittedUpdating, directory: Path) -> None:
    posterior = method.posterior
    metadata = method.metadata
    arrays = {
        "order": posterior.basis.order,
        "components": posterior.basis.components,
        "focus": posterior.basis.active_subspace,
        "recalibration.shift": posterior.recalibration.shift,
        "recalibration.stretch": posterior.recalibration.stretch,
    }
    arrays |= add_prefix(
        "flow.", {name: value.numpy() for name, value in posterior.flow.state_dict().items()}
    )
    arrays |= add_prefix("linear.", _serialise_linear_model(posterior.model))
    arrays |= add_prefix("quantiles.", method.targets.quantiles)
    description = {
        "version": metadata.version,
        "targets": method.space.names,
        "units": {name: method.space.priors[name].unit for name in method.targets.quantiles},
        "learnt": {
            "features": metadata.feature_count,
            "given": metadata.given_ranges,
            "curve": metadata.curve,
        },
        "stages": metadata.stages,
    }
    if isinstance(engine := method.engine, Likelihood):
        arrays |= add_prefix("surrogate.", engine.surrogate.to_arrays())
        arrays |= add_prefix("error_model.", engine.error_model.to_arrays())
        arrays["thresholds"] = engine.fit_test.thresholds
        description["likelihood"] = {"sampler": engine.sampler, "kinds": engine.error_model.kind_names}
    else:
        arrays |= {"powers": engine.powers, "thresholds": engine.thresholds, "noise": engine.noise}
        arrays["edge_threshold"] = np.array([engine.edge_threshold])
        if engine.model is not posterior.model:
            arrays |= add_prefix("check.", _serialise_linear_model(engine.model))
    if method.defect_detector:
        method.defect_detector.save(directory)
    save_arrays(arrays, directory / "updating.safetensors")
    (directory / "updating.json").write_text(json.dumps(description), encoding="utf-8")


def load_method(
    method_class: type[MethodT], settings: UpdatingOptions, study: Study, directory: Path
) -> MethodT:
    arrays = load_file(directory / "updating.safetensors")
    description = json.loads((directory / "updating.json").read_text(encoding="utf-8"))
    stored = description["learnt"]
    metadata = FitMetadata(
        stored["features"],
        stored["given"],
        stored["curve"],
        description.get("stages", {}),
        description.get("version", 1),
    )
    targets = Targets(
        study, description["targets"], select_prefixed("quantiles.", arrays), description["units"]
    )
    active_subspace = arrays.get("focus", np.empty((0, 0)))
    basis = Basis.from_instrument(
        targets.space, arrays["order"], arrays["components"], study.instrument, active_subspace
    )
    flow = build_flow(
        settings, basis.flow_dimension, metadata.feature_count, get_channel_grid(study.instrument)
    )
    flow.load_state_dict(
        {name: torch.from_numpy(value) for name, value in select_prefixed("flow.", arrays).items()}
    )
    posterior = Posterior(basis, _load_linear_model("linear.", arrays), flow, settings.preset == "paper")
    posterior.recalibration = Recalibration(arrays["recalibration.shift"], arrays["recalibration.stretch"])
    if stored_likelihood := description.get("likelihood"):
        surrogate = Surrogate.from_arrays(select_prefixed("surrogate.", arrays))
        error_model = ErrorModel.from_arrays(
            stored_likelihood["kinds"], select_prefixed("error_model.", arrays)
        )
        likelihood = Likelihood(targets, posterior, surrogate, error_model, stored_likelihood["sampler"])
        likelihood.fit_test.thresholds = arrays["thresholds"]
        defect_detector = DefectDetector.load(directory, study, error_model)
        return method_class(settings, targets, posterior, likelihood, metadata, defect_detector)
    model = _load_linear_model("check.", arrays) if "check.slope" in arrays else posterior.model
    fit_test = RegressionFitTest(
        posterior, study.instrument, model, arrays["powers"], arrays.get("noise", np.empty(0))
    )
    fit_test.thresholds = arrays["thresholds"]
    fit_test.edge_threshold = float(arrays.get("edge_threshold", [np.inf])[0])
    return method_class(settings, targets, posterior, fit_test, metadata)


def _serialise_linear_model(model: LinearModel) -> dict[str, np.ndarray]:
    values = (model.offset, model.scale, model.slope, model.covariance, model.logarithmic)
    return dict(zip(_LINEAR_MODEL_KEYS, values, strict=True))


def _load_linear_model(prefix: str, arrays: dict[str, np.ndarray]) -> LinearModel:
    return LinearModel(*(arrays[prefix + key] for key in _LINEAR_MODEL_KEYS))
