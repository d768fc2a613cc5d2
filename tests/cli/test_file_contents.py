import io
import json

import pytest

from eigentwin.cli import terminal
from eigentwin.cli.contents import build_sections, describe_file
from eigentwin.platform.errors import InputError


def test_a_table_shows_its_units_and_first_values(tmp_path):
    (path := tmp_path / "log.csv").write_text("Rig 2\nstep;load\n;kN\nzero;0,5\nfull;n/a\n")
    step, load = describe_file(path)["columns"]
    assert step["first_values"] == ["zero", "full"]
    assert (load["unit"], load["readings"], load["first_values"]) == ("kN", 1, [0.5, None])
    with pytest.raises(InputError, match="no such file"):
        describe_file(tmp_path / "other.csv")


def test_a_frequency_may_be_typed_in_full_width(tmp_path):
    (path := tmp_path / "spectra.csv").write_text(f"label,１．５,2,3,4,5,6,7,8,9\nok{',0.5' * 9}\n", "utf-8")
    actual = describe_file(path)
    assert (actual["range_hz"], [column["name"] for column in actual["columns"]]) == ([1.5, 9], ["label"])


@pytest.mark.parametrize(
    ("text", "specimens"),
    [
        ("no,a,mode,b,frequency_hz,c\n1,1.0,1,0.5,3.1,0.2\n2,1.0,2,-0.5,9.2,0.7", 1),
        ("heat,a,mode,b,frequency_hz,c\n20.5,0.9,1,0.5,3.1,0.2\n30.5,0.8,1,0.4,3.2,0.7\n,0.7,2,1,9.2,1", 2),
    ],
)
def test_sensors_may_stand_left_of_the_frequency(tmp_path, text, specimens):
    (path := tmp_path / "modes.csv").write_text(text)
    actual = describe_file(path)
    assert ([point["point"] for point in actual["points"]], actual["specimens"]) == (
        ["a", "b", "c"],
        specimens,
    )


def test_published_files_show_as_text_and_as_json(reference_data):
    directory = reference_data / "measured"
    actual = {}
    for path in [
        *directory.glob("uff/*"),
        *directory.glob("updating/*/modes.csv"),
        *directory.glob("fe/*.vtu"),
    ]:
        actual[path.name] = json.loads(terminal.format_json(describe_file(path)))
        terminal.show(build_sections(actual[path.name] | {"points": None}), text := io.StringIO())
        assert actual[path.name]["kind"] in text.getvalue()
    assert actual["TestLab 161 164 18 15 82.uff"]["passed_over"] == {"151": 1, "82": 3}
    assert actual["dataset58_ufb.ufb"]["functions"][0]["largest_at"] == 191.75
    assert describe_file(directory / "updating/glider_wing/modes.csv")["specimens"] == 15
