"""The `blade` study on blades that are not its model: local defects, and another solver's sections.

    python benchmarks/blade_defects.py [cases=200]

Each damaged blade is a fresh draw from the prior with one defect, measured with fresh noise.
"""

import time

import numpy as np
from fitted import ensure_model, parse_overrides, print_score

import eigentwin
from eigentwin.formats.windio.elastic_properties import read_elastic_properties
from eigentwin.structures.blade.sections import MASS_PROFILE, STIFFNESS_PROFILES, compute_matrix_profiles

POSITION_TOLERANCE = 0.05
"""A defect is located if its reported position is this close to its centre, as a span fraction."""
DRAW_COUNT = 200
SEED = 1000


def simulate_tests(study, x, factors, seed, frequency_error=0.0):
    """Return noisy readings (rows, readings), and the mask of the rows that could be solved.

    `frequency_error` is the relative standard deviation of a model error that is independent between modes.
    """
    responses = study.simulator.solve_with_defects(study.space.expand(x), factors)
    clean = study.instrument.sense(responses.take(responses.ok))
    error_rng = np.random.default_rng([seed, 1])
    for _, modes in study.instrument.split_tests(clean):
        modes.hz[...] *= 1 + frequency_error * error_rng.standard_normal(modes.hz.shape)
    return study.instrument.disturb(clean, np.random.default_rng(seed)), responses.ok


def predict(model, readings):
    measured = model.study.instrument.unpack(readings)
    return model.predict(measured, draws=DRAW_COUNT, force=True)["results"]


def stack_profiles(results, name, key):
    return np.array([result["profiles"][name][key] for result in results])


def format_percent(values):
    return f"{100 * np.mean(values):.1f} %" if len(values) else "none"


def score_detection(model, case_count):
    """Print the detection rates, which need no posterior of the parameters."""
    study = model.study
    names = [MASS_PROFILE, *STIFFNESS_PROFILES]
    span = study.simulator.sections.span

    def list_defects(readings):
        return [model.method.defect_detector.analyse(row).list_defects(names) for row in readings]

    readings, _ = simulate_tests(study, study.sample(10 * case_count, SEED), {}, SEED)
    corrected = model.method.defect_detector.remove_defects(readings)
    print_score(
        "undamaged blades: false alarms", format_percent((corrected != readings).any(axis=1)), "at most 2 %"
    )
    scenarios = [(STIFFNESS_PROFILES, 0.4, position, "95 %") for position in (0.3, 0.4, 0.5, 0.6, 0.7)]
    scenarios += [(STIFFNESS_PROFILES, 0.2, position, "80 %") for position in (0.5, 0.7)]
    scenarios += [(STIFFNESS_PROFILES[:1], 0.4, 0.5, ""), ((MASS_PROFILE,), -0.2, 0.5, "")]
    for index, (profiles, loss, position, target) in enumerate(scenarios, 1):
        centre = abs(span - position).argmin()
        factors = np.ones((case_count, len(span)))
        factors[:, centre - 1 : centre + 2] = 1 - loss
        structures = {"": study.sample(case_count, SEED + index)}
        if loss == 0.2:
            structures[", nominal blade"] = np.tile(study.space.nominal, (case_count, 1))
        for label, x in structures.items():
            readings, _ = simulate_tests(study, x, dict.fromkeys(profiles, factors), SEED + index)
            matches = [
                defect
                for defects in list_defects(readings)
                for defect in _select_match(defects, profiles[0], span[centre])
            ]
            covered = [defect["loss_low"] <= loss <= defect["loss_high"] for defect in matches]
            quantity = "all stiffnesses" if len(profiles) > 1 else profiles[0]
            print_score(
                f"{-100 * loss:+.0f} % of {quantity} at {position}{label}: located, sized",
                f"{100 * len(matches) / len(readings):.1f} %, {format_percent(covered)}",
                target,
            )


def score_frequency_errors(model, case_count):
    """Print the false alarms, and the detection of a 40 % loss at 0.3 to 0.7, under a frequency error."""
    study = model.study
    detector = model.method.defect_detector
    names = [MASS_PROFILE, *STIFFNESS_PROFILES]
    span = study.simulator.sections.span
    centres = abs(span - np.linspace(0.3, 0.7, case_count)[:, None]).argmin(axis=1)
    is_damaged = abs(np.arange(len(span)) - centres[:, None]) <= 1
    factors = dict.fromkeys(STIFFNESS_PROFILES, 1 - 0.4 * is_damaged)
    for seed, size in enumerate((0.01, 0.03, 0.08), SEED + 200):
        readings, _ = simulate_tests(study, study.sample(5 * case_count, seed), {}, seed, size)
        has_alarm = (detector.remove_defects(readings) != readings).any(axis=1)
        print_score(f"{size:.0%} frequency error: false alarms", format_percent(has_alarm), "at most 2 %")
        readings, solved = simulate_tests(
            study, study.sample(case_count, seed + 10), factors, seed + 10, size
        )
        matches = [
            defect
            for row, position in zip(readings, span[centres[solved]], strict=True)
            for defect in _select_match(detector.analyse(row).list_defects(names), names[1], position)
        ]
        covered = [defect["loss_low"] <= 0.4 <= defect["loss_high"] for defect in matches]
        print_score(
            "  -40 % of all stiffnesses: located, sized",
            f"{100 * len(matches) / len(readings):.1f} %, {format_percent(covered)}",
            "95 %",
        )


