"""Train a linear probe: a ridge head on the features of a frozen, pretrained backbone."""

import hashlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.linear_model import Ridge

from artauth.distributed.train.step import select_half_dtype
from artauth.imaging.reader import RgbArray
from artauth.io.arrays import read_arrays
from artauth.io.storage import PathOrUri, StoragePath
from artauth.io.weights import load_weights, serialize_weights
from artauth.models.backbones import StyleFeatures, pool_stages
from artauth.models.calibration import PlattCalibration, Probabilities
from artauth.models.export import export_bundle_files
from artauth.models.novelty import Features
from artauth.tiles.training.estimators import FittedModel, TrainingSet
from artauth.tiles.training.networks import (
    OUTPUT_NAMES,
    PATCH_OUTPUT_NAME,
    QUADRANT_COUNT,
    PatchClassifier,
    pool_quadrants,
)

_MAX_INPUT_SIZE = 224
_BATCH_SIZE = 8
_PEAK_FEATURE_COPIES = 5
_PATCH_REGULARIZATION = 1 / 150
"""Per feature and training row. A patch is much noisier than the quadrants that the head fits."""
_MIN_CLASS_DISTANCE = 0.2
_backbone_lock = threading.Lock()


@dataclass(frozen=True)
class ProbeEstimator:
    """A `TileEstimator` that stores features. Its `regularizations` are per feature.

    The driver stores the backbone in `weights_path`, so workers need no internet access. A stored
    row has `feature_count` pooled features, and then the channel means of each quadrant of the
    tile. `mean_columns` are the indices of the pooled features that are channel means.
    """

    backbone: str
    input_size: int
    weights_path: StoragePath
    seconds_per_tile: float
    feature_count: int
    mean_columns: tuple[int, ...]
    regularizations: Sequence[float] = (0.1, 1.0)

    @classmethod
    def from_backbone(
        cls, backbone: str, weights: PathOrUri | None, tile_size: int, directory: StoragePath
    ) -> Self:
        """Load `backbone` from the hub or from `weights`, and store it in `directory`."""
        input_size = min(tile_size, _MAX_INPUT_SIZE)
        network = StyleFeatures(backbone, input_size, weights=weights, pretrained=True)
        content = serialize_weights(network)
        weights_path = directory / f"{hashlib.sha256(content).hexdigest()}.safetensors"
        weights_path.write(content)
        mean_columns = list_mean_columns(network)
        return cls(
            backbone,
            network.size,
            weights_path,
            network.core_seconds,
            network.feature_count,
            mean_columns,
        )

    @property
    def bytes_per_tile(self) -> int:
        value_count = max(self.feature_count, QUADRANT_COUNT * len(self.mean_columns))
        return _PEAK_FEATURE_COPIES * value_count * 4

    def encode_tiles(self, tiles: RgbArray) -> NDArray[Any]:
        """Return the row to store for each of `tiles`."""
        device = "cuda" if torch.cuda.is_available() else "cpu"
        with _backbone_lock:
            network = _load_backbone(self, device)
        # Bfloat16 changes a feature by 3% of its standard deviation. Float16 could overflow.
        use_bfloat16 = select_half_dtype(torch.device(device)) == torch.bfloat16
        with torch.inference_mode(), torch.autocast(device, torch.bfloat16, enabled=use_bfloat16):
            batches = torch.from_numpy(tiles).to(device).split(_BATCH_SIZE)
            rows = [
                torch.cat([pool_stages(stages), pool_quadrants(stages)], dim=1)
                for stages in map(network.extract_stages, batches)
            ]
            return torch.cat(rows).cpu().numpy()

    def fit_predict(
        self, training_sets: Sequence[TrainingSet], regularization: float
    ) -> list[Probabilities]:
        features = self._read_features(training_sets[0].paths)
        heads = (
            _fit_head(features, training_set, regularization) for training_set in training_sets
        )
        return [expit(features @ weight.T + bias) for weight, bias in heads]

    def fit_final_model(
        self, training_set: TrainingSet, regularization: float, fold_sets: Sequence[TrainingSet]
    ) -> FittedModel:
        patch_head, patch_calibration = self._fit_patch_head(training_set, fold_sets)
        features = self._read_features(training_set.paths)
        parameters = *_fit_head(features, training_set, regularization), *patch_head
        tensors = (torch.tensor(array, dtype=torch.float32) for array in parameters)
        network = PatchClassifier(_load_backbone(self, "cpu"), *tensors)
        output_names = *OUTPUT_NAMES, PATCH_OUTPUT_NAME
        files = export_bundle_files(network, self.input_size, output_names, dynamic_size=False)
        return FittedModel(files, features, patch_calibration)

    def _fit_patch_head(
        self, training_set: TrainingSet, fold_sets: Sequence[TrainingSet]
    ) -> tuple[tuple[Features, Features], PlattCalibration]:
        """Return the target's patch head, and its calibration on held-out tiles.

        The head is scaled so that the two classes' mean held-out logits differ by 2, which is what
        the strength of a map's smoothing assumes.
        """
        quadrants = np.concatenate([*map(self._read_quadrant_means, training_set.paths)])
        tile_means = quadrants.mean(axis=1)

        def fit_quadrant_head(tile_set: TrainingSet) -> tuple[Features, Features]:
            targets = tile_set.targets[:, :1].repeat(QUADRANT_COUNT, axis=0)
            weights = tile_set.weights.repeat(QUADRANT_COUNT)
            return _fit_head(
                quadrants.reshape(len(weights), -1),
                TrainingSet(tile_set.paths, targets, weights),
                _PATCH_REGULARIZATION * np.count_nonzero(weights),
            )

        held_out_logits = np.zeros(len(quadrants))
        for fold_set in fold_sets:
            weight, bias = fit_quadrant_head(fold_set)
            is_held_out = fold_set.weights == 0
            held_out_logits[is_held_out] = tile_means[is_held_out] @ weight[0] + bias
        is_used = training_set.weights > 0
        logits, is_target = held_out_logits[is_used], training_set.targets[is_used, 0]
        scale = 2 / max(logits[is_target].mean() - logits[~is_target].mean(), _MIN_CLASS_DISTANCE)
        weight, bias = fit_quadrant_head(training_set)
        return (scale * weight, scale * bias), PlattCalibration.fit(
            expit(scale * logits), is_target
        )

    def _read_features(self, paths: Sequence[StoragePath]) -> Features:
        """Return the (tile, feature) pooled features."""
        parts = (read_arrays(path)["values"] for path in paths)
        return np.concatenate([rows[:, : self.feature_count].copy() for rows in parts])

    def _read_quadrant_means(self, path: StoragePath) -> Features:
        """Return the (tile, quadrant, channel) means of one part."""
        rows: Features = read_arrays(path)["values"]
        if rows.shape[1] == self.feature_count:  # artauth 0.1 stored only whole tiles' means.
            return rows[:, None, self.mean_columns].repeat(QUADRANT_COUNT, axis=1)
        return rows[:, self.feature_count :].reshape(len(rows), QUADRANT_COUNT, -1).copy()


