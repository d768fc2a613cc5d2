"""Acceptance and coverage of `updating` when the structure or the test departs from the study.

    python benchmarks/departures.py [PROBLEM ...] [dotted.key=value ...] [--cases N] [--models DIRECTORY]

The problems are crack, tower, frame and dropbear, which needs EIGENTWIN_REFERENCE_DATA.
With --models, fitted models are stored there and reused.
Coverage is that of the 90 % intervals, over all parameters of the accepted tests.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from fitted import fit_in_process, parse_overrides, print_score
from scipy.optimize import least_squares
from scipy.stats import chi2

from eigentwin import load_model, load_study
from eigentwin.platform.parameters import EDGE

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from departure_problems import STUDIES, infer, remove_model_error, simulate_tests, solve

PROBLEMS = ("crack", "tower", "frame", "dropbear")
NOISE = 0.002


def get_model(name, directory, path=None, changes=None):
    if not (directory / name).exists():
        fit_in_process(
            load_study(path or STUDIES / f"{name}.yaml", (changes or {}) | parse_overrides())
        ).save(directory / name)
    return load_model(directory / name)


def show_coverage(title, model, x, readings, target):
    diagnoses, (low, high) = infer(model, readings)
    is_accepted = np.array([not diagnosis.faults for diagnosis in diagnoses])
    coverage = ((low <= x) & (x <= high))[is_accepted].mean() if is_accepted.any() else np.nan
    print_score(title, f"accepted {is_accepted.mean():.0%}, covered {coverage:.0%}", target)
    return diagnoses, high - low


def compute_crack_widths(study, readings):
    """Return the exact posterior's widths of depth and E (tests, 2), on a grid over half the beam."""
    position, depth = np.meshgrid(np.linspace(0.02, 0.5, 300), np.linspace(0, 0.1, 120), indexing="ij")
    shapes = np.log(solve(study, np.column_stack([position.ravel(), depth.ravel(), np.ones(depth.size)])))
    modulus = np.linspace(0.9, 1.1, 300)
    widths = []
    for row in readings:
        misfit = (np.log(row) - shapes) / NOISE
        scatter = 6 * misfit.var(axis=1)
        near = scatter < scatter.min() + 60
        log_density = (
            -(scatter[near, None] + 6 * (misfit.mean(axis=1)[near, None] - np.log(modulus) / 2 / NOISE) ** 2)
            / 2
        )
        density = np.exp(log_density - log_density.max())
        marginals = (depth.ravel()[near], density.sum(axis=1)), (modulus, density.sum(axis=0))
        widths.append(
            [np.ptp(np.quantile(v, [0.05, 0.95], weights=w, method="inverted_cdf")) for v, w in marginals]
        )
    return np.array(widths)


def compute_linearised_covariance(study, x):
    """Return the standardised posterior covariance of the model linearised at `x`."""
    t = study.space.standardise(x)
    steps = -np.copysign(1e-4, t)
    clean = solve(study, study.space.restore(np.vstack([t, t + np.diag(steps)])))
    jacobian = (clean[1:] - clean[0]) / steps[:, None] / study.instrument.deviation(clean[:1])
    return np.linalg.inv(jacobian @ jacobian.T + np.eye(len(t)))


