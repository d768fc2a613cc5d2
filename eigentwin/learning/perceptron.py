"""The forward pass of a multilayer perceptron, on torch tensors and on NumPy arrays.

Training passes tensors. A stored model passes arrays, because importing torch takes longer than all the rest
of `eigentwin predict` (`benchmarks/training.py`).
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Array = TypeVar("Array", bound=Any)


def run_perceptron(
    inputs: Array, layers: Iterable[tuple[Array, Array]], activate: Callable[[Array], Array]
) -> Array:
    """Return the outputs (..., rows, outputs) for `inputs` (..., rows, inputs).

    Args:
        inputs: Leading axes broadcast against those of the weights, which evaluates an ensemble at once.
        layers: Each layer's weight (..., inputs, outputs) and bias (..., 1, outputs).
        activate: Applied after every layer but the last. In training it includes the dropout.
    """
    values = inputs
    for index, (weight, bias) in enumerate(layers):
        values = (activate(values) if index else values) @ weight + bias
    return values