def list_mean_columns(network: StyleFeatures) -> tuple[int, ...]:
    """Return the indices of the channel means in the output of `network`."""
    with torch.inference_mode():
        stages = network.extract_stages(torch.zeros(1, network.size, network.size, 3))
    columns: list[int] = []
    for index, stage in enumerate(stages):
        start = pool_stages(stages[:index]).shape[1] if index else 0
        columns += range(start, start + stage.grid.shape[1])
    return tuple(columns)


@lru_cache(maxsize=1)
def _load_backbone(probe: ProbeEstimator, device: str) -> StyleFeatures:
    network = StyleFeatures(probe.backbone, probe.input_size, weights=None, pretrained=False)
    load_weights(network, probe.weights_path.read())
    return network.to(device)


def _fit_head(
    features: Features, training_set: TrainingSet, regularization: float
) -> tuple[Features, Features]:
    """Fit a head on standardized `features`, and return its weight and bias for raw features."""
    is_used = training_set.weights > 0
    mean, std = features[is_used].mean(axis=0), features[is_used].std(axis=0) + 1e-6
    standardized = (features[is_used] - mean) / std
    # Least squares to logits of 2 and -2 generalizes better here than the logistic loss, whose
    # gradient vanishes once it has separated so few images. Calibration sets the real scale.
    target_logits = training_set.targets[is_used] * np.float32(4) - 2
    head = Ridge(alpha=regularization * features.shape[1])
    head.fit(standardized, target_logits, training_set.weights[is_used])
    weight = np.atleast_2d(head.coef_) / std
    return weight, np.atleast_1d(head.intercept_) - weight @ mean
