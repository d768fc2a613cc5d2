"""Features that follow a spectrum's resonances as they move.

A line's level is a strongly nonlinear function of a shift in frequency. So each resonance of the training
spectra is located in every spectrum, and described by its centre and by each channel's levels around
that centre. Those levels hold the damping, and the splitting of a repeated mode.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import softmax

from eigentwin.methods.classification.reductions import sample_evenly
from eigentwin.methods.classification.samples import Arrays

AXIS_STEP = 0.004
"""Of the logarithmic frequency axis on which resonances are searched."""
MAX_COMMON_SHIFT = 0.28
"""The largest shift that all resonances share, in the logarithm of frequency."""
MAX_ZONE_SHIFT = 0.1
"""The largest further shift of those in one zone."""
ZONE_WIDTH = 0.5
"""Resonances about this close on that axis help to find each other."""
PROMINENCE = 0.12
"""Of a resonance in the mean spectrum, as a fraction of the most prominent one's."""
MAX_PEAKS = 40
COARSE_EDGES = np.array([-4.0, -2.0, -1.0, -0.45, 0.0, 0.45, 1.0, 2.0, 4.0]) / 100
"""The edges of the bins around a centre, in the logarithm of frequency."""
FINE_EDGES = np.linspace(-0.03, 0.03, 25)
"""The edges of the finer bins from which a resonance's splitting is estimated."""
BROAD_BINS = 16
_LOWEST_LINE = 16
_CHUNK_ROWS = 256


