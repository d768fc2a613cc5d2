"""The rotor's parameters that both its settings and its simulator name."""

FACTORS = ("e1", "e2", "g12", "density", "clamping")
"""The parameters that multiply a nominal value."""
DEFAULT_DAMPING = 0.005
