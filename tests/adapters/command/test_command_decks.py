"""The `command` simulator's inputs: templates, included files, and mistakes in them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from shell_study import SOLVE

from eigentwin import InputError
from eigentwin.adapters.command.deck import Deck
from eigentwin.adapters.command.templates import format_number


@given(
    st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False, min_value=-1e300, max_value=1e300)
)
def test_a_number_fits_twenty_columns_with_a_point_and_thirteen_digits(value):
    text = format_number(value)
    assert len(text) <= 20 and "." in text
    assert float(text) == json.loads(text) == pytest.approx(value, rel=5e-13, abs=0)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (7.123456e10, "7.123e10"),
        (0.000123456789, "1.235e-4"),
        (-12.3456789, "-12.3457"),
        (1e-5, "1.0e-05"),
        (2.0, "2.0"),
    ],
)
def test_a_narrow_field_holds_as_many_digits_as_it_can(value, text):
    assert format_number(value, 8) == text


def test_a_field_that_would_round_the_value_is_rejected():
    with pytest.raises(InputError, match="5 characters cannot hold"):
        format_number(7.1234e10, 5)


def test_templates_keep_every_other_byte_and_take_expressions(shell):
    deck = b"** caf\xe9 ${#x}\r\nE{{ (a * 1e6) | width(10) }}|{{ cores }}\r\n{{ sqrt(a) }}"
    (shell.directory / "deck.inp").write_bytes(deck)
    assert (
        shell.load("cp deck.inp OUTSIDE/observed; echo 1 > out; echo FINISHED", cores=3)
        .solve([0.25])
        .ok.all()
    )
    assert (shell.directory.parent / "observed").read_bytes() == b"** caf\xe9 ${#x}\r\nE  250000.0|3\r\n0.5"


@pytest.mark.parametrize(
    ("deck", "simulator", "message"),
    [
        ("x\n{{ aa }} {{ a }}", {}, r"deck.inp, line 2: 'aa' is not a parameter. Did you mean 'a'"),
        ("{a} $a", {}, r"parameters.a: no template or step has \{\{ a \}\}"),
        ("x\n{{ a:8 }}", {}, r"deck.inp, line 2: .* Write placeholders like"),
        ("{{ a | wdth(8) }}", {}, r"deck.inp, line 1: No filter named 'wdth'"),
        ("{{ a }}", {"templates": ["deck.inp", "mesh.inc"]}, "mesh.inc: this template has no placeholder"),
        ("{{ a }}", {"steps": ["ccx -i job"]}, "give each step as a list"),
        ("{{ a }}", {"steps": [["ccx", ">", "log"]]}, "no shell reads '>'"),
        ("{{ a }}", {"steps": [["ccx", "{{ core }}"]]}, "Did you mean 'cores'"),
        ("{{ a }}", {"results": ["../out"]}, "outside the solve's directory"),
        ("{{ a }}", {"success": {}}, "give the `file` that a good solve writes"),
        ("{{ a }}", {"transient": {"patterns": ["*ERROR"]}}, "no regular expression"),
        ("{{ a }}", {"steps": [["no-such-solver"]]}, r"step 1 \(no-such-solver\) cannot be started"),
        ("{{ a }}", {"parser": "parse.py:prase"}, "simulator.parser: .* Did you mean 'parse'"),
    ],
)
def test_a_mistake_is_rejected_with_its_location(shell, deck, simulator, message):
    shell.write({"deck.inp": deck})
    with pytest.raises(InputError, match=message):
        _ = shell.load(**simulator).nominal
    assert shell.call_count == 0


@pytest.mark.parametrize(
    "line",
    [
        "*include,input=parts/a.b",
        '*NODE, NSET=ALL, INPUT="parts/a.b"',
        "*INCLUDE,\r\n INPUT = parts/a.b\r",
        "*INCLUDE\n$ the mesh\nparts/a.b",
        "INCLUDE 'parts/a.b'",
        "/INPUT,a,b,parts ! the mesh",
        "CDREAD,DB,'parts/a','b'",
        "source parts/a.b",
    ],
)
def test_included_files_are_followed(shell, line):
    shell.write(
        {"deck.inp": f"{line}\n** INPUT=mesh.inc\n{{{{ a }}}}", "parts/a.b": "include c", "parts/c": ""}
    )
    inputs = Deck(shell.load().settings.simulator).inputs
    assert [path.name for path in inputs] == ["deck.inp", "a.b", "c", "solver.sh"]


def test_a_linked_file_keeps_its_name_and_one_above_the_deck_its_location(shell):
    (shell.directory.parent / "mesh-v3").write_text("3")
    (shell.directory / "link").symlink_to("../mesh-v3")
    shell.write({"deck.inp": "*INCLUDE, INPUT=../mesh-v3\n{{ a }}"})
    study = shell.load("echo $(cat link) $(cat ../mesh-v3) > out; echo FINISHED", files=["solver.sh", "link"])
    assert study.nominal["y"].tolist() == [[3, 3]]


def test_a_script_beside_the_deck_that_is_run_by_its_whole_path_is_an_input(shell):
    steps = [[str(shell.directory / "solver.sh")]]
    before = shell.load(files=[], steps=steps).solves_key
    assert shell.load(f"{SOLVE}; true", files=[], steps=steps).solves_key != before
