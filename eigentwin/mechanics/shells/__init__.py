"""Laminated shells: statics, modes, buckling and nonlinear paths. See docs/shells.md."""

from eigentwin.mechanics.continuation import Outcome, Stepping
from eigentwin.mechanics.shells.mesh import Mesh, Tie
from eigentwin.mechanics.shells.patches import grid, join
from eigentwin.mechanics.shells.paths import Path, Until, follow_path, solve_nonlinear
from eigentwin.mechanics.shells.recovery import nodal_recovery
from eigentwin.mechanics.shells.shell import Buckling, Equilibrium, Modes, Shell, Spin

__all__ = [
    "Buckling",
    "Equilibrium",
    "Mesh",
    "Modes",
    "Outcome",
    "Path",
    "Shell",
    "Spin",
    "Stepping",
    "Tie",
    "Until",
    "follow_path",
    "grid",
    "join",
    "nodal_recovery",
    "solve_nonlinear",
]
