"""Reading windIO blades: real files, the ways in which they state a layup, and broken ones."""

import json
from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_allclose

from eigentwin.formats import beamdyn
from eigentwin.formats.windio.anchors import END, START
from eigentwin.formats.windio.elastic_properties import format_elastic_properties, read_elastic_properties
from eigentwin.formats.windio.layup import Layup
from eigentwin.formats.windio.loader import Entry, load_turbine
from eigentwin.platform.errors import InputError
from eigentwin.structures.blade.settings import get_packaged_turbine

SPAN = np.linspace(0.12, 0.78, 12)


@pytest.fixture
def turbine():
    return load_turbine(get_packaged_turbine()).value


def get_structure(turbine):
    return turbine["components"]["blade"]["structure"]


def find_named(entries, name):
    return next(entry for entry in entries if entry["name"] == name)


def make_constant_curve(value):
    return {"grid": [0.0, 1.0], "values": [value, value]}


def read_layup(turbine):
    return Layup(Entry(turbine, "blade.yaml"), SPAN)


def read_layer(turbine, name):
    return next(layer for layer in read_layup(turbine).layers if layer.name == name)


def test_outlines_have_the_stated_chord_thickness_and_leading_edge():
    turbine = load_turbine(get_packaged_turbine("IEA-22-280-RWT.yaml")).value
    layup = read_layup(turbine)
    shape = Entry(turbine["components"]["blade"]["outer_shape"], "")
    thickness, chord = np.array([np.ptp(outline.points, axis=0) for outline in layup.outlines]).T
    assert_allclose(chord, shape["chord"].interpolate(SPAN), rtol=2e-3)
    assert_allclose(thickness / chord, shape["rthick"].interpolate(SPAN), rtol=0.06)
    stated = Entry(find_named(get_structure(turbine)["anchors"], "LE")[START], "").interpolate(SPAN)
    assert_allclose(layup.leading_edge_arc, stated, atol=3e-3)


@pytest.mark.parametrize("file", ["IEA-15-240-RWT.yaml", "IEA-22-280-RWT.yaml"])
def test_placeholder_arcs_are_rebuilt_from_widths_and_planes(file):
    turbine = load_turbine(get_packaged_turbine(file)).value
    stated = read_layup(deepcopy(turbine))
    for anchor in get_structure(turbine)["anchors"]:
        for rule in ("width", "plane_intersection"):
            for handle in set(anchor.get(rule, {}).get("defines", ())) & {START, END}:
                anchor[handle] = make_constant_curve(float(handle == END))
    rebuilt = read_layup(turbine)
    for old, new in zip(stated.layers + stated.webs, rebuilt.layers + rebuilt.webs, strict=True):
        present = old.present if hasattr(old, "present") else old.thickness > 0
        present[0] = False  # the 22 MW file's own arcs stray from its widths at the flatback
        assert_allclose(new.arcs[present], old.arcs[present], atol=0.012, err_msg=old.name)


def test_offsets_plies_partial_grids_and_tapers(turbine):
    cap = find_named(get_structure(turbine)["layers"], "Spar_Cap_SS")
    anchors = get_structure(turbine)["anchors"]
    offset = {"defines": END, "anchor": {"name": "band", "handle": START}, **make_constant_curve(0.5)}
    anchors.append({"name": "band", START: make_constant_curve(0.2), "offset_arc": offset})
    cap[START]["anchor"]["name"] = cap[END]["anchor"]["name"] = "band"
    assert_allclose(
        np.ptp(read_layer(turbine, cap["name"]).arcs, axis=1) * read_layup(turbine).perimeter, 0.5
    )
    anchors[-1] = {"name": "band", START: make_constant_curve(0.95), END: make_constant_curve(0.05)}
    assert_allclose(read_layer(turbine, cap["name"]).arcs, np.tile([0.95, 1.05], (12, 1)))
    cap["thickness"] = {"grid": [[0, 1], [0, 0.5, 1], [0, 0.5, 1]], "values": [[0, 0.04, 0.04]] * 2}
    assert_allclose(read_layer(turbine, cap["name"]).thickness, 0.03)
    del cap["thickness"]
    cap["n_plies"] = {"grid": [0.2, 0.5], "values": [3, 3]}
    ply = find_named(turbine["materials"], "CarbonUD")["ply_t"]
    assert_allclose(read_layer(turbine, cap["name"]).thickness, 3 * ply * (abs(SPAN - 0.35) < 0.15))


