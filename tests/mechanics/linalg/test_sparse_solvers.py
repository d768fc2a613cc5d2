import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, sparse

from eigentwin.mechanics.linalg.elimination import build_fronts
from eigentwin.mechanics.linalg.lanczos import IndefiniteError, solve_lowest_eigenpairs
from eigentwin.mechanics.linalg.multifrontal import Factor


def draw_random_graph(rng, nodes, degree):
    edges = rng.random((nodes, nodes)) < degree / nodes / 2
    return edges | edges.T | np.eye(nodes, dtype=bool)


def to_block_sparse(dense, graph):
    pattern = sparse.csr_array(graph)
    blocks = dense.reshape(len(graph), 6, len(graph), 6).swapaxes(1, 2)[graph]
    return sparse.bsr_array((blocks, pattern.indices, pattern.indptr), shape=dense.shape)


def draw_dominant_matrix(rng, graph, negative_fraction=0.0):
    dense = rng.standard_normal((6 * len(graph),) * 2) * np.kron(graph, np.ones((6, 6)))
    dense += dense.T
    signs = np.where(rng.random(len(dense)) < negative_fraction, -1, 1)
    return dense + np.diag(signs * (1 + 2 * abs(dense).sum(axis=1)))


@given(
    st.integers(0, 99), st.integers(1, 60), st.sampled_from([0, 1, 4, 12]), st.sampled_from([0, 0.02, 0.5])
)
def test_solution_and_inertia_match_dense_algebra(seed, nodes, degree, negative_fraction):
    rng = np.random.default_rng(seed)
    graph = draw_random_graph(rng, nodes, degree)
    dense = draw_dominant_matrix(rng, graph, negative_fraction)
    free = rng.random((nodes, 6)) < 0.8
    load = rng.random((nodes, 6))
    factor = Factor(build_fronts(sparse.csr_array(graph)), to_block_sparse(dense, graph), free)
    reduced = dense[np.ix_(free.ravel(), free.ravel())]
    expected = np.zeros((nodes, 6))
    expected[free] = np.linalg.solve(reduced, load[free])
    assert_allclose(factor.solve(load), expected, atol=1e-12)
    block = rng.random((6 * nodes, 16))
    for substitute in (factor.solve_lower, factor.solve_upper):
        assert_allclose(substitute(block).T, [substitute(vector) for vector in block.T], atol=1e-12)
    assert factor.negative == (np.linalg.eigvalsh(reduced) < 0).sum()


@pytest.mark.parametrize("units", [1e-20, 1.0, 1e20])
@pytest.mark.parametrize("copies", [1, 5, 20])
def test_every_copy_of_a_repeated_eigenvalue_is_found(copies, units):
    rng = np.random.default_rng(1)
    component = draw_random_graph(rng, 60 // copies, 4)
    graph = np.kron(np.eye(copies), component).astype(bool)
    stiffness, mass = (
        np.kron(np.eye(copies), draw_dominant_matrix(rng, component, fraction)) for fraction in (0, 0.3)
    )
    pencil = to_block_sparse(units * stiffness, graph), to_block_sparse(mass, graph)
    values, vectors = solve_lowest_eigenpairs(
        build_fronts(sparse.csr_array(graph)), pencil, np.ones((len(graph), 6), bool), 24
    )
    assert_allclose(values, units / linalg.eigvalsh(mass, stiffness)[::-1][:24], rtol=1e-8)
    vectors = vectors.reshape(24, -1)
    assert_allclose(vectors @ mass @ vectors.T, np.eye(24), atol=1e-7)


@given(st.integers(0, 99), st.integers(1, 40), st.sampled_from([1, 5, 17, 70]), st.sampled_from([0, 0.1, 1]))
def test_eigenvalues_match_dense_algebra_however_few_dofs_have_mass(seed, nodes, count, mass_fraction):
    rng = np.random.default_rng(seed)
    graph = draw_random_graph(rng, nodes, 4)
    count = min(count, 6 * nodes - 1)
    stiffness = draw_dominant_matrix(rng, graph)
    has_mass = rng.random(6 * nodes) < mass_fraction
    mass = np.diag(has_mass * 10 ** rng.uniform(-3, 3, len(has_mass)))
    pencil = to_block_sparse(stiffness, graph), to_block_sparse(mass, graph)
    values, _ = solve_lowest_eigenpairs(
        build_fronts(sparse.csr_array(graph)), pencil, np.ones((nodes, 6), bool), count
    )
    assert_allclose(
        1 / values, linalg.eigvalsh(mass, stiffness)[::-1][: min(count, has_mass.sum())], rtol=1e-7
    )


def test_a_shift_above_an_eigenvalue_is_rejected():
    graph = np.eye(2, dtype=bool)
    pencil = to_block_sparse(np.diag(np.arange(1.0, 13)), graph), to_block_sparse(np.eye(12), graph)
    with pytest.raises(IndefiniteError, match="2 eigenvalues"):
        solve_lowest_eigenpairs(
            build_fronts(sparse.csr_array(graph)), pencil, np.ones((2, 6), bool), 3, shift=2.5
        )
