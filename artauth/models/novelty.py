"""Detect images that are outside a model's training distribution.

Each tile has a distance to the nearest training image, and an image's score is the median over its
tiles. An image that mixes two known artists is therefore in distribution.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

Features = NDArray[np.float32]

NOVELTY_FILE = "novelty.safetensors"

_STORED_KEYS = {
    "training_means": "known",
    "mean": "centre",
    "std": "spread",
    "threshold": "limit",
}
_MAX_SAMPLED_IMAGES = 500
_THRESHOLD_QUANTILE = 0.97
_THRESHOLD_MARGIN = 1.22
"""Accepts a blurred image of a known class, but rejects a tissue slide among portraits."""


@dataclass(frozen=True)
class NoveltyDetector:
    """A nearest-neighbor novelty detector.

    `training_means` holds each training image's mean features, standardized by `mean` and `std`.
    `threshold`, of shape (1,), is the distance that gets a score of 1.
    """

    training_means: Features
    mean: Features
    std: Features
    threshold: Features

    @classmethod
    def fit(
        cls, features: Features, image_indices: NDArray[np.intp], group_ids: NDArray[np.intp]
    ) -> Self:
        """Set the threshold from the distances between training images of different groups.

        `features` and `image_indices` have a row per tile. `group_ids` has one per image.
        """
        mean, std = features.mean(axis=0), features.std(axis=0)
        std += 0.05 * np.median(std) + 1e-6
        order = np.argsort(image_indices, kind="stable")
        starts = np.searchsorted(image_indices[order], np.arange(len(group_ids)))
        features_by_image = np.split((features[order] - mean) / std, starts)[1:]
        means = np.stack([tiles.mean(axis=0) for tiles in features_by_image]).astype(np.float32)
        distances = []
        for index in np.random.default_rng(0).permutation(len(group_ids))[:_MAX_SAMPLED_IMAGES]:
            other_groups = means[group_ids != group_ids[index]]
            distances.append(
                np.median(_compute_min_distances(features_by_image[index], other_groups))
            )
        threshold = _THRESHOLD_MARGIN * np.quantile(distances, _THRESHOLD_QUANTILE) + 1e-6
        return cls(means, mean, std, np.array([threshold], np.float32))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        tensors = safetensors.numpy.load(content)
        return cls(**{name: tensors[key] for name, key in _STORED_KEYS.items()})

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(
            {_STORED_KEYS[name]: np.ascontiguousarray(value) for name, value in vars(self).items()}
        )

    def compute_novelty_score(self, features: Features) -> Features:
        """Return each row's distance to the nearest training image, in units of `threshold`."""
        standardized = (features - self.mean) / self.std
        return _compute_min_distances(standardized, self.training_means) / self.threshold


def _compute_min_distances(queries: Features, references: Features) -> Features:
    """Return the Euclidean distance from each of `queries` to the nearest of `references`."""
    squared_norms = (queries**2).sum(axis=1)[:, None] + (references**2).sum(axis=1)
    squared_distances = squared_norms - 2 * queries @ references.T
    return np.asarray(np.sqrt(squared_distances.min(axis=1).clip(0)), np.float32)
