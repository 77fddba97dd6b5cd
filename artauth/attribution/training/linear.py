"""A linear head on high-dimensional features, fitted together with its cross-validation folds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.linalg import lapack

from artauth.attribution.calibration import Labels, Scores
from artauth.attribution.training.feature_table import FeatureTable

Features = NDArray[np.float32] | FeatureTable
"""One row per image."""

_Matrix = NDArray[np.float32]

MAX_Z_SCORE = 4
"""Standardized features are clipped to this magnitude, because sparse units have long tails."""

_RIDGE_PENALTY = 0.05
_OVERSHOOT_WEIGHT = 0.05
"""The weight of the squared error of a score that lies beyond its target."""
_FOLD_COUNT = 10
_ITERATION_COUNT = 30
_INTERCEPT_KERNEL = 0.1
"""The constant that is added to the kernel, which fits a regularized bias."""
_MAX_SHARD_SIZE = 10_000
_MAX_STATISTICS_ROWS = 3000
_BATCH_SIZE = 256
_RECORD_BYTES = 6000
"""The memory of one image's records and embedding."""


@dataclass(frozen=True)
class LinearHead:
    """Scores each class, from `normalize_features` if `is_standardized`, else raw features."""

    mean: _Matrix
    std: _Matrix
    weight: _Matrix
    bias: _Matrix
    is_standardized: bool

    @classmethod
    def from_features(
        cls,
        features: Features,
        weight: _Matrix,
        bias: _Matrix,
        *,
        is_standardized: bool,
        noise_variance: _Matrix | float = 0,
    ) -> Self:
        """Return a head with the mean and standard deviation of an even sample of `features`.

        `noise_variance` is added to each feature's variance, which lowers that feature's weight.
        """
        sample = features[:: math.ceil(len(features) / _MAX_STATISTICS_ROWS)]
        std = np.sqrt(sample.var(axis=0) + noise_variance, dtype=np.float32)
        std += 0.02 * np.median(std) + 1e-6  # A constant feature must not be amplified.
        return cls(sample.mean(axis=0), std, weight, bias, is_standardized)

    def normalize_features(self, features: _Matrix) -> _Matrix:
        """Return standardized rows of unit length, so that an outlier gets low scores."""
        z_scores = self._standardize_features(features)
        z_scores /= _compute_row_norms(z_scores)[:, None] + 1e-12
        return z_scores

    def __call__(self, features: Features) -> Scores:
        """Return scores of shape (images, classes)."""
        batches = iterate_batches(features)
        inputs = map(self.normalize_features, batches) if self.is_standardized else batches
        return np.concatenate([batch @ self.weight.T + self.bias for batch in inputs])

    def compute_distances(self, features: Features) -> Scores:
        """Return each image's root mean square z-score, which is about 1 in the training set."""
        batches = map(self._standardize_features, iterate_batches(features))
        return np.concatenate([*map(_compute_row_norms, batches)]) / math.sqrt(len(self.mean))

    def compute_outputs(self, features: Features) -> Scores:
        """Return the scores followed by the distance, as a bundle's graph does."""
        return np.column_stack([self(features), self.compute_distances(features)])

    def _standardize_features(self, features: _Matrix) -> _Matrix:
        z_scores = features - self.mean
        z_scores /= self.std
        return np.asarray(z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE, out=z_scores), np.float32)


class LinearFit(NamedTuple):
    """A `head`, and each image's scores by heads fitted without its group and without its class."""

    head: LinearHead
    out_of_fold: Scores
    left_out: Scores


def iterate_batches(features: Features) -> Iterator[_Matrix]:
    """Yield consecutive rows of `features`, a few at a time."""
    for start in range(0, len(features), _BATCH_SIZE):
        yield features[start : start + _BATCH_SIZE]


def estimate_peak_bytes(image_count: int, feature_count: int, class_count: int) -> int:
    """Return the peak memory of a fit: one shard's features, kernel and scores, and the records."""
    shard_size = min(2 * image_count, _MAX_SHARD_SIZE)  # Each image may have a view.
    shard_bytes = 4 * feature_count + 12 * shard_size + 24 * (2 * _FOLD_COUNT + 1) * class_count
    return shard_size * shard_bytes + image_count * (_RECORD_BYTES + 32 * class_count)


