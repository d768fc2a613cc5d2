"""The `simulator` block of a study that has one result file, and no solver."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from eigentwin.formats.fields.settings import FieldSettings
from eigentwin.platform.designs import Design
from eigentwin.platform.errors import InputError
from eigentwin.platform.fields import FieldMesh, mises
from eigentwin.platform.parameters import Prior
from eigentwin.platform.protocols import OK, Responses, Simulator, SimulatorSettings
from eigentwin.platform.settings import InputFile

if TYPE_CHECKING:
    from eigentwin.formats.fields.stresses import StressField

LEVELS = 14
"""Of the load. With this many, neither the least nor the greatest is held back as a test row."""


class OneFieldSettings(SimulatorSettings, FieldSettings):
    """The parameter `load_factor` multiplies the field. `load_n` is the load at a factor of 1."""

    kind: Literal["field"] = "field"
    caveat: ClassVar[str] = (
        "The structure is taken to be linear. A cause of stress that is neither in the field nor visible at "
        "the gauges is in no answer."
    )
    file: InputFile
    load_n: float | None = None

    def priors(self) -> dict[str, Prior]:
        return {"load_factor": Prior(uniform=(0.1, 2.0), nominal=1.0)}

    def check(self, priors: Mapping[str, Prior]) -> None:
        if priors["load_factor"].uniform is None:
            raise InputError(
                "parameters.load_factor: give its range, such as {uniform: [-2, 2], nominal: 1}."
            )
        if self.load_n == 0:
            raise InputError(
                "simulator.load_n: give the load at which the field was solved, or leave it out."
            )

    def settle(self, priors: Mapping[str, Prior]) -> Mapping[str, Prior]:
        """Return the nominal field is the file's own, or else the middle of the range."""
        prior = priors["load_factor"]
        if prior.uniform is None or prior.nominal:
            return priors
        nominal = 1.0 if prior.uniform[0] <= 1 <= prior.uniform[1] else sum(prior.uniform) / 2
        return {"load_factor": prior.model_copy(update={"nominal": nominal})}

    def design(self, priors: Mapping[str, Prior]) -> Design:
        return Design(kind="factorial", levels=LEVELS)

    def found_inputs(self, nominal: Mapping[str, float]) -> list[Path]:
        from eigentwin.formats.fields.files import list_companion_files

        return list_companion_files(self.file)

    def build(self, names: Sequence[str]) -> OneField:
        return OneField(self.read(self.file), self.load_n)


class OneField(Simulator):
    """A linear structure: the stress field times the load factor."""

    units = {"stress_pa": "Pa", "load_n": "N"}  # noqa: RUF012

    def __init__(self, field: StressField, load: float | None) -> None:
        self.field = field
        self.load = load

    def solve(self, x: np.ndarray, seeds: np.ndarray) -> Responses:
        arrays = {"stress_pa": x[:, :1, None].astype(np.float32) * self.field.stress}
        return Responses(arrays | ({"load_n": self.load * x[:, 0]} if self.load else {}), [OK] * len(x))

    def field_mesh(self) -> FieldMesh:
        return self.field.mesh

    def summary(self, nominal: Responses) -> dict[str, Any]:
        mesh = self.field.mesh
        stress = mises(self.field.stress)
        return {
            "points": len(mesh.points),
            "points_without_values": self.field.dropped,
            "cells": sum(map(len, mesh.cells.values())),
            "holds": mesh.holds,
            "lowest_m": mesh.points.min(axis=0).tolist(),
            "highest_m": mesh.points.max(axis=0).tolist(),
            "peak_stress_pa": float(stress.max()),
            "peak_position_m": mesh.points[stress.argmax()].tolist(),
        }
