"""Factors are those of NIST SP 811, appendix B."""

import pytest

from eigentwin.formats import units
from eigentwin.platform.errors import InputError


@pytest.mark.parametrize(
    ("unit", "to", "expected"),
    [
        *((unit, "strain", 1e-6) for unit in ("µm/m", "μm/m", "um/m", "ue", "µε", "Microstrain", "uin/in")),
        ("mm/m", "strain", 1e-3),
        ("%", "strain", 1e-2),
        ("KN", "N", 1e3),
        ("mN", "MN", 1e-9),
        ("lb", "N", 4.448222),
        ("lb", "kg", 0.4535924),
        ("g", "kg", 1e-3),
        ("g", "m/s^2", 9.80665),
        ("N/mm²", "MPa", 1),
        ("ksi", "Pa", 6.894757e6),
        ("lbf/in", "N/m", 175.1268),
        ("g²/Hz", "(m/s2)**2/Hz", 9.80665**2),
        ("(1/N)*(m/s²)", "g/lbf", 4.448222 / 9.80665),
        ("m s-2", "mm/s/s", 1e3),
        ("rad/s", "Hz", 0.1591549),
        ("°", "rad", 1.745329e-2),
    ],
)
def test_factors(unit, to, expected):
    assert units.compute_conversion_factor(unit, to, "here") == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("unit", "to", "message"),
    [
        ("", "m", "no unit is given"),
        ("mV/V", "strain", "does not convert"),
        ("°F", "°C", "does not convert"),
        ("dB", "1", "does not convert"),
        *((unit, "N", "is not known") for unit in ("mn", "kg m/s s", "N^99", "(N", "N)", "2 N", "EU")),
    ],
)
def test_nothing_is_guessed(unit, to, message):
    with pytest.raises(InputError, match=f"here: .*{message}"):
        units.compute_conversion_factor(unit, to, "here")


def test_units_in_names():
    for name in ("Load [kN]", "Load(kN)", "Load / kN", "Load in kN"):
        assert units.split_unit(name) == ("Load", "kN")
    assert units.split_unit("H ((m/s²)/N)") == ("H", "(m/s²)/N")
    assert units.split_unit("Response (Trigger)") == ("Response (Trigger)", "")
    assert units.split_unit("u[1]") == ("u[1]", "")
    assert [units.split_ending(name)[1] for name in ("x_mm", "g1_um_m", "flap_1")] == ["mm", "um/m", ""]
