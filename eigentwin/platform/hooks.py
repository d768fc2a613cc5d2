"""Optional instrument hooks that only some methods need, as small protocols.

An instrument implements those that apply to it. A method calls the functions below, which supply the
default and account for given values that follow the sensors' readings.
"""

from __future__ import annotations

from typing import Protocol, runtime_checkable

import numpy as np

from eigentwin.platform.instrument import Comparison, Instrument, Suspect


@runtime_checkable
class HasArbitraryDirections(Protocol):
    def arbitrary(self) -> np.ndarray:
        """Return the directions (directions, readings) that `align` removes, which carry no information."""


@runtime_checkable
class HasUnorderedGroups(Protocol):
    def unordered(self, observed_mask: np.ndarray, /) -> list[np.ndarray]:
        """Return groups of reading indices that a test with `observed_mask` can only list by value."""


@runtime_checkable
class AllowsMissingReadings(Protocol):
    def lose(self, rng: np.random.Generator, /) -> np.ndarray | None:
        """Sample the observed mask (readings,) of an incomplete test, or None if all are required."""


@runtime_checkable
class HasFaultHypotheses(Protocol):
    def suspects(self) -> list[Suspect]:
        """Return the faults that a measurement is checked for."""


@runtime_checkable
class HasChannelGrid(Protocol):
    def grid(self) -> np.ndarray:
        """Return the reading indices as (channels, length), for a convolution along the length."""


@runtime_checkable
class ComparesReadings(Protocol):
    def compare(self, measured: np.ndarray, resimulated: np.ndarray, /) -> Comparison:
        """Compare two sets of noise-free readings (cases, readings), case by case."""


def _unwrap(instrument: Instrument) -> tuple[Instrument, int]:
    """Return the instrument that holds the sensors, and how many given values follow its readings."""
    sensors = instrument.wrapped_instrument or instrument
    return sensors, len(instrument.labels) - len(sensors.labels)


def get_arbitrary_directions(instrument: Instrument) -> np.ndarray:
    """Return the directions (directions, readings) that carry no information. Default: none."""
    sensors, given_count = _unwrap(instrument)
    if not isinstance(sensors, HasArbitraryDirections):
        return np.zeros((0, len(instrument.labels)))
    return np.pad(sensors.arbitrary(), ((0, 0), (0, given_count)))


def get_unordered_groups(instrument: Instrument, observed_mask: np.ndarray) -> list[np.ndarray]:
    """Return the groups of reading indices whose order `observed_mask` (readings,) leaves open."""
    sensors, _ = _unwrap(instrument)
    if not isinstance(sensors, HasUnorderedGroups):
        return []
    return sensors.unordered(observed_mask[: len(sensors.labels)])


def sample_observed_mask(instrument: Instrument, rng: np.random.Generator) -> np.ndarray | None:
    """Sample which readings (readings,) an incomplete test has. None if all are required, the default."""
    sensors, given_count = _unwrap(instrument)
    mask = sensors.lose(rng) if isinstance(sensors, AllowsMissingReadings) else None
    return None if mask is None else np.append(mask, np.ones(given_count, dtype=bool))


def get_fault_hypotheses(instrument: Instrument) -> list[Suspect]:
    """Return the faults to check a measurement for. Default: each reading alone."""
    sensors, _ = _unwrap(instrument)
    if isinstance(sensors, HasFaultHypotheses):
        return sensors.suspects()
    return [Suspect("reading", label, np.array([index])) for index, label in enumerate(sensors.labels)]


def get_channel_grid(instrument: Instrument) -> np.ndarray:
    """Return the reading indices as (channels, length). Each given value is a constant channel."""
    sensors, given_count = _unwrap(instrument)
    reading_count = len(sensors.labels)
    grid = sensors.grid() if isinstance(sensors, HasChannelGrid) else np.arange(reading_count)[None]
    given_indices = reading_count + np.arange(given_count)
    return np.vstack([grid, given_indices[:, None].repeat(grid.shape[1], axis=1)])


def compare_readings(instrument: Instrument, measured: np.ndarray, resimulated: np.ndarray) -> Comparison:
    """Compare noise-free readings (cases, readings). Default: errors relative to each reading's RMS."""
    sensors, _ = _unwrap(instrument)
    measured = measured[:, : len(sensors.labels)]
    resimulated = resimulated[:, : len(sensors.labels)]
    if isinstance(sensors, ComparesReadings):
        return sensors.compare(measured, resimulated)
    error = (resimulated - measured) / np.maximum(np.sqrt(np.mean(measured**2, axis=0)), 1e-300)
    metrics = {"error_rms": float(np.sqrt(np.mean(error**2)))}
    return Comparison(metrics, {"Error, % of the reading's size": 100 * error}, {})
