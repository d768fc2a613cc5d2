"""`blade-paper` beside ridge regression and sbi's neural posterior estimation (NPE).

    python benchmarks/blade_paper.py [default] [sbi] [--targets all] [--sbi-epochs N] [--device cuda]

All learn from the same rows. `default` scores 1,000 fresh cases. `sbi` scores the test rows that
`eigentwin run` scores, and by default the parameters that the sensitivity analysis selects, as the paper
does. `eigentwin run blade-paper --set method.preset=paper --set method.targets=sensitivity` scores the
paper's network.
"""

import argparse
import contextlib
import sys
import tempfile
import time

import numpy as np
import torch
from fitted import fit_ridge, measure_cpu_s, print_score, read_training_cases, simulate_test_cases
from threadpoolctl import threadpool_limits

import eigentwin
from eigentwin.jobs.job import Job
from eigentwin.jobs.preparation import prepare_inputs, run_sensitivity
from eigentwin.jobs.stages.cases import read_cases
from eigentwin.methods.updating.scores import Scores
from eigentwin.platform.designs import Split
from eigentwin.platform.hooks import compare_readings
from eigentwin.platform.method import Problem, Services
from eigentwin.platform.storage.workspace import Workspace

DRAWS = 200
TEST_CASES = 2000
NOISE_CASES = 300
NOISE_FRACTION = 0.05
"""As in the report: the cases that are scored, and the added noise in units of each reading's variation."""
PLIES = {"Biax90": (3, 2, 1, 1, 1), "Triax": (4, 3, 2, 1, 1)}
SHEETS = {
    "density": (0.651 * 1875, 0.922 * 1875),
    "E11": (0.651 * 26_430, 0.922 * 29_873),
    "G12": (0.651 * 3464, 0.922 * 6918),
}
"""Thickness times the constant, of one Biax90 and of one Triax ply."""


def count_recovered(means, truth):
    r2 = 1 - np.mean((means - truth) ** 2, axis=0) / truth.var(axis=0)
    return f"{np.sum(r2 > 0.9)} of {truth.shape[1]} with R² > 0.9"


def show_resimulation(study, parameters, readings):
    instrument = study.instrument
    updated = compare_readings(instrument, readings, instrument.sense(study.solve(parameters)))
    nominal = compare_readings(instrument, readings, instrument.sense(study.nominal).repeat(len(readings), 0))
    for name, value in updated.metrics.items():
        print_score(f"  resimulated (not updated) {name}", f"{value:.6f} ({nominal.metrics[name]:.4f})")


def show_ply_ambiguities(study, scores):
    for first_index, second_index, _, slope in scores.find_ambiguous_pairs():
        first, second = (study.parameters[index].split("_") for index in (first_index, second_index))
        if {first[0], second[0]} == set(PLIES) and first[1:] == second[1:] and first[1] in SHEETS:
            sheets = zip(PLIES, SHEETS[first[1]], strict=True)
            totals = {material: PLIES[material][int(first[2])] * sheet for material, sheet in sheets}
            title = f"  error of {study.parameters[second_index]} over {study.parameters[first_index]}"
            print_score(title, f"{slope:.3f}", f"from the plies: {-totals[first[0]] / totals[second[0]]:.3f}")


def measure_default(study, options):
    train, validation = read_training_cases(study)
    parameters, readings = simulate_test_cases(study, 1000, seed=1)
    truth = study.space.standardise(parameters)
    rng = np.random.default_rng(0)
    problem = Problem(study, train, validation)
    seconds, method = measure_cpu_s(lambda: study.settings.method.fit(problem, Services()))
    scores = Scores.from_samples(truth, method.iter_draws(readings, DRAWS + 1, rng), rng)
    print_score("eigentwin", f"{count_recovered(scores.mean, truth)}, {seconds:.0f} CPU s", "74")
    coverage = 100 * scores.is_covered().mean(axis=0)
    print_score(
        "  90 % intervals cover: mean, each",
        f"{coverage.mean():.1f}, {coverage.min():.1f}-{coverage.max():.1f} %",
    )
    show_resimulation(study, study.space.restore(scores.mean), readings)
    show_ply_ambiguities(study, scores)
    seconds, estimate = measure_cpu_s(lambda: fit_ridge(study, train, validation))
    print_score("ridge regression", f"{count_recovered(estimate(readings), truth)}, {seconds:.0f} CPU s")


