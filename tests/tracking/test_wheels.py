import zipfile
from importlib.metadata import PathDistribution, distribution

import pytest
from packaging.utils import parse_wheel_filename

from eigentwin.tracking.wheels import build_wheel


@pytest.mark.parametrize(
    ("name", "member"), [("cronsim", "cronsim/cronsim.py"), ("eigentwin", "eigentwin/reports/page.html")]
)
def test_a_wheel_is_rebuilt_from_a_regular_or_an_editable_installation(tmp_path, name, member):
    installed = distribution(name)
    wheel = build_wheel(installed, tmp_path)
    version = parse_wheel_filename(wheel.path.name)[1]
    assert wheel.requirement == f"{name}=={installed.version}+{version.local}"
    rebuilt = PathDistribution(zipfile.Path(wheel.path, f"{name}-{version}.dist-info/"))
    assert (rebuilt.version, rebuilt.requires) == (str(version), installed.requires)
    names = zipfile.ZipFile(wheel.path).namelist()
    assert member in names
    assert sorted(line.partition(",")[0] for line in rebuilt.read_text("RECORD").splitlines()) == sorted(
        names
    )
    assert not any("__pycache__" in name or "direct_url" in name for name in names)
