"""The amortised posterior: the flow on top of the transform for a test's observed readings."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from eigentwin.learning.threads import limit_to_one_thread
from eigentwin.methods.updating.flows import Flow
from eigentwin.methods.updating.linear import LinearModel
from eigentwin.methods.updating.recalibration import Recalibration
from eigentwin.methods.updating.transforms import Basis, IdentityTransform, LinearGaussianTransform

_BATCH_DRAWS = 4000


def iter_observed_patterns(readings: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each pattern of available readings, (readings,) bool, with the rows that have it."""
    rows: dict[bytes, list[int]] = {}
    for row, observed_mask in enumerate(~np.isnan(readings)):
        rows.setdefault(observed_mask.tobytes(), []).append(row)
    return (
        (np.frombuffer(observed_mask, dtype=bool), np.array(indices))
        for observed_mask, indices in rows.items()
    )


class Posterior:
    """Draws are in the standard coordinates of `basis.space`. `is_paper` selects the identity transform."""

    def __init__(self, basis: Basis, model: LinearModel, flow: Flow, is_paper: bool) -> None:
        self.basis = basis
        self.space = basis.space
        self.model = model
        self.flow = flow.eval()
        self.is_paper = is_paper
        self.recalibration = Recalibration.build_identity(len(self.space.names))
        self._get_transform = lru_cache(maxsize=4)(self._build_transform)

    def _build_transform(self, observed_mask: bytes) -> LinearGaussianTransform | IdentityTransform:
        if self.is_paper:
            return IdentityTransform(self.model)
        return LinearGaussianTransform(self.basis, self.model, np.frombuffer(observed_mask, dtype=bool))

    def transform(self, readings: np.ndarray, normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Standard normal draws (rows, draws, targets) as posterior draws, and their log density.

        The rows of `readings` share one pattern. The density is up to a constant.
        """
        flat = normal.reshape(-1, normal.shape[2])
        rows = np.arange(len(readings)).repeat(normal.shape[1])
        with limit_to_one_thread():
            transform = self._get_transform((~np.isnan(readings[0])).tobytes())
            observed = transform.condition(readings)
            z, flow_log = self.flow.invert(self.recalibration(flat), observed.features, rows)
            t, transform_log = transform.from_latent(observed, rows, z)
        density = flow_log + transform_log - 0.5 * np.vecdot(flat, flat)
        return t.reshape(normal.shape), density.reshape(normal.shape[:2])

    def iter_batches(
        self, readings: np.ndarray, draws: int, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Row numbers and their draws (rows, draws, targets), a few rows at a time."""
        for _, indices in iter_observed_patterns(readings):
            for rows in np.array_split(indices, min(len(indices), 1 + len(indices) * draws // _BATCH_DRAWS)):
                parts = []
                for start in range(0, draws, _BATCH_DRAWS):
                    shape = (len(rows), min(draws - start, _BATCH_DRAWS), len(self.space.names))
                    parts.append(self.transform(readings[rows], rng.standard_normal(shape))[0])
                yield rows, np.concatenate(parts, axis=1)

    def sample(self, readings: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        """(rows, draws, targets)."""
        t = np.empty((len(readings), draws, len(self.space.names)))
        for rows, batch in self.iter_batches(readings, draws, rng):
            t[rows] = batch
        return t