def train_npe(theta, readings, options):
    """Train a masked autoregressive flow with a dense embedding, under sbi's defaults and stopping rule."""
    from sbi.inference import NPE
    from sbi.neural_nets import posterior_nn
    from sbi.neural_nets.embedding_nets import FCEmbedding

    torch.manual_seed(0)
    embedding = FCEmbedding(readings.shape[1], output_dim=256, num_layers=2, num_hiddens=512)
    build = posterior_nn("maf", hidden_features=256, embedding_net=embedding)
    with (
        tempfile.TemporaryDirectory() as logs,
        contextlib.chdir(logs),
        contextlib.redirect_stdout(sys.stderr),
    ):
        inference = NPE(density_estimator=build, device=options.device)
        inference.append_simulations(torch.tensor(theta).float(), torch.tensor(readings).float())
        estimator = inference.train(max_num_epochs=options.sbi_epochs)
    return estimator.eval(), inference.summary["epochs_trained"][-1]


@torch.no_grad()
def sample_npe(estimator, readings, device):
    """Return (draws, cases, targets)."""
    chunks = torch.tensor(readings, dtype=torch.float32, device=device).split(500)
    return np.concatenate([estimator.sample((DRAWS,), chunk).cpu().numpy() for chunk in chunks], axis=1)


def measure_sbi(study, options):
    job = Job(study, Workspace())
    train, validation, test = read_cases(job, prepare_inputs(job).dataset, *Split)[0]
    names = study.parameters if options.targets == "all" else run_sensitivity(job).selected
    columns = [study.parameters.index(name) for name in names]
    theta = study.space.standardise(np.vstack([train.x, validation.x]))[:, columns]
    start = time.monotonic()
    estimator, epoch_count = train_npe(theta, np.vstack([train.clean, validation.clean]), options)
    print_score("sbi's NPE", f"{epoch_count} epochs, {time.monotonic() - start:.0f} s on {options.device}")
    test = test.take(slice(TEST_CASES))
    truth = study.space.standardise(test.x)[:, columns]
    noise = (
        NOISE_FRACTION * test.clean.std(axis=0) * np.random.default_rng(1).standard_normal(test.clean.shape)
    )
    means = {}
    for title, readings in {
        "as trained": test.clean,
        "5 % noise": (test.clean + noise)[:NOISE_CASES],
    }.items():
        draws = sample_npe(estimator, readings, options.device)
        expected = truth[: len(readings)]
        low, high = np.quantile(draws, [0.05, 0.95], axis=0, method="weibull")
        coverage = 100 * np.mean((low <= expected) & (expected <= high))
        means[title] = draws.mean(axis=0)
        print_score(f"  {title}", f"{count_recovered(means[title], expected)}, coverage {coverage:.1f} %")
    estimates = study.space.standardise(study.space.nominal[None]).repeat(len(test), axis=0)
    estimates[:, columns] = means["as trained"].clip(truth.min(axis=0), truth.max(axis=0))
    show_resimulation(study, study.space.restore(estimates[:1000]), test.clean[:1000])


def main():
    parts = {"default": measure_default, "sbi": measure_sbi}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--study", default="blade-paper")
    parser.add_argument("--targets", choices=["sensitivity", "all"], default="sensitivity")
    parser.add_argument("--sbi-epochs", type=int, default=150)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for name in options.parts:
            parts[name](eigentwin.load_study(options.study), options)


if __name__ == "__main__":
    main()
