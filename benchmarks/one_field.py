"""Fusion from one field, scored on structures that differ from it: python benchmarks/one_field.py [PART ...]

No truth is drawn from the method's own model of the error. `bar` needs `ccx`. The method's constants were
chosen on the truths of seed 100.
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import eigentwin
from eigentwin.formats.fields.settings import FieldSettings
from eigentwin.instruments.gauges.settings import GaugesSettings

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
import single_field_problems as problems
from solid_bar import STEEL, solve_bar

TRUTH_COUNT = 40
SEED = 1


def print_scores(title, problem, **options):
    fused, alone = problem.score(**options)
    errors = [
        f"{name} {fused[name]:.1%} (alone {alone[name]:.1%})" for name in ("field_error", "hot_spot_error")
    ]
    names = ("coverage_90", "hot_spot_coverage_90", "interval_width", "rejected")
    print(f"{title}: {', '.join([*errors, *(f'{name} {fused[name]:.1%}' for name in names)])}", flush=True)


def score_bar():
    """A solid whose waist, thickness, line of load and clamp all differ from the model's."""
    rng = np.random.default_rng(SEED)
    settings = FieldSettings(name="STRESS", **STEEL)
    truths = []
    with tempfile.TemporaryDirectory() as directory:
        nominal = settings.read(solve_bar(Path(directory)))
        for _ in range(TRUTH_COUNT):
            waist, taper, side, pull, twist = rng.normal([0.25, 0, 0, 0, 0], [0.05, 0.05, 0.15, 1, 5])
            path = solve_bar(Path(directory), waist, taper, side, pull, twist, rng.choice([1, 1, 0.875]))
            truths.append(rng.uniform(0.7, 1.3) * settings.read(path).stress)
    x = [0.02, 0.05, 0.1]
    layouts = {
        "3 single gauges": {
            "T": {"kind": "single", "direction": "x", "position": {"x": x, "y": 0, "z": 0.006}}
        },
        "12 rosettes": {
            name: {"position": {"x": x, "y": y, "z": z}, "direction": "x"}
            for name, (y, z) in zip("ABCD", product([-0.008, 0.008], [-0.006, 0.006]), strict=True)
        },
    }
    for name, gauges in layouts.items():
        measurement = GaugesSettings(gauges=gauges, noise="1%")
        problem = problems.SingleFieldProblem(nominal.mesh, nominal.stress, measurement, np.array(truths))
        for model_error in ("auto", 0.1):
            print_scores(f"bar, {name}, model_error {model_error}", problem, model_error=model_error)


def score_hole():
    print_scores("hole, 8 rosettes", problems.build_hole_problem(TRUTH_COUNT, SEED))


def score_missing_hole():
    print_scores("missing hole, 24 rosettes", problems.build_missing_hole_problem(TRUTH_COUNT // 4, SEED))


def score_vessel():
    print_scores("vessel, 12 rosettes outside", problems.build_vessel_problem(TRUTH_COUNT, SEED))


def score_plate():
    """The plate's nominal field, on plates from its prior. Its stiffeners err by over 10 %."""
    study = eigentwin.load_study("plate", {"simulator.element_size_m": 0.025})
    x = study.sample(TRUTH_COUNT, SEED)
    x[:, study.parameters.index("load")] = 18e3
    responses = study.solve(x)
    problem = problems.SingleFieldProblem(
        mesh=study.simulator.field_mesh(),
        nominal=study.nominal["stress_pa"][0],
        measurement=study.settings.measurement.model_copy(update={"loads": {}}),
        truths=responses["stress_pa"][responses.ok],
    )
    for model_error in ("auto", 0.1, 0.3):
        print_scores(
            f"plate, model_error {model_error}", problem, hot_spot_length_m=0.02, model_error=model_error
        )


if __name__ == "__main__":
    functions = (score_bar, score_hole, score_missing_hole, score_vessel, score_plate)
    parts = {function.__name__.removeprefix("score_"): function for function in functions}
    with threadpool_limits(1):
        for part in sys.argv[1:] or parts:
            parts[part]()
