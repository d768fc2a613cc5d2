"""Universal kriging of one spatial field, on the Gaussian process of `eigentwin.learning`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from eigentwin.learning.gaussian_process import GaussianProcess, HyperparameterSearch, fit_hyperparameters

MAX_SEARCH_POINTS = 300
"""The hyperparameters are estimated on this many points, as the cost is cubic. The prediction uses all."""
SEARCH = HyperparameterSearch(
    initial_length_scales=(0.1, 0.3, 1.0),
    initial_nuggets=(1e-3, 0.1),
    length_scale_bounds=(0.02, 10.0),
    nugget_bounds=(1e-6, 10.0),
)
"""For coordinates that span about 0 to 1."""


@dataclass(frozen=True)
class Kriging:
    """A fitted field. Coordinates should span about 0 to 1; an axis on which they are constant is ignored."""

    process: GaussianProcess
    nugget: float

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, trend: np.ndarray) -> Kriging:
        """Fit the values `y` (points,) at `x` (points, axes), with the regressors `trend` (points, terms)."""
        is_varying = np.ptp(x, axis=0) > 1e-6
        subset = np.random.default_rng(0).permutation(len(x))[:MAX_SEARCH_POINTS]
        length_scales = np.full(x.shape[1], np.inf)
        length_scales[is_varying], nugget = fit_hyperparameters(
            x[subset][:, is_varying], y[subset, None].astype(float), trend[subset], SEARCH
        )
        return cls(GaussianProcess.fit(x, y[:, None], trend, length_scales, nugget), nugget)

    def __call__(self, x: np.ndarray, trend: np.ndarray) -> np.ndarray:
        """Return the prediction (points,) at `x` (points, axes), with `trend` (points, terms)."""
        return self.process.predict(x, trend)[:, 0]
