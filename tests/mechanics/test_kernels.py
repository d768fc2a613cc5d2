import os
import subprocess
import sys

IMPORT_LINE = "from eigentwin.mechanics.kernels import kernel\n"


def test_a_cached_kernel_follows_a_change_in_another_file(tmp_path):
    package = tmp_path / "springs"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "force.py").write_text(
        f"{IMPORT_LINE}from springs.law import stiffness\n"
        "@kernel()\ndef force(x):\n    return stiffness() * x\n"
    )
    # The cache directory cannot be created, as in a read-only installation.
    (package / "__pycache__").touch()

    def run_kernel(stiffness):
        (package / "law.py").write_text(f"{IMPORT_LINE}@kernel()\ndef stiffness():\n    return {stiffness}\n")
        script = "from springs.force import force; print(force(2), sum(force.stats.cache_hits.values()))"
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment).split()

    assert run_kernel(3) == [b"6", b"0"]
    assert run_kernel(3) == [b"6", b"1"]
    assert run_kernel(5) == [b"10", b"0"]
