"""The keys of the `field` block, and their validation."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, field_validator

from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat
from eigentwin.platform.settings import Settings

Component = Literal["xx", "yy", "zz", "xy", "yz", "zx", "xz", "yx", "zy", "mises", "skip"]


class FieldOptions(Settings):
    """name: the field, or a list of fields that are its components. step: counted from 1, or `last`.
    unit: of stress or of strain. length_unit: of the coordinates. A table's header may give either.
    components: what the field's values are, in their order, where the file does not name them.
    shear: whether shear strains are the tensor's, or engineering strains, which are twice those.
    file_format: the columns, separator and so on of a field in a table.
    """

    name: str | list[str] | None = None
    step: int | Literal["last"] | None = None
    unit: str | None = None
    length_unit: str | None = None
    components: list[Component] | None = Field(default=None, min_length=1)
    shear: Literal["tensor", "engineering"] | None = None
    file_format: FileFormat = AUTO_FORMAT
    modulus_pa: float
    poisson: float = Field(gt=-1, lt=0.5)

    @field_validator("modulus_pa")
    @classmethod
    def _validate_modulus(cls, modulus: float) -> float:
        if modulus < 1e6:
            raise ValueError("give Young's modulus in Pa, such as 210e9 for steel")
        return modulus
