"""The column studies against their targets.

    python benchmarks/column_studies.py [buckling] [calculix] [reduction] [labels] [peak]

Times are CPU seconds on one core. `calculix` needs `ccx`. The last three parts run their study in
EIGENTWIN_WORKSPACE, unless it is there already. Arguments such as measurement.shortening=true change
the study of `peak`.
"""

import sys
from functools import partial

import numpy as np
from fitted import ensure_model, measure_cpu_s, parse_overrides, print_score
from threadpoolctl import threadpool_limits

from eigentwin import load_study
from eigentwin.jobs.job import Job
from eigentwin.jobs.preparation import prepare_inputs
from eigentwin.jobs.stages.evaluate import evaluate
from eigentwin.jobs.stages.simulate import simulate
from eigentwin.jobs.stages.train import train
from eigentwin.mechanics.shells import Until, follow_path
from eigentwin.methods.updating.bounds import compute_bound_scores
from eigentwin.platform.batches import concatenate_responses
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.structures.column.paths import MAX_ROTATION, compute_max_rotation
from eigentwin.testing.shells.structures import build_column

CASES = 100
FRESH = 1000
CALCULIX_CASES = [
    (2.28, 5e-4, 5e-4),
    (1.14, 5e-4, 5e-4),
    (1.824, 5e-4, 5e-4),
    (1.14, 2.28e-3, 5e-4),
    (3.42, 6.84e-3, 5e-4),
]
"""Length, bow and wave. Small imperfections snap back, which CalculiX cannot follow."""


def get_sweep_rows(study):
    return study.settings.design.rows(study.space, 0, study.rows)[0]


def measure_buckling():
    simulator = load_study("column").simulator
    for length, mode, published in (
        (2.28, "global", 163_892),
        (2.28, "local", 169_752),
        (3.42, "global", 74_040),
    ):
        load = getattr(simulator.column(length), f"{mode}_mode").load
        print_score(
            f"{mode} load at {length} m",
            f"{load:,.0f} N, {load / published - 1:+.2%}",
            f"{published:,} N ± 2 %",
        )


def measure_calculix():
    study = load_study("column-paper")
    peers = []
    study.solve(study.space.nominal)
    for length, bow, wave in CALCULIX_CASES:
        deck, loads, pin = build_column(length, 60, 4, bow, wave)
        until = Until(pin, 0, 6.35e-3)
        name = f"{length} m, bow {1e3 * bow:g} mm"
        seconds, path = measure_cpu_s(
            partial(follow_path, deck.build_shell(), loads, until, max_rotation=MAX_ROTATION)
        )
        path_loads = loads[pin, 0] * path.factors
        _, reference_loads, peer = deck.solve_path(until, 31)
        peers.append(peer)
        print_score(
            f"{name}: peak against CalculiX", f"{path_loads.max() / reference_loads.max() - 1:+.2%}", "± 3 %"
        )
        falls = (
            f"{path_loads[-1] / path_loads.max():.3f} and {reference_loads[-1] / reference_loads.max():.3f}"
        )
        print_score(
            f"  final over peak, and in CalculiX; at {compute_max_rotation(path.displacements[-1]):.2f} rad",
            falls,
        )
        print_score("  a full-order path", f"{seconds:.2f} s, {peer:.1f} s: {peer / seconds:.0f}x", "10x")
    x = get_sweep_rows(study).reshape(151, 25, -1)[7::15].reshape(-1, len(study.parameters))
    seconds = measure_cpu_s(lambda: study.solve(x))[0] / len(x)
    print_score(
        "a path of the sweep, set-up included, against the quickest",
        f"{1e3 * seconds:.0f} ms: {min(peers) / seconds:.0f}x",
        "100x",
    )
    print_score("all 3,775 columns", f"{3775 * seconds:.0f} CPU s", "about 480")


def measure_reduction():
    sweep = load_study("column-paper")
    full_order_study = load_study("column-paper", overrides={"simulator.solver": "full"})
    _, x, parts = zip(*simulate(Job(sweep, Workspace())).dataset.iter_batches(), strict=True)
    x = np.concatenate(x)
    responses = concatenate_responses(parts)
    print_score("columns of the sweep that failed", f"{(~responses.ok).sum()}")
    rows = np.random.default_rng(0).choice(len(x), CASES, replace=False)
    reduced = sweep.compute_quantities(x[rows], responses.take(rows))
    full = full_order_study.compute_quantities(x[rows], full_order_study.solve(x[rows]))
    print_score(
        f"of {CASES} random columns, solved by the reduced model alone", f"{reduced['reduced'].sum():.0f}"
    )
    for name, target in (("peak_load_n", "1 %"), ("final_load_n", "")):
        print_score(f"largest error of {name}", f"{np.abs(reduced[name] / full[name] - 1).max():.2%}", target)
    print_score(
        "labels that agree",
        f"{np.mean((reduced['sensitive'] == full['sensitive']) & (full['sensitive'] >= 0)):.1%}",
        "98 %",
    )


def measure_labels():
    job = Job(load_study("column-paper"), Workspace())
    inputs = prepare_inputs(job)
    metrics = evaluate(job, train(job, inputs), inputs.dataset).metrics
    for name, key, target in (
        ("accuracy on unseen bands of length", "accuracy_sensitive", "97.5 %"),
        ("  at slenderness 0.8 to 1.2", "slenderness_2.accuracy_sensitive", ""),
        ("  of the paper's perceptron", "paper.accuracy_sensitive", ""),
        ("  with the mid-span deflection", "with-midspan.accuracy_sensitive", ""),
        ("  from the length alone", "length-only.accuracy_sensitive", ""),
        ("share of the commoner class", "chance_sensitive", ""),
        ("sensitive columns found", "sensitivity_sensitive", ""),
        ("sensitive columns that the alarm misses", "miss_rate", ""),
    ):
        print_score(name, f"{metrics[key]:.2%}", target)


def measure_peak():
    study = load_study("column", overrides=parse_overrides())
    responses = study.solve(study.sample(FRESH, seed=1))
    print_score(f"of {FRESH} fresh columns, solved", f"{responses.ok.sum()}")
    responses = responses.take(responses.ok)
    draws = ensure_model(study).sample(study.measure(responses, seed=1), check=False)[..., 0]
    scores = compute_bound_scores(responses["peak_load_n"], *np.quantile(draws, [0.05, 0.5], axis=1))
    for (name, value), target in zip(scores.items(), ("under 1.5 %", "94 %", "within 5 %"), strict=True):
        print_score(name, f"{value:.2%}", target)
    low, high = np.quantile(draws, [0.05, 0.95], axis=1)
    truth = responses["peak_load_n"]
    print_score("the 90 % interval holds", f"{np.mean((low <= truth) & (truth <= high)):.2%}")


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("measure_"): part
        for part in (measure_buckling, measure_calculix, measure_reduction, measure_labels, measure_peak)
    }
    with threadpool_limits(1):
        for name in [argument for argument in sys.argv[1:] if "=" not in argument] or parts:
            parts[name]()
