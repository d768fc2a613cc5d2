"""The keys of a study that say which field of a result file is meant, and in which units."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from eigentwin.formats.fields.options import FieldOptions

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from eigentwin.formats.fields.stresses import StressField
    from eigentwin.platform.fields import FieldMesh


class FieldSettings(FieldOptions):
    """Reads the field that these keys describe."""

    def read(self, path: Path, like: FieldMesh | None = None) -> StressField:
        """Return the field in a result file. With `like`, it must lie on the points of that mesh."""
        from eigentwin.formats.fields.files import open_field
        from eigentwin.formats.fields.stresses import build_stress_field

        return build_stress_field(open_field(path, self.file_format), self, str(path), like)

    def convert(
        self,
        points: ArrayLike,
        values: ArrayLike,
        cells: Mapping[str, ArrayLike] | None = None,
        like: FieldMesh | None = None,
    ) -> StressField:
        """Return the same from arrays: points (n, 2 or 3), values (n,) or (n, k), and cells by meshio's
        names.
        """
        from eigentwin.formats.fields.stresses import build_stress_field, from_arrays

        settings = self.model_copy(update={"name": None, "step": None})
        return build_stress_field(
            from_arrays(points, values, cells or {}), settings, "The simulator's field", like
        )
