"""The ranges outside which a structure's parameters are a mistake."""

from collections.abc import Mapping

from eigentwin.platform.errors import InputError
from eigentwin.platform.parameters import ParameterSpace, Prior

ROUNDING = 1e-12


def check_limits(priors: Mapping[str, Prior], limits: Mapping[str, tuple[float, float]], hint: str) -> None:
    """Refuses a prior that reaches past the limits of its parameter, and adds the hint to the remedy."""
    for name, (low, high) in ParameterSpace(priors).get_ranges().items():
        least, most = limits.get(name, (low, high))
        if low < least - ROUNDING * abs(least) or high > most + ROUNDING * abs(most):
            raise InputError(
                f"parameters.{name}: it ranges from {low:.4g} to {high:.4g}. "
                f"Keep it within {least:.4g} to {most:.4g}; {hint}."
            )
