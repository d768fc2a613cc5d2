"""Products of a sparse matrix of 6 × 6 blocks with blocks of 16 vectors."""

import numpy as np
from scipy.sparse import bsr_array

from eigentwin.mechanics.arrays import Array, Index
from eigentwin.mechanics.kernels import kernel
from eigentwin.mechanics.linalg.blocks import compute_gram
from eigentwin.mechanics.linalg.lanes import PREFETCH_DISTANCE, WIDTH, as_lanes, prefetch


def multiply(matrix: bsr_array, block: Array) -> Array:
    """Return matrix @ block, for a `block` (DOFs, 16)."""
    expected = (matrix.shape[1], WIDTH)
    if block.shape != expected:
        raise ValueError(f"block must have shape {expected}; got {block.shape}.")
    return _multiply_bsr(matrix.indptr, matrix.indices, matrix.data, block)


def as_blocks(vectors: Array) -> list[Array]:
    """Split `vectors` (count, DOFs) into blocks (DOFs, 16). The last block is padded with zeros."""
    padded = np.pad(vectors, ((0, -len(vectors) % WIDTH), (0, 0)))
    return [np.ascontiguousarray(chunk.T) for chunk in padded.reshape(-1, WIDTH, vectors.shape[1])]


def project(matrix: bsr_array, blocks: list[Array]) -> Array:
    """Return Vᵀ matrix V, (16 × blocks, 16 × blocks), for a symmetric `matrix` and the `blocks` of V."""
    projection = np.zeros((len(blocks), WIDTH, len(blocks), WIDTH))
    for i, block in enumerate(blocks):
        product = multiply(matrix, block)
        for j in range(i + 1):
            projection[i, :, j] = compute_gram(product, blocks[j])
            projection[j, :, i] = projection[i, :, j].T
    return projection.reshape(WIDTH * len(blocks), -1)


@kernel()
def _multiply_bsr(indptr: Index, indices: Index, data: Array, block: Array) -> Array:
    product = np.empty_like(block)
    block_rows = as_lanes(block)
    product_rows = as_lanes(product)
    flat_data = data.ravel()
    for node in range(len(indptr) - 1):
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = 0.0
        for entry in range(np.uintp(indptr[node]), np.uintp(indptr[node + 1])):
            for j in range(6):
                prefetch(flat_data, 36 * np.intp(entry) + 6 * j + PREFETCH_DISTANCE)
                row = block_rows[np.uintp(6 * indices[entry] + j)]
                sum0 += data[entry, 0, j] * row
                sum1 += data[entry, 1, j] * row
                sum2 += data[entry, 2, j] * row
                sum3 += data[entry, 3, j] * row
                sum4 += data[entry, 4, j] * row
                sum5 += data[entry, 5, j] * row
        sums = (sum0, sum1, sum2, sum3, sum4, sum5)
        for i in range(6):
            product_rows[6 * node + i] = sums[i]
    return product
