"""The first stage of a fit: select the rows that the flow learns from, and simulate tests of them."""

from collections.abc import Iterator

import numpy as np

from eigentwin.methods.updating.emulator import KrigingEmulator, Rows
from eigentwin.methods.updating.flows import FEW_TARGETS
from eigentwin.methods.updating.linear import ReadingNoise
from eigentwin.methods.updating.options import MIN_ROWS, UpdatingOptions
from eigentwin.methods.updating.targets import Targets
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.hooks import sample_observed_mask
from eigentwin.platform.method import Cases, Problem, Progress
from eigentwin.platform.storage import spill

INCOMPLETE_FRACTION = 0.25
"""The fraction of simulated tests that lack some readings."""
EMULATED_EPOCH_ROWS = 20_000
MAX_KRIGED_ROWS = 1000
MAX_COPIES = 32
MAX_VALIDATION_ROWS = 10_000
_MAX_KRIGED_PARAMETERS = 30
_MAX_KRIGED_READINGS = 256
_MIN_VALIDATION_TESTS = 4000
_NOISE_SAMPLE_ROWS = 5000
_PATTERN_FLOPS = 1e10
"""Patterns of missing readings are drawn until a fold's factorisations cost about this many operations."""


class TrainingData:
    """Solved rows, or rows drawn from kriging of the simulator.

    Attributes:
        rows: What the linear-Gaussian model is fitted to.
        validation_rows: `repeat_count` copies of other rows, one after another.
        kriging: The emulator that drew `rows`, if any.
        is_random: Whether two simulated tests of one row differ.
    """

    def __init__(self, settings: UpdatingOptions, problem: Problem, progress: Progress) -> None:
        self.problem = problem
        self.instrument = problem.study.instrument
        self.targets = Targets.from_cases(problem.study, _select_targets(settings, problem), problem.train)
        self.rng = np.random.default_rng(settings.training.seed)
        sample = problem.train.clean[:: 1 + len(problem.train) // _NOISE_SAMPLE_ROWS]
        given_mask = np.isin(self.instrument.labels, self.instrument.given)
        self.noise = ReadingNoise.from_readings(sample, self.instrument.deviation(sample), given_mask)
        is_paper = settings.preset == "paper"
        self.is_complete = is_paper or sample_observed_mask(self.instrument, self.rng) is None
        self.is_random = bool(self.noise.variance.any() or not self.is_complete)
        self.kriging = self._fit_kriging(progress) if settings.emulate and not is_paper else None
        if self.kriging:
            self.rows = self.kriging.draw(EMULATED_EPOCH_ROWS, self.rng)
            t, clean = self.kriging.get_held_out_rows()
        else:
            self.rows = self._standardise(problem.train)
            step = 1 + len(problem.validation) // MAX_VALIDATION_ROWS
            t, clean = self._standardise(problem.validation.take(slice(None, None, step)))
        self.repeat_count = min(MAX_COPIES, 1 + _MIN_VALIDATION_TESTS // len(t)) if self.is_random else 1
        self.validation_rows = np.tile(t, (self.repeat_count, 1)), np.tile(clean, (self.repeat_count, 1))

    def _standardise(self, cases: Cases) -> Rows:
        parts = (self.targets.standardise_cases(cases.take(rows)) for rows in spill.iter_chunks(len(cases)))
        return spill.concatenate(parts), cases.clean

    def _fit_kriging(self, progress: Progress) -> KrigingEmulator | None:
        """With many solves, or for a derived target, kriging is used only if its error is negligible."""
        train = self.problem.train
        validation = self.problem.validation
        reading_count = len(self.noise.variance)
        row_count = len(train) + len(validation)
        is_small = len(self.targets.space.names) <= FEW_TARGETS and reading_count <= _MAX_KRIGED_READINGS
        if not is_small or len(self.problem.study.parameters) > min(_MAX_KRIGED_PARAMETERS, row_count / 5):
            return None
        solved = Cases.join([train, validation]) if row_count <= 2 * MAX_KRIGED_ROWS else train
        solved = solved.take(self.rng.permutation(len(solved))[:MAX_KRIGED_ROWS])
        # Kriging needs one solve for each input: not states, nor the measurements that retraining adds.
        has_states = len(np.unique(train.groups)) < len(train.groups)
        if has_states or (train.groups >= self.problem.study.rows).any():
            return None
        with progress("Kriging the simulator", 1) as advance:
            emulator = KrigingEmulator(self.targets, solved, self.noise)
            advance(1)
        return (
            emulator if emulator.exact[0 if row_count > MAX_KRIGED_ROWS else reading_count :].all() else None
        )

    def iter_tests(self, clean: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Simulate a test of each row. Yield each observed mask, with its row indices and noisy readings."""
        rows = self.rng.permutation(len(clean))
        reading_count = clean.shape[1]
        incomplete_count = 0 if self.is_complete else int(INCOMPLETE_FRACTION * len(rows))
        groups = [(np.ones(reading_count, dtype=bool), rows[incomplete_count:])]
        if incomplete_count:
            pattern_count = min(incomplete_count, int(np.clip(_PATTERN_FLOPS / reading_count**3, 2, 100)))
            for part in np.array_split(rows[:incomplete_count], pattern_count):
                groups.append((np.asarray(sample_observed_mask(self.instrument, self.rng)), part))
        for observed_mask, group in groups:
            noisy = self.instrument.disturb(clean[group], self.rng)
            if not observed_mask.all():
                noisy[:, ~observed_mask] = np.nan
                aligned = self.instrument.align(noisy)
                # Pairing can move a mode to the index of a missing one.
                keeps_pattern = (np.isnan(aligned) != observed_mask).all(axis=1)
                noisy[keeps_pattern] = aligned[keeps_pattern]
            yield observed_mask, group, noisy

    def compute_given_ranges(self) -> dict[str, list[float]]:
        """Return the trained range of each given value that is a reading. An instrument checks its others."""
        space = self.problem.study.space
        labels = self.instrument.labels
        ranges = {}
        for name in (name for name in self.instrument.given if name in labels):
            values = self.rows[1][:, labels.index(name)]
            bounds = space.priors[name].bounds if name in space.names else None
            ranges[name] = list(bounds or (float(values.min()), float(values.max())))
        return ranges


def _select_targets(settings: UpdatingOptions, problem: Problem) -> list[str]:
    if len(problem.train) < MIN_ROWS // 2:
        raise EigentwinError(
            f"Updating requires at least {MIN_ROWS // 2} solved training rows; got {len(problem.train)}. "
            "Fix the failed solves, or increase design.samples."
        )
    names = settings.list_targets(problem.study)
    if settings.targets != "sensitivity":
        return names
    if not (selected := [name for name in problem.selected or () if name in names]):
        raise InputError("sensitivity.threshold: no parameter was selected. Lower it.")
    return selected
