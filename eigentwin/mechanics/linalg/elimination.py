"""The symbolic phase of a multifrontal factorisation: ordering, fronts and storage, from the node graph.

Liu, "The multifrontal method for sparse matrix solution", SIAM Review 34, 1992. METIS gives the nested
dissection ordering. Small fronts are amalgamated with their parents, so that dense products are efficient.
A node's rank is its index in the elimination order.
"""

from typing import NamedTuple

import numpy as np
import pymetis
from scipy.sparse import csr_array

from eigentwin.mechanics.arrays import Index
from eigentwin.mechanics.kernels import kernel

BLOCK = 6  # degrees of freedom per node
SMALL_FRONT_PIVOTS = 2  # in nodes: fronts are always amalgamated up to this size
MAX_PADDING_FRACTION = 0.04  # and beyond it while explicit zeros are at most this fraction of the panel
MAX_PIVOTS = 32  # in nodes: 16 rows of a wider panel would not fit in the L1 cache


class Fronts(NamedTuple):
    """The assembly tree of dense frontal matrices, in postorder.

    Attributes:
        order: (nodes,), the node of each rank.
        rank: (nodes,), the inverse of `order`.
        pivot_start: (fronts + 1,). Front f eliminates the ranks from pivot_start[f] to pivot_start[f + 1].
        border: the ranks that each front updates but does not eliminate, ascending within a front.
        border_start: (fronts + 1,), each front's offset in `border`.
        parent_row: for each entry of `border`, its block row in the parent's front.
        first_child: (fronts,), the head of each front's linked list of children, or -1.
        next_sibling: (fronts,), the links of those lists, ended by -1.
        panel_start: (fronts + 1,), the offset of each front's columns in the factor.
        update_start: (fronts,), the offset of each front's Schur complement in the work array.
        work_size: the length of the work array.
    """

    order: Index
    rank: Index
    pivot_start: Index
    border: Index
    border_start: Index
    parent_row: Index
    first_child: Index
    next_sibling: Index
    panel_start: Index
    update_start: Index
    work_size: int


def build_fronts(pattern: csr_array) -> Fronts:
    """Plan the factorisation of any symmetric block matrix with the sparsity `pattern` (nodes, nodes)."""
    graph = csr_array(pattern, copy=True)
    graph.setdiag(0)
    graph.eliminate_zeros()
    indptr = graph.indptr.astype(np.int64)
    indices = graph.indices.astype(np.int64)
    dissection = np.asarray(pymetis.nested_dissection(pymetis.CSRAdjacency(indptr, indices))[0], np.int64)
    tree, column_counts = _build_elimination_tree(indptr, indices, dissection, np.argsort(dissection))
    representative, postorder_stop = _merge_fronts(tree, column_counts)

    postorder = np.argsort(postorder_stop[representative], kind="stable")
    order = dissection[postorder]
    pivot_stop, front_index = np.unique(postorder_stop[representative], return_inverse=True)
    last_pivots = postorder[pivot_stop - 1]
    parent = np.where(tree[last_pivots] < 0, -1, front_index[tree[last_pivots]])
    pivot_start = np.r_[0, pivot_stop]
    pivot_counts = np.diff(pivot_start)
    border_counts = column_counts[last_pivots]
    border_start = np.r_[0, np.cumsum(border_counts)]
    first_child, next_sibling, update_start, work_size = _allocate_updates(
        parent, (BLOCK * border_counts) ** 2
    )
    fronts = Fronts(
        order=order,
        rank=np.argsort(order),
        pivot_start=pivot_start,
        border=np.empty(border_start[-1], np.int64),
        border_start=border_start,
        parent_row=np.empty(border_start[-1], np.int64),
        first_child=first_child,
        next_sibling=next_sibling,
        panel_start=np.r_[0, np.cumsum(BLOCK**2 * pivot_counts * (pivot_counts + border_counts))],
        update_start=update_start,
        work_size=work_size,
    )
    _fill_borders(fronts, indptr, indices)
    return fronts


@kernel()
def _build_elimination_tree(indptr: Index, indices: Index, order: Index, rank: Index) -> tuple[Index, Index]:
    """Return each rank's parent, and the number of blocks below the diagonal in its column of the factor."""
    node_count = len(order)
    parent = np.full(node_count, -1)
    visited_by = np.full(node_count, -1)
    column_counts = np.zeros(node_count, np.int64)
    for row in range(node_count):
        visited_by[row] = row
        for entry in range(indptr[order[row]], indptr[order[row] + 1]):
            column = rank[indices[entry]]
            while column < row and visited_by[column] != row:
                visited_by[column] = row
                column_counts[column] += 1
                if parent[column] < 0:
                    parent[column] = row
                column = parent[column]
    return parent, column_counts


