"""The column's parameters, with their default priors."""

from eigentwin.platform.parameters import Prior

PRIORS = {
    "length_m": Prior(uniform=(1.14, 3.42), unit="m"),
    "bow_m": Prior(fixed=0.0, unit="m"),
    "bow_ratio": Prior(uniform=(-1 / 500, 1 / 500), nominal=1 / 1000),
    "wave_m": Prior(uniform=(-5e-4, 5e-4), nominal=2.5e-4, unit="m"),
    "flange_stiffness": Prior(lognormal=(1.0, 0.02)),
    "web_stiffness": Prior(lognormal=(1.0, 0.02)),
    "load_share": Prior(uniform=(0.2, 0.4)),
}
