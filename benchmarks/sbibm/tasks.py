"""Three tasks of Lueckmann et al., Benchmarking Simulation-Based Inference (2021), as python simulators."""

import numpy as np


def two_moons(parameters, rng):
    a = parameters["parameter_1"]
    b = parameters["parameter_2"]
    angle = rng.uniform(-np.pi / 2, np.pi / 2)
    radius = rng.normal(0.1, 0.01)
    moon = radius * np.array([np.cos(angle), np.sin(angle)]) + [0.25, 0]
    return {"data": moon + np.array([-abs(a + b), b - a]) / np.sqrt(2)}


def slcp(parameters, rng):
    theta = np.array([parameters[f"parameter_{i}"] for i in range(1, 6)])
    std = theta[2:4] ** 2
    correlation = np.tanh(theta[4])
    covariance = np.outer(std, std) * [[1, correlation], [correlation, 1]] + 1e-6 * np.eye(2)
    return {"data": (theta[:2] + rng.standard_normal((4, 2)) @ np.linalg.cholesky(covariance).T).ravel()}


def gaussian_linear_uniform(parameters, rng):
    return {"data": rng.normal([parameters[f"parameter_{i}"] for i in range(1, 11)], np.sqrt(0.1))}
