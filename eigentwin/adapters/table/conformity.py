"""Whether rows that were chosen elsewhere could be draws from a study's priors.

A method takes the rows' own distribution for the prior, so rows that follow another would give another
posterior. Each test allows for chance, and passes what is too slight to matter however many rows show it.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from eigentwin.platform.parameters import Prior

SIGNIFICANCE_LEVEL = 1e-3
"""How often each of the four tests rejects a table of true draws."""
LEVELS = 30
"""A parameter with fewer different values is on a grid."""


def compute_quantiles(values: np.ndarray, prior: Prior) -> np.ndarray:
    """Return the fraction of the prior below each value."""
    mean, deviation = prior.moments
    t = ((np.log(values) if prior.logarithmic else values) - mean) / deviation
    if prior.bounds:
        return np.clip((t / math.sqrt(3) + 1) / 2, 0, 1)
    return np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in t.tolist()])


def find_prior_mismatches(x: np.ndarray, priors: Mapping[str, Prior]) -> Iterator[tuple[str, str]]:
    """Return parameters whose columns of `x` (rows, parameters) do not follow their priors, each with why."""
    names = list(priors)
    significance = SIGNIFICANCE_LEVEL / len(priors)
    for values, (name, prior) in zip(x.T, priors.items(), strict=True):
        if (levels := len(np.unique(values))) < min(LEVELS, len(x) / 2):
            yield name, f"it takes only {levels} different values, so the rows say nothing of those between"
        elif problem := _describe_mismatch(values, prior, significance):
            yield name, f"{problem}{_describe_fitting_prior(values, significance)}"
    u = (
        np.column_stack([compute_quantiles(v, prior) for v, prior in zip(x.T, priors.values(), strict=True)])
        - 0.5
    )
    if len(names) > 1:  # the squares show a star or a ring, which has no correlation
        column = np.tile(np.arange(len(names)), 2)
        r = np.abs(np.corrcoef(np.hstack([u, u**2]).T)) * (column[:, None] != column)
        first, second = np.unravel_index(r.argmax(), r.shape)
        fisher = math.atanh(min(r.max(), 0.999999)) * math.sqrt(len(x) - 3)
        if r.max() > 0.05 and math.erfc(fisher / math.sqrt(2)) < significance / (2 * (len(names) - 1)):
            other_name = names[column[second]]
            yield (
                names[column[first]],
                f"its values depend on those of {other_name}, and priors are independent",
            )


def _describe_mismatch(values: np.ndarray, prior: Prior, significance: float) -> str:
    """Return why `values` are no sample of `prior` (tails, a gap, or the KS distance), or an empty string."""
    values = np.sort(values)
    u = compute_quantiles(values, prior)
    rows = len(values)
    tail_mass = u[0] + 1 - u[-1]
    gaps = np.diff(u)
    # Two spacings of a uniform sample add up to a Beta(2, rows - 1) variable.
    if tail_mass > 0.01 and (1 - tail_mass) ** (rows - 1) * (1 + (rows - 1) * tail_mass) < significance:
        return f"{tail_mass:.0%} of the prior lies beyond its values, {values[0]:.4g} to {values[-1]:.4g}"
    if gaps.max() > 0.03 and rows * (1 - gaps.max()) ** rows < significance:
        low, high = values[gaps.argmax() :][:2]
        return f"no value lies between {low:.4g} and {high:.4g}, where {gaps.max():.0%} of the prior does"
    distance = _compute_ks_distances(u)
    if (
        distance.max() > 0.02 and 2 * math.exp(-2 * rows * distance.max() ** 2) < significance
    ):  # the DKW inequality
        index = int(distance.argmax())
        fraction = (index + 0.5) / rows
        return f"{fraction:.0%} of its values lie below {values[index]:.4g}, and {u[index]:.0%} of the prior"
    return ""


def _compute_ks_distances(u: np.ndarray) -> np.ndarray:
    """Return the Kolmogorov-Smirnov distance from uniform at each of the sorted quantiles `u`."""
    return np.abs(u - (np.arange(len(u)) + 0.5) / len(u)) + 0.5 / len(u)


def _describe_fitting_prior(values: np.ndarray, significance: float) -> str:
    """Return a prior that the values do follow."""
    forms = {"uniform": (values.min(), values.max()), "normal": (values.mean(), values.std())}
    if values.min() > 0:
        logarithms = np.log(values)
        forms |= {"loguniform": forms["uniform"], "lognormal": (np.exp(logarithms.mean()), logarithms.std())}
    priors = {
        f"{{{kind}: [{a:.6g}, {b:.6g}]}}": Prior.model_validate({kind: (a, b)})
        for kind, (a, b) in forms.items()
    }
    text = min(
        priors, key=lambda text: _compute_ks_distances(compute_quantiles(np.sort(values), priors[text])).max()
    )
    return "" if _describe_mismatch(values, priors[text], significance) else f". They fit {text}"