INVALID_EDITS = {
    "material": (
        lambda structure, _: structure["layers"][2].update(material="CarbonUd"),
        r"Spar_Cap_SS\].material.*'CarbonUD'",
    ),
    "anchor": (lambda structure, _: structure["anchors"].pop(), "no anchor 'Shell_skin_inner'"),
    "web": (lambda structure, _: structure["layers"][-1].update(web="web7"), "no web 'web7'"),
    "cycle": (
        lambda structure, _: structure["anchors"][0].update(
            {START: {"anchor": {"name": "TE", "handle": START}}}
        ),
        "through itself",
    ),
    "lengths": (
        lambda structure, _: structure["layers"][1]["thickness"]["values"].pop(),
        "50 points and there are 49",
    ),
    "negative": (
        lambda structure, _: structure["layers"][0].update(thickness=make_constant_curve(-0.1)),
        "thickness: it is negative",
    ),
    "text": (
        lambda structure, _: structure["layers"][0].update(thickness=make_constant_curve("thin")),
        "expected finite numbers",
    ),
    "grid": (lambda structure, _: structure["layers"][0]["thickness"].update(grid=[0, 117]), "within 0 to 1"),
    "missing": (lambda structure, _: structure.pop("layers"), "structure: 'layers' is missing"),
    "modulus": (lambda _, turbine: turbine["materials"][0].update(E=-1), r"materials\[Gelcoat\]"),
    "scalar": (lambda _, turbine: find_named(turbine["materials"], "CarbonUD").update(E=1e11), "at least 2"),
    "airfoil": (lambda _, turbine: turbine["airfoils"].pop(0), "no airfoil 'circular'"),
    "chord": (
        lambda _, turbine: turbine["components"]["blade"]["outer_shape"].update(chord=make_constant_curve(0)),
        "positive",
    ),
}


@pytest.mark.parametrize("name", INVALID_EDITS)
def test_a_broken_blade_names_the_location(turbine, name):
    change, message = INVALID_EDITS[name]
    change(get_structure(turbine), turbine)
    with pytest.raises(InputError, match=f"^blade.yaml: .*{message}"):
        read_layup(turbine)


@pytest.fixture
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("components: {blade: {outer_shape_bem: {}}}", "windIO 1.x.*windio_converter"),
        ("components: [", "not valid YAML"),
        ("", "'components' is missing"),
        ("components: !include absent.yaml", "absent.yaml: there is no such file"),
    ],
)
def test_a_file_that_is_no_windio_2_blade(tmp_path, private_cache, text, message):
    (tmp_path / "blade.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_turbine(tmp_path / "blade.yaml")


def test_the_cache_notices_a_change_in_an_included_file(tmp_path, private_cache):
    (tmp_path / "main.yaml").write_text("components: !include parts.yaml")
    for modulus in ("3.55e10", "4e10"):
        (tmp_path / "parts.yaml").write_text(f"blade: {{E: {modulus}}}")
        assert load_turbine(tmp_path / "main.yaml")["components"]["blade"]["E"].value == float(modulus)


def test_stated_matrices_are_those_of_the_beamdyn_file(reference_data):
    expected = beamdyn.read_blade(reference_data / "blade" / "IEA-15-240-RWT_BeamDyn_blade.dat")
    for actual, values in zip(
        read_elastic_properties(load_turbine(get_packaged_turbine())), expected, strict=True
    ):
        assert_allclose(actual, values, rtol=1e-5, atol=1e-12 * values.max())


def test_matrices_survive_both_formats(turbine, tmp_path):
    stated = read_elastic_properties(Entry(turbine, ""))
    beamdyn.write_blade(tmp_path / "blade.dat", *stated, np.zeros(6))
    get_structure(turbine)["elastic_properties"] = json.loads(json.dumps(format_elastic_properties(*stated)))
    for reloaded in (beamdyn.read_blade(tmp_path / "blade.dat"), read_elastic_properties(Entry(turbine, ""))):
        for actual, values in zip(reloaded, stated, strict=True):
            assert_allclose(actual, values, rtol=1e-13)
    (tmp_path / "short.dat").write_text((tmp_path / "blade.dat").read_text()[:5000])
    with pytest.raises(InputError, match=r"short\.dat"):
        beamdyn.read_blade(tmp_path / "short.dat")
