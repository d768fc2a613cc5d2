"""Synthetic test cases: solved fields with a smooth random model error, and their noisy readings."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from eigentwin.methods.fusion import discrepancy
from eigentwin.methods.fusion.domain import Domain
from eigentwin.platform.fields import mises
from eigentwin.platform.method import Cases

WAVE_COUNT = 24
"""A synthetic error is the sum of this many plane waves."""
WAVE_LENGTH_RANGE = (0.2, 0.8)
"""The range of its correlation length, as a fraction of the structure's extent."""


def generate_cases(
    domain: Domain,
    solves: Cases | None,
    error_sizes: Sequence[float],
    load_factors: Sequence[float],
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return readings (cases, readings) and true von Mises stress (cases, points), one per error size.

    The cases cycle through the loaded `solves`, or without any through the nominal field at `load_factors`.
    """
    gauges = domain.gauges
    rng = np.random.default_rng(seed)
    sources = []
    if solves is not None:
        rows = zip(solves.quantities["stress_pa"], solves.clean[:, gauges.loads], strict=True)
        sources = [(stress, loads) for stress, loads in rows if stress.any()]
    if not sources:
        nominal_loads = domain.nominal_readings[gauges.loads]
        sources = [(factor * domain.nominal_stress, factor * nominal_loads) for factor in load_factors]
    readings = []
    truths = []
    for error_size, (stress, loads) in zip(error_sizes, cycle(sources)):
        if error_size:
            stress = add_model_error(domain, stress, error_size, rng)
        responses = {
            "stress_pa": stress[None],
            **dict(zip(gauges.settings.loads, loads[:, None], strict=True)),
        }
        readings.append(gauges.disturb(gauges.sense(responses), rng)[0])
        truths.append(mises(stress).astype(np.float32))
    return np.array(readings), np.array(truths)


def add_model_error(domain: Domain, stress: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    """Return `stress` (points, components) with a smooth random error of the relative `size`.

    Half of the error's variance is multiplicative, and half is additive.
    """
    directions = discrepancy.compute_stress_directions(domain.mesh.points, stress)
    positions = discrepancy.normalise_positions(domain.mesh.points) / rng.uniform(*WAVE_LENGTH_RANGE)
    phases = positions.astype(np.float32) @ rng.standard_normal((3, WAVE_COUNT), np.float32)
    amplitudes = rng.standard_normal((WAVE_COUNT, 1 + len(directions), 2))
    errors = np.cos(phases) @ amplitudes[..., 0] - np.sin(phases) @ amplitudes[..., 1]
    errors *= size / np.sqrt(2 * WAVE_COUNT)
    rms_stress = np.sqrt(np.mean(mises(stress) ** 2))
    return stress * (1 + errors[:, :1]) + rms_stress * errors[:, 1:] @ directions
