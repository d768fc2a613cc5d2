"""Classical lamination theory with first-order transverse shear.

Reddy, Mechanics of Laminated Composite Plates and Shells, chapters 2 and 3. In-plane components are ordered
(xx, yy, xy) with engineering shear strain, and transverse ones (xz, yz). Plies are listed from the bottom
(negative z) up. Angles are in radians, from x towards y.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.kernels import kernel
from eigentwin.platform.errors import InputError

SHEAR_FACTOR = 5 / 6  # Reissner's shear correction factor


@kernel(error_model="numpy", forceinline=True)
def rotate_stiffness(
    e1: float, e2: float, g12: float, nu12: float, cos: float, sin: float
) -> tuple[float, float, float, float, float, float]:
    """Return the plane-stress stiffness (Q11, Q12, Q16, Q22, Q26, Q66) of a ply with fibres along (cos, sin).

    The arguments are scalars, lanes, or arrays of one shape.
    """
    scale = 1.0 / (1.0 - nu12 * nu12 * e2 / e1)
    q11 = scale * e1
    q22 = scale * e2
    q12 = scale * nu12 * e2
    cos_squared = cos * cos
    sin_squared = sin * sin
    cos_sin = cos * sin
    # Both anisotropy terms vanish for an isotropic ply.
    anisotropy_1 = q11 - q12 - 2.0 * g12
    anisotropy_2 = q22 - q12 - 2.0 * g12
    mixed = (anisotropy_1 + anisotropy_2) * cos_sin * cos_sin
    return (
        q11 * cos_squared + q22 * sin_squared - mixed,
        q12 + mixed,
        (anisotropy_1 * cos_squared - anisotropy_2 * sin_squared) * cos_sin,
        q11 * sin_squared + q22 * cos_squared - mixed,
        (anisotropy_1 * sin_squared - anisotropy_2 * cos_squared) * cos_sin,
        g12 + mixed,
    )


@kernel(inline="always")
def rotate_shear_stiffness(g13: float, g23: float, cos: float, sin: float) -> tuple[float, float, float]:
    """Return the transverse shear stiffness (Q55, Q45, Q44) of a ply with fibres along (cos, sin)."""
    return g13 * cos * cos + g23 * sin * sin, (g13 - g23) * cos * sin, g13 * sin * sin + g23 * cos * cos


def build_strain_rotation(angle: ArrayLike) -> Array:
    """Return (..., 3, 3), which rotates in-plane strains into axes at `angle`.

    Its transpose rotates stresses back from those axes.
    """
    cos = np.cos(angle)
    sin = np.sin(angle)
    rows = [
        [cos * cos, sin * sin, cos * sin],
        [sin * sin, cos * cos, -cos * sin],
        [-2 * cos * sin, 2 * cos * sin, cos * cos - sin * sin],
    ]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))


@dataclass(frozen=True)
class Material:
    """An orthotropic material. Moduli are in Pa, and the density in kg/m³."""

    e1: float
    e2: float
    g12: float
    nu12: float
    g13: float
    g23: float
    density: float = 0.0

    @classmethod
    def isotropic(cls, modulus: float, poisson: float, density: float = 0.0) -> "Material":
        """Return an isotropic material from Young's modulus and Poisson's ratio."""
        if not -1 < poisson <= 0.5:
            raise InputError(f"Poisson's ratio must be above -1 and at most 0.5; got {poisson}.")
        shear_modulus = modulus / (2 * (1 + poisson))
        return cls(modulus, modulus, shear_modulus, poisson, shear_modulus, shear_modulus, density)

    @property
    def constants(self) -> Array:
        """The fields as an array (7,), in the order of `Laminate.constants`."""
        return np.array([self.e1, self.e2, self.g12, self.nu12, self.g13, self.g23, self.density])


@dataclass(frozen=True)
class Section:
    """The stiffness and inertia of a shell wall. An optional leading axis indexes elements.

    Attributes:
        abd: (..., 6, 6), from membrane strains and curvatures to forces and moments per length.
        shear: (..., 2, 2), the transverse shear stiffness, including any shear correction factor.
        inertia: (..., 3), the integrals of density times 1, z and z² through the thickness.
    """

    abd: Array
    shear: Array
    inertia: Array

    @classmethod
    def from_matrices(
        cls, a: ArrayLike, b: ArrayLike, d: ArrayLike, shear: ArrayLike, inertia: ArrayLike = (0, 0, 0)
    ) -> "Section":
        """Return a section from its A, B and D matrices (3, 3) and its shear stiffness (2, 2), used as is."""
        a, b, d, shear, inertia = (np.asarray(array, dtype=float) for array in (a, b, d, shear, inertia))
        shapes = [array.shape for array in (a, b, d, shear, inertia)]
        if shapes != [(3, 3), (3, 3), (3, 3), (2, 2), (3,)]:
            raise InputError(
                f"a, b and d must be 3 × 3, shear 2 × 2, and inertia three terms; got the shapes {shapes}."
            )
        abd = np.block([[a, b], [b.T, d]])
        _check_positive_definite("ABD", abd)
        _check_positive_definite("shear", shear)
        return cls(abd, shear, inertia)

    @classmethod
    def assign(cls, sections: Sequence["Section"], index: ArrayLike) -> "Section":
        """Return a per-element section in which element i has `sections[index[i]]`."""
        index = np.asarray(index)
        return cls(
            np.stack([section.abd for section in sections])[index],
            np.stack([section.shear for section in sections])[index],
            np.stack([section.inertia for section in sections])[index],
        )


def _check_positive_definite(name: str, matrix: Array) -> None:
    if np.isfinite(matrix).all() and (matrix.diagonal() > 0).all():
        scaled = matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
        if np.allclose(scaled, scaled.T) and np.linalg.eigvalsh(scaled)[0] > 0:
            return
    raise InputError(f"The {name} matrix must be symmetric and positive definite; got {matrix.tolist()}.")


@dataclass(frozen=True)
class Laminate:
    """A stack of plies. Optional leading axes, which broadcast, index elements.

    Attributes:
        constants: (..., plies, 7), each ply's E1, E2, G12, nu12, G13, G23 and density.
        thicknesses: (..., plies).
        angles: (..., plies).
        offset: (...), the height of the laminate's mid-plane above the reference surface of the nodes.

    >>> glass = Material(45.6e9, 16.2e9, 5.83e9, 0.28, 5.83e9, 5.79e9, 2000.0)
    >>> Laminate.stack(glass, 1e-3, np.radians([0, 90, 90, 0])).section().abd.shape
    (6, 6)
    """

    constants: Array
    thicknesses: Array
    angles: Array
    offset: float | Array = 0.0

    def __post_init__(self) -> None:
        for name in ("constants", "thicknesses", "angles", "offset"):
            values = np.ravel(getattr(self, name))
            if not np.isfinite(values).all():
                raise InputError(
                    f"A laminate's {name} must be finite; got {values[~np.isfinite(values)][0]}."
                )
        e1, e2, g12, nu12, g13, g23, density = np.moveaxis(self.constants, -1, 0)
        if self.thicknesses.min() <= 0:
            raise InputError(f"Every ply needs a positive thickness; got {self.thicknesses.min():g}.")
        min_modulus = min(modulus.min() for modulus in (e1, e2, g12, g13, g23))
        if min_modulus <= 0:
            raise InputError(f"Every ply needs positive moduli; got {min_modulus:g}.")
        if density.min() < 0:
            raise InputError(f"A ply's density must not be negative; got {density.min():g}.")
        unstable = nu12 * nu12 * e2 >= e1
        if unstable.any():
            raise InputError(
                f"A ply's nu12² must be below E1 / E2 = {(e1 / e2)[unstable][0]:g}; "
                f"got nu12 = {nu12[unstable][0]:g}."
            )

    @classmethod
    def stack(
        cls, material: Material, thickness: ArrayLike, angles: ArrayLike = (0.0,), offset: float = 0.0
    ) -> "Laminate":
        """Return plies of one material at `angles`. `thickness` is a ply's: a scalar, or one per ply."""
        thicknesses, angles = np.broadcast_arrays(np.asarray(thickness, float), np.asarray(angles, float))
        return cls(np.tile(material.constants, (angles.shape[-1], 1)), thicknesses, angles, offset)

    @property
    def interfaces(self) -> Array:
        """The z coordinate (..., plies + 1) of every ply face, from the bottom up."""
        tops = np.cumsum(self.thicknesses, axis=-1)
        heights = np.concatenate([np.zeros_like(tops[..., :1]), tops], axis=-1)
        return heights - tops[..., -1:] / 2 + np.asarray(self.offset)[..., None]

    def compute_ply_stiffness(self, angles: ArrayLike) -> Array:
        """Return each ply's plane-stress stiffness (..., plies, 3, 3) with its fibres at `angles`."""
        arguments = np.broadcast_arrays(
            *np.moveaxis(self.constants, -1, 0)[:4], np.cos(angles), np.sin(angles)
        )
        upper_triangle = np.stack(rotate_stiffness.py_func(*arguments), axis=-1)
        return upper_triangle[..., [[0, 1, 2], [1, 3, 4], [2, 4, 5]]]

    def section(self, shear_factor: float = SHEAR_FACTOR) -> Section:
        """Integrate the plies' stiffness and density through the thickness."""
        z = self.interfaces
        moments = np.stack([np.diff(z**power) / power for power in (1, 2, 3)], axis=-2)
        stiffness = self.compute_ply_stiffness(self.angles)
        integrals = moments @ stiffness.reshape(*stiffness.shape[:-2], 9)
        a, b, d = np.moveaxis(integrals.reshape(*integrals.shape[:-1], 3, 3), -3, 0)
        g13, g23, density = np.moveaxis(self.constants, -1, 0)[4:]
        shear_moduli = rotate_shear_stiffness.py_func(g13, g23, np.cos(self.angles), np.sin(self.angles))
        shear_terms = [(modulus * self.thicknesses).sum(axis=-1) for modulus in shear_moduli]
        shear = shear_factor * np.stack(shear_terms, axis=-1)
        inertia = (moments * density[..., None, :]).sum(axis=-1)
        return Section(np.block([[a, b], [b, d]]), shear[..., [[0, 1], [1, 2]]], inertia)

    def compute_ply_strains(self, strains: Array) -> Array:
        """Return (..., plies, 2, 3): the strains (ε1, ε2, γ12) in ply axes, on each ply's bottom and top.

        Args:
            strains: (..., 6 or more), the membrane strains and curvatures in laminate axes.
        """
        z = self.interfaces
        face_heights = np.stack([z[..., :-1], z[..., 1:]], axis=-1)[..., None]
        face_strains = strains[..., None, None, :3] + face_heights * strains[..., None, None, 3:6]
        return face_strains @ build_strain_rotation(self.angles).swapaxes(-1, -2)

    def ply_stresses(self, strains: Array) -> Array:
        """Return (..., plies, 2, 3): the stresses (σ1, σ2, τ12) of `compute_ply_strains(strains)`."""
        return self.compute_ply_strains(strains) @ self.compute_ply_stiffness(0.0)

    def surface_stresses(self, strains: Array) -> Array:
        """Return (..., 2, 3): the stresses (σxx, σyy, τxy) in laminate axes, on the bottom and top."""
        z = self.interfaces
        stiffness = self.compute_ply_stiffness(self.angles)
        stresses = []
        for face in (0, -1):
            face_strains = strains[..., :3] + z[..., face, None] * strains[..., 3:6]
            stresses.append(stiffness[..., face, :, :] @ face_strains[..., None])
        return np.stack(stresses, axis=-3)[..., 0]
