"""The feature sets, called views, from which a classifier's members learn."""

import numpy as np

from eigentwin.methods.classification import peaks
from eigentwin.methods.classification.classifier_settings import ClassifierSettings
from eigentwin.methods.classification.reductions import (
    apply_reduction,
    fit_principal_components,
    fit_reduction,
    fit_standardisation,
    sample_evenly,
)
from eigentwin.methods.classification.samples import Arrays
from eigentwin.platform.errors import InputError
from eigentwin.platform.hooks import get_channel_grid
from eigentwin.platform.instrument import Instrument
from eigentwin.platform.mappings import add_prefix, select_prefixed

LINE_COMPONENTS = 128
MAX_LINE_ROWS = 600
"""The `lines` view keeps `LINE_COMPONENTS` principal components, fitted to at most this many rows."""
MAX_UNREDUCED_READINGS = 1000
"""Under `auto`, more readings than this that are no spectra are reduced to the `lines` view."""
RESONANCE_VIEWS = ("peaks", "splits")
_CHUNK_ROWS = 512


class FeatureExtractor:
    """Each of `views` names a reduction.

    For spectra `auto` selects `peaks` and `lines`, and `splits` too if there are several channels.
    """

    def __init__(self, settings: ClassifierSettings, instrument: Instrument) -> None:
        indices = np.arange(len(instrument.labels))
        grid = get_channel_grid(instrument)
        self.columns: np.ndarray | slice = slice(None)
        self.channel_count = 1
        self.lines_hz = None
        if settings.readings:
            by_name = dict(zip(instrument.labels, indices, strict=True)) | instrument.unpack(indices)
            self.columns = np.concatenate([by_name[name].ravel() for name in settings.readings])
        elif np.array_equal(grid.ravel(), indices):
            self.channel_count = len(grid)
            self.lines_hz = instrument.lines_hz
        self.views: list[str] = [settings.reduction]
        self._cnn_view: str = settings.reduction
        if settings.reduction == "auto":
            self.views = self._select_views(len(indices[self.columns]))
            self._cnn_view = "standard"
        self._extracted_views = self.views + [self._cnn_view] * ("cnn" in settings.members)
        if self.views[0] in RESONANCE_VIEWS and self.lines_hz is None:
            raise InputError(f"method.reduction: {self.views[0]} needs whole spectra. Use standard.")

    def get_views(self, member: str) -> list[str]:
        """Return the views on which `member` is fitted. A CNN needs the readings in their order."""
        return {"cnn": [self._cnn_view], "dense": self.views[:1]}.get(member, self.views)

    def fit(self, readings: np.ndarray) -> tuple[Arrays, Arrays]:
        """Return the fitted state, and each view (rows, features) of `readings`."""
        state = Arrays()
        x = readings[:, self.columns]
        if self.views[0] in RESONANCE_VIEWS and self.lines_hz is not None:
            state |= add_prefix("bands.", peaks.fit_bands(self._to_spectra(x), self.lines_hz))
        sources = self._extract_sources(state, x)
        for view, source in sources.items():
            kind = "standard" if view in RESONANCE_VIEWS else view
            reduction = self._fit_lines(source) if view == "lines" else fit_reduction(kind, source)
            state |= add_prefix(f"{view}.", reduction)
        return state, _reduce_sources(state, sources)

    def transform(self, state: Arrays, readings: np.ndarray) -> Arrays:
        """Return each view (rows, features) of `readings` under a fitted `state`."""
        x = np.asarray(readings[:, self.columns], np.float32)
        return _reduce_sources(state, self._extract_sources(state, x))

    def _select_views(self, reading_count: int) -> list[str]:
        if self.lines_hz is None:
            return ["standard" if reading_count <= MAX_UNREDUCED_READINGS else "lines"]
        return ["peaks", "lines", "splits"] if self.channel_count > 1 else ["peaks", "lines"]

    def _extract_sources(self, state: Arrays, x: np.ndarray) -> Arrays:
        """Return the input of each view's reduction."""
        bands = select_prefixed("bands.", state)
        resonance_features = peaks.describe_bands(bands, self._to_spectra(x)) if bands else {}
        return {view: resonance_features.get(view, x) for view in self._extracted_views}

    def _fit_lines(self, readings: np.ndarray) -> Arrays:
        """Fit the leading principal components of the standardised lines.

        Beside `peaks`, which keeps the levels, a single sensor's spectrum first loses its median. In measured
        spectra that level varies with the excitation, and would otherwise enter every line.
        """
        is_levelled = "peaks" in self.views and self.channel_count == 1
        state = {"subtract_median": np.array([True])} if is_levelled else {}
        rows = apply_reduction(state, sample_evenly(readings, MAX_LINE_ROWS))
        scaling = fit_standardisation(rows)
        components = fit_principal_components(apply_reduction(scaling, rows), 1.0, LINE_COMPONENTS)
        return state | scaling | {"matrix": components["matrix"]}

    def _to_spectra(self, readings: np.ndarray) -> np.ndarray:
        return readings.reshape(len(readings), self.channel_count, -1)


def _reduce_sources(state: Arrays, sources: Arrays) -> Arrays:
    views = dict(sources)
    for view, x in sources.items():
        if reduction := select_prefixed(f"{view}.", state):
            chunks = np.split(x, range(_CHUNK_ROWS, len(x), _CHUNK_ROWS))
            views[view] = np.concatenate([apply_reduction(reduction, chunk) for chunk in chunks])
    return views
