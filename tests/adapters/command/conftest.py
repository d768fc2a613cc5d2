import pytest
from shell_study import ShellStudy


@pytest.fixture
def shell(tmp_path):
    return ShellStudy(tmp_path)
