"""A noise standard deviation as a study writes it: 0.5 in the reading's unit, or 2% of the reading."""

from typing import Annotated

import numpy as np
from pydantic import BeforeValidator


def split_noise_std(deviation: object) -> tuple[float, float]:
    """Return the absolute and the relative part of a standard deviation."""
    relative = isinstance(deviation, str) and deviation.endswith("%")
    try:
        size = float(str(deviation).removesuffix("%"))
    except ValueError:
        size = np.nan
    if not 0 <= size < np.inf:
        raise ValueError(f"give a standard deviation of at least 0, such as 0.5 or 2%, not {deviation!r:.40}")
    return (0.0, size / 100) if relative else (size, 0.0)


def _validate_deviation(deviation: object) -> object:
    split_noise_std(deviation)
    return deviation


Deviation = Annotated[float | str, BeforeValidator(_validate_deviation)]
