"""A blade's parameters: their names and priors, and how a row of them becomes fields along the span."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from eigentwin.formats.windio.layup import Layup
from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.splines import Akima
from eigentwin.platform.errors import InputError
from eigentwin.platform.parameters import Prior
from eigentwin.structures.blade.divisions import find_division_points
from eigentwin.structures.blade.mesh import compute_node_spans
from eigentwin.structures.blade.model_error import (
    ERROR_FIELDS,
    ErrorBasis,
    create_error_priors,
    list_coefficient_names,
)

SPLINE_NODE_COUNT = 5
FACTOR_PRIOR = Prior(uniform=(0.9, 1.1), nominal=1.0)
_MAX_FACTOR = 20
"""A factor's prior centred above this is a percentage or a physical value."""

# The columns of Material.constants that each spline scales.
_ORTHOTROPIC_COLUMNS = {"density": [0], "E11": [1], "G12": [3], "nu12": [4]}
_ISOTROPIC_COLUMNS = {"density": [0], "E": [1, 2], "G": [3]}

ROOT_FLEXIBILITIES = ("root_flexibility_edge", "root_flexibility_flap", "root_flexibility_torsion")
"""About x, y and z."""
_MAX_ROOT_FLEXIBILITY = 0.05
_MAX_SENSOR_MASS_FRACTION = 0.003
_MAX_SLING_MASS_FRACTION = 0.005

# A name that is not a parameter reads one of the two columns that `_pad_constants` appends.
_ZERO_COLUMN = -2
_ONE_COLUMN = -1


@dataclass(frozen=True)
class SpanwiseFields:
    """Rows of parameters, evaluated at the stations.

    Attributes:
        materials: (rows, materials, 5, stations), their constants, with the blade-wide factors.
        shifts: (rows, division points + 1, stations), in metres. The last, for fixed divisions, is zero.
        errors: (rows, ERROR_FIELDS, stations), with the centres in metres.
        root_flexibilities: (rows, 3), as in ROOT_FLEXIBILITIES.
        test_masses: (rows, 1 + slings), of the sensors and of each sling, in kg.
    """

    materials: Array
    shifts: Array
    errors: Array
    root_flexibilities: Array
    test_masses: Array


