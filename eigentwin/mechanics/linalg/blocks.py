"""Dense products of blocks of 16 vectors, (rows, 16), where the row count is a multiple of six.

At this size, a call to BLAS or LAPACK takes three times as long as these loops. Accumulators are separate
scalars (sum0, sum1, ...) so that they stay in registers.
"""

import numpy as np

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.kernels import kernel
from eigentwin.mechanics.linalg.lanes import WIDTH, as_lanes, load

_CHUNK_ROWS = 96  # a chunk of two blocks fits in the L1 cache


@kernel(forceinline=True)
def multiply_tile(
    left: Array, left_layout: tuple[int, int, int], right: Array, right_layout: tuple[int, int], depth: int
) -> tuple:
    """Return a 6 × 16 tile of the product Σₖ left[i, k] right[k, :], for k below `depth`, as six lanes.

    Args:
        left: a flat array.
        left_layout: the offset of left[0, 0], and the strides of i and of k.
        right: a flat array.
        right_layout: the offset of right[0, 0], and the stride of k.
    """
    left_offset, row_stride, left_stride = left_layout
    right_offset, right_stride = right_layout
    sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = 0.0
    for k in range(depth):
        right_row = load(right, right_offset + k * right_stride)
        index = left_offset + k * left_stride
        sum0 += left[np.uintp(index)] * right_row
        sum1 += left[np.uintp(index + row_stride)] * right_row
        sum2 += left[np.uintp(index + 2 * row_stride)] * right_row
        sum3 += left[np.uintp(index + 3 * row_stride)] * right_row
        sum4 += left[np.uintp(index + 4 * row_stride)] * right_row
        sum5 += left[np.uintp(index + 5 * row_stride)] * right_row
    return sum0, sum1, sum2, sum3, sum4, sum5


@kernel()
def compute_gram(left: Array, right: Array, column_count: int = WIDTH) -> Array:
    """Return leftᵀ right, (16, 16). `left` must be zero beyond its first `column_count` columns."""
    gram = np.zeros((WIDTH, WIDTH))
    right_rows = as_lanes(right)
    gram_rows = as_lanes(gram)
    for start in range(0, len(left), _CHUNK_ROWS):
        for i in range(0, column_count, 4):
            sum0 = gram_rows[i]
            sum1 = gram_rows[i + 1]
            sum2 = gram_rows[i + 2]
            sum3 = gram_rows[i + 3]
            for row in range(np.uintp(start), np.uintp(min(start + _CHUNK_ROWS, len(left)))):
                sum0 += left[row, i] * right_rows[row]
                sum1 += left[row, i + 1] * right_rows[row]
                sum2 += left[row, i + 2] * right_rows[row]
                sum3 += left[row, i + 3] * right_rows[row]
            gram_rows[i] = sum0
            gram_rows[i + 1] = sum1
            gram_rows[i + 2] = sum2
            gram_rows[i + 3] = sum3
    return gram


@kernel()
def combine_columns(
    block: Array, coefficients: Array, out: Array, column_count: int = WIDTH, accumulate: bool = False
) -> None:
    """Write block[:, :column_count] @ coefficients[:column_count] to `out`, or add it if `accumulate`.

    `coefficients` is (16, 16). `out` may be `block` itself.
    """
    flat_block = block.ravel()
    flat_coefficients = coefficients.ravel()
    out_rows = as_lanes(out)
    for row in range(0, len(block), 6):
        tile = multiply_tile(flat_block, (WIDTH * row, WIDTH, 1), flat_coefficients, (0, WIDTH), column_count)
        for i in range(6):
            out_rows[row + i] = tile[i] + out_rows[row + i] if accumulate else tile[i]


@kernel()
def compute_column_dots(left: Array, right: Array) -> Array:
    """Return the diagonal (16,) of leftᵀ right."""
    left_rows = as_lanes(left)
    right_rows = as_lanes(right)
    total = 0.0
    for row in range(len(left)):
        total += left_rows[row] * right_rows[row]
    result = np.empty((1, WIDTH))
    as_lanes(result)[0] = total
    return result[0]


@kernel(error_model="numpy")
def orthonormalise(block: Array, weighted: Array, column_count: int = WIDTH) -> None:
    """M-orthonormalise `block` in place by Cholesky QR, and update `weighted`, which is M `block`.

    Both become NaN if M is not positive definite.
    """
    gram = compute_gram(block, weighted, column_count)
    inverse_factor = np.zeros((WIDTH, WIDTH))
    for i in range(column_count):
        inverse_factor[i, i] = 1.0
    gram_rows = as_lanes(gram)
    inverse_rows = as_lanes(inverse_factor)
    for i in range(column_count):
        scale = 1 / np.sqrt(gram[i, i])
        factor_row = scale * gram_rows[i]
        inverse_rows[i] *= scale
        for k in range(i + 1, column_count):
            multiplier = scale * gram[i, k]
            gram_rows[k] -= multiplier * factor_row
            inverse_rows[k] -= multiplier * inverse_rows[i]
    coefficients = np.ascontiguousarray(inverse_factor.T)
    combine_columns(block, coefficients, block, column_count)
    combine_columns(weighted, coefficients, weighted, column_count)
