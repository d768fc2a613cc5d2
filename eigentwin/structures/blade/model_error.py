"""The error of thin-walled beam theory, as random fields along the span.

Along the whole blade each field is a cosine series, scaled by the parameter `model_error`.

The tip has a further, larger error. A cross-section theory needs sections that change little over one
chord's length, and at a tip the chord falls to nothing within that length. The section properties are
therefore uncertain by a factor of order one there, whatever `model_error` is, and by Saint-Venant's principle
the effect decays over about one chord. The fields are Laguerre functions of the distance from the tip, in
chords.
"""

from typing import NamedTuple

import numpy as np

from eigentwin.formats.windio.shape import OuterShape
from eigentwin.mechanics.arrays import Array
from eigentwin.platform.parameters import Prior
from eigentwin.structures.blade.mesh import compute_node_spans


class ErrorField(NamedTuple):
    """`relative_std` is the field's standard deviation per unit of `model_error`."""

    term_count: int
    relative_std: float
    has_tip_error: bool = False


ERROR_FIELDS = {
    "mass": ErrorField(10, 0.5, has_tip_error=True),
    "flap": ErrorField(10, 1.0, has_tip_error=True),
    "edge": ErrorField(10, 1.0, has_tip_error=True),
    "torsion": ErrorField(10, 1.0, has_tip_error=True),
    "shear": ErrorField(4, 3.0),
    "inertia": ErrorField(4, 1.0, has_tip_error=True),
    "mass_centre": ErrorField(4, 0.2),
    "shear_centre": ErrorField(4, 0.4),
    "axis_angle": ErrorField(4, 0.4),
}
"""In the order of the section perturbation's fields. The centres are in chords, the angle is in radians,
and the other fields are logarithms of factors."""

COSINE_TERM_COUNT = max(field.term_count for field in ERROR_FIELDS.values())
TIP_TERM_COUNT = 2
TIP_LOG_STD = float(np.log(2))
"""At the very tip, one standard deviation is a factor of two."""


def list_coefficient_names(field_name: str) -> list[str]:
    """Return a name for each row of `ErrorBasis.evaluate`. A field need not have all as parameters."""
    cosine_names = [f"error_{field_name}_{term}" for term in range(COSINE_TERM_COUNT)]
    return cosine_names + [f"error_tip_{field_name}_{term}" for term in range(TIP_TERM_COUNT)]


def create_error_priors() -> dict[str, Prior]:
    """Return the priors of `model_error` and of all coefficients. Cosine k has a variance ∝ 1 / (k + 1)."""
    priors = {"model_error": Prior(uniform=(0.01, 0.10))}
    tip_priors: dict[str, Prior] = {}
    tip_prior = Prior(normal=(0, round(TIP_LOG_STD / np.sqrt(TIP_TERM_COUNT), 4)), nominal=0.0)
    for field_name, field in ERROR_FIELDS.items():
        names = list_coefficient_names(field_name)
        variances = 1 / np.arange(1, field.term_count + 1)
        for name, std in zip(names, field.relative_std * np.sqrt(variances / variances.sum()), strict=False):
            priors[name] = Prior(normal=(0, round(std, 4)), scale="model_error", nominal=0.0)
        if field.has_tip_error:
            tip_priors |= dict.fromkeys(names[COSINE_TERM_COUNT:], tip_prior)
    return priors | tip_priors


class ErrorBasis:
    """The basis functions of the error fields on one blade."""

    def __init__(self, shape: OuterShape) -> None:
        node_spans = compute_node_spans()
        chords = shape.compute_chord(node_spans) / shape.compute_lengths(node_spans).sum()
        # The decay length is the chord at one chord's distance from the tip, as a span fraction.
        self._decay_length = float(chords[np.abs(1 - node_spans - chords)[:-1].argmin()])

    def evaluate(self, span: Array) -> Array:
        """Return (COSINE_TERM_COUNT + TIP_TERM_COUNT, stations).

        The cosines have unit mean square. The tip functions are L_k(2u) exp(-u), with u in chords from the
        tip, which are orthogonal and equal 1 at the tip.
        """
        wavenumbers = np.arange(COSINE_TERM_COUNT)[:, None]
        cosines = np.where(wavenumbers > 0, np.sqrt(2), 1) * np.cos(np.pi * wavenumbers * span)
        distance = (1 - span) / self._decay_length
        laguerre = np.polynomial.laguerre.lagvander(2 * distance, TIP_TERM_COUNT - 1).T
        return np.vstack([cosines, laguerre * np.exp(-distance)])
