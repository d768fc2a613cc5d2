"""Is updating calibrated with few solves? Seven unlike problems, each scored on 2,000 fresh cases.

    python benchmarks/updating_few_solves.py [PROBLEM ...] [dotted.key=value ...]

Every study has 300 rows and the default method, unless an argument such as design.samples=100 says otherwise.
"""

import sys
from pathlib import Path

import numpy as np
from fitted import fit_in_process, measure_cpu_s, parse_overrides, print_score, simulate_test_cases

from eigentwin import load_study
from eigentwin.methods.updating.learning_curve import LearningCurve
from eigentwin.methods.updating.scores import LEVELS, Scores

CASES = 2000
DRAWS = 60
PROBLEMS = {
    "linear": ("linear", 8, 0.3),
    "curved": ("curved", 3, 0.01),
    "tiny-noise": ("curved", 3, 1e-5),
    "poor-emulator": ("many", 18, 1e-4),
    "many-parameters": ("many", 40, 0.05),
    "few-readings": ("few", 6, 0.01),
    "random": ("random", 2, 0),
}
"""The function, its number of parameters on ±1, and the noise."""


def score(name):
    function, count, noise = PROBLEMS[name]
    changes = {
        "simulator.function": f"{Path(__file__).parent / 'few_solves' / 'problems.py'}:{function}",
        "parameters": {f"x{i}": {"uniform": [-1, 1]} for i in range(count)},
        "measurement.noise": noise,
    }
    study = load_study(Path(__file__).parent / "few_solves" / "study.yaml", changes | parse_overrides())
    seconds, model = measure_cpu_s(lambda: fit_in_process(study))
    (x, readings) = simulate_test_cases(study, CASES, seed=1)
    method = model.method
    rng = np.random.default_rng(0)
    scores = Scores.from_samples(study.space.standardise(x), method.iter_draws(readings, DRAWS + 1, rng), rng)
    each = 100 * scores.is_covered().mean(axis=0)
    alarms = np.mean([bool(faults) for faults in method.find_faults(readings, rng)])
    print(f"{name}: fitted in {seconds:.0f} CPU s")
    print_score(
        "  90 % intervals cover: mean, each",
        f"{each.mean():.1f}, {each.min():.1f}-{each.max():.1f} %",
        "85-95 %",
    )
    print_score("  50 % intervals cover", f"{100 * scores.is_covered(0.5).mean():.1f} %")
    print_score("  the joint test's gap", f"{np.abs(scores.joint_coverage - LEVELS).max():.3f}")
    print_score("  error of the mean, in prior deviations", f"{np.sqrt(np.mean(scores.error**2)):.4f}")
    print_score("  false alarms", f"{100 * alarms:.1f} %", "at most 2 %")
    reached = np.median(scores.std, axis=0)
    curve = LearningCurve(**method.metadata.curve)
    print_score("  typical deviation, in prior deviations", f"{np.exp(np.log(reached).mean()):.4f}")
    print_score("  forecast gain from twice the solves", f"{100 * curve.compute_gain(reached):.0f} %")


if __name__ == "__main__":
    for problem in [argument for argument in sys.argv[1:] if "=" not in argument] or PROBLEMS:
        score(problem)
