"""Monotonic rational-quadratic splines (Durkan et al., Neural Spline Flows, 2019), parametrised as in zuko.

The rows lie along the last axis. zuko puts the few bins there, so that none of its operations is vectorised;
`benchmarks/training.py libraries` compares the two.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad, softsign

BOUND = 5.0
"""Outside ±BOUND a spline is the identity."""
_MAX_LOG_SLOPE = math.log(1000)


def apply_spline(x: Tensor, parameters: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
    """Return the image of `x` (splines, rows), or its preimage, and the log derivative of the forward map.

    `parameters` (splines, 3 * bins - 1, rows) holds the bins' widths, their heights and the derivatives at
    the inner knots, all unconstrained. Zeros give the identity. The equations are 4 to 8 of the paper.
    """
    bin_count = (parameters.shape[1] + 1) // 3
    sizes, derivatives = parameters.split([2 * bin_count, bin_count - 1], dim=1)
    sizes = softsign(sizes * (2 / _MAX_LOG_SLOPE)) * (_MAX_LOG_SLOPE / 2)
    edges = pad(sizes.unflatten(1, (2, bin_count)).softmax(dim=2).cumsum(dim=2), (0, 0, 1, 0))
    knots = torch.cat([edges, pad(derivatives, (0, 0, 1, 1))[:, None]], dim=1)
    position = (x / (2 * BOUND) + 0.5).clamp(0, 1)
    index = (knots[:, int(inverse), 1:-1] < position[:, None]).sum(dim=1)[:, None, None].expand(-1, 3, 1, -1)
    x_knots, y_knots, derivatives = knots.gather(2, torch.cat([index, index + 1], dim=2)).unbind(1)
    x0, x1 = x_knots.unbind(1)
    y0, y1 = y_knots.unbind(1)
    d0, d1 = (softsign(derivatives / _MAX_LOG_SLOPE) * _MAX_LOG_SLOPE).exp().unbind(1)
    width = x1 - x0
    height = y1 - y0
    secant = height / width
    left_excess = d0 - secant
    curvature = d0 + d1 - 2 * secant
    if inverse:
        y_fraction = (position - y0) / height
        a = y_fraction * curvature - left_excess
        b = d0 - y_fraction * curvature
        xi = 2 * secant * y_fraction / (b + (b**2 + 4 * a * secant * y_fraction).clamp(min=0).sqrt())
    else:
        xi = (position - x0) / width
    xi_product = xi * (1 - xi)
    ratio = secant / (secant + curvature * xi_product)
    log_derivative = (ratio.square() * (d0 + (d1 - d0) * xi - curvature * xi_product)).log()
    mapped = x0 + xi * width if inverse else y0 + width * ratio * (secant * xi + left_excess * xi_product)
    return x + 2 * BOUND * (mapped - position), log_derivative
