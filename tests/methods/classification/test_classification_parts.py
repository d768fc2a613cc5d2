import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.decomposition import PCA, KernelPCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_ridge import KernelRidge

from eigentwin import load_study
from eigentwin.methods.classification import members, peaks
from eigentwin.methods.classification.calibration import apply_blend, compute_alarm_threshold, fit_blend
from eigentwin.methods.classification.classifier import Predictions
from eigentwin.methods.classification.classifier_settings import NetworkSettings
from eigentwin.methods.classification.network_spec import NetworkSpec
from eigentwin.methods.classification.novelty import compute_novelty, fit_novelty
from eigentwin.methods.classification.reductions import apply_reduction, fit_reduction
from eigentwin.methods.classification.samples import Samples
from eigentwin.methods.classification.scores import compute_rates, estimate_proportion, score
from eigentwin.platform.protocols import Label


def make_blobs(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % 3
    x = rng.standard_normal((rows, columns)) * np.geomspace(3, 0.3, columns) + rng.random((3, columns))[y]
    return x.astype(np.float32), y


@pytest.mark.parametrize("columns", [20, 200])
def test_components_match_scikit_learn(columns):
    x = make_blobs(90, columns)[0]
    new = make_blobs(9, columns, 1)[0]
    assert_allclose(
        abs(apply_reduction(fit_reduction("pca", x), new)), abs(PCA(0.9).fit(x).transform(new)), atol=5e-3
    )
    state = fit_reduction("kpca", x)
    expected = KernelPCA(29, kernel="rbf", gamma=1 / state["width"][0]).fit(x.astype(float)).transform(new)
    assert_allclose(abs(apply_reduction(state, new)), abs(expected), atol=1e-3)


def test_rank_selection_drops_dependent_lines():
    a, b, c = np.random.default_rng(0).standard_normal((3, 40))
    assert fit_reduction("svd-lda", np.c_[a, 2 * a + 1, b, a - b, c])["columns"].tolist() == [0, 2, 4]
    assert apply_reduction(fit_reduction("every-30th", np.zeros((1, 5000))), np.zeros((1, 5000))).shape == (
        1,
        167,
    )


def test_members_match_scikit_learn():
    x, y = make_blobs(300, 6)
    probabilities = softmax(members.compute_scores(members.fit_discriminant(x, y, 3), x)[-1], axis=1)
    assert_allclose(probabilities, LinearDiscriminantAnalysis().fit(x, y).predict_proba(x), atol=0.01)
    fit = members.fit_kernel_ridge(x, np.c_[y % 2, y], [2, 3])[1][-3]
    ridge = KernelRidge(alpha=1.0, kernel="rbf", gamma=1 / fit["width"][0]).fit(x, np.eye(3)[y] - 1 / 3)
    assert_allclose(members.compute_scores([fit], x)[0], ridge.predict(x) + 1 / 3, atol=1e-3)


def test_landmarks_that_repeat_the_other_rows_give_the_exact_kernel_fit(monkeypatch):
    x, y = (np.repeat(array, 2, axis=0)[1:] for array in make_blobs(60, 6))
    (exact,) = members.fit_kernel_ridge(x, y[:, None], [3])
    monkeypatch.setattr(members, "MAX_LANDMARKS", 60)
    (approximate,) = members.fit_kernel_ridge(x, y[:, None], [3])
    assert len(approximate[0]["support"]) == 60
    assert_allclose(*(members.compute_scores(path[-3:], x) for path in (approximate, exact)), atol=0.01)


def test_a_wide_discriminant_solves_the_same_equations():
    x, y = make_blobs(30, 80)
    means = np.array([x[y == k].mean(axis=0) for k in range(3)])
    scatter = np.cov((x - means[y]).T, ddof=0) + x.var(axis=0).mean() * np.eye(80)
    expected = np.linalg.solve(scatter, (means - x.mean(axis=0)).T)
    assert_allclose(members.fit_discriminant(x, y, 3)[0]["weights"], expected, atol=1e-5)


def test_the_blend_recovers_true_probabilities_and_ignores_noise():
    rng = np.random.default_rng(0)
    logits = 2 * rng.standard_normal((6000, 3))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    scores = np.stack([7 * logits + 3, rng.standard_normal(logits.shape)])
    assert abs(apply_blend(fit_blend(scores, y), scores) - softmax(logits, axis=1)).max() < 0.04


def test_a_perfect_score_on_few_cases_claims_no_certainty():
    y = np.arange(10) % 2
    scores = 100 * np.eye(2)[y][None]
    assert 0.85 < apply_blend(fit_blend(scores, y), scores).max() < 0.96


def test_the_alarm_misses_the_stated_share():
    rng = np.random.default_rng(0)
    for size in (1, 10):  # groups whose cases are missed together count once
        groups = np.arange(199).repeat(size)
        actual = [
            compute_alarm_threshold(rng.random(199)[groups], groups, np.ones(1) / 2, 0.05)
            for _ in range(2000)
        ]
        assert np.mean(actual) == pytest.approx(0.05, abs=2e-3)


def test_the_alarm_keeps_a_margin_from_both_sides_of_a_gap():
    assert compute_alarm_threshold(
        np.array([0.5, 0.9]), np.arange(2), np.full(9, 1 / 101), 0.01
    ) == pytest.approx(1 / 11)


@pytest.mark.parametrize("columns", [30, 3000])
def test_novelty_is_judged_by_the_spacing_of_the_cases_nearby(columns):
    rng = np.random.default_rng(0)

    def draw_cases(tight):
        return np.r_[tight * rng.standard_normal((200, columns)), 5 + rng.standard_normal((200, columns))]

    state = fit_novelty(draw_cases(0.02), np.arange(400) // 4)
    assert (compute_novelty(state, draw_cases(0.02)) > 1).mean() < 0.02
    assert (compute_novelty(state, draw_cases(0.1))[:200] > 1).all()


def test_the_cnn_is_a_plain_one_dimensional_one():
    import torch
    from torch.nn.functional import conv1d, max_pool1d

    net = NetworkSpec(NetworkSettings(layers=[], activation="relu"), 2 * 5000, (3,), channel_count=2)()
    x = torch.randn(9, 2 * 5000, generator=torch.Generator().manual_seed(0))
    expected = x.view(9, 2, 5000)
    for layer in net.convolutions:
        expected = max_pool1d(conv1d(expected, layer.weight[:, :, 0], layer.bias).relu(), 6)
    torch.testing.assert_close(
        net.compute_logits(x), expected.flatten(1) @ net.dense_weights[0] + net.dense_biases[0]
    )


@pytest.mark.parametrize(("channels", "pooling_mode"), [(None, "max"), (2, "max"), (2, "mean")])
@pytest.mark.parametrize("activation", ["relu", "silu", "tanh", "sigmoid"])
def test_stored_weights_answer_as_the_network_that_was_trained(activation, channels, pooling_mode):
    import torch

    network = NetworkSettings(
        layers=[7, 5], activation=activation, filters=[3], dropout=0.3, pooling_mode=pooling_mode
    )
    spec = NetworkSpec(network, 60, (2, 3), 4, channels)
    x = make_blobs(140, 60)[0]
    net = spec().eval().requires_grad_(False)
    for parameter in net.parameters():
        parameter.add_(0.1)
    actual = spec.compute_logits(
        {key: net.state_dict()[name].numpy() for name, key in spec.get_stored_keys().items()}, x
    )
    assert_allclose(np.dstack(actual), net.compute_logits(torch.tensor(x)), atol=1e-4)


def test_intervals_are_wilsons_and_widen_for_groups():
    hits = np.arange(100) < 90
    assert_allclose(estimate_proportion(hits, np.arange(100)), [0.9, 0.8256, 0.9448], atol=1e-4)
    assert estimate_proportion(hits, np.arange(100) // 10)[1] == pytest.approx(0.7)
    assert compute_rates(np.array([[8, 2], [1, 19]])) == (0.95, 0.8)


def test_augmentation_has_the_papers_noise_and_keeps_groups():
    readings = np.full((2, 20_000), 4, np.float32)
    samples = Samples(readings, np.array([[0], [1]]), np.array([5, 6]), {"a": Label(("x", "y"))})
    more = samples.augment(np.random.default_rng(0))
    assert_allclose(more.readings.std(axis=1)[::2], 4 * np.arange(11) * 0.006, rtol=0.02)
    assert more.groups.tolist() == [5, 6] * 11


def test_peaks_are_followed_far_past_their_width():
    rng = np.random.default_rng(0)
    lines = np.arange(1, 2001) * 0.25
    shifts = 0.025 * rng.standard_normal((60, 1)) + 0.004 * rng.standard_normal((60, 3))
    shifts[-2:] += [[-0.2], [0.15]]
    ratio = (np.array([60.0, 150, 380]) * np.exp(shifts))[..., None] / lines
    spectra = np.log10(abs((1 / (ratio**2 - 1 + 0.01j * ratio)).sum(axis=1)) ** 2)[:, None].astype(np.float32)
    state = peaks.fit_bands(spectra[:40], lines)
    assert len(state["peaks"]) == 3
    assert (peaks.describe_bands(state, spectra[40:])["peaks"][:, :3] - shifts[40:]).std(axis=0).max() < 5e-4


def test_channels_disagree_in_proportion_to_a_pairs_split_whatever_their_gains():
    lines = np.arange(1, 5001) * 0.1
    splits = np.array([0.0005, 0.001, 0.002])
    ratio = 300 * (1 + splits[:, None, None] * np.array([[-1], [1]])) / lines
    response = np.array([[3.0, 0.6], [0.1, 0.4]]) @ (1 / (ratio**2 - 1 + 0.02j * ratio))
    spectra = np.log10(abs(response) ** 2).astype(np.float32)
    disagreement = peaks.describe_bands(peaks.fit_bands(spectra, lines), spectra)["splits"][:, 1]
    assert_allclose(np.diff(disagreement), np.log(2**2), rtol=0.05)


@pytest.mark.parametrize(
    ("preset", "label", "weights"),
    [
        ("paper", "RAD", 5001 * 1000 + 1001 * 100 + 101 * 100 + 101 * 2),
        ("paper", "MAGN", 5001 * 5010 + 5011 * 1000 + 1001 * 100 + 101 * 2),
        ("paper-cnn", "RAD", 10 * 40 + 361 * 40 + 361 * 20 + (21 * 20 + 1) * 20 + 21 * 2),
        ("paper-cnn", "DAM", 4 * 90 + 271 * 90 + 271 * 60 + (184 * 60 + 1) * 20 + 21 * 2),
    ],
)
def test_the_presets_have_the_sizes_of_table_2(preset, label, weights):
    import torch

    network, schedule = load_study("rotor").settings.method.get_preset(preset).get_label_settings(label)
    with torch.device("meta"):
        net = NetworkSpec(network, 5000, (2,), channel_count=1 if preset == "paper-cnn" else None)()
    assert sum(p.numel() for p in net.parameters()) == weights
    assert (schedule.epochs, schedule.batch) == (100, 16 if label == "DAM" else 64)


@pytest.mark.parametrize(("stated", "passes"), [(0.8, True), (0.99, False)])
def test_the_default_gate_stops_a_classifier_that_is_surer_than_it_is_right(stated, passes):
    rows = np.arange(500)
    classes = (rows % 5 == 0).astype(int)[:, None]
    samples = Samples(np.zeros((500, 1)), classes, rows, {"state": Label(("a", "b"))})
    predictions = Predictions([np.tile([stated, 1 - stated], (500, 1))], np.zeros(500, bool), np.zeros(500))
    gate = load_study("spectra").settings.method.gates()["overconfidence_low"]
    assert gate.passes(score(samples, predictions)["overconfidence_low"]) == passes


@pytest.mark.parametrize(
    ("case_count", "is_skilled", "failed_gates"),
    [(60, True, []), (20, True, ["test_cases"]), (600, False, ["skill_low"])],
)
def test_the_default_gates_need_enough_cases_and_skill(case_count, is_skilled, failed_gates):
    classes = np.arange(case_count) % 2
    samples = Samples(
        np.zeros((case_count, 1)), classes[:, None], np.arange(case_count), {"a": Label(("x", "y"))}
    )
    probabilities = 0.05 + 0.9 * np.eye(2)[classes] if is_skilled else np.full((case_count, 2), 0.5)
    metrics = score(samples, Predictions([probabilities], np.zeros(case_count, bool), np.zeros(case_count)))
    gates = load_study("spectra").settings.method.gates()
    assert [name for name, gate in gates.items() if not gate.passes(metrics[name])] == failed_gates
