"""What a change to the layup does, and layups that are rejected."""

import numpy as np
import pytest

from eigentwin.formats.windio.shape import Outline
from eigentwin.platform.errors import InputError


def make_constant_curve(value):
    return {"grid": [0, 1], "values": [value, value]}


def test_fibres_towards_the_leading_edge_twist_a_loaded_blade_to_feather(blade_20m, build_edited_blade):
    def rotate_fibres(structure):
        for layer in structure["layers"]:
            if layer["name"].startswith("spar_cap"):
                layer["fiber_orientation"] = make_constant_curve(15)

    def compute_twist_per_deflection(blade):
        tip = blade.nominal["clamped_shapes"][0, 0, -1]
        return tip[5] / tip[0]

    assert (
        compute_twist_per_deflection(build_edited_blade(rotate_fibres))
        < compute_twist_per_deflection(blade_20m) - 0.01
    )  # feather is about -z


def test_a_joint_and_adhesives_add_their_mass(blade_20m, build_edited_blade):
    joined = build_edited_blade(lambda structure: structure.update(joint={"position": 0.6, "mass": 50.0}))
    assert joined.nominal["mass_kg"] - blade_20m.nominal["mass_kg"] == pytest.approx(50)

    def make_reference(name, handle):
        return {"anchor": {"name": name, "handle": f"{handle}_nd_arc"}}

    def add_flange(structure):
        ends = {f"{end}_nd_arc": make_reference("spar_cap_ss", end) for end in ("start", "end")}
        structure["webs"][0]["flanges"] = [
            {"bondline": {"material": "UD", "thickness": make_constant_curve(0.001)}, **ends}
        ]

    flanged = build_edited_blade(add_flange)
    assert flanged.nominal["mass_kg"] - joined.nominal["mass_kg"] == pytest.approx(
        1950e-3 * 0.26 * 20, rel=0.1
    )
    corners = {
        f"anchor_{side}_{end}": make_reference(f"trailing_{side}", end)
        for side in ("ss", "ps")
        for end in ("start", "end")
    }
    glued = build_edited_blade(
        lambda structure: structure.update(trailing_edge_adhesive={"material": "Foam", **corners})
    )
    before, after = (
        b.simulator.profiles(b.make_row())["mass_kg_per_m"].values[0, 12] for b in (flanged, glued)
    )
    wall = flanged.simulator.sections.walls[12]
    outline = Outline(wall.outline)
    edge = wall.divisions[1].arc
    x, y = outline.interpolate(np.linspace(-edge, edge, 400) % 1).T
    wedge = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
    walls = 2 * edge * outline.perimeter * sum(ply.thickness for ply in wall.stacks[0])
    assert after - before == pytest.approx(180 * (wedge - walls), rel=0.15)


def test_an_open_shell_is_rejected(build_edited_blade):
    def strip(structure):
        structure["layers"] = [
            layer for layer in structure["layers"] if layer["material"] in ("UD", "Flange")
        ]

    with pytest.raises(InputError, match=r"edited\.yaml.*no layer covers the arcs"):
        build_edited_blade(strip)


def test_thicknesses_in_millimetres_are_rejected(build_edited_blade):
    with pytest.raises(InputError, match="in metres"):
        build_edited_blade(
            lambda structure: structure["layers"][0].update(thickness=make_constant_curve(2.0))
        )
