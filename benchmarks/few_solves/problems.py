"""Unlike problems for `updating_few_solves.py`. Each takes arrays of parameters."""

import numpy as np

MIXING = np.random.default_rng(0).standard_normal((2, 40, 60))


def _stack_parameters(parameters):
    return np.column_stack(list(parameters.values()))


def linear(parameters, rng):
    x = _stack_parameters(parameters)
    return {"y": x @ MIXING[0, : x.shape[1], :12]}


def curved(parameters, rng):
    """A damped oscillation at ten times."""
    size, decay, rate = _stack_parameters(parameters).T[..., None]
    time = np.linspace(0.2, 2, 10)
    return {"y": (1.5 + size / 2) * np.exp(-(1.1 + decay) * time) * np.cos((3 + rate) * time)}


def many(parameters, rng):
    x = _stack_parameters(parameters)
    first, second = x @ MIXING[:, : x.shape[1]] / np.sqrt(x.shape[1])
    return {"y": first + 0.4 * first * second}


def few(parameters, rng):
    """Two readings of six parameters, one with a kink."""
    a, b, c, d, e, f = _stack_parameters(parameters).T
    return {"y": np.column_stack([np.exp(a) + 0.3 * b * c, np.abs(d) + 0.2 * a * e + 0.1 * f])}


def random(parameters, rng):
    """A simulator with a scatter of its own, skewed, and larger where the first parameter is."""
    a, b = _stack_parameters(parameters).T
    scatter = np.array([generator.exponential(size=3) for generator in rng])
    return {"y": np.column_stack([a + b, a * b, b]) + 0.1 * np.exp(a)[:, None] * scatter}
