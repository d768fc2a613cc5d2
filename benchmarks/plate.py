"""The plate study's targets, each beside its measured figure: python benchmarks/plate.py [PART ...]

All parts but `mesh`, `buckling` and `calculix` use the model in EIGENTWIN_WORKSPACE, and train it if
necessary. `smt` trains SMT's co-kriging on 1,500 points, which takes many minutes. `calculix` needs `ccx`.
"""

import sys
from functools import cache, partial

import numpy as np
from fitted import ensure_model, measure_cpu_s, print_score, read_training_cases
from plate_faults import show_fault_rates, show_model_error_rates
from plate_network import profile_training_step, show_blend_errors, show_network_accuracy
from plate_truths import EFFECTS, find_nearest_points, simulate_truth
from threadpoolctl import threadpool_limits

import eigentwin
from eigentwin.jobs.job import Job
from eigentwin.jobs.preparation import prepare_inputs
from eigentwin.jobs.stages.cases import read_cases
from eigentwin.mechanics.averages import build_line_averaging
from eigentwin.mechanics.shells.paths import Until, follow_path
from eigentwin.methods.fusion.baselines import CoKriging
from eigentwin.methods.fusion.domain import Domain, parse_real_readings
from eigentwin.methods.fusion.ensemble import ConditionedEnsemble
from eigentwin.methods.fusion.evaluation import TITLES
from eigentwin.methods.fusion.prediction import FieldPredictor
from eigentwin.methods.fusion.scores import build_cross_validation_schemes, compute_accuracy, score_fields
from eigentwin.platform.designs import Split
from eigentwin.platform.fields import mises
from eigentwin.platform.method import Cases, Problem, Request
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.testing.shells.structures import build_stiffened_plate

TRUTH_COUNT = 18
SEED = 1
"""The method's constants were chosen on the truths of seed 100."""


@cache
def load_plate():
    """Return the study, its fitted method, and each preset's fuser at 1,500 points."""
    study = eigentwin.load_study("plate")
    fusion = ensure_model(study).method
    variants = [variant for variant in fusion.states if variant.point_count in (0, 1500)]
    return study, fusion, {variant.preset: fusion.build_fuser(variant) for variant in variants}


@cache
def simulate_truths():
    """Return the readings, the von Mises fields and the hot spots of the plates outside the ensemble."""
    truths = [simulate_truth(load_plate()[0], number, SEED) for number in range(TRUTH_COUNT)]
    return [
        np.array([getattr(truth, name) for truth in truths]) for name in ("readings", "mises", "hot_spot")
    ]


def run_mesh():
    print("element, mm | nodes | buckling load, kN | highest nodal stress, MPa | hot spot over 20 mm, MPa")
    for elements_per_bay in (2, 3, 4, 6, 8):
        study = eigentwin.load_study("plate", {"simulator.element_size_m": 0.025 / elements_per_bay})
        summary = study.simulator.summary(study.nominal)
        mesh = study.simulator.field_mesh()
        stress = mises(study.nominal["stress_pa"][0]) / 1e6
        hot_spot = (build_line_averaging(mesh.points, mesh.line, 0.02) @ stress).max()
        print(
            f"{25 / elements_per_bay:.2f} | {summary['nodes']} | {summary['buckling_load_n'] / 1e3:.2f} | "
            f"{stress.max():.2f} | {hot_spot:.2f}",
            flush=True,
        )


def run_buckling():
    variants = {
        "as the study has it": {},
        "with rigid grips 50 mm wide": {
            "parameters.grip_width_*.fixed": 0.05,
            "parameters.fixity_*.fixed": 1e8,
        },
        "with supported edges": {"simulator.edges": "supported"},
    }
    for name, overrides in variants.items():
        study = eigentwin.load_study("plate", overrides)
        load = study.simulator.summary(study.nominal)["buckling_load_n"] / 1e3
        print_score(f"buckling load {name}", f"{load:.1f} kN ({load / 43 - 1:+.0%})", "43 kN ± 15 %")
    show_load_curve()


def show_load_curve():
    """Repeat the paper's analysis: rigid grips over the whole width, and 0.55 mm of shortening."""
    rigid = {"grip_width_*": {"fixed": 0.4}, "fixity_*": {"fixed": 1e8}}
    study = eigentwin.load_study("plate", {"simulator.element_size_m": 0.0125, "parameters": rigid})
    nominal = dict(zip(study.space.priors, study.space.expand(study.space.nominal[None])[0], strict=True))
    buckling_load = study.simulator.compute_buckling_load(nominal)
    print_score("buckling load with rigid grips over the whole width", f"{buckling_load / 1e3:.1f} kN")
    shell, loads = study.simulator.model(nominal | {"bow": -1e-4, "twist": 2e-5})
    path = follow_path(shell, loads, Until(shell.mesh.at(x=0.54, y=0.2)[0], 0, -0.55e-3))
    print_score(
        f"highest load up to 0.55 mm ({path.outcome.name})",
        f"{18 * path.factors.max():.1f} kN",
        "43 kN ± 15 %",
    )


