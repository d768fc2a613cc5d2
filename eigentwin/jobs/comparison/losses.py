"""The losses of two models on the same cases, by the proper scoring rules of `platform.forecasts`."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from eigentwin.jobs.stages.labelled import LabelledMeasurements
from eigentwin.learning.paired import compute_brier_gain_std
from eigentwin.platform.errors import InputError
from eigentwin.platform.forecasts import Classes, Draws, Forecast
from eigentwin.platform.model import Model

_BATCH_SIZE = 25
_SURROGATE_TRUTHS = 32
"""The number of posterior draws that stand in for the truth of a case."""


class IncomparableError(Exception):
    """No fair comparison can be made. The message says why."""


class ModelLosses(NamedTuple):
    """Each case's loss (cases,), and the forecasts of classes and numbers behind it."""

    losses: np.ndarray
    classes: dict[str, Classes]
    draws: dict[str, Draws]


def compute_forecasts(model: Model, readings: np.ndarray, seed: int) -> Mapping[str, Forecast]:
    aligned = model.study.instrument.align(readings.copy())
    try:
        return model.method.forecast(aligned, np.random.default_rng(seed))
    except InputError as error:
        raise IncomparableError(f"one of the two cannot predict the cases ({error})") from None


def compute_losses(model: Model, cases: LabelledMeasurements) -> ModelLosses:
    """Score `model` on `cases`. All models get the same random numbers."""
    losses = []
    classes = []
    draws = []
    for start in range(0, len(cases.readings), _BATCH_SIZE):
        batch = cases.take(slice(start, start + _BATCH_SIZE))
        forecasts = compute_forecasts(model, batch.readings, start).items()
        by_target = {name: forecast.loss(batch.truths[name]) for name, forecast in forecasts}
        losses.append(_average_targets(by_target, batch))
        classes.append({name: forecast for name, forecast in forecasts if isinstance(forecast, Classes)})
        draws.append({name: forecast.values for name, forecast in forecasts if isinstance(forecast, Draws)})
    return ModelLosses(
        np.concatenate(losses),
        {
            name: Classes(first.names, np.concatenate([chunk[name].probabilities for chunk in classes]))
            for name, first in classes[0].items()
        },
        {name: Draws(np.concatenate([chunk[name] for chunk in draws])) for name in draws[0]},
    )


def stack_losses(old: ModelLosses, new: ModelLosses, cases: LabelledMeasurements) -> np.ndarray:
    """Return (4, cases): both losses, and `lower_std` and `upper_std` of `compute_paired_interval`."""
    lower_std = upper_std = np.zeros(len(old.losses))
    if old.classes:
        stds = {name: compute_brier_gain_std(old.classes[name], new.classes[name]) for name in old.classes}
        lower_std = upper_std = _average_targets(stds, cases)
    elif old.draws:
        lower_std = compute_crps_gain_std(old.draws, new.draws)
        upper_std = compute_crps_gain_std(new.draws, old.draws)
    return np.array([old.losses, new.losses, lower_std, upper_std])


def compute_crps_gain_std(other: Mapping[str, Draws], assumed: Mapping[str, Draws]) -> np.ndarray:
    """Return the gain's standard deviation (cases,) if the truth were a joint draw of `assumed`.

    A narrow posterior gains a little on most cases and loses much on a few. A small sample that lacks those
    few shows less scatter than the posterior itself expects.
    """
    gains = [
        [other[name].loss(truth) - draws.loss(truth) for truth in draws.values.T[:_SURROGATE_TRUTHS]]
        for name, draws in assumed.items()
    ]
    return np.mean(gains, axis=0).std(axis=0, ddof=1)


def _average_targets(values: Mapping[str, np.ndarray], cases: LabelledMeasurements) -> np.ndarray:
    """Return each case's mean of `values` over the targets that apply to it. An empty class does not."""
    truths = [cases.truths[name] for name in values]
    applies = np.array([t != "" if t.dtype.kind == "U" else np.ones(len(t), bool) for t in truths])
    return np.where(applies, list(values.values()), 0).sum(axis=0) / applies.sum(axis=0).clip(1)
