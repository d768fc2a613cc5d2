"""The numeric phase of a multifrontal factorisation A = L S Lᵀ, where S is diagonal with entries ±1.

There is no pivoting, which suits stiffness matrices: they are positive definite, or have a few negative
eigenvalues past a limit point. By Sylvester's law of inertia, S counts those.

Fronts are too small for BLAS to be efficient, so their products use SIMD lanes. These read and write back up
to 15 values past the end of a column, so every array is padded. Panels are column-major, and their strict
upper triangle is unused. Unsigned indices avoid numba's wraparound check and let loops vectorise.
"""

from collections.abc import Callable

import numpy as np
from numba import uint64
from scipy.sparse import bsr_array

from eigentwin.mechanics.arrays import Array, Index, Mask
from eigentwin.mechanics.kernels import kernel
from eigentwin.mechanics.linalg.blocks import multiply_tile
from eigentwin.mechanics.linalg.elimination import BLOCK, Fronts, locate_rows
from eigentwin.mechanics.linalg.lanes import PREFETCH_DISTANCE, WIDTH, as_lanes, load, prefetch, store


class Factor:
    """The factorisation of a symmetric sparse matrix of 6 × 6 blocks.

    Args:
        fronts: the symbolic factorisation of the matrix's sparsity pattern.
        free: (nodes, 6), the unknown DOFs. Other rows and columns are omitted, and solutions are zero there.
        shift: σ and a matrix M with the same pattern, to factorise `matrix` − σ M.
    """

    def __init__(
        self, fronts: Fronts, matrix: bsr_array, free: Mask, shift: tuple[float, bsr_array] | None = None
    ) -> None:
        self._fronts = fronts
        self._free = free
        self._panels = np.empty(fronts.panel_start[-1] + WIDTH)
        self._signs = np.ones(free.size)
        pivot_counts = BLOCK * np.diff(fronts.pivot_start)
        self._max_front_size = int((pivot_counts + BLOCK * np.diff(fronts.border_start)).max())
        work = np.zeros(fronts.work_size + WIDTH)
        packed = np.zeros(self._max_front_size * pivot_counts.max() + WIDTH)
        sigma, shift_matrix = shift if shift and shift[0] else (0.0, matrix)
        system = (matrix.indptr, matrix.indices, matrix.data, float(sigma), shift_matrix.data, free)
        _factorise(fronts, system, self._panels, self._signs, work, packed)

    @property
    def negative(self) -> int:
        """The number of eigenvalues that are not positive."""
        return int(np.count_nonzero(self._signs < 0))

    def solve_lower(self, vectors: Array) -> Array:
        """Return L⁻¹ vectors, in elimination order. `vectors` is (DOFs,) or a block (DOFs, 16)."""
        return self._run_substitution(_substitute_forward, vectors)

    def solve_upper(self, vectors: Array) -> Array:
        """Return L⁻ᵀ vectors, in node order: the transpose of `solve_lower`."""
        return self._run_substitution(_substitute_backward, vectors)

    def solve(self, vector: Array) -> Array:
        """Return A⁻¹ vector, in the shape of `vector`."""
        return self.solve_upper(self._signs * self.solve_lower(vector.ravel())).reshape(vector.shape)

    def _run_substitution(self, substitute: Callable[..., None], vectors: Array) -> Array:
        dof_count = self._free.size
        if vectors.shape not in ((dof_count,), (dof_count, WIDTH)):
            raise ValueError(
                f"vectors must have shape ({dof_count},) or ({dof_count}, {WIDTH}); got {vectors.shape}."
            )
        result = np.empty(vectors.shape)
        scratch = np.empty((self._max_front_size, *vectors.shape[1:]))
        substitute(
            self._fronts, self._panels, self._free, np.require(vectors, float, ["C", "W"]), result, scratch
        )
        return result


@kernel(forceinline=True)
def _get_front_shape(fronts: Fronts, front: int) -> tuple[int, int]:
    """Return the front's numbers of pivots and of rows, in DOFs."""
    pivot_count = BLOCK * (fronts.pivot_start[front + 1] - fronts.pivot_start[front])
    return pivot_count, pivot_count + BLOCK * (fronts.border_start[front + 1] - fronts.border_start[front])


