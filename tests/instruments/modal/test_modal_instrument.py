"""On a taut string, whose modes are sines."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigentwin.instruments.modal.settings import ModalSettings
from eigentwin.platform.errors import InputError
from eigentwin.platform.protocols import Responses

POINTS = np.arange(1, 13) / 13
SHAPES = np.sin(np.pi * np.outer(np.arange(1, 7), POINTS))
HZ = 10.0 * np.arange(1, 7)
STRING = Responses({"a_hz": HZ[None, :4], "a_shapes": SHAPES[None, :4], "mass_kg": np.array([2.0])}, ["ok"])
MODAL = ModalSettings(noise={"frequency": 0.002, "shape": "2%"}, weighings={"mass_kg": 0.1}).build(
    None, STRING
)


def read(tmp_path, hz, shapes, **options):
    header = ",".join(["frequency_hz", *(f"point_{i + 1}" for i in range(np.shape(shapes)[1])), "mass_kg"])
    rows = np.column_stack([hz, shapes, np.full(len(hz), 2)])
    np.savetxt(path := tmp_path / "modes.csv", rows, delimiter=",", header=header, comments="")
    return MODAL.read(path, **options)


@given(st.permutations(range(4)), st.lists(st.floats(-6, 6), min_size=4, max_size=4), st.integers(0, 15))
def test_order_sign_and_scale_do_not_matter(tmp_path_factory, order, exponents, signs):
    measured = MODAL.measure(STRING, np.random.default_rng(0)) | {"mass_kg": np.array([2.0])}
    factors = 10 ** np.array(exponents) * [(-1) ** (signs >> bit) for bit in range(4)]
    hz = measured["a_hz"][0, order]
    shapes = measured["a_shapes"][0, order] * factors[:, None]
    from_file = MODAL.pack(read(tmp_path_factory.mktemp("modal"), hz, shapes))
    from_arrays = MODAL.accept({"a_hz": hz, "a_shapes": shapes, "mass_kg": 2.0})
    np.testing.assert_allclose(from_file, MODAL.pack(measured), atol=1e-12)
    np.testing.assert_allclose(from_arrays, MODAL.pack(measured), atol=1e-12)


def test_noise_has_the_stated_size_and_the_likelihood_knows_it():
    clean = MODAL.sense(STRING)
    noisy = MODAL.disturb(clean.repeat(4000, axis=0), np.random.default_rng(0))
    named = MODAL.unpack(noisy)
    np.testing.assert_allclose(named["a_hz"].std(axis=0), 0.002 * HZ[:4], rtol=0.05)
    # Fixing a shape's scale takes one of its twelve degrees of freedom.
    np.testing.assert_allclose(named["a_shapes"].var(axis=0).sum(axis=1), 11 * 0.02**2, rtol=0.05)
    drops = [MODAL.log_likelihood(clean[0], clean) - MODAL.log_likelihood(row, clean) for row in noisy[:500]]
    assert 2 * np.mean(drops) == pytest.approx(4 + 4 * 11 + 1, rel=0.04)


def test_missed_modes_are_empty_and_higher_ones_are_left_out(tmp_path):
    for actual, expected in (
        ([0, 3], [10, np.nan, np.nan, 40]),
        ([0, 1, 2, 4], [10, 20, 30, np.nan]),
        (list(range(6)), HZ[:4]),
    ):
        np.testing.assert_array_equal(read(tmp_path, HZ[actual], SHAPES[actual])["a_hz"][0], expected)


def test_frequencies_alone_pair_when_they_are_far_apart(tmp_path):
    np.testing.assert_array_equal(
        read(tmp_path, [20.5, 9.9], np.full((2, 12), np.nan))["a_hz"][0, :2], [9.9, 20.5]
    )
    with pytest.raises(InputError, match="line 2: a mode fits the model's a modes 3 and 4"):
        read(tmp_path, [34.6], np.full((1, 12), np.nan))


def test_only_frequencies_without_shapes_are_unordered():
    observed_mask = np.ones(len(MODAL.labels), dtype=bool)
    assert MODAL.unordered(observed_mask) == []
    observed_mask[3:] = False
    assert [group.tolist() for group in MODAL.unordered(observed_mask)] == [[0, 1, 2]]


def test_a_mixture_of_two_modes_is_rejected(tmp_path):
    shapes = SHAPES[:4].copy()
    shapes[1] += SHAPES[2]
    with pytest.raises(InputError, match="line 3: a mode fits the model's a modes 2 and 3"):
        read(tmp_path, HZ[:4], shapes)


def test_a_mistyped_frequency_stays_with_its_shape_for_the_check_to_see(tmp_path):
    assert read(tmp_path, [10, 200, 30, 40], SHAPES[:4])["a_hz"][0].tolist() == [10, 200, 30, 40]


def test_a_repeated_mode_is_rejected(tmp_path):
    with pytest.raises(InputError, match="lines 3 and 6: both fit"):
        read(tmp_path, HZ[[0, 1, 2, 3, 1]], SHAPES[[0, 1, 2, 3, 1]])


def test_an_absent_sensor_is_named_unless_the_test_is_partial(tmp_path):
    with pytest.raises(InputError, match="lacks point_12"):
        read(tmp_path, HZ[:4], SHAPES[:4, :11])
    shapes = read(tmp_path, HZ[:4], -3 * SHAPES[:4, :11], partial=True)["a_shapes"][0]
    np.testing.assert_allclose(shapes[:, :11], MODAL.nominal["a"].shapes[:, :11])
    assert np.isnan(shapes[:, 11]).all()


def test_specimens_are_separate_measurements(tmp_path):
    (path := tmp_path / "modes.csv").write_text(
        "Specimen,Frequency (Hz),mass_kg\nB,10.1,2.5\n,20.2,\nA,9.9,1.5\n"
    )
    measured = MODAL.read(path, partial=True)
    np.testing.assert_array_equal(measured["a_hz"][:, :2], [[10.1, 20.2], [9.9, np.nan]])
    assert measured["mass_kg"].tolist() == [2.5, 1.5]


def test_a_written_test_reads_back(tmp_path):
    readings = MODAL.disturb(MODAL.sense(STRING), np.random.default_rng(1))
    MODAL.write(readings[0], path := tmp_path / "modes.csv")
    np.testing.assert_allclose(MODAL.pack(MODAL.read(path)), readings)


def test_resimulation_is_compared_by_mac_and_frequency():
    turned = SHAPES[:4].copy()
    turned[0] = np.cos(0.1) * SHAPES[0] + np.sin(0.1) * SHAPES[4]
    other = MODAL.sense({"a_hz": 1.01 * HZ[None, :4], "a_shapes": turned[None], "mass_kg": np.array([2.0])})
    metrics = MODAL.compare(MODAL.sense(STRING), other).metrics
    assert metrics["mac_worst_mode"] == pytest.approx(np.cos(0.1) ** 2)
    assert metrics["frequency_bias_percent"] == pytest.approx(1)


def test_the_likelihood_does_not_depend_on_the_order_or_the_scale_of_the_models_modes():
    clean = MODAL.sense(STRING)
    measured = MODAL.disturb(clean, np.random.default_rng(0))[0]
    other = clean.copy()
    MODAL.unpack(measured)["a_shapes"][:, :3] = np.nan
    named = MODAL.unpack(other)
    named["a_hz"][0] = named["a_hz"][0, ::-1].copy()
    named["a_shapes"][0] = named["a_shapes"][0, ::-1] * np.array([[1], [-2], [3], [0.5]])
    assert MODAL.log_likelihood(measured, other) == pytest.approx(MODAL.log_likelihood(measured, clean))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frequency_hz,point_1 [dB],point_2 [dB]\n10,-12,-6", "point_1 .dB.: give shapes linear"),
        ("mode,frequency_hz,node,value_db\n1,10,point_1,-12", "value_db: give shapes linear"),
        ("frequency_hz,point_1,mass_kg\n10,1,2\n20,1,\n30,1,3", "line 4: the mass_kg differs from line 2"),
    ],
)
def test_decibels_and_two_masses_are_rejected(tmp_path, text, message):
    (path := tmp_path / "modes.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        MODAL.read(path, partial=True)
