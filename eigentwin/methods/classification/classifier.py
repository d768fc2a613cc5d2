"""A classifier fitted to labelled measurements: its features, members, their blend, and the alarm."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from eigentwin.learning.settings import TrainingSettings
from eigentwin.learning.threads import limit_to_one_thread
from eigentwin.methods.classification import members
from eigentwin.methods.classification.calibration import (
    apply_blend,
    compute_alarm_threshold,
    compute_log_losses,
    fit_blend,
    fit_temperature,
)
from eigentwin.methods.classification.classifier_settings import NETWORKS, ClassifierSettings
from eigentwin.methods.classification.features import FeatureExtractor
from eigentwin.methods.classification.network_spec import NetworkSpec
from eigentwin.methods.classification.novelty import compute_novelty, fit_novelty
from eigentwin.methods.classification.peaks import drop_sharpness
from eigentwin.methods.classification.samples import Arrays, Samples
from eigentwin.platform.errors import InputError
from eigentwin.platform.instrument import Instrument
from eigentwin.platform.mappings import add_prefix
from eigentwin.platform.protocols import Label

if TYPE_CHECKING:
    from eigentwin.learning.training import Trainer

INNER_FOLDS = 5
"""The training rows are split into this many folds, to select, calibrate and blend the members."""


@dataclass(frozen=True)
class Predictions:
    """`probabilities` has (rows, classes) for each label. `novelty` (rows,) exceeds 1 for an outlier."""

    probabilities: list[np.ndarray]
    alarms: np.ndarray
    novelty: np.ndarray


@dataclass(frozen=True)
class _InnerSplit:
    """Each training row's `classes` and inner fold. Rows in `holdout_mask` get out-of-fold scores."""

    classes: np.ndarray
    folds: np.ndarray
    holdout_mask: np.ndarray

    def group_labels(self) -> list[tuple[list[int], np.ndarray]]:
        """Return the indices of labels that apply to the same rows, each with the mask of those rows."""
        masks, mask_index = np.unique(self.classes.T >= 0, axis=0, return_inverse=True)
        return [(np.flatnonzero(mask_index == index).tolist(), mask) for index, mask in enumerate(masks)]


