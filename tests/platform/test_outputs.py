import pytest

from eigentwin import InputError
from eigentwin.platform.outputs import guard_outputs


@pytest.fixture(autouse=True)
def _private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def write_output(path, text, inputs=()):
    with guard_outputs([path], lambda: inputs):
        path.write_text(text)


def test_an_unmodified_output_is_replaced_and_an_edited_one_is_not(tmp_path):
    path = tmp_path / "updated.csv"
    path.touch()
    write_output(path, "first")
    write_output(path, "second")
    path.write_text("second, with a note")
    with pytest.raises(InputError, match="exists already"):
        write_output(path, "third")
    assert path.read_text() == "second, with a note"


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_a_users_file_is_not_overwritten_through_a_link(tmp_path, link):
    (tmp_path / "storeys.csv").write_text("data")
    getattr(tmp_path / "link.csv", link)(tmp_path / "storeys.csv")
    with pytest.raises(InputError, match="exists already"):
        write_output(tmp_path / "link.csv", "output")
    assert (tmp_path / "storeys.csv").read_text() == "data"


def test_an_output_that_has_become_an_input_is_not_replaced(tmp_path):
    write_output(tmp_path / "updated.csv", "first")
    (tmp_path / "copy-in-model.csv").write_text("first")
    with pytest.raises(InputError, match="an input of the study"):
        write_output(tmp_path / "updated.csv", "second", [tmp_path / "copy-in-model.csv"])


def test_two_outputs_cannot_share_a_name(tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / ".." / tmp_path.name / "a.csv"]
    with pytest.raises(InputError, match="two outputs"), guard_outputs(paths):
        pass


def test_an_unwritable_cache_only_protects_more(tmp_path):
    (tmp_path / "cache").write_text("not a directory")
    write_output(tmp_path / "a.csv", "first")
    with pytest.raises(InputError, match="exists already"):
        write_output(tmp_path / "a.csv", "second")
