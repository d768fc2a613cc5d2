"""The fault hypothesis that two modes' shapes or frequencies were entered in each other's positions."""

from dataclasses import replace

import numpy as np

from eigentwin.methods.updating.likelihood.error_model import FREQUENCY, SHAPE
from eigentwin.methods.updating.likelihood.gaussian import Gaussian
from eigentwin.methods.updating.likelihood.observations import Observations
from eigentwin.methods.updating.likelihood.prior_conflict import compute_chi_square
from eigentwin.methods.updating.likelihood.search import PosteriorModes


def compute_exchanged_chi_square(
    observations: Observations,
    best: PosteriorModes,
    variance: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> float:
    """Return the chi-square of one measurement's best fit with two sets of readings exchanged.

    `first` and `second` index all readings. The result is infinite unless they are two frequencies of one
    response, or two shapes with the same sensors. A shape is scaled to its prediction.
    """
    error_model, surrogate, columns = observations.error_model, observations.surrogate, observations.columns
    kind_names = {error_model.kind_names[kind] for kind in error_model.kinds[np.append(first, second)]}
    is_observed = np.isin(first, columns)
    is_shape = kind_names == {SHAPE}
    is_frequency = kind_names == {FREQUENCY} and error_model.groups[first[0]] == error_model.groups[second[0]]
    if not (is_shape or is_frequency) or not np.array_equal(is_observed, np.isin(second, columns)):
        return np.inf
    values = np.zeros((2, len(surrogate.scale)))
    values[:, columns] = observations.values[0], observations.values[0] - best.model.residual[0, 0]
    measured, predicted = surrogate.restore(values)
    exchanged = measured.copy()
    for target, source in ((first, second), (second, first)):
        readings = measured[source[is_observed]]
        factor = readings @ predicted[target[is_observed]] / (readings @ readings) if is_shape else 1
        exchanged[target[is_observed]] = factor * readings
    change = (surrogate.normalise(exchanged[None]) - surrogate.normalise(measured[None]))[0, columns]
    model = replace(best.model, residual=best.model.residual + change)
    gaussian = Gaussian.solve(model, variance[:, None])
    return float(compute_chi_square(observations, replace(best, model=model), gaussian, variance)[0][0])
