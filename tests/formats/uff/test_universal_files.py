"""Files are typed out here in the standard's columns, so that no writer's mistake can hide a reader's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from eigentwin.formats.channels import convert_to_real_shapes
from eigentwin.formats.uff import geometry
from eigentwin.formats.uff.functions import read_functions
from eigentwin.formats.uff.modes import read_modes
from eigentwin.formats.uff.sets import read_sets
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import FileFormat


def format_integers(*numbers):
    return "".join(f"{number:10}" for number in numbers)


def format_reals(values, form="13.5E", each=6):
    values = np.ravel(values)
    return ["".join(f"{v:{form}}" for v in values[i : i + each]) for i in range(0, len(values), each)]


def format_data_set(kind, *lines):
    return "\n".join(["    -1", f"{kind:6}", *lines, "    -1\n"])


MILLIMETRES = format_data_set(
    164, f"{5:10}{'mm (milli newton)':20}{2:10}", "  1.0D+03  1.0D+03  1.0D+00", "  2.7315D+02"
)


def format_mode(values, pole=None, kind=55, result=8):
    values = np.array(values)
    form = format_integers(1, 3 if pole else 2, 2, result, 5 if pole else 2, values.shape[1])
    known = [pole.real, pole.imag, 0, 0, 0, 0] if pole else [12.5, 0, 0.01, 0]
    head = [*["NONE"] * 5, form, format_integers(2, len(known), 1, 1), *format_reals(known)]
    if kind == 2414:
        steps = [
            format_integers(0, 0, 1, 0, 0, 1, 0, -1),
            format_integers(0, -1),
        ]  # pyuff takes such lines for delimiters
        after = [0, 12.5, 0, 0, 0.01, 0, *(known if pole else [0] * 6)]
        head = [
            format_integers(1),
            "NONE",
            format_integers(1),
            *["NONE"] * 5,
            form,
            *steps,
            *format_reals(after),
        ]
    rows = values.view(float) if pole else values
    return format_data_set(
        kind,
        *head,
        *(line for i, row in enumerate(rows) for line in [format_integers(i + 1), *format_reals(row)]),
    )


def format_function(
    body, points=3, form=(2, 1), kind=12, upper=(12, "NONE"), lower=(0, "NONE"), over=(18, "Hz")
):
    head = [*["NONE"] * 5, f"{kind:5}{0:10}{0:5}{0:10} {'NONE':10}{7:10}{-3:4} {'NONE':10}{1:10}{3:4}"]
    head.append(format_integers(form[0], points, form[1]) + format_reals([0, 0.5, 0])[0])
    head += [f"{c:10}{0:5}{0:5}{0:5} {'NONE':20} {unit}" for c, unit in (over, upper, lower, (0, "NONE"))]
    if isinstance(body, list):
        return format_data_set(58, *head, *body)
    order, data = body
    return (
        "\r\n".join(["    -1", f"    58b{order:6}{2:6}{11:12}{len(data):12}", *head, ""]).encode()
        + data
        + b"    -1\r\n"
    )


def save_file(tmp_path, *blocks):
    (path := tmp_path / "test.uff").write_bytes(
        b"".join(b.encode() if isinstance(b, str) else b for b in blocks)
    )
    return path


@pytest.mark.parametrize("kind", [55, 2414])
@pytest.mark.parametrize("width", [1, 3, 6])
@pytest.mark.parametrize("pole", [None, -3 + 4j])
def test_modes_of_every_width_real_and_complex(tmp_path, kind, width, pole):
    values = np.arange(1.0, 1 + 6 * width).reshape(6, width) * (-1 + 2j if pole else -1)
    stresses = format_mode(np.ones((6, 6)), kind=kind, result=2)
    conjugate = format_mode(values.conj(), pole.conjugate(), kind) if pole else ""
    test = read_modes(save_file(tmp_path, MILLIMETRES, format_mode(values, pole, kind), stresses, conjugate))
    assert_allclose(test.shapes, (values * np.where(np.arange(width) < 3, 1e-3, 1)).reshape(1, -1))
    assert_allclose([*test.hz, *test.damping], [5 / (2 * np.pi), 0.6] if pole else [12.5, 0.01])


@given(st.floats(-np.pi, np.pi), st.floats(0, 0.9))
def test_a_complex_shape_gives_its_main_axis_and_its_collinearity(phase, minor):
    real = np.array([0.6, 0, -0.8])
    other = np.array([0, 1, 0])
    shapes, collinearity = convert_to_real_shapes(np.exp(1j * phase) * (real + 1j * minor * other)[None])
    assert abs(shapes[0] @ real) == pytest.approx(1)
    assert collinearity[0] == pytest.approx(((1 - minor**2) / (1 + minor**2)) ** 2)


def test_nodes_in_nested_cylindrical_and_spherical_systems(tmp_path):
    def format_system(number, kind, within, *points):
        return [
            format_integers(number, kind, within, 8, 1),
            "SYS",
            *(line.ljust(80) for line in format_reals(points)),
        ]

    systems = format_data_set(
        18,
        *format_system(3, 2, 2, [0, 0, 0], [1, 0, 0], [1, 0, 1]),
        *format_system(2, 1, 0, [1000, 0, 0], [1000, 500, 0], [1000, 0, 500]),  # its x is the global y
    )
    coordinates = [(1, 2, 2, [2000, 90, 300]), (2, 3, 3, [1000, 90, 0]), (3, 0, 0, [-1e3, -2e3, -3e3])]
    nodes = format_data_set(
        15, *(format_integers(n, a, b, 8) + format_reals(at, "13.6E")[0] for n, a, b, at in coordinates)
    )
    actual = geometry.read_geometry(read_sets(save_file(tmp_path, MILLIMETRES, systems, nodes)))
    assert_allclose(actual.positions, [[-1, 0, 0.3], [1, 1, 0], [-1, -2, -3]], atol=1e-12)
    assert_allclose(actual.frames[0], np.diag([-1, -1, 1]), atol=1e-12)
    assert_allclose(actual.frames[1], [[0, 1, 0], [0, 0, -1], [-1, 0, 0]], atol=1e-12)


def test_a_matrix_turns_the_motions_of_a_node_and_leaves_its_place(tmp_path):
    matrix = format_reals([[0, 1, 0], [-1, 0, 0], [0, 0, 1], [5, 5, 5]], "25.16E", 3)
    format_system = format_data_set(
        2420, format_integers(1), "Part", format_integers(4, 0, 8), "turned", *matrix
    )
    node = format_data_set(2411, format_integers(1, 4, 4, 8), "   1.0D+00   2.0D+00   3.0D+00")
    path = save_file(tmp_path, format_system, node, format_mode([[1.0, 0, 0]]))
    with pytest.raises(InputError, match=r"data set 55: .* --axes local\|global"):
        read_modes(path)
    assert_allclose(read_modes(path, FileFormat(axes="global")).channels.directions[:, :3], np.eye(3))
    channels = read_modes(path, FileFormat(axes="local")).channels
    assert (channels.positions[0].tolist(), channels.in_metres) == ([1, 2, 3], False)
    assert_allclose(channels.directions[:2, :3], [[0, 1, 0], [-1, 0, 0]])
    with pytest.raises(InputError, match="does not say whether"):
        read_modes(save_file(tmp_path, format_system, node, format_mode([[1.0, 0, 0]], kind=2414)))
    with pytest.raises(InputError, match="node 1 moves in a coordinate system that the file does not define"):
        read_modes(save_file(tmp_path, node, format_mode([[1.0, 0, 0]])))


VALUES = np.array([-1.5e-5, 2.25, -3e7])
PAIRS = np.array(list(zip([0, 0.5, 1], VALUES, strict=True)), dtype=">f4,>f8")


@pytest.mark.parametrize(
    ("body", "form"),
    [
        (format_reals([*VALUES, 0, 0, 0]), (2, 1)),
        (format_reals(VALUES, "13.6E"), (2, 1)),
        (["-1.500000E-052.2500000E+00-3.000000E+07"], (2, 1)),
        (format_reals(VALUES), (4, 1)),
        (format_reals(VALUES, "20.12E"), (2, 1)),
        (["  -1.5000E-005   2.2500D+000  -3.0000E+007"], (2, 1)),
        (format_reals(PAIRS.tolist()), (2, 0)),
        ((1, VALUES.astype("<f4").tobytes() + b"\r\n"), (2, 1)),
        ((2, VALUES.astype(">c16").tobytes()), (6, 1)),
        ((2, PAIRS.tobytes()), (4, 0)),
        ((2, PAIRS.astype(">f8,>f8").tobytes()), (4, 0)),
    ],
)
def test_functions_as_programs_write_them(tmp_path, body, form):
    one = format_function(body, form=form)
    signals = read_functions(save_file(tmp_path, "A title\n", MILLIMETRES, one, "\nA note\n", one, "\x1a"))
    assert [(s.kind, s.unit, s.calibrated) for s in signals] == [("amplitude", "m/s²", True)] * 2
    assert_allclose(signals[1].values, 1e-3 * VALUES, rtol=1e-6)
    assert signals[1].x.tolist() == [0, 0.5, 1]
    assert signals[1].channel.directions[0].tolist() == [0, 0, -1, 0, 0, 0]


@pytest.mark.parametrize(
    ("header", "kind", "unit", "size"),
    [
        ({"kind": 4, "upper": (11, "NONE"), "lower": (13, "NONE")}, "frf", "(m/s)/N", 1),
        ({"kind": 4, "upper": (12, "g"), "lower": (13, "lbf")}, "frf", "g/lbf", 1),
        ({"kind": 12, "upper": (1, "[mm/s]"), "over": (18, "[Hz]")}, "amplitude", "mm/s", 1),
        ({"kind": 12, "upper": (1, "mm/s rms")}, "amplitude", "mm/s", 1),
        ({"kind": 9}, "psd", "(m/s²)²/Hz", 1e-6),
        ({"kind": 2, "upper": (12, "g^2/Hz")}, "psd", "g^2/Hz", 1),
        ({"kind": 2, "upper": (12, "g"), "lower": (12, "g")}, "power", "(g)²", 1),
        ({"kind": 2, "upper": (12, "g")}, "linear or squared", "g", 1),
        ({"kind": 12, "over": (19, "rpm")}, "amplitude over rpm", "m/s²", 1e-3),
    ],
)
def test_a_function_says_what_it_is(tmp_path, header, kind, unit, size):
    (signal,) = read_functions(
        save_file(tmp_path, MILLIMETRES, format_function(format_reals([1, 2, 3]), **header))
    )
    assert (signal.kind, signal.unit, signal.values[0]) == (kind, unit, pytest.approx(size))


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        (
            [format_function(format_reals(VALUES)), format_function(format_reals(VALUES))[:-20]],
            "line 17, data set 58: the file ends inside",
        ),
        ([format_function(format_reals(VALUES), points=4)], "holds 3 points, and its header says 4"),
        ([format_function(format_reals(VALUES), points=2)], "holds 3 points, and its header says 2"),
        ([format_function((1, VALUES.tobytes()))], "its bytes are not the 3 points"),
        ([format_function(["  1.00000E+00*************  3.00000E+00"])], "is not a number"),
        ([format_function(format_reals(VALUES)), "    58\n"], "line 16: no data set starts here"),
        (["frequency_hz,a\n1,2\n"], "line 1: no data set starts here"),
        ([MILLIMETRES], "no function, only the data sets 164"),
    ],
)
def test_damaged_files_are_rejected(tmp_path, blocks, message):
    with pytest.raises(InputError, match=f"test.uff.*{message}"):
        read_functions(save_file(tmp_path, *blocks))


def test_headers_at_other_widths_conjugate_pairs_and_real_poles(tmp_path):
    text = format_function(format_reals(VALUES)).replace(
        format_reals([0, 0.5, 0])[0], "   1.0000000000   0.0001953125   0.0"
    )
    assert read_functions(save_file(tmp_path, text))[0].x.tolist() == [1, 1.0001953125, 1.000390625]
    paired = format_mode([[1j, 2, 3]], -3 + 4j).replace(format_integers(1, 3, 2, 8, 5, 3), "1 -3 2 8 5 3")
    test = read_modes(save_file(tmp_path, format_data_set(164), paired, format_mode([[1j, 2, 3]], -70 + 0j)))
    assert_allclose(test.hz, [5 / (2 * np.pi)])


def test_published_modes_and_geometry(reference_data):
    directory = reference_data / "measured/uff"
    computed = read_modes(directory / "2411 and 2414.uff")
    assert computed.hz[[0, 1, 2, 9]].tolist() == [0.956363, 2.34163, 5.88075, 25.7643]
    assert (computed.shapes.shape, computed.channels.positions[6].tolist()) == ((10, 441 * 6), [0.95, 0, 0])
    real = read_modes(directory / "uff55_translation_rotation.uff")
    assert (real.hz.tolist(), real.shapes.shape, real.shapes[0, -4]) == ([97.013], (1, 43 * 6), -0.81751)
    inches = read_modes(directory / "dataset151_164_58_55.unv")
    assert inches.hz[0] == pytest.approx(abs(-0.90604 + 25.08j) / (2 * np.pi))
    assert convert_to_real_shapes(inches.shapes)[1][0] == pytest.approx(
        0.987, abs=5e-4
    )  # its ID line's ConjMAC
    rig = geometry.read_geometry(read_sets(directory / "TestLab 161 164 18 15 82.uff"))
    assert (len(rig.nodes), rig.positions[0].tolist()) == (36, [-2.4, -0.95, 0])
    assert_allclose(rig.frames[0], np.diag([-1, 1, -1]), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "kind", "unit", "lines", "step", "peak_hz", "peak"),
    [
        ("dataset58_FRF.unv", "frf", "(m/s)/N", 1600, 0.5, 544, 10.249),
        ("dataset58_coh.unv", "coherence", "1", 1600, 0.5, 200.5, 1),
        ("dataset58_spectrum.unv", "amplitude", "m", 6400, 1.25, 202.5, 5.178e-7),
        ("dataset58_ufb.ufb#1", "frf", "(m/s²)/N", 801, 0.25, 191.75, 5.817e-4),
        ("dataset151_164_58_55.unv", "frf", "(m/s²)/N", 10, 0.25, 0, 1.73331e-4 * 0.0254 / 4.448222),
        ("non_ascii_header.uff", "frf", "(1/N)*(m/s²)", 6, 0.195313, 0.976565, abs(3.75037 + 2.93363j)),
        ("time-history-not-all-columns-filled.uff", "time", "m/s²", 13, 5e-5, 6e-4, 5.84096),
    ],
)
def test_published_functions(reference_data, name, kind, unit, lines, step, peak_hz, peak):
    (signal,) = read_functions(reference_data / "measured/uff" / name)
    assert (signal.kind, signal.unit, len(signal.x)) == (kind, unit, lines)
    size = abs(signal.values)
    assert_allclose(
        [signal.x[1] - signal.x[0], signal.x[size.argmax()], size.max()], [step, peak_hz, peak], 1e-4
    )
