"""One prediction as sections of a report: the verdict, then profiles, then parameters."""

from typing import Any

import numpy as np

from eigentwin.methods.updating.defects_description import describe_defects
from eigentwin.platform.method import Section, Table

_STATIONS = 10
_MAX_NAMES = 8
_READINGS = 50
_ADVICE = {
    "measurement": "The other readings fit, so check these in the test. Correct or remove them.",
    "prior": "Check that this is the modelled structure. If so, widen that prior and run the study again.",
    "model": "No one sensor explains the misfit, so keep every reading. Check the units, the stated noise, "
    "and whether the model describes this structure.",
    "unknown": "Check those readings, and whether the model describes this structure.",
}


def describe(result: dict[str, Any], with_figures: bool) -> list[Section]:
    """`result` may carry `truth`, the known parameters of a simulated structure, and `true_profiles`."""
    if result["parameters"] is None:
        return [_describe_verdict(result)]
    sections = [
        _describe_verdict(result),
        *([_describe_profiles(result)] if result["profiles"] else []),
        _describe_parameters(result),
    ]
    parameters = sections[-1]
    sections += [_describe_readings(result["readings"])] if "readings" in result else []
    if with_figures:
        from eigentwin.methods.updating import figures

        parameters.figures["The best determined parameters, each within its prior's 90 % range"] = (
            figures.plot_intervals(result["parameters"], result.get("truth", {}))
        )
        if result["profiles"]:
            caption = "Posterior median and 90 % band, and the prior's band, relative to that median"
            sections[1].figures[caption] = figures.plot_profiles(
                result["profiles"], result.get("true_profiles", {})
            )
    if "local_defects" in result:
        sections.insert(1, describe_defects(result, with_figures))
    return sections


def _describe_verdict(result: dict[str, Any]) -> Section:
    notes = ["The model can explain this measurement."]
    tables = []
    if faults := result["faults"]:
        is_withheld = result["parameters"] is None
        notes = [
            "No estimates are given; --force prints them."
            if is_withheld
            else "Do not rely on the numbers below."
        ]
        notes += [f"The likeliest fault: {faults[0]['name']}.", _ADVICE[faults[0]["cause"]]]
        rows = [[fault["name"], round(fault["score"], 1), round(fault["threshold"], 1)] for fault in faults]
        tables = [Table(["Hypothesis", "Standard deviations off", "Threshold"], rows)]
    errors = result["model_error"] or {}
    if any(error["high"] for error in errors.values()):
        notes.append("The intervals allow for the model error below.")
        keys = ("noise", "median", "low", "high")
        rows = [[kind, *(float(f"{100 * error[key]:.2g}") for key in keys)] for kind, error in errors.items()]
        tables.append(Table(["Kind of reading", "Stated noise, %", "Model error, %", "From", "To"], rows))
    if missing := result["missing"]:
        notes.append(
            f"It lacks {len(missing):,} readings ({_join_first(missing, 3)}); the intervals allow for that."
        )
    if names := [name for name, summary in (result["parameters"] or {}).items() if summary["at_edge"]]:
        notes.append(
            f"At or beyond the edge of its prior: {_join_first(names, _MAX_NAMES)}. Unless that bound is "
            "physical, widen the prior and run the study again. That interval is cut short, and other "
            "results compensate for it."
        )
    if refinement := result.get("refinement"):
        outcome = "converged" if refinement["converged"] else "did NOT converge, so do not rely on it"
        notes.append(f"Refining against the simulator took {refinement['solves']:,} solves and {outcome}.")
    if fit := result.get("export_fit"):
        notes.append(
            f"The best fit is written to {', '.join(result['exported'])}. Solved again, it has a chi-square "
            f"of {fit['chi_square']:.4g}; the limit is {fit['limit']:.4g}, and the nominal model has "
            f"{fit['nominal_chi_square']:.4g}."
        )
    title = "The measurement does NOT fit the model" if faults else "The measurement fits the model"
    return Section(title, " ".join(notes), tables)


def _describe_profiles(result: dict[str, Any]) -> Section:
    """One table for the profiles that share their stations."""
    shared: dict[tuple[Any, ...], list[str]] = {}
    for name, profile in result["profiles"].items():
        shared.setdefault((profile["axis"], *profile["position"]), []).append(name)
    tables = []
    for (axis, *position), names in shared.items():
        positions = np.linspace(position[0], position[-1], 2 * _STATIONS + 1)[1::2]
        stations = np.unique(np.abs(np.array(position)[:, None] - positions).argmin(axis=0))
        rows = [
            [round(position[i], 3), *(_format_cell(result["profiles"][n], i) for n in names)]
            for i in stations
        ]
        tables.append(Table([axis.capitalize(), *names], rows))
    text = "The median, and its 90 % interval in percent. The measurement says nothing of a value marked *."
    return Section("Along the structure", text, tables)


def _format_cell(profile: dict[str, Any], station: int) -> str:
    median = profile["median"][station]
    low, high = (100 * (profile[end][station] / median - 1) for end in ("low", "high"))
    return f"{median:.4g} {low:+.1f}/{high:+.1f}{'' if profile['informed'][station] else ' *'}"


def _describe_parameters(result: dict[str, Any]) -> Section:
    truth = result.get("truth")
    parameters = result["parameters"]
    informed = {name: summary for name, summary in parameters.items() if summary["informed"]}
    rows = []
    for name, summary in informed.items():
        peaks = summary["peaks"]
        intervals = {f"{name}, peak {i} ({peak['probability']:.0%})": peak for i, peak in enumerate(peaks, 1)}
        for label, interval in (intervals or {name: summary}).items():
            values = [interval[key] for key in ("median", "low", "high")]
            rows.append([label, *values, summary["unit"], *([truth[name]] if truth else [])])
    text = f"The measurement informs {len(informed)} of {len(parameters)} parameters."
    if len(rows) > len(informed):
        text += " A posterior with separate peaks has a row for each, with its probability."
    if uninformed := [name for name, p in parameters.items() if not p["informed"]]:
        names = _join_first(uninformed, _MAX_NAMES)
        text += f" It says next to nothing about {names}: their posterior is nearly their prior."
    columns = ["Parameter", "Median", "5 %", "95 %", "Unit", *(["Truth"] if truth else [])]
    return Section("Parameters", text, [Table(columns, rows)] if rows else [])


def _describe_readings(readings: dict[str, dict[str, Any]]) -> Section:
    """What was not measured comes first."""
    labels = sorted(readings, key=lambda label: readings[label]["measured"] is not None)
    keys = ("median", "low", "high", "measured")
    rows = [[label, *(readings[label][key] for key in keys)] for label in labels[:_READINGS]]
    text = "What another test of this structure would read, with noise and model error."
    text += f" --json gives all {len(labels):,}." if len(labels) > _READINGS else ""
    return Section(
        "Predicted readings", text, [Table(["Reading", "Median", "5 %", "95 %", "Measured"], rows)]
    )


def _join_first(names: list[str], count: int) -> str:
    return ", ".join(names[:count]) + (f" and {len(names) - count:,} more" if len(names) > count else "")