def run_calculix():
    deck, loads = build_stiffened_plate(3)

    def solve_static():
        state = deck.build_shell().solve(loads)
        _ = state.resultants  # CalculiX computes stresses too
        return state

    seconds, state = min((measure_cpu_s(solve_static) for _ in range(3)), key=lambda run: run[0])
    peer_seconds = min(deck.solve_static(loads)[1] for _ in range(2))
    timing = f"{seconds:.3f} s, {peer_seconds:.2f} s: {peer_seconds / seconds:.0f}x"
    print_score("static solve, ours and CalculiX", timing, "10x")
    load = 18 * state.shell.buckling(state).factors[0]
    peer_load = 18 * deck.solve_buckling(loads, 1)[0][0]
    print_score("buckling load of that model, ours and CalculiX", f"{load:.1f} kN, {peer_load:.1f} kN")


def run_real():
    _, fusion, fusers = load_plate()
    readings = parse_real_readings(fusion.settings.measured, fusion.domain.gauges)
    for scheme, folds in build_cross_validation_schemes(fusion.domain, readings).items():
        for preset, fuser in fusers.items():
            print_score(
                f"without {scheme}: {TITLES[preset]}", f"{compute_accuracy(fuser, readings, folds):.4f}"
            )


def run_departures():
    study, fusion, _ = load_plate()
    job = Job(study, Workspace())
    (solves,) = read_cases(job, prepare_inputs(job).dataset, Split.TEST)[0]
    show_model_error_rates(fusion, solves)
    show_fault_rates(fusion, solves)


def run_network():
    study, fusion, _ = load_plate()
    show_network_accuracy(fusion, Cases.join(read_training_cases(study)))
    show_blend_errors(fusion, Problem(study, *read_training_cases(study)))
    profile_training_step(fusion)


def run_unseen():
    _, fusion, fusers = load_plate()
    truths = simulate_truths()
    for preset, fuser in fusers.items():
        for name, value in score_fields(fuser, fusion.predictor, *truths).items():
            print_score(f"{TITLES[preset]}: {name}", f"{value:.1%}")
    for index, effect in enumerate(EFFECTS):
        scores = score_fields(
            fusers["default"], fusion.predictor, *(array[index :: len(EFFECTS)] for array in truths)
        )
        print_score(
            f"{TITLES['default']}, {effect}: in that order",
            " ".join(f"{100 * value:.1f}" for value in scores.values()),
        )
    print_score("rejected", f"{fusion.find_rejected(truths[0], 0).sum()} of {TRUTH_COUNT}")


def run_smt():
    from plate_smt import SmtCoKriging

    study, fusion, _ = load_plate()
    domain = fusion.domain
    members = Cases.join(read_training_cases(study))
    smt = SmtCoKriging(domain, 1500)
    ensemble = (members.quantities["stress_pa"], members.clean[:, domain.gauges.loads], fusion.settings)
    fits = {
        TITLES["default"]: partial(ConditionedEnsemble.fit, domain, *ensemble),
        "our co-kriging": partial(CoKriging.fit, domain, 1500, 0),
    }
    for name, fit in fits.items():
        seconds = measure_cpu_s(
            lambda fit=fit: fit().estimate_field(domain.nominal_readings, domain.gauge_slice)
        )[0]
        timing = f"{seconds:.2f} s, {smt.fit_seconds:.0f} s: {smt.fit_seconds / seconds:.0f}x"
        print_score(f"fitting: {name}, and SMT", timing, "100x")
    for name, value in score_fields(smt, fusion.predictor, *simulate_truths()).items():
        print_score(f"SMT: {name}", f"{value:.1%}")


def run_speed():
    """Time a prediction. It does not depend on the values, so the ensemble is mapped to a finer mesh."""
    study, fusion, _ = load_plate()
    fine_study = eigentwin.load_study("plate", {"simulator.element_size_m": 0.025 / 10})
    fine_mesh = fine_study.simulator.field_mesh()
    nearest = find_nearest_points(fusion.domain.mesh, fine_mesh)
    gauges = fine_study.settings.measurement.build(fine_study.simulator, study.nominal)
    fine_domain = Domain(
        fine_mesh, gauges, fusion.domain.nominal_stress[nearest], fusion.domain.nominal_readings
    )
    members = read_training_cases(study)[0]
    readings = gauges.disturb(members.clean[:20], np.random.default_rng(0))
    for domain, points in ((fusion.domain, slice(None)), (fine_domain, nearest)):
        for model_error in ("auto", 0):
            options = fusion.settings.model_copy(update={"model_error": model_error})
            stresses = members.quantities["stress_pa"][:, points]
            ensemble = ConditionedEnsemble.fit(domain, stresses, members.clean[:, gauges.loads], options)
            predictor = FieldPredictor(ensemble, options.hot_spot_length_m)
            seconds = [measure_cpu_s(partial(predictor.predict, row[None], Request()))[0] for row in readings]
            title = f"a prediction on {len(domain.mesh.points):,} points, model_error {model_error}"
            print_score(title, f"{1e3 * np.median(seconds):.1f} ms")


if __name__ == "__main__":
    functions = (
        run_mesh,
        run_buckling,
        run_calculix,
        run_real,
        run_departures,
        run_network,
        run_speed,
        run_unseen,
        run_smt,
    )
    parts = {function.__name__.removeprefix("run_"): function for function in functions}
    with threadpool_limits(1):
        for part in sys.argv[1:] or parts:
            parts[part]()
