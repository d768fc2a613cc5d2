"""Fields as VTU files, which ParaView opens."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from eigentwin.formats.fields.meshes import meshio
from eigentwin.platform.fields import FieldMesh


def write_vtu(path: Path, mesh: FieldMesh, values: Mapping[str, np.ndarray]) -> None:
    """Write a mesh with `values` by name, (points,) or (points, components). Bare points become vertices."""
    cells = mesh.cells or {"quad": mesh.quads}
    if not any(map(len, cells.values())):
        cells = {"vertex": np.arange(len(mesh.points))[:, None]}
    meshio.Mesh(mesh.points, list(cells.items()), point_data=dict(values)).write(path, file_format="vtu")
