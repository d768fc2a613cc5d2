"""Opening a result file by its suffix."""

import re
from pathlib import Path

from eigentwin.formats.fields.frd import read_frd
from eigentwin.formats.fields.listings import read_listing
from eigentwin.formats.fields.meshes import list_mesh_formats, read_mesh
from eigentwin.formats.fields.results import Results
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat

MAX_BYTES = 2_000_000_000
_TECPLOT_RECORDS = (rb"(?im)^\s*VARIABLES\s*=", rb"(?im)^\s*ZONE\b")


def is_mesh(path: Path) -> bool:
    """Return whether the suffix is that of a mesh format. Any other file is read as a table."""
    suffix = path.suffix.lower()
    if suffix == ".dat":  # Tecplot's suffix, and many a table's
        with path.open("rb") as file:
            head = file.read(10_000)
        return all(re.search(record, head) for record in _TECPLOT_RECORDS)
    return suffix in (".frd", ".pvd") or bool(list_mesh_formats(path))


def list_companion_files(path: Path) -> list[Path]:
    """Return the files that a ParaView collection or an XDMF file refers to."""
    if path.suffix.lower() not in (".pvd", ".xdmf", ".xmf"):
        return []
    references = re.findall(r'file="([^"]+)"|>\s*([^<>:\n]+):/', path.read_text(errors="replace"))
    return sorted(
        {file for names in references if (file := (path.parent / "".join(names)).resolve()).is_file()}
    )


def open_field(path: Path, file_format: FileFormat = AUTO_FORMAT) -> Results:
    """Return the points, cells and steps of a CalculiX result, a file of one of meshio's formats, or a
    table.
    """
    try:
        if not is_mesh(path):
            return read_listing(path, file_format)
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: a result file may have {MAX_BYTES:,} bytes. Save one step to it.")
        return read_frd(path) if path.suffix.lower() == ".frd" else read_mesh(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a result file.") from None
