"""Probabilities from out-of-fold scores, and the alarm threshold for a given miss rate."""

import numpy as np
from scipy.special import expit, log_softmax, logit, softmax

from eigentwin.methods.classification.samples import Arrays

INVERSE_TEMPERATURES = np.r_[1e-3, np.geomspace(0.03, 3000, 34)]
"""The candidates, for scores of unit standard deviation. None of them changes the predicted class."""
LOSS_TOLERANCE = 0.25
"""In nats, summed over the rows: temperatures whose losses differ by less count as equally good."""
PENALTY = 1.0
"""In nats, on the squared difference between the sum of the blend's weights and 1."""


def compute_log_losses(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the log loss of each row of `probabilities` (rows, classes) whose class `y` is not -1."""
    return -np.log(probabilities[y >= 0, y[y >= 0]].clip(1e-12))


def fit_temperature(scores: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Return the factor that turns `scores` (rows, classes) into logits (Guo et al., 2017), and their loss.

    It is the smallest factor whose summed log loss is within `LOSS_TOLERANCE` of the minimum.
    """
    if not len(y):
        return 0.0, 0.0
    margins = np.ascontiguousarray((scores - scores[np.arange(len(y)), y, None]).T)
    factors = INVERSE_TEMPERATURES / max(float(scores.std(axis=1).mean()), 1e-12)
    true_probabilities = 1 / np.exp((factors[:, None, None] * margins).clip(-50, 50)).sum(axis=1)
    smoothing = 1 / (len(y) + 2)
    losses = -np.log((1 - smoothing) * true_probabilities + smoothing / len(margins)).sum(axis=1)
    index = np.argmax(losses <= losses.min() + LOSS_TOLERANCE)
    return float(factors[index]), float(losses[index])


def fit_blend(member_scores: np.ndarray, y: np.ndarray) -> Arrays:
    """Calibrate `member_scores` (members, rows, classes), and fit weights for their log probabilities.

    The stored key `doubt` is the label smoothing, by Laplace's rule of succession.
    """
    from scipy.optimize import minimize

    factors, losses = np.array([fit_temperature(scores, y) for scores in member_scores]).T
    state = {"factors": factors, "doubt": np.array([1 / (len(y) + 2)])}
    log_probabilities = _compute_log_probabilities(state, member_scores)
    targets = np.eye(member_scores.shape[2])[y]

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        blend = log_softmax(np.tensordot(weights, log_probabilities, 1), axis=1)
        excess = weights.sum() - 1
        gradient = np.tensordot(log_probabilities, np.exp(blend) - targets) + 2 * PENALTY * excess
        return PENALTY * excess**2 - (targets * blend).sum(), gradient

    bounds = [(0, None)] * len(member_scores)
    optimum = minimize(compute_loss, softmax(-losses), jac=True, method="L-BFGS-B", bounds=bounds)
    return state | {"weights": optimum.x}


def apply_blend(state: Arrays, member_scores: np.ndarray) -> np.ndarray:
    """Return the probabilities (rows, classes) for `member_scores` (members, rows, classes)."""
    logits = np.tensordot(state["weights"], _compute_log_probabilities(state, member_scores), 1)
    return _smooth(softmax(logits, axis=1), state["doubt"][0])


def _compute_log_probabilities(state: Arrays, member_scores: np.ndarray) -> np.ndarray:
    return np.log(
        _smooth(softmax(state["factors"][:, None, None] * member_scores, axis=2), state["doubt"][0])
    )


def _smooth(probabilities: np.ndarray, smoothing: float) -> np.ndarray:
    """Mix with the uniform distribution, so that a perfect score on few cases does not claim certainty."""
    return (1 - smoothing) * probabilities + smoothing / probabilities.shape[-1]


def compute_alarm_threshold(
    faulty: np.ndarray, groups: np.ndarray, healthy: np.ndarray, miss_rate: float
) -> float:
    """Return the fault probability from which to raise the alarm, given those of held-out cases.

    The cases of a group are missed together, so each of the n `groups` of the `faulty` cases has the weight
    1 / (n + 1), as has a new group that might lie below them all (hierarchical conformal prediction). With
    too few groups for `miss_rate` the bound is the lowest case. It is at most 0.5.

    Any model error moves some faulty cases across that bound. Where the `healthy` cases lie well below it,
    the threshold therefore moves down to the middle of the gap, in log odds.
    """
    if not len(faulty):
        return 0.0
    _, group_index, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(faulty)
    allowed_weight = miss_rate * (len(group_sizes) + 1) - 1 + 1e-9
    missed_count = np.searchsorted(np.cumsum(1 / group_sizes[group_index[order]]), allowed_weight)
    bound = min(float(faulty[order[missed_count]]), 0.5)
    healthy_bound = np.quantile(healthy, 0.99) if len(healthy) else bound
    return min(bound, float(expit(logit([bound, healthy_bound]).mean())))