@dataclass
class Classifier:
    """`state` holds every fitted array, under the key that a stored model uses."""

    settings: ClassifierSettings
    labels: dict[str, Label]
    instrument: Instrument
    state: Arrays = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.class_counts = [len(label.classes) for label in self.labels.values()]
        self.alarm = find_alarm_class(self.labels)
        self.features = FeatureExtractor(self.settings, self.instrument)
        self.holdout_losses: list[np.ndarray] = []
        """After `fit`, each label's out-of-fold log loss of every held-out row that it applies to."""
        self._member_views = [
            (member, view) for member in self.settings.members for view in self.features.get_views(member)
        ]
        self._index_state()

    @limit_to_one_thread()
    def fit(self, samples: Samples, miss_rate: float, trainer: Trainer | None = None) -> Classifier:
        """Fit to `samples`. Every choice is made on inner folds that hold out whole groups."""
        self._validate_samples(samples)
        seed = self.settings.training.seed
        original_count = len(samples)
        folds = samples.assign_folds(INNER_FOLDS, seed)
        if self.settings.augment:
            samples = samples.augment(np.random.default_rng(seed))
            folds = np.resize(folds, len(samples))
        is_original = np.arange(len(samples)) < original_count
        split = _InnerSplit(samples.classes, folds, (folds < self.settings.holdouts) & is_original)
        feature_state, views = self.features.fit(samples.readings)
        self.state |= add_prefix("views.", feature_state)
        for prefix, x in self._get_novelty_features(views).items():
            novelty_state = fit_novelty(x[:original_count], samples.groups[:original_count])
            self.state |= add_prefix(f"{prefix}.", novelty_state)
        member_scores = [
            self._fit_networks(member, views[view], split, trainer)
            if member in NETWORKS
            else self._fit_paths(member, view, views[view], split)
            for member, view in self._member_views
        ]
        self.holdout_losses = []
        for index, y in enumerate(samples.classes[split.holdout_mask].T):
            scores = np.stack([label_scores[index] for label_scores in member_scores])
            blend = fit_blend(scores[:, y >= 0], y[y >= 0])
            probabilities = apply_blend(blend, scores)
            self.holdout_losses.append(compute_log_losses(probabilities, y))
            self.state |= add_prefix(f"blend.{index}.", blend)
            self.state[f"conditional.{index}"] = np.array([(samples.classes[:, index] < 0).any()])
            if self.alarm and index == self.alarm[0]:
                self._fit_alarm(
                    probabilities, y, samples.groups[split.holdout_mask], self.alarm[1], miss_rate
                )
        self._index_state()
        return self

    @limit_to_one_thread()
    def predict(self, readings: np.ndarray) -> Predictions:
        """Classify `readings` (rows, readings)."""
        views = self.features.transform(self._by_prefix["views"], readings)
        member_scores = [self._score(member, view, views[view]) for member, view in self._member_views]
        probabilities = [
            apply_blend(self._by_prefix[f"blend.{index}"], np.stack(scores))
            for index, scores in enumerate(zip(*member_scores, strict=True))
        ]
        alarms = np.zeros(len(readings), bool)
        if self.alarm:
            label_index, healthy_class = self.alarm
            alarms = 1 - probabilities[label_index][:, healthy_class] >= self.state["alarm"][0]
        novelties = [
            compute_novelty(self._by_prefix[prefix], x)
            for prefix, x in self._get_novelty_features(views).items()
            if prefix in self._by_prefix  # a stored model may have a novelty state for its first view only
        ]
        return Predictions(probabilities, alarms, np.max(novelties, axis=0))

    def _validate_samples(self, samples: Samples) -> None:
        group_count = len(np.unique(samples.groups))
        if group_count < INNER_FOLDS:
            raise InputError(
                f"method.folds: a fold trains on {group_count} groups, and needs at least {INNER_FOLDS}. "
                "Give more groups, or more folds."
            )
        for name, y in zip(self.labels, samples.classes.T, strict=True):
            if (y < 0).all():
                raise InputError(f"method.folds: a fold has no case of {name}. Add cases with that label.")

    def _fit_alarm(
        self,
        probabilities: np.ndarray,
        y: np.ndarray,
        groups: np.ndarray,
        healthy_class: int,
        miss_rate: float,
    ) -> None:
        fault = 1 - probabilities[:, healthy_class]
        is_healthy = y == healthy_class
        is_faulty = (y >= 0) & ~is_healthy
        threshold = compute_alarm_threshold(fault[is_faulty], groups[is_faulty], fault[is_healthy], miss_rate)
        self.state["alarm"] = np.array([threshold, len(np.unique(groups[is_faulty]))])

    def _get_novelty_features(self, views: Arrays) -> Arrays:
        """Return the features whose novelty is tested, by the prefix of their state.

        A softer structure can have the peaks of a damaged one, but not its split pairs of modes.
        """
        features = {"novelty": views[self.features.views[0]]}
        if "splits" in self.features.views[1:] and views["splits"].shape[1]:  # there may be no resonance
            features["novelty-splits"] = drop_sharpness(views["splits"])
        return features

    def _index_state(self) -> None:
        """Index the arrays by every prefix of their keys. Equal landmarks become one array."""
        self._by_prefix: defaultdict[str, Arrays] = defaultdict(dict)
        landmarks: dict[tuple, np.ndarray] = {}
        for key, values in self.state.items():
            if key.startswith("kernel.") and key.endswith(".support"):
                values = self.state[key] = landmarks.setdefault((values.shape, values.tobytes()), values)
            words = key.split(".")
            for length in range(1, len(words)):
                self._by_prefix[".".join(words[:length])][".".join(words[length:])] = values

    def _fit_paths(self, member: str, view: str, x: np.ndarray, split: _InnerSplit) -> list[np.ndarray]:
        """Select each label's regularisation, and refit on all rows. Return the out-of-fold scores."""
        fit_paths = members.get_path_fitter(member, view)
        label_scores = {}
        for label_indices, applies in split.group_labels():
            y = split.classes[:, label_indices]
            class_counts = [self.class_counts[index] for index in label_indices]
            final_paths = fit_paths(x[applies], y[applies], class_counts)
            path_length = len(final_paths[0])
            scores = np.zeros((path_length, len(x), sum(class_counts)))
            for fold in range(self.settings.holdouts):
                train_mask = (split.folds != fold) & applies
                test_mask = split.holdout_mask & (split.folds == fold)
                if train_mask.any():
                    fits = list(chain(*fit_paths(x[train_mask], y[train_mask], class_counts)))
                    fit_scores = members.compute_scores(fits, x[test_mask])
                    for step in range(path_length):
                        scores[step, test_mask] = np.hstack(fit_scores[step::path_length])
            scored_mask = split.holdout_mask & applies
            label_paths = np.dsplit(scores, np.cumsum(class_counts)[:-1])
            for index, path, path_scores in zip(label_indices, final_paths, label_paths, strict=True):
                truth = split.classes[scored_mask, index]
                best = int(np.argmin([fit_temperature(step[scored_mask], truth)[1] for step in path_scores]))
                self.state |= add_prefix(f"{member}.{view}.{index}.", path[best])
                label_scores[index] = path_scores[best, split.holdout_mask]
        return [label_scores[index] for index in sorted(label_scores)]

    def _iter_networks(
        self, member: str, input_count: int
    ) -> Iterator[tuple[list[int], NetworkSpec, TrainingSettings]]:
        """Yield each network's label indices, architecture and training settings."""
        names = list(self.labels)
        channel_count = self.features.channel_count if member == "cnn" else None
        indices = list(range(len(names)))
        for label_indices in [indices] if self.settings.network.shared else [[index] for index in indices]:
            network, schedule = self.settings.get_label_settings(names[label_indices[0]])
            class_counts = tuple(self.class_counts[index] for index in label_indices)
            spec = NetworkSpec(network, input_count, class_counts, self.settings.holdouts, channel_count)
            yield label_indices, spec, schedule

    def _fit_networks(
        self, member: str, x: np.ndarray, split: _InnerSplit, trainer: Trainer | None
    ) -> list[np.ndarray]:
        """Train one copy of each network without each held-out fold. Return the out-of-fold scores."""
        from eigentwin.learning.training import Training, train

        holdout_mask = split.holdout_mask
        validation_weights = (split.folds[:, None] == np.arange(self.settings.holdouts)).astype(np.float32)
        train_weights = 1 - validation_weights
        train_weights /= train_weights.sum(axis=1, keepdims=True).clip(1)
        label_scores = []
        for label_indices, spec, schedule in self._iter_networks(member, x.shape[1]):
            spec.count_dense_inputs()  # an impossible architecture is rejected here, not on a worker
            y = np.ascontiguousarray(split.classes[:, label_indices])
            train_mask = train_weights.any(axis=1) & (y >= 0).any(axis=1)
            train_arrays = x[train_mask], y[train_mask], train_weights[train_mask]
            validation_arrays = x[holdout_mask], y[holdout_mask], validation_weights[holdout_mask]
            trained = (trainer or train)(Training(spec, train_arrays, validation_arrays, schedule))
            weights = {key: trained.weights[name].numpy() for name, key in spec.get_stored_keys().items()}
            self.state |= add_prefix(f"{member}.{label_indices[0]}.", weights)
            label_scores += [
                np.einsum("krc,rk->rc", logits, validation_weights[holdout_mask])
                for logits in spec.compute_logits(weights, x[holdout_mask])
            ]
        return label_scores

    def _score(self, member: str, view: str, x: np.ndarray) -> list[np.ndarray]:
        """Return one member's scores (rows, classes) for each label."""
        if member not in NETWORKS:
            fits = [self._by_prefix[f"{member}.{view}.{index}"] for index in range(len(self.labels))]
            return members.compute_scores(fits, x)
        return [
            logits.mean(axis=0)
            for label_indices, spec, _ in self._iter_networks(member, x.shape[1])
            for logits in spec.compute_logits(self._by_prefix[f"{member}.{label_indices[0]}"], x)
        ]


def find_alarm_class(labels: dict[str, Label]) -> tuple[int, int] | None:
    """Return the index of the first label that has a healthy class, and the index of that class."""
    for index, label in enumerate(labels.values()):
        if label.healthy:
            return index, label.classes.index(label.healthy)
    return None
