"""The readings of a strain log at the requested moments, minus those at its zero."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eigentwin.formats.tables.logs import Log
from eigentwin.instruments.gauges.options import GaugesOptions
from eigentwin.platform.errors import InputError

MAX_MOMENTS = 10_000
_MIN_FILTERED_ROWS = 21
"""A shorter log has so few samples at its peak that a median filter would remove it."""
_PEAK_FRACTION = 0.9
"""The peak is the largest row among those whose filtered magnitude is this fraction of the maximum."""


class Moments(NamedTuple):
    """values: (moments, channels). rows: the log's row at the start of each. descriptions: their times."""

    values: np.ndarray
    rows: list[int]
    descriptions: list[str]


def select_moments(
    log: Log, kinds: np.ndarray, moments: Sequence[str], zero: str, settings: GaugesOptions
) -> Moments:
    """Return the readings at `moments` minus those at `zero`. kinds: (channels,), strain, stress or load."""
    _require_moments(log, moments, zero)
    is_strain = kinds == "strain"
    if zero != "none":
        if not is_strain.any():
            raise InputError(f"{log.path}: von Mises stresses cannot be zeroed. Give --zero none.")
        # Minus its median, a stuck channel is exactly zero, and an overflow marker stands out.
        medians = np.array(list(map(_compute_median, log.values.T)))
        log = replace(log, values=log.values - np.where(kinds != "stress", medians, np.nan))
    limit = np.where(is_strain, 1e-6 * settings.limit_microstrain, np.inf)
    valid_log = replace(log, values=np.where(abs(log.values) > limit, np.nan, log.values))
    if zero == "none":
        offsets = np.zeros(len(kinds))
    else:
        offsets = valid_log.values[0] if zero == "first_row" else valid_log.sample(zero, "--zero")
    samples: list[np.ndarray] = []
    rows: list[int] = []
    descriptions: list[str] = []
    for moment in moments:
        if moment in ("all", "peak"):
            log_rows, values = log.sample_all_rows()
            if moment == "peak":
                peak = _find_peak_row((valid_log.sample_all_rows()[1] - offsets)[:, kinds != "load"])
                log_rows = log_rows[[peak]]
                values = values[[peak]]
            elif len(log_rows) > MAX_MOMENTS:
                raise InputError(
                    f"{log.path}: --at all takes {MAX_MOMENTS:,} rows; got {len(log_rows):,}. Pick moments."
                )
            samples.extend(values)
            rows += log_rows.tolist()
            descriptions += map(log.describe_row, log_rows)
        else:
            values = valid_log.sample(moment, "--at")
            samples.append(np.where(np.isnan(values), log.sample(moment, "--at"), values))
            row, description = log.describe_moment(moment)
            rows.append(row)
            descriptions.append(description)
    return Moments(np.array(samples) - offsets, rows, descriptions)


def _require_moments(log: Log, moments: Sequence[str], zero: str) -> None:
    window = "START..END" if log.clocks.timestamps else "START:END"
    missing = []
    if not moments:
        missing.append(f"the loaded moment with --at (a time, a window {window}, peak or all)")
    if zero == "marked":
        missing.append("the unloaded one with --zero (a time, a window, or none if it is zeroed)")
    if missing:
        raise InputError(
            f"{log.path}: it is a log of {len(log.values):,} rows, from {log.span}. "
            f"Pick {', and '.join(missing)}."
        )


def _compute_median(values: np.ndarray) -> float:
    finite = values[~np.isnan(values)]
    return float(np.median(finite)) if len(finite) else 0.0


def _find_peak_row(values: np.ndarray) -> int:
    """Return the row of `values` (rows, channels) with the largest sum of magnitudes, ignoring single
    spikes.
    """
    from scipy.ndimage import median_filter

    magnitudes = np.nansum(abs(values), axis=1)
    filtered = (
        median_filter(magnitudes, 3, mode="nearest") if len(magnitudes) >= _MIN_FILTERED_ROWS else magnitudes
    )
    return int(np.where(filtered >= _PEAK_FRACTION * filtered.max(), magnitudes, 0).argmax())
