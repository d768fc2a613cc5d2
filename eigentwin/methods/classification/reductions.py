"""Dimensionality reduction. A fitted reduction is a set of arrays, which `apply_reduction` applies."""

import numpy as np
from scipy.linalg import eigh

from eigentwin.methods.classification.samples import Arrays

KERNEL_COMPONENTS = 29
MAX_FITTED_ROWS = 3000
"""Components are fitted to at most this many rows, evenly spaced."""
RANK_TOLERANCE = 1e-2
"""A line is independent of the selected ones if they leave this fraction of its norm unexplained."""


def fit_reduction(kind: str, readings: np.ndarray) -> Arrays:
    """Fit `standard` or one of the paper's reductions. Those that end in -lda omit that supervised step."""
    if kind == "none":
        return {}
    if kind == "every-30th":
        return {"columns": np.arange(0, readings.shape[1], 30)}
    if kind == "standard":
        return fit_standardisation(readings)
    readings = sample_evenly(readings, MAX_FITTED_ROWS)
    if kind == "svd-lda":
        return {"columns": _select_independent_columns(readings)}
    if kind == "kpca":
        return _fit_kernel_components(readings)
    return fit_principal_components(readings, 0.9 if kind == "pca" else 0.9999)


def apply_reduction(state: Arrays, readings: np.ndarray) -> np.ndarray:
    """Return (rows, features): the result of each step for which `state` has arrays."""
    x = readings[:, state["columns"]] if "columns" in state else readings
    if "subtract_median" in state:
        x = x - np.median(x, axis=1, keepdims=True)
    if "support" in state:
        x = np.exp(-compute_squared_distances(x, state["support"]) / state["width"])
    x = x - state["mean"] if "mean" in state else x
    x = x / state["scale"] if "scale" in state else x
    return np.asarray(x @ state["matrix"] if "matrix" in state else x, np.float32)


def sample_evenly(rows: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced rows."""
    return rows if len(rows) <= max_count else rows[np.linspace(0, len(rows) - 1, max_count).astype(int)]


def fit_standardisation(x: np.ndarray) -> Arrays:
    """Fit each column's mean and standard deviation. A constant column is scaled by its magnitude."""
    mean = x.mean(axis=0, dtype=float)
    std = x.std(axis=0, dtype=float)
    is_constant = std <= 1e-7 * np.abs(mean)
    scale = np.where(is_constant, np.where(mean == 0, 1, np.abs(mean)), std)
    return {"mean": mean.astype(np.float32), "scale": scale.astype(np.float32)}


def compute_squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return (rows of a, rows of b). Centring first limits the cancellation in the expanded square."""
    centre = b.mean(axis=0)
    a = a - centre
    b = b - centre
    return np.maximum(np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", b, b) - 2 * a @ b.T, 0)


def fit_principal_components(x: np.ndarray, variance_fraction: float, max_count: int | None = None) -> Arrays:
    """Fit the fewest components that explain `variance_fraction`, from the smaller Gram matrix.

    scikit-learn's exact PCA decomposes wide data itself, which is far slower (`benchmarks/training.py`).
    """
    mean = x.mean(axis=0, dtype=float).astype(np.float32)
    centred = x - mean
    is_wide = x.shape[1] > len(x)
    gram = centred @ centred.T if is_wide else centred.T.astype(float) @ centred
    variances, vectors = (array[..., ::-1] for array in eigh(gram.astype(float), driver="evd"))
    required_count = (
        int(np.searchsorted(np.cumsum(variances.clip(0)), variance_fraction * np.trace(gram))) + 1
    )
    rank = int((variances > 1e-7 * variances[0]).sum())
    count = max(1, min(required_count, max_count or len(x), rank))
    matrix = vectors[:, :count].astype(np.float32)
    if is_wide:
        matrix = centred.T @ matrix / np.sqrt(variances[:count].clip(1e-30), dtype=np.float32)
    return {"mean": mean, "matrix": matrix}


def _fit_kernel_components(x: np.ndarray) -> Arrays:
    """Fit kernel PCA (Schölkopf et al., 1998) with a Gaussian kernel as wide as the mean squared distance."""
    from sklearn.decomposition import KernelPCA

    distances = compute_squared_distances(x, x).astype(float)
    width = max(distances.mean(), 1e-30)
    kernel = np.exp(-distances / width)
    model = KernelPCA(KERNEL_COMPONENTS, kernel="precomputed", eigen_solver="dense").fit(kernel)
    matrix = (model.eigenvectors_ - model.eigenvectors_.mean(axis=0)) / np.sqrt(model.eigenvalues_.clip(1e-9))
    return {"support": x, "width": np.array([width]), "mean": kernel.mean(axis=0), "matrix": matrix}


def _select_independent_columns(x: np.ndarray) -> np.ndarray:
    """Return the lines, from the lowest up, that raise the numerical rank of those selected so far.

    Gram-Schmidt tests each line without a new decomposition. At most half as many lines as rows are
    selected, so that the within-class covariance is invertible.
    """
    columns = np.ascontiguousarray((x - x.mean(axis=0, dtype=float)).T)
    basis = np.empty((max(1, len(x) // 2), len(x)))
    selected: list[int] = []
    for index, column in enumerate(columns):
        residual = column - (basis[: len(selected)] @ column) @ basis[: len(selected)]
        if (norm := np.linalg.norm(residual)) > RANK_TOLERANCE * np.linalg.norm(column):
            basis[len(selected)] = residual / norm
            selected.append(index)
            if len(selected) == len(basis):
                break
    return np.array(selected or [0])