def fit_bands(spectra: np.ndarray, lines_hz: np.ndarray) -> Arrays:
    """The mean outline of spectra (rows, channels, lines), and its resonances."""
    from scipy.signal import find_peaks

    spectra = sample_evenly(spectra, 400)
    lowest = max(lines_hz[min(_LOWEST_LINE, len(lines_hz) // 4)], lines_hz[-1] / 1000)
    axis = np.arange(np.log(lowest), np.log(lines_hz[-1]) + 2 * AXIS_STEP, AXIS_STEP)
    state = {
        "lines_hz": lines_hz,
        "axis": axis,
        "zones": np.arange(axis[-1], axis[0] - ZONE_WIDTH, -ZONE_WIDTH)[::-1],
    }
    outlines = _compute_outlines(state, _integrate_levels(spectra))
    state["template"] = outlines.mean(axis=0)
    for _ in range(3):
        shifts = _estimate_shifts(state, outlines)
        shifts = (shifts - np.median(shifts, axis=0)) @ _build_interpolation(state["zones"], axis)
        shifted = [
            np.interp(axis + shift, axis, outline) for shift, outline in zip(shifts, outlines, strict=True)
        ]
        state["template"] = np.mean(shifted, axis=0)
    positions, properties = find_peaks(gaussian_filter1d(state["template"], 1), prominence=0)
    heights = properties["prominences"]
    selected = np.argsort(-heights)[
        : min(MAX_PEAKS, int((heights >= PROMINENCE * heights.max(initial=0)).sum()))
    ]
    peaks = axis[np.sort(positions[selected])]
    gaps = np.diff(np.r_[-np.inf, peaks, np.inf]) / 2
    widths = np.minimum(np.minimum(gaps[:-1], gaps[1:]), 0.05)
    sharpness = np.array([3 / max(float(spectra.std(axis=2).mean()), 1e-30)])
    return state | {"peaks": peaks, "widths": widths, "sharpness": sharpness}


def describe_bands(state: Arrays, spectra: np.ndarray) -> Arrays:
    """Two views (rows, features), which both start with the centres.

    `peaks` adds the levels around them and in a few broad bins, and `splits` their sharpness and splitting.
    """
    parts = [
        _describe_chunk(state, spectra[i : i + _CHUNK_ROWS]) for i in range(0, len(spectra), _CHUNK_ROWS)
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _describe_chunk(state: Arrays, spectra: np.ndarray) -> Arrays:
    integrals = _integrate_levels(spectra)
    lines = state["lines_hz"]
    peaks = state["peaks"]
    centres = peaks + _estimate_shifts(state, _compute_outlines(state, integrals)) @ _build_interpolation(
        state["zones"], peaks
    )
    for number, width in enumerate(state["widths"]):
        centres[:, number] = _find_centres(state, spectra, centres[:, number], width)
    near = _average_levels(integrals, lines, np.exp(centres[..., None] + COARSE_EDGES))
    broad = _average_levels(integrals, lines, np.linspace(lines[0], lines[-1], BROAD_BINS + 1)[None, None])
    close = _average_levels(integrals, lines, np.exp(centres[..., None] + FINE_EDGES)) * state["sharpness"]
    return {
        name: np.hstack([part.reshape(len(spectra), -1) for part in (centres - peaks, *rest)], dtype="f4")
        for name, rest in {"peaks": [near, broad], "splits": _compute_split_features(close)}.items()
    }


def _compute_split_features(levels: np.ndarray) -> list[np.ndarray]:
    """Features (rows, resonances) of the natural logarithms of power (rows, channels, resonances, bins).

    One mode has the same outline in every channel, so the outlines' disagreement measures how far a pair has
    split. It does so wherever the pair lies, unless the drive is at a node. The sharpness of each channel's
    outline, and of their sum's, distinguishes splitting from damping.
    """
    outlines = softmax(levels, axis=3)
    summed = softmax(levels, axis=(1, 3)).sum(axis=1)
    middles = softmax(levels[..., 6:-6], axis=3)
    disagreements = [np.log(np.sqrt(p).var(axis=1).sum(axis=2) + 1e-8) for p in (outlines, middles)]
    return [*disagreements, np.log((summed**2).sum(axis=2)), np.log((outlines**2).sum(axis=3)).mean(axis=1)]


def drop_sharpness(splits: np.ndarray) -> np.ndarray:
    """The centres and disagreements of the `splits` view. Its sharpness depends on a file's grid."""
    return splits[:, : 3 * splits.shape[1] // 5]


def _find_centres(state: Arrays, spectra: np.ndarray, estimate: np.ndarray, width: float) -> np.ndarray:
    """The centroid of the power near each estimate, computed by mean shift."""
    lines = state["lines_hz"]
    low, high = (np.searchsorted(lines, np.exp(estimate + side * 1.5 * width)) for side in (-1, 1))
    index = (low[:, None] + np.arange(-1, (high - low).max() + 1)).clip(int(lines[0] <= 0), len(lines) - 1)
    levels = np.take_along_axis(spectra, index[:, None], axis=2) * np.float32(state["sharpness"][0])
    positions = np.log(lines[index])
    inside = np.diff(index, axis=1, prepend=-1).astype(bool) & (index <= high[:, None])
    levels = np.where(inside[:, None], levels, -np.inf)
    power = np.exp(levels - levels.max(axis=(1, 2), keepdims=True)).sum(axis=1)
    for _ in range(3):
        weights = power * np.exp(-np.minimum(2 * ((positions - estimate[:, None]) / width) ** 2, 50))
        estimate = (weights * positions).sum(axis=1) / weights.sum(axis=1)
    return estimate


def _integrate_levels(spectra: np.ndarray) -> np.ndarray:
    """(rows, channels, lines + 1): the running sum of the levels."""
    integrals = np.zeros((*spectra.shape[:2], spectra.shape[2] + 1))
    np.cumsum(spectra, axis=2, dtype=float, out=integrals[..., 1:])
    return integrals


def _average_levels(integrals: np.ndarray, lines_hz: np.ndarray, edges_hz: np.ndarray) -> np.ndarray:
    """(rows, channels, sets, bins): the mean levels between edges (rows or 1, sets, bins + 1)."""
    count = len(lines_hz)
    separation = 1e-3 * np.linspace(0, 1, edges_hz.shape[2])  # so that no bin past the last line is empty
    positions = np.interp(edges_hz, lines_hz, np.arange(count) + 0.5) + separation
    flat = positions.reshape(len(positions), 1, -1)
    below = flat.astype(int)
    low, high = (np.take_along_axis(integrals, below + step, axis=2) for step in (0, 1))
    sums = (low + (flat - below) * (high - low)).reshape(*integrals.shape[:2], *positions.shape[1:])
    return np.diff(sums) / np.diff(positions)[:, None]


def _compute_outlines(state: Arrays, integrals: np.ndarray) -> np.ndarray:
    """(rows, axis): how far the channels' mean level rises above its trend."""
    edges = np.exp(np.r_[state["axis"], state["axis"][-1] + AXIS_STEP] - AXIS_STEP / 2)
    levels = _average_levels(integrals.mean(axis=1, keepdims=True), state["lines_hz"], edges[None, None])[
        :, 0, 0
    ]
    return (levels - gaussian_filter1d(levels, 0.06 / AXIS_STEP, mode="nearest")).clip(0)


def _estimate_shifts(state: Arrays, outlines: np.ndarray) -> np.ndarray:
    """(rows, zones): the shift at which each zone of an outline best matches the template.

    The shift of the whole comes first, so that no zone mistakes a resonance for its neighbour.
    """
    axis = state["axis"]
    steps = np.arange(-MAX_COMMON_SHIFT, MAX_COMMON_SHIFT + AXIS_STEP / 2, AXIS_STEP)
    shifted = np.interp(axis - steps[:, None], axis, state["template"], 0, 0).T
    windows = np.exp(-0.5 * ((axis - state["zones"][:, None]) / ZONE_WIDTH) ** 2)
    matches = np.stack([(outlines * window) @ shifted for window in windows], axis=1)
    shared = steps[_find_best_match(matches.sum(axis=1), steps / MAX_COMMON_SHIFT)]
    return steps[_find_best_match(matches, (steps - shared[:, None, None]) / MAX_ZONE_SHIFT)]


def _find_best_match(matches: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the index of the best match among offsets from -1 to 1. Small offsets are favoured a little."""
    return ((matches + 1e-12) * (1 - 0.1 * offsets**2) * (np.abs(offsets) <= 1)).argmax(axis=-1)


def _build_interpolation(zones: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """(zones, positions): the weights of linear interpolation."""
    return np.stack([np.interp(positions, zones, row) for row in np.eye(len(zones))])