def compute_chain_widths(study, x, readings, rng, chain_count=8, step_count=4000):
    """Return the widths (parameters,) from random-walk Metropolis on the simulator, started at the truth."""
    root = np.linalg.cholesky(compute_linearised_covariance(study, x)) * 1.6 / np.sqrt(len(x))
    t = np.tile(study.space.standardise(x), (chain_count, 1))
    log_density = np.full(chain_count, -np.inf)
    draws = []
    for _ in range(step_count):
        trial = t + rng.standard_normal(t.shape) @ root.T
        trial_density = study.instrument.log_likelihood(readings, solve(study, study.space.restore(trial)))
        is_accepted = (np.abs(trial) < EDGE).all(axis=1) & (
            np.log(rng.random(chain_count)) < trial_density - log_density
        )
        t = np.where(is_accepted[:, None], trial, t)
        log_density = np.where(is_accepted, trial_density, log_density)
        draws.append(t)
    return np.ptp(
        np.quantile(study.space.restore(np.concatenate(draws[step_count // 4 :])), [0.05, 0.95], axis=0),
        axis=0,
    )


def compute_chi_square_rejections(study, x, readings):
    """Return the fraction that a 1 % chi-square test rejects, at the simulator's best fit near the truth."""
    bounds = study.space.low, study.space.high
    costs = [
        2
        * least_squares(
            lambda p, row=row: np.log(row / solve(study, p)[0]) / NOISE, start, bounds=bounds, ftol=1e-3
        ).cost
        for start, row in zip(x, readings, strict=True)
    ]
    return np.mean(chi2.sf(costs, readings.shape[1] - x.shape[1]) < 0.01)


def show_noise_departures(name, model, case_count):
    study = model.study
    rng = np.random.default_rng(1)
    exact_model = remove_model_error(model)
    x = study.sample(case_count, seed=1)
    readings = simulate_tests(study, x, rng)
    diagnoses, widths = show_coverage(f"{name}: stated noise", model, x, readings, "accepted 95 %")
    print_score(
        "  any parameter at_edge", f"{np.mean([bool(d.beyond_bound) for d in diagnoses]):.1%}", "at most 5 %"
    )
    exact_model_widths = show_coverage("  model_error: 0", exact_model, x, readings, "")[1]
    if name == "crack":
        reference = compute_crack_widths(study, readings)
        selection = np.s_[:, 1:]
    else:
        reference = np.array([compute_chain_widths(study, x[row], readings[row], rng) for row in range(4)])
        selection = np.s_[:4]
    ratios = [np.median(values[selection] / reference) for values in (widths, exact_model_widths)]
    print_score(
        "  median width over the exact: default, model_error: 0", "{:.2f}, {:.2f}".format(*ratios), "2, 1.3"
    )
    departures = {
        "2 x noise": (2, 0),
        "3 x noise": (3, 0),
        "a reading 5 sd off": (1, 5),
        "a reading 10 sd off": (1, 10),
    }
    for title, (noise_factor, outlier) in departures.items():
        readings = simulate_tests(study, x, rng, noise_factor, outlier)
        show_coverage(f"{name}: {title}", model, x, readings, "covered 85 %")
        faults = [faults for faults in exact_model.method.find_faults(readings, rng) if faults]
        blamed = sum(fault.cause == "measurement" for fault, *_ in faults)
        chi_square = (
            f"chi-square {compute_chi_square_rejections(study, x, readings):.0%}" if name == "crack" else ""
        )
        print_score(
            "  model_error: 0",
            f"rejected {len(faults) / len(x):.0%}, a reading blamed {blamed / len(x):.0%}",
            chi_square,
        )
    show_bound_departure(model, x, rng)
    model.predict(measured := study.instrument.unpack(readings[:1]), force=True)
    start = time.process_time()
    model.predict(measured, force=True)
    print_score("  one prediction, CPU s", f"{time.process_time() - start:.3f}", "0.2")


def show_bound_departure(model, x, rng):
    """Put one parameter three of its default posterior's standard deviations beyond a bound."""
    study = model.study
    x = x.copy()
    rows = np.arange(len(x))
    columns = np.full(len(x), 2) if x.shape[1] == 3 else rng.integers(x.shape[1], size=len(x))
    bounds = study.space.low[columns], study.space.high[columns]
    is_upper = rng.random(len(x)) < 0.5
    x[rows, columns] = np.where(is_upper, *bounds[::-1])
    interior = x.copy()
    interior[rows, columns] += np.where(is_upper, -0.1, 0.1) * (bounds[1] - bounds[0])
    low, high = infer(model, simulate_tests(study, interior, rng))[1]
    x[rows, columns] += np.where(is_upper, 3, -3) * (high - low)[rows, columns] / 3.29
    is_physical = x[rows, columns] > 0.05
    diagnoses = infer(model, simulate_tests(study, x[is_physical], rng))[0]
    named = [
        study.parameters[column] in d.beyond_bound
        for column, d in zip(columns[is_physical], diagnoses, strict=True)
    ]
    print_score("  a parameter 3 sd beyond its bound is named", f"{np.mean(named):.0%}", "90 %")


def show_regular_towers(name, model, case_count):
    study = model.study
    rng = np.random.default_rng(2)
    bottom, top = rng.random((2, case_count, 1))
    for title, end in (("equal", bottom), ("tapering", top * bottom)):
        x = study.space.from_unit(bottom + (end - bottom) * np.linspace(0, 1, len(study.parameters)))
        show_coverage(f"{name}: {title} storeys", model, x, simulate_tests(study, x, rng), "both 90 %")


def show_frame(directory, case_count):
    """An 18-storey frame with ten measured modes."""
    table = directory / "storeys.csv"
    table.write_text(
        "storey,mass_kg,stiffness_n_per_m\n" + "".join(f"{i + 1},5e4,{9e7 - 3e6 * i}\n" for i in range(18))
    )
    changes = {"simulator.file": str(table), "measurement.noise": {"frequency": "0.5%", "shape": "2%"}}
    model = get_model("frame", directory, "frame", changes)
    study = model.study
    rng = np.random.default_rng(3)
    x = study.sample(case_count, seed=1)
    show_coverage("frame: stated noise", model, x, simulate_tests(study, x, rng), "accepted 95 %")
    show_coverage("frame: 3 x noise", model, x, simulate_tests(study, x, rng, 3), "covered 85 %")
    show_regular_towers("frame", model, case_count)
    fits = []
    for row in simulate_tests(study, x[:10], rng):
        with tempfile.TemporaryDirectory() as name:
            (result,) = model.predict(study.instrument.unpack(row), export=Path(name, "frame.csv"))["results"]
        fits.append([result["export_fit"][key] for key in ("chi_square", "nominal_chi_square")])
    print_score(
        "frame: median chi-square of the export, of the nominal model",
        "{:.0f}, {:.0f}".format(*np.median(fits, axis=0)),
    )


def show_dropbear(directory):
    """Each step is scored against the calibration line through the medians of the other steps."""
    path = Path(os.environ["EIGENTWIN_REFERENCE_DATA"], "measured", "updating", "dropbear", "dwells.csv")
    step, volts, *frequencies = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(3, 4, 5, 6), unpack=True)
    results = get_model("dropbear", directory).predict(
        dict(zip(("f1_hz", "f2_hz"), frequencies, strict=True)), force=True
    )["results"]
    low, high = (
        np.array([result["parameters"]["roller_m"][key] for result in results]) for key in ("low", "high")
    )
    truth = np.empty_like(low)
    for mask in (step == value for value in np.unique(step)):
        truth[mask] = np.polyval(np.polyfit(volts[~mask], (low + high)[~mask] / 2, 1), volts[mask])
    accepted = np.mean([result["fits_model"] for result in results])
    print_score(
        "dropbear, measured",
        f"accepted {accepted:.0%}, covered {np.mean((low <= truth) & (truth <= high)):.0%}",
        "85 %",
    )
    print_score("  median width, mm", f"{1000 * np.median(high - low):.1f}")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--models", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = options.models or Path(name)
        directory.mkdir(exist_ok=True)
        for problem in [name for name in options.problems if "=" not in name] or PROBLEMS:
            if problem == "frame":
                show_frame(directory, options.cases)
            elif problem == "dropbear":
                show_dropbear(directory)
            else:
                model = get_model(problem, directory)
                show_noise_departures(problem, model, options.cases)
                if problem == "tower":
                    show_regular_towers(problem, model, options.cases)


if __name__ == "__main__":
    main()
