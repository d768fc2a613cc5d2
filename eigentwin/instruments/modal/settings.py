"""The `modal` measurement block."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from eigentwin.instruments.modal.options import MIN_VISIBILITY, ModalOptions
from eigentwin.instruments.sensors import SensorLayout, create_default_sensors
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.protocols import Responses, Simulator

if TYPE_CHECKING:
    from eigentwin.instruments.modal.instrument import Modal


class ModalSettings(ModalOptions):
    """Builds the instrument that these keys describe."""

    def build(self, simulator: Simulator, nominal: Responses) -> Modal:
        from eigentwin.instruments.modal.pairing import compute_visibility

        available_tests = [
            n.removesuffix("_hz") for n in nominal if n.endswith("_hz") and f"{n[:-3]}_shapes" in nominal
        ]
        if not available_tests:
            raise InputError(
                "measurement.kind: modal needs two responses, such as modes_hz (modes,) and modes_shapes "
                "(modes, points). Return them from the simulator, or use kind: vector."
            )
        if invalid_tests := sorted(set(self.tests or ()) - set(available_tests)):
            test = invalid_tests[0]
            raise InputError(
                f"measurement.tests: the simulator has no test '{test}'. {suggest(test, available_tests)}"
            )
        scalars = [name for name, values in nominal.items() if values.size == 1]
        if invalid_names := sorted(self.weighings.keys() - set(scalars)):
            name = invalid_names[0]
            raise InputError(
                f"measurement.weighings.{name}: no such scalar response. {suggest(name, scalars)}"
            )
        shapes = {test: nominal[f"{test}_shapes"][0] for test in self.tests or available_tests}
        size = next(iter(shapes.values()))[0].size
        sensors, weights = SensorLayout.from_sensors(
            self.sensors or create_default_sensors(simulator, size), simulator, size
        )
        state = {"weights": weights} | sensors.state()
        for test, shape in shapes.items():
            hz = nominal[f"{test}_hz"][0]
            if hz.shape != shape.shape[:1] or shape[0].size != state["weights"].shape[1] or hz.min() <= 0:
                raise InputError(
                    f"simulator: {test}_hz and {test}_shapes do not fit together. Give positive frequencies "
                    "(modes,) and shapes (modes, points), with the same points in every test."
                )
            sensed = shape.reshape(len(hz), -1) @ state["weights"].T
            is_observable = compute_visibility(sensed, shape.reshape(len(hz), -1)) >= MIN_VISIBILITY
            if not is_observable.any():
                raise InputError(f"measurement.sensors: none sees a {test} mode. Add one that does.")
            sensed = sensed[is_observable]
            state[f"hz.{test}"] = hz[is_observable]
            state[f"shapes.{test}"] = sensed / np.abs(sensed).max(axis=1, keepdims=True)
        return self.restore(state)

    def restore(self, state: Mapping[str, np.ndarray]) -> Modal:
        from eigentwin.instruments.modal.instrument import Modal

        return Modal(self, state)
