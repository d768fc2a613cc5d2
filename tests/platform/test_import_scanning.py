import pytest

from eigentwin.platform.imports import find_imported_files


@pytest.mark.parametrize(
    "statement",
    [
        "import os, parts.mesh as m",
        "from parts import mesh",
        "from parts.mesh import *",
        "from .parts import (  # a comment (with brackets)\n    SIZE,\n    mesh,\n)",
        "from parts import SIZE, \\\n    mesh",
        "def load():\n    if False: import parts.mesh",
    ],
)
def test_every_form_of_import_is_followed(tmp_path, statement):
    sources = {"parts/__init__.py": "", "parts/mesh.py": "from . import nodes", "parts/nodes.py": ""}
    (tmp_path / "parts").mkdir()
    for name, text in (sources | {"model.py": f"{statement}\n# import unused", "unused.py": ""}).items():
        (tmp_path / name).write_text(text)
    expected = {tmp_path / name for name in [*sources, "model.py"]}
    assert find_imported_files([tmp_path / "model.py"], tmp_path) == expected