@kernel()
def _merge_fronts(parent: Index, column_counts: Index) -> tuple[Index, Index]:
    """Amalgamate the elimination tree into relaxed supernodes.

    Returns each rank's representative, which is the highest rank of its front, and for each representative
    the index at which its front ends in a postorder.
    """
    node_count = len(parent)
    pivot_counts = np.ones(node_count, np.int64)
    subtree_sizes = np.ones(node_count, np.int64)
    padding = np.zeros(node_count, np.int64)
    is_merged = np.zeros(node_count, np.bool_)
    for child in range(node_count):
        target = parent[child]
        if target < 0:
            continue
        subtree_sizes[target] += subtree_sizes[child]
        merged_pivots = pivot_counts[child] + pivot_counts[target]
        added_padding = pivot_counts[child] * (
            pivot_counts[target] + column_counts[target] - column_counts[child]
        )
        merged_padding = padding[child] + padding[target] + added_padding
        max_padding = MAX_PADDING_FRACTION * merged_pivots * (merged_pivots / 2 + column_counts[target])
        is_dense = added_padding == 0 or merged_padding <= max_padding
        if merged_pivots <= SMALL_FRONT_PIVOTS or (is_dense and merged_pivots <= MAX_PIVOTS):
            is_merged[child] = True
            pivot_counts[target] = merged_pivots
            padding[target] = merged_padding

    representative = np.arange(node_count)
    postorder_stop = np.zeros(node_count, np.int64)
    cursor = np.zeros(node_count + 1, np.int64)  # the extra entry is the parent of all roots
    cursor[node_count] = node_count
    for child in range(node_count - 1, -1, -1):
        target = node_count if parent[child] < 0 else representative[parent[child]]
        if is_merged[child]:
            representative[child] = target
        else:
            postorder_stop[child] = cursor[target]
            cursor[target] -= subtree_sizes[child]
            cursor[child] = postorder_stop[child] - pivot_counts[child]
    return representative, postorder_stop


@kernel()
def _allocate_updates(parent: Index, update_sizes: Index) -> tuple[Index, Index, Index, int]:
    """Return `first_child`, `next_sibling`, `update_start` and `work_size` of `Fronts`.

    Even and odd tree levels use separate stacks, so that a front never overwrites its children's updates.
    """
    front_count = len(parent)
    first_child = np.full(front_count, -1)
    next_sibling = np.full(front_count, -1)
    parity = np.zeros(front_count, np.int64)
    for front in range(front_count - 1, -1, -1):
        if parent[front] >= 0:
            next_sibling[front] = first_child[parent[front]]
            first_child[parent[front]] = front
            parity[front] = 1 - parity[parent[front]]
    offsets = np.zeros(front_count, np.int64)
    stack_sizes = np.zeros(2, np.int64)
    peak_sizes = np.zeros(2, np.int64)
    for front in range(front_count):
        stack = parity[front]
        offsets[front] = stack_sizes[stack]
        stack_sizes[stack] += update_sizes[front]
        peak_sizes[stack] = max(peak_sizes[stack], stack_sizes[stack])
        if first_child[front] >= 0:
            stack_sizes[1 - stack] = offsets[first_child[front]]
    return first_child, next_sibling, offsets + parity * peak_sizes[0], peak_sizes[0] + peak_sizes[1]


@kernel()
def locate_rows(fronts: Fronts, front: int, local_row: Index) -> None:
    """Set local_row[rank] to the block row of each rank in `front`. Other entries are unchanged."""
    pivot_count = fronts.pivot_start[front + 1] - fronts.pivot_start[front]
    for k in range(pivot_count):
        local_row[fronts.pivot_start[front] + k] = k
    for k in range(fronts.border_start[front], fronts.border_start[front + 1]):
        local_row[fronts.border[k]] = pivot_count + k - fronts.border_start[front]


@kernel()
def _fill_borders(fronts: Fronts, indptr: Index, indices: Index) -> None:
    """Fill `fronts.border`, from each front's neighbours and its children's borders, and `parent_row`."""
    border = fronts.border
    border_start = fronts.border_start
    visited_by = np.full(len(fronts.order), -1)
    local_row = np.empty(len(fronts.order), np.int64)
    for front in range(len(fronts.first_child)):
        pivot_stop = fronts.pivot_start[front + 1]
        cursor = border_start[front]
        for node in fronts.order[fronts.pivot_start[front] : pivot_stop]:
            for entry in range(indptr[node], indptr[node + 1]):
                rank = fronts.rank[indices[entry]]
                if rank >= pivot_stop and visited_by[rank] != front:
                    visited_by[rank] = front
                    border[cursor] = rank
                    cursor += 1
        child = fronts.first_child[front]
        while child >= 0:
            for rank in border[border_start[child] : border_start[child + 1]]:
                if rank >= pivot_stop and visited_by[rank] != front:
                    visited_by[rank] = front
                    border[cursor] = rank
                    cursor += 1
            child = fronts.next_sibling[child]
        border[border_start[front] : cursor].sort()
        locate_rows(fronts, front, local_row)
        child = fronts.first_child[front]
        while child >= 0:
            for k in range(border_start[child], border_start[child + 1]):
                fronts.parent_row[k] = local_row[border[k]]
            child = fronts.next_sibling[child]
