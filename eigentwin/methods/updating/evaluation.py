"""Scores on the test rows, and the report's sections on them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from eigentwin.learning.threads import limit_to_one_thread
from eigentwin.methods.updating import figures
from eigentwin.methods.updating.bounds import evaluate_lower_bounds
from eigentwin.methods.updating.fitted_model import FittedUpdating
from eigentwin.methods.updating.learning_curve import LearningCurve
from eigentwin.methods.updating.likelihood.model import Likelihood
from eigentwin.methods.updating.scores import AMBIGUOUS, LEVELS, SELECTED, Scores
from eigentwin.platform.errors import EigentwinError
from eigentwin.platform.hooks import (
    compare_readings,
    sample_observed_mask,
)
from eigentwin.platform.method import Cases, Evaluation, Section, Services, Table

MAX_CASES = 2000
DRAWS = 200
ROBUSTNESS_CASES = 300
LIKELIHOOD_CASES, LIKELIHOOD_DRAWS, LIKELIHOOD_ROBUSTNESS_CASES = 300, 100, 80
"""The likelihood is solved anew for each test, at 5 to 30 ms, so fewer are scored."""
_LIKELIHOOD_FLOPS = 2e10
_MIN_LIKELIHOOD_CASES = 40
DISTURBANCE = 0.05
_PATTERN_COUNT = 20
_PROFILE_CASES = 200
_PROFILE_DRAWS = 39
"""The truth has 40 possible ranks among these, of which 36 are the central 90 %."""
_HEADLINE = ("coverage_90", "r2_above_0.9", "r2_above_0.5", "tarp_gap", "false_alarms", "test_cases")
_TRAINING_DATA_NAMES = {
    "solves": "the solves",
    "kriging": "kriging of the solves",
    "flow": "a flow that emulates the simulator",
}


@limit_to_one_thread()
def evaluate(method: FittedUpdating, test: Cases, services: Services) -> Evaluation:
    if len(test) < 3:
        raise EigentwinError(
            f"Evaluation requires at least 3 solved test rows; got {len(test)}. Fix the failed solves, or "
            "increase design.samples."
        )
    run = _Evaluation(method, test, services)
    curve = LearningCurve(**method.metadata.curve)
    posterior_std = np.median(run.scores.std, axis=0)
    sections = [
        *run.describe_profiles(),
        run.describe_calibration(),
        run.describe_accuracy(),
        *run.describe_stages(),
        curve.build_section(posterior_std),
    ]
    sections += [
        *run.describe_ambiguities(),
        run.describe_robustness(),
        *run.describe_curves(),
        *run.describe_resimulation(),
    ]
    run.metrics["gain_from_twice_the_solves"] = curve.compute_gain(posterior_std)
    selected = [run.names[i] for i in np.flatnonzero(run.scores.select_targets())]
    metrics = {name: run.metrics[name] for name in _HEADLINE} | run.metrics | {"selected": len(selected)}
    bound_metrics, bound_sections = evaluate_lower_bounds(method, run.test, run.readings, run.rng)
    headline = {name: value for name, value in bound_metrics.items() if "_upper_" not in name}
    return Evaluation(
        headline | metrics | bound_metrics, [run.describe_verdict(), *bound_sections, *sections], selected
    )


@dataclass(frozen=True)
class _Trial:
    """The scores of a set of tests, which were rejected (tests,), and a few draws of the first tests."""

    scores: Scores
    is_rejected: np.ndarray
    draws: np.ndarray


class _Evaluation:
    """Accuracy is scored on tests with the stated noise, and calibration on tests with model error too."""

    def __init__(self, method: FittedUpdating, test: Cases, services: Services) -> None:
        self.method = method
        self.services = services
        self.instrument = method.study.instrument
        self.names = method.space.names
        case_count = MAX_CASES
        self.draw_count = DRAWS
        self.robustness_count = ROBUSTNESS_CASES
        if isinstance(method.engine, Likelihood):
            case_count = int(
                np.clip(_LIKELIHOOD_FLOPS / method.engine.flops, _MIN_LIKELIHOOD_CASES, LIKELIHOOD_CASES)
            )
            self.draw_count = LIKELIHOOD_DRAWS
            self.robustness_count = LIKELIHOOD_ROBUSTNESS_CASES
        self.test = test.take(slice(case_count))
        self.rng = np.random.default_rng(method.settings.training.seed + 1)
        self.truth = method.targets.standardise_cases(self.test)
        self.readings = self.instrument.disturb(self.test.clean, self.rng)
        self.stated = self._run_trial("Scoring the test cases", self.readings)
        self.scores = self.stated.scores
        self.metrics: dict[str, float] = {
            "test_cases": len(self.test),
            "false_alarms": float(self.stated.is_rejected.mean()),
        }
        self.calibration_scores = self.scores
        if (error_model := method.error_model) and not error_model.is_zero:
            levels = error_model.sample_prior_levels(len(self.test), self.rng)
            clean = self.test.clean + error_model.sample_errors(self.test.clean, levels, self.rng)
            trial = self._run_trial("Scoring them with model error", self.instrument.disturb(clean, self.rng))
            self.calibration_scores = trial.scores
            self.metrics["stated_noise_coverage_90"] = float(self.scores.is_covered().mean())
            self.metrics["model_error_alarms"] = float(trial.is_rejected.mean())

    def _run_trial(self, title: str, readings: np.ndarray) -> _Trial:
        is_rejected = np.zeros(len(readings), dtype=bool)
        first_draws = np.empty((min(len(readings), _PROFILE_CASES), _PROFILE_DRAWS, len(self.names)))
        with self.services.progress(title, len(readings)) as advance:

            def iter_batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
                for rows, inference in self.method.iter_inferences(readings, self.draw_count, self.rng):
                    is_rejected[rows] = [bool(diagnosis.faults) for diagnosis in inference.diagnose(self.rng)]
                    draws = inference.sample(self.draw_count + 1, self.rng).t
                    first_draws[rows[rows < _PROFILE_CASES]] = draws[rows < _PROFILE_CASES, :_PROFILE_DRAWS]
                    yield rows, draws
                    advance(len(rows))

            scores = Scores.from_samples(self.truth[: len(readings)], iter_batches(), self.rng)
        return _Trial(scores, is_rejected, first_draws)

    def describe_verdict(self) -> Section:
        metrics = self.metrics
        recovered = (
            f"Of {len(self.names)} parameters, it recovers {metrics['r2_above_0.9']:.0f} closely (R² above "
            f"0.9) and {metrics['r2_above_0.5']:.0f} at least in part (above 0.5)."
            if len(self.names) > 1
            else f"It recovers {self.names[0]} with an R² of {metrics['r2_mean']:.3f}."
        )
        coverage = f"{100 * metrics['coverage_90']:.1f} % of the time"
        if "stated_noise_coverage_90" in metrics:
            coverage += f" with model error, and {100 * metrics['stated_noise_coverage_90']:.1f} % without"
        return Section(
            "What the model can tell",
            f"On {len(self.test):,} simulated tests that it never saw, its 90 % intervals hold the true "
            f"value {coverage}. {recovered} It wrongly rejects {100 * metrics['false_alarms']:.1f} % of the "
            "tests that have the stated noise.",
        )

    def describe_stages(self) -> Iterator[Section]:
        if not (stages := self.method.metadata.stages):
            return
        self.metrics |= {name: stages[name] for name in ("flow_gain", "surrogate_gain") if name in stages}
        rows = [["The flow's training data", _TRAINING_DATA_NAMES[stages["training_data"]]]]
        if (gain := stages.get("flow_gain")) is not None:
            outcome = f"{gain:.3f} nats per target" if gain > 0 else "none, so its weights were discarded"
            rows.append(["The flow's gain over the linear-Gaussian model", outcome])
        rows.append(["Surrogate", stages.get("surrogate", "none, as no reading has noise")])
        if "surrogate_gain" in stages:
            rows.append(["Its gain over the flow, in scaled CRPS", f"{stages['surrogate_gain']:.3f}"])
        rows.append(["Posterior draws come from the", stages["sampler"]])
        yield Section(
            "Stages of the fit", "Gains are on the validation rows.", [Table(["Stage", "Outcome"], rows)]
        )

    def describe_calibration(self) -> Section:
        scores = self.calibration_scores
        cases = len(self.test)
        covered = scores.is_covered()
        each = covered.mean(axis=0)
        mean = float(covered.mean())
        error = 2 * max(
            float(covered.mean(axis=1).std() / np.sqrt(cases)), float(np.sqrt(0.09 / covered.size))
        )
        self.metrics |= {
            "coverage_90": mean,
            "coverage_90_lower": max(0.0, mean - error),
            "coverage_90_upper": min(1.0, mean + error),
            "coverage_90_worst": float(each.min()),
            "coverage_90_worst_upper": min(1.0, float(each.min() + 4 * np.sqrt(0.09 / cases))),
            "coverage_90_widest": float(each.max()),
            "tarp_gap": float(np.abs(scores.joint_coverage - LEVELS).max()),
        }
        span = " to ".join(dict.fromkeys(f"{100 * fraction:.1f}" for fraction in (each.min(), each.max())))
        return Section(
            "Calibration",
            f"The 90 % intervals of single parameters cover {span} %; "
            f"chance alone moves each by about ±{200 * np.sqrt(0.09 / cases):.1f} "
            f"points. The joint test (TARP) strays {self.metrics['tarp_gap']:.3f} from the diagonal, where "
            f"chance allows {1.36 / cases**0.5:.3f}. A curve that is flatter in the middle means draws that "
            "are too close together or off the truth.",
            figures={
                "Coverage of each parameter, and of all together": figures.plot_calibration(scores),
                "The truth's rank among the draws, which should be flat": figures.plot_ranks(
                    scores, self.names
                ),
            },
        )

    def describe_accuracy(self) -> Section:
        scores = self.scores
        r2 = self.scores.r2
        self.metrics |= {"r2_mean": float(r2.mean()), "rmse": float(np.sqrt(np.mean(scores.error**2)))}
        prior_draws = self.method.space.standardise(self.method.targets.sample_prior())
        self.metrics["skill"], self.metrics["skill_lower"] = scores.compute_skill(prior_draws)
        self.metrics |= {f"r2_above_{level}": int((r2 > level).sum()) for level in (0.9, 0.5)}
        columns = [
            r2,
            scores.slope,
            scores.rmse,
            scores.std.mean(axis=0),
            scores.is_covered().mean(axis=0),
        ]
        selected = scores.select_targets().tolist()
        rows = [
            [self.names[i], *(round(float(c[i]), 3) for c in columns), selected[i]] for i in np.argsort(-r2)
        ]
        return Section(
            "Accuracy",
            "The posterior mean against the truth. Errors and deviations are in units of the prior's "
            "deviation, so 1 means that the measurement says nothing. A parameter is selected when both "
            f"are below {SELECTED}, or when it is half of an opposed ambiguous pair.",
            [
                Table(
                    ["Parameter", "R²", "Slope", "RMSE", "Deviation", "90 % coverage", "Selected"],
                    rows,
                    "Each parameter",
                )
            ],
            {
                "Posterior mean against truth, from the best recovered to the worst": figures.plot_recovery(
                    scores, self.names
                )
            },
        )

    def describe_ambiguities(self) -> list[Section]:
        pairs = self.scores.find_ambiguous_pairs()
        names = self.names
        self.metrics["ambiguous_pairs"] = len(pairs)
        if not pairs:
            text = f"No two parameters' errors are correlated beyond {AMBIGUOUS}."
            return [Section("Ambiguous pairs", text)] if len(names) > 1 else []
        rows = [
            [names[i], names[j], round(correlation, 3), round(slope, 3)] for i, j, correlation, slope in pairs
        ]
        section = Section(
            "Ambiguous pairs",
            "The measurement fixes a combination of these, and not each alone. The slope is the second's "
            "error over the first's, in prior deviations. To infer a pair as one, give the second {tied: "
            "first}.",
            [Table(["First", "Second", "Correlation of errors", "Slope"], rows)],
            {"Errors of the most ambiguous pairs": figures.plot_pairs(self.scores, names, pairs)},
        )
        return [section]

    def describe_robustness(self) -> Section:
        readings = self.readings[: self.robustness_count]
        noise = DISTURBANCE * self.test.clean.std(axis=0)
        noise[np.isin(self.instrument.labels, self.instrument.given)] = 0
        disturbed = {
            ("5 % more noise", "noisier"): readings + noise * self.rng.standard_normal(readings.shape)
        }
        if not self.method.posterior.is_paper and sample_observed_mask(self.instrument, self.rng) is not None:
            masks = np.array([sample_observed_mask(self.instrument, self.rng) for _ in range(_PATTERN_COUNT)])
            disturbed["Readings lost", "incomplete"] = np.where(
                np.resize(masks, readings.shape), readings, np.nan
            )
        trials = {
            ("As trained", ""): (
                self.scores.take(slice(len(readings))),
                self.stated.is_rejected[: len(readings)],
            )
        }
        for (title, prefix), values in disturbed.items():
            trial = self._run_trial(f"Robustness: {title.lower()}", self.instrument.align(values))
            trials[title, prefix] = trial.scores, trial.is_rejected
        rows = []
        r2 = {}
        for (title, prefix), (scores, is_rejected) in trials.items():
            r2[title] = scores.r2
            recovered_count = int((scores.r2 > 0.9).sum())
            coverage = float(scores.is_covered().mean())
            alarms = float(is_rejected.mean())
            rows.append([title, recovered_count, round(100 * coverage, 1), round(100 * alarms, 1)])
            if prefix:
                self.metrics |= {
                    f"{prefix}_r2_above_0.9": recovered_count,
                    f"{prefix}_coverage_90": coverage,
                    f"{prefix}_alarms": alarms,
                }
        return Section(
            "Robustness",
            f"{len(readings)} of the tests again, with extra noise that the model was not trained for (5 % "
            "of each reading's spread over the prior), and with readings lost at random if it takes those.",
            [
                Table(
                    ["Test", "Parameters with R² above 0.9", "90 % coverage, %", "Rejected by the check, %"],
                    rows,
                )
            ],
            {"R² of each parameter": figures.plot_robustness(r2)} if len(self.names) > 1 else {},
        )

    def describe_curves(self) -> Iterator[Section]:
        method = self.method
        study = self.method.study
        if not study.settings.simulator.has_profiles or not method.targets.parameter_count:
            return
        # Parameters that are not inferred keep their prior, as in the paper's bands.
        draws = method.infer(self.readings[:1], self.rng).sample(500, self.rng).t[0]
        x = method.targets.to_parameters(draws, self.readings[0], study.sample(len(draws)))
        both = study.space.expand(np.vstack([self.test.x[:1], x]))
        if splines := study.simulator.splines(both):
            caption = (
                "The best determined splines of the first test case: truth, posterior median and 90 % band"
            )
            prior = study.simulator.splines(study.space.expand(study.sample(200)))
            yield Section("Spline bands", figures={caption: figures.plot_splines(splines, prior)})

    def describe_profiles(self) -> Iterator[Section]:
        """Combinations of parameters are often known far better than any one of them."""
        method = self.method
        study = self.method.study
        if not (study.settings.simulator.has_profiles and method.targets.complete):
            return
        count = min(_PROFILE_CASES, len(self.test))
        case_scores = defaultdict(list)
        prior = study.simulator.profiles(study.space.expand(self.test.x[:count]))
        with self.services.progress("Scoring the profiles", count) as advance:
            for case, draws in enumerate(self.stated.draws):
                x = method.targets.to_parameters(draws, self.readings[case])
                drawn = study.simulator.profiles(study.space.expand(x))
                for name, profile in drawn.items():
                    truth = prior[name].values[case]
                    below = (profile.values < truth).sum(axis=0)
                    case_scores[name].append(
                        (profile.values.mean(axis=0) / truth - 1, (below >= 2) & (below <= 37))
                    )
                advance(1)
        rows = []
        for name, cases in case_scores.items():
            errors, covered = np.swapaxes(cases, 0, 1)
            before = np.median(np.abs(prior[name].values.mean(axis=0) / prior[name].values - 1))
            error = float(np.median(np.abs(errors)))
            self.metrics |= {f"median_error_{name}": error, f"coverage_90_{name}": float(covered.mean())}
            rows.append(
                [name, *(round(100 * float(fraction), 1) for fraction in (error, before, covered.mean()))]
            )
        columns = ["Quantity", "Median error, %", "Without the test, %", "90 % coverage, %"]
        if rows:
            yield Section(
                "Along the structure", f"Over all stations of {count} tests.", [Table(columns, rows)]
            )

    def describe_resimulation(self) -> Iterator[Section]:
        study = self.method.study
        count = min(self.method.settings.count_resimulated(study), len(self.test))
        if not count or not self.method.targets.parameter_count:
            return
        x = self.method.targets.to_parameters(self.scores.mean[:count], self.readings[:count])
        responses = (self.services.solve or study.solve)(x)
        if not responses.ok.any():
            yield Section("Resimulation", f"No posterior mean could be solved: {responses.status[0]}.")
            return
        target = self.test.clean[:count][responses.ok]
        solved = self.instrument.sense(study.build_instrument_input(responses, x))[responses.ok]
        start = self.instrument.sense(study.build_instrument_input(study.nominal, study.space.nominal[None]))
        updated, nominal = (
            compare_readings(self.instrument, target, r) for r in (solved, start.repeat(len(target), 0))
        )
        self.metrics |= {f"resimulated_{name}": value for name, value in updated.metrics.items()}
        self.metrics |= {f"not_updated_{name}": value for name, value in nominal.metrics.items()}
        rows = [[name, value, nominal.metrics[name]] for name, value in updated.metrics.items()]
        drawn = {
            caption: figures.plot_errors(e, nominal.errors[caption]) for caption, e in updated.errors.items()
        }
        drawn |= {
            caption: figures.plot_matrices(m, nominal.matrices[caption])
            for caption, m in updated.matrices.items()
        }
        yield Section(
            "Resimulation",
            f"The posterior means of {count:,} tests were solved again ({count - len(target)} failed), and "
            "compared with the true structures' noise-free readings. The nominal model stands beside them.",
            [Table(["Measure", "Updated", "Not updated"], rows)],
            drawn,
        )
