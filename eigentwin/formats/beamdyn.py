"""OpenFAST BeamDyn blade files: per station, a span fraction and 6 × 6 stiffness and mass matrices.

The order is shear x, shear y, axial, bending about x (edgewise), about y (flapwise), and torsion.
"""

from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from eigentwin.platform.errors import InputError

Array = NDArray[np.float64]

TITLE = "Updated blade, written by eigentwin"
_VALUES_PER_STATION = 1 + 36 + 36
_MODAL_DAMPING_LINES = [
    "---------------------- MODAL DAMPING -----------------------------------------",
    "1   n_modes          - Number of modal damping ratios, used if damp_type is 2 (-)",
    "0.0 zeta             - Damping ratios of modes 1 to n_modes (-)",
]
"""OpenFAST 5 reads these lines even if they are unused, and OpenFAST 4 cannot read them."""


def read_blade(path: Path) -> tuple[Array, Array, Array]:
    """Return the span (stations,), and the stiffness and mass (stations, 6, 6), of a version 4 or 5 file."""
    try:
        lines = path.read_text().lower().splitlines()
        station_count = int(next(line for line in lines if "station_total" in line).split()[0])
        header_index = next(index for index, line in enumerate(lines) if "distributed properties" in line)
        tokens = " ".join(lines[header_index + 1 :]).split()[: station_count * _VALUES_PER_STATION]
        table = np.array(tokens, dtype=float).reshape(station_count, _VALUES_PER_STATION)
    except (OSError, StopIteration, ValueError) as error:
        raise InputError(
            f"{path}: cannot be read as a BeamDyn blade file ({str(error) or 'a heading is missing'}). It "
            "needs station_total and, under DISTRIBUTED PROPERTIES, a span and two 6 × 6 matrices each."
        ) from None
    return table[:, 0], table[:, 1:37].reshape(-1, 6, 6), table[:, 37:].reshape(-1, 6, 6)


def write_blade(
    path: Path, span: Array, stiffness: Array, mass: Array, damping: Array, version: Literal[4, 5] = 5
) -> None:
    """Write the arrays that `read_blade` returns, for OpenFAST's major `version`.

    `damping` (6,) holds the stiffness-proportional coefficients. All zero disables damping.
    """
    lines = [
        "------- BEAMDYN V1.00.* INDIVIDUAL BLADE INPUT FILE --------------------------",
        f"{TITLE} for OpenFAST {version}",
        "---------------------- BLADE PARAMETERS --------------------------------------",
        f"{len(span)}   station_total    - Number of blade input stations (-)",
        f"{int(damping.any())}   damp_type        - Damping type: 0: none; 1: stiffness-proportional",
        "---------------------- DAMPING COEFFICIENT------------------------------------",
        "".join(f"{f'mu{k + 1}':>24}" for k in range(6)),
        f"{'(-)':>24}" * 6,
        _format_row(damping),
        *(_MODAL_DAMPING_LINES if version == 5 else []),
        "---------------------- DISTRIBUTED PROPERTIES---------------------------------",
    ]
    for position, *matrices in zip(span, stiffness, mass, strict=True):
        lines.append(f"{position:.15f}")
        for matrix in matrices:
            lines += [*map(_format_row, matrix), ""]
    path.write_text("\n".join(lines) + "\n")


def _format_row(values: Array) -> str:
    return "".join(f"{value:24.15e}" for value in values)
