"""The measured four-storey frame: the network beside a Markov chain, and modes 3 and 4 from 1 and 2.

    python benchmarks/four_storey.py [dotted.key=value ...]

It needs EIGENTWIN_REFERENCE_DATA. The chain shares no code with the product: it has its own eigenproblem, and
the exact likelihood of a shape that is known only up to its scale.
"""

import os
import sys
from pathlib import Path

import numpy as np
from fitted import fit_in_process, parse_overrides, print_score

from eigentwin import load_study

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from four_storey_reference import (
    MEASURED,
    NORMAL_ERRORS,
    STUDY,
    compare_with_metropolis,
    predict_held_out_modes,
    select_lowest_modes,
)

if __name__ == "__main__":
    path = Path(os.environ["EIGENTWIN_REFERENCE_DATA"]) / MEASURED
    modes = np.loadtxt(path, delimiter=",", skiprows=1)[:, 1:]
    frame = fit_in_process(load_study(STUDY, parse_overrides()))
    normal_frame = fit_in_process(load_study(STUDY, parse_overrides() | NORMAL_ERRORS))
    for mode_count in (4, 2):
        (result,) = frame.predict(select_lowest_modes(modes, mode_count), force=True)["results"]
        print_score(
            f"modes 1 to {mode_count}: fits the model", f"{result['fits_model']} {result['faults'] or ''}"
        )
        for name, summary in (result["parameters"] | result["model_error"]).items():
            print_score(f"  {name}", "{median:.3f} ({low:.3f}-{high:.3f})".format(**summary))
        offsets, ratios = compare_with_metropolis(normal_frame, modes, mode_count)
        print_score(
            "  model_error: 0, means less the chain's, in sd", np.array2string(offsets, precision=2), "0.2"
        )
        print_score(
            "  model_error: 0, widths over the chain's", np.array2string(ratios, precision=2), "within 15 %"
        )
    for name, (summary, measured) in predict_held_out_modes(frame, modes).items():
        inside = "inside" if summary["low"] <= measured <= summary["high"] else "OUTSIDE"
        print_score(
            name, "{median:.3f} ({low:.3f} to {high:.3f})".format(**summary), f"{measured:.3f} {inside}"
        )
