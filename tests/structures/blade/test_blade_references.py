"""The blade against 2-D finite-element sections, another implementation and a dense solve."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

from eigentwin.formats import beamdyn
from eigentwin.formats.windio.elastic_properties import read_elastic_properties
from eigentwin.formats.windio.loader import load_turbine
from eigentwin.platform.errors import InputError
from eigentwin.structures.blade.sections import BladeSections, compute_matrix_profiles, compute_profiles
from eigentwin.structures.blade.settings import get_packaged_turbine


@pytest.mark.parametrize("file", ["IEA-15-240-RWT.yaml", "IEA-22-280-RWT.yaml"])
def test_against_the_finite_element_sections_that_the_file_states(build_blade, file):
    blade = build_blade(file=get_packaged_turbine(file))
    span, stiffness, mass = read_elastic_properties(load_turbine(blade.settings.file))
    reference = blade.simulator.solve_matrices(span, stiffness, mass)
    assert_allclose(blade.nominal["mass_kg"], reference["mass_kg"], rtol=0.02)
    for name in ("clamped_hz", "free_hz"):
        assert_allclose(blade.nominal[name][0, :2], reference[name][0, :2], rtol=0.03)
        assert_allclose(blade.nominal[name], reference[name], rtol=0.06)
    sections = BladeSections(blade.simulator.parameters, span)
    actual = compute_profiles(*sections.solve(sections.evaluate_fields(blade.make_row())))
    expected = compute_matrix_profiles(stiffness, mass)
    for name, limit in zip(actual, (0.04, 0.08, 0.08, 0.05), strict=True):
        assert np.median(abs(actual[name] / expected[name] - 1)) < limit, name


def test_reference_matrices_give_another_implementations_frequencies(blade_15mw, reference_data):
    directory = reference_data / "blade"
    responses = blade_15mw.simulator.solve_matrices(
        *beamdyn.read_blade(directory / "IEA-15-240-RWT_BeamDyn_blade.dat")
    )
    expected = np.loadtxt(directory / "derived_clamped_frequencies.csv", delimiter=",", skiprows=1, usecols=1)
    assert_allclose(responses["clamped_hz"][0], expected, rtol=0.004)
    assert responses["mass_kg"][0] == pytest.approx(66933, rel=1e-3)


def test_matrices_without_shear_stiffness_or_short_of_the_tip_are_rejected(blade_15mw):
    span, stiffness, mass = read_elastic_properties(load_turbine(blade_15mw.settings.file))
    with pytest.raises(InputError, match="to the tip"):
        blade_15mw.simulator.solve_matrices(span / 2, stiffness, mass)
    stiffness[:, :2] = stiffness[:, :, :2] = 0
    with pytest.raises(InputError, match="positive definite"):
        blade_15mw.simulator.solve_matrices(span, stiffness, mass)


@pytest.mark.slow
@pytest.mark.parametrize("file", ["IEA-15-240-RWT_VolturnUS-S.yaml", "IEA-22-280-RWT_Floater.yaml"])
def test_the_other_turbines_that_windio_ships(build_blade, file):
    blade = build_blade(file=get_packaged_turbine(file))
    reference = blade.simulator.solve_matrices(*read_elastic_properties(load_turbine(blade.settings.file)))
    assert_allclose(blade.nominal["clamped_hz"], reference["clamped_hz"], rtol=0.06)
    assert blade.simulator.solve(blade.sample(100)).ok.all()


@pytest.mark.parametrize("test", ["clamped", "free"])
def test_modes_are_those_of_a_dense_solve(blade_15mw, test):
    x = blade_15mw.sample(4)
    x[:, [name.startswith(("root", "sensor", "sling")) for name in blade_15mw.space.names]] = 0
    responses = blade_15mw.simulator.solve(x)
    beam = blade_15mw.simulator.tests.beam
    fixed_dofs = 6 if test == "clamped" else 0
    compliance, inertia = blade_15mw.simulator.sections.solve(
        blade_15mw.simulator.sections.evaluate_fields(x)
    )
    for row in range(len(x)):
        matrices = beam.assemble_dense_matrices(
            beam.compute_flexibility(compliance[row], np.zeros((6, 6))), beam.assemble_mass(inertia[row])
        )
        stiffness, mass = (matrix[fixed_dofs:, fixed_dofs:] for matrix in matrices)
        values, vectors = scipy.linalg.eigh(mass, stiffness + 10 * mass)
        shapes = responses[f"{test}_shapes"][row].reshape(10, -1)[:, fixed_dofs:] / np.sqrt(
            responses["mass_kg"][row]
        )
        cosines = abs(shapes @ mass @ (vectors / np.sqrt(values)))
        match = cosines.argmax(axis=1)
        assert_allclose(
            responses[f"{test}_hz"][row], np.sqrt(1 / values[match] - 10) / (2 * np.pi), rtol=1e-7
        )
        assert_allclose(cosines, np.eye(len(values))[match], atol=2e-6)