@kernel()
def _factorise(
    fronts: Fronts, system: tuple, panels: Array, signs: Array, work: Array, packed: Array
) -> None:
    local_row = np.empty(len(fronts.order), np.int64)
    for front in range(len(fronts.first_child)):
        pivot_count, row_count = _get_front_shape(fronts, front)
        panel = panels[fronts.panel_start[front] :]
        update = work[fronts.update_start[front] :]
        front_signs = signs[BLOCK * fronts.pivot_start[front] :]
        locate_rows(fronts, front, local_row)
        _assemble_panel(fronts, front, system, local_row, panel)
        _add_child_updates(fronts, front, work, panel, 0, pivot_count // BLOCK)
        _factorise_panel(panel, pivot_count, row_count, front_signs, packed)
        _compute_schur_complement(panel, pivot_count, row_count, front_signs, packed, update)
        _add_child_updates(fronts, front, work, update, pivot_count // BLOCK, row_count // BLOCK)


@kernel()
def _assemble_panel(fronts: Fronts, front: int, system: tuple, local_row: Index, panel: Array) -> None:
    """Copy the front's pivot columns from the sparse matrix. A constrained DOF gets a unit diagonal."""
    indptr, indices, data, sigma, shift_data, free = system
    pivot_count, row_count = _get_front_shape(fronts, front)
    for i in range(uint64(pivot_count * row_count)):
        panel[i] = 0.0
    for column in range(pivot_count // BLOCK):
        rank = fronts.pivot_start[front] + column
        node = fronts.order[rank]
        for entry in range(uint64(indptr[node]), uint64(indptr[node + 1])):
            neighbour = indices[entry]
            if fronts.rank[neighbour] < rank:
                continue
            offset = BLOCK * (column * row_count + local_row[fronts.rank[neighbour]])
            for i in range(BLOCK):
                if free[node, i]:
                    for j in range(BLOCK):
                        value = data[entry, i, j] - sigma * shift_data[entry, i, j]
                        panel[uint64(offset + i * row_count + j)] = value if free[neighbour, j] else 0.0
                elif neighbour == node:
                    panel[offset + i * row_count + i] = 1.0


@kernel()
def _add_child_updates(fronts: Fronts, front: int, work: Array, target: Array, start: int, stop: int) -> None:
    """Extend-add the children's Schur complements to the front's block columns from `start` to `stop`.

    `target` is column-major, and begins at the diagonal of block column `start`.
    """
    _, row_count = _get_front_shape(fronts, front)
    target_stride = row_count - BLOCK * start
    child = fronts.first_child[front]
    while child >= 0:
        parent_rows = fronts.parent_row[fronts.border_start[child] : fronts.border_start[child + 1]]
        size = len(parent_rows)
        run_start = 0
        while run_start < size:  # each run of rows is contiguous in the parent too
            run_stop = run_start + 1
            while run_stop < size and parent_rows[run_stop] == parent_rows[run_stop - 1] + 1:
                run_stop += 1
            for column in range(run_stop):
                if not start <= parent_rows[column] < stop:
                    continue
                first_row = max(run_start, column)
                source_offset = fronts.update_start[child] + BLOCK * (BLOCK * column * size + first_row)
                target_offset = BLOCK * (
                    (parent_rows[column] - start) * target_stride + parent_rows[first_row] - start
                )
                length = BLOCK * (run_stop - first_row)
                for k in range(0, length, WIDTH):
                    for i in range(BLOCK):
                        source_index = source_offset + i * BLOCK * size + k
                        target_index = target_offset + i * target_stride + k
                        store(
                            target,
                            target_index,
                            load(target, target_index) + load(work, source_index),
                            length - k,
                        )
            run_start = run_stop
        child = fronts.next_sibling[child]


@kernel(error_model="numpy")
def _factorise_panel(panel: Array, pivot_count: int, row_count: int, signs: Array, packed: Array) -> None:
    """Overwrite the pivot columns with those of L, by left-looking elimination of six columns at a time."""
    for j in range(0, pivot_count, BLOCK):
        for k in range(j):
            store(packed, BLOCK * k, -signs[k] * load(panel, k * row_count + j), WIDTH)
        for i in range(j, row_count if j else 0, WIDTH):
            tile = multiply_tile(packed, (0, 1, BLOCK), panel, (i, row_count), j)
            for k in range(BLOCK):
                index = (j + k) * row_count + i
                store(panel, index, load(panel, index) + tile[k], row_count - i)
        for k in range(j, j + BLOCK):
            pivot = panel[uint64(k * row_count + k)]
            for previous in range(j, k):
                packed[previous - j] = signs[previous] * panel[uint64(previous * row_count + k)]
                pivot -= packed[previous - j] * panel[uint64(previous * row_count + k)]
            signs[k] = 1.0 if pivot > 0 else -1.0
            scale = signs[k] / np.sqrt(abs(pivot))
            for i in range(j, row_count, WIDTH):
                column = load(panel, k * row_count + i)
                for previous in range(j, k):
                    column -= packed[uint64(previous - j)] * load(panel, previous * row_count + i)
                store(panel, k * row_count + i, scale * column, row_count - i)


@kernel()
def _compute_schur_complement(
    panel: Array, pivot_count: int, row_count: int, signs: Array, packed: Array, update: Array
) -> None:
    """Write the lower triangle of −B S Bᵀ to `update`, where B is the panel below its pivot rows."""
    size = row_count - pivot_count
    for j in range(0, size, BLOCK):
        for k in range(pivot_count):
            signed = -signs[k] * load(panel, k * row_count + pivot_count + j)
            store(packed, j * pivot_count + BLOCK * k, signed, WIDTH)
    for i in range(0, size, WIDTH):
        for j in range(0, min(i + WIDTH, size), BLOCK):
            tile = multiply_tile(
                packed, (j * pivot_count, 1, BLOCK), panel, (pivot_count + i, row_count), pivot_count
            )
            for k in range(BLOCK):
                store(update, (j + k) * size + i, tile[k], size - i)


@kernel(fastmath={"contract", "reassoc"}, error_model="numpy")
def _substitute_forward(
    fronts: Fronts, panels: Array, free: Mask, vectors: Array, result: Array, scratch: Array
) -> None:
    rhs = as_lanes(vectors)
    solution = as_lanes(result)
    local = as_lanes(scratch)  # the rows of the current front
    for rank, node in enumerate(fronts.order):
        for i in range(BLOCK):
            solution[uint64(BLOCK * rank + i)] = rhs[uint64(BLOCK * node + i)] if free[node, i] else 0.0
    for front in range(len(fronts.first_child)):
        pivot_count, row_count = _get_front_shape(fronts, front)
        first_dof = BLOCK * fronts.pivot_start[front]
        for i in range(row_count):
            local[i] = solution[uint64(first_dof + i)] if i < pivot_count else 0.0
        for j in range(0, pivot_count, BLOCK):
            block_offset = fronts.panel_start[front] + j * row_count
            for k in range(j, j + BLOCK):
                column_offset = block_offset + (k - j) * row_count
                solution[uint64(first_dof + k)] = local[k] = local[k] * (
                    1 / panels[uint64(column_offset + k)]
                )
                for i in range(k + 1, j + BLOCK):
                    local[uint64(i)] -= panels[uint64(column_offset + i)] * local[k]
            solved = (local[j], local[j + 1], local[j + 2], local[j + 3], local[j + 4], local[j + 5])
            for i in range(uint64(j + BLOCK), uint64(row_count)):
                if vectors.ndim > 1:
                    prefetch(panels, block_offset + PREFETCH_DISTANCE + BLOCK * np.intp(i))
                remainder = local[i]
                for k in range(BLOCK):
                    remainder -= panels[uint64(block_offset + k * row_count) + i] * solved[k]
                local[i] = remainder
        for border_row in range(fronts.border_start[front + 1] - fronts.border_start[front]):
            dof = BLOCK * fronts.border[fronts.border_start[front] + border_row]
            for i in range(BLOCK):
                solution[uint64(dof + i)] += local[uint64(pivot_count + BLOCK * border_row + i)]


@kernel(fastmath={"contract", "reassoc"}, error_model="numpy")
def _substitute_backward(
    fronts: Fronts, panels: Array, free: Mask, vectors: Array, result: Array, scratch: Array
) -> None:
    rhs = as_lanes(vectors)
    solution = as_lanes(result)
    local = as_lanes(scratch)  # the rows of the current front
    for front in range(len(fronts.first_child) - 1, -1, -1):
        pivot_count, row_count = _get_front_shape(fronts, front)
        first_rank = fronts.pivot_start[front]
        for border_row in range(fronts.border_start[front + 1] - fronts.border_start[front]):
            dof = BLOCK * fronts.order[fronts.border[fronts.border_start[front] + border_row]]
            for i in range(BLOCK):
                local[uint64(pivot_count + BLOCK * border_row + i)] = solution[uint64(dof + i)]
        for j in range(pivot_count - BLOCK, -1, -BLOCK):
            block_offset = fronts.panel_start[front] + j * row_count
            node = fronts.order[first_rank + j // BLOCK]
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = 0.0
            for i in range(uint64(j + BLOCK), uint64(row_count)):
                if vectors.ndim > 1:
                    prefetch(panels, block_offset - PREFETCH_DISTANCE - BLOCK * np.intp(i))
                sum0 += panels[uint64(block_offset) + i] * local[i]
                sum1 += panels[uint64(block_offset + row_count) + i] * local[i]
                sum2 += panels[uint64(block_offset + 2 * row_count) + i] * local[i]
                sum3 += panels[uint64(block_offset + 3 * row_count) + i] * local[i]
                sum4 += panels[uint64(block_offset + 4 * row_count) + i] * local[i]
                sum5 += panels[uint64(block_offset + 5 * row_count) + i] * local[i]
            sums = (sum0, sum1, sum2, sum3, sum4, sum5)
            for k in range(BLOCK - 1, -1, -1):
                column_offset = block_offset + k * row_count + j
                value = rhs[uint64(BLOCK * first_rank + j + k)] - sums[k]
                for i in range(k + 1, BLOCK):
                    value -= panels[uint64(column_offset + i)] * local[uint64(j + i)]
                value = value * (1 / panels[uint64(column_offset + k)]) if free[node, k] else 0.0
                solution[uint64(BLOCK * node + k)] = local[uint64(j + k)] = value
