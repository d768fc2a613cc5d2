"""One row is one rotor: indented, then spun ever faster, and tested after each spin."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.failure import PlyDamage
from eigentwin.mechanics.shells import Shell, Spin
from eigentwin.platform.batches import concatenate_responses
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.protocols import OK, Responses, Simulator
from eigentwin.structures.rotor.disc import STATION_ANGLES, Disc, build_periodic_weights
from eigentwin.structures.rotor.growth import solve_damage, solve_modes_at_rest
from eigentwin.structures.rotor.parameters import DEFAULT_DAMPING, FACTORS
from eigentwin.structures.rotor.scatter import perturb_frequencies

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from eigentwin.structures.rotor.options import RotorOptions

RPM = np.pi / 30


class Rotor(Simulator):
    """Each state's responses:

    modes_hz, modes_damping: (modes,). modes_shapes: (modes, stations, 72), out of plane, of unit modal mass.
    matrix_damage: (rings, sectors), the lost fraction of the matrix's stiffness, as a mean of the plies.
    stiffness_loss: its mean over the disc. fibre_damage: the most that any ply's fibres have lost.
    """

    def __init__(self, settings: RotorOptions, names: Sequence[str]) -> None:
        self.settings = settings
        self.names = list(names)
        self.disc = Disc(settings)
        self.units = {"modes_hz": "Hz", "modes_shapes": "1/sqrt(kg)"}

    def solve(self, x: np.ndarray, seeds: np.ndarray) -> Responses:
        parts = []
        for row, seed in zip(x.tolist(), seeds.tolist(), strict=True):
            try:
                arrays = self.simulate_scenario(dict(zip(self.names, row, strict=True)))
            except EigentwinError as error:
                parts.append(Responses({}, [str(error)]))
            else:
                states = self.settings.states()
                rng = np.random.default_rng(seed)
                modes = arrays["modes_hz"], arrays["modes_shapes"]
                arrays["modes_hz"] = perturb_frequencies(*modes, self.settings.model_error, rng)
                parts.append(Responses({n: v[None] if states else v for n, v in arrays.items()}, [OK]))
        return concatenate_responses(parts) if parts else Responses({}, [])

    def simulate_scenario(self, given: Mapping[str, float]) -> dict[str, np.ndarray]:
        """Return the responses of one rotor, each with the states first. Factors that are not given are 1."""
        parameters = dict.fromkeys([*FACTORS, "loaded"], 1.0) | {"damping": DEFAULT_DAMPING} | dict(given)
        settings = self.settings
        mesh = self.disc.build_mesh(parameters["clamping"])
        plies = self.disc.build_plies(parameters)

        def build_shell(state: Array) -> Shell:
            return Shell(mesh, plies.compute_section(state), self.disc.held)

        retention = [plies.create_intact_state(len(mesh.quads))]
        if settings.damage and parameters["load"] * parameters["loaded"] > 0:
            retention = self.solve_load_history(build_shell(retention[0]), plies, parameters)
        if speed := settings.test_speed_rpm * RPM:
            modes = [s.modes(settings.modes, s.spinning(Spin(speed))) for s in map(build_shell, retention)]
        else:
            modes = solve_modes_at_rest(build_shell, retention, settings.modes)
        radial, angular = self.disc.build_station_weights(parameters["clamping"])
        damage = 1 - np.array(retention)
        matrix = damage[..., 0].mean(axis=2)
        normal = np.array([m.shapes[..., 2] for m in modes]).reshape(
            len(modes), settings.modes, -1, len(angular)
        )
        arrays = {
            "modes_hz": np.array([m.frequencies_hz for m in modes]),
            "modes_shapes": (radial @ normal @ angular).astype(np.float32),
            "modes_damping": np.full((len(modes), settings.modes), parameters["damping"]),
            "matrix_damage": matrix.reshape(len(modes), settings.rings, -1).astype(np.float32),
            "stiffness_loss": matrix @ mesh.areas / mesh.areas.sum(),
            "fibre_damage": damage[..., 1].max(axis=(1, 2)),
        }
        return {name: v.repeat(len(settings.spins_percent) // len(v), axis=0) for name, v in arrays.items()}

    def solve_load_history(
        self, intact: Shell, plies: PlyDamage, parameters: Mapping[str, float]
    ) -> list[Array]:
        """Return the plies' retained stiffness after each spin. The punch is lifted before the first."""
        loads = parameters["load"] * self.disc.build_indentation_loads(
            intact.mesh, parameters["radius"], parameters["angle"]
        )
        retention = plies.create_intact_state(len(intact.mesh.quads))
        retention, _ = solve_damage(intact, plies, retention, loads, intact.solve(loads).displacements)
        full_speed = intact.spinning(Spin(self.settings.full_speed_rpm * RPM))
        unit_displacements = full_speed.displacements
        states = []
        for fraction in np.array(self.settings.spins_percent) / 100:
            if fraction:
                retention, displacements = solve_damage(
                    intact, plies, retention, fraction * full_speed.loads, fraction * unit_displacements
                )
                unit_displacements = displacements / fraction
            states.append(retention)
        return states

    def summary(self, nominal: Responses) -> dict[str, Any]:
        """The frequencies are those of the new rotor, at the test speed."""
        mass = self.disc.build_laminate({}).section().inertia[0] * self.disc.mesh.areas.sum()
        return {
            "frequencies_hz": self.simulate_scenario({"load": 0})["modes_hz"][0].tolist(),
            "mass_kg": float(mass),
        }

    def locate(self, position: Mapping[str, float], direction: str | Sequence[float]) -> np.ndarray:
        if position.keys() != {"radius", "angle"} or direction != "z":
            raise InputError("give a position {radius: metres, angle: degrees} and the direction z.")
        radii = np.array(self.settings.stations) * self.settings.outer_radius_m
        if not (matches := np.isclose(radii, position["radius"], rtol=1e-4)).any():
            raise InputError(
                f"shapes are stored at the radii {', '.join(f'{r:g}' for r in radii)} m. Use one of them, "
                f"or add {position['radius'] / self.settings.outer_radius_m:g} to simulator.stations."
            )
        return np.outer(
            matches / matches.sum(), build_periodic_weights(STATION_ANGLES, np.array([position["angle"]]))
        )

    def figures(self) -> dict[str, Figure]:
        from eigentwin.structures.rotor.figures import plot_scenario_figures

        return plot_scenario_figures(self.settings, self.disc, self.simulate_scenario)
