"""A program as a simulator. Each solve is keyed by the files and arguments that the program is given."""

import hashlib
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from eigentwin.adapters.base.simulator import Arrays, SolverSimulator
from eigentwin.adapters.base.user_code import CallFailure, UserCode
from eigentwin.adapters.command.archive import Archive, pack, unpack
from eigentwin.adapters.command.deck import Deck
from eigentwin.adapters.command.options import LOG, CommandOptions
from eigentwin.adapters.command.running import resolve_environment, run_attempt
from eigentwin.adapters.command.templates import Templates
from eigentwin.platform.batches import format_failure_reason
from eigentwin.platform.credentials import register_variable
from eigentwin.platform.designs import NOMINAL_SEEDS
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.keys import hash_values
from eigentwin.platform.protocols import Responses, SimulatorContext
from eigentwin.platform.storage.directory import StorageDirectory

MAX_RETRY_DELAY_S = 300.0


@dataclass(frozen=True)
class SolveInputs:
    key: str
    parameters: dict[str, float]
    files: dict[Path, bytes]
    steps: list[list[str]]


class CommandSimulator(SolverSimulator):
    def __init__(self, settings: CommandOptions, context: SimulatorContext) -> None:
        super().__init__(settings, context, f"simulator.parser: {settings.parser.name}")
        self._settings = settings
        self._context = context
        self._deck = Deck(settings)
        self._templates = Templates(settings)
        if context.nominal:
            self.solve_s = context.nominal.duration_s
            self.kept_bytes = context.nominal.archive_bytes
        for name, value in settings.environment.items():
            register_variable(name, value or "")
        self._parser = UserCode(settings.parser, "simulator.parser")
        self._takes_parameters = bool(self._parser.describe_mismatch(Path()))
        if self._takes_parameters and (problem := self._parser.describe_mismatch(Path(), {})):
            raise InputError(
                f"{self._function_label} cannot be called ({problem}). Give it the arguments (directory) or "
                "(directory, parameters)."
            )
        solver_settings = settings.model_dump(
            mode="json", include={"steps", "success", "results", "environment", "version"}, round_trip=True
        )
        self._key = hash_values(self._deck.hash_inputs(), solver_settings)
        self._rules = hash_values(
            settings.time_limit_s, settings.transient.model_dump(exclude={"attempts", "wait_s"})
        )
        self._confirmed: set[str] = set()
        """Kinds of failure that occurred while the nominal solve worked, so the parameters cause them."""

    @cached_property
    def _temporary_archive(self) -> StorageDirectory:
        return StorageDirectory.from_location(tempfile.mkdtemp(prefix="eigentwin-failed-"))

    @property
    def _archive(self) -> Archive | None:
        store = self._context.store
        return Archive(store / "command" / self._key, self._rules) if store else None

    def solve(self, x: np.ndarray, seeds: np.ndarray) -> Responses:
        try:
            return self.solve_rows(x, seeds, self._solve_row)
        except OSError as error:  # a full disk is no failed row
            raise EigentwinError(
                f"A solve's files could not be written or read ({error}). The same command resumes."
            ) from error

    def _solve_row(self, parameters: dict[str, float], seed: int) -> Arrays | str:
        try:
            solve = self._render(parameters, seed)
        except InputError:
            raise
        except (ArithmeticError, ValueError) as error:
            return f"the templates cannot be filled in ({format_failure_reason(error)})"
        if (archive := self._archive) and (results := archive.read_results(solve.key)):
            return self._parse(solve, results)
        if archive and (reason := archive.read_reason(solve.key)):
            return self._format_status(reason)
        outcome = self._run(solve)
        if isinstance(outcome, str):
            return outcome
        if archive:
            archive.write_results(solve.key, outcome)
        return self._parse(solve, outcome)

    def _render(self, parameters: dict[str, float], seed: int) -> SolveInputs:
        values = parameters | {"seed": seed % (2**31 - 1) + 1}
        variables = self._read_step_variables()
        rendered = self._templates.fill(
            values | {"cores": self._settings.cores, "python": sys.executable}, variables
        )
        # The key must not depend on the machine.
        names = {name: name for name in variables}
        files, steps = self._templates.fill(values | {"cores": 1, "python": "python"}, names)
        key = hash_values([hashlib.sha256(text).hexdigest() for text in files.values()], steps)
        return SolveInputs(key, parameters, *rendered)

    def _read_step_variables(self) -> dict[str, str]:
        """Return the values of the steps' `{{ env.NAME }}` placeholders."""
        if not self._templates.variable_names:
            return {}
        environment = dict(os.environ) | resolve_environment(self._settings)
        if missing_names := self._templates.variable_names - environment.keys():
            raise InputError(
                f"simulator.steps: the environment variable {min(missing_names)} is not set. "
                "Set it where the solver runs."
            )
        return {name: environment[name] for name in self._templates.variable_names}

    def _run(self, solve: SolveInputs) -> bytes | str:
        """Return the packed results, or the failed row's status. A transient fault is retried."""
        settings = self._settings
        killed = False
        for number in range(1, settings.transient.attempts + 1):
            with self._create_directory(solve) as (directory, scratch):
                attempt = run_attempt(settings, solve.steps, directory, scratch)
                if not attempt.failure:
                    patterns = [LOG, *settings.results]
                    result_files = [
                        path
                        for path in attempt.written
                        if any(map(path.relative_to(directory).match, patterns))
                    ]
                    return pack(result_files, directory, attempt.seconds)
                # A second kill means that this row runs out of memory.
                first_kill = attempt.killed and not killed
                killed |= attempt.killed
                fault = attempt.transient or (
                    attempt.failure if first_kill else self._check_nominal(attempt.failure)
                )
                if not fault:
                    status = self._record_failure(solve, directory, attempt.failure)
                    if self._archive and _normalise_failure(attempt.failure) in self._confirmed:
                        self._archive.write_reason(solve.key, attempt.failure)
                    return status
                if number == settings.transient.attempts:
                    fault = self._record_failure(solve, directory, fault)
                    break
            time.sleep(min(settings.transient.wait_s * 2.0 ** min(number - 1, 20), MAX_RETRY_DELAY_S))
        raise EigentwinError(
            f"The solver met a transient fault in each of {number} attempts: {fault}. No failed row is "
            "stored, and the same command resumes. If the model is at fault, narrow simulator.transient."
        )

    def _check_nominal(self, failure: str) -> str:
        """At a new kind of failure, rerun the nominal solve. Return a reason if that fails too."""
        if not self._archive or _normalise_failure(failure) in self._confirmed:
            return ""
        values = self._context.space.expand(self._context.space.nominal[None])[0].tolist()
        nominal = self._render(dict(zip(self._names, values, strict=True)), int(NOMINAL_SEEDS[0]))
        if not self._archive.read_results(nominal.key):
            return ""
        with self._create_directory(nominal) as (directory, scratch):
            if run_attempt(self._settings, nominal.steps, directory, scratch).failure:
                return f"{failure}, and the nominal solve, which has worked before, now fails too"
        self._confirmed.add(_normalise_failure(failure))
        return ""

    def _parse(self, solve: SolveInputs, results: bytes) -> Arrays | str:
        """Run the parser on the inputs and the archived results. Return the arrays, or a status."""
        with self._create_directory(solve) as (directory, _):
            self.solve_s = unpack(results, directory)
            self.kept_bytes = len(results)
            with self._parser.activate():
                output = self._parser.call(directory, *[dict(solve.parameters)][: self._takes_parameters])
            if isinstance(output, CallFailure):
                return self._record_failure(
                    solve, directory, f"the parser raised {output.reason.replace(f'{directory}/', '')}"
                )
            arrays = self.convert_output(output, directory)
            if non_finite := [name for name, values in arrays.items() if not np.isfinite(values).all()]:
                return self._record_failure(solve, directory, f"{non_finite[0]} is not finite")
        if self._archive:
            self._archive.delete_failure(solve.key)
        return arrays

    @contextmanager
    def _create_directory(self, solve: SolveInputs) -> Iterator[tuple[Path, Path]]:
        """Yield a solve's working directory with its inputs, and the temporary directory that holds it."""
        with tempfile.TemporaryDirectory(prefix="eigentwin-solve-", ignore_cleanup_errors=True) as name:
            scratch = Path(name).resolve()
            yield self._deck.copy_to(scratch, solve.files), scratch

    def _record_failure(self, solve: SolveInputs, directory: Path, reason: str) -> str:
        values = "".join(f"{name} = {value!r}\n" for name, value in solve.parameters.items())
        self._failure_archive.write_failure(solve.key, directory, f"{reason}\n\n{values}")
        return self._format_status(reason)

    @property
    def _failure_archive(self) -> Archive:
        return self._archive or Archive(self._temporary_archive, self._rules)

    def _format_status(self, reason: str) -> str:
        """Return a status that is equal for all rows with this reason."""
        return f"{reason} (files in {self._failure_archive.failed.uri})"


def _normalise_failure(failure: str) -> str:
    """Return a failure without the numbers in the solver's message."""
    how, _, message = failure.partition(": ")
    return how + re.sub(r"[-+]?\d[-+\d.eE]*", "#", message)