class BladeParameters:
    """Every parameter of the blade `layup`, in the order of `priors`. The other arguments are settings."""

    def __init__(
        self, layup: Layup, division_shift_m: float, discrepancies: bool, sling_spans: Sequence[float]
    ) -> None:
        self.layup = layup
        self.discrepancies = discrepancies
        self.sling_spans = sling_spans
        self.divisions = find_division_points(layup)
        self.priors: dict[str, Prior] = {}
        self.spline_names: list[str] = []
        self._material_splines: list[tuple[int, list[int]]] = []
        """For each material spline, the material's index and the columns of its constants."""
        for index, material in enumerate(layup.materials):
            constants = _ISOTROPIC_COLUMNS if material.isotropic else _ORTHOTROPIC_COLUMNS
            for constant, columns in constants.items():
                self._add_spline(f"{material.name}_{constant}", range(SPLINE_NODE_COUNT), FACTOR_PRIOR)
                self._material_splines.append((index, columns))
        shift_prior = Prior(uniform=(-division_shift_m, division_shift_m), nominal=0.0, unit="m")
        for division in self.divisions:
            self._add_spline(division.name, range(1, SPLINE_NODE_COUNT - 1), shift_prior)
        sling_names = [f"sling_mass_{index}" for index in range(len(sling_spans))]
        if discrepancies:
            self._add_discrepancies(sling_names)

        self.nominal = np.array([prior.nominal_value for prior in self.priors.values()])
        self.columns = {name: index for index, name in enumerate(self.priors)}
        self._spline_columns = np.array(
            [
                self._find_columns([f"{name}_{node}" for node in range(SPLINE_NODE_COUNT)])
                for name in self.spline_names
            ]
        )
        self._error_columns = np.array(
            [self._find_columns(list_coefficient_names(name)) for name in ERROR_FIELDS]
        )
        self._root_columns = self._find_columns(ROOT_FLEXIBILITIES)
        self._test_mass_columns = self._find_columns(["sensor_mass", *sling_names])
        self._factor_columns = self._find_columns(["mass_factor", *["stiffness_factor"] * 3], _ONE_COLUMN)
        self._error_basis = ErrorBasis(layup.shape)

    def _add_spline(self, label: str, nodes: range, prior: Prior) -> None:
        name = re.sub(r"\W+", "_", label)
        if f"{name}_{nodes[0]}" in self.priors:
            raise InputError(
                f"{self.layup.turbine.file}: two parts give the parameter name {name}. Rename one."
            )
        self.priors |= {f"{name}_{node}": prior for node in nodes}
        self.spline_names.append(name)

    def _add_discrepancies(self, sling_names: list[str]) -> None:
        self.priors |= {"mass_factor": FACTOR_PRIOR, "stiffness_factor": FACTOR_PRIOR}
        for name in ROOT_FLEXIBILITIES:
            self.priors[name] = Prior(uniform=(0, _MAX_ROOT_FLEXIBILITY), nominal=0.0)
        shell_mass = self._estimate_shell_mass()
        fractions = {"sensor_mass": _MAX_SENSOR_MASS_FRACTION} | dict.fromkeys(
            sling_names, _MAX_SLING_MASS_FRACTION
        )
        for name, fraction in fractions.items():
            upper_bound = float(f"{shell_mass * fraction:.2g}")
            self.priors[name] = Prior(uniform=(0, upper_bound), nominal=0.0, unit="kg")
        self.priors |= create_error_priors()

    def _estimate_shell_mass(self) -> float:
        """Return an approximate mass in kg, which sizes the priors of the test masses."""
        layup = self.layup
        surface_areas = layup.perimeter * layup.shape.compute_lengths(compute_node_spans())
        return sum(
            layup.materials[layer.material].constants[0]
            * np.sum(layer.thickness * layer.width * surface_areas)
            for layer in layup.layers
            if layer.web is None and not layer.fills_section
        )

    def _find_columns(self, names: Sequence[str], default: int = _ZERO_COLUMN) -> np.ndarray:
        return np.array([self.columns.get(name, default) for name in names])

    def validate_priors(self, priors: Mapping[str, Prior]) -> None:
        """Reject factors that can reach zero or look like values, and negative flexibilities and masses."""
        for name, prior in priors.items():
            if name not in self.priors or prior.tied:
                continue
            default_bounds = self.priors[name].uniform
            lowest = _find_lowest_value(prior)
            if default_bounds == FACTOR_PRIOR.uniform:
                _validate_factor(name, prior, lowest)
            elif default_bounds and default_bounds[0] == 0 and lowest < 0:
                raise InputError(
                    f"parameters.{name}: it cannot be negative, and its prior reaches {lowest:g}. "
                    "Start its prior at 0 or above."
                )

    def evaluate_splines(self, x: Array, span: Array) -> Array:
        """Return (rows, spline_names, stations) for `x` (rows, priors)."""
        return Akima(SPLINE_NODE_COUNT, span)(_pad_constants(x)[:, self._spline_columns])

    def evaluate_fields(self, x: Array, span: Array, chord: Array | float = 1.0) -> SpanwiseFields:
        """Evaluate `x` (rows, priors) at `span`. `chord` (stations,) gives the centres' errors in metres."""
        curves = self.evaluate_splines(x, span)
        padded = _pad_constants(x)

        constants = np.array([material.constants for material in self.layup.materials])
        factors = np.ones((len(x), 1, 5))
        factors[:, 0, :4] = padded[:, self._factor_columns]
        materials = np.repeat((constants * factors)[..., None], len(span), axis=-1)
        for spline, (material, columns) in enumerate(self._material_splines):
            for column in columns:
                materials[:, material, column] *= curves[:, spline]

        shifts = np.zeros((len(x), len(self.divisions) + 1, len(span)))
        shifts[:, :-1] = curves[:, len(self._material_splines) :]

        errors = np.ascontiguousarray(padded[:, self._error_columns]) @ self._error_basis.evaluate(span)
        errors[:, [name.endswith("centre") for name in ERROR_FIELDS]] *= chord
        return SpanwiseFields(
            materials, shifts, errors, padded[:, self._root_columns], padded[:, self._test_mass_columns]
        )


def _find_lowest_value(prior: Prior) -> float:
    """Return the lowest plausible value: four standard deviations below the mean of a normal prior."""
    if prior.logarithmic:
        return float(np.finfo(float).tiny)
    if prior.normal:
        return prior.normal[0] - 4 * prior.normal[1]
    return prior.bounds[0] if prior.bounds else prior.nominal_value


def _validate_factor(name: str, prior: Prior, lowest: float) -> None:
    centre = prior.model_copy(update={"nominal": None}).nominal_value
    if centre > _MAX_FACTOR:
        raise InputError(
            f"parameters.{name}: this is a factor on the file's value, and its prior is centred on "
            f"{centre:g}. Give a ratio, such as {{uniform: [0.9, 1.1]}}, or change the file."
        )
    if lowest <= 0:
        raise InputError(
            f"parameters.{name}: this is a factor on the file's value, and its prior reaches "
            f"{lowest:g}. Keep it above 0, such as {{uniform: [0.9, 1.1]}}."
        )


def _pad_constants(x: Array) -> Array:
    return np.column_stack([x, np.zeros(len(x)), np.ones(len(x))])