def fit_linear_head(
    features: Features,
    labels: Labels,
    group_ids: NDArray[np.intp],
    class_count: int,
    *,
    noise_variance: _Matrix | float = 0,
    left_out_class_count: int = 0,
) -> LinearFit:
    """Fit a head, and its cross-validation folds. A group stays within one fold.

    The first `left_out_class_count` classes are also left out in turn. For images of the others,
    `left_out` equals `out_of_fold`. A large dataset is divided into shards whose heads are averaged
    (Zhang, Duchi and Wainwright 2015), so that time grows linearly with the number of images.
    """
    group_ranks = _rank_groups_by_label(group_ids, labels)
    shard_count = math.ceil(len(features) / _MAX_SHARD_SIZE)
    bias = np.zeros(class_count, np.float32)
    weight = np.zeros((class_count, features[:1].shape[1]), np.float32)
    head = LinearHead.from_features(
        features, weight, bias, is_standardized=True, noise_variance=noise_variance
    )
    targets = np.eye(class_count, dtype=np.float32)[labels] - 1 / class_count
    out_of_fold_correction, left_out_correction = np.zeros((2, *targets.shape), np.float32)
    for shard_index in range(shard_count):
        rows = np.flatnonzero(group_ranks % shard_count == shard_index)
        inputs = np.empty((len(rows), weight.shape[1]), np.float32)
        for start in range(0, len(rows), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            inputs[batch] = head.normalize_features(features[rows[batch]])
        kernel = inputs @ inputs.T + _INTERCEPT_KERNEL
        group_folds = 1 + group_ranks[rows] // shard_count % _FOLD_COUNT
        class_folds = _assign_class_folds(kernel, labels[rows], left_out_class_count)
        class_folds = np.where(class_folds < 0, group_folds, 1 + _FOLD_COUNT + class_folds)
        fold_indices = np.arange(1 + max(group_folds.max(), class_folds.max()))
        is_held_out = (group_folds[:, None] == fold_indices) | (
            class_folds[:, None] == fold_indices
        )
        dual_weights, scores = _solve_dual(kernel, targets[rows], is_held_out)
        weight += dual_weights.T @ inputs / shard_count
        bias += _INTERCEPT_KERNEL * dual_weights.sum(axis=0) / shard_count
        out_of_fold, left_out = scores[np.arange(len(rows)), [group_folds, class_folds]]
        out_of_fold_correction[rows] = (out_of_fold - scores[:, 0]) / shard_count
        left_out_correction[rows] = left_out - out_of_fold
    head = replace(head, weight=weight, bias=bias)
    out_of_fold = head(features) + out_of_fold_correction
    return LinearFit(head, out_of_fold, out_of_fold + left_out_correction)


def _compute_row_norms(rows: _Matrix) -> _Matrix:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows)))


def _assign_class_folds(kernel: _Matrix, labels: Labels, class_count: int) -> NDArray[np.intp]:
    """Return a fold for each image of the first `class_count` classes, and -1 for the others.

    Similar classes go to different folds, so a left-out class still faces its look-alikes.
    """
    folds = np.full(max(class_count, int(labels.max()) + 1), -1)
    if class_count > 1:
        membership = (labels[:, None] == np.arange(class_count)).astype(np.float32)
        membership /= membership.sum(axis=0).clip(min=1)
        products = membership.T @ kernel @ membership
        squared_distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
        tree = linkage(squared_distances[np.triu_indices(class_count, 1)].clip(min=0), "average")
        folds[leaves_list(tree)] = np.arange(class_count) % _FOLD_COUNT
    return np.asarray(folds[labels], np.intp)


def _rank_groups_by_label(group_ids: NDArray[np.intp], labels: Labels) -> NDArray[np.intp]:
    """Return each image's group rank in label order. Ranks modulo n are stratified n-way splits."""
    _, first_indices, group_indices = np.unique(group_ids, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(labels[first_indices], kind="stable"))[group_indices]


def _solve_dual(
    kernel: _Matrix, targets: _Matrix, is_held_out: NDArray[np.bool_]
) -> tuple[_Matrix, Scores]:
    """Minimize a squared error that, like a hinge loss, nearly ignores scores beyond their target.

    Each iteration is a ridge regression onto targets that are moved towards the scores that exceed
    them, with Nesterov momentum. A held-out image's target always equals its score, so it has no
    gradient. `is_held_out` is (images, folds), and its first fold holds nothing out. Returns that
    fold's dual weights, and scores of shape (images, folds, classes). Modifies `kernel`.
    """
    kernel[np.diag_indices_from(kernel)] += _RIDGE_PENALTY
    upper_inverse, _ = lapack.spotri(lapack.spotrf(kernel)[0])
    inverse = upper_inverse + np.triu(upper_inverse, 1).T
    targets = targets[:, None]
    scores = previous_scores = np.zeros((*is_held_out.shape, targets.shape[2]), np.float32)
    for iteration in range(_ITERATION_COUNT):
        lookahead = scores + iteration / (iteration + 3) * (scores - previous_scores)
        relaxation = np.float32(1 - _OVERSHOOT_WEIGHT) * ((lookahead - targets) * targets > 0)
        moved_targets = np.where(
            is_held_out[..., None], lookahead, targets + relaxation * (lookahead - targets)
        )
        flat_weights = inverse @ moved_targets.reshape(len(kernel), -1)
        dual_weights = flat_weights.reshape(moved_targets.shape)
        previous_scores, scores = scores, moved_targets - _RIDGE_PENALTY * dual_weights
    return dual_weights[:, 0], scores