def _select_match(defects, quantity, position):
    return [
        defect
        for defect in defects
        if defect["quantity"] == quantity and abs(defect["position"] - position) <= POSITION_TOLERANCE
    ][:1]


def score_bounds(model, case_count):
    """Print the coverage at defects of 5 to 80 %, one to three elements long, anywhere on the span."""
    study = model.study
    rng = np.random.default_rng(SEED)
    x = study.sample(case_count, SEED + 100)
    undamaged = study.simulator.profiles(study.space.expand(x))
    stations = np.arange(len(study.simulator.sections.span))
    widths = rng.integers(1, 4, (case_count, 1))
    starts = rng.integers(0, len(stations) - widths + 1)
    is_damaged = (starts <= stations) & (stations < starts + widths)
    factors = 1 - is_damaged * rng.uniform(0.05, 0.8, (case_count, 1))
    readings, solved = simulate_tests(study, x, dict.fromkeys(STIFFNESS_PROFILES, factors), SEED + 100)
    results = predict(model, readings)
    is_damaged = is_damaged[solved]
    is_detected = np.array([bool(result["local_defects"]) for result in results])
    print_score("random defects: detected", format_percent(is_detected))
    print_score("random defects: accepted", format_percent([result["fits_model"] for result in results]))
    for name in STIFFNESS_PROFILES:
        truth = (undamaged[name].values * factors)[solved]
        holds = (stack_profiles(results, name, "local_low") <= truth) | ~is_damaged
        print_score(f"{name}: local_low holds the whole defect", format_percent(holds.all(axis=1)), "90 %")
        covered = (stack_profiles(results, name, "low") <= truth) & (
            truth <= stack_profiles(results, name, "high")
        )
        at_defect = format_percent(covered[is_damaged & is_detected[:, None]])
        elsewhere = format_percent(covered[~is_damaged & is_detected[:, None]])
        print_score(
            "  if detected, the interval covers: at the defect, elsewhere",
            f"{at_defect}, {elsewhere}",
            "90 %",
        )

    x = study.sample(case_count // 4, SEED + 101)
    readings, solved = simulate_tests(study, x, {}, SEED + 101)
    results = predict(model, readings)
    for name, profile in study.simulator.profiles(study.space.expand(x[solved])).items():
        middle = abs(profile.position - 0.5).argmin()
        ratios = (stack_profiles(results, name, "local_low") / profile.values)[:, middle]
        summary = f"{np.median(ratios):.2f}, {ratios.min():.2f}"
        print_score(f"undamaged: local_low / {name} at 0.5, median, least", summary, "0.6")
    start = time.process_time()
    model.predict(study.instrument.unpack(readings[:10]))
    print_score(
        "CPU time of a default prediction", f"{100 * (time.process_time() - start):.0f} ms", "under 200 ms"
    )


def score_reference_matrices(model, case_count):
    """Print the scores on the section matrices from 2-D finite elements that the turbine file states."""
    study = model.study
    span, stiffness, mass = read_elastic_properties(study.simulator.parameters.layup.turbine)
    clean = study.instrument.sense(study.simulator.solve_matrices(span, stiffness, mass))
    readings = study.instrument.disturb(clean.repeat(case_count, axis=0), np.random.default_rng(SEED))
    results = predict(model, readings)
    print_score(
        "reference matrices: accepted", format_percent([result["fits_model"] for result in results]), "90 %"
    )
    print_score(
        "reference matrices: a local defect reported",
        format_percent([bool(r["local_defects"]) for r in results]),
    )
    is_scored = (span >= 0.1) & (span <= 0.9)
    covered = {}
    for name, truth in compute_matrix_profiles(stiffness, mass).items():
        positions = results[0]["profiles"][name]["position"]
        low, high = (
            np.exp([np.interp(span, positions, row) for row in np.log(stack_profiles(results, name, key))])
            for key in ("low", "high")
        )
        covered[name] = ((low <= truth) & (truth <= high))[:, is_scored]
        print_score(
            f"reference matrices: {name} covered", format_percent(covered[name]), "80 %" * ("torsion" in name)
        )
    print_score(
        "reference matrices: all four covered, from 0.1 to 0.9",
        format_percent(list(covered.values())),
        "85 %",
    )


if __name__ == "__main__":
    blade = ensure_model(eigentwin.load_study("blade"))
    count = parse_overrides().get("cases", 200)
    score_reference_matrices(blade, count // 4)
    score_bounds(blade, count)
    score_detection(blade, count)
    score_frequency_errors(blade, count)
