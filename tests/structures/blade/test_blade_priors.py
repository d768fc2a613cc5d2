"""The blade's parameters, and priors that are rejected."""

import subprocess
import sys

import pytest

from eigentwin import load_study
from eigentwin.platform.errors import InputError
from eigentwin.platform.parameters import Prior
from eigentwin.structures.blade.settings import BladeSettings


def test_the_papers_parameters(blade_20m):
    priors = BladeSettings(file=blade_20m.settings.file, discrepancies=False).priors()
    assert len(priors) == 153
    assert sum(prior.uniform == (0.9, 1.1) for prior in priors.values()) == 135
    assert {"Triax_E11_4", "Foam_G_0", "spar_cap_ps_position_2", "leading_ss_edge_3"} <= priors.keys()


def test_impossible_priors_and_unknown_names(blade_20m):
    for name, bounds in (("UD_E11_0", (-0.1, 1.1)), ("sling_mass_0", (-5, 5))):
        with pytest.raises(InputError, match=rf"^parameters\.{name}"):
            blade_20m.settings.check({name: Prior(uniform=bounds)})
    with pytest.raises(InputError, match="Did you mean 'UD_E11_"):
        blade_20m.settings.build(["UD_E11_5"])


def test_checking_a_study_needs_no_solver(blade_15mw):
    code = (
        "import sys; from eigentwin.structures.blade.settings import BladeSettings\n"
        "print('scipy' in sys.modules); BladeSettings().priors()\n"
        "print({'numba', 'windIO'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "set()"]


@pytest.mark.parametrize(
    "prior", [{"uniform": [30e9, 40e9]}, {"uniform": [90, 110]}, {"lognormal": [35e9, 0.1]}, {"fixed": 35e9}]
)
def test_a_modulus_or_a_percentage_is_not_taken_for_a_factor(prior):
    with pytest.raises(InputError, match=r"parameters\.Triax_E11_0: this is a factor"):
        load_study("blade-paper", {"parameters.Triax_E11_0": prior})
