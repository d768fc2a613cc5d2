"""Parameter subset selection by SVD-QR: Noever-Castelos et al., Wind Energy Science 7 (2022), section 2.3."""

import numpy as np


def select_by_svd_qr(total_indices: np.ndarray, energy: float) -> np.ndarray:
    """Return the columns of `total_indices` (outputs, parameters) that span its leading singular vectors.

    Their number is that of the fewest singular values whose squares sum to the fraction `energy`. The paper
    pivots on the whole of V, whose columns all have norm 1, so its order is arbitrary. This pivots on the
    leading singular vectors alone, as in Golub and Van Loan's subset selection.
    """
    from scipy.linalg import qr

    if not total_indices.any():
        return np.zeros(0, int)
    _, singular_values, right_vectors = np.linalg.svd(total_indices, full_matrices=False)
    cumulative_energy = np.cumsum(singular_values**2)
    rank = 1 + np.searchsorted(cumulative_energy, energy * cumulative_energy[-1])
    _, pivots = qr(right_vectors[:rank], mode="r", pivoting=True)
    return pivots[:rank]
