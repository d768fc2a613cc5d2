"""The maps, the sampler and the scores of the updating method, each against a known answer."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from zuko.transforms import MonotonicRQSTransform

from eigentwin.learning.settings import TrainingSettings
from eigentwin.learning.training import Training
from eigentwin.methods.updating.flows import DefaultFlow, train_here
from eigentwin.methods.updating.linear import LinearModel
from eigentwin.methods.updating.options import Network
from eigentwin.methods.updating.paper_flow import PaperFlow
from eigentwin.methods.updating.scores import LEVELS, Scores
from eigentwin.methods.updating.splines import apply_spline
from eigentwin.methods.updating.tempering import sample_tempered
from eigentwin.methods.updating.transforms import (
    Basis,
    LinearGaussianTransform,
    compute_observed_covariance,
    compute_sampling_order,
    find_active_subspace,
)
from eigentwin.methods.updating.truncated import TruncatedNormal
from eigentwin.platform.parameters import EDGE, ParameterSpace, Prior


@given(st.floats(-4, 4), st.floats(0.1, 30), st.floats(-4, 4))
def test_truncated_normal_is_scipys(mean, deviation, z):
    law = stats.truncnorm((-EDGE - mean) / deviation, (EDGE - mean) / deviation, mean, deviation)
    actual = TruncatedNormal(np.array(mean), np.array(deviation))
    t, log_density = actual.from_normal(np.array(z))
    assert t == pytest.approx(law.ppf(stats.norm.cdf(z)), abs=1e-6)
    assert log_density - np.log(2 * np.pi) / 2 == pytest.approx(law.logpdf(t), abs=1e-6)
    assert actual.to_normal(t) == pytest.approx(z, abs=1e-5)


def test_the_spline_is_zukos_and_inverts():
    torch.manual_seed(0)
    shape = 2 * torch.randn(2, 29, 200).double()
    x = 3 * torch.randn(2, 200).double()
    image, log = apply_spline(x, shape, inverse=False)
    expected = MonotonicRQSTransform(*shape.permute(2, 0, 1).split([10, 10, 9], -1)).call_and_ladj(x.T)
    torch.testing.assert_close((image.T, log.T), expected)
    torch.testing.assert_close(apply_spline(image, shape, inverse=True), (x, log))


def test_the_focus_is_where_the_residual_hides_what_the_readings_say():
    rng = np.random.default_rng(0)
    space = ParameterSpace({f"p{i}": Prior(normal=(0, 1)) for i in range(100)})
    slope = rng.random((100, 80))
    hidden = np.linalg.svd(slope, full_matrices=False)[0][:, 5]
    covariance = np.eye(80) + 100 * np.outer(hidden @ slope, hidden @ slope)
    model = LinearModel(np.zeros(80), np.ones(80), slope, covariance, np.empty(0, int))
    first = find_active_subspace(space, model, np.ones(80))[:, 0]
    assert abs(first @ hidden) == pytest.approx(np.linalg.norm(first))
    assert not find_active_subspace(space, model, np.zeros(80)).size  # without noise, every combination loses


@pytest.mark.parametrize(
    "active_subspace", [np.empty((0, 0)), np.array([[0, 0, 1, 0, 0], [1, -2, 0, 0.5, 1]]).T]
)
def test_the_frame_inverts_and_knows_its_jacobian(active_subspace):
    rng = np.random.default_rng(0)
    priors = {"a": Prior(uniform=(0, 1)), "e": Prior(normal=(0, 1), scale="s"), "s": Prior(uniform=(0.1, 1))}
    space = ParameterSpace(priors | {"b": Prior(loguniform=(1, 9)), "c": Prior(normal=(3, 2))})
    model = LinearModel(
        np.zeros(4), np.ones(4), rng.standard_normal((5, 4)), 0.3 * np.eye(4), np.empty(0, int)
    )
    order = compute_sampling_order(space, model)
    basis = Basis(space, order, np.empty((4, 0)), np.zeros((0, 4)), lambda observed_mask: [], active_subspace)
    frame = LinearGaussianTransform(basis, model, np.array([True, True, False, True]))
    observed = frame.condition(rng.standard_normal((40, 4)))
    z = rng.standard_normal((40, 5))
    rows = np.arange(40)
    t, log_jacobian = frame.from_latent(observed, rows, z)
    np.testing.assert_allclose(frame.to_latent(observed, t), z, atol=1e-8)
    steps = [(frame.from_latent(observed, rows, z + 1e-6 * step)[0] - t) / 1e-6 for step in np.eye(5)]
    assert np.ptp(np.linalg.slogdet(np.stack(steps, axis=1))[1] + log_jacobian) < 1e-3


@pytest.mark.parametrize(
    "build",
    [
        *(lambda n=n: (DefaultFlow(n, 12, Network()), n) for n in (1, 3, 25)),
        lambda: (PaperFlow(3, np.arange(12).reshape(2, 6)), 3),
    ],
)
def test_every_flow_inverts_knows_its_jacobian_and_reloads(build):
    torch.manual_seed(0)
    flow, targets = build()
    for name, weight in flow.named_parameters():
        weight.data += 0.02 * weight.requires_grad * torch.randn_like(weight)
        if name.endswith("global_scale"):  # the paper's blocks start by shrinking sevenfold each
            weight.data += 10
    reloaded = build()[0].eval()
    reloaded.load_state_dict(flow.eval().state_dict())
    z = torch.randn(1, targets)
    features = torch.randn(1, 12)
    normal, log_jacobian = (value.detach() for value in flow.inn(z, flow.embed(features)))
    jacobian = torch.autograd.functional.jacobian(lambda v: flow.inn(v, flow.embed(features))[0], z)
    assert jacobian[0, :, 0].slogdet()[1].item() == pytest.approx(log_jacobian.item(), abs=1e-3)
    back, log_back = reloaded.invert(normal.numpy(), features.numpy(), np.array([0]))
    np.testing.assert_allclose(back, z, atol=1e-3)
    np.testing.assert_allclose(log_back, log_jacobian, atol=1e-3)


@pytest.mark.parametrize("mean", [2, 0])
def test_a_flow_stays_the_identity_unless_it_does_better_on_the_validation_rows(mean):
    z, features = np.random.default_rng(0).standard_normal((2, 500, 1), dtype=np.float32)
    schedule = TrainingSettings(epochs=1, batch=10, learning_rate=0.01)
    training = Training(
        lambda: DefaultFlow(1, 1, Network(couplings=0)), (z + 2, features), (z + mean, features), schedule
    )
    assert np.array_equal(train_here(training, lambda count: None).normal(z, features), z) == (mean == 0)


def test_tempering_reaches_a_posterior_that_importance_sampling_would_miss():
    mean, deviation = np.linspace(-1, 2, 12), np.linspace(0.5, 1.1, 12)

    def weigh(normal):
        return normal.copy(), (stats.norm(mean, deviation).logpdf(normal) + normal**2 / 2).sum(axis=1)

    estimate = sample_tempered(weigh, (1000, 12), np.random.default_rng(0))
    assert estimate.converged
    assert estimate.stages > 2
    np.testing.assert_allclose(estimate.draws.mean(axis=0), mean, atol=0.2)
    np.testing.assert_allclose(estimate.draws.std(axis=0), deviation, rtol=0.15)


def test_tempering_says_when_it_cannot_mix():
    def weigh(normal):
        return normal.copy(), -1e8 * (normal[:, 0] - normal[:, 1] ** 2) ** 2

    assert not sample_tempered(weigh, (200, 6), np.random.default_rng(0)).converged


def score_gaussian_posterior(distort):
    """Truth and draws from one normal posterior, in which the first two parameters trade off two to one."""
    rng = np.random.default_rng(0)
    root = np.array([[0.8, 0, 0, 0], [-0.4, 0.02, 0, 0], [0, 0, 0.1, 0], [0, 0, 0, 0.99]])
    centre = rng.standard_normal((2000, 1, 4)) * np.sqrt(1 - (root**2).sum(axis=1))
    errors = rng.standard_normal((2000, 102, 4)) @ root.T
    return Scores.from_samples(
        (centre + errors)[:, 0], [(np.arange(2000), centre + distort(errors[:, 1:], rng))], rng
    )


def test_scores_of_an_exact_posterior():
    scores = score_gaussian_posterior(lambda errors, rng: errors)
    np.testing.assert_allclose(scores.is_covered().mean(axis=0), 0.9, atol=0.02)
    assert np.abs(scores.joint_coverage - LEVELS).max() < 0.04
    np.testing.assert_allclose(scores.r2, [0.36, 0.84, 0.99, 0.02], atol=0.04)
    np.testing.assert_allclose(scores.slope, [0.36, 0.84, 0.99, 0.02], atol=0.04)
    ((i, j, _, slope),) = scores.find_ambiguous_pairs()
    assert (i, j, slope) == (0, 1, pytest.approx(-0.5, abs=0.01))
    assert scores.select_targets().tolist() == [True, True, True, False]


def test_scores_see_overconfidence():
    scores = score_gaussian_posterior(lambda errors, rng: 0.7 * errors)
    assert scores.is_covered().mean() == pytest.approx(2 * stats.norm.cdf(0.7 * 1.645) - 1, abs=0.02)
    assert np.abs(scores.joint_coverage - LEVELS).max() > 0.1


def test_readings_that_are_known_only_in_rising_order_scatter_as_much_as_sorting_moves_them():
    model = LinearModel(
        np.array([1.0, 1.3, 9]), np.full(3, 0.2), np.eye(3), 0.01 * np.eye(3), np.empty(0, int)
    )
    space = ParameterSpace({name: Prior(normal=(0, 1)) for name in "abc"})
    basis = Basis(
        space, np.arange(3), np.empty((3, 0)), np.zeros((0, 3)), lambda observed_mask: [np.arange(2)]
    )
    observed_mask = np.array([True, True, False])
    pair = np.random.default_rng(0).normal([1, 1.3], 0.2 * np.sqrt(1.01), (200_000, 2))
    moves = (np.sort(pair) - pair) / 0.2
    added = compute_observed_covariance(model, basis, observed_mask) - 0.01 * np.eye(2)
    np.testing.assert_allclose(added, moves.T @ moves / len(moves), rtol=0.03)
    features = (
        LinearGaussianTransform(basis, model, observed_mask)
        .condition(np.array([[1, 1.2, np.nan], [1.2, 1, np.nan]]))
        .features
    )
    np.testing.assert_array_equal(*features)
