"""One damage scenario as maps and spectra."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from eigentwin.instruments.spectrum.synthesis import TAPER, compute_accelerance_power

if TYPE_CHECKING:
    from collections.abc import Callable

    from eigentwin.structures.rotor.disc import Disc
    from eigentwin.structures.rotor.options import RotorOptions

LOAD_N = 16e3
RADIUS_FRACTION = 0.66
ANGLE_DEG = 45.0


def plot_scenario_figures(
    settings: RotorOptions, disc: Disc, simulate_scenario: Callable[[dict[str, float]], dict[str, np.ndarray]]
) -> dict[str, Figure]:
    """Return figures by caption. `simulate_scenario` maps parameter values to one rotor's responses."""
    radius = max(RADIUS_FRACTION * settings.outer_radius_m, 1.2 * settings.bore_radius_m)
    damaged = simulate_scenario({"load": LOAD_N, "radius": radius, "angle": ANGLE_DEG})
    count = len(settings.spins_percent)
    plotted_states = {
        f"after {settings.spins_percent[state]:g} % spin": state
        for state in sorted({0, int(0.7 * count), count - 1})
    }
    impact = f"{LOAD_N / 1e3:g} kN at {1e3 * radius:.0f} mm and {ANGLE_DEG:g}°"
    states = {"new": (simulate_scenario({"load": 0}), 0)} | {
        name: (damaged, state) for name, state in plotted_states.items()
    }
    return {
        f"Matrix damage from {impact}, and its growth": _plot_damage_maps(
            disc, damaged["matrix_damage"], plotted_states
        ),
        f"Spectra at the drive point for {impact}": _plot_spectra(settings, states),
    }


def _plot_damage_maps(disc: Disc, damage: np.ndarray, plotted_states: dict[str, int]) -> Figure:
    figure = Figure(figsize=(2.7 * len(plotted_states) + 1.2, 3.0), layout="constrained")
    radii = disc.compute_radii()[:, None]
    angles = disc.angles
    for axes, (name, state) in zip(
        figure.subplots(1, len(plotted_states), squeeze=False)[0], plotted_states.items(), strict=True
    ):
        x = radii * np.cos(angles)
        y = radii * np.sin(angles)
        image = axes.pcolormesh(
            x, y, 100 * damage[state], cmap="YlOrRd", vmin=0, vmax=100 * damage.max() or 1
        )
        axes.plot(x[[0, -1]].T, y[[0, -1]].T, color="0.4", linewidth=0.7)
        axes.set(title=name, aspect="equal")
        axes.axis("off")
    figure.colorbar(image, ax=figure.axes, label="matrix stiffness lost, %", shrink=0.85)
    return figure


def _plot_spectra(settings: RotorOptions, states: dict[str, tuple[dict[str, np.ndarray], int]]) -> Figure:
    figure = Figure(figsize=(8.5, 5.2), layout="constrained")
    overview, detail = figure.subplots(2)
    max_hz = (1 - TAPER) * min(arrays["modes_hz"].max() for arrays, _ in states.values())
    lines = np.linspace(max_hz / 100, max_hz, 5000)
    for name, (arrays, state) in states.items():
        shape = arrays["modes_shapes"][state][:, np.argmax(settings.stations), 4]
        power = compute_accelerance_power(
            lines, arrays["modes_hz"][state], arrays["modes_damping"][state], shape[None] ** 2
        )[0]
        colour = {"color": "k"} if name == "new" else {}
        overview.semilogy(lines, power, linewidth=0.8, label=name, **colour)
        detail_mask = (lines > 0.1 * max_hz) & (lines < 0.36 * max_hz)
        detail.semilogy(lines[detail_mask], power[detail_mask], linewidth=1, **colour)
    for axes in (overview, detail):
        axes.set(xlabel="frequency, Hz", ylabel="squared accelerance, 1/kg²")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(states), frameon=False)
    return figure
