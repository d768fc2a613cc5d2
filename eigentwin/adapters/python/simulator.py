"""A user's function as a simulator."""

from copy import deepcopy

import numpy as np

from eigentwin.adapters.base.simulator import Arrays, SolverSimulator
from eigentwin.adapters.base.user_code import CallFailure, UserCode
from eigentwin.adapters.python.generators import RowGenerators
from eigentwin.adapters.python.options import PythonOptions
from eigentwin.platform.batches import concatenate_responses, get_response_layout, solve_with_bisection
from eigentwin.platform.errors import InputError
from eigentwin.platform.protocols import OK, Responses, SimulatorContext


class PythonSimulator(SolverSimulator):
    """A row whose call raises has failed."""

    def __init__(self, settings: PythonOptions, context: SimulatorContext) -> None:
        super().__init__(settings, context, f"simulator.function: {settings.function.name}")
        self._batched = settings.batched
        self._options = deepcopy(settings.options)
        self.code = UserCode(settings.function, "simulator.function")
        if problem := self.code.describe_mismatch({}, None, **self._options):
            expected_arguments = ", ".join(["parameters", "rng", *self._options])
            raise InputError(
                f"{self._function_label} cannot be called ({problem}). "
                f"Give it the arguments ({expected_arguments})."
            )

    def solve(self, x: np.ndarray, seeds: np.ndarray) -> Responses:
        with self.code.activate():
            if not (self._batched and len(x)):
                return self.solve_rows(x, seeds, self._solve_row)
            return concatenate_responses(
                [solve_with_bisection(self._solve_batch, x, seeds)],
                like=Responses(self.allocate_arrays(0), []),
            )

    def _solve_row(self, parameters: dict[str, float], seed: int) -> Arrays | str:
        output = self.code.call(parameters, np.random.default_rng(seed), **self._options)
        return output.reason if isinstance(output, CallFailure) else self.convert_output(output)

    def _solve_batch(self, x: np.ndarray, seeds: np.ndarray) -> Responses:
        parameters = dict(zip(self._names, np.array(x.T, order="C"), strict=True))
        call = self.code.call if len(x) == 1 else self.code.function  # a batch that raises is halved
        if isinstance(output := call(parameters, RowGenerators(seeds), **self._options), CallFailure):
            return Responses({}, [output.reason])
        output = self.convert_output(output, batched=True)
        for name, values in output.items():
            if values.shape[:1] != (len(x),):
                raise InputError(
                    f"{self._function_label} returned '{name}' with shape {values.shape} for {len(x)} rows. "
                    "With batched: true, make the rows the first axis of every response."
                )
        self.require_layout(get_response_layout(output))
        arrays = {name: np.array(output[name], like.dtype) for name, like in self.allocate_arrays(0).items()}
        return Responses(arrays, [OK] * len(x))
