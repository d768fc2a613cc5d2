import pytest

from eigentwin import InputError


def test_complex_readings_do_not_lose_their_imaginary_part(make_python_study):
    study = make_python_study("def simulate(p, rng):\n    return {'y': [p['a'], p['b']]}\n")
    with pytest.raises(InputError, match="'y' is complex"):
        study.instrument.accept({"y": [0.1 + 1j, 0.5]})
