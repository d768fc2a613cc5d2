"""The tube example on its own layout of gauges, and on random ones: python benchmarks/tube.py [FILE]"""

import os
import runpy
import sys
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import qmc

import eigentwin
from eigentwin.platform.method import Problem, Services
from eigentwin.platform.model import Model

EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "examples" / "tube"
LAYOUT_COUNT = 20
example = runpy.run_path(str(EXAMPLE_DIRECTORY / "compare.py"))


def score_layouts(measured, layouts):
    """Return the scores for each of `layouts`, given as overrides. The solves do not depend on the layout."""
    study = eigentwin.load_study(EXAMPLE_DIRECTORY / "tube.yaml")
    x, seeds = study.settings.design.rows(study.space, 0, study.rows)
    responses = study.solve(x, seeds)
    scores = []
    for overrides in layouts:
        study = eigentwin.load_study(EXAMPLE_DIRECTORY / "tube.yaml", overrides)
        cases = study.build_cases(x, responses)
        method = study.settings.method.fit(Problem(study, cases, cases.take(slice(0))), Services())
        scores.append(example["compare_methods"](Model(study, method), measured)[0])
    return scores


def sample_layout(points, seed):
    """Return overrides that put the gauges on the `points` nearest to a Latin hypercube of 24."""
    targets = qmc.scale(qmc.LatinHypercube(2, rng=seed).random(24), points.min(axis=0), points.max(axis=0))
    x, y = points[KDTree(points).query(targets)[1]].T.tolist()
    return {"measurement.gauges": {"A": {"position": {"x": x, "y": y}}, "B": None, "C": None}}


def main():
    (path,) = sys.argv[1:] or [
        Path(os.environ["EIGENTWIN_REFERENCE_DATA"], "measured/dic/DIC_HollowBox_4000N.xlsx")
    ]
    measured = example["MEASURED"].read(Path(path))
    points = measured.mesh.points[:, :2]
    layouts = [{}, *(sample_layout(points, seed) for seed in range(LAYOUT_COUNT))]
    study_scores, *random_scores = score_layouts(measured, layouts)
    print(
        "points near the nose:",
        (np.linalg.norm(points - example["NOSE"], axis=1) <= example["NOSE_RADIUS"]).sum(),
    )
    for method, errors in study_scores.items():
        for name, value in errors.items():
            values = [scores[method][name] for scores in random_scores]
            summary = "median {:.3g}, {:.3g} to {:.3g}".format(*np.quantile(values, [0.5, 0, 1]))
            if method != "fused":
                win_count = sum(scores["fused"][name] < scores[method][name] for scores in random_scores)
                summary += f"; fusion is better on {win_count} of {LAYOUT_COUNT}"
            print(f"{method}, {name}: {value:.3g}. On random layouts: {summary}")


if __name__ == "__main__":
    main()
