"""One result of `predict`, as text and tables."""

from itertools import compress
from typing import Any

from eigentwin.platform.fields import FACES
from eigentwin.platform.method import Section, Table

_GAUGE_COLUMNS = ["Gauge", "Strains, µε", "σ1, MPa", "σ2, MPa", "σ1 at, °", "Von Mises, MPa", "Fused, MPa"]


def format_megapascals(stress_pa: float) -> str:
    """Format a stress in MPa, to one decimal or, below 10 MPa, to three digits."""
    return f"{stress_pa / 1e6:.1f}" if stress_pa >= 1e7 else f"{stress_pa / 1e6:.3g}"


def has_estimates(result: dict[str, Any]) -> bool:
    """Return whether `result` was accepted or forced."""
    return result["hot_spot"]["von_mises_pa"] is not None


def describe_result(result: dict[str, Any]) -> list[Section]:
    paragraphs = [f"The moment of the log is {result['moment']}."] if "moment" in result else []
    if has_estimates(result):
        paragraphs += [f"Do not trust this answer. {warning}" for warning in result["warnings"]]
        paragraphs.append(_describe_hot_spot(result))
    else:
        paragraphs += result["warnings"]
        paragraphs.append("No stress is estimated or exported. --force overrides that.")
    error = result["model_error"]["stress"]
    paragraphs.append(
        f"The model error at the gauges is {100 * error['median']:.1f} % of the stress (90 % interval "
        f"{100 * error['low']:.1f} to {100 * error['high']:.1f} %), beside a noise of "
        f"{100 * error['noise']:.1f} %."
    )
    if scores := result["leave_one_out"]:
        paragraphs.append(
            f"Predicted from the others, the gauges are off by {100 * scores['error']:.1f} % (root mean "
            f"square), and {100 * scores['coverage_90']:.0f} % of the readings lie in their 90 % interval. "
            f"The simulation alone, scaled to the load, has {100 * scores['simulation_error']:.1f} %."
        )
    if any(item["reason"].startswith("implausible") for item in result["left_out"]):
        paragraphs.append(
            "An implausible reading may come from a working gauge on local damage, which the field does not "
            "show. Inspect the structure there."
        )
    if result["files"]:
        paragraphs.append(f"Written: {', '.join(result['files'])}")
    exclusions = [[item["reading"], item["reason"]] for item in result["left_out"]]
    tables = [Table(["Reading", "Why"], exclusions, "Left out")] if exclusions else []
    return [
        Section("Hot spot" if has_estimates(result) else "Diagnosis", "\n\n".join(paragraphs), tables),
        Section("Gauges", tables=[_build_gauge_table(result["gauges"])]),
    ]


def _describe_hot_spot(result: dict[str, Any]) -> str:
    spot = result["hot_spot"]
    x, y, z = (1e3 * coordinate for coordinate in spot["position_m"])
    interval = "This method gives no interval."
    if spot["lower_pa"] is not None:
        bounds = f"{format_megapascals(spot['lower_pa'])} to {format_megapascals(spot['upper_pa'])}"
        interval = f"Its 90 % interval is {bounds} MPa."
    quantity = "stress, taken as uniaxial" if spot["uniaxial"] else "von Mises stress"
    averaging = f"averaged over {1e3 * spot['length_m']:g} mm" if spot["length_m"] else "at any one point"
    face = "" if spot["face"] in FACES else f", on the face '{spot['face']}'"
    return (
        f"The highest {quantity}, {averaging}, is {format_megapascals(spot['von_mises_pa'])} MPa. {interval} "
        f"Its likeliest position is x = {x:.1f}, y = {y:.1f}, z = {z:.1f} mm{face}, "
        f"{1e3 * spot['nearest_gauge_m']:.1f} mm from the nearest gauge. Stress from before zeroing is not "
        f"included. The load is {result['load_factor']:.3g} times the nominal one."
    )


def _build_gauge_table(gauges: list[dict[str, Any]]) -> Table:
    """Return one row per gauge, without the columns that are empty."""
    rows = []
    for gauge in gauges:
        strains = " ".join("–" if strain is None else f"{strain:.4g}" for strain in gauge["microstrain"])
        rows.append(
            [
                gauge["name"],
                strains if any(gauge["microstrain"]) else None,
                _round_megapascals(gauge["sigma_1_pa"]),
                _round_megapascals(gauge["sigma_2_pa"]),
                gauge["angle_deg"] and round(gauge["angle_deg"], 1),
                _round_megapascals(gauge["von_mises_pa"]),
                _round_megapascals(gauge["fused_von_mises_pa"]),
            ]
        )
    is_filled = [any(value is not None for value in column) for column in zip(*rows, strict=True)]
    return Table(list(compress(_GAUGE_COLUMNS, is_filled)), [list(compress(row, is_filled)) for row in rows])


def _round_megapascals(stress_pa: float | None) -> float | None:
    return None if stress_pa is None else float(f"{stress_pa / 1e6:.4g}")
