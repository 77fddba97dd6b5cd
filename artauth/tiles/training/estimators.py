"""The interface that the linear probe and the CNN share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from artauth.imaging.reader import RgbArray
from artauth.io.storage import StoragePath
from artauth.models.calibration import PlattCalibration, Probabilities
from artauth.models.novelty import Features


@dataclass(frozen=True)
class TrainingSet:
    """The tiles stored in `paths`, with their (tile, output) `targets` and sample `weights`.

    A tile whose weight is 0 is held out.
    """

    paths: list[StoragePath]
    targets: NDArray[np.bool_]
    weights: NDArray[np.float64]


class FittedModel(NamedTuple):
    """A final model: the files of its bundle, and its features for every stored tile.

    `patch_calibration` is None unless its graph also scores patches.
    """

    files: dict[str, bytes]
    features: Features
    patch_calibration: PlattCalibration | None = None


class TileEstimator(Protocol):
    """Trains on tiles that are resized to `input_size`."""

    @property
    def input_size(self) -> int: ...

    @property
    def regularizations(self) -> Sequence[float]:
        """The regularization strengths that cross-validation chooses from."""

    @property
    def seconds_per_tile(self) -> float:
        """The approximate time of `encode_tiles` on one core."""

    @property
    def bytes_per_tile(self) -> int:
        """The approximate peak memory of the driver."""

    def encode_tiles(self, tiles: RgbArray) -> NDArray[Any]:
        """Return the values to store for (n, size, size, 3) `tiles`. It runs on workers."""

    def fit_predict(
        self, training_sets: Sequence[TrainingSet], regularization: float
    ) -> list[Probabilities]:
        """Train a model on each set, and return its (tile, output) probabilities of every tile.

        The sets differ only in their weights.
        """

    def fit_final_model(
        self, training_set: TrainingSet, regularization: float, fold_sets: Sequence[TrainingSet]
    ) -> FittedModel:
        """Train and export the model of the bundle. Each of `fold_sets` holds out one fold."""
