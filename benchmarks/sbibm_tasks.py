"""Default settings on three sbibm tasks, 10,000 simulations each, scored by that benchmark's C2ST.

    EIGENTWIN_REFERENCE_DATA=DIRECTORY python benchmarks/sbibm_tasks.py [TASK...]

The observations and reference draws are those of Lueckmann et al. (2021), in DIRECTORY/sbibm.
"""

import os
import sys
from pathlib import Path

import numpy as np
from fitted import ensure_model, print_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

import eigentwin

TARGETS = {"two_moons": (0.545, 0.586), "slcp": (0.80, 0.894), "gaussian_linear_uniform": (0.53, 0.566)}


def compute_c2st(reference, draws):
    """The accuracy of a classifier that tells the two sets apart; 0.5 is ideal."""
    pooled_draws = ((np.vstack([reference, draws]) - reference.mean(axis=0)) / reference.std(axis=0)).astype(
        np.float32
    )
    classifier = MLPClassifier((10 * pooled_draws.shape[1],) * 2, max_iter=10_000, random_state=1)
    labels = np.repeat([0, 1], [len(reference), len(draws)])
    with threadpool_limits(1):
        return cross_val_score(
            classifier, pooled_draws, labels, cv=KFold(5, shuffle=True, random_state=1)
        ).mean()


if __name__ == "__main__":
    if not (data := os.environ.get("EIGENTWIN_REFERENCE_DATA")):
        print("Skipped: EIGENTWIN_REFERENCE_DATA is not set.")
        sys.exit()
    for task in sys.argv[1:] or TARGETS:
        model = ensure_model(eigentwin.load_study(Path(__file__).parent / "sbibm" / f"{task}.yaml"))
        scores = []
        for directory in sorted((Path(data) / "sbibm" / task).glob("observation_*")):
            reference = np.loadtxt(directory / "reference_posterior_samples.csv", delimiter=",", skiprows=1)
            scores.append(
                compute_c2st(
                    reference, model.sample(directory / "observation.csv", len(reference), check=False)[0]
                )
            )
        target, published = TARGETS[task]
        measured = f"{np.mean(scores):.3f} ({', '.join(f'{score:.3f}' for score in scores)})"
        print_score(
            f"{task}: C2ST, mean (each observation)", measured, f"at most {target}; published NPE {published}"
        )
