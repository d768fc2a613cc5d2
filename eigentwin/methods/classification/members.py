"""The members that need no training loop. Each returns a regularisation path, strongest first.

A fit is a set of arrays, from which `compute_scores` computes one score for each class.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, eigh, solve_triangular

from eigentwin.methods.classification.reductions import compute_squared_distances, sample_evenly
from eigentwin.methods.classification.samples import Arrays

SHRINKAGES = (1.0, 0.3, 0.1, 0.03, 1e-2, 1e-3, 1e-4, 1e-5)
"""Added to the within-class covariance, as fractions of the features' mean variance."""
KERNEL_WIDTHS = (8.0, 2.0, 0.5)
"""Of the Gaussian kernel, in units of the mean squared distance."""
RIDGES = (1.0, 1e-2, 1e-4)
MAX_LANDMARKS = 600
ABSENT_CLASS_LOGIT = -30.0
LabelFitter = Callable[[np.ndarray, np.ndarray, int], list[Arrays]]
"""Takes features (rows, features), one label's classes (rows,) and its class count. Returns a path."""
PathFitter = Callable[[np.ndarray, np.ndarray, Sequence[int]], list[list[Arrays]]]
"""The same for several labels, with classes (rows, labels). Returns a path for each."""


def compute_scores(fits: list[Arrays], x: np.ndarray) -> list[np.ndarray]:
    """Return (rows, classes) for each fit. Fits with the same landmark array share their kernel matrices."""
    distances: dict[int, np.ndarray] = {}
    kernels: dict[tuple[int, float], np.ndarray] = {}

    def compute_features(fit: Arrays) -> np.ndarray:
        if "support" not in fit:
            return x
        support_id = id(fit["support"])
        width = fit["width"].item()
        if support_id not in distances:
            distances[support_id] = compute_squared_distances(x.astype(float), fit["support"])
        if (support_id, width) not in kernels:
            kernels[support_id, width] = np.exp(-distances[support_id] / width)
        return kernels[support_id, width]

    return [compute_features(fit) @ fit["weights"] + fit["bias"] for fit in fits]


def fit_discriminant(x: np.ndarray, y: np.ndarray, class_count: int) -> list[Arrays]:
    """Fit linear discriminant analysis for each of `SHRINKAGES`, from one eigendecomposition."""
    indicators = np.eye(class_count)[y]
    class_sizes = indicators.sum(axis=0)
    centre = x.mean(axis=0, dtype=float)
    means = indicators.T @ (x - centre) / class_sizes.clip(1)[:, None]
    residuals = (x - centre - means[y]) / np.sqrt(len(x))
    is_wide = x.shape[1] > len(x)
    variances, vectors = eigh(residuals @ residuals.T if is_wide else residuals.T @ residuals, driver="evd")
    right_side = residuals @ means.T if is_wide else means.T
    fits = []
    for ridge in np.array(SHRINKAGES) * max(x.var(axis=0, dtype=float).mean(), 1e-12):
        weights = vectors @ (vectors.T @ right_side / (variances.clip(0) + ridge)[:, None])
        if is_wide:
            weights = (means.T - residuals.T @ weights) / ridge  # Woodbury's identity
        bias = np.log((class_sizes + 0.5) / len(x)) - ((means / 2 + centre) * weights.T).sum(axis=1)
        fits.append({"weights": weights, "bias": bias})
    return fits


def fit_kernel_ridge(x: np.ndarray, y: np.ndarray, class_counts: Sequence[int]) -> list[list[Arrays]]:
    """Fit kernel ridge regression to the class indicators, on landmarks (Williams and Seeger, 2001)."""
    targets = np.hstack([np.eye(count)[column] for column, count in zip(y.T, class_counts, strict=True)])
    bias = targets.mean(axis=0)
    label_ends = np.cumsum(class_counts)[:-1]
    support = sample_evenly(x, MAX_LANDMARKS).astype(float)
    distances = compute_squared_distances(x.astype(float), support)
    support_distances = sample_evenly(distances, MAX_LANDMARKS)
    identity = np.eye(len(support))
    paths: list[list[Arrays]] = [[] for _ in class_counts]
    for width in np.array(KERNEL_WIDTHS) * max(support_distances.mean(), 1e-12):
        gram = np.exp(-support_distances / width)
        right_side = targets - bias
        factor = None
        if len(support) < len(x):
            factor = cholesky(gram + 1e-8 * identity)
            features = solve_triangular(factor, np.exp(-distances / width).T, trans="T", overwrite_b=True)
            gram = features @ features.T
            right_side = features @ right_side
        kernel = {"support": support, "width": np.array([width])}
        for ridge in RIDGES:
            weights = cho_solve(cho_factor((gram + ridge * identity).T, overwrite_a=True), right_side)
            if factor is not None:
                weights = solve_triangular(factor, weights)
            by_label = zip(paths, np.hsplit(weights, label_ends), np.split(bias, label_ends), strict=True)
            for path, label_weights, label_bias in by_label:
                path.append(kernel | {"weights": label_weights, "bias": label_bias})
    return paths


def fit_logistic(x: np.ndarray, y: np.ndarray, class_count: int) -> list[Arrays]:
    """Fit logistic regression with scikit-learn's default penalty."""
    from sklearn.linear_model import LogisticRegression

    weights = np.zeros((x.shape[1], class_count))
    bias = np.full(class_count, ABSENT_CLASS_LOGIT)
    present_classes = np.unique(y)
    bias[present_classes] = 0.0
    if len(present_classes) > 1:
        model = LogisticRegression(max_iter=2000).fit(x.astype(float), y)
        columns = present_classes[-len(model.coef_) :]  # of two classes, only the second has coefficients
        weights[:, columns] = model.coef_.T
        bias[columns] = model.intercept_
    return [{"weights": weights, "bias": bias}]


def fit_discriminant_axes(x: np.ndarray, y: np.ndarray) -> Arrays:
    """Fit the paper's LDA step, whose scores are the coordinates on one axis fewer than there are classes."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    model = LinearDiscriminantAnalysis().fit(x.astype(float), y)
    weights = model.scalings_[:, : len(model.classes_) - 1]
    return {"weights": weights, "bias": -model.xbar_ @ weights}


def wrap_in_discriminant_axes(fit_label: LabelFitter) -> LabelFitter:
    """Return a fitter that applies the linear `fit_label` to the discriminant axes, as one linear map."""

    def fit_composed(x: np.ndarray, y: np.ndarray, class_count: int) -> list[Arrays]:
        axes = fit_discriminant_axes(x, y)
        return [
            {"weights": axes["weights"] @ fit["weights"], "bias": axes["bias"] @ fit["weights"] + fit["bias"]}
            for fit in fit_label(compute_scores([axes], x)[0], y, class_count)
        ]

    return fit_composed


def get_path_fitter(member: str, view: str) -> PathFitter:
    """Return the fitter of `member` on `view`. Only the kernel member shares work between labels."""
    if member == "kernel":
        return fit_kernel_ridge
    fit_label: LabelFitter = {"discriminant": fit_discriminant, "logistic": fit_logistic}[member]
    if view.endswith("-lda"):
        fit_label = wrap_in_discriminant_axes(fit_label)
    return lambda x, y, class_counts: [
        fit_label(x, column, count) for column, count in zip(y.T, class_counts, strict=True)
    ]
